/* What the clients' programs share. */
#ifndef CLIENTS_CHECK_H
#define CLIENTS_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) check(condition, #condition, __LINE__)

static inline void check(int holds, const char *condition, int line)
{
    if (!holds) {
        fprintf(stderr, "line %d: failed: %s\n", line, condition);
        abort();
    }
}

/* Counts of ints that reach each protocol, on every transport. */
static const int counts[] = {1, 13, 1000, 20000, 400000};
enum { COUNTS = sizeof(counts) / sizeof(*counts), LARGEST_COUNT = 400000 };

static inline int value_of(int rank, int index)
{
    return rank * 1000003 + index;
}

static inline void fill(int *values, int count, int rank)
{
    for (int i = 0; i < count; i++) {
        values[i] = value_of(rank, i);
    }
}

static inline int is_filled(const int *values, int count, int rank)
{
    for (int i = 0; i < count; i++) {
        if (values[i] != value_of(rank, i)) {
            return 0;
        }
    }
    return 1;
}

#endif
