/* The gate that every call passes: the lock, the counts, and the reasons to refuse any call. */
#include "capture.h"
#include "context.h"

#include <stdlib.h>
#include <string.h>

/* More than the double has entry points. */
enum { MAX_CALLS = 128 };

const char double_name[] = "cuda double";

_Thread_local CUresult refusal;
_Thread_local bool in_host_function;
struct tally tally;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static enum { UNINITIALIZED, INITIALIZED, FORKED } state;
static struct {
    const char *call;
    unsigned long count;
} calls[MAX_CALLS];

unsigned long long number_setting(const char *name, unsigned long long fallback)
{
    const char *text = getenv(name);
    char *end;

    if (text == NULL || *text == '\0') {
        return fallback;
    }
    long long number = strtoll(text, &end, 10);
    if (*end != '\0' || number < 0) {
        refuse("%s=%s is not a whole number", name, text);
    }
    return number;
}

void lock_driver(void)
{
    pthread_mutex_lock(&lock);
}

void unlock_driver(void)
{
    pthread_mutex_unlock(&lock);
}

void wait_unlocked(pthread_cond_t *condition)
{
    pthread_cond_wait(condition, &lock);
}

static void start_child(void)
{
    if (state == INITIALIZED) {
        state = FORKED;
    }
    memset(calls, 0, sizeof(calls));
    unlock_driver();
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(lock_driver, unlock_driver, start_child);
}

bool is_named(const char *call, const char *name)
{
    size_t length = strcspn(call, "_");

    return strncmp(call, name, length) == 0 && name[length] == '\0';
}

static void count_call(const char *call)
{
    size_t i = 0;

    while (calls[i].call != NULL && calls[i].call != call) {
        i++;
    }
    calls[i].call = call;
    calls[i].count++;
}

static CUresult admit(const char *call, enum need need)
{
    const char *failing = getenv("CUDA_DOUBLE_FAIL");

    if (failing != NULL && is_named(call, failing)) {
        return CUDA_ERROR_UNKNOWN;
    }
    if (in_host_function) {
        return CUDA_ERROR_NOT_PERMITTED;
    }
    if (need != NEEDS_NOTHING && state != INITIALIZED) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    CUresult result = need == NEEDS_CONTEXT ? check_current_context() : CUDA_SUCCESS;
    return result == CUDA_SUCCESS ? check_capture(call) : result;
}

bool enter(const char *call, enum need need)
{
    lock_driver();
    count_call(call);
    refusal = admit(call, need);
    if (refusal != CUDA_SUCCESS) {
        unlock_driver();
        return false;
    }
    return true;
}

CUresult leave(CUresult result)
{
    unlock_driver();
    return result;
}

CUresult cuInit(unsigned int Flags)
{
    if (!enter(__func__, NEEDS_NOTHING)) {
        return refusal;
    }
    if (state == FORKED) {
        return leave(CUDA_ERROR_NOT_INITIALIZED);
    }
    if (Flags != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    state = INITIALIZED;
    return leave(CUDA_SUCCESS);
}

static unsigned long count_of(const char *name)
{
    if (strcmp(name, "contexts") == 0) {
        return tally.contexts;
    }
    if (strcmp(name, "high_priority_streams") == 0) {
        return tally.high_priority_streams;
    }
    if (strcmp(name, "open_ipc_mappings") == 0) {
        return tally.open_ipc_mappings;
    }
    if (strcmp(name, "live_objects") == 0) {
        return tally.live_objects;
    }
    if (strncmp(name, "cu", 2) != 0 || strchr(name, '_') != NULL) {
        refuse("nothing is counted under the name %s", name);
    }
    for (size_t i = 0; calls[i].call != NULL; i++) {
        if (is_named(calls[i].call, name)) {
            return calls[i].count;
        }
    }
    return 0;
}

unsigned long cuda_double_count(const char *name)
{
    lock_driver();
    unsigned long count = count_of(name);
    unlock_driver();
    return count;
}
