#include <ucp/core/unserved.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>

/* NULL if out of memory. */
static ucp_unserved_t *unserved_of(ucp_worker_h worker)
{
    ucp_diag_t *diag = &worker->diag;

    if (diag->unserved == NULL && (diag->unserved = calloc(1, sizeof(ucp_unserved_t))) != NULL) {
        ucs_list_init(&diag->unserved->callers);
    }
    return diag->unserved;
}

static void let_go(ucp_caller_t *caller)
{
    if (atomic_exchange(&caller->has_one_owner, true)) {
        free(caller);
    }
}

static void prune_answered(ucp_unserved_t *unserved)
{
    ucs_list_for_each (link, &unserved->callers) {
        if (atomic_load(&ucp_caller_at(link)->has_one_owner)) {
            ucs_list_remove(link);
            free(ucp_caller_at(link));
            unserved->caller_count--;
        }
    }
    unserved->prune_at = 2 * unserved->caller_count;
}

ucp_caller_t *ucp_caller_note(ucp_worker_h worker, uint64_t connection, const char *peer)
{
    ucp_unserved_t *unserved = unserved_of(worker);
    ucp_caller_t *caller = unserved != NULL ? calloc(1, sizeof(*caller)) : NULL;

    if (caller == NULL) {
        return NULL;
    }
    if (unserved->caller_count >= unserved->prune_at) {
        prune_answered(unserved);
    }
    caller->connection = connection;
    caller->since = ucs_now();
    snprintf(caller->peer, sizeof(caller->peer), "%s", peer);
    ucs_list_append(&unserved->callers, &caller->link);
    unserved->caller_count++;
    return caller;
}

bool ucp_callers_reach(ucp_worker_h worker, size_t count)
{
    ucp_unserved_t *unserved = worker->diag.unserved;

    if (unserved != NULL && unserved->caller_count >= count) {
        prune_answered(unserved);
    }
    return (unserved != NULL ? unserved->caller_count : 0) >= count;
}

void ucp_caller_answer(ucp_caller_t *caller)
{
    if (caller != NULL) {
        let_go(caller);
    }
}

/* The slot that counts such messages already, or else the one that has gone unused for longest. */
static ucp_drop_t *slot_for(ucp_unserved_t *unserved, ucp_ep_h ep, unsigned id)
{
    ucp_drop_t *stalest = unserved->drops;

    for (ucp_drop_t *drop = unserved->drops; drop < unserved->drops + UCP_KEPT_DROPS; drop++) {
        if (drop->count > 0 && drop->connection == ep->connection && drop->id == id) {
            return drop;
        }
        stalest = drop->last_at < stalest->last_at ? drop : stalest;
    }
    *stalest = (ucp_drop_t){.connection = ep->connection, .id = id, .first_at = ucs_now()};
    snprintf(stalest->peer, sizeof(stalest->peer), "%s", ep->peer);
    return stalest;
}

void ucp_note_unhandled(ucp_ep_h ep, unsigned id)
{
    ucp_unserved_t *unserved = unserved_of(ep->worker);

    if (unserved != NULL) {
        ucp_drop_t *drop = slot_for(unserved, ep, id);

        drop->count++;
        drop->last_at = ucs_now();
    }
}

void ucp_unserved_cleanup(ucp_worker_h worker)
{
    ucp_unserved_t *unserved = worker->diag.unserved;

    if (unserved != NULL) {
        ucs_list_for_each (link, &unserved->callers) {
            let_go(ucp_caller_at(link));
        }
        free(unserved);
    }
}
