/* A benchmark's processes: where they run, what they share, and that they all end together. */
#include "bench.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_CHILDREN = 2 };

static pid_t children[MOST_CHILDREN];
static size_t child_count;

void pin(const char *cpu)
{
    size_t number = parse_count(cpu, 0, CPU_SETSIZE - 1);
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(number, &set);
    if (sched_setaffinity(0, sizeof(set), &set) != 0) {
        err(1, "cannot run on CPU %s", cpu);
    }
}

void *allocate_shared(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED) {
        err(1, "cannot map %zu bytes", size);
    }
    return memory;
}

static void on_child_ended(int signal)
{
    static const char message[] = "a child process has ended early\n";

    (void)signal;
    (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
    _exit(1);
}

pid_t start_child(void)
{
    pid_t parent = getpid();
    pid_t child;

    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = on_child_ended, .sa_flags = SA_NOCLDSTOP},
              NULL);
    if (child_count == MOST_CHILDREN || (child = fork()) < 0) {
        errx(1, "cannot start a process");
    }
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) {
        _exit(1);
    }
    children[child_count++] = child;
    return child;
}

/* Nothing is closed first: an orderly end for a thousand workers takes longer than the run. */
void end_with_children(void)
{
    signal(SIGCHLD, SIG_DFL);
    for (size_t i = 0; i < child_count; i++) {
        kill(children[i], SIGKILL);
        waitpid(children[i], NULL, 0);
    }
    _exit(fflush(stdout) != 0);
}
