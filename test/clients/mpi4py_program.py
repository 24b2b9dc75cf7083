"""Checks wildcards, probes, collectives and a window through mpi4py."""

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
left, right = (rank - 1) % size, (rank + 1) % size

for count in (1, 1000, 300_000):
    sends = [world.isend([rank] * count, peer, tag=rank) for peer in range(size)]
    heard = [world.recv(source=MPI.ANY_SOURCE) for _ in range(size)]
    assert sorted(heard) == [[peer] * count for peer in range(size)]
    MPI.Request.waitall(sends)
    world.Barrier()

    outgoing = numpy.arange(count) + rank
    incoming = numpy.empty_like(outgoing)
    send = world.Isend(outgoing, right)
    world.Probe(left)  # so that the wildcard finds its message already there
    world.Irecv(incoming, MPI.ANY_SOURCE).Wait()
    send.Wait()
    assert (incoming == numpy.arange(count) + left).all()

    world.Allreduce(outgoing, incoming)
    assert (incoming == size * numpy.arange(count) + sum(range(size))).all()

    window = MPI.Win.Create(incoming, comm=world)
    window.Fence()
    window.Put(outgoing, right)
    window.Fence()
    assert (incoming == numpy.arange(count) + left).all()
    window.Free()

assert world.alltoall([(rank, peer) for peer in range(size)]) == [(p, rank) for p in range(size)]
if rank == 0:
    print("ok")
