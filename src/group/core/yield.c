#include <group/core/yield.h>

#include <ucs/sys/sys.h>

#define SWITCH_SECONDS 2e-6
#define SLICE_SECONDS 1e-3
#define SHORTEST_PAUSE 0.01
#define LONGEST_PAUSE 0.3

enum { RECENT = 0xf };

/* One lost slice may only mean that a rank on this CPU was late. */
void tw_yield_note(tw_yields_t *yields, double before, double after)
{
    bool is_lost = after - before > SLICE_SECONDS;

    yields->has_switched = after - before > SWITCH_SECONDS;
    if (is_lost && (yields->lost & RECENT) != 0) {
        bool recurs = after - yields->resume_at < yields->pause;

        yields->pause = recurs ? ucs_earlier(4 * yields->pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
        yields->resume_at = after + yields->pause;
    }
    yields->lost = yields->lost << 1 | is_lost;
}
