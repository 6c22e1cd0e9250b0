"""What Caliper's formats share: the record stream and the meaning of its names."""
