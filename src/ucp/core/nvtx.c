#include <ucp/core/nvtx.h>

#include <ucp/core/diag_state.h>

#ifdef HAVE_NVTX3_NVTOOLSEXT_H
#include <nvtx3/nvToolsExt.h>

static const bool is_built_in = true;
#else
#define nvtxRangeStartA(name) ((void)(name), 0)
#define nvtxRangeEnd(range) ((void)(range))
#define nvtxMarkA(name) ((void)(name))

static const bool is_built_in = false;
#endif

enum { EVERY_GROUP = 2 * UCP_NVTX_WAIT - 1 };

static const char *const keywords[] = {"init", "tag", "rma", "wait", "all", "off", NULL};
static const unsigned meanings[] = {UCP_NVTX_INIT, UCP_NVTX_TAG, UCP_NVTX_RMA,
                                    UCP_NVTX_WAIT, EVERY_GROUP,  0};

static bool parse_groups(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    ucs_items_t items = {.rest = text};
    unsigned groups = 0;

    if (ucs_syntax_switch.parse(&ucs_syntax_switch, text, value)) {
        value->keyword = value->enabled ? EVERY_GROUP : 0;
        return true;
    }
    if (!ucs_parse_list(syntax, text, value)) {
        return false;
    }
    while (ucs_items_next(&items)) {
        groups |= meanings[ucs_find_keyword(keywords, items.item)];
    }
    value->keyword = items.excluded ? groups ^ EVERY_GROUP : groups;
    return true;
}

static const ucs_setting_t nvtx = {
    .name = "NVTX",
    .default_text = "off",
    .syntax = &(const ucs_syntax_t){.description = "off, all, or some of init, tag, rma and wait, "
                                                   "separated by commas",
                                    .parse = parse_groups,
                                    .keywords = keywords},
    .help = "The NVTX ranges to give a profiler: init (making contexts and workers), tag (sends "
            "and receives of every kind), rma (one-sided access, flushes and closes), and wait "
            "(ucp_worker_wait).",
};

ucs_setting_group_t ucp_nvtx_settings = {&nvtx, NULL};

unsigned ucp_nvtx_groups(const ucs_config_t *config)
{
    unsigned groups = ucs_config_get(config, &nvtx).keyword;

    if (groups != 0 && !is_built_in) {
        ucs_warn("UCX_NVTX has no effect: this library was built without nvtx3/nvToolsExt.h");
    }
    return groups;
}

uint64_t ucp_nvtx_start(ucp_context_h context, unsigned group, const char *name)
{
    /* A profiler may number its first range 0. */
    return context->nvtx_groups & group ? nvtxRangeStartA(name) + 1 : 0;
}

void ucp_nvtx_end(uint64_t range)
{
    if (range != 0) {
        nvtxRangeEnd(range - 1);
    }
}

void ucp_nvtx_mark(ucp_context_h context, unsigned group, const char *name)
{
    if (context->nvtx_groups & group) {
        nvtxMarkA(name);
    }
}
