/* A group, as one of its ranks sees it. Its world's lock guards all of it. */
#ifndef GROUP_CORE_GROUP_H
#define GROUP_CORE_GROUP_H

#include <group/core/request.h>
#include <group/core/segment.h>
#include <group/core/world.h>
#include <ucs/memory/rcache.h>

#define TW_NEVER UINT64_MAX /* a call number */

typedef struct {
    int peer; /* its index in the world */
    int former_rank;
    bool has_left;
    bool is_introduced; /* it has been told that we send to it */
} tw_member_t;

/* Why a group is broken. */
typedef struct {
    ucs_status_t status; /* UCS_OK while it is whole */
    /* Earlier collectives may still end well: every rank has made them, and they are in order. */
    uint64_t first_call;
    int rank_count;
    int *ranks;
    ucs_reason_t reason;
    bool is_logged;
    bool is_departure; /* this rank has destroyed the group, which to the others is no abort */
    bool is_private;   /* the others are not told, as the group is whole for them, or they know */
} tw_fault_t;

/* The choice for the last call of a kind. A call of one piece that repeats needs no planning. */
typedef struct {
    tw_signature_t signature;
    bool is_mapped;
    bool is_on_device;
    bool is_whole; /* the schedule is that of the call's only piece */
    const tw_algorithm_t *algorithm;
    tw_sum_t sums[TW_WIDE_INPUTS + TW_WIDE_OUTPUTS + 1]; /* by forms */
    tw_schedule_t schedule; /* each place's `owner` has become its index in the run's bases */
} tw_choice_t;

typedef enum {
    TW_RUN_IDLE,
    TW_RUN_SURVEYING,
    TW_RUN_OFFERING, /* this and the next set the host's GPUs up */
    TW_RUN_MAPPING,
    TW_RUN_ACTING
} tw_run_state_t;

enum { TW_SPACES = TW_SCRATCH + 1 };

/* How far the first collective in the queue has got. */
typedef struct {
    tw_run_state_t state;
    bool is_meeting; /* it has stopped to wait for this host's ranks */
    bool may_spin;
    tw_choice_t *plan;
    size_t piece;
    unsigned next; /* action */
    char **bases;  /* by space; and then each local rank's buffers in windows, or its GPU's slot */
    void **addresses; /* of a sum's places */
    size_t address_room;
    char *scratch;
    size_t scratch_size;
} tw_run_t;

/* What a group has on this rank's GPU. See engine/device.h. */
typedef struct {
    bool is_possible; /* the same on every rank of the host */
    bool is_busy;     /* what was queued may not have ended */
    unsigned half;    /* of each rank's slots, which pieces take in turn */
    ucpx_queue_h queue;
    void **slots;       /* by index on the host. Our scratch follows ours */
    tw_layout_t layout; /* the group's, with pieces of the GPU's own length */
} tw_device_t;

static inline int tw_mapped_base(int owner, tw_space_t space)
{
    return TW_SPACES + 2 * owner + (int)space;
}

typedef struct {
    uint64_t address;
    ucp_rkey_h key;    /* NULL until it is needed */
    uint64_t last_put; /* by the window's count */
} tw_remote_part_t;

struct tw_window {
    tw_group_t *group;
    ucs_list_t link;
    uint64_t number; /* the same on every rank */
    size_t bytes;
    size_t stride;
    char *parts; /* of this host's ranks, by index */
    size_t mapping_size;
    int fd; /* of their file; -1 if the host has one rank */
    bool is_memory_kept;
    ucs_declared_t declared;
    ucp_mem_h region; /* this and the rest are for ranks on other hosts */
    tw_remote_part_t *remote;
    char *keys; /* packed */
    size_t key_stride;
    uint64_t puts;
    uint64_t arrived; /* how many of those a quiet has seen arrive */
    bool is_ending;   /* a call is destroying it */
};

enum { TW_STACK_DEPTH = 24 };

typedef struct {
    double start;
    double end; /* 0 while the call is pending */
    void *stack[TW_STACK_DEPTH];
} tw_call_details_t;

/* The latest collectives, in rings that are indexed by a call's number under the mask. */
typedef struct {
    tw_signature_t *calls;
    uint64_t mask;
    tw_call_details_t *details; /* NULL unless a setting asks for times or stacks */
} tw_history_t;

