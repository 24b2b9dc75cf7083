/*
 * The CUDA double, a stand-in for libcuda.so.1 in tests: it needs no GPU, it does the work of
 * streams late, and it refuses what the driver's documentation forbids.
 *
 *   CUDA_DOUBLE_QUEUE_DEPTH=n    blocks a caller while its stream has that much work queued
 *   CUDA_DOUBLE_ONE_QUEUE=1      does all streams' work in the order of its calls, while it is set
 *   CUDA_DOUBLE_SPOIL_FREED=1    overwrites freed memory, which a peer may still have mapped
 *   CUDA_DOUBLE_DELAY_US=n       delays each copy and host function; read when it is enqueued
 *   CUDA_DOUBLE_DMABUF=n         offers no dma-buf descriptors
 *   CUDA_DOUBLE_FAIL=name        makes that call fail with CUDA_ERROR_UNKNOWN
 *   CUDA_DOUBLE_TOTAL_MEM=bytes  is what cuDeviceTotalMem reports
 *
 * One lock guards everything. Each call takes it in enter() and drops it in leave(), and all other
 * functions expect it to be held.
 */
#ifndef CUDA_DOUBLE_DRIVER_H
#define CUDA_DOUBLE_DRIVER_H

/* The library is built with hidden visibility, and exports what these two declare. */
#pragma GCC visibility push(default)
#include "count.h"
#include <cuda.h>
#pragma GCC visibility pop

#include "../common.h"

#include <pthread.h>
#include <stdbool.h>

enum { DEVICE_COUNT = 2 };

enum need { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT };

/* Counts the call and admits it. If not, the lock is not held, and `refusal` says why. */
bool enter(const char *call, enum need need);
CUresult leave(CUresult result);
/* The header gives some calls a suffix such as _v2, which `name` lacks. */
bool is_named(const char *call, const char *name);

extern _Thread_local CUresult refusal;
extern _Thread_local bool in_host_function;

void lock_driver(void);
void unlock_driver(void);
void wait_unlocked(pthread_cond_t *condition);

struct tally {
    unsigned long contexts;
    unsigned long high_priority_streams;
    unsigned long open_ipc_mappings;
    unsigned long live_objects;
};

extern struct tally tally;

unsigned long long number_setting(const char *name, unsigned long long fallback);

bool is_device(CUdevice device);
bool is_device_location(const CUmemLocation *location);

#endif
