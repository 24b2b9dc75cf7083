/* Uses much of OpenSHMEM, and checks every result. With the argument "brief" it only starts and
 * ends. */
#include "check.h"

#include <shmem.h>

enum { MOST_PES = 8, ADDITIONS = 100, COLLECTED = 5000 };

static int me, pes, left, right;
static int local[LARGEST_COUNT];
static int static_values[LARGEST_COUNT];
static long static_words[2];

static void puts_and_gets(int *symmetric, long *flag, int count)
{
    fill(local, count, me);
    shmem_barrier_all();
    shmem_int_put(symmetric, local, count, right);
    shmem_fence();
    shmem_long_p(flag, count, right);
    shmem_long_wait_until(flag, SHMEM_CMP_EQ, count);
    CHECK(is_filled(symmetric, count, left));
    shmem_barrier_all();
    shmem_int_get(local, symmetric, count, left);
    CHECK(is_filled(local, count, (left + pes - 1) % pes));
}

static void atomics(long *counter)
{
    const long total = 2L * pes * ADDITIONS;
    long last = -1;

    *counter = 0;
    shmem_barrier_all();
    for (int i = 0; i < ADDITIONS; i++) {
        long old;

        shmem_long_atomic_add(counter, 1, 0);
        old = shmem_long_atomic_fetch_add(counter, 1, 0);
        CHECK(old > last);
        last = old;
    }
    shmem_barrier_all();
    if (me == pes - 1) {
        CHECK(shmem_long_atomic_compare_swap(counter, total + 1, 0, 0) == total);
        CHECK(shmem_long_atomic_compare_swap(counter, total, 7, 0) == total);
        CHECK(shmem_long_atomic_swap(counter, 8, 0) == 7);
    }
    shmem_barrier_all();
    CHECK(shmem_long_atomic_fetch(counter, 0) == 8);
}

static void collectives(int *source, int *target)
{
    static long sync[SHMEM_SYNC_SIZE];
    static int work[COLLECTED];

    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) {
        sync[i] = SHMEM_SYNC_VALUE;
    }
    fill(source, pes * COLLECTED, me);
    shmem_barrier_all();
    shmem_int_sum_to_all(target, source, COLLECTED, 0, 0, pes, work, sync);
    for (int i = 0; i < COLLECTED; i++) {
        CHECK(target[i] == value_of(pes * (pes - 1) / 2, 0) + pes * i);
    }
    shmem_barrier_all();
    shmem_fcollect32(target, source, COLLECTED, 0, 0, pes, sync);
    for (int pe = 0; pe < pes; pe++) {
        CHECK(is_filled(target + (size_t)pe * COLLECTED, COLLECTED, pe));
    }
    shmem_barrier_all();
    shmem_alltoall32(target, source, COLLECTED, 0, 0, pes, sync);
    for (int i = 0; i < pes * COLLECTED; i++) {
        CHECK(target[i] == value_of(i / COLLECTED, me * COLLECTED + i % COLLECTED));
    }
    shmem_barrier_all();
    shmem_broadcast32(target, source, COLLECTED, 0, 0, 0, pes, sync);
    CHECK(me == 0 || is_filled(target, COLLECTED, 0));
}

int main(int argc, char **argv)
{
    int *heap_values;
    long *heap_words;

    (void)argv;
    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    CHECK(pes <= MOST_PES);
    left = (me + pes - 1) % pes;
    right = (me + 1) % pes;
    heap_values = shmem_malloc(sizeof(local));
    heap_words = shmem_calloc(2, sizeof(long));
    puts_and_gets(heap_values, &heap_words[0], 2);
    if (argc == 1) {
        for (int i = 0; i < COUNTS; i++) {
            puts_and_gets(heap_values, &heap_words[0], counts[i]);
            puts_and_gets(heap_values, &static_words[0], counts[i] - (i > 0));
            puts_and_gets(static_values, &heap_words[1], counts[i]);
        }
        atomics(&heap_words[1]);
        atomics(&static_words[1]);
        collectives(static_values, heap_values);
    }
    shmem_free(heap_words);
    shmem_free(heap_values);
    shmem_finalize();
    if (me == 0) {
        puts("ok");
    }
    return 0;
}
