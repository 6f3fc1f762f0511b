! Calls through each of Fortran's bindings. A comment names the function and the calls that its line must be given.
subroutine with_header()
  implicit none
  include 'mpif.h'
  integer :: error, turn
  do turn = 1, 3
    call MPI_Barrier(MPI_COMM_WORLD, error) ! MPI_Barrier 3
  end do
  call MPI_Barrier(MPI_COMM_WORLD, error) ! MPI_Barrier 1
  if (error /= 0) stop 1
end subroutine

subroutine with_module()
  use mpi
  implicit none
  integer :: error, turn, one, total
  one = 1
  do turn = 1, 4
    call MPI_Allreduce(one, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error) ! MPI_Allreduce 4
    call MPI_Barrier(MPI_COMM_WORLD, error) ! MPI_Barrier 4
  end do
  if (total /= 2) stop 1
end subroutine

program lines
  use mpi_f08
  implicit none
  type(MPI_Request) :: requests(100)
  type(MPI_Status) :: statuses(100)
  integer :: rank, turn, got, total
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call with_header()
  call with_module()
  requests = MPI_REQUEST_NULL
  do turn = 1, 5
    call MPI_Irecv(got, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, requests(1)) ! MPI_Irecv 5
    call MPI_Send(rank, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD) ! MPI_Send 5
    call MPI_Waitall(1 + mod(turn, 3) * 40, requests, statuses) ! MPI_Waitall 5
    call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD) ! MPI_Allreduce 5
    call MPI_Barrier(MPI_COMM_WORLD) ! MPI_Barrier 5
  end do
  if (total /= 1) stop 1
  call MPI_Finalize()
end program
