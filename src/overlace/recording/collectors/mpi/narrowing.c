/* mpi4py uses a large-count function whenever its symbol exists, and this collector makes them all
 * exist. Where the library is older than MPI 4, they must therefore work by the plain forms. */
#include <stdlib.h>

#include "calls.h"

static bool fits(int64_t count) { return count == (int)count; }

static bool is_array(char letter) { return letter == 'v' || letter == 'V' || letter == 'o'; }

/* How many entries of the call's arrays the library will read. */
static int array_length(struct call *call) {
    word communicator = *argument(call, 'c');
    int is_inter = 0, rank = 0, length = 0;
    mpi.Comm_test_inter(communicator, &is_inter);
    mpi.Comm_rank(communicator, &rank);
    if (argument(call, '@') && int_of(call, '@') != (is_inter ? abi.root : rank)) return 0;
    /* Reduce_scatter alone has no displacements, and counts for its own group. */
    bool is_remote = is_inter && argument(call, 'o');
    (is_remote ? mpi.Comm_remote_size : mpi.Comm_size)(communicator, &length);
    return length;
}

static bool narrow_arrays(struct call *call) {
    if (!abi.handle_bytes && !identify_library()) return false;
    const char *signature = call->function->signature;
    int length = array_length(call);
    int *next = call->narrowed = calloc(4 * (size_t)length + 1, sizeof *next);
    bool is_fit = next;
    for (int i = 0; is_fit && signature[i]; i++) {
        bool is_unused = *argument(call, 'b') == abi.in_place && !argument(call, '@') &&
                         &call->arguments[i] < argument(call, 'B');
        const int64_t *large = (const int64_t *)call->arguments[i];
        if (!is_array(signature[i]) || is_unused || !large) continue;
        call->arguments[i] = (word)next;
        for (int member = 0; member < length; member++) {
            is_fit &= fits(large[member]);
            *next++ = (int)large[member];
        }
    }
    if (!is_fit) free(call->narrowed);
    return is_fit;
}

bool narrow(struct call *call) {
    if (argument(call, 'n') && !fits(count_of(call, 'n'))) return false;
    if (argument(call, 'N') && !fits(count_of(call, 'N'))) return false;
    call->is_large = false;
    return !strpbrk(call->function->signature, "vV") || narrow_arrays(call);
}
