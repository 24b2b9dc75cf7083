/* What the launchers share: the list of contacts, and waiting within a launch's time. */
#ifndef GROUP_LAUNCH_COMMON_H
#define GROUP_LAUNCH_COMMON_H

#include <group/launch/launch.h>

#define tw_launch_fail(launch, status, ...) ucs_fail(&(launch)->reason, status, __VA_ARGS__)

/* Rank 0, and then the other neighbors. Returns their number. */
int tw_contacts(int rank, int size, int contacts[TW_MAX_CONTACTS]);

/* Checks the rank and size. With `may_ask` they may be TW_ANY_RANK and 0. */
ucs_status_t tw_launch_check_place(tw_launch_t *launch, bool may_ask);

/* Completes the launch of a group of one. */
ucs_status_t tw_launch_alone(tw_launch_t *launch);

/* Makes dlclose leave this library loaded, for a thread or a session that outlives the call. */
void tw_pin_library(void);

typedef struct {
    tw_launch_t *launch;
    double deadline;
    double asked_at; /* when is_interrupted was last called */
} tw_wait_t;

/* Starts the launch's clock, and clears its failure. */
tw_wait_t tw_wait_begin(tw_launch_t *launch);

/* TW_ERR_TIMED_OUT or TW_ERR_ABORTED once the wait must end. The reason then names `awaited`. */
ucs_status_t tw_wait_check(tw_wait_t *wait, const char *awaited);

/* Sleeps until `fd` has one of these poll events, or the wait must end. */
ucs_status_t tw_wait_for_fd(tw_wait_t *wait, int fd, short events, const char *awaited);

/* Sleeps before a retry: the longer, the longer it is `since` the first try. */
ucs_status_t tw_wait_to_retry(tw_wait_t *wait, double since, const char *awaited);

/* Each moves all of the bytes over a socket. TW_ERR_RANK_FAILED: `peer` has hung up. */
ucs_status_t tw_wait_send(tw_wait_t *wait, int fd, const void *bytes, size_t length,
                          const char *peer);
ucs_status_t tw_wait_receive(tw_wait_t *wait, int fd, void *bytes, size_t length, const char *peer);

#endif
