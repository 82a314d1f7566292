/* The sync method: the host waits for each operation, and times it. */
#include "collector.h"

/* A wait within the program's call, between two of its operations, is part of that call. */
void await_operation(struct operation *operation, bool is_after_call) {
    struct record *activity = &operation->activity, wait = blank_record(RECORD_CALL);
    wait.start_ns = now_ns();
    log_pending(1);
    CUstreamCaptureMode mode = relax_capture();
    CUresult failure = driver.StreamSynchronize(operation->place.stream);
    wait.end_ns = now_ns();
    restore_capture(mode);
    if (!activity->end_ns) activity->end_ns = wait.end_ns;
    if (failure) log_dropped(1);
    else log_append(activity);
    log_pending(-1);
    if (!is_after_call) return;
    wait.name = log_text("cuStreamSynchronize");
    wait.flags = FLAG_ADDED;
    wait.thread = this_thread();
    wait.correlation = next_correlation();
    wait.device = activity->device;
    wait.stream = activity->stream;
    log_append(&wait);
}
