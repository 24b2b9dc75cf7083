/*
 * The one order in which hosts' sums are combined. With 2^k + r hosts, the tree has 2^k nodes. Each
 * of the first r nodes is a pair of neighbouring hosts, and each of the rest is one host. Nodes
 * then combine at distances of 1, 2, 4 and so on. The lower hosts are always the left operand.
 */
#ifndef GROUP_ALGORITHMS_SUM_TREE_H
#define GROUP_ALGORITHMS_SUM_TREE_H

#include <group/algorithms/host_sum.h>

static inline int tw_tree_depth(const tw_layout_t *layout)
{
    return 31 - __builtin_clz(layout->host_count);
}

static inline int tw_tree_pairs(const tw_layout_t *layout)
{
    return layout->host_count - (1 << tw_tree_depth(layout));
}

/* A node's first host, whose leader works for the node. */
static inline int tw_tree_host(const tw_layout_t *layout, int node)
{
    return node + (int)tw_least(node, tw_tree_pairs(layout));
}

/* The sum is wide, unless it is the final one. */
tw_operand_t tw_tree_combine(const tw_plan_t *plan, tw_place_t to, tw_operand_t left,
                             tw_operand_t right, size_t count, bool is_final);

/* A leader on its way up the tree. */
typedef struct {
    const tw_plan_t *plan;
    const tw_reduction_t *reduction;
    int node;
    int node_count;
    tw_operand_t sum;    /* so far */
    tw_place_t arriving; /* these two have room for a piece in the wide form */
    tw_place_t kept;
} tw_climb_t;

/* The leader of the node at a distance. */
int tw_climb_peer(const tw_climb_t *climb, int distance);

/* Sends a range of the sum to the node at a distance, and adds that node's to another range. */
void tw_climb_step(tw_climb_t *climb, int distance, tw_range_t given, tw_range_t taken);

/* Plans a piece of a reduction, in which `among_nodes` gives every node the whole result. */
void tw_climb_plan(const tw_plan_t *plan, size_t piece, void (*among_nodes)(tw_climb_t *climb));

/* The cost of all that but `among_nodes`. */
double tw_climb_cost(const tw_layout_t *layout, const tw_call_t *call);

#endif
