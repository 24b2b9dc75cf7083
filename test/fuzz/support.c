#include "support.h"

#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <ucp/api/ucpx.h>
#include <ucp/engine/engine.h>
#include <unistd.h>

enum { MOST_BUSY_CALLS = 20000 };

uint64_t fuzz_entropy;
double fuzz_now = 1;

/* The linker's --wrap sends the library's calls to these doubles. */
int counted_entropy(void *to, size_t length) __asm__("__wrap_getentropy");
int stopped_clock(clockid_t clock, struct timespec *now) __asm__("__wrap_clock_gettime");
int real_clock(clockid_t clock, struct timespec *now) __asm__("__real_clock_gettime");
int instant_alarm(int fd, int flags, const struct itimerspec *when,
                  struct itimerspec *old) __asm__("__wrap_timerfd_settime");
int real_alarm(int fd, int flags, const struct itimerspec *when,
               struct itimerspec *old) __asm__("__real_timerfd_settime");
int instant_poll(struct pollfd *fds, nfds_t count, int milliseconds) __asm__("__wrap_poll");
int real_poll(struct pollfd *fds, nfds_t count, int milliseconds) __asm__("__real_poll");
pid_t fixed_process(void) __asm__("__wrap_getpid");
const char *fixed_host(void) __asm__("__wrap_ucs_host_name");
uint64_t fixed_network(void) __asm__("__wrap_ucs_network_id");

pid_t fixed_process(void)
{
    return 1;
}

const char *fixed_host(void)
{
    return "fuzz";
}

uint64_t fixed_network(void)
{
    return 1;
}

int counted_entropy(void *to, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        fuzz_entropy = fuzz_entropy * 6364136223846793005ULL + 1; /* Knuth's generator */
        ((uint8_t *)to)[i] = (uint8_t)(fuzz_entropy >> 56);
    }
    return 0;
}

int stopped_clock(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE) {
        return real_clock(clock, now);
    }
    now->tv_sec = (time_t)fuzz_now;
    now->tv_nsec = (long)((fuzz_now - (double)now->tv_sec) * 1e9);
    return 0;
}

/* The kernel's clock is another one, so it rings at once, and the library sees what is due. */
int instant_alarm(int fd, int flags, const struct itimerspec *when, struct itimerspec *old)
{
    struct itimerspec past = {.it_value.tv_nsec = when->it_value.tv_sec != 0};

    return real_alarm(fd, flags, &past, old);
}

int instant_poll(struct pollfd *fds, nfds_t count, int milliseconds)
{
    FUZZ_CHECK(milliseconds >= 0);
    fuzz_now += milliseconds * 1e-3;
    return real_poll(fds, count, 0);
}

void fuzz_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    abort();
}

void fuzz_seed(const void *data, size_t size)
{
    static unsigned count;
    const char *folder = getenv("FUZZ_SEEDS");
    char *path;
    FILE *file;

    if (folder != NULL) {
        FUZZ_CHECK(asprintf(&path, "%s/seed-%u", folder, count++) > 0);
        file = fopen(path, "we");
        FUZZ_CHECK(file != NULL && fwrite(data, 1, size, file) == size && fclose(file) == 0);
        free(path);
    }
}

void *fuzz_block(size_t size, uct_bytes_t bytes)
{
    void *block = calloc(1, size); /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */

    FUZZ_CHECK(block != NULL);
    fuzz_take(&bytes, block, ucs_min(size, bytes.length));
    return block;
}

void fuzz_take(uct_bytes_t *bytes, void *to, size_t size)
{
    size_t taken = ucs_min(size, bytes->length);

    memset(to, 0, size);
    if (taken > 0) {
        memcpy(to, bytes->data, taken);
        *bytes = (uct_bytes_t){(const char *)bytes->data + taken, bytes->length - taken};
    }
}

