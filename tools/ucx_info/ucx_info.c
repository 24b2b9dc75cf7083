/* ucx_info: the version, the transports, the settings, and what a context would make of them. */
#include <errno.h>
#include <getopt.h>
#include <group/sum/kernel_call.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <ucp/api/ucpx.h>
#include <ucp/core/context.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/topology.h>
#include <unistd.h>

static const char usage[] =
    "Usage: ucx_info OPTION...\n"
    "  -v           version\n"
    "  -b           how the library was built\n"
    "  -s           this system\n"
    "  -T           its NUMA nodes, and where its network devices are\n"
    "  -d           transports and devices, or why one is unavailable\n"
    "  -t NAME      with -d: only this transport\n"
    "  -c           settings, as UCX_NAME=value\n"
    "  -f           settings with their help and syntax; a valid ucx.conf\n"
    "  -C           comment out settings that have their default\n"
    "  -a           also the other spellings of settings\n"
    "  -F TEXT      only settings whose name contains TEXT\n"
    "  -p, -w, -e   a context, a worker, or an endpoint to a second worker\n"
    "  -u FEATURES  for those three: t tags, s streams, m active messages, r put and get,\n"
    "               a atomics, w wake-up, e error handling\n"
    "  -h           this help\n";

typedef struct {
    bool version, build, system, topology, devices, context, worker, endpoint;
    unsigned config_flags;
    const char *transport;
    const char *filter;
    const char *features;
} options_t;

static void print_version(void)
{
    printf("# Library version: %s\n", ucp_get_version_string());
    printf("# Library path: %s\n", LIBRARY_PATH);
    printf("# API headers version: %d.%d.0\n", UCP_API_MAJOR, UCP_API_MINOR);
    printf("# Tagwire version: %s\n", ucpx_get_version_string());
}

static void print_build(void)
{
    printf("#define PACKAGE_NAME \"%s\"\n#define PACKAGE_VERSION \"%s\"\n", PACKAGE_NAME,
           PACKAGE_VERSION);
    printf("#define BUILD_FLAGS \"%s\"\n#define UCX_CONFIG_DIR \"%s\"\n", BUILD_FLAGS,
           UCS_SYSTEM_CONFIG_DIR);
    printf("#define ENABLE_MT 1\n#define uct_MODULES \"");
    for (size_t i = 0; uct_transports[i] != NULL; i++) {
        printf(":%s", uct_transports[i]->name);
    }
    puts("\"");
}

static void print_system(void)
{
    struct utsname system;

    uname(&system);
    printf("# Host: %s\n# Kernel: %s %s on %s\n", ucs_host_name(), system.sysname, system.release,
           system.machine);
    printf("# CPUs online: %ld\n", sysconf(_SC_NPROCESSORS_ONLN));
    printf("# Memory: %zu MiB, in pages of %zu bytes\n",
           (size_t)sysconf(_SC_PHYS_PAGES) * ucs_page_size() / UCS_MIB, ucs_page_size());
}

static void print_costs(const uct_iface_t *iface)
{
    const uct_costs_t *costs = &iface->costs;

    printf("#        latency: %.2f us (the cost model's figure)\n", costs->latency * 1e6);
    printf("#      bandwidth: %.0f MB/s (the same)\n", costs->bandwidth / 1e6);
    printf("#    copied send: <= %zu bytes\n", costs->max_send);
    printf("# one-sided copy: %s\n", iface->transport->copy != NULL ? "yes" : "no");
    printf("#      listeners: %s\n", iface->transport->listen != NULL ? "yes" : "no");
}

/* Yama treats a child that reads its parent as it treats two processes of one job. */
static void print_single_copy(void)
{
    char scope = ucs_read_short_file("/proc/sys/kernel/yama/ptrace_scope").text[0];
    struct iovec byte = {&scope, sizeof(scope)};
    pid_t child = fork();
    int status = -1;

    if (child == 0) {
        _exit(process_vm_readv(getppid(), &byte, 1, &byte, 1, 0) < 0);
    }
    if (child < 0 || waitpid(child, &status, 0) != child) {
        printf("#    single copy: not tried: %s\n", strerror(errno));
    } else if (status == 0) {
        puts("#    single copy: allowed");
    } else if (scope > '0') {
        printf("#    single copy: refused, as kernel.yama.ptrace_scope is %c; set it to 0%s\n",
               scope, scope == '1' ? ", or call prctl(PR_SET_PTRACER) in each process" : "");
    } else {
        puts("#    single copy: refused; the seccomp profile must allow process_vm_readv and "
             "process_vm_writev");
    }
}

