#include "transfers.h"

#include <stdlib.h>

struct transfer transfer_of(struct call *call) {
    struct transfer transfer = {
        .communicator = hold_communicator(handle_of(call, 'c')),
        .correlation = call->is_silent ? UNKNOWN : call->correlation,
    };
    if (!transfer.communicator) log_dropped(1);
    return transfer;
}

void post_transfer(struct call *call, struct transfer *transfer) {
    if (argument(call, 'r')) {
        transfer->narrowed = call->narrowed;
        call->narrowed = NULL;
        put_transfer(REQUESTS, handle_behind(call, 'r'), *argument(call, 'r'), transfer);
        return;
    }
    const word *status = argument(call, 's');
    log_transfer(transfer, status ? (const void *)*status : NULL, call->correlation);
    release_transfer(transfer);
}

static void log_with_peer(struct record message, const struct communicator *communicator,
                          enum message_kind kind, int rank, int tag, int64_t bytes) {
    bool is_member = rank >= 0 && rank < communicator->peers;
    if (!is_member && rank != abi.any_source) return; /* MPI_PROC_NULL */
    message.kind = (uint8_t)kind;
    if (is_member && communicator->world_ranks[rank] >= 0)
        message.peer = communicator->world_ranks[rank];
    message.tag = tag < 0 ? UNKNOWN : tag;
    message.bytes = bytes;
    log_append(&message);
}

void log_transfer(const struct transfer *transfer, const void *status, int64_t completed_by) {
    const struct communicator *communicator = transfer->communicator;
    if (!communicator || transfer->correlation == UNKNOWN) return;
    struct record message = blank_record(RECORD_MESSAGE);
    message.correlation = transfer->correlation;
    message.event = completed_by;
    message.stream = communicator->number;
    if (transfer->is_collective) {
        message.kind = MESSAGE_COLLECTIVE;
        message.peer = communicator->members;
        message.bytes = transfer->bytes;
        log_append(&message);
        return;
    }
    /* MPICH leaves another request's status in that of MPI_Isendrecv. */
    if (transfer->sends && transfer->receives && completed_by != transfer->correlation) status = NULL;
    int is_cancelled = 0;
    if (status && completed_by != transfer->correlation) mpi.Test_cancelled(status, &is_cancelled);
    if (is_cancelled) return;
    if (transfer->sends)
        log_with_peer(message, communicator, MESSAGE_SEND, transfer->target, transfer->sent_tag,
                      transfer->bytes);
    if (!transfer->receives) return;
    int source = transfer->source, tag = transfer->received_tag;
    int64_t bytes = transfer->room_bytes;
    if (status) {
        source = ((const int *)status)[abi.source_index];
        tag = ((const int *)status)[abi.source_index + 1];
        mpi.Get_elements_x(status, abi.byte_type, &bytes);
    }
    log_with_peer(message, communicator, MESSAGE_RECEIVE, source, tag, bytes);
}

void release_transfer(struct transfer *transfer) {
    release_communicator(transfer->communicator);
    free(transfer->narrowed);
}
