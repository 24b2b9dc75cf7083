/* Facts about this host and process, clocks, and randomness. */
#ifndef UCS_SYS_SYS_H
#define UCS_SYS_SYS_H

#include <stdio.h>
#include <sys/resource.h>
#include <sys/types.h>
#include <time.h>
#include <ucs/sys/compiler.h>

const char *ucs_host_name(void);

typedef struct {
    char text[1024];
} ucs_short_text_t;

/* The start of a file in /proc or /sys; empty if it cannot be read. */
ucs_short_text_t ucs_read_short_file(const char *path);

/* Equal for processes under one running kernel; 0 if /proc does not say. */
uint64_t ucs_boot_id(void);

/* Equal for processes that share the kernel and the loopback device; 0 if /proc does not say. */
uint64_t ucs_network_id(void);

/* Unguessable, and never 0. */
uint64_t ucs_random(void);

size_t ucs_page_size(void);

/* The soft limit on an RLIMIT_ resource; SIZE_MAX if there is none. */
size_t ucs_rlimit(int resource);

/* How much memory this process may lock or pin; SIZE_MAX if no limit binds it. */
size_t ucs_lockable_bytes(void);

#define UCS_OWN_MAPPINGS "/proc/thread-self/maps"

typedef struct {
    uintptr_t start;
    uintptr_t end;
    dev_t device; /* these two name the mapped file, as in its `struct stat` */
    ino_t inode;
} ucs_mapping_t;

/* Reads the next line of UCS_OWN_MAPPINGS. False at its end, or if `maps` is NULL. */
bool ucs_read_mapping(FILE *maps, ucs_mapping_t *mapping);

/* Whether there is such a pointer at `address`, which need not be valid memory. */
bool ucs_holds_pointer(const void *address, const void *pointer);

/* Closes the descriptor if it is open, and marks it closed. */
void ucs_close(int *fd);

/* Whether the descriptor has one of these poll events now. */
bool ucs_is_ready(int fd, short events);

/* True once, when a wait has lasted long enough for a warning. `*since` is 0 at its start. */
bool ucs_wait_has_just_stalled(double *since);

/* Seconds, from an arbitrary start. */
static inline double ucs_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Seconds since 1970. */
static inline double ucs_calendar_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline double ucs_earlier(double a, double b)
{
    return a < b ? a : b;
}

static inline double ucs_later(double a, double b)
{
    return a > b ? a : b;
}

/* As ucs_now, to within a few milliseconds, and far cheaper. */
static inline double ucs_coarse_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Changes with the kernel's timer tick, every few milliseconds; far cheaper than ucs_now. */
static inline long ucs_tick(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_nsec ^ (now.tv_sec << 30);
}

#endif
