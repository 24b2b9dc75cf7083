/* The ways to launch that the environment chooses between. Each completes the launch. */
#ifndef GROUP_LAUNCH_WAYS_H
#define GROUP_LAUNCH_WAYS_H

#include <group/launch/common.h>

/* It finds the rank and size itself. */
ucs_status_t tw_launch_by_pmix(tw_wait_t *wait);

/* For these the launch has its rank, and a size of at least 2. */
ucs_status_t tw_launch_by_pmi(tw_wait_t *wait, int fd);

typedef struct {
    const char *host;
    int port;
    bool is_all_local; /* every rank is on this host */
    bool has_store;    /* the port is that of torchrun's store */
} tw_master_t;

ucs_status_t tw_launch_by_master(tw_wait_t *wait, const tw_master_t *master);

#endif
