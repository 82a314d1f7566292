/* What the layer's files share. */
#ifndef OVERLACE_OPENCL_LAYER_H
#define OVERLACE_OPENCL_LAYER_H

#include "api.h"
#include "log.h"

#define AS_CONSTANT(name, value) name = value,
#define AS_POINTER(slot, result, name, ...) result (*name)(__VA_ARGS__);
#define AS_WRAPPER(slot, result, name, ...) result recorded_##name(__VA_ARGS__);

enum { OPENCL_CONSTANTS(AS_CONSTANT) };
/* The next layer's functions, or the loader's. */
extern struct functions { CALLED_FUNCTIONS(AS_POINTER) WRAPPED_FUNCTIONS(AS_POINTER) } next;
WRAPPED_FUNCTIONS(AS_WRAPPER)

#define MOST_PROPERTIES 32

struct queue {
    cl_command_queue handle;
    cl_device_id device_handle;
    int32_t device;
    int64_t stream;
    bool hides_profiling; /* The program did not ask for it. */
    size_t property_count;
    cl_ulong properties[MOST_PROPERTIES]; /* As the program gave them. */
    int64_t clock_logged_ns;
    struct queue *next;
};

/* NULL for a handle that is no queue. */
struct queue *queue_of(cl_command_queue handle);

/* One enqueue call. Its wrapper describes the work in `activity`. */
struct operation {
    struct record call, activity;
    struct queue *queue;
    cl_uint wait_count;
    const cl_event *waits;
    cl_event *event, own_event;
    int64_t entered_ns; /* 0 unless this call samples the overhead. */
};

struct record begun_call(const char *name);
void end_call(struct record *call);
void log_awaits(int64_t correlation, cl_uint count, const cl_event *events);

void begin_operation(struct operation *operation, const char *call_name, cl_command_queue queue,
                     cl_uint wait_count, const cl_event *waits, cl_event *event);
cl_int end_operation(struct operation *operation, cl_int status);

/* Take over a reference to the operation's event, and write its activity once it is done.
 * Returns how long it made the program wait. */
int64_t time_operation(const struct operation *operation, cl_event event);
void collect_finished(void);
void count_open_user_events(int change);

#endif
