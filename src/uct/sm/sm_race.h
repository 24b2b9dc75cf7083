/*
 * Whether a get goes by the single copy or by the relay. Which is faster depends on the CPU, the
 * kernel, the size of the pages and where the peer runs, so both are timed as they are used. The
 * faster carries nearly all, and the other gets a trial now and then.
 */
#ifndef UCT_SM_SM_RACE_H
#define UCT_SM_SM_RACE_H

#include <ucs/config/syntax.h>
#include <ucs/sys/sys.h>

#define SM_TRIAL_BYTES (2 * UCS_MIB)
#define SM_BYTES_PER_TRIAL (128 * SM_TRIAL_BYTES)
#define SM_COST_MEMORY_BYTES UCS_MIB
/* The relay's cost leaves out how long each side waits for the other's pieces. */
#define SM_RELAY_MARGIN 0.9

typedef struct {
    double cost;       /* seconds for a byte, summed over both sides */
    size_t trial_left; /* bytes that are still to be timed */
} sm_runner_t;

typedef struct {
    ucs_choice_t setting;
    sm_runner_t kernel;
    sm_runner_t relay;
    size_t bytes;    /* since the last trial */
    unsigned pieces; /* that this worker has relayed */
} sm_race_t;

static inline sm_race_t sm_race_begin(ucs_choice_t setting)
{
    return (sm_race_t){setting, {0, SM_TRIAL_BYTES}, {0, SM_TRIAL_BYTES}, 0, 0};
}

static inline void sm_note_cost(sm_runner_t *runner, double seconds, size_t length)
{
    double weight = (double)ucs_min(length, SM_COST_MEMORY_BYTES) / SM_COST_MEMORY_BYTES;
    double seen = seconds / (double)length;
    double cost = runner->cost;

    /* A copy that lost its CPU half-way must not count for much. */
    runner->cost = cost == 0 ? seen : cost + weight * (ucs_earlier(seen, 2 * cost) - cost);
    runner->trial_left -= ucs_min(length, runner->trial_left);
}

static inline bool sm_race_picks_relay(sm_race_t *race, size_t length)
{
    bool leads = race->relay.cost < SM_RELAY_MARGIN * race->kernel.cost;

    if (race->kernel.trial_left > 0 || race->relay.trial_left > 0) {
        return race->kernel.trial_left == 0;
    }
    /* A trial takes a whole message, so long messages must not bring one sooner. */
    race->bytes += ucs_min(length, SM_TRIAL_BYTES);
    if (race->bytes >= SM_BYTES_PER_TRIAL) {
        race->bytes = 0;
        (leads ? &race->kernel : &race->relay)->trial_left = SM_TRIAL_BYTES;
    }
    return leads;
}

#endif
