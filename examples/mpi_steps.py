"""Ten steps of an MPI job on any OpenCL device. The last rank reads its input slowly."""

import time

import numpy as np
import pyopencl as cl
from mpi4py import MPI

import overlace

SOURCE = "kernel void advance(global float *x) { x[get_global_id(0)] += 1.0f; }"

world = MPI.COMM_WORLD
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
advance = cl.Program(context, SOURCE).build().advance
values = np.zeros(1 << 15, np.float32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)

for _ in range(10):
    with overlace.range("step"):
        with overlace.range("read"):
            time.sleep(0.03 if world.rank == world.size - 1 else 0.01)
        with overlace.range("compute"):
            advance(queue, values.shape, (64,), buffer)
            cl.enqueue_copy(queue, values, buffer)
        with overlace.range("exchange"):
            world.Allreduce(MPI.IN_PLACE, values)
