#include <ucs/sys/sys.h>

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_once_t host_read = PTHREAD_ONCE_INIT;
static char host_name[HOST_NAME_MAX + 1];
static uint64_t boot_id;

static void read_host(void)
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");

    gethostname(host_name, sizeof(host_name) - 1);
    if (file != NULL) {
        for (int byte = fgetc(file); byte != EOF; byte = fgetc(file)) {
            boot_id = (boot_id ^ (uint64_t)byte) * 0x100000001b3ULL; /* the FNV prime */
        }
        fclose(file);
    }
}

const char *ucs_host_name(void)
{
    pthread_once(&host_read, read_host);
    return host_name;
}

uint64_t ucs_boot_id(void)
{
    pthread_once(&host_read, read_host);
    return boot_id;
}

uint64_t ucs_network_id(void)
{
    struct stat namespace;

    if (ucs_boot_id() == 0 || stat("/proc/thread-self/ns/net", &namespace) != 0) {
        return 0;
    }
    return ucs_boot_id() ^ namespace.st_ino;
}

uint64_t ucs_random(void)
{
    uint64_t value = 0;

    while (value == 0) {
        /* Only a kernel from before 2014 lacks the call, and tokens must never be guessable. */
        if (getentropy(&value, sizeof(value)) != 0) {
            perror("UCX: getentropy");
            abort();
        }
    }
    return value;
}

size_t ucs_page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

void ucs_close(int *fd)
{
    if (*fd >= 0) {
        close(*fd);
        *fd = -1;
    }
}
