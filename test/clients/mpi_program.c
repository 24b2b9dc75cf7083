/* Uses much of MPI, and checks every result. With the argument "brief" it only greets and ends. */
#include "check.h"

#include <mpi.h>
#include <pthread.h>

enum { MOST_RANKS = 8, THREADS = 3, THREAD_ROUNDS = 40, ADDITIONS = 50 };

static int rank, size, left, right;
static int outgoing[MOST_RANKS * LARGEST_COUNT], incoming[MOST_RANKS * LARGEST_COUNT];

static void wildcards(int count)
{
    MPI_Request sends[MOST_RANKS];
    int heard = 0;

    fill(outgoing, count, rank);
    for (int peer = 0; peer < size; peer++) {
        MPI_Isend(outgoing, count, MPI_INT, peer, 100 + rank, MPI_COMM_WORLD, &sends[peer]);
    }
    for (int i = 0; i < size; i++) {
        MPI_Status status;
        int received;

        MPI_Recv(incoming, LARGEST_COUNT, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                 &status);
        MPI_Get_count(&status, MPI_INT, &received);
        CHECK(received == count && status.MPI_TAG == 100 + status.MPI_SOURCE);
        CHECK(is_filled(incoming, count, status.MPI_SOURCE));
        heard |= 1 << status.MPI_SOURCE;
    }
    CHECK(heard == (1 << size) - 1);
    for (int peer = 0; peer < size; peer++) {
        MPI_Wait(&sends[peer], MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void derived_datatypes(int count)
{
    MPI_Datatype every_second;
    MPI_Datatype every_third;

    MPI_Type_vector(count, 1, 2, MPI_INT, &every_second);
    MPI_Type_vector(count, 1, 3, MPI_INT, &every_third);
    MPI_Type_commit(&every_second);
    MPI_Type_commit(&every_third);
    fill(outgoing, 2 * count, rank);
    MPI_Sendrecv(outgoing, 1, every_second, right, 1, incoming, 1, every_third, left, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < (size_t)count; i++) {
        CHECK(incoming[3 * i] == value_of(left, 2 * (int)i));
    }
    MPI_Type_free(&every_second);
    MPI_Type_free(&every_third);
}

static void probes_and_synchronous_sends(int count)
{
    MPI_Request send;
    MPI_Message message;
    MPI_Status status;
    int received;

    fill(outgoing, count, rank);
    MPI_Issend(outgoing, count, MPI_INT, right, 2, MPI_COMM_WORLD, &send);
    MPI_Probe(left, 2, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &received);
    CHECK(received == count);
    MPI_Mprobe(MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &message, &status);
    MPI_Mrecv(incoming, count, MPI_INT, &message, &status);
    CHECK(status.MPI_SOURCE == left && is_filled(incoming, count, left));
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static void cancelled_receive(void)
{
    MPI_Request receive;
    MPI_Status status;
    int cancelled;

    MPI_Irecv(incoming, 1, MPI_INT, left, 3, MPI_COMM_WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

static void collectives(int count)
{
    int rank_sum = value_of(size * (size - 1) / 2, 0);

    fill(outgoing, size * count, rank);
    MPI_Allreduce(outgoing, incoming, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) {
        CHECK(incoming[i] == rank_sum + size * i);
    }
    MPI_Reduce_scatter_block(outgoing, incoming, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) {
        CHECK(incoming[i] == rank_sum + size * (rank * count + i));
    }
    MPI_Allgather(outgoing, count, MPI_INT, incoming, count, MPI_INT, MPI_COMM_WORLD);
    for (int peer = 0; peer < size; peer++) {
        CHECK(is_filled(incoming + (size_t)peer * count, count, peer));
    }
    MPI_Alltoall(outgoing, count, MPI_INT, incoming, count, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < size * count; i++) {
        CHECK(incoming[i] == value_of(i / count, rank * count + i % count));
    }
    MPI_Bcast(outgoing, count, MPI_INT, size - 1, MPI_COMM_WORLD);
    CHECK(is_filled(outgoing, count, size - 1));
}

static void puts_and_gets(MPI_Win window, const int *exposed, int count)
{
    fill(outgoing, count, rank);
    MPI_Win_fence(0, window);
    MPI_Put(outgoing, count, MPI_INT, right, 0, count, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(is_filled(exposed, count, left));
    MPI_Get(incoming, count, MPI_INT, right, 0, count, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(is_filled(incoming, count, rank));
}

static void atomics(MPI_Win window, int *exposed)
{
    const int one = 1;
    const int total = 2 * size * ADDITIONS;
    int winners = 0;
    int old = -1;

    exposed[0] = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
    for (int i = 0, last = -1; i < ADDITIONS; i++, last = old) {
        MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Fetch_and_op(&one, &old, MPI_INT, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        CHECK(old > last);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Compare_and_swap(&rank, &total, &old, MPI_INT, 0, 0, window);
    MPI_Win_unlock_all(window);
    MPI_Allreduce(&(int){old == total}, &winners, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(winners == 1);
}

static void windows(int is_allocated)
{
    static int own[LARGEST_COUNT];
    int *exposed = own;
    MPI_Win window;

    if (is_allocated) {
        MPI_Win_allocate(sizeof(own), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &exposed,
                         &window);
    } else {
        MPI_Win_create(own, sizeof(own), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    }
    for (int i = 0; i < COUNTS; i++) {
        puts_and_gets(window, exposed, counts[i]);
    }
    atomics(window, exposed);
    MPI_Win_free(&window);
}

static void *exchange_in_thread(void *argument)
{
    int tag = *(int *)argument;
    int *out = outgoing + (size_t)tag * LARGEST_COUNT;
    int *in = incoming + (size_t)tag * LARGEST_COUNT;

    for (int round = 0; round < THREAD_ROUNDS; round++) {
        int count = counts[round % (COUNTS - 1)];

        fill(out, count, rank + tag + round);
        MPI_Sendrecv(out, count, MPI_INT, right, tag, in, count, MPI_INT, left, tag, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(is_filled(in, count, left + tag + round));
    }
    return NULL;
}

static void threads(void)
{
    pthread_t threads[THREADS];
    int tags[THREADS];

    for (int i = 0; i < THREADS; i++) {
        tags[i] = i;
        CHECK(pthread_create(&threads[i], NULL, exchange_in_thread, &tags[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
}

int main(int argc, char **argv)
{
    int provided;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(provided == MPI_THREAD_MULTIPLE && size <= MOST_RANKS);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
    wildcards(1);
    if (argc == 1) {
        for (int i = 0; i < COUNTS; i++) {
            wildcards(counts[i]);
            derived_datatypes(counts[i]);
            probes_and_synchronous_sends(counts[i]);
            collectives(counts[i]);
        }
        cancelled_receive();
        windows(0);
        windows(1);
        threads();
    }
    MPI_Finalize();
    if (rank == 0) {
        puts("ok");
    }
    return 0;
}
