/* The desk of a meeting point takes the guests' cards, and answers them. One thread uses it. */
#ifndef GROUP_LAUNCH_DESK_H
#define GROUP_LAUNCH_DESK_H

#include <group/launch/roll.h>
#include <group/launch/wire.h>
#include <ucs/sys/sockaddr.h>

typedef struct {
    tw_station_t station;
    ucp_listener_h listener;
    tw_invitation_t invitation;
    tw_roll_t roll;
    ucs_list_t guests;
    int arrived; /* guests that have sent a card, in time or not */
    int leaving; /* guests whose answer is still on its way */
} tw_desk_t;

/* With an address it listens there too, and fills in a port of 0. Close it even after a failure. */
ucs_status_t tw_desk_open(tw_desk_t *desk, const ucp_config_t *config, ucs_sockaddr_t *address,
                          ucs_reason_t *reason);
void tw_desk_close(tw_desk_t *desk);

#endif
