/* A rank's visit to a meeting point. */
#ifndef GROUP_LAUNCH_VISIT_H
#define GROUP_LAUNCH_VISIT_H

#include <group/launch/common.h>
#include <group/launch/wire.h>
#include <ucs/sys/sockaddr.h>

/* Completes the launch. UCS_ERR_UNREACHABLE: that meeting is over, or out of reach. */
ucs_status_t tw_visit_by_invitation(tw_wait_t *wait, const tw_invitation_t *invitation);

/*
 * The same at rank 0's listener. `*last` is the meeting that gave this process its last verdict.
 * UCS_ERR_NOT_CONNECTED: no newer meeting listens there yet.
 */
ucs_status_t tw_visit_listener(tw_wait_t *wait, const ucs_sockaddr_t *address, uint64_t *last);

#endif
