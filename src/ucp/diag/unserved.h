/* What a server has left undone: clients to accept, and active messages to fetch or to handle. */
#ifndef UCP_DIAG_UNSERVED_H
#define UCP_DIAG_UNSERVED_H

#include <ucp/core/ep.h>
#include <ucs/debug/json.h>

typedef struct ucp_caller ucp_caller_t;

/* Notes a client whose request goes to the program. Without memory it is NULL, and goes unnoted. */
ucp_caller_t *ucp_caller_note(ucp_worker_h worker, uint64_t connection, const char *peer);

/* Its request has been accepted or rejected. Any thread may say so, with no lock. Takes NULL. */
void ucp_caller_answer(ucp_caller_t *caller);

/* Notes an active message that was dropped because no handler could take it. */
void ucp_note_unhandled(ucp_ep_h ep, unsigned id);

/* Adds the members "unaccepted", "unfetched" and "unhandled" to a worker's dump. */
void ucp_unserved_print(ucs_json_t *json, ucp_worker_h worker);

void ucp_unserved_cleanup(ucp_worker_h worker);

#endif
