/*
 * Slurm answers only the first init on a PMI connection, so an MPI that starts after a group would
 * wait for ever. The relay is a thread between the process and Slurm. It answers later inits
 * itself, and passes on everything else.
 */
#ifndef GROUP_LAUNCH_PMI_RELAY_H
#define GROUP_LAUNCH_PMI_RELAY_H

#include <ucs/type/reason.h>

/* `fd` has had its init, and leads to the relay from then on. That ends when either side hangs up.
 */
ucs_status_t tw_pmi_relay_start(int fd, ucs_reason_t *reason);

#endif
