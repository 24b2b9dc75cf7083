/* The times that a job has measured. */
#include "perftest.h"

#include <stdlib.h>

void samples_record(samples_t *samples, double *since, uint64_t iterations, int legs)
{
    double time = now();

    samples->sum += (time - *since) / legs;
    samples->values[samples->count++ % SAMPLE_CAPACITY] =
        (time - *since) / legs / (double)iterations;
    *since = time;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

const double *samples_sort(const samples_t *samples, size_t *count)
{
    static double sorted[SAMPLE_CAPACITY];

    *count = samples->count < SAMPLE_CAPACITY ? samples->count : SAMPLE_CAPACITY;
    memcpy(sorted, samples->values, *count * sizeof(*sorted));
    qsort(sorted, *count, sizeof(*sorted), by_value);
    return sorted;
}

double samples_median(const samples_t *samples)
{
    size_t count;
    const double *sorted = samples_sort(samples, &count);

    return sorted[count / 2];
}
