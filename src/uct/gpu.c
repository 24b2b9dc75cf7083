/* What GPU support has even in a build without CUDA: names, settings and process identities. */
#include <uct/gpu.h>

#include <sys/stat.h>
#include <ucs/memory/rcache.h>
#include <unistd.h>

static const uct_transport_t cuda_copy = {"cuda_copy",
                                          .aliases = (const char *const[]){"cuda", NULL}};
static const uct_transport_t cuda_ipc = {"cuda_ipc", .aliases = (const char *const[]){"cuda", NULL},
                                         .wire_id = 5};

const uct_transport_t *const uct_gpu_transports[] = {&cuda_copy, &cuda_ipc, NULL};

/* OpenUCX's other types are accepted, and mean nothing here. */
static const char *const memory_types[] = {"host",         "cuda",  "cuda-managed", "rocm",
                                           "rocm-managed", "rdma",  "ze-host",      "ze-device",
                                           "ze-managed",   "gaudi", "unknown",      NULL};

static const ucs_syntax_t types_syntax = {
    .description = "memory types separated by commas, such as host or cuda",
    .parse = ucs_parse_list,
    .keywords = memory_types,
};

static bool parse_staging_sizes(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    value->pair[0] = UCS_MIB;
    value->pair[1] = 4 * UCS_MIB;
    return ucs_parse_size_pair(syntax, memory_types, text, value);
}

static const ucs_setting_t frag_size = {
    .name = "RNDV_FRAG_SIZE",
    .default_text = "host:1m,cuda:4m",
    .syntax = &(const ucs_syntax_t){.description = "a size from 4k to 1g; or one for each memory "
                                                   "type, as in host:512k,cuda:4m",
                                    .parse = parse_staging_sizes,
                                    .lowest = 4 * UCS_KIB,
                                    .highest = UCS_GIB},
    .help = "The size of the fragments through which GPU memory is staged. Up to 8 are under way "
            "in each direction of an endpoint.",
    .is_shared = true,
};

static const ucs_setting_t frag_mem_type = {
    .name = "RNDV_FRAG_MEM_TYPE",
    .default_text = "host",
    .syntax = &types_syntax,
    .help = "With cuda among these, memory that a peer on this host cannot map is staged through "
            "device fragments that it can. Otherwise, fragments are pinned host memory.",
    .aliases = (const char *const[]){"FRAG_MEM_TYPE", "RNDV_FRAG_MEM_TYPES", NULL},
};

static const ucs_setting_t memtype_cache = {
    .name = "MEMTYPE_CACHE",
    .default_text = "y",
    .syntax = &ucs_syntax_try,
    .help = "Do not ask the GPU driver about buffers in the 16 regions that were last given to "
            "ucp_mem_map. With n it is always asked.",
};

static const ucs_setting_t whole_types = {
    .name = "MEMTYPE_REG_WHOLE_ALLOC_TYPES",
    .default_text = "cuda",
    .syntax = &types_syntax,
    .help = "With cuda among these, an RDMA device gets a buffer's whole allocation, so that a "
            "memory pool is registered once.",
};

static const ucs_setting_t max_reg_ratio = {
    .name = "CUDA_COPY_MAX_REG_RATIO",
    .default_text = "0.1",
    .syntax = &ucs_syntax_share,
    .help = "The largest share of a GPU's memory that is registered whole. Some cards can show "
            "little of their memory to other devices at once.",
    .is_shared = true,
};

static const ucs_setting_t direct_rdma = {
    .name = "IB_GPU_DIRECT_RDMA",
    .default_text = "try",
    .syntax = &ucs_syntax_try,
    .help = "Let rc and dc reach GPU memory, by dma-buf or else by a peer memory module. Where "
            "neither works it is staged; with y, that gives a warning.",
};

