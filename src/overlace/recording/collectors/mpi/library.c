#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#define LONGEST_VERSION 8192 /* The largest MPI_MAX_LIBRARY_VERSION_STRING. */

struct abi abi;
struct queries mpi;

struct wanted_object {
    int index;
    char path[PATH_MAX];
};

static int copy_path(struct dl_phdr_info *object, size_t size, void *data) {
    struct wanted_object *wanted = data;
    (void)size;
    if (wanted->index--) return 0;
    snprintf(wanted->path, sizeof wanted->path, "%s", object->dlpi_name);
    return 1;
}

static bool is_ours(const void *address) {
    Dl_info found, ours;
    return dladdr(address, &found) && dladdr(&abi, &ours) && found.dli_fbase == ours.dli_fbase;
}

/* Python opens libraries with RTLD_LOCAL, which hides them from RTLD_NEXT. Each is opened outside
 * dl_iterate_phdr, whose lock could deadlock with another thread's dlopen. */
static void *in_any_object(const char *symbol) {
    for (int index = 0;; index++) {
        struct wanted_object wanted = {.index = index};
        if (!dl_iterate_phdr(copy_path, &wanted)) return NULL;
        void *object = *wanted.path ? dlopen(wanted.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (!object) continue;
        void *found = dlsym(object, symbol);
        if (found && !is_ours(found)) return found; /* Left open, as the address is kept. */
        dlclose(object);
    }
}

void *next_definition(const char *symbol) {
    void *found = dlsym(RTLD_NEXT, symbol);
    if (!found) found = in_any_object(symbol);
    dlerror(); /* Failed look-ups are not the program's. */
    return found;
}

/* A program may hold the only live copy of a library's variable. */
static word variable(const char *symbol) {
    void *found = dlsym(RTLD_DEFAULT, symbol);
    return (word)(found ? found : next_definition(symbol));
}

static bool has_standard_abi(void) {
    int (*get_version)(int *, int *) = next_definition("PMPI_Abi_get_version");
    int major = 0, minor;
    return get_version && get_version(&major, &minor) == SUCCESS && major > 0;
}

static bool has_mpich_abi(void) {
    int (*get_version)(char *, int *) = next_definition("PMPI_Get_library_version");
    char version[LONGEST_VERSION] = "";
    int length;
    if (get_version) get_version(version, &length);
    return strstr(version, "MPICH") || strstr(version, "MVAPICH") || strstr(version, "Intel");
}

static bool identify_abi(void) {
    if (has_standard_abi()) {
        abi = (struct abi){
            .handle_bytes = sizeof(word), .status_bytes = 32, .source_index = 0,
            .world = 0x101, .null_communicator = 0x100, .byte_type = 0x247,
            .in_place = 1, .ignored_status = 0, .any_source = -1, .root = -4,
        };
    } else if (variable("ompi_mpi_comm_world")) {
        abi = (struct abi){
            .handle_bytes = sizeof(word), .status_bytes = 24, .source_index = 0,
            .world = variable("ompi_mpi_comm_world"),
            .null_communicator = variable("ompi_mpi_comm_null"),
            .byte_type = variable("ompi_mpi_byte"),
            .in_place = 1, .ignored_status = 0, .any_source = -1, .root = -4,
        };
    } else if (has_mpich_abi()) {
        abi = (struct abi){
            .handle_bytes = sizeof(int), .status_bytes = 20, .source_index = 2,
            .world = 0x44000000, .null_communicator = 0x04000000, .byte_type = 0x4c00010d,
            .in_place = (word)-1, .ignored_status = 1, .any_source = -2, .root = -3,
        };
    }
    return abi.handle_bytes;
}

#define FIND(name) (mpi.name = next_definition("PMPI_" #name))
#define FIND_EITHER(name, newer) (FIND(name) || (mpi.name = next_definition("PMPI_" #newer)))

bool identify_library(void) {
    return FIND(Comm_rank) && FIND(Comm_size) && FIND(Comm_remote_size) && FIND(Comm_test_inter) &&
           FIND(Comm_group) && FIND(Comm_remote_group) && FIND(Group_size) &&
           FIND(Group_translate_ranks) && FIND(Group_free) && FIND(Test_cancelled) &&
           FIND_EITHER(Type_size_x, Type_size_c) && FIND_EITHER(Get_elements_x, Get_elements_c) &&
           identify_abi();
}
