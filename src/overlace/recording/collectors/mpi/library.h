/* The program's MPI library, whichever of three binary interfaces it has. No mpi.h is needed.
 *
 * Every MPI argument is an integer or a pointer, and 64-bit Linux passes each in one word, so a
 * wrapper can hand them on without knowing their types. The upper half of an int's word is junk. */
#ifndef OVERLACE_MPI_LIBRARY_H
#define OVERLACE_MPI_LIBRARY_H

#include <stddef.h>

#include "log.h"

typedef uintptr_t word;

#define SUCCESS 0
#define UNDEFINED (-32766)

struct abi {
    size_t handle_bytes, status_bytes;
    int source_index; /* Among a status's ints. The tag follows it. */
    int any_source, root;
    word world, null_communicator, byte_type, in_place, ignored_status;
};
struct status { int64_t room[4]; }; /* Enough for each interface's. */

/* What the collector asks of the library. None of it communicates. */
struct queries {
    int (*Comm_rank)(word communicator, int *rank);
    int (*Comm_size)(word communicator, int *size);
    int (*Comm_remote_size)(word communicator, int *size);
    int (*Comm_test_inter)(word communicator, int *is_inter);
    int (*Comm_group)(word communicator, word *group);
    int (*Comm_remote_group)(word communicator, word *group);
    int (*Group_size)(word group, int *size);
    int (*Group_translate_ranks)(word from, int count, const int *ranks, word to, int *translated);
    int (*Group_free)(word *group);
    int (*Type_size_x)(word type, int64_t *bytes);
    int (*Get_elements_x)(const void *status, word type, int64_t *count);
    int (*Test_cancelled)(const void *status, int *is_cancelled);
};

extern struct abi abi;
extern struct queries mpi;

/* The definition that the program would have reached without this collector, or NULL. */
void *next_definition(const char *symbol);
/* Fills `abi` and `mpi`, and returns whether it could. */
bool identify_library(void);

static inline word as_handle(word given) {
    return abi.handle_bytes == sizeof(word) ? given : (uint32_t)given;
}

static inline word handle_at(word array, size_t index) {
    if (abi.handle_bytes == sizeof(word)) return ((const word *)array)[index];
    return ((const uint32_t *)array)[index];
}

#endif
