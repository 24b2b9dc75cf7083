/* The reserve of descriptors. */
#include <ucs/sys/spare_fds.h>

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

enum { LIMIT_PER_PLENTY = 4 };

void ucs_spare_fds_init(ucs_spare_fds_t *spares)
{
    for (size_t i = 0; i < UCS_ARRAY_LENGTH(spares->fds); i++) {
        atomic_init(&spares->fds[i], -1);
    }
    ucs_spare_fds_refill(spares);
}

static bool close_one(ucs_spare_fds_t *spares)
{
    for (size_t i = 0; i < UCS_ARRAY_LENGTH(spares->fds); i++) {
        int fd = atomic_exchange(&spares->fds[i], -1);

        if (fd >= 0) {
            close(fd);
            return true;
        }
    }
    return false;
}

void ucs_spare_fds_cleanup(ucs_spare_fds_t *spares)
{
    while (close_one(spares)) {
    }
}

bool ucs_spare_fds_give_way(ucs_spare_fds_t *spares)
{
    return errno == EMFILE && close_one(spares);
}

bool ucs_spare_fds_give_first(ucs_spare_fds_t *spares)
{
    return spares->fds[0] >= 0 && spares->fds[1] >= 0 && ucs_spare_fds_give_way(spares);
}

bool ucs_spare_fds_refill(ucs_spare_fds_t *spares)
{
    for (size_t i = 0; i < UCS_ARRAY_LENGTH(spares->fds); i++) {
        int missing = -1;
        int fd;

        if (spares->fds[i] >= 0) {
            continue;
        }
        fd = open("/", O_PATH | O_CLOEXEC);
        if (fd < 0) {
            return false;
        }
        if (!atomic_compare_exchange_strong(&spares->fds[i], &missing, fd)) {
            close(fd);
        }
    }
    return true;
}

/* The kernel gives out the lowest free number, so a number tells how many are in use. */
bool ucs_fd_is_scarce(int fd)
{
    return fd >= 0 && (size_t)fd >= ucs_rlimit(RLIMIT_NOFILE) / LIMIT_PER_PLENTY;
}
