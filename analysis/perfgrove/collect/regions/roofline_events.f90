! Named regions for a roofline, in Fortran. Part of perfgrove. roofline_events.h describes the calls.
module roofline_events
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_null_char
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  implicit none
  private
  public :: init_perf_roofline_events, finalize_perf_roofline_events
  public :: start_perf_roofline_events, stop_perf_roofline_events, declare_perf_roofline_events

  interface
    subroutine init_perf_roofline_events() bind(c)
    end subroutine

    subroutine finalize_perf_roofline_events() bind(c)
    end subroutine

    subroutine c_start(region) bind(c, name="start_perf_roofline_events")
      import :: c_char
      character(kind=c_char), intent(in) :: region(*)
    end subroutine

    subroutine c_stop(region) bind(c, name="stop_perf_roofline_events")
      import :: c_char
      character(kind=c_char), intent(in) :: region(*)
    end subroutine

    subroutine c_declare(region, flops, bytes, precision) bind(c, name="declare_perf_roofline_events")
      import :: c_char, c_double
      character(kind=c_char), intent(in) :: region(*), precision(*)
      real(c_double), value :: flops, bytes
    end subroutine
  end interface

contains

  ! These are `recursive` so that they are thread-safe regardless of the compiler's flags.
  recursive subroutine start_perf_roofline_events(region)
    character(*), intent(in) :: region
    call c_start(trim(region) // c_null_char)
  end subroutine

  recursive subroutine stop_perf_roofline_events(region)
    character(*), intent(in) :: region
    call c_stop(trim(region) // c_null_char)
  end subroutine

  ! The amounts may be real or integer, of 4 or 8 bytes.
  recursive subroutine declare_perf_roofline_events(region, flops, bytes, precision)
    character(*), intent(in) :: region
    class(*), intent(in) :: flops, bytes
    character(*), intent(in), optional :: precision
    real(c_double) :: flop_count, byte_count
    flop_count = convert_to_double(flops)
    byte_count = convert_to_double(bytes)
    if (present(precision)) then
      call c_declare(trim(region) // c_null_char, flop_count, byte_count, trim(precision) // c_null_char)
    else
      call c_declare(trim(region) // c_null_char, flop_count, byte_count, c_null_char)
    end if
  end subroutine

  ! Any other type gives a negative amount, which is reported as an error.
  recursive function convert_to_double(number) result(amount)
    class(*), intent(in) :: number
    real(c_double) :: amount
    select type (number)
    type is (real(real64))
      amount = real(number, c_double)
    type is (real(real32))
      amount = real(number, c_double)
    type is (integer(int64))
      amount = real(number, c_double)
    type is (integer(int32))
      amount = real(number, c_double)
    class default
      amount = -1
    end select
  end function

end module