static const ucs_setting_t ipc_cache = {
    .name = "CUDA_IPC_CACHE",
    .default_text = "y",
    .syntax = &ucs_syntax_try,
    .help = "Keep peers' GPU memory mapped between transfers. With n, each transfer maps it anew, "
            "and progress waits for the GPU's other work to unmap it.",
};

static const ucs_setting_t ipc_cache_size = {
    .name = "CUDA_IPC_CACHE_MAX_SIZE",
    .default_text = "4g",
    .syntax = &(const ucs_syntax_t){.description = "a size such as 512m, or inf",
                                    .parse = ucs_parse_size,
                                    .highest = UCS_SIZE_INF},
    .help = "How much of one peer's GPU memory stays mapped. The allocation that was used last "
            "stays even if it is larger.",
};

static const ucs_setting_t ipc_cache_timeout = {
    .name = "CUDA_IPC_CACHE_TIMEOUT",
    .default_text = "2s",
    .syntax = &ucs_syntax_time,
    .help = "How long a peer's GPU memory stays mapped after its last transfer. If the peer frees "
            "it, the GPU gets it back only then.",
};

static const ucs_setting_t high_priority = {
    .name = "CUDA_HIGH_PRIORITY",
    .default_text = "n",
    .syntax = &ucs_syntax_switch,
    .help = "Copy on streams of the highest priority.",
};

static const ucs_setting_t cuda_path = {
    .name = "CUDA_PATH",
    .default_text = "",
    .syntax = &ucs_syntax_text,
    .help = "A folder from which ucp_init loads libcuda.so.1. If empty, it loads the usual one "
            "where the host has an NVIDIA device, unless UCX_TLS rules out cuda_copy.",
};

ucs_setting_group_t uct_gpu_settings = {
    &frag_size, &frag_mem_type,  &memtype_cache,     &whole_types,   &max_reg_ratio, &direct_rdma,
    &ipc_cache, &ipc_cache_size, &ipc_cache_timeout, &high_priority, &cuda_path,     NULL};

static bool names_cuda(const ucs_config_t *config, const ucs_setting_t *setting)
{
    ucs_items_t items = {.rest = ucs_config_get(config, setting).text};
    bool is_named = false;

    while (ucs_items_next(&items)) {
        is_named |= ucs_is_word(items.item, "cuda");
    }
    return is_named != items.excluded;
}

uct_gpu_options_t uct_gpu_options_read(const ucs_config_t *config)
{
    ucs_value_t sizes = ucs_config_get(config, &frag_size);

    return (uct_gpu_options_t){
        .may_copy = !uct_transport_is_ruled_out(&cuda_copy, config),
        .may_share = uct_transport_allowance(&cuda_ipc, config) == UCT_ALLOWED,
        .keeps_mappings = ucs_config_get(config, &ipc_cache).choice != UCS_CHOICE_NO,
        .most_mapped = ucs_config_get(config, &ipc_cache_size).size,
        .mapping_timeout = ucs_config_get(config, &ipc_cache_timeout).seconds,
        .keeps_registrations = ucs_rcache_is_wanted(config),
        .has_high_priority = ucs_config_get(config, &high_priority).enabled,
        .stages_on_device = names_cuda(config, &frag_mem_type),
        .trusts_regions = ucs_config_get(config, &memtype_cache).choice != UCS_CHOICE_NO,
        .registers_whole = names_cuda(config, &whole_types),
        .max_whole_share = ucs_config_get(config, &max_reg_ratio).share,
        .direct_rdma = ucs_config_get(config, &direct_rdma).choice,
        .staging_size = {sizes.pair[0], sizes.pair[1]}};
}

const char *uct_gpu_driver_folder(const ucs_config_t *config)
{
    return ucs_config_get(config, &cuda_path).text;
}

uct_process_t uct_this_process(void)
{
    struct stat pids = {0};

    stat("/proc/self/ns/pid", &pids);
    return (uct_process_t){ucs_boot_id(), (uint32_t)pids.st_ino, getpid()};
}
