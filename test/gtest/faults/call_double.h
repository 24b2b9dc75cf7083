/* A test double for the C library, which the linker puts between it and Tagwire. For one thread. */
#ifndef TEST_FAULTS_CALL_DOUBLE_H
#define TEST_FAULTS_CALL_DOUBLE_H

#include <stdbool.h>
#include <stddef.h>
#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* The n-th next call that takes memory or a descriptor fails; if it `lasts`, so do later ones. */
void call_double_run_short(unsigned long n, bool lasts);

/* Of the calls that a signal can interrupt, half fail with EINTR. */
void call_double_interrupt(unsigned seed);

/* Runs the action once, just before the next call of that function. */
void call_double_precede(const char *function, void (*action)(void));

/* The next call of that function fails so. */
void call_double_fail(const char *function, int error);

/* This thread's precise clock moves only when read, each time by so many nanoseconds more. */
void call_double_pace_clock(long growth);

/* The precise clock and its timers run so many times as fast; 1 ends that. No worker may exist. */
void call_double_hasten_clock(long factor);

/* The host has this much memory; 0 ends that. */
void call_double_set_memory(size_t bytes);

/* Ends all but the last two. Returns the first function that was made to fail, or NULL. */
const char *call_double_rest(void);

END_C_DECLS

#endif
