/* How costs grow with the job. It uses the public API alone, so it runs on any library with it. */
#ifndef BENCH_SCALE_H
#define BENCH_SCALE_H

#include "bench.h"

#include <stdatomic.h>
#include <ucp/api/ucp.h>

#define FULL_MASK (~(ucp_tag_t)0)

/* A worker's address, in memory that the processes share. */
typedef struct {
    _Atomic bool is_ready;
    char bytes[2047];
} card_t;

/* The measurements. `cpus` are the leading process's and its children's. */
void measure_peers(char **cpus, size_t count);
void measure_fan_in(char **cpus, size_t size);
void measure_matching(const char *queue, const char *mask, size_t count);

/* scale.c */
ucp_worker_h open_worker(card_t *card);
/* These two sleep until it is so. */
void await_flag(const _Atomic bool *flag);
ucp_ep_h connect_to(ucp_worker_h worker, const card_t *card);
void *post_send(ucp_ep_h ep, const void *buffer, size_t size, ucp_tag_t tag);
void *post_receive(ucp_worker_h worker, void *buffer, size_t size, ucp_tag_t tag, ucp_tag_t mask);
/* Frees a request that has ended, and leaves NULL. */
bool has_ended(void **request);
void finish(ucp_worker_h worker, void *request);

/* footprint.c: in KiB, but for the descriptors */
typedef struct {
    double private_memory; /* with the page tables */
    double shared_memory;  /* resident in this process, whoever made it */
    double kernel_memory;  /* of the whole machine: the slabs, and TCP's buffers */
    double descriptors;
} footprint_t;

footprint_t footprint_now(void);

#endif
