/*
 * Limits on what peers can make a worker hold, beside its budget. They follow from the memory that
 * the process may use. wire.h has the fixed ones, which both ends must know.
 */
#ifndef UCP_CORE_LIMITS_H
#define UCP_CORE_LIMITS_H

#include <ucp/core/ep.h>

/* The memory that a stored envelope takes, with its share of the tables that find it. */
enum { UCP_ENVELOPE_BYTES = 256 };

extern ucs_setting_group_t ucp_limit_settings;

/* The budget must be set up first. */
void ucp_limits_init(ucp_worker_h worker);

/* Whether to make an endpoint for a connection that the program has not asked for. It logs a no. */
bool ucp_limits_admit_peer(ucp_worker_h worker, const char *peer);

/* The same for giving the program one more connection request. */
bool ucp_limits_admit_request(ucp_worker_h worker, const char *client);

/* Whether a message that is over UCP_LONGEST_EAGER may be stored now. */
bool ucp_limits_have_room(ucp_worker_h worker, ucp_service_t service, size_t length);

#endif
