/*
 * A world is the processes that started together, as one of them sees it. It has the worker, the
 * thread and the lock that the first group shares with every group split or shrunk from it.
 */
#ifndef GROUP_CORE_WORLD_H
#define GROUP_CORE_WORLD_H

#include <group/algorithms/schedule.h>
#include <group/core/error.h>
#include <group/core/lock.h>
#include <group/core/yield.h>
#include <pthread.h>
#include <ucs/datastruct/list.h>
#include <ucs/sys/events.h>

/* Of identities, notices, tags, the segment and every algorithm's messages. */
enum { TW_WIRE_VERSION = 3 };

/* The start of a process's card. Its worker's address follows. */
typedef struct {
    uint8_t version;
    uint8_t algorithm; /* its place in the list from 1, or 0 for the cheapest */
    uint16_t address_length;
    int32_t pid;
    uint64_t id;
    uint64_t host; /* equal for processes that can share memory */
    uint8_t may_sum_on_gpu;
    char name[39]; /* "host:pid" */
} tw_identity_t;

typedef enum {
    TW_PEER_ALIVE,
    TW_PEER_UNAFFORDABLE, /* its connection has failed for a limit of this process */
    TW_PEER_CLOSED,
    TW_PEER_DEAD /* or cut off */
} tw_peer_state_t;

typedef struct {
    struct tw_world *world;
    tw_identity_t identity;
    ucp_address_t *address; /* NULL until start-up has spread it */
    ucp_ep_h ep;            /* NULL until it is needed */
    tw_peer_state_t state;
    bool has_ended;  /* its host has said so. A peer that has only fallen silent may live on */
    bool may_live;   /* but only by a reset, which a probe has yet to confirm */
    bool has_spoken; /* it has an endpoint to us, and so will say if it leaves */
    ucp_ep_h probe;  /* a second try at a peer that has been lost */
    double probed_at;
    bool is_probe_over;
    bool may_be_stopped; /* so the world does not wait for it to take its last messages */
    bool has_messages;   /* it has been sent some, which must not be lost when the world ends */
} tw_peer_t;

static inline bool tw_peer_is_gone(const tw_peer_t *peer)
{
    return peer->state >= TW_PEER_CLOSED;
}

/* The library's own collectives are counted apart from the program's. */
enum { TW_SETUP_CALLS = TW_CALL_KINDS, TW_FAULT_KINDS = 6 };

typedef struct {
    uint64_t calls;
    uint64_t bytes;
} tw_total_t;

typedef struct tw_world {
    tw_lock_t lock;
    unsigned fork_depth;
    ucs_list_t busy; /* groups that may have requests, which progress must advance */
    ucs_list_t link; /* among the process's worlds */
    ucs_list_t groups;
    ucs_list_t destroyed; /* the latest, which still answer their peers */
    unsigned references;  /* groups that have not been released */

    ucp_context_h context;
    ucp_worker_h worker;
    tw_identity_t identity;
    int size;
    tw_peer_t *peers;   /* by rank in the first group */
    bool has_losses;    /* a peer's state has changed, and the groups have not been told */
    ucs_list_t inbox;   /* notices that have arrived */
    ucs_list_t orphans; /* allocations, each starting with its link, that the worker may write to */
    ucs_list_t ended;   /* detached requests, for the next progress call to free */
    double checked_at;  /* when progress last looked for stalled requests */
    tw_link_t local;
    tw_link_t network;

    tw_group_options_t options; /* with the settings filled in */
    const tw_algorithm_t *preferred;
    double spin_seconds;
    tw_yields_t yields;
    bool shows_choices;

    tw_total_t totals[TW_SETUP_CALLS + 1]; /* of every group that the world has had */
    uint64_t faults[TW_FAULT_KINDS];
    struct {
        size_t size; /* how many collectives each group shows in a dump */
        bool has_times;
        bool has_stacks;
        bool dumps_on_fault;
        double next_dump_at;
    } trace;

    int bell; /* a socket by which any process of the host wakes the thread */
    pthread_t thread;
    bool has_thread;
    bool is_parked; /* the thread is asleep with no time limit that a caller could rely on */
    atomic_bool is_stopping;
    _Atomic unsigned visits;      /* callers' progress calls, which keep the thread away */
    _Atomic unsigned handed_over; /* requests whose callers wait, and make no progress */
} tw_world_t;

/* It has no peers and no thread yet. `expected_size` is 0 if unknown. Failures are reported. */
ucs_status_t tw_world_create(const tw_group_options_t *options, int expected_size,
                             tw_world_t **world_p);
void tw_world_free(tw_world_t *world);

UCS_INLINE void tw_lock(tw_world_t *world)
{
    tw_lock_take(&world->lock);
}

UCS_INLINE void tw_unlock(tw_world_t *world)
{
    tw_lock_release(&world->lock);
}

UCS_INLINE bool tw_world_is_inherited(const tw_world_t *world)
{
    return ucs_unlikely(world->fork_depth != ucs_fork_depth);
}

/* Wakes the thread of the process with this id, which is on this host. */
void tw_world_ring(const tw_world_t *world, uint64_t id);

/* Takes note of how its endpoint has failed. */
void tw_peer_lose(tw_peer_t *peer, ucs_status_t status);

/* Calls a lost peer once more, to learn whether it has ended. True while that may yet tell. */
bool tw_peer_probe(tw_peer_t *peer);

/*
 * A host also resets the connections that a living peer has dropped, as it does while a link is
 * cut. So such a peer is probed, and has ended unless it answers in time. Call until `may_live` is
 * false.
 */
void tw_peer_confirm_end(tw_peer_t *peer, double now, double patience);

/* Connects at first use. NULL if the peer's address is unknown, or nothing reaches it. */
ucp_ep_h tw_peer_connect(tw_peer_t *peer);

#endif
