/* As much of a client of PyTorch's TCPStore as it takes to pass on a port number. */
#ifndef GROUP_LAUNCH_TORCH_STORE_H
#define GROUP_LAUNCH_TORCH_STORE_H

#include <group/launch/common.h>

/* Each takes a new connection to the store. Reading waits until the key has been set. */
ucs_status_t tw_torch_store_publish(tw_wait_t *wait, int fd, const char *key, uint16_t port);
ucs_status_t tw_torch_store_read(tw_wait_t *wait, int fd, const char *key, uint16_t *port);

#endif
