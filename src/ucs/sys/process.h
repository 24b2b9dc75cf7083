/* What the kernel tells of this process's limits, and of other processes. */
#ifndef UCS_SYS_PROCESS_H
#define UCS_SYS_PROCESS_H

#include <sys/types.h>
#include <ucs/sys/compiler.h>
#include <ucs/sys/spare_fds.h>

/* The least of the host's memory, the cgroup's limit, `ulimit -v` and `ulimit -d`. */
size_t ucs_memory_allowed(void);

/* Equal for processes that give each other the same ids; 0 if /proc does not say. */
uint64_t ucs_pid_namespace(void);

/* valgrind's memcheck takes what another process writes into this one for uninitialised. */
bool ucs_runs_under_memcheck(void);

bool ucs_process_is_gone(pid_t pid);

/* The rest read /proc, with spare descriptors if they must. */

/* With the id, this tells a process from a later one. 0 if /proc does not say. */
uint64_t ucs_process_start_time(pid_t pid, ucs_spare_fds_t *spares);

/* Whether a signal, a debugger or its cgroup's freezer has stopped the process. */
bool ucs_process_is_stopped(pid_t pid, ucs_spare_fds_t *spares);

/*
 * False only if each thread of the process has just been seen outside process_vm_readv and
 * process_vm_writev. Any call that it makes later reads its arguments anew.
 */
bool ucs_process_may_be_copying(pid_t pid, ucs_spare_fds_t *spares);

#endif
