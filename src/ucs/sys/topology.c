/* Reading NUMA nodes and PCI paths from sysfs, and ranking devices by them. */
#include <ucs/sys/topology.h>

#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

/* ACPI's scale: 10 is a node's distance to itself, and 20 the usual one to another. */
enum { LOCAL_DISTANCE = 10, REMOTE_DISTANCE = 20 };

/* The file's first line; empty if there is no such file. */
static ucs_short_text_t read_line(const char *sysfs, const char *folder, const char *name)
{
    char path[PATH_MAX];
    ucs_short_text_t line;

    snprintf(path, sizeof(path), "%s/%s/%s", sysfs, folder, name);
    line = ucs_read_short_file(path);
    line.text[strcspn(line.text, "\n")] = '\0';
    return line;
}

int ucs_topology_device_node(const char *sysfs, const char *path)
{
    ucs_short_text_t line = read_line(sysfs, path, "device/numa_node");

    return line.text[0] != '\0' ? (int)strtol(line.text, NULL, 10) : UCS_NO_NODE;
}

static bool find_device(const char *sysfs, const char *path, char target[PATH_MAX])
{
    char link[PATH_MAX];

    snprintf(link, sizeof(link), "%s/%s/device", sysfs, path);
    return realpath(link, target) != NULL;
}

unsigned ucs_topology_closeness(const char *sysfs, const char *path, const char *bus_id)
{
    char link[PATH_MAX];
    char own[PATH_MAX];
    char other[PATH_MAX];
    size_t length = (size_t)snprintf(link, sizeof(link), "%s/bus/pci/devices/%s", sysfs, bus_id);
    const char *root;
    unsigned shared = 0;

    for (size_t i = length - strlen(bus_id); i < length; i++) {
        link[i] = (char)tolower((unsigned char)link[i]);
    }
    if (!find_device(sysfs, path, own) || realpath(link, other) == NULL ||
        (root = strstr(own, "/pci")) == NULL) {
        return 0;
    }
    for (size_t i = 0; own[i] != '\0' && own[i] == other[i]; i++) {
        shared += own[i] == '/' && &own[i] > root;
    }
    return shared;
}

int ucs_topology_current_node(void)
{
    unsigned node;

    /* glibc has the call only from 2.29. */
    return syscall(SYS_getcpu, NULL, &node, NULL) == 0 ? (int)node : UCS_NO_NODE;
}

/* A node's distances are listed for the online nodes alone, whose numbers may have gaps. */
static long distance_between(const char *sysfs, int from, int to)
{
    ucs_short_text_t online = read_line(sysfs, "devices/system/node", "online");
    ucs_short_text_t distances;
    char *next_distance;
    char folder[64];

    snprintf(folder, sizeof(folder), "devices/system/node/node%d", from);
    distances = read_line(sysfs, folder, "distance");
    next_distance = distances.text;
    for (char *range = online.text; *range != '\0'; range += *range != '\0') {
        long first = strtol(range, &range, 10);
        long last = *range == '-' ? strtol(range + 1, &range, 10) : first;

        for (long node = first; node <= last && *next_distance != '\0'; node++) {
            long distance = strtol(next_distance, &next_distance, 10);

            if (node == to) {
                return distance;
            }
        }
    }
    return from == to ? LOCAL_DISTANCE : REMOTE_DISTANCE;
}

typedef struct {
    bool keeps_up;
    unsigned closeness;
    long distance;
    double bandwidth;
} merit_t;

static bool is_better(const merit_t *a, const merit_t *b)
{
    if (a->keeps_up != b->keeps_up) {
        return a->keeps_up;
    }
    if (a->closeness != b->closeness) {
        return a->closeness > b->closeness;
    }
    return a->distance != b->distance ? a->distance < b->distance : a->bandwidth > b->bandwidth;
}

void ucs_topology_rank(const char *sysfs, int node, const ucs_place_t *places, unsigned count,
                       unsigned *order)
{
    merit_t merits[count + 1];
    double fastest = 0;

    for (unsigned i = 0; i < count; i++) {
        fastest = places[i].bandwidth > fastest ? places[i].bandwidth : fastest;
    }
    for (unsigned i = 0; i < count; i++) {
        unsigned at = i;

        merits[i] = (merit_t){ucs_place_keeps_up(&places[i], fastest), places[i].closeness,
                              distance_between(sysfs, node, places[i].node), places[i].bandwidth};
        for (; at > 0 && is_better(&merits[i], &merits[order[at - 1]]); at--) {
            order[at] = order[at - 1];
        }
        order[at] = i;
    }
}

static void print_node(const char *sysfs, const char *path, FILE *stream)
{
    fprintf(stream, "# %-16s CPUs %s; distances %s\n", basename(path),
            read_line(sysfs, path, "cpulist").text, read_line(sysfs, path, "distance").text);
}

static void print_device(const char *sysfs, const char *path, FILE *stream)
{
    int node = ucs_topology_device_node(sysfs, path);
    char target[PATH_MAX];

    fprintf(stream, "# %-16s %s", basename(path),
            find_device(sysfs, path, target) ? basename(target) : "virtual");
    if (node != UCS_NO_NODE) {
        fprintf(stream, " on node%d", node);
    }
    fputc('\n', stream);
}

void ucs_topology_print(const char *sysfs, FILE *stream)
{
    static const struct {
        const char *title;
        const char *pattern;
        void (*print)(const char *sysfs, const char *path, FILE *stream);
    } groups[] = {{"NUMA nodes", "devices/system/node/node[0-9]*", print_node},
                  {"RDMA devices", "class/infiniband/*", print_device},
                  {"IP devices", "class/net/*", print_device}};

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(groups); i++) {
        char pattern[PATH_MAX];
        glob_t found = {0};

        snprintf(pattern, sizeof(pattern), "%s/%s", sysfs, groups[i].pattern);
        fprintf(stream, "#\n# %s:%s\n", groups[i].title,
                glob(pattern, 0, NULL, &found) == 0 ? "" : " none");
        for (size_t j = 0; j < found.gl_pathc; j++) {
            groups[i].print(sysfs, found.gl_pathv[j] + strlen(sysfs), stream);
        }
        globfree(&found);
    }
}
