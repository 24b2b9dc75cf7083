/* The part of a dump that shows what a server has left undone. */
#include <ucp/diag/dump.h>

#include <ucp/core/message.h>
#include <ucp/core/unserved.h>

static void print_unaccepted(ucs_json_t *json, ucp_worker_h worker)
{
    ucp_unserved_t *unserved = worker->diag.unserved;
    size_t listed = 0;

    ucs_json_open(json, "unaccepted", '[');
    if (unserved != NULL) {
        ucs_list_for_each (link, &unserved->callers) {
            if (atomic_load(&ucp_caller_at(link)->has_one_owner)) {
                continue;
            }
            if (listed++ == UCP_DUMP_LONGEST_LIST) {
                break;
            }
            ucs_json_open(json, NULL, '{');
            ucs_json_hex(json, "connection", ucp_caller_at(link)->connection);
            ucs_json_text(json, "peer", ucp_caller_at(link)->peer);
            ucp_dump_age(json, worker, ucp_caller_at(link)->since);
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
    const ucp_unserved_t *unserved = worker->diag.unserved;

    ucs_json_open(json, "unhandled", '[');
    for (size_t i = 0; unserved != NULL && i < UCP_KEPT_DROPS && unserved->drops[i].count > 0;
         i++) {
        const ucp_drop_t *drop = &unserved->drops[i];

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
