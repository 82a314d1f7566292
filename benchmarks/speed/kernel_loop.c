/* kernel_loop LAUNCHES ROUNDS: prints a launch's time in ns, and the peak memory in KiB. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#define LAUNCHES_BETWEEN_WAITS 100

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int count, char **words) {
    const char *source = "kernel void spin(global float *x, int rounds) { float v = *x;"
                         "for (int i = 0; i < rounds; i++) v = 0.5f * v + 1; *x = v; }";
    cl_platform_id platform;
    cl_device_id device;
    if (count != 3 || clGetPlatformIDs(1, &platform, NULL)) return 1;
    int launches = atoi(words[1]), rounds = atoi(words[2]);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (clBuildProgram(program, 1, &device, "", NULL, NULL)) return 1;
    cl_kernel kernel = clCreateKernel(program, "spin", NULL);
    float zero = 0;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zero, &zero, NULL);
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    clSetKernelArg(kernel, 1, sizeof rounds, &rounds);
    size_t one = 1;
    double began_ns = 0;
    for (int i = -LAUNCHES_BETWEEN_WAITS; i < launches; i++) {
        if (i % LAUNCHES_BETWEEN_WAITS == 0) clFinish(queue);
        if (i == 0) began_ns = now_ns();
        if (clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, 0, NULL, NULL)) return 1;
    }
    clFinish(queue);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%.0f %ld\n", (now_ns() - began_ns) / launches, usage.ru_maxrss);
}
