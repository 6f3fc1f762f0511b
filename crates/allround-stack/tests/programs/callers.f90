! Calls the probe from procedures with automatic arrays.
module fields
  implicit none
  interface
    subroutine probe_callers() bind(c)
    end subroutine
  end interface
  real, volatile :: total
contains
  subroutine exchange(values)
    real :: values(:)
    call probe_callers()
    total = sum(values)
  end subroutine

  subroutine pressure(n)
    integer :: n
    real :: values(n)
    values = 1
    call exchange(values)
  end subroutine

  subroutine velocity(n)
    integer :: n
    real :: values(n)
    values = 2
    call exchange(values)
  end subroutine
end module

program callers
  use fields
  integer, volatile :: round
  do round = 1, 2
    call pressure(100)
    call velocity(100)
  end do
end program
