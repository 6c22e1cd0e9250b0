"""The cost of RAJA, Lambda and Kokkos variants against Base."""
