/* Writes ranges, and keeps the stacks that tell which one a pop ends. */
#include "ranges.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

const char COLLECTOR[] = "ranges";

struct pushed {
    const void *domain;
    int64_t id;
    int depth;
};

/* All domains' ranges, in the order of their pushes. */
static __thread struct {
    struct pushed *ranges;
    size_t count, capacity;
} stack;
static pthread_key_t thread_end;

int64_t overlace_range_begin(const char *name) {
    struct record begin = blank_record(RECORD_RANGE_BEGIN);
    begin.name = log_text(name && *name ? name : "(unnamed)");
    begin.thread = this_thread();
    begin.correlation = next_correlation();
    begin.start_ns = now_ns();
    log_append(&begin);
    return begin.correlation;
}

void overlace_range_end(int64_t id) {
    struct record end = blank_record(RECORD_RANGE_END);
    end.end_ns = now_ns();
    end.thread = this_thread();
    end.correlation = id;
    log_append(&end);
}

static struct pushed *innermost(const void *domain) {
    for (size_t i = stack.count; i--;)
        if (stack.ranges[i].domain == domain) return &stack.ranges[i];
    return NULL;
}

int push_range(const void *domain, const char *name) {
    if (stack.count == stack.capacity) {
        size_t capacity = 2 * stack.capacity + 16;
        struct pushed *grown = realloc(stack.ranges, capacity * sizeof *grown);
        if (!grown) {
            log_dropped(1);
            return -1;
        }
        stack.ranges = grown;
        stack.capacity = capacity;
        pthread_setspecific(thread_end, grown);
    }
    const struct pushed *outer = innermost(domain);
    int depth = outer ? outer->depth + 1 : 0;
    stack.ranges[stack.count++] = (struct pushed){domain, overlace_range_begin(name), depth};
    return depth;
}

int pop_range(const void *domain) {
    struct pushed *range = innermost(domain);
    if (!range) return -1;
    int depth = range->depth;
    overlace_range_end(range->id);
    memmove(range, range + 1, (size_t)(&stack.ranges[--stack.count] - range) * sizeof *range);
    return depth;
}

static void free_stack(void *ranges) {
    free(ranges);
    memset(&stack, 0, sizeof stack);
}

__attribute__((constructor)) static void free_stacks_with_threads(void) {
    pthread_key_create(&thread_end, free_stack);
}