struct tw_group {
    tw_world_t *world;
    int rank;
    int size;
    unsigned references; /* the caller's handle, and each request */
    uint64_t calls;      /* the collectives that have been made, which are numbered from 0 */
    ucs_list_t queue;    /* those that have not ended */
    ucs_list_t others;   /* every other request */
    ucs_list_t deferred; /* those of the others that have not started, oldest first */
    _Atomic unsigned open_batches;
    ucs_list_t windows;
    tw_run_t run;
    tw_segment_t segment;
    uint64_t first_doomed; /* the fault's first_call, or the departure's if that is earlier */
    tw_history_t history;
    tw_choice_t plans[TW_CALL_KINDS];

    uint64_t id;
    ucs_list_t link;
    ucs_list_t busy_link;
    tw_member_t *members;
    tw_layout_t layout;
    tw_device_t device;
    double timeout;
    bool is_destroyed;
    int left_count; /* of the members */
    struct {        /* of the rank that has left after the fewest collectives */
        uint64_t calls;
        int rank;
    } departure;
    double patient_until;       /* another rank's roll call will explain a time-out by then */
    tw_group_t *unsettled_team; /* of a split that is under way */
    struct tw_roll_call *roll_call;
    struct tw_agreement *agreement;
    tw_fault_t fault;
};

/* It takes the members, and has no layout yet. NULL without memory. */
tw_group_t *tw_group_new(tw_world_t *world, uint64_t id, tw_member_t *members, int size, int rank);

/* Frees all but what a destroyed group needs to answer its peers. */
void tw_group_strip(tw_group_t *group);
void tw_group_free(tw_group_t *group);

static inline tw_peer_t *tw_group_peer(const tw_group_t *group, int rank)
{
    return &group->world->peers[group->members[rank].peer];
}

/* The rank that has this index on our host. */
static inline int tw_group_local_rank(const tw_group_t *group, int index)
{
    const tw_layout_t *layout = &group->layout;

    return layout->by_host[layout->host_start[layout->host_of[group->rank]] + index];
}

static inline tw_request_t *tw_group_first(const tw_group_t *group)
{
    return ucs_list_is_empty(&group->queue)
               ? NULL
               : ucs_container_of(group->queue.next, tw_request_t, link);
}

/* The collectives before this one have ended here, and so can end well everywhere. */
static inline uint64_t tw_group_first_unfinished(const tw_group_t *group)
{
    return tw_group_first(group) != NULL ? tw_group_first(group)->number : group->calls;
}

static inline bool tw_group_is_deserted(const tw_group_t *group)
{
    return group->left_count > 0 && group->left_count == group->size - 1;
}

/*
 * Parked requests are at the end of the group's others, and progress passes them over, so a flood
 * of messages costs it nothing. Each is unparked when its transfer ends, or somebody asks after it.
 */
void tw_request_park(tw_request_t *request);
void tw_request_unpark(tw_request_t *request);
void tw_group_unpark_all(tw_group_t *group);

/* "rank 2 (host:pid)" */
tw_phrase_t tw_rank_text(const tw_group_t *group, int rank);

/* A tag has the group in its upper half, and then a bit that tells collectives from messages. */
#define TW_GROUP_MASK (~(ucp_tag_t)UINT32_MAX)

static inline ucp_tag_t tw_message_tag(const tw_group_t *group, int tag)
{
    return (group->id & TW_GROUP_MASK) | (ucp_tag_t)tag;
}

/* The signature is in the tag, so that no rank takes the data of a call that differs from its own.
 */
static inline ucp_tag_t tw_collective_tag(const tw_request_t *request)
{
    uint64_t hash =
        tw_mix(tw_mix(request->number, request->signature.word), request->signature.count);

    return (request->group->id & TW_GROUP_MASK) | 1U << 31 | hash >> 33;
}

/* The window that the whole buffer lies in, or NULL. */
static inline tw_window_t *tw_window_holding(const tw_group_t *group, const char *buffer,
                                             size_t bytes)
{
    ucs_list_for_each_entry (tw_window_t, window, &group->windows, link) {
        size_t offset = (uintptr_t)buffer - (uintptr_t)window->parts;

        if (offset < window->mapping_size && bytes <= window->mapping_size - offset) {
            return window;
        }
    }
    return NULL;
}

#endif
