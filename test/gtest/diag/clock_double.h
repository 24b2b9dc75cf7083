/*
 * A test double for the library's monotonic clock, which can be stopped and then moved by hand. The
 * monitor's thread sleeps by it, so a machine that stalls causes no timeout.
 */
#ifndef TEST_DIAG_CLOCK_DOUBLE_H
#define TEST_DIAG_CLOCK_DOUBLE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For both, no worker may exist. The kernel's timers never ring for a stopped clock. */
void clock_double_stop(void);
void clock_double_release(void);

void clock_double_advance(int64_t milliseconds);
/* For how many more milliseconds the monitor sleeps; 0 while it is awake, or is due to wake. */
int64_t clock_double_rest(void);

#ifdef __cplusplus
}
#endif

#endif
