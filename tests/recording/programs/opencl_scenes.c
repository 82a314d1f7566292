/* Small OpenCL programs, chosen by the first argument. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(99)
#define COUNT 256

static const char *source =
    "kernel void slow(global float *x) { float v = x[get_global_id(0)];"
    "  for (int i = 0; i < 20000; i++) v = 0.5f * v + 1; x[get_global_id(0)] = v; }"
    "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }";
static cl_context context;
static cl_device_id device;
static cl_program program;
static float host[COUNT];

static cl_command_queue new_queue(void) { return clCreateCommandQueue(context, device, 0, NULL); }

static cl_mem new_buffer(void) { return clCreateBuffer(context, 0, sizeof host, NULL, NULL); }

static cl_event launch(cl_command_queue queue, const char *name, cl_mem buffer, cl_event after) {
    size_t global = COUNT, local = 64;
    cl_event done;
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    CHECK(!clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, &local, !!after,
                                  after ? &after : NULL, &done));
    clReleaseKernel(kernel);
    return done;
}

/* Each queue waits for the one before: by a wait list, then by a marker and a barrier. */
static void relay(void) {
    cl_command_queue first = new_queue(), second = new_queue(), third = new_queue();
    cl_mem buffer = new_buffer(), copy = new_buffer();
    float one = 1;
    cl_event marker;
    CHECK(!clEnqueueFillBuffer(first, copy, &one, sizeof one, 0, sizeof host, 0, NULL, NULL));
    CHECK(!clEnqueueWriteBuffer(first, buffer, CL_FALSE, 0, sizeof host, host, 0, NULL, NULL));
    cl_event doubled = launch(second, "twice", buffer, launch(first, "slow", buffer, NULL));
    CHECK(!clEnqueueMarkerWithWaitList(second, 0, NULL, &marker));
    CHECK(!clEnqueueBarrierWithWaitList(third, 1, &marker, NULL));
    CHECK(!clEnqueueCopyBuffer(third, buffer, copy, 0, 0, 512, 0, NULL, NULL));
    CHECK(!clWaitForEvents(1, &doubled));
    CHECK(!clEnqueueReadBuffer(third, copy, CL_TRUE, 0, sizeof host, host, 0, NULL, NULL));
    CHECK(clEnqueueReadBuffer(third, copy, CL_TRUE, 0, 1 << 20, host, 0, NULL, NULL) == CL_INVALID_VALUE);
    CHECK(!clFinish(first));
    printf("%.0f %.0f\n", host[0], host[COUNT - 1]);
}

static void *work(void *launches) {
    cl_command_queue queue = new_queue();
    cl_mem buffer = new_buffer();
    for (long i = 0; i < (long)launches; i++) {
        clReleaseEvent(launch(queue, "twice", buffer, NULL));
        if (i % 100 == 99) clFinish(queue);
    }
    CHECK(!clFinish(queue));
    return NULL;
}

static void threads(void) {
    pthread_t ids[3];
    for (long i = 0; i < 3; i++) pthread_create(&ids[i], NULL, work, (void *)(50 * (i + 1)));
    for (int i = 0; i < 3; i++) pthread_join(ids[i], NULL);
}

/* Prints all that a program can learn about profiling. */
static void curious(void) {
    cl_queue_properties plain[] = {CL_QUEUE_PROPERTIES, 0, 0};
    cl_queue_properties timed[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
    cl_queue_properties *lists[] = {NULL, plain, timed};
    for (int i = 0; i < 4; i++) {
        cl_command_queue queue =
            i < 3 ? clCreateCommandQueueWithProperties(context, device, lists[i], NULL) : new_queue();
        cl_ulong flags, array[8] = {0}, start;
        size_t size = 99;
        cl_event done = launch(queue, "twice", new_buffer(), NULL);
        clFinish(queue);
        clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL);
        clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof array, array, &size);
        cl_int status = clGetEventProfilingInfo(done, CL_PROFILING_COMMAND_START, 8, &start, NULL);
        printf("%lu %zu %lu %d\n", flags, size, array[1], status);
    }
}

static void gated(void) {
    cl_command_queue queue = new_queue();
    cl_event gate = clCreateUserEvent(context, NULL);
    launch(queue, "twice", new_buffer(), gate);
    clSetUserEventStatus(gate, CL_COMPLETE);
    clFinish(queue);
}

/* Never waits for its work, so only the collector's own pace gets that into the file. */
static void linger(void) {
    cl_command_queue queue = new_queue();
    cl_mem buffer = new_buffer();
    cl_event last = NULL;
    cl_int status;
    for (int i = 0; i < 20; i++) last = launch(queue, "twice", buffer, NULL);
    clFlush(queue);
    do clGetEventInfo(last, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    while (status != CL_COMPLETE && !usleep(1000));
    printf("%d\n", getpid());
    fflush(stdout);
    pause();
}

int main(int count, char **words) {
    cl_platform_id platform;
    CHECK(count > 1 && !clGetPlatformIDs(1, &platform, NULL));
    CHECK(!clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(!clBuildProgram(program, 1, &device, "", NULL, NULL));
    if (!strcmp(words[1], "relay")) relay();
    if (!strcmp(words[1], "threads")) threads();
    if (!strcmp(words[1], "curious")) curious();
    if (!strcmp(words[1], "gated")) gated();
    if (!strcmp(words[1], "linger")) linger();
    if (!strcmp(words[1], "cramped")) {
        work((void *)1); /* The driver writes files of its own at first. */
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){450000, 450000});
        work((void *)2999), puts("done");
    }
    if (!strcmp(words[1], "many")) work((void *)3000), puts("done");
    return count > 2 ? atoi(words[2]) : 0;
}
