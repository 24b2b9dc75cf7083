/* Reading limits and other processes' states from /proc and the cgroup files. */
#include <ucs/sys/process.h>

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

/* A limit may be set on any ancestor. In a container only the last of them may be visible. */
static size_t cgroup_limit(const char *mount, char *group, const char *file)
{
    size_t least = SIZE_MAX;
    char path[PATH_MAX];

    for (char *end = strchr(group, '\0'); end != NULL; end = strrchr(group, '/')) {
        size_t limit;

        *end = '\0';
        snprintf(path, sizeof(path), "%s%s/%s", mount, group, file);
        limit = strtoull(ucs_read_short_file(path).text, NULL, 10); /* 0 for "max" */
        least = limit > 0 ? ucs_min(least, limit) : least;
    }
    return least;
}

/* Each line is ID:CONTROLLERS:GROUP. Version 2 of cgroups names no controller. */
static size_t least_cgroup_limit(void)
{
    FILE *groups = fopen("/proc/self/cgroup", "re");
    size_t least = SIZE_MAX;
    char line[PATH_MAX / 2];

    while (groups != NULL && fgets(line, sizeof(line), groups) != NULL) {
        char *old = strstr(line, ":memory:/");

        line[strcspn(line, "\n")] = '\0';
        if (old != NULL) {
            least = ucs_min(least, cgroup_limit("/sys/fs/cgroup/memory", strchr(old, '/'),
                                                "memory.limit_in_bytes"));
        } else if (strncmp(line, "0::/", strlen("0::/")) == 0) {
            least = ucs_min(least, cgroup_limit("/sys/fs/cgroup", strchr(line, '/'), "memory.max"));
        }
    }
    if (groups != NULL) {
        fclose(groups);
    }
    return least;
}

size_t ucs_memory_allowed(void)
{
    size_t least = ucs_min((size_t)sysconf(_SC_PHYS_PAGES) * ucs_page_size(), least_cgroup_limit());

    return ucs_min(least, ucs_min(ucs_rlimit(RLIMIT_AS), ucs_rlimit(RLIMIT_DATA)));
}

/* A /proc that was mounted for another namespace has other processes under the same ids. */
static bool proc_is_ours(void)
{
    char id[16] = "";

    return readlink("/proc/self", id, sizeof(id) - 1) > 0 && strtol(id, NULL, 10) == getpid();
}

uint64_t ucs_pid_namespace(void)
{
    struct stat namespace;

    return proc_is_ours() && stat("/proc/thread-self/ns/pid", &namespace) == 0 ? namespace.st_ino
                                                                               : 0;
}

bool ucs_runs_under_memcheck(void)
{
    const char *preloaded = getenv("LD_PRELOAD");

    return preloaded != NULL && strstr(preloaded, "vgpreload_memcheck") != NULL;
}

bool ucs_process_is_gone(pid_t pid)
{
    return kill(pid, 0) != 0 && errno == ESRCH;
}

typedef struct {
    pid_t pid;
    long id;
    ucs_spare_fds_t *spares;
} thread_t;

static ucs_short_text_t read_of(thread_t thread, const char *file)
{
    ucs_short_text_t text;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/task/%ld/%s", thread.pid, thread.id, file);
    do {
        errno = 0;
        text = ucs_read_short_file(path);
    } while (ucs_spare_fds_give_way(thread.spares));
    return text;
}

/* By its number in proc(5). The second field is a name in brackets, which may hold anything. */
static const char *stat_field(const ucs_short_text_t *stat, int number)
{
    const char *before = strrchr(stat->text, ')');

    for (int field = 2; before != NULL && field < number; field++) {
        before = strchr(before + 1, ' ');
    }
    return before != NULL ? before + 1 : "";
}

uint64_t ucs_process_start_time(pid_t pid, ucs_spare_fds_t *spares)
{
    enum { START_TIME = 22 };
    ucs_short_text_t stat = read_of((thread_t){pid, pid, spares}, "stat");

    ucs_spare_fds_refill(spares);
    return strtoull(stat_field(&stat, START_TIME), NULL, 10);
}

/* True too if the thread has ended. A thread never stops inside a single copy. */
static bool is_stopped(thread_t thread)
{
    enum { STATE = 3 };
    ucs_short_text_t text = read_of(thread, "stat");
    char state = *stat_field(&text, STATE);

    if (state != 'S' && state != 'D') {
        return state != '\0' && strchr("TtZX", state) != NULL;
    }
    text = read_of(thread, "wchan");
    return strstr(text.text, "freezer") != NULL || strstr(text.text, "refrigerator") != NULL;
}

static bool is_outside_copy(thread_t thread)
{
    ucs_short_text_t text = read_of(thread, "syscall"); /* its number, or "running" */
    char *end;
    long call = strtol(text.text, &end, 10);

    return (end != text.text && call != SYS_process_vm_writev && call != SYS_process_vm_readv) ||
           is_stopped(thread);
}

/* Whether `holds` is true of every thread of the process. False too if /proc does not say. */
static bool holds_for_each_thread(pid_t pid, ucs_spare_fds_t *spares, bool (*holds)(thread_t))
{
    bool is_true = true;
    char path[32];
    DIR *threads;

    if (pid == 0 || !proc_is_ours()) {
        return false;
    }
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    do {
        threads = opendir(path);
    } while (threads == NULL && ucs_spare_fds_give_way(spares));
    for (const struct dirent *entry; threads != NULL && is_true && (entry = readdir(threads));) {
        is_true = entry->d_name[0] == '.' ||
                  holds((thread_t){pid, strtol(entry->d_name, NULL, 10), spares});
    }
    is_true &= threads != NULL;
    if (threads != NULL) {
        closedir(threads);
    }
    ucs_spare_fds_refill(spares);
    return is_true;
}

bool ucs_process_is_stopped(pid_t pid, ucs_spare_fds_t *spares)
{
    return holds_for_each_thread(pid, spares, is_stopped);
}

bool ucs_process_may_be_copying(pid_t pid, ucs_spare_fds_t *spares)
{
    return !holds_for_each_thread(pid, spares, is_outside_copy) &&
           (pid == 0 || !ucs_process_is_gone(pid));
}
