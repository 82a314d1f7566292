"""Ten steps on any OpenCL device, for `overlace record`. The host prepares, and the device waits."""

import time

import numpy as np
import pyopencl as cl

import overlace

SOURCE = """
kernel void smooth(global float *x) {
    float value = x[get_global_id(0)];
    for (int i = 0; i < 200; i++) value = 0.5f * value + 1.0f;
    x[get_global_id(0)] = value;
}
kernel void scale(global float *x) { x[get_global_id(0)] *= 3.0f; }
"""

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
program = cl.Program(context, SOURCE).build()
kernels = [program.smooth, program.scale]
values = np.zeros(1 << 15, np.float32)
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, values.nbytes)

for _ in range(10):
    with overlace.range("step"):
        with overlace.range("prepare"):
            time.sleep(0.005)
        with overlace.range("compute"):
            cl.enqueue_copy(queue, buffer, values, is_blocking=False)
            for kernel in kernels:
                kernel(queue, values.shape, (64,), buffer)
            cl.enqueue_copy(queue, values, buffer)
print(f"result {values[0]:.1f}")
