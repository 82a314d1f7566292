/* Turns profiling on in every queue, and hides that from a program which did not ask for it. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer.h"

#define BUCKETS 251
#define MOST_DEVICES 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* An entry outlives its queue, as events do, until another queue gets the same address. */
static struct queue *buckets[BUCKETS];
static cl_device_id devices[MOST_DEVICES];
static cl_uint device_count;
static int64_t stream_count;

/* Devices are numbered as the loader lists them, so that all processes agree. */
static int32_t device_number(cl_device_id device) {
    cl_platform_id platforms[16];
    cl_uint platform_count = 0, found;
    if (!device_count) next.clGetPlatformIDs(16, platforms, &platform_count);
    for (cl_uint i = 0; i < platform_count && i < 16; i++) {
        cl_uint room = MOST_DEVICES / 16;
        if (!next.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, room, devices + device_count, &found))
            device_count += found < room ? found : room;
    }
    for (cl_uint i = 0; i < device_count; i++)
        if (devices[i] == device) return (int32_t)i;
    if (device_count == MOST_DEVICES) return MOST_DEVICES;
    devices[device_count] = device; /* A sub-device. */
    return (int32_t)device_count++;
}

static void log_device(const struct queue *queue) {
    char name[256] = "", text[512];
    unsigned char uuid[16];
    cl_uint units = 0, clock_mhz = 0;
    cl_ulong memory_bytes = 0;
    cl_device_id device = queue->device_handle;
    next.clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    next.clGetDeviceInfo(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL);
    next.clGetDeviceInfo(device, CL_DEVICE_MAX_CLOCK_FREQUENCY, sizeof clock_mhz, &clock_mhz, NULL);
    next.clGetDeviceInfo(device, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof memory_bytes, &memory_bytes, NULL);
    int length = sprintf(text, "name=%s\nsm_count=%u\nclock_mhz=%u\nmemory_bytes=%llu", name, units,
                         clock_mhz, (unsigned long long)memory_bytes);
    if (!next.clGetDeviceInfo(device, CL_DEVICE_UUID_KHR, sizeof uuid, uuid, NULL)) {
        length += sprintf(text + length, "\nuuid=GPU");
        for (int i = 0; i < 16; i++) {
            bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
            length += sprintf(text + length, "%s%02x", starts_group ? "-" : "", uuid[i]);
        }
    }
    struct record record = blank_record(RECORD_DEVICE);
    record.device = queue->device;
    record.name = log_text(text);
    log_append(&record);
}

static struct queue **bucket_of(cl_command_queue handle) {
    return &buckets[(uintptr_t)handle % BUCKETS];
}

static struct queue *known_queue(cl_command_queue handle) {
    struct queue *queue = __atomic_load_n(bucket_of(handle), __ATOMIC_ACQUIRE);
    while (queue && queue->handle != handle) queue = queue->next;
    return queue;
}

static struct queue *added_queue(cl_command_queue handle) {
    cl_device_id device;
    cl_ulong flags = 0;
    if (!handle || next.clGetCommandQueueInfo(handle, CL_QUEUE_DEVICE, sizeof device, &device, NULL))
        return NULL;
    next.clGetCommandQueueInfo(handle, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL);
    pthread_mutex_lock(&lock);
    struct queue *queue = known_queue(handle);
    if (!queue && (queue = calloc(1, sizeof *queue))) {
        queue->handle = handle;
        queue->next = *bucket_of(handle);
        __atomic_store_n(bucket_of(handle), queue, __ATOMIC_RELEASE);
    }
    if (queue) {
        queue->device_handle = device;
        queue->device = device_number(device);
        queue->stream = ++stream_count;
        queue->hides_profiling = false;
        queue->property_count = 0;
        struct record stream = blank_record(RECORD_STREAM);
        bool is_unordered = flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
        stream.kind = is_unordered ? STREAM_OUT_OF_ORDER : STREAM_NON_BLOCKING;
        stream.device = queue->device;
        stream.stream = queue->stream;
        stream.tag = 0;
        log_append(&stream);
        log_device(queue);
    }
    pthread_mutex_unlock(&lock);
    return queue;
}

/* An extension can create a queue behind the layer's back. */
struct queue *queue_of(cl_command_queue handle) {
    struct queue *queue = known_queue(handle);
    return queue ? queue : added_queue(handle);
}

cl_command_queue recorded_clCreateCommandQueue(cl_context context, cl_device_id device,
                                               cl_ulong flags, cl_int *error) {
    cl_command_queue handle =
        next.clCreateCommandQueue(context, device, flags | CL_QUEUE_PROFILING_ENABLE, error);
    struct queue *queue = added_queue(handle);
    if (queue) queue->hides_profiling = !(flags & CL_QUEUE_PROFILING_ENABLE);
    return handle;
}

cl_command_queue recorded_clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                             const cl_ulong *given, cl_int *error) {
    cl_ulong changed[MOST_PROPERTIES + 2] = {0}, flags = 0;
    size_t count = 0, used = 0;
    for (; given && given[count] && count + 2 < MOST_PROPERTIES; count += 2) {
        if (given[count] == CL_QUEUE_PROPERTIES) flags = given[count + 1];
        else changed[used++] = given[count], changed[used++] = given[count + 1];
    }
    changed[used++] = CL_QUEUE_PROPERTIES;
    changed[used] = flags | CL_QUEUE_PROFILING_ENABLE;
    bool is_kept = (given && given[count]) || flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE);
    cl_command_queue handle =
        next.clCreateCommandQueueWithProperties(context, device, is_kept ? given : changed, error);
    struct queue *queue = added_queue(handle);
    if (queue && !is_kept) {
        queue->hides_profiling = true;
        queue->property_count = given ? count + 1 : 0;
        if (given) memcpy(queue->properties, given, queue->property_count * sizeof *given);
    }
    return handle;
}

cl_int recorded_clGetCommandQueueInfo(cl_command_queue handle, cl_uint what, size_t room,
                                      void *value, size_t *size_out) {
    const struct queue *queue = known_queue(handle);
    bool hides = queue && queue->hides_profiling;
    size_t size;
    if (hides && what == CL_QUEUE_PROPERTIES_ARRAY &&
        !next.clGetCommandQueueInfo(handle, what, 0, NULL, &size)) {
        size = queue->property_count * sizeof(cl_ulong);
        if (value && room < size) return CL_INVALID_VALUE;
        if (value) memcpy(value, queue->properties, size);
        if (size_out) *size_out = size;
        return CL_SUCCESS;
    }
    cl_int status = next.clGetCommandQueueInfo(handle, what, room, value, size_out);
    if (hides && what == CL_QUEUE_PROPERTIES && value && status == CL_SUCCESS)
        *(cl_ulong *)value &= ~(cl_ulong)CL_QUEUE_PROFILING_ENABLE;
    return status;
}

cl_int recorded_clGetEventProfilingInfo(cl_event event, cl_uint what, size_t room, void *value,
                                        size_t *size_out) {
    cl_command_queue handle = NULL;
    next.clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof handle, &handle, NULL);
    const struct queue *queue = known_queue(handle);
    if (queue && queue->hides_profiling) return CL_PROFILING_INFO_NOT_AVAILABLE;
    return next.clGetEventProfilingInfo(event, what, room, value, size_out);
}
