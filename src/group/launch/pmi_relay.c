#include <group/launch/pmi_relay.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/thread.h>
#include <unistd.h>

#define INIT "cmd=init "
#define RESPONSE(code) "cmd=response_to_init rc=" code " pmi_version=1 pmi_subversion=1\n"

enum { PROCESS, LAUNCHER, CHUNK_BYTES = 4096 };

/* A process has one PMI connection. */
static int sides[2] = {-1, -1};

/* The thread takes no signals, and both sockets block. */
static bool send_whole(int side, const char *bytes, size_t length)
{
    return send(sides[side], bytes, length, MSG_NOSIGNAL) == (ssize_t)length;
}

static const char *response_to(const char *init)
{
    if (strstr(init, " pmi_version=1 ") != NULL) {
        return RESPONSE("0");
    }
    ucs_error("this program's MPI needs PMI-2, but a group has begun PMI-1, and Slurm allows only "
              "one of them; use srun --mpi=pmix, or start the group by tw_group_from_exchange");
    return RESPONSE("-1");
}

/* A client writes each request whole, once the last has been answered. False at the end. */
static bool pass_on(int side)
{
    char chunk[CHUNK_BYTES + 1];
    ssize_t length = recv(sides[side], chunk, CHUNK_BYTES, 0);

    if (length <= 0) {
        return length < 0 && errno == EINTR;
    }
    chunk[length] = '\0';
    if (side == PROCESS && strncmp(chunk, INIT, strlen(INIT)) == 0) {
        const char *response = response_to(chunk);

        return send_whole(PROCESS, response, strlen(response));
    }
    return send_whole(!side, chunk, (size_t)length);
}

static void close_sides(void)
{
    ucs_close(&sides[PROCESS]);
    ucs_close(&sides[LAUNCHER]);
}

static void *relay(void *unused)
{
    struct pollfd inputs[] = {{sides[PROCESS], POLLIN, 0}, {sides[LAUNCHER], POLLIN, 0}};
    bool is_open = true;

    while (is_open) {
        if (poll(inputs, UCS_ARRAY_LENGTH(inputs), -1) > 0) {
            is_open = pass_on(inputs[PROCESS].revents != 0 ? PROCESS : LAUNCHER);
        }
    }
    close_sides();
    return unused;
}

ucs_status_t tw_pmi_relay_start(int fd, ucs_reason_t *reason)
{
    int flags = (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0;
    int pair[2] = {-1, -1};
    ucs_status_t status = UCS_OK;
    pthread_t thread;
    bool has_sides = (sides[LAUNCHER] = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0 &&
                     socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0;

    sides[PROCESS] = pair[0];
    if (!has_sides || !ucs_thread_start(&thread, "tw-pmi", relay, NULL)) {
        status = ucs_fail_errno(reason, "starting the relay to Slurm's PMI");
        close_sides();
    } else {
        pthread_detach(thread);
        if (dup3(pair[1], fd, flags) < 0) {
            status = ucs_fail_errno(reason, "redirecting PMI_FD");
        }
    }
    ucs_close(&pair[1]);
    return status;
}
