/* For two ranks. Each case has its own tags, and test_mpi.py lists what they should give. */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>

#define WORLD MPI_COMM_WORLD
#define MANY 40
#define ROUNDS 50

static int rank, other, out[64], in[64];

static void blocking(void) {
    MPI_Status status;
    if (rank == 0) {
        MPI_Send(out, 3, MPI_INT, 1, 1, WORLD);
        MPI_Recv(in, 64, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(in, 64, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        assert(status.MPI_SOURCE == 0 && status.MPI_TAG == 1);
        MPI_Ssend(out, 2, MPI_DOUBLE, 0, 2, WORLD);
    }
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 99, WORLD);
    MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 99, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 5, MPI_INT, other, 3, in, 64, MPI_INT, other, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(in, 6, MPI_INT, other, 4, other, 4, WORLD, MPI_STATUS_IGNORE);
}

static void non_blocking(void) {
    MPI_Request requests[4];
    int flag, index, done, indices[2];
    /* Small sends are done at once, and may then share one handle. */
    MPI_Isend(out, 1, MPI_INT, other, 10, WORLD, &requests[0]);
    MPI_Isend(out, 2, MPI_INT, other, 11, WORLD, &requests[1]);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    MPI_Irecv(in, 8, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[1]);
    MPI_Waitsome(2, requests, &done, indices, MPI_STATUSES_IGNORE);
    MPI_Irecv(in, 8, MPI_INT, other, 11, WORLD, &requests[1]);
    do MPI_Testany(2, requests, &index, &flag, MPI_STATUS_IGNORE); while (!flag);

    MPI_Irecv(in, 1, MPI_INT, other, 99, WORLD, &requests[0]);
    for (int i = 0; i < 1000; i++) {
        MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
        MPI_Testall(1, &requests[1], &flag, MPI_STATUSES_IGNORE);
        MPI_Iprobe(other, 99, WORLD, &flag, MPI_STATUS_IGNORE);
    }
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);

    MPI_Message message;
    MPI_Isend(out, 7, MPI_INT, other, 12, WORLD, &requests[0]);
    MPI_Request_free(&requests[0]);
    MPI_Mprobe(MPI_ANY_SOURCE, 12, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(in, 64, MPI_INT, &message, &requests[1]);
    do MPI_Testsome(2, requests, &done, indices, MPI_STATUSES_IGNORE); while (!done);
}

static void persistent(void) {
    MPI_Request requests[2];
    MPI_Recv_init(in, 64, MPI_INT, other, MPI_ANY_TAG, WORLD, &requests[0]);
    MPI_Send_init(out, 8, MPI_INT, other, 20, WORLD, &requests[1]);
    for (int i = 0; i < 2; i++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void communicators(void) {
    MPI_Comm alone, reversed, copies[2], inter;
    MPI_Request request;
    /* Only rank 0 gets this one, which must not put the ranks' numbering out of step. */
    MPI_Comm_split(WORLD, rank ? MPI_UNDEFINED : 0, 0, &alone);
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Comm_dup(WORLD, &copies[0]);
    MPI_Comm_idup(WORLD, &copies[1], &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, other, 98, &inter);
    MPI_Comm used[] = {reversed, copies[0], copies[1], inter};
    int peers[] = {rank, other, other, 0};
    for (int i = 0; i < 4; i++) {
        MPI_Irecv(in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, used[i], &request);
        MPI_Send(out, 1, MPI_INT, peers[i], 30 + i, used[i]);
        MPI_Comm_free(&used[i]);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void collectives(void) {
    int counts[] = {1, 3}, places[] = {0, 8};
    /* What MPI ignores at a rank may be invalid there. */
    if (rank == 0) MPI_Gatherv(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, in, counts, places, MPI_INT, 0, WORLD);
    else MPI_Gatherv(out, 3, MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, 0, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, in, 4, MPI_INT, MPI_SUM, WORLD);
}

static void many_at_once(void) {
    MPI_Request requests[2 * MANY];
    MPI_Status statuses[2 * MANY];
    for (int i = 0; i < MANY; i++) {
        MPI_Irecv(&in[i], 1, MPI_INT, other, MPI_ANY_TAG, WORLD, &requests[i]);
        MPI_Isend(out, 1, MPI_INT, other, 100 + i, WORLD, &requests[MANY + i]);
    }
    MPI_Waitall(2 * MANY, requests, statuses);
    assert(statuses[MANY - 1].MPI_TAG == 100 + MANY - 1);
}

/* Each thread talks to its own rank, so that none spins while it waits for a core. */
static void *exchange(void *given) {
    int tag = 200 + (int)(long)given, received;
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Request requests[2];
        MPI_Irecv(&received, 1, MPI_INT, rank, tag, WORLD, &requests[0]);
        MPI_Isend(out, 1, MPI_INT, rank, tag, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    return NULL;
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    assert(provided == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(WORLD, &rank);
    other = 1 - rank;
    blocking();
    non_blocking();
    persistent();
    communicators();
    collectives();
    many_at_once();
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, exchange, (void *)i);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    assert(MPI_Send(out, 1, MPI_INT, 5, 99, WORLD) != MPI_SUCCESS);
    return MPI_Finalize();
}
