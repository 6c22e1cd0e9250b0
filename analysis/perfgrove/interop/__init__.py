"""To and from Hatchet and Thicket."""
