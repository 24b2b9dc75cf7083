/* As much of a client of PyTorch's TCPStore as it takes to pass on a port number. */
#ifndef GROUP_LAUNCH_TORCH_STORE_H
#define GROUP_LAUNCH_TORCH_STORE_H

#include <group/launch/common.h>

/* The first call on a new connection. */
ucs_status_t tw_torch_store_greet(tw_wait_t *wait, int fd);

ucs_status_t tw_torch_store_set(tw_wait_t *wait, int fd, const char *key, uint16_t port);

/* Waits until the key has been set. */
ucs_status_t tw_torch_store_get(tw_wait_t *wait, int fd, const char *key, uint16_t *port);

#endif
