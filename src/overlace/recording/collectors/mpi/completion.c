/* The waits and tests. */
#include <stdlib.h>

#include "transfers.h"

#define FEW 32 /* Up to this many requests are noted without malloc. */

/* The library overwrites the handles of the requests that it completes. */
struct noted {
    int count;
    word *handles;
    struct status *statuses; /* For a program that ignores its own. */
};

static word place_of(struct call *call, int index) {
    return *argument(call, 'r') + (size_t)index * abi.handle_bytes;
}

/* Returns whether the request was under way. */
static bool finish(struct call *call, word handle, int index, const void *status) {
    bool is_freed = handle_at(*argument(call, 'r'), (size_t)index) != handle;
    struct transfer transfer;
    if (!take_transfer(REQUESTS, handle, place_of(call, index), is_freed, &transfer))
        return is_freed;
    if (status) log_transfer(&transfer, status, call->is_silent ? UNKNOWN : call->correlation);
    release_transfer(&transfer);
    return is_freed || transfer.correlation != UNKNOWN;
}

static int completed_count(struct call *call, int count) {
    if (argument(call, 'f') && !int_behind(call, 'f')) return 0;
    if (argument(call, 'k')) return int_behind(call, 'k') == UNDEFINED ? 0 : int_behind(call, 'k');
    if (argument(call, 'i')) return int_behind(call, 'i') != UNDEFINED;
    return count;
}

static int complete_noted(struct call *call, struct noted noted, bool is_poll) {
    word requests = *argument(call, 'r'), *statuses = argument(call, 's');
    for (int i = 0; i < noted.count; i++) noted.handles[i] = handle_at(requests, (size_t)i);
    if (*statuses == abi.ignored_status) *statuses = (word)noted.statuses;
    int result = forward(call);
    if (result != SUCCESS) {
        for (int i = 0; i < noted.count; i++)
            if (handle_at(requests, (size_t)i) != noted.handles[i])
                finish(call, noted.handles[i], i, NULL);
        return result;
    }
    const int *indices = argument(call, 'i') ? (const int *)*argument(call, 'i') : NULL;
    bool has_finished = false;
    for (int i = 0, done = completed_count(call, noted.count); i < done; i++) {
        int index = indices ? indices[i] : i;
        const void *status = (const void *)(*statuses + (size_t)i * abi.status_bytes);
        has_finished |= finish(call, noted.handles[index], index, status);
    }
    call->is_silent |= is_poll && !has_finished;
    return result;
}

static int complete(struct call *call, bool is_poll) {
    int count = argument(call, 'n') ? int_of(call, 'n') : 1;
    if (count < 0 || !*argument(call, 'r')) count = 0;
    if (count <= FEW) {
        word handles[FEW];
        struct status statuses[FEW];
        return complete_noted(call, (struct noted){count, handles, statuses}, is_poll);
    }
    word *handles = malloc((size_t)count * (sizeof(word) + sizeof(struct status)));
    if (!handles) {
        log_dropped(count);
        return forward(call);
    }
    int result = complete_noted(call, (struct noted){count, handles, (void *)&handles[count]}, is_poll);
    free(handles);
    return result;
}

static int wait_for(struct call *call) { return complete(call, false); }

static int test(struct call *call) { return complete(call, true); }

/* A request that is freed under way still completes, but no call sees it do so. */
static int abandon(struct call *call) {
    struct transfer transfer;
    if (take_transfer(REQUESTS, handle_behind(call, 'r'), place_of(call, 0), true, &transfer)) {
        log_transfer(&transfer, NULL, UNKNOWN);
        release_transfer(&transfer);
    }
    return forward(call);
}

WRAP(Wait, 2, "rs", wait_for)
WRAP(Waitall, 3, "nrs", wait_for)
WRAP(Waitany, 4, "nris", wait_for)
WRAP(Waitsome, 5, "nrkis", wait_for)
WRAP(Test, 3, "rfs", test)
WRAP(Testall, 4, "nrfs", test)
WRAP(Testany, 5, "nrifs", test)
WRAP(Testsome, 5, "nrkis", test)
WRAP(Request_free, 1, "r", abandon)
