/*
 * What the fuzz targets share. A target runs in a network namespace of its own with only lo, and
 * on doubles of the clock, of randomness and of its own name, so an input does the same each time.
 */
#ifndef TEST_FUZZ_SUPPORT_H
#define TEST_FUZZ_SUPPORT_H

#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <uct/uct.h>

/* Each target defines these two. The first also makes its seeds. */
void fuzz_set_up(void);
void fuzz_one(const uint8_t *data, size_t size);

#define FUZZ_CHECK(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* Writes an input to the folder in FUZZ_SEEDS, if that is set. */
void fuzz_seed(const void *data, size_t size);

/* A zeroed block of exactly `size` bytes, which begins with as much of `bytes` as fits. */
void *fuzz_block(size_t size, uct_bytes_t bytes);

/* Fills `to` from the front of `bytes`, with zeros for what is missing. */
void fuzz_take(uct_bytes_t *bytes, void *to, size_t size);

/* Makes the checks of a worker address agree with the first `room` bytes of it. */
void fuzz_repair_address(void *address, size_t room);

/* The state of the double of getentropy. A worker's tokens and id follow from it. */
extern uint64_t fuzz_entropy;

/* The double of the monotonic clock, which moves only when told to, or when the library sleeps. */
extern double fuzz_now;

/* Every feature, and these transports. `settings` holds further names and values, and a NULL. */
ucp_context_h fuzz_context(const char *transports, const char *const *settings);
ucp_worker_h fuzz_worker(ucp_context_h context, ucp_address_t **address, size_t *length);

/* With a NULL address, the library allocates the region. */
ucp_mem_h fuzz_map(ucp_context_h context, void *address, size_t length);

/* One progress call that also looks at descriptors and timers. */
unsigned fuzz_progress(ucp_worker_h worker);

/* Until it has nothing to do. A worker that always has something is a finding. */
void fuzz_settle(ucp_worker_h worker);

#endif
