"""The output of Valgrind's Callgrind and Cachegrind."""
