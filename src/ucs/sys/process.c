#include <ucs/sys/process.h>

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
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
    static const int resources[] = {RLIMIT_AS, RLIMIT_DATA};
    size_t least = ucs_min((size_t)sysconf(_SC_PHYS_PAGES) * ucs_page_size(), least_cgroup_limit());
    struct rlimit limit;

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(resources); i++) {
        if (getrlimit(resources[i], &limit) == 0) {
            least = ucs_min(least, limit.rlim_cur);
        }
    }
    return least;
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

static ucs_short_text_t read_of_thread(pid_t pid, long thread, const char *file)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/task/%ld/%s", pid, thread, file);
    return ucs_read_short_file(path);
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

uint64_t ucs_process_start_time(pid_t pid)
{
    enum { START_TIME = 22 };
    ucs_short_text_t stat = read_of_thread(pid, pid, "stat");

    return strtoull(stat_field(&stat, START_TIME), NULL, 10);
}

bool ucs_process_is_gone(pid_t pid)
{
    return kill(pid, 0) != 0 && errno == ESRCH;
}

/* A thread stops or freezes only on its way into or out of that call, never in the middle. */
static bool thread_may_be_writing(pid_t pid, long thread)
{
    enum { STATE = 3 };
    ucs_short_text_t text = read_of_thread(pid, thread, "stat");
    char state = *stat_field(&text, STATE);
    char *end;
    long call;

    if (state == '\0' || strchr("TtZX", state) != NULL) {
        return state == '\0';
    }
    text = read_of_thread(pid, thread, "syscall"); /* its number, or "running" */
    call = strtol(text.text, &end, 10);
    if (end == text.text || call != SYS_process_vm_writev) {
        return end == text.text;
    }
    text = read_of_thread(pid, thread, "wchan");
    return strstr(text.text, "freezer") == NULL && strstr(text.text, "refrigerator") == NULL;
}

bool ucs_process_may_be_writing(pid_t pid)
{
    bool may_be_writing = false;
    char path[32];
    DIR *threads;

    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    threads = proc_is_ours() ? opendir(path) : NULL;
    if (threads == NULL) {
        return pid == 0 || !ucs_process_is_gone(pid);
    }
    for (const struct dirent *entry; !may_be_writing && (entry = readdir(threads)) != NULL;) {
        may_be_writing =
            entry->d_name[0] != '.' && thread_may_be_writing(pid, strtol(entry->d_name, NULL, 10));
    }
    closedir(threads);
    return may_be_writing;
}
