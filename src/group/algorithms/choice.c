/* The list of algorithms, and the choice among them. */
#include <group/algorithms/schedule.h>
#include <math.h>

extern const tw_algorithm_t tw_post_and_pick;
extern const tw_algorithm_t tw_sliced_sum;
extern const tw_algorithm_t tw_bruck_all_to_all;
extern const tw_algorithm_t tw_pairwise;
extern const tw_algorithm_t tw_linear;
extern const tw_algorithm_t tw_binomial_tree;
extern const tw_algorithm_t tw_dissemination;
extern const tw_algorithm_t tw_chain;
extern const tw_algorithm_t tw_leader_all_gather;
extern const tw_algorithm_t tw_leader_all_to_all;
extern const tw_algorithm_t tw_recursive_doubling;
extern const tw_algorithm_t tw_recursive_halving;
extern const tw_algorithm_t tw_slice_exchange;

/* Of two that cost the same, the first is chosen. */
const tw_algorithm_t *const tw_algorithms[] = {
    /* On one host. */
    &tw_post_and_pick, &tw_sliced_sum, &tw_mapped,
    /* By messages among all ranks. */
    &tw_bruck_all_gather, &tw_bruck_all_to_all, &tw_pairwise, &tw_linear, &tw_binomial_tree,
    /* Across hosts, through their leaders. */
    &tw_dissemination, &tw_chain, &tw_leader_all_gather, &tw_leader_all_to_all,
    &tw_recursive_doubling, &tw_slice_exchange, &tw_recursive_halving, NULL};

const tw_algorithm_t *tw_algorithm_choose(const tw_layout_t *layout, const tw_call_t *call,
                                          const tw_algorithm_t *preferred)
{
    const tw_algorithm_t *best = NULL;
    double least = INFINITY;

    if (preferred && preferred->cost(layout, call) < INFINITY) {
        return preferred;
    }
    for (const tw_algorithm_t *const *algorithm = tw_algorithms; *algorithm; algorithm++) {
        double cost = (*algorithm)->cost(layout, call);

        if (cost < least) {
            least = cost;
            best = *algorithm;
        }
    }
    ucs_assert(best != NULL);
    return best;
}
