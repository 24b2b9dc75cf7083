/*
 * Runs a program on Tagwire. Preloading libucp beats the loader's path, an RPATH and a wheel's
 * renamed copy alike, and leaves OpenUCX's libucs to the clients that use its internals.
 */
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucs/sys/run_mark.h>
#include <unistd.h>

#define LIBRARY "libucp.so.0"
#define USAGE                                    \
    "Usage: tagwire-run PROGRAM [ARGUMENT]...\n" \
    "Runs a program that was built for OpenUCX, and its children, on Tagwire.\n"

/* As in env(1). */
enum { OWN_FAILURE = 125, CANNOT_RUN = 126, NOT_FOUND = 127, SIGNALLED = 128 };

static const char *const mpi_settings[][2] = {
    {"OMPI_MCA_pml", "ucx"},
    {"OMPI_MCA_osc", "sm,ucx"}, /* only sm has MPI_Win_allocate_shared */
    {"OMPI_MCA_spml", "ucx"},
    {"OMPI_MCA_btl", "self"},
    {"OMPI_MCA_opal_common_ucx_tls", "any"},
    {"OMPI_MCA_opal_common_ucx_devices", "any"},
    {"MPIR_CVAR_CH4_NETMOD", "ucx"},
    {"MPIR_CVAR_NOLOCAL", "1"},
};

static char *joined(const char *first, const char *separator, const char *second)
{
    char *text;

    if (asprintf(&text, "%s%s%s", first, separator, second) < 0) {
        err(OWN_FAILURE, "cannot prepare the environment");
    }
    return text;
}

static void set(const char *name, const char *value, bool replaces)
{
    if (setenv(name, value, replaces) != 0) {
        err(OWN_FAILURE, "cannot set %s", name);
    }
}

/* The Python package has the library beside this program. */
static const char *find_library(void)
{
    static char path[PATH_MAX + sizeof(LIBRARY)];

    if (realpath("/proc/self/exe", path) != NULL) {
        memcpy(strrchr(path, '/') + 1, LIBRARY, sizeof(LIBRARY));
        if (access(path, F_OK) == 0) {
            return path;
        }
    }
    return LIBRARY_FOLDER "/" LIBRARY;
}

static void preload(const char *library)
{
    const char *others = getenv("LD_PRELOAD");
    char *list;

    if (access(library, R_OK) != 0) {
        err(OWN_FAILURE, "cannot read %s", library);
    }
    if (strpbrk(library, " :") != NULL) {
        errx(OWN_FAILURE, "cannot preload '%s': LD_PRELOAD allows no space or colon in a path",
             library);
    }
    /* Ours goes last, because a sanitizer's run-time must come first. */
    list = others != NULL ? joined(others, ":", library) : joined("", "", library);
    set("LD_PRELOAD", list, true);
    free(list);
}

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

/* A terminal sends these to the whole foreground group, so the child has its own already. */
static bool is_from_terminal(const siginfo_t *info)
{
    return info->si_code == SI_KERNEL &&
           (info->si_signo == SIGINT || info->si_signo == SIGQUIT || info->si_signo == SIGWINCH);
}

static int pass_signals_until_end(pid_t child, const sigset_t *signals)
{
    int status;

    while (waitpid(child, &status, WNOHANG) != child) {
        siginfo_t info;

        if (sigwaitinfo(signals, &info) > 0 && info.si_signo != SIGCHLD &&
            !is_from_terminal(&info)) {
            kill(child, info.si_signo);
        }
    }
    return status;
}

/* Returns the program's wait status. It inherits the signal mask and actions that we were given. */
static int run(char **command, const char *mark)
{
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid();
    sigset_t signals, inherited;
    pid_t child;

    /* Job control must stop this process too, or the shell would go on waiting. */
    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    sigprocmask(SIG_BLOCK, &signals, &inherited);
    child = fork();
    if (child > 0) {
        return pass_signals_until_end(child, &signals);
    }
    if (child == 0) {
        /* SIGKILL cannot be passed on, so the kernel does that. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) {
            _exit(OWN_FAILURE);
        }
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &inherited, NULL);
        set(UCS_RUN_MARK, mark, true);
        execvp(command[0], command);
    }
    int error = errno;

    rmdir(mark);
    errx(error == ENOENT ? NOT_FOUND : CANNOT_RUN, "cannot run %s: %s", command[0],
         strerror(error));
}

static int die_of(int number)
{
    sigset_t one;

    prctl(PR_SET_DUMPABLE, 0); /* our core file would replace the program's */
    signal(number, SIG_DFL);
    sigemptyset(&one);
    sigaddset(&one, number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    raise(number);
    return SIGNALLED + number;
}

int main(int argc, char **argv)
{
    char **command = argv + 1 + (argc > 1 && strcmp(argv[1], "--") == 0);
    char mark[PATH_MAX];
    int status;

    if (argc > 1 && (strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "--help") == 0)) {
        fputs(USAGE, stdout);
        return 0;
    }
    if (argc < 2 || *command == NULL || (command == argv + 1 && argv[1][0] == '-')) {
        fputs(USAGE, stderr);
        return OWN_FAILURE;
    }
    preload(find_library());
    for (size_t i = 0; i < sizeof(mpi_settings) / sizeof(*mpi_settings); i++) {
        set(mpi_settings[i][0], mpi_settings[i][1], false);
    }
    make_mark(mark);
    status = run(command, mark);
    if (rmdir(mark) == 0) {
        warnx("%s ended without having used Tagwire on this host", command[0]);
    } else {
        ucs_run_mark_remove(); /* that of a tagwire-run around this one */
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : die_of(WTERMSIG(status));
}
