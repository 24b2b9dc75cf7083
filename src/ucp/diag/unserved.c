#include <ucp/diag/unserved.h>

#include <stdlib.h>
#include <string.h>
#include <ucp/diag/dump.h>
#include <ucp/proto/stored.h>
#include <ucs/sys/sys.h>

enum { KEPT_DROPS = 16 };

/*
 * A request may be accepted on another worker, by another thread, and after its listener's worker
 * has been destroyed. So the request and that worker share this note, and the last to let go of it
 * frees it.
 */
struct ucp_caller {
    ucs_list_t link;
    atomic_bool has_one_owner;
    uint64_t connection;
    double since;
    char peer[sizeof(ucs_sockaddr_text_t)];
};

/* The active messages of one connection and one id that were dropped. */
typedef struct {
    uint64_t connection;
    unsigned id;
    uint64_t count; /* 0 in a free slot */
    double first_at;
    double last_at;
    char peer[sizeof(ucs_sockaddr_text_t)];
} drop_t;

typedef struct ucp_unserved {
    ucs_list_t callers; /* oldest first */
    size_t caller_count;
    size_t prune_at; /* this many callers */
    drop_t drops[KEPT_DROPS];
} unserved_t;

/* NULL if out of memory. */
static unserved_t *unserved_of(ucp_worker_h worker)
{
    ucp_diag_t *diag = &worker->diag;

    if (diag->unserved == NULL && (diag->unserved = calloc(1, sizeof(unserved_t))) != NULL) {
        ucs_list_init(&diag->unserved->callers);
    }
    return diag->unserved;
}

static ucp_caller_t *caller_at(ucs_list_t *link)
{
    return ucs_container_of(link, ucp_caller_t, link);
}

static void let_go(ucp_caller_t *caller)
{
    if (atomic_exchange(&caller->has_one_owner, true)) {
        free(caller);
    }
}

static void prune_answered(unserved_t *unserved)
{
    ucs_list_for_each (link, &unserved->callers) {
        if (atomic_load(&caller_at(link)->has_one_owner)) {
            ucs_list_remove(link);
            free(caller_at(link));
            unserved->caller_count--;
        }
    }
    unserved->prune_at = 2 * unserved->caller_count;
}

ucp_caller_t *ucp_caller_note(ucp_worker_h worker, uint64_t connection, const char *peer)
{
    unserved_t *unserved = unserved_of(worker);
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

void ucp_caller_answer(ucp_caller_t *caller)
{
    if (caller != NULL) {
        let_go(caller);
    }
}

/* The slot that counts such messages already, or else the one that has gone unused for longest. */
static drop_t *slot_for(unserved_t *unserved, ucp_ep_h ep, unsigned id)
{
    drop_t *stalest = unserved->drops;

    for (drop_t *drop = unserved->drops; drop < unserved->drops + KEPT_DROPS; drop++) {
        if (drop->count > 0 && drop->connection == ep->connection && drop->id == id) {
            return drop;
        }
        stalest = drop->last_at < stalest->last_at ? drop : stalest;
    }
    *stalest = (drop_t){.connection = ep->connection, .id = id, .first_at = ucs_now()};
    snprintf(stalest->peer, sizeof(stalest->peer), "%s", ep->peer);
    return stalest;
}

void ucp_note_unhandled(ucp_ep_h ep, unsigned id)
{
    unserved_t *unserved = unserved_of(ep->worker);

    if (unserved != NULL) {
        drop_t *drop = slot_for(unserved, ep, id);

        drop->count++;
        drop->last_at = ucs_now();
    }
}

static void print_unaccepted(ucs_json_t *json, ucp_worker_h worker)
{
    unserved_t *unserved = worker->diag.unserved;
    size_t listed = 0;

    ucs_json_open(json, "unaccepted", '[');
    if (unserved != NULL) {
        ucs_list_for_each (link, &unserved->callers) {
            if (atomic_load(&caller_at(link)->has_one_owner)) {
                continue;
            }
            if (listed++ == UCP_DUMP_LONGEST_LIST) {
                break;
            }
            ucs_json_open(json, NULL, '{');
            ucs_json_hex(json, "connection", caller_at(link)->connection);
            ucs_json_text(json, "peer", caller_at(link)->peer);
            ucp_dump_age(json, worker, caller_at(link)->since);
            ucs_json_close(json, '}');
        }
    }
    ucs_json_close(json, ']');
}

static void print_unfetched(ucs_json_t *json, ucp_worker_h worker)
{
    size_t listed = 0;

    ucs_json_open(json, "unfetched", '[');
    ucs_list_for_each (link, &worker->kept_active) {
        const ucp_stored_t *stored = ucp_stored_at(link);

        if (stored->status != UCS_OK || stored->is_spent) {
            continue; /* it is still arriving, or the program has asked for its data */
        }
        if (listed++ == UCP_DUMP_LONGEST_LIST) {
            break;
        }
        ucs_json_open(json, NULL, '{');
        ucs_json_hex(json, "connection", stored->ep->connection);
        ucs_json_count(json, "id", ((ucp_key_t){stored->entry.key}).am.id);
        ucs_json_count(json, "size", stored->length);
        ucp_dump_age(json, worker, stored->since);
        ucs_json_flag(json, "sender_waits", stored->is_announced);
        ucs_json_close(json, '}');
    }
    ucs_json_close(json, ']');
}

static void print_unhandled(ucs_json_t *json, ucp_worker_h worker)
{
    const unserved_t *unserved = worker->diag.unserved;

    ucs_json_open(json, "unhandled", '[');
    for (size_t i = 0; unserved != NULL && i < KEPT_DROPS && unserved->drops[i].count > 0; i++) {
        const drop_t *drop = &unserved->drops[i];

        ucs_json_open(json, NULL, '{');
        ucs_json_hex(json, "connection", drop->connection);
        ucs_json_text(json, "peer", drop->peer);
        ucs_json_count(json, "id", drop->id);
        ucs_json_count(json, "count", drop->count);
        ucs_json_seconds(json, "age", worker->diag.now - drop->last_at);
        ucs_json_seconds(json, "first_age", worker->diag.now - drop->first_at);
        ucs_json_close(json, '}');
    }
    ucs_json_close(json, ']');
}

void ucp_unserved_print(ucs_json_t *json, ucp_worker_h worker)
{
    print_unaccepted(json, worker);
    print_unfetched(json, worker);
    print_unhandled(json, worker);
}

void ucp_unserved_cleanup(ucp_worker_h worker)
{
    unserved_t *unserved = worker->diag.unserved;

    if (unserved != NULL) {
        ucs_list_for_each (link, &unserved->callers) {
            let_go(caller_at(link));
        }
        free(unserved);
    }
}