void fuzz_repair_address(void *address, size_t room)
{
    struct {
        uint16_t length;
        uint16_t inverted_length;
        uint32_t checksum;
    } checks = {(uint16_t)room, (uint16_t)~room, 0};
    enum { CHECKS_FROM = 4, SUMMED_FROM = CHECKS_FROM + sizeof(checks) };

    if (room >= SUMMED_FROM) {
        checks.checksum = ucp_checksum((char *)address + SUMMED_FROM, room - SUMMED_FROM);
        memcpy((char *)address + CHECKS_FROM, &checks, sizeof(checks));
    }
}

ucp_context_h fuzz_context(const char *transports, const char *const *settings)
{
    ucp_params_t params = {UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                                       UCP_FEATURE_WAKEUP};
    ucp_context_h context;
    ucp_config_t *config;

    FUZZ_CHECK(ucp_config_read(NULL, NULL, &config) == UCS_OK);
    FUZZ_CHECK(ucp_config_modify(config, "TLS", transports) == UCS_OK);
    FUZZ_CHECK(ucp_config_modify(config, "SOCKADDR_TLS_PRIORITY", "tcp") == UCS_OK);
    FUZZ_CHECK(ucp_config_modify(config, "CLOSE_TIMEOUT", "2ms") == UCS_OK);
    FUZZ_CHECK(ucp_config_modify(config, "LOG_LEVEL", "diag") == UCS_OK);
    for (; settings != NULL && *settings != NULL; settings += 2) {
        FUZZ_CHECK(ucp_config_modify(config, settings[0], settings[1]) == UCS_OK);
    }
    FUZZ_CHECK(ucp_init(&params, config, &context) == UCS_OK);
    ucp_config_release(config);
    return context;
}

ucp_worker_h fuzz_worker(ucp_context_h context, ucp_address_t **address, size_t *length)
{
    ucp_worker_h worker;

    FUZZ_CHECK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    FUZZ_CHECK(address == NULL || ucp_worker_get_address(worker, address, length) == UCS_OK);
    return worker;
}

ucp_mem_h fuzz_map(ucp_context_h context, void *address, size_t length)
{
    ucp_mem_map_params_t params = {
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
            UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        address, length, .flags = address == NULL ? UCP_MEM_MAP_ALLOCATE : 0};
    ucp_mem_h memh;

    FUZZ_CHECK(ucp_mem_map(context, &params, &memh) == UCS_OK);
    return memh;
}

unsigned fuzz_progress(ucp_worker_h worker)
{
    ucp_worker_look_soon(worker);
    return ucp_worker_progress(worker);
}

void fuzz_settle(ucp_worker_h worker)
{
    for (unsigned calls = 0; fuzz_progress(worker) > 0; calls++) {
        FUZZ_CHECK(calls < MOST_BUSY_CALLS);
    }
}

static void check_log_line(ucs_log_level_t level, const char *text)
{
    (void)level;
    FUZZ_CHECK(strpbrk(text, "\n\r\033") == NULL);
    if (getenv("FUZZ_LOG") != NULL) {
        fprintf(stderr, "log: %s\n", text);
    }
}

/* Whatever a fuzzed address says, there is then nowhere else to connect to. */
static void leave_the_network(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int fd;

    if (unshare(CLONE_NEWNET) != 0) {
        perror("making a network namespace (run this under unshare --map-root-user)");
        exit(EXIT_FAILURE);
    }
    fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    FUZZ_CHECK(ioctl(fd, SIOCSIFFLAGS, &loopback) == 0);
    close(fd);
}

/* Linux 6.2 and later give it as the folder's size. Elsewhere it stays 0. */
static off_t count_descriptors(void)
{
    struct stat folder = {0};

    stat("/proc/self/fd", &folder);
    return folder.st_size;
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    leave_the_network();
    ucpx_set_log_handler(check_log_line);
    fuzz_set_up();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    off_t descriptors = count_descriptors();

    fuzz_one(data, size);
    FUZZ_CHECK(count_descriptors() == descriptors);
    return 0;
}