static void print_transport(const uct_transport_t *transport, const ucs_config_t *config)
{
    ucs_events_t events;
    uct_iface_params_t params = {.config = config, .events = &events};
    uct_domain_t *domain = NULL;
    uct_iface_t *iface = NULL;
    ucs_reason_t reason;

    printf("#\n#      Transport: %s\n", transport->name);
    if (!transport->only_introduces && uct_transport_allowance(transport, config) == UCT_EXCLUDED) {
        puts("#         unused: UCX_TLS leaves it out");
    }
    if (ucs_events_init(&events, &reason) != UCS_OK ||
        transport->domain_open(config, &domain, &reason) != UCS_OK ||
        (!transport->only_introduces &&
         transport->open(domain, &params, &iface, &reason) != UCS_OK)) {
        printf("#    unavailable: %s\n", reason.text);
    } else {
        for (size_t i = 0; domain->devices[i] != NULL; i++) {
            printf("#         Device: %s\n", domain->devices[i]);
        }
    }
    if (iface != NULL) {
        print_costs(iface);
        if (uct_transport_is_named(transport, "cma")) {
            print_single_copy();
        }
        transport->close(iface);
    }
    if (domain != NULL && transport->domain_close != NULL) {
        transport->domain_close(domain);
    }
    ucs_events_cleanup(&events);
}

static void print_gpu_transport(const uct_transport_t *transport, bool is_allowed,
                                const ucs_config_t *config)
{
    ucs_reason_t reason;

    printf("#\n#      Transport: %s\n", transport->name);
    if (!is_allowed) {
        puts("#         unused: UCX_TLS leaves it out");
    }
    if (uct_gpu_load(uct_gpu_driver_folder(config), &reason) == UCS_OK) {
        puts("#         Device: cuda");
    } else {
        printf("#    unavailable: %s\n", reason.text);
    }
    if (transport == uct_gpu_transports[UCT_GPU_COPY]) {
        printf("#           sums: %s\n",
               tw_kernel_ptx != NULL ? "on the GPU"
                                     : "through the host, as the library was built without nvcc");
    }
}

static bool print_transports(const char *only, const ucs_config_t *config)
{
    uct_gpu_options_t gpu = uct_gpu_options_read(config);
    ucs_reason_t names = {""};
    bool found = false;

    for (size_t i = 0; uct_transports[i] != NULL; i++) {
        ucs_reason_add(&names, "%s", uct_transports[i]->name);
        if (only == NULL || uct_transport_is_named(uct_transports[i], only)) {
            print_transport(uct_transports[i], config);
            found = true;
        }
    }
    for (size_t i = 0; uct_gpu_transports[i] != NULL; i++) {
        ucs_reason_add(&names, "%s", uct_gpu_transports[i]->name);
        if (only == NULL || uct_transport_is_named(uct_gpu_transports[i], only)) {
            print_gpu_transport(uct_gpu_transports[i],
                                i == UCT_GPU_IPC ? gpu.may_share : gpu.may_copy, config);
            found = true;
        }
    }
    if (!found) {
        fprintf(stderr, "ucx_info: there is no transport '%s'; there are %s\n", only, names.text);
    }
    return found;
}

/* 0, with a message, if the letters name none. */
static uint64_t parse_features(const char *letters)
{
    static const char known[] = "tsmrawe";
    static const uint64_t bits[] = {UCP_FEATURE_TAG,
                                    UCP_FEATURE_STREAM,
                                    UCP_FEATURE_AM,
                                    UCP_FEATURE_RMA,
                                    UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64,
                                    UCP_FEATURE_WAKEUP,
                                    0};
    uint64_t features = 0;

    for (; letters != NULL && *letters != '\0'; letters++) {
        if (strchr(known, *letters) == NULL) {
            fprintf(stderr, "ucx_info: -u takes the letters %s, and not '%c'\n", known, *letters);
            return 0;
        }
        features |= bits[strchr(known, *letters) - known];
    }
    if (features == 0) {
        fputs("ucx_info: -p, -w and -e need features, as in -u t\n", stderr);
    }
    return features;
}

