"""Rank r launches r + 1 kernels in a range of overlace's and one in NVTX's, then all add up."""

from array import array

import nvtx
import pyopencl as cl
from mpi4py import MPI

import overlace

SOURCE = """
kernel void advance(global int *n) { *n += 1; }
kernel void twice(global int *n) { *n *= 2; }
"""

world = MPI.COMM_WORLD
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
program = cl.Program(context, SOURCE).build()
advance, twice = program.advance, program.twice
number = array("i", [0])
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=number)

with overlace.range("compute"):
    for _ in range(world.rank + 1):
        advance(queue, (1,), None, buffer)
with nvtx.annotate("scale"):
    twice(queue, (1,), None, buffer)
cl.enqueue_copy(queue, number, buffer)
with overlace.range("exchange"):
    world.Allreduce(MPI.IN_PLACE, number)
assert number[0] == world.size * (world.size + 1)
