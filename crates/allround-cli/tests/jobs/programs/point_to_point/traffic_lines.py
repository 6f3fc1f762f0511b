"""Calls through mpi4py. A comment names the function and the calls that its line must be given."""

import threading
from array import array

from mpi4py import MPI
from mpi4py.util import pkl5

world = MPI.COMM_WORLD
other = 1 - world.rank


def send_größen() -> None:
    for _ in range(300):
        world.Send(array("i", [1]), other)  # MPI_Send 300


def churn(stop: threading.Event) -> None:
    """Holds the interpreter's lock and its allocator busy while the other threads are in MPI."""
    while not stop.wait(0.0001):
        exec("[str(number) for number in range(100)]")


stop = threading.Event()
threads = [threading.Thread(target=churn, args=[stop]), threading.Thread(target=send_größen)]
for thread in threads:
    thread.start()
data = array("i", [0])
for _ in range(300):
    world.Recv(data, other)  # MPI_Recv 300
stop.set()
for thread in threads:
    thread.join()

for _ in range(3):
    world.Barrier()  # MPI_Barrier 3
    world.Allreduce(MPI.IN_PLACE, data)  # MPI_Allreduce 3
world.Barrier()  # MPI_Barrier 1
assert data[0] == 8
assert pkl5.Intracomm(world).bcast("text") == "text"  # MPI_Bcast 3
