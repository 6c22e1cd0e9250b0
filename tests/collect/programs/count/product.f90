! A single-precision matrix product in a region with no declared work.
program multiply
  use roofline_events
  implicit none
  real, allocatable :: left(:, :), right(:, :), output(:, :)
  character(16) :: argument
  integer :: n, row, column, k

  call get_command_argument(1, argument)
  read (argument, *) n
  call init_perf_roofline_events()
  allocate (left(n, n), right(n, n), output(n, n))
  call random_number(left)
  call random_number(right)
  output = 0
  !$omp parallel private(row, k)
  call start_perf_roofline_events("product")
  !$omp do
  do column = 1, n
    do k = 1, n
      do row = 1, n
        output(row, column) = output(row, column) + left(row, k) * right(k, column)
      end do
    end do
  end do
  !$omp end do
  call stop_perf_roofline_events("product")
  !$omp end parallel
  print *, output(n, n)
  call finalize_perf_roofline_events()
end program
