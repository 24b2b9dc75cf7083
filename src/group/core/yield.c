#include <group/core/yield.h>

#include <ucs/sys/sys.h>

#define SWITCH_SECONDS 2e-6
#define SLICE_SECONDS 1e-3
#define SHORTEST_PAUSE 0.005
#define LONGEST_PAUSE 0.2

/* One lost slice may only mean that a rank on this CPU was late. Two close together mean more. */
void tw_yield_note(tw_yields_t *yields, double before, double after)
{
    yields->has_switched = after - before > SWITCH_SECONDS;
    if (after - before < SLICE_SECONDS) {
        return;
    }
    if (before - ucs_later(yields->lost_at, yields->resume_at) < after - before) {
        bool recurs = before - yields->resume_at < yields->pause;

        yields->pause = recurs ? ucs_earlier(2 * yields->pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
        yields->resume_at = after + yields->pause;
    }
    yields->lost_at = after;
}
