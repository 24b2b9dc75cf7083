/* Memory and descriptors, as /proc tells them. */
#include "scale.h"

#include <dirent.h>
#include <unistd.h>

/* The number after `label`, on the line that begins with `start`. */
static double read_figure(const char *path, const char *start, const char *label)
{
    FILE *file = fopen(path, "r");
    char line[256];

    while (file != NULL && fgets(line, sizeof(line), file) != NULL) {
        const char *found = strstr(line, label);

        if (strncmp(line, start, strlen(start)) == 0 && found != NULL) {
            fclose(file);
            return strtod(found + strlen(label), NULL);
        }
    }
    errx(1, "cannot read %s from %s", start, path);
}

static double own_kib(const char *name)
{
    return read_figure("/proc/self/status", name, ":");
}

static double count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    double count = 0;

    if (folder == NULL) {
        err(1, "cannot list the descriptors");
    }
    while (readdir(folder) != NULL) {
        count++;
    }
    closedir(folder);
    return count;
}

footprint_t footprint_now(void)
{
    double page_kib = (double)sysconf(_SC_PAGESIZE) / 1024;

    return (footprint_t){own_kib("RssAnon") + own_kib("VmPTE"), own_kib("RssShmem"),
                         read_figure("/proc/meminfo", "Slab", ":") +
                             read_figure("/proc/net/sockstat", "TCP:", " mem ") * page_kib,
                         count_descriptors()};
}
