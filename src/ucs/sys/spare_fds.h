/*
 * Descriptors that are held in reserve, for work that needs one only for a moment and must go on
 * when the program has used up all the others. Any thread may call.
 */
#ifndef UCS_SYS_SPARE_FDS_H
#define UCS_SYS_SPARE_FDS_H

#include <stdbool.h>

typedef struct {
    _Atomic int fds[2];
} ucs_spare_fds_t;

void ucs_spare_fds_init(ucs_spare_fds_t *spares);
void ucs_spare_fds_cleanup(ucs_spare_fds_t *spares);

/* After a call has failed for lack of descriptors, closes a spare and returns true. */
bool ucs_spare_fds_give_way(ucs_spare_fds_t *spares);

/* The same, but never the last spare: for a descriptor that is of no use without a second one. */
bool ucs_spare_fds_give_first(ucs_spare_fds_t *spares);

/* False if a spare is still missing. */
bool ucs_spare_fds_refill(ucs_spare_fds_t *spares);

/* Whether so many descriptors are in use that this one should be kept only if it must. */
bool ucs_fd_is_scarce(int fd);

#endif
