/* The names that a program has given its tags. Only dumps read them. */
#ifndef UCP_DIAG_TAG_NAMES_H
#define UCP_DIAG_TAG_NAMES_H

#include <ucp/core/worker.h>
#include <ucs/debug/json.h>

/* Adds the member "tag_name", if the tag has a name. */
void ucp_tag_names_print_one(ucs_json_t *json, ucp_worker_h worker, ucp_tag_t tag);

/* A short send is not pending, so only this list can name its message in the receiver's dump. */
void ucp_tag_names_print_latest(ucs_json_t *json, ucp_worker_h worker);

void ucp_tag_names_cleanup(ucp_worker_h worker);

#endif
