/* Transfers by the handle of their request or matched message. Memory grows with those that are
 * under way, and not with those that are done. */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "transfers.h"

#define MOST_COMPARED 256 /* Among transfers that share a handle. Beyond, the oldest is taken. */

struct queued {
    struct queued *next;
    word place;
    uint32_t thread;
    struct transfer transfer;
};

struct queue {
    word handle; /* First, as the key of a tree. */
    struct queued *first, **end;
};

struct waiting { void *queues; };

struct waiting *const REQUESTS = &(struct waiting){0};
struct waiting *const MATCHED_MESSAGES = &(struct waiting){0};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct queue *queue_of(struct waiting *table, word handle) {
    struct queue **known = tfind(&handle, &table->queues, compare_keys);
    return known ? *known : NULL;
}

static struct queue *new_queue(struct waiting *table, word handle) {
    struct queue *queue = malloc(sizeof *queue);
    if (!queue) return NULL;
    *queue = (struct queue){.handle = handle, .end = &queue->first};
    if (tsearch(queue, &table->queues, compare_keys)) return queue;
    free(queue);
    return NULL;
}

void put_transfer(struct waiting *table, word handle, word place, struct transfer *transfer) {
    struct queued *entry = malloc(sizeof *entry);
    struct queue *queue = NULL;
    pthread_mutex_lock(&lock);
    if (entry && ((queue = queue_of(table, handle)) || (queue = new_queue(table, handle)))) {
        *entry = (struct queued){.place = place, .thread = this_thread(), .transfer = *transfer};
        *queue->end = entry;
        queue->end = &entry->next;
    }
    pthread_mutex_unlock(&lock);
    if (queue) return;
    free(entry);
    release_communicator(transfer->communicator);
    log_dropped(1);
}

/* The oldest that was posted at this place, or else by this thread, or else at all. */
static struct queued **likeliest(struct queue *queue, word place) {
    struct queued **own = NULL, **link = &queue->first;
    for (int i = 0; *link && i < MOST_COMPARED; i++, link = &(*link)->next) {
        if ((*link)->place == place) return link;
        if (!own && (*link)->thread == this_thread()) own = link;
    }
    return own ? own : &queue->first;
}

static void remove_entry(struct waiting *table, struct queue *queue, struct queued **link) {
    struct queued *entry = *link;
    if (!(*link = entry->next)) queue->end = link;
    free(entry);
    if (queue->first) return;
    tdelete(queue, &table->queues, compare_keys);
    free(queue);
}

bool take_transfer(struct waiting *table, word handle, word place, bool is_freed,
                   struct transfer *taken) {
    pthread_mutex_lock(&lock);
    struct queue *queue = queue_of(table, handle);
    bool is_found = queue;
    if (queue) {
        struct queued **link = likeliest(queue, place);
        *taken = (*link)->transfer;
        if (taken->is_persistent && !is_freed) {
            hold_again(taken->communicator);
            (*link)->transfer.correlation = UNKNOWN;
        } else {
            remove_entry(table, queue, link);
        }
    }
    pthread_mutex_unlock(&lock);
    return is_found;
}

void restart_transfer(word request, int64_t correlation) {
    pthread_mutex_lock(&lock);
    struct queue *queue = queue_of(REQUESTS, request);
    for (struct queued *entry = queue ? queue->first : NULL; entry; entry = entry->next)
        if (entry->transfer.is_persistent) entry->transfer.correlation = correlation;
    pthread_mutex_unlock(&lock);
}
