/* What all wrappers share. They go on to the next MPI_ definition and not to PMPI_, so another
 * profiling tool, or a serial stand-in for MPI, still gets its calls. */
#include "calls.h"

#include <stdio.h>
#include <stdlib.h>

#include "communicators.h"

#define ERROR_COUNT 2  /* MPI_ERR_COUNT */
#define ERROR_OTHER 16 /* MPI_ERR_OTHER, or MPICH's MPI_ERR_INTERN */

const char COLLECTOR[] = "mpi";

static bool is_started;
static __thread int depth;

static void *resolved(struct function *function) {
    void *next = __atomic_load_n(&function->next, __ATOMIC_ACQUIRE);
    if (next) return next;
    char symbol[64];
    snprintf(symbol, sizeof symbol, "%s%s", function->name, function->is_large ? "_c" : "");
    next = next_definition(symbol);
    if (!next && function->is_large && (next = next_definition(function->name)))
        __atomic_store_n(&function->is_narrowed, true, __ATOMIC_RELAXED);
    __atomic_store_n(&function->next, next, __ATOMIC_RELEASE);
    return next;
}

int forward(struct call *call) {
    typedef int any(EACH_12(PARAMETER)); /* A callee ignores arguments beyond its own. */
    any *next = __atomic_load_n(&call->function->next, __ATOMIC_RELAXED);
    const word *a = call->arguments;
    depth++;
    call->start_ns = now_ns();
    int result = next(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
    call->end_ns = now_ns();
    depth--;
    return result;
}

static void log_call(const struct call *call) {
    struct record record = blank_record(RECORD_CALL);
    record.name = log_text(call->function->name);
    record.thread = this_thread();
    record.correlation = call->correlation;
    record.start_ns = call->start_ns;
    record.end_ns = call->end_ns;
    log_append(&record);
}

static int start(struct call *call) {
    int result = forward(call), rank;
    if (result != SUCCESS || is_started) return result;
    if (!identify_library() || !describe_world()) {
        log_problem("MPI calls were not recorded, as the program's MPI library is of an unknown "
                    "kind. Use Open MPI, an MPI of the MPICH family, or the standard ABI.");
        return result;
    }
    mpi.Comm_rank(abi.world, &rank);
    log_rank(rank);
    __atomic_store_n(&is_started, true, __ATOMIC_RELEASE);
    return result;
}

int intercept(struct function *function, const word *arguments) {
    if (!resolved(function)) {
        fprintf(stderr, "overlace: the program called %s, which none of its libraries has.\n",
                function->name);
        return ERROR_OTHER;
    }
    struct call call = {
        .function = function,
        .correlation = next_correlation(),
        .is_large = function->is_large,
        .is_silent = depth > 0,
    };
    memcpy(call.arguments, arguments, sizeof call.arguments);
    if (__atomic_load_n(&function->is_narrowed, __ATOMIC_RELAXED) && !narrow(&call))
        return ERROR_COUNT;
    /* Without MPI_Init, as with sessions, there is no world to number the peers by. Nothing then
     * follows the request that may read the narrowed arrays, so they are not freed. */
    if (!__atomic_load_n(&is_started, __ATOMIC_ACQUIRE) && function->handler != start)
        return forward(&call);
    int result = function->handler(&call);
    if (is_started && !call.is_silent) log_call(&call);
    free(call.narrowed);
    return result;
}

WRAP(Init, 2, "..", start)
WRAP(Init_thread, 4, "....", start)
WRAP(Finalize, 0, "", forward)
