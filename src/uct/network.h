/* The settings that the network transports share. */
#ifndef UCT_NETWORK_H
#define UCT_NETWORK_H

#include <ucs/config/config.h>

extern const ucs_setting_t uct_net_devices, uct_connect_timeout, uct_keepalive_interval;

enum { UCT_NOT_LISTED = -1, UCT_KEEPALIVE_PROBES = 3 };

/*
 * The position of the first pattern that matches the name, or its other spelling if that is not
 * NULL; 0 for a name that an excluding list spares.
 */
int uct_position_in(const char *patterns, const char *name, const char *other);

/* Logs each plain name in UCX_NET_DEVICES that no device or port has. */
void uct_report_absent_devices(const ucs_config_t *config);

#endif
