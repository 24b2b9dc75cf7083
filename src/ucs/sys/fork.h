/*
 * A forked child must not keep its parent's sockets open: that would hide the parent's death from
 * peers, and keep its ports taken. The handler for this is registered on first use, and takes no
 * lock, so a fork may come from any thread at any time.
 */
#ifndef UCS_SYS_FORK_H
#define UCS_SYS_FORK_H

#include <ucs/debug/log.h>

/* How many forks lie between the first ucs_fork_watch and this process. */
extern unsigned ucs_fork_depth __attribute__((visibility("hidden")));

ucs_status_t ucs_fork_watch(ucs_reason_t *reason);

/* If this is a socket, a child gets a descriptor that does nothing in its place. */
void ucs_fork_withhold(int fd);

#endif
