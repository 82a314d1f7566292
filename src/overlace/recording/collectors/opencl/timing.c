/* The three ways to learn when an operation ran. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "layer.h"

#define CLOCK_LOGGED_EVERY_NS 1000000
#define POOLED 1024
#define PATIENCE_AT_EXIT_NS 200000000

struct pending {
    struct record activity;
    struct queue *queue;
    int64_t call_start_ns, call_end_ns;
    cl_event event;
    struct pending *next;
    bool is_taken;
};

static pthread_once_t started = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, collecting = PTHREAD_MUTEX_INITIALIZER;
static struct pending *unread, **last_unread = &unread;
/* Different threads count these, so each has a cache line. */
static struct { _Alignas(128) int64_t count; } launched, finished;
static int64_t open_user_events;
static bool is_exiting;
static pid_t owner;

void count_open_user_events(int change) {
    __atomic_add_fetch(&open_user_events, change, __ATOMIC_RELAXED);
}

/* Memory that one thread allocates and another frees makes both fight over malloc's lock. */
static struct pending pool[POOLED];

static struct pending *new_pending(void) {
    struct pending *place = &pool[__atomic_load_n(&launched.count, __ATOMIC_RELAXED) % POOLED];
    return __atomic_test_and_set(&place->is_taken, __ATOMIC_ACQUIRE) ? malloc(sizeof *place) : place;
}

static void free_pending(struct pending *place) {
    if ((uintptr_t)place - (uintptr_t)pool >= sizeof pool) free(place);
    else __atomic_clear(&place->is_taken, __ATOMIC_RELEASE);
}

static bool read_time(cl_event event, cl_uint which, int64_t *time_ns) {
    return !next.clGetEventProfilingInfo(event, which, sizeof *time_ns, time_ns, NULL);
}

/* An activity without times is written too, so that the reader can count it. */
static void log_timed(struct pending *done) {
    struct record *activity = &done->activity, clock = blank_record(RECORD_CLOCK);
    int64_t *logged_ns = &done->queue->clock_logged_ns;
    if (read_time(done->event, CL_PROFILING_COMMAND_START, &activity->start_ns) &&
        read_time(done->event, CL_PROFILING_COMMAND_END, &activity->end_ns))
        activity->flags |= FLAG_DEVICE_CLOCK;
    else
        activity->start_ns = activity->end_ns = 0;
    /* The driver stamps an operation as queued during its call, which ties the clocks together. */
    if (done->call_start_ns > __atomic_load_n(logged_ns, __ATOMIC_RELAXED) + CLOCK_LOGGED_EVERY_NS &&
        read_time(done->event, CL_PROFILING_COMMAND_QUEUED, &clock.event)) {
        __atomic_store_n(logged_ns, done->call_start_ns, __ATOMIC_RELAXED);
        clock.device = activity->device;
        clock.start_ns = done->call_start_ns;
        clock.end_ns = done->call_end_ns;
        log_append(&clock);
    }
    log_append(activity);
    next.clReleaseEvent(done->event);
}

static void on_completion(cl_event event, cl_int status, void *pending) {
    (void)event, (void)status;
    log_timed(pending);
    free_pending(pending);
    __atomic_add_fetch(&finished.count, 1, __ATOMIC_RELEASE);
}

void collect_finished(void) {
    if (recording_method() != METHOD_EVENT) return;
    pthread_mutex_lock(&collecting);
    pthread_mutex_lock(&lock);
    struct pending *taken = is_exiting ? NULL : unread, **link = &taken;
    if (taken) unread = NULL, last_unread = &unread;
    pthread_mutex_unlock(&lock);
    while (*link) {
        struct pending *one = *link;
        cl_int status = CL_COMPLETE;
        next.clGetEventInfo(one->event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
        if (status > CL_COMPLETE) link = &one->next;
        else *link = one->next, on_completion(one->event, status, one);
    }
    pthread_mutex_lock(&lock);
    if (taken) {
        if (!(*link = unread)) last_unread = link;
        unread = taken;
    }
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&collecting);
}

/* Drivers call back some time after a wait returns. Work that still runs is left out,
 * as waiting for it could hang a program that would have exited. */
static void finish_at_exit(void) {
    if (getpid() != owner) return;
    int64_t until_ns = now_ns() + PATIENCE_AT_EXIT_NS;
    while (__atomic_load_n(&finished.count, __ATOMIC_ACQUIRE) < launched.count && now_ns() < until_ns)
        collect_finished(), usleep(200);
    pthread_mutex_lock(&collecting);
    is_exiting = true;
    pthread_mutex_unlock(&collecting);
}

/* By now the driver has registered its own exit handlers, so ours runs before them. */
static void start(void) {
    owner = getpid();
    atexit(finish_at_exit);
    if (recording_method() == METHOD_EVENT) repeat_in_background(collect_finished);
}

static int64_t time_on_host(const struct operation *operation, cl_event event) {
    struct record activity = operation->activity, wait = operation->call;
    if (!(wait.flags & FLAG_BLOCKING)) {
        wait = begun_call("clWaitForEvents");
        wait.flags = FLAG_ADDED;
        wait.device = activity.device;
        wait.stream = activity.stream;
        next.clWaitForEvents(1, &event);
        end_call(&wait);
    }
    activity.start_ns = operation->call.start_ns;
    activity.end_ns = wait.end_ns;
    log_append(&activity);
    next.clReleaseEvent(event);
    return wait.end_ns - wait.start_ns;
}

int64_t time_operation(const struct operation *operation, cl_event event) {
    pthread_once(&started, start);
    /* Work that waits for a user event cannot end before the program goes on. */
    if (recording_method() == METHOD_SYNC && !__atomic_load_n(&open_user_events, __ATOMIC_RELAXED))
        return time_on_host(operation, event);
    struct pending timed = {operation->activity, operation->queue, operation->call.start_ns,
                            operation->call.end_ns, event, NULL, true}, *kept;
    if (operation->call.flags & FLAG_BLOCKING) {
        collect_finished();
        log_timed(&timed);
    } else if (!(kept = new_pending())) {
        next.clReleaseEvent(event);
    } else {
        *kept = timed;
        __atomic_add_fetch(&launched.count, 1, __ATOMIC_RELAXED);
        if (recording_method() == METHOD_EVENT) {
            pthread_mutex_lock(&lock);
            *last_unread = kept;
            last_unread = &kept->next;
            pthread_mutex_unlock(&lock);
        } else if (next.clSetEventCallback(event, CL_COMPLETE, on_completion, kept)) {
            on_completion(event, CL_INVALID_VALUE, kept);
        }
    }
    return 0;
}
