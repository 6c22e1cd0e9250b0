! Multiplies two n by n matrices with OpenMP. The total work is declared once, in serial code.
program multiply
  use roofline_events
  implicit none
  integer, parameter :: n = 96
  real :: a(n, n), b(n, n), c(n, n)
  character(20) :: padded = "matmul"
  integer :: j, k

  a = 1
  b = 2
  c = 0
  call init_perf_roofline_events()
  !$omp parallel private(k)
  call start_perf_roofline_events("matmul")
  !$omp do
  do j = 1, n
    do k = 1, n
      c(:, j) = c(:, j) + a(:, k) * b(k, j)
    end do
  end do
  call stop_perf_roofline_events(padded)
  !$omp end parallel
  call declare_perf_roofline_events("matmul", 2d0 * n**3, 16 * n**2, "fp32")
  call finalize_perf_roofline_events()
  print "(i0)", nint(c(n, n))
end program
