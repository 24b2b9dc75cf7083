/* Errors, which end the program, and the clock. */
#include "perftest.h"

#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

void fail(const char *format, ...)
{
    va_list arguments;

    fputs("ucx_perftest: ", stderr);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

void require(ucs_status_t status, const char *action)
{
    if (status != UCS_OK) {
        fail("%s: %s", action, ucs_status_string(status));
    }
}

double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}
