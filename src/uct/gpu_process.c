/* Which process owns a share, and whether its region is still there. */
#include <uct/gpu.h>

#include <errno.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

uct_process_t uct_this_process(void)
{
    struct stat pids = {0};

    stat("/proc/self/ns/pid", &pids);
    return (uct_process_t){ucs_boot_id(), (uint32_t)pids.st_ino, getpid()};
}

bool uct_stamp_has_lapsed(const uct_process_t *self, const uct_process_t *owner, uct_stamp_t stamp)
{
    uint64_t word = 0;
    struct iovec here = {&word, sizeof(word)};
    struct iovec there = {(void *)(uintptr_t)stamp.address, sizeof(word)};

    if (owner->host != self->host || owner->pid_namespace != self->pid_namespace) {
        return false;
    }
    return process_vm_readv(owner->pid, &here, 1, &there, 1, 0) >= 0
               ? word != stamp.value
               : errno == ESRCH || errno == EFAULT;
}
