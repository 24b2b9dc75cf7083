/* Runs a program on Tagwire, and says so if it ends without having used the library. */
#include "run.h"

#include <err.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucs/sys/run_mark.h>
#include <unistd.h>

#define USAGE                                    \
    "Usage: tagwire-run PROGRAM [ARGUMENT]...\n" \
    "Runs a program that was built for OpenUCX, and its children, on Tagwire.\n"

/* A batch job may inherit a TMPDIR that its host lacks. */
static void make_mark(char mark[PATH_MAX])
{
    const char *folders[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};

    for (size_t i = 0; i < sizeof(folders) / sizeof(*folders); i++) {
        if (folders[i] != NULL && folders[i][0] == '/' &&
            snprintf(mark, PATH_MAX, "%s/tagwire-run.XXXXXX", folders[i]) < PATH_MAX &&
            mkdtemp(mark) != NULL) {
            return;
        }
    }
    err(OWN_FAILURE, "cannot make a folder in $TMPDIR, /tmp or /dev/shm");
}

/* Blocks every signal here. The program inherits the mask and the actions that we were given. */
static pid_t start(char **command, const char *mark)
{
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid();
    sigset_t all, inherited;
    pid_t child;
    int error;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &inherited);
    child = fork();
    if (child > 0) {
        return child;
    }
    if (child == 0) {
        /* SIGKILL cannot be passed on, so the kernel does that. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) {
            _exit(OWN_FAILURE);
        }
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &inherited, NULL);
        set_variable(UCS_RUN_MARK, mark);
        execvp(command[0], command);
    }
    error = errno;
    rmdir(mark);
    errx(error == ENOENT ? NOT_FOUND : CANNOT_RUN, "cannot run %s: %s", command[0],
         strerror(error));
}

int main(int argc, char **argv)
{
    char **command = argv + 1;
    char mark[PATH_MAX];
    int status;

    if (argc > 1 && (strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "--help") == 0)) {
        fputs(USAGE, stdout);
        return 0;
    }
    if (argc > 1 && strcmp(argv[1], "--") == 0) {
        command++;
    } else if (argc > 1 && argv[1][0] == '-') {
        errx(OWN_FAILURE, "there is no option %s; see tagwire-run --help", argv[1]);
    }
    if (argc < 2 || *command == NULL) {
        fputs(USAGE, stderr);
        return OWN_FAILURE;
    }
    prepare_environment();
    make_mark(mark);
    status = pass_signals_until_end(start(command, mark), argv);
    if (rmdir(mark) == 0) {
        warnx("%s ended without having used Tagwire on this host", command[0]);
    } else {
        ucs_run_mark_remove(); /* that of a tagwire-run around this one */
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : die_of(WTERMSIG(status));
}
