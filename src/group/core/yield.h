/*
 * Yielding the CPU. Between ranks that wait for each other it is the quickest way to switch. But a
 * thread that computes keeps the CPU for its whole time slice, and beside one it is better to
 * sleep.
 */
#ifndef GROUP_CORE_YIELD_H
#define GROUP_CORE_YIELD_H

#include <stdbool.h>

/* What recent yields have shown. It starts zeroed. */
typedef struct {
    bool has_switched; /* the last one let another thread run */
    double lost_at;    /* when one last came back after a whole time slice */
    double pause;      /* the length of the last time without yields */
    double resume_at;
} tw_yields_t;

static inline bool tw_yield_pays(const tw_yields_t *yields, double now)
{
    return now >= yields->resume_at;
}

/* Takes the times before and after a sched_yield. */
void tw_yield_note(tw_yields_t *yields, double before, double after);

#endif
