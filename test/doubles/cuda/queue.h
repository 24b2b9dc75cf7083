/*
 * The work of streams. Each stream has a thread from its first piece of work on. Pieces are
 * numbered across all streams, and stay in their queue until they are done. Waits drop the lock.
 */
#ifndef CUDA_DOUBLE_QUEUE_H
#define CUDA_DOUBLE_QUEUE_H

#include "context.h"

/* A place in a stream, which is passed when all work up to it is done. */
struct mark {
    CUstream stream;
    uint64_t serial;
};

struct copy {
    char *target;
    const char *source;
    size_t size;
    char *staging;       /* freed afterwards */
    bool is_synchronous; /* by the name of its call, which may have returned all the same */
};

struct work {
    enum { WORK_WAIT, WORK_COPY, WORK_HOST_FUNCTION, WORK_DRIVER_FUNCTION } kind;
    unsigned long long delay_us;
    struct mark awaited;
    struct copy copy;
    void (*function)(void *);
    void *argument;
    uint64_t serial;
    struct work *next;
};

/* The legacy stream and the blocking streams of its context wait for each other. */
enum stream_kind { LEGACY_STREAM, BLOCKING_STREAM, NON_BLOCKING_STREAM };

struct CUstream_st {
    struct object object;
    enum stream_kind kind;
    const void *default_of; /* of a default stream: who has it */
    bool has_thread;
    bool is_closed;
    pthread_cond_t wakeup;
    struct work *first;
    struct work *last;
    CUstream next;
};

/* In the current context. A closed stream still does the work that it has. */
CUstream open_stream(enum object_kind object_kind, enum stream_kind kind);
void close_stream(CUstream stream);
void close_streams_of(CUcontext context);

/* Checks a handle, and replaces one of a default stream by that stream. */
CUresult resolve_stream(CUstream *stream);

unsigned long long work_delay_us(void);
struct mark enqueue(CUstream stream, struct work work);
bool is_passed(struct mark mark);
void wait_for_mark(struct mark mark);
void wait_for_context(CUcontext context);

/* These take the bytes as the double sees them, and not their device addresses. */
void wait_for_synchronous_copies(const char *bytes, size_t size);
bool is_being_copied(const char *bytes, size_t size);

/* The legacy stream is also busy with the work of the blocking streams. */
bool is_busy(CUstream stream);

#endif
