/* Meeting points: each is a desk with a thread that serves it, and is known by a random number. */
#ifndef GROUP_LAUNCH_MEETING_H
#define GROUP_LAUNCH_MEETING_H

#include <group/launch/common.h>
#include <group/launch/wire.h>
#include <ucs/sys/sockaddr.h>

/* With an address it listens there too, and fills in a port of 0. */
ucs_status_t tw_meeting_start(const tw_group_options_t *options, ucs_sockaddr_t *address,
                              tw_invitation_t *invitation, ucs_reason_t *reason);

/* If this process holds that meeting, waits until its answers would survive the process's exit. */
void tw_meeting_await(uint64_t number, const tw_wait_t *wait);

/* Ends that meeting, if this process still holds it. */
void tw_meeting_stop(uint64_t number);

#endif