static bool print_endpoint(ucp_context_h context, ucp_worker_h worker)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_address_t *address;
    bool printed = false;
    ucp_worker_h target;
    ucp_worker_h peer;
    size_t length;
    ucp_ep_h ep;

    if (ucp_worker_create(context, &(ucp_worker_params_t){0}, &peer) != UCS_OK) {
        return false;
    }
    /* With only a loopback transport there is no way to a second worker. */
    target = context->domains[context->domain_count - 1]->transport->is_loopback ? worker : peer;
    if (ucp_worker_get_address(target, &address, &length) == UCS_OK) {
        params.address = address;
        printed = ucp_ep_create(worker, &params, &ep) == UCS_OK;
        ucp_worker_release_address(target, address);
    }
    if (printed) {
        ucp_ep_print_info(ep, stdout);
    }
    ucp_worker_destroy(peer);
    return printed;
}

static bool print_objects(const options_t *options, const ucp_config_t *config)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = parse_features(options->features)};
    ucp_context_h context;
    ucp_worker_h worker;
    bool printed = true;

    if (params.features == 0 || ucp_init(&params, config, &context) != UCS_OK) {
        return false;
    }
    if (options->context) {
        ucp_context_print_info(context, stdout);
    }
    if (options->worker || options->endpoint) {
        printed = ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK;
        if (printed) {
            if (options->worker) {
                ucp_worker_print_info(worker, stdout);
            }
            printed = !options->endpoint || print_endpoint(context, worker);
            ucp_worker_destroy(worker);
        }
    }
    ucp_cleanup(context);
    return printed;
}

static bool print_configured(const options_t *options)
{
    bool wants_objects = options->context || options->worker || options->endpoint;
    ucp_config_t *config;
    bool printed;

    if (!options->devices && options->config_flags == 0 && !wants_objects) {
        return true;
    }
    if (ucp_config_read(NULL, NULL, &config) != UCS_OK) {
        return false;
    }
    printed = !options->devices || print_transports(options->transport, &config->values);
    if (options->config_flags != 0) {
        ucs_config_print(&config->values, stdout, "Tagwire's settings",
                         options->config_flags | UCS_CONFIG_PRINT_CONFIG, options->filter);
    }
    printed = printed && (!wants_objects || print_objects(options, config));
    ucp_config_release(config);
    return printed;
}

static bool parse_option(int letter, options_t *options)
{
    static const char switch_letters[] = "vbsTdpwe";
    bool *switches[] = {&options->version, &options->build,   &options->system, &options->topology,
                        &options->devices, &options->context, &options->worker, &options->endpoint};

    switch (letter) {
    case 'f':
        options->config_flags |= UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC;
        return true;
    case 'C':
        options->config_flags |= UCS_CONFIG_PRINT_COMMENT_DEFAULT;
        return true;
    case 'a':
        options->config_flags |= UCS_CONFIG_PRINT_HIDDEN;
        return true;
    case 'F':
        options->filter = optarg;
        /* fall through */
    case 'c':
        options->config_flags |= UCS_CONFIG_PRINT_CONFIG;
        return true;
    case 't':
        options->transport = optarg;
        options->devices = true;
        return true;
    case 'u':
        options->features = optarg;
        return true;
    case '?':
        return false;
    default:
        *switches[strchr(switch_letters, letter) - switch_letters] = true;
        return true;
    }
}

int main(int argc, char **argv)
{
    static const struct option long_options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    options_t options = {0};
    bool understood = argc > 1;

    for (int letter;
         (letter = getopt_long(argc, argv, "vbsTdt:cfCaF:pweu:h", long_options, NULL)) != -1;) {
        if (letter == 'h') {
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        }
        understood &= parse_option(letter, &options);
    }
    if (options.features != NULL && !options.context && !options.worker && !options.endpoint) {
        fputs("ucx_info: -u goes with -p, -w or -e\n", stderr);
        return 2;
    }
    if (!understood || optind < argc) {
        fputs(usage, stderr);
        return 2;
    }
    if (options.version) {
        print_version();
    }
    if (options.build) {
        print_build();
    }
    if (options.system) {
        print_system();
    }
    if (options.topology) {
        ucs_topology_print(UCS_SYSFS, stdout);
    }
    if (!print_configured(&options)) {
        return EXIT_FAILURE;
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "ucx_info: cannot write the output: %s\n", strerror(errno));
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
