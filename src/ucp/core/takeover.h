/* The thread that makes progress on a worker while its program does not. */
#ifndef UCP_CORE_TAKEOVER_H
#define UCP_CORE_TAKEOVER_H

#include <ucp/api/ucp.h>

/* Ends the worker's thread, if it has one. The worker must not be locked. */
void ucp_takeover_stop(ucp_worker_h worker);

/* For how long the thread has stood in with no progress call from the program; 0 if it is not. */
double ucp_takeover_seconds(ucp_worker_h worker);

#endif
