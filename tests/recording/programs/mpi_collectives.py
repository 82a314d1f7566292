"""For two ranks: objects, and then every collective, blocking and not. Checks their results."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, other = world.rank, 1 - world.rank

if rank == 0:
    world.send(b"x" * 1000, dest=1, tag=5)
else:
    assert world.recv() == b"x" * 1000

for is_blocking in (True, False):

    def call(name, *arguments, is_blocking=is_blocking):
        if is_blocking:
            getattr(world, name)(*arguments)
        else:
            getattr(world, f"I{name.lower()}")(*arguments).Wait()

    def ints(count, value=0):
        return array("i", [value] * count)

    counts, own = [1, 3], [1, 3][rank]
    call("Barrier")
    call("Bcast", ints(2))
    call("Reduce", ints(3), ints(3))
    call("Allreduce", ints(4, rank + 1), total := ints(4))
    assert total == ints(4, 3)
    call("Scan", ints(5), ints(5))
    call("Exscan", ints(6), ints(6))
    call("Gather", ints(7), ints(14))
    call("Gatherv", ints(own), [ints(4), counts])
    call("Allgather", MPI.IN_PLACE, ints(16))
    call("Allgatherv", ints(own, rank), [gathered := ints(4), counts])
    assert gathered.tolist() == [0, 1, 1, 1]
    call("Scatter", ints(18), ints(9) if rank else MPI.IN_PLACE)
    call("Scatterv", [ints(4, 9), counts], piece := ints(own))
    assert piece == ints(own, 9)
    call("Alltoall", ints(10), ints(10))
    call("Alltoallv", [ints(4, rank), counts], [mixed := ints(2 * own), [own, own]])
    assert mixed == ints(own, 0) + ints(own, 1)
    layout = ([1, 1], [0, 8], [MPI.DOUBLE] * 2)
    call("Alltoallw", [ints(4), *layout], [ints(4), *layout])
    call("Reduce_scatter", ints(4), ints(own), counts)
    call("Reduce_scatter_block", ints(22), ints(11))

if MPI.Get_version() >= (4, 0):
    world.Isendrecv(array("i", [1]), other, 6, array("i", [0]), other, 6).Wait()
