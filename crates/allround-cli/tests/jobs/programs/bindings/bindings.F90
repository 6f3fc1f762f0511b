! The same calls through mpif.h, `use mpi` or `use mpi_f08`, as -DINCLUDE, -DMODULE or -DF08 says.
! The test knows how often each one is made.
#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

module binding
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
#if defined(MPIX) && defined(F08)
  use mpi_f08_ext
#endif
  implicit none
#ifdef INCLUDE
  include 'mpif.h'
#endif
  integer :: rank, ranks, e
contains
  subroutine check(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (condition .and. e == MPI_SUCCESS) return
    write (0, *) 'FAILED on rank', rank, ': ', what
    error stop 1
  end subroutine

  ! Appends decimal digits, so that the result spells the order of the ranks.
#ifdef F08
  subroutine append(left_address, right_address, count, datatype)
    use iso_c_binding
    type(c_ptr), value :: left_address, right_address
    integer :: count
    integer, pointer :: left(:), right(:)
#else
  subroutine append(left, right, count, datatype)
    integer :: count, left(count), right(count)
#endif
    HANDLE(MPI_Datatype) :: datatype
    integer :: i, scale
#ifdef F08
    call c_f_pointer(left_address, left, [count])
    call c_f_pointer(right_address, right, [count])
#endif
    if (datatype /= MPI_INTEGER) error stop 'the user function got another datatype'
    do i = 1, count
      scale = 10
      do while (scale <= right(i))
        scale = scale*10
      end do
      right(i) = left(i)*scale + right(i)
    end do
  end subroutine

  subroutine reductions
    double precision :: sums(3), pair(2), best(2)
    complex :: total
    logical :: everyone(2)
    integer :: digits(4), i
    HANDLE(MPI_Op) :: op
    HANDLE(MPI_Request) :: request
    sums = rank + 0.5d0
    call MPI_Allreduce(MPI_IN_PLACE, sums, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, e)
    call check(all(sums == ranks*ranks/2d0), 'a sum in place')
    call MPI_Allreduce([.true., rank /= 1], everyone, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, e)
    call check(everyone(1) .and. .not. everyone(2), 'logicals')
    pair = [dble(min(rank, 1)), dble(rank)]
    call MPI_Allreduce(pair, best, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, MPI_COMM_WORLD, e)
    call check(all(best == 1), 'maxloc')
    call MPI_Scan(cmplx(1, -2), total, 1, MPI_COMPLEX, MPI_SUM, MPI_COMM_WORLD, e)
    call check(total == (rank + 1)*cmplx(1, -2), 'a complex scan')

    call MPI_Op_create(append, .false., op, e)
    digits = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, digits, 4, MPI_INTEGER, op, MPI_COMM_WORLD, e)
    call check(all(digits == sum([(i*10**(ranks - i), i=1, ranks)])), 'a user op')
    digits = rank + 1
    call MPI_Iscan(MPI_IN_PLACE, digits, 4, MPI_INTEGER, op, MPI_COMM_WORLD, request, e)
    call MPI_Op_free(op, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    call check(all(digits == sum([(i*10**(rank + 1 - i), i=1, rank + 1)])), 'a user op that was freed')
  end subroutine

  subroutine moves
    integer :: ones(ranks), places(ranks), sent(ranks), received(ranks), matrix(2, ranks), i
    integer, volatile :: absolute
    integer(MPI_ADDRESS_KIND) :: address(1)
    HANDLE(MPI_Datatype) :: types(ranks), located
    ones = 1
    places = [(i, i=0, ranks - 1)]
    types = MPI_INTEGER
    sent = 10*rank + places
    call MPI_Alltoallw(sent, ones, 4*places, types, received, ones, 4*places, types, MPI_COMM_WORLD, e)
    call check(all(received == 10*places + rank), 'alltoallw')
    received(ranks - rank) = rank
    call MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, received, ones, ranks - 1 - places, MPI_INTEGER, &
                        MPI_COMM_WORLD, e)
    call check(all(received == ranks - 1 - places), 'allgatherv in place')
    matrix = -1
    if (rank == 0) matrix(2, :) = places
    call MPI_Bcast(matrix(2, :), ranks, MPI_INTEGER, 0, MPI_COMM_WORLD, e)
    call check(all(matrix(1, :) == -1) .and. all(matrix(2, :) == places), 'an array section')

    absolute = rank
    call MPI_Get_address(absolute, address(1), e)
    call MPI_Type_create_hindexed(1, ones, address, MPI_INTEGER, located, e)
    call MPI_Type_commit(located, e)
    call MPI_Bcast(MPI_BOTTOM, 1, located, 1, MPI_COMM_WORLD, e)
    call MPI_Type_free(located, e)
    call check(absolute == 1, 'MPI_BOTTOM')
  end subroutine

  subroutine communicators
    HANDLE(MPI_Comm) :: reversed, ring
    integer :: neighbors(2)
    call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed, e)
    call MPI_Cart_create(reversed, 1, [ranks], [.true.], .false., ring, e)
    call MPI_Comm_free(reversed, e)
    call MPI_Neighbor_allgather(rank, 1, MPI_INTEGER, neighbors, 1, MPI_INTEGER, ring, e)
    call check(all(neighbors == modulo([rank + 1, rank - 1], ranks)), 'neighbours')
    call MPI_Barrier(ring, e)
    call MPI_Comm_free(ring, e)
  end subroutine

  subroutine requests
    integer, volatile :: mine, total, left
    integer :: way, index, done, indices(4), seen
    logical :: flag
    HANDLE(MPI_Request) :: pending(4)
    mine = rank
    do way = 1, 4
      total = -1
      call MPI_Irecv(left, 1, MPI_INTEGER, modulo(rank - 1, ranks), 0, MPI_COMM_WORLD, pending(1), e)
      call MPI_Iallreduce(mine, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, pending(2), e)
      call MPI_Ibarrier(MPI_COMM_WORLD, pending(3), e)
      call MPI_Isend(mine, 1, MPI_INTEGER, modulo(rank + 1, ranks), 0, MPI_COMM_WORLD, pending(4), e)
      seen = 0
      do while (any(pending /= MPI_REQUEST_NULL))
        select case (way)
        case (1)
          call MPI_Waitall(4, pending, MPI_STATUSES_IGNORE, e)
        case (2)
          call MPI_Waitany(4, pending, index, MPI_STATUS_IGNORE, e)
        case (3)
          call MPI_Testsome(4, pending, done, indices, MPI_STATUSES_IGNORE, e)
          seen = seen + done
        case (4)
          call MPI_Testall(4, pending, flag, MPI_STATUSES_IGNORE, e)
        end select
      end do
      call check(total == ranks*(ranks - 1)/2 .and. left == modulo(rank - 1, ranks), 'mixed requests')
      call check(way /= 3 .or. seen == 4, 'the count of Testsome')
    end do

#ifdef MPIX
    call MPIX_Allreduce_init(mine, total, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, MPI_INFO_NULL, pending(1), e)
#else
    call MPI_Allreduce_init(mine, total, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, MPI_INFO_NULL, pending(1), e)
#endif
    do way = 1, 2
      mine = way*rank
      if (way == 1) call MPI_Start(pending(1), e)
      if (way == 2) call MPI_Startall(1, pending, e)
      call MPI_Wait(pending(1), MPI_STATUS_IGNORE, e)
      call check(total == way*(ranks - 1), 'a persistent request')
    end do
    call MPI_Request_free(pending(1), e)
    call check(pending(1) == MPI_REQUEST_NULL, 'a freed request')
  end subroutine
end module

program bindings
  use binding
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  call reductions
  call moves
  call communicators
  call requests
  call MPI_Finalize(e)
end program
