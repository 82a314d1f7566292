#include "transfers.h"

/* A wildcard's source is needed even where the program does not ask for it. */
static int forward_with_status(struct call *call, struct status *ours) {
    word *status = argument(call, 's');
    if (status && *status == abi.ignored_status) *status = (word)ours;
    return forward(call);
}

static struct transfer posted_by(struct call *call) {
    struct transfer transfer = transfer_of(call);
    if ((transfer.sends = argument(call, 'p'))) {
        transfer.target = int_of(call, 'p');
        transfer.sent_tag = int_of(call, 'g');
        transfer.bytes = bytes_of(count_of(call, 'n'), handle_of(call, 't'));
    }
    if ((transfer.receives = argument(call, 'P'))) {
        transfer.source = int_of(call, 'P');
        transfer.received_tag = int_of(call, 'G');
        transfer.room_bytes = argument(call, 'N')
                                  ? bytes_of(count_of(call, 'N'), handle_of(call, 'T'))
                                  : transfer.bytes;
    }
    return transfer;
}

static int exchange(struct call *call) {
    struct status status;
    int result = forward_with_status(call, &status);
    if (result != SUCCESS) return result;
    struct transfer transfer = posted_by(call);
    post_transfer(call, &transfer);
    return result;
}

static int prepare(struct call *call) {
    int result = forward(call);
    if (result != SUCCESS) return result;
    struct transfer transfer = posted_by(call);
    transfer.is_persistent = true;
    transfer.correlation = UNKNOWN;
    post_transfer(call, &transfer);
    return result;
}

static int start(struct call *call) {
    int result = forward(call), count = argument(call, 'n') ? int_of(call, 'n') : 1;
    for (int i = 0; result == SUCCESS && !call->is_silent && i < count; i++)
        restart_transfer(handle_at(*argument(call, 'r'), (size_t)i), call->correlation);
    return result;
}

/* A matching probe begins the receive, as it fixes which message that gets. */
static int probe(struct call *call) {
    int result = forward(call);
    if (result != SUCCESS) return result;
    if (argument(call, 'f') && !int_behind(call, 'f')) {
        call->is_silent = true;
    } else if (argument(call, 'm')) {
        struct transfer transfer = posted_by(call);
        transfer.room_bytes = UNKNOWN;
        put_transfer(MATCHED_MESSAGES, handle_behind(call, 'm'), *argument(call, 'm'), &transfer);
    }
    return result;
}

static int receive_matched(struct call *call) {
    struct transfer transfer;
    struct status status;
    bool is_known = take_transfer(MATCHED_MESSAGES, handle_behind(call, 'm'), *argument(call, 'm'),
                                  true, &transfer);
    int result = forward_with_status(call, &status);
    if (is_known && result == SUCCESS) post_transfer(call, &transfer);
    else if (is_known) release_transfer(&transfer);
    return result;
}

WRAP_BOTH(Send, 6, "bntpgc", exchange)
WRAP_BOTH(Bsend, 6, "bntpgc", exchange)
WRAP_BOTH(Rsend, 6, "bntpgc", exchange)
WRAP_BOTH(Ssend, 6, "bntpgc", exchange)
WRAP_BOTH(Recv, 7, "BNTPGcs", exchange)
WRAP_BOTH(Sendrecv, 12, "bntpgBNTPGcs", exchange)
WRAP_BOTH(Sendrecv_replace, 9, "bntpgPGcs", exchange)

WRAP_BOTH(Isend, 7, "bntpgcr", exchange)
WRAP_BOTH(Ibsend, 7, "bntpgcr", exchange)
WRAP_BOTH(Irsend, 7, "bntpgcr", exchange)
WRAP_BOTH(Issend, 7, "bntpgcr", exchange)
WRAP_BOTH(Irecv, 7, "BNTPGcr", exchange)
WRAP_BOTH(Isendrecv, 12, "bntpgBNTPGcr", exchange)
WRAP_BOTH(Isendrecv_replace, 9, "bntpgPGcr", exchange)

WRAP_BOTH(Send_init, 7, "bntpgcr", prepare)
WRAP_BOTH(Bsend_init, 7, "bntpgcr", prepare)
WRAP_BOTH(Rsend_init, 7, "bntpgcr", prepare)
WRAP_BOTH(Ssend_init, 7, "bntpgcr", prepare)
WRAP_BOTH(Recv_init, 7, "BNTPGcr", prepare)
WRAP(Start, 1, "r", start)
WRAP(Startall, 2, "nr", start)

WRAP(Probe, 4, "PGcs", probe)
WRAP(Iprobe, 5, "PGcfs", probe)
WRAP(Mprobe, 5, "PGcms", probe)
WRAP(Improbe, 6, "PGcfms", probe)
WRAP_BOTH(Mrecv, 5, "BNTms", receive_matched)
WRAP_BOTH(Imrecv, 5, "BNTmr", receive_matched)
