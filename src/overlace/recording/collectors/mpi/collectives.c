/* A collective's bytes are one rank's share: the buffer of a broadcast or reduction, its own piece
 * of a gather or scatter, and all that it receives in an all-to-all. Only arguments that MPI calls
 * significant at this rank are read. */
#include "transfers.h"

typedef int64_t measure(struct call *call, const struct communicator *communicator);

static int64_t count_at(struct call *call, char letter, int member) {
    word counts = *argument(call, letter);
    return call->is_large ? ((const int64_t *)counts)[member] : ((const int *)counts)[member];
}

static int64_t sent_to(struct call *call, int member) {
    int64_t count = argument(call, 'n') ? count_of(call, 'n') : count_at(call, 'v', member);
    return bytes_of(count, handle_of(call, 't'));
}

static int64_t received_from(struct call *call, int member) {
    int64_t count = argument(call, 'N') ? count_of(call, 'N') : count_at(call, 'V', member);
    const word *types = argument(call, 'W');
    return bytes_of(count, types ? handle_at(*types, (size_t)member) : handle_of(call, 'T'));
}

static int64_t buffer_bytes(struct call *call, const struct communicator *communicator) {
    return argument(call, 'n') ? sent_to(call, communicator->rank) : 0;
}

static int64_t gathered_bytes(struct call *call, const struct communicator *communicator) {
    bool is_in_place = *argument(call, 'b') == abi.in_place;
    return (is_in_place ? received_from : sent_to)(call, communicator->rank);
}

static int64_t scattered_bytes(struct call *call, const struct communicator *communicator) {
    bool is_in_place = *argument(call, 'B') == abi.in_place;
    return (is_in_place ? sent_to : received_from)(call, communicator->rank);
}

static int64_t summed_bytes(struct call *call, const struct communicator *communicator) {
    if (argument(call, 'N')) return communicator->members * received_from(call, 0);
    int64_t bytes = 0;
    for (int member = 0; member < communicator->members; member++)
        bytes += received_from(call, member);
    return bytes;
}

static int collective(struct call *call, measure *bytes) {
    int result = forward(call);
    if (result != SUCCESS) return result;
    struct transfer transfer = transfer_of(call);
    const struct communicator *communicator = transfer.communicator;
    transfer.is_collective = true;
    transfer.bytes = communicator && !communicator->is_inter ? bytes(call, communicator) : UNKNOWN;
    post_transfer(call, &transfer);
    return result;
}

static int whole(struct call *call) { return collective(call, buffer_bytes); }

static int gather(struct call *call) { return collective(call, gathered_bytes); }

static int scatter(struct call *call) { return collective(call, scattered_bytes); }

static int summed(struct call *call) { return collective(call, summed_bytes); }

WRAP(Barrier, 1, "c", whole)
WRAP_BOTH(Bcast, 5, "bnt@c", whole)
WRAP_BOTH(Reduce, 7, "bBnt.@c", whole)
WRAP_BOTH(Allreduce, 6, "bBnt.c", whole)
WRAP_BOTH(Scan, 6, "bBnt.c", whole)
WRAP_BOTH(Exscan, 6, "bBnt.c", whole)
WRAP_BOTH(Gather, 8, "bntBNT@c", gather)
WRAP_BOTH(Gatherv, 9, "bntBVoT@c", gather)
WRAP_BOTH(Allgather, 7, "bntBNTc", gather)
WRAP_BOTH(Allgatherv, 8, "bntBVoTc", gather)
WRAP_BOTH(Scatter, 8, "bntBNT@c", scatter)
WRAP_BOTH(Scatterv, 9, "bvotBNT@c", scatter)
WRAP_BOTH(Alltoall, 7, "bntBNTc", summed)
WRAP_BOTH(Alltoallv, 9, "bvotBVoTc", summed)
WRAP_BOTH(Alltoallw, 9, "bvo.BVoWc", summed)
WRAP_BOTH(Reduce_scatter, 6, "bBVT.c", summed)
WRAP_BOTH(Reduce_scatter_block, 6, "bBNT.c", summed)

WRAP(Ibarrier, 2, "cr", whole)
WRAP_BOTH(Ibcast, 6, "bnt@cr", whole)
WRAP_BOTH(Ireduce, 8, "bBnt.@cr", whole)
WRAP_BOTH(Iallreduce, 7, "bBnt.cr", whole)
WRAP_BOTH(Iscan, 7, "bBnt.cr", whole)
WRAP_BOTH(Iexscan, 7, "bBnt.cr", whole)
WRAP_BOTH(Igather, 9, "bntBNT@cr", gather)
WRAP_BOTH(Igatherv, 10, "bntBVoT@cr", gather)
WRAP_BOTH(Iallgather, 8, "bntBNTcr", gather)
WRAP_BOTH(Iallgatherv, 9, "bntBVoTcr", gather)
WRAP_BOTH(Iscatter, 9, "bntBNT@cr", scatter)
WRAP_BOTH(Iscatterv, 10, "bvotBNT@cr", scatter)
WRAP_BOTH(Ialltoall, 8, "bntBNTcr", summed)
WRAP_BOTH(Ialltoallv, 10, "bvotBVoTcr", summed)
WRAP_BOTH(Ialltoallw, 10, "bvo.BVoWcr", summed)
WRAP_BOTH(Ireduce_scatter, 7, "bBVT.cr", summed)
WRAP_BOTH(Ireduce_scatter_block, 7, "bBNT.cr", summed)
