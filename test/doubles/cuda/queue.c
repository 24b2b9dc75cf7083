#include "queue.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Long enough that a caller who does not wait is the first to get there. */
enum { DEFAULT_DELAY_US = 50 };

static CUstream streams; /* open, or with work left */
static uint64_t last_serial;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

CUstream open_stream(enum object_kind object_kind, enum stream_kind kind)
{
    CUstream stream = create_object(object_kind, sizeof(*stream), current_context());

    stream->kind = kind;
    pthread_cond_init(&stream->wakeup, NULL);
    stream->next = streams;
    streams = stream;
    return stream;
}

static void unlist(CUstream stream)
{
    CUstream *link = &streams;

    while (*link != stream) {
        link = &(*link)->next;
    }
    *link = stream->next;
}

void close_stream(CUstream stream)
{
    stream->is_closed = true;
    if (stream->has_thread) {
        pthread_cond_signal(&stream->wakeup);
    } else {
        unlist(stream);
    }
}

void close_streams_of(CUcontext context)
{
    for (CUstream stream = streams; stream != NULL; stream = stream->next) {
        if (stream->object.context == context) {
            close_stream(stream);
        }
    }
}

static CUstream default_stream(const void *owner, enum stream_kind kind)
{
    for (CUstream stream = streams; stream != NULL; stream = stream->next) {
        if (stream->object.context == current_context() && stream->default_of == owner &&
            !stream->is_closed) {
            return stream;
        }
    }
    CUstream stream = open_stream(DEFAULT_STREAM, kind);
    stream->default_of = owner;
    return stream;
}

CUresult resolve_stream(CUstream *stream)
{
    static _Thread_local char this_thread;

    if (*stream != NULL && *stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD) {
        return check_object(*stream, STREAM);
    }
    CUresult result = check_current_context();
    if (result == CUDA_SUCCESS) {
        *stream = *stream == CU_STREAM_PER_THREAD
                      ? default_stream(&this_thread, BLOCKING_STREAM)
                      : default_stream(current_context(), LEGACY_STREAM);
    }
    return result;
}

bool is_passed(struct mark mark)
{
    return mark.stream == NULL || mark.stream->first == NULL ||
           mark.stream->first->serial > mark.serial;
}

void wait_for_mark(struct mark mark)
{
    while (!is_passed(mark)) {
        wait_unlocked(&progress);
    }
}

static bool has_work_up_to(CUcontext context, enum stream_kind kind, uint64_t serial)
{
    for (CUstream stream = streams; stream != NULL; stream = stream->next) {
        if (stream->object.context == context && stream->kind == kind &&
            !is_passed((struct mark){stream, serial})) {
            return true;
        }
    }
    return false;
}

static void wait_for_streams(CUcontext context, enum stream_kind kind, uint64_t serial)
{
    while (has_work_up_to(context, kind, serial)) {
        wait_unlocked(&progress);
    }
}

void wait_for_context(CUcontext context)
{
    uint64_t serial = last_serial;

    wait_for_streams(context, LEGACY_STREAM, serial);
    wait_for_streams(context, BLOCKING_STREAM, serial);
    wait_for_streams(context, NON_BLOCKING_STREAM, serial);
}

static bool overlap(const char *one, size_t one_size, const char *other, size_t other_size)
{
    return (uintptr_t)one < (uintptr_t)other + other_size &&
           (uintptr_t)other < (uintptr_t)one + one_size;
}

static bool has_copy(const char *bytes, size_t size, bool is_synchronous)
{
    for (CUstream stream = streams; stream != NULL; stream = stream->next) {
        for (const struct work *work = stream->first; work != NULL; work = work->next) {
            const struct copy *copy = &work->copy;

            if (work->kind == WORK_COPY && copy->is_synchronous == is_synchronous &&
                (overlap(bytes, size, copy->source, copy->size) ||
                 overlap(bytes, size, copy->target, copy->size))) {
                return true;
            }
        }
    }
    return false;
}

