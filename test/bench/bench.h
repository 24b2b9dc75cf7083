/* What the benchmark programs share. Each prints lines for scripts/compare to read. */
#ifndef BENCH_H
#define BENCH_H

#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline size_t parse_count(const char *text, size_t lowest, size_t highest)
{
    char *end;
    size_t count = strtoull(text, &end, 10);

    if (end == text || *end != '\0' || count < lowest || count > highest) {
        errx(2, "expected a number from %zu to %zu, and not '%s'", lowest, highest, text);
    }
    return count;
}

/* Zeroed, aligned to a page, and resident. */
static inline void *allocate(size_t size)
{
    enum { PAGE = 4096 };
    void *memory = aligned_alloc(PAGE, (size / PAGE + 1) * PAGE);

    if (memory == NULL) {
        err(1, "cannot allocate %zu bytes", size);
    }
    return memset(memory, 0, size);
}

/* processes.c */
void pin(const char *cpu);
/* Zeroed, and shared with later children. */
void *allocate_shared(size_t size);
/* Returns 0 in the child, which dies with its parent. If it ends by itself, the parent fails. */
pid_t start_child(void);
_Noreturn void end_with_children(void);

#endif
