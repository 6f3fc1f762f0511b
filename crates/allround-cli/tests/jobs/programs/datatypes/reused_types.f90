! Types made, used and freed through mpi_f08, so that each gets the handle of the last, and an op written in Fortran.
module joining
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer :: gap
contains
  subroutine join(left_address, right_address, length, datatype)
    type(c_ptr), value :: left_address, right_address
    integer :: length
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    call c_f_pointer(left_address, left, [gap + 1])
    call c_f_pointer(right_address, right, [gap + 1])
    if (length /= 1) error stop "wrong length"
    right(1::gap) = 10 * left(1::gap) + right(1::gap)
  end subroutine
end module

program reused_types
  use joining
  implicit none
  type(MPI_Datatype) :: pair
  type(MPI_Op) :: op
  integer :: rank, numbers(9), wanted(9)
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Op_create(join, .false., op)
  do gap = 1, 8
    call MPI_Type_vector(2, 1, gap, MPI_INTEGER, pair)
    call MPI_Type_commit(pair)
    numbers = rank + 1
    wanted = numbers
    wanted([1, gap + 1]) = 12
    call MPI_Allreduce(MPI_IN_PLACE, numbers, 1, pair, op, MPI_COMM_WORLD)
    if (any(numbers /= wanted)) error stop "wrong result"
    call MPI_Type_free(pair)
  end do
  call MPI_Op_free(op)
  call MPI_Finalize()
end program