void wait_for_synchronous_copies(const char *bytes, size_t size)
{
    while (has_copy(bytes, size, true)) {
        wait_unlocked(&progress);
    }
}

bool is_being_copied(const char *bytes, size_t size)
{
    return has_copy(bytes, size, false);
}

static void perform(const struct work *work)
{
    if (work->delay_us > 0) {
        unlock_driver();
        usleep(work->delay_us);
        lock_driver();
    }
    switch (work->kind) {
    case WORK_WAIT:
        wait_for_mark(work->awaited);
        break;
    case WORK_COPY:
        unlock_driver();
        memmove(work->copy.target, work->copy.source, work->copy.size);
        lock_driver();
        break;
    case WORK_HOST_FUNCTION:
        unlock_driver();
        work->function(work->argument);
        lock_driver();
        break;
    case WORK_DRIVER_FUNCTION:
        work->function(work->argument);
        break;
    }
}

/* A GPU has few hardware queues, and streams that share one wait for each other. */
static void wait_for_shared_queue(CUcontext context, uint64_t serial)
{
    while (number_setting("CUDA_DOUBLE_ONE_QUEUE", 0) != 0 &&
           (has_work_up_to(context, LEGACY_STREAM, serial) ||
            has_work_up_to(context, BLOCKING_STREAM, serial) ||
            has_work_up_to(context, NON_BLOCKING_STREAM, serial))) {
        unlock_driver();
        usleep(DEFAULT_DELAY_US);
        lock_driver();
    }
}

static void *serve(void *argument)
{
    CUstream stream = argument;

    in_host_function = true;
    lock_driver();
    while (stream->first != NULL || !stream->is_closed) {
        struct work *work = stream->first;

        if (work == NULL) {
            wait_unlocked(&stream->wakeup);
            continue;
        }
        if (stream->kind != NON_BLOCKING_STREAM) {
            wait_for_streams(stream->object.context,
                             stream->kind == LEGACY_STREAM ? BLOCKING_STREAM : LEGACY_STREAM,
                             work->serial);
        }
        wait_for_shared_queue(stream->object.context, work->serial - 1);
        perform(work);
        stream->first = work->next;
        free(work->copy.staging);
        free(work);
        pthread_cond_broadcast(&progress);
    }
    unlist(stream);
    unlock_driver();
    return NULL;
}

/* With signals blocked, so that it takes none that the program waits for. */
static void start_thread(CUstream stream)
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, serve, stream);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0) {
        refuse("cannot start the thread of a stream: %s", strerror(error));
    }
    pthread_detach(thread);
    stream->has_thread = true;
}

unsigned long long work_delay_us(void)
{
    return number_setting("CUDA_DOUBLE_DELAY_US", DEFAULT_DELAY_US);
}

bool is_busy(CUstream stream)
{
    return stream->first != NULL ||
           (stream->kind == LEGACY_STREAM &&
            has_work_up_to(stream->object.context, BLOCKING_STREAM, last_serial));
}

/* A real stream's queue has a limit too, which is not documented. */
static bool is_full(CUstream stream)
{
    unsigned long long depth = number_setting("CUDA_DOUBLE_QUEUE_DEPTH", 0);
    unsigned long long count = 0;

    for (const struct work *work = stream->first; work != NULL && count < depth;
         work = work->next) {
        count++;
    }
    return depth != 0 && count == depth;
}

struct mark enqueue(CUstream stream, struct work work)
{
    struct work *queued = allocate(sizeof(*queued));

    while (is_full(stream)) {
        wait_unlocked(&progress);
    }
    *queued = work;
    queued->serial = ++last_serial;
    *(stream->first == NULL ? &stream->first : &stream->last->next) = queued;
    stream->last = queued;
    if (!stream->has_thread) {
        start_thread(stream);
    }
    pthread_cond_signal(&stream->wakeup);
    return (struct mark){stream, queued->serial};
}
