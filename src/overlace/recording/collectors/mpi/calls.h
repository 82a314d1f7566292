/* A wrapper is one line: a function's name, what its arguments mean, and a handler.
 *
 * The signature has a letter for each argument. Capitals are the receiving side.
 *   b B  buffer       n N  count          v V  counts, one for each member
 *   t T  type         W    types          o    displacements
 *   p P  peer         g G  tag            @    root
 *   c    communicator C    new communicator
 *   r    request(s)   s    status(es)     m    matched message
 *   f    flag         k    number done    i    index or indices        .  anything else */
#ifndef OVERLACE_MPI_CALLS_H
#define OVERLACE_MPI_CALLS_H

#include <string.h>

#include "library.h"

#define MOST_ARGUMENTS 12

struct call {
    struct function *function;
    word arguments[MOST_ARGUMENTS];
    int64_t correlation, start_ns, end_ns;
    bool is_large;  /* Its counts have 64 bits. */
    bool is_silent; /* A poll that found nothing, or a call from inside another. */
    void *narrowed; /* Arrays made for this call. A request that needs them takes them over. */
};

struct function {
    const char *name, *signature;
    int (*handler)(struct call *call); /* Calls `forward` once, and returns its result. */
    bool is_large;
    void *next;
    bool is_narrowed; /* The library has only the form with int counts, and `next` is that. */
};

int intercept(struct function *function, const word *arguments);
int forward(struct call *call);
/* Turns a large-count call into the plain one. Returns false if a count does not fit. */
bool narrow(struct call *call);

static inline word *argument(struct call *call, char letter) {
    const char *signature = call->function->signature, *found = strchr(signature, letter);
    return found ? &call->arguments[found - signature] : NULL;
}

static inline int int_of(struct call *call, char letter) { return (int)*argument(call, letter); }

static inline word handle_of(struct call *call, char letter) {
    return as_handle(*argument(call, letter));
}

/* These read what an argument points to. */
static inline int int_behind(struct call *call, char letter) {
    return *(const int *)*argument(call, letter);
}

static inline word handle_behind(struct call *call, char letter) {
    word address = *argument(call, letter);
    return address ? handle_at(address, 0) : 0;
}

static inline int64_t count_of(struct call *call, char letter) {
    return call->is_large ? (int64_t)*argument(call, letter) : int_of(call, letter);
}

/* The type of no elements may be invalid. */
static inline int64_t bytes_of(int64_t count, word type) {
    int64_t each = 0;
    if (count) mpi.Type_size_x(type, &each);
    return count * each;
}

#define EACH_0(f)
#define EACH_1(f) f(0)
#define EACH_2(f) EACH_1(f), f(1)
#define EACH_3(f) EACH_2(f), f(2)
#define EACH_4(f) EACH_3(f), f(3)
#define EACH_5(f) EACH_4(f), f(4)
#define EACH_6(f) EACH_5(f), f(5)
#define EACH_7(f) EACH_6(f), f(6)
#define EACH_8(f) EACH_7(f), f(7)
#define EACH_9(f) EACH_8(f), f(8)
#define EACH_10(f) EACH_9(f), f(9)
#define EACH_11(f) EACH_10(f), f(10)
#define EACH_12(f) EACH_11(f), f(11)
#define PARAMETER(index) word a##index
#define VALUE(index) a##index

#define DEFINE_WRAPPER(symbol, called, large, arity, letters, handle)                            \
    EXPORTED int symbol(EACH_##arity(PARAMETER)) {                                               \
        _Static_assert(sizeof letters == arity + 1, "one letter for each argument");             \
        static struct function function = {                                                      \
            .name = called, .signature = letters, .handler = handle, .is_large = large};         \
        return intercept(&function, (word[MOST_ARGUMENTS]){EACH_##arity(VALUE)});                \
    }
#define WRAP(name, ...) DEFINE_WRAPPER(MPI_##name, "MPI_" #name, false, __VA_ARGS__)
/* Also its large-count form. */
#define WRAP_BOTH(name, ...) \
    WRAP(name, __VA_ARGS__) DEFINE_WRAPPER(MPI_##name##_c, "MPI_" #name, true, __VA_ARGS__)

#endif
