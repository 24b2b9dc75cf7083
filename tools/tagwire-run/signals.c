/*
 * Passes signals on, so that the program gets each one once.
 *
 * Terminals and MPI launchers signal a whole process group, and Slurm each process of a job. The
 * program then has its own copy, and many take a second SIGINT or SIGTERM as an order to skip their
 * cleanup. A signal does not show how it was addressed, so a *witness* stands beside the program:
 * an idle process in the same group. What has reached the witness too is not passed on.
 */
#include "run.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A sender that goes through the processes one by one may come to the witness after us. */
static const struct timespec witness_patience = {.tv_nsec = 50000000};

typedef struct {
    pid_t pid; /* -1 if it could not be started, and then every signal is passed on */
    int socket;
} witness_t;

static sigset_t set_of(int number)
{
    sigset_t one;

    sigemptyset(&one);
    sigaddset(&one, number);
    return one;
}

/* For each signal that it is sent a copy of, says whether that sender has signalled it too. */
static _Noreturn void serve_as_witness(int socket, char **arguments)
{
    siginfo_t asked, own;

    /* Whoever signals tagwire-run by name must miss the witness. */
    prctl(PR_SET_NAME, "witness");
    for (; *arguments != NULL; arguments++) {
        memset(*arguments, 0, strlen(*arguments));
    }
    while (read(socket, &asked, sizeof(asked)) == sizeof(asked)) {
        sigset_t one = set_of(asked.si_signo);
        bool has_it = sigtimedwait(&one, &own, &witness_patience) > 0 && own.si_pid == asked.si_pid;

        send(socket, &has_it, sizeof(has_it), MSG_NOSIGNAL);
    }
    _exit(0);
}

static witness_t start_witness(char **arguments)
{
    int ends[2];
    pid_t pid;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) {
        return (witness_t){-1, -1};
    }
    pid = fork();
    if (pid == 0) {
        close(ends[0]);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        serve_as_witness(ends[1], arguments);
    }
    close(ends[1]);
    return (witness_t){pid, ends[0]};
}

static bool is_pending(int number)
{
    sigset_t pending;

    return sigpending(&pending) == 0 && sigismember(&pending, number);
}

static bool has_reached(witness_t witness, const siginfo_t *info)
{
    bool has_it = false;

    if (witness.pid < 0) {
        return false;
    }
    /* The group may have been stopped, and only this process continued. */
    if (info->si_signo == SIGCONT || is_pending(SIGCONT)) {
        kill(witness.pid, SIGCONT);
    }
    return send(witness.socket, info, sizeof(*info), MSG_NOSIGNAL) > 0 &&
           read(witness.socket, &has_it, sizeof(has_it)) > 0 && has_it;
}

/* What the program sends to its parent is meant for ours, which is 0 from inside a container. */
static void pass_on(pid_t child, const siginfo_t *info)
{
    pid_t target = info->si_pid == child ? getppid() : child;

    if (target > 0 && info->si_code == SI_QUEUE) {
        sigqueue(target, info->si_signo, info->si_value);
    } else if (target > 0) {
        kill(target, info->si_signo);
    }
}

/* Lets a blocked signal have its effect on this process. */
static void suffer(int number)
{
    sigset_t one = set_of(number);

    raise(number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

int pass_signals_until_end(pid_t child, char **own_arguments)
{
    witness_t witness;
    sigset_t all;
    int status;

    /* The other end of a pipe must see the program close it. */
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    witness = start_witness(own_arguments);
    sigfillset(&all);
    while (waitpid(child, &status, WNOHANG) != child) {
        siginfo_t info;
        int number = sigwaitinfo(&all, &info);

        if (number < 0 || number == SIGCHLD) {
            continue;
        }
        if (!has_reached(witness, &info)) {
            pass_on(child, &info);
        } else if (getpgid(child) == child) {
            killpg(child, number); /* it has made a group of its own, as timeout(1) does */
        } else if (number == SIGCONT) {
            kill(child, number); /* we may have passed on a stop since the group was continued */
        }
        /* Job control must stop this process too, or the shell would go on waiting. */
        if ((number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) && !is_pending(SIGCONT)) {
            suffer(number);
        }
    }
    if (witness.pid > 0) {
        kill(witness.pid, SIGKILL);
        waitpid(witness.pid, NULL, 0);
    }
    return status;
}

int die_of(int number)
{
    prctl(PR_SET_DUMPABLE, 0); /* our core file would replace the program's */
    signal(number, SIG_DFL);
    suffer(number);
    return SIGNALLED + number;
}
