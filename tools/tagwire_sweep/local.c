/* --local: ranks that are this process's children, and meet by a unique id. */
#include "sweep.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The ranks end with this process. One that fails has said why. */
static _Noreturn void wait_for_ranks(void)
{
    for (int status; wait(&status) > 0;) {
        if (WIFSIGNALED(status)) {
            errx(EXIT_FAILURE, "a rank has died: %s", strsignal(WTERMSIG(status)));
        }
        if (WEXITSTATUS(status) != 0) {
            exit(WEXITSTATUS(status));
        }
    }
    exit(EXIT_SUCCESS);
}

tw_group_t *fork_ranks(int ranks, const tw_group_options_t *options)
{
    pid_t parent = getpid();
    tw_unique_id_t id;
    tw_group_t *group;
    int ends[2];

    signal(SIGCHLD, SIG_DFL); /* if it were ignored, the ranks' statuses would be lost */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) {
        err(EXIT_FAILURE, "cannot make a socket");
    }
    /* Making the id starts a thread, so the forks come first. */
    for (int rank = 0; rank < ranks; rank++) {
        pid_t child = fork();

        if (child < 0) {
            err(EXIT_FAILURE, "cannot start rank %d", rank);
        }
        if (child == 0) {
            if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent ||
                read(ends[0], &id, sizeof(id)) != sizeof(id)) {
                errx(EXIT_FAILURE, "rank %d has lost its parent", rank);
            }
            require(tw_group_from_id(&id, rank, ranks, options, &group));
            return group;
        }
    }
    require(tw_unique_id(options, &id));
    for (int rank = 0; rank < ranks; rank++) {
        if (write(ends[1], &id, sizeof(id)) != sizeof(id)) {
            err(EXIT_FAILURE, "cannot pass the unique id on");
        }
    }
    wait_for_ranks();
}
