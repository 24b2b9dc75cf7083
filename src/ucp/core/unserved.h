/* What a server has left undone: clients to accept, and active messages to fetch or to handle. */
#ifndef UCP_CORE_UNSERVED_H
#define UCP_CORE_UNSERVED_H

#include <ucp/core/ep.h>

enum { UCP_KEPT_DROPS = 16 };

/*
 * A request may be accepted on another worker, by another thread, and after its listener's worker
 * has been destroyed. So the request and that worker share this note, and the last to let go of it
 * frees it.
 */
typedef struct {
    ucs_list_t link;
    atomic_bool has_one_owner;
    uint64_t connection;
    double since;
    char peer[sizeof(ucs_sockaddr_text_t)];
} ucp_caller_t;

/* The active messages of one connection and one id that were dropped. */
typedef struct {
    uint64_t connection;
    unsigned id;
    uint64_t count; /* 0 in a free slot */
    double first_at;
    double last_at;
    char peer[sizeof(ucs_sockaddr_text_t)];
} ucp_drop_t;

typedef struct ucp_unserved {
    ucs_list_t callers; /* oldest first */
    size_t caller_count;
    size_t prune_at; /* this many callers */
    ucp_drop_t drops[UCP_KEPT_DROPS];
} ucp_unserved_t;

static inline ucp_caller_t *ucp_caller_at(ucs_list_t *link)
{
    return ucs_container_of(link, ucp_caller_t, link);
}

/* Notes a client whose request goes to the program. Without memory it is NULL, and goes unnoted. */
ucp_caller_t *ucp_caller_note(ucp_worker_h worker, uint64_t connection, const char *peer);

/* Whether that many requests are waiting for the program's answer. */
bool ucp_callers_reach(ucp_worker_h worker, size_t count);

/* Its request has been accepted or rejected. Any thread may say so, with no lock. Takes NULL. */
void ucp_caller_answer(ucp_caller_t *caller);

/* Notes an active message that was dropped because no handler could take it. */
void ucp_note_unhandled(ucp_ep_h ep, unsigned id);

void ucp_unserved_cleanup(ucp_worker_h worker);

#endif
