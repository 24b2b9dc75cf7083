/* The settings that overrule the choice of protocols. */
#include <ucp/engine/select.h>

#include <string.h>

enum { INTRA, INTER };

static bool parse_threshold_pair(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    static const char *const scopes[] = {[INTRA] = "intra", [INTER] = "inter", NULL};
    ucs_syntax_t each = ucs_syntax_threshold;

    each.clamps = syntax->clamps;
    value->pair[INTRA] = value->pair[INTER] = UCS_SIZE_AUTO;
    return ucs_parse_size_pair(&each, scopes, text, value);
}

static const ucs_setting_t proto_enable = {
    .name = "PROTO_ENABLE",
    .default_text = "y",
    .syntax = &ucs_syntax_switch,
    .help = "Choose protocols by their estimated time. With n, rendezvous starts at a fixed 64k, "
            "and the receiver reads the data itself wherever it can.",
};

/* A ucx.conf that OpenUCX has written holds auto, and OpenUCX also takes a glob of what to show. */
static bool parse_proto_info(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    int index = ucs_find_keyword(syntax->keywords, text);

    value->enabled = index != 0;
    return index >= 0 || strchr(text, '*') != NULL ||
           ucs_syntax_switch.parse(&ucs_syntax_switch, text, value);
}

static const ucs_setting_t proto_info = {
    .name = "PROTO_INFO",
    .default_text = "n",
    .syntax = &(const ucs_syntax_t){.description = "y or n (also used and auto)",
                                    .parse = parse_proto_info,
                                    .keywords = (const char *const[]){"auto", "used", NULL}},
    .help = "Log the protocol for each range of sizes when a path is first used, and why a faster "
            "path was passed over.",
};

static const ucs_setting_t rndv_thresh = {
    .name = "RNDV_THRESH",
    .default_text = "auto",
    .syntax = &(const ucs_syntax_t){.description = "a size, inf or auto; or one for each scope, as "
                                                   "in intra:8k,inter:auto",
                                    .parse = parse_threshold_pair},
    .help = "The size from which a message's data waits at the sender until it has been matched. "
            "intra is for self and sm, and inter for network transports.",
    .is_shared = true,
};

static const char *const scheme_names[] = {"auto",     "am",        "get_zcopy", "get_ppln",
                                           "rkey_ptr", "put_zcopy", "put_ppln",  NULL};
static const ucp_protocol_t *const schemes[] = {NULL,
                                                &ucp_rendezvous_stream,
                                                &ucp_rendezvous_get,
                                                &ucp_rendezvous_get,
                                                &ucp_rendezvous_get,
                                                &ucp_rendezvous_put,
                                                &ucp_rendezvous_put};

static const ucs_setting_t rndv_scheme = {
    .name = "RNDV_SCHEME",
    .default_text = "auto",
    .syntax = &(const ucs_syntax_t){.description = "auto, get_zcopy, put_zcopy or am (also "
                                                   "get_ppln, put_ppln and rkey_ptr)",
                                    .parse = ucs_parse_keyword,
                                    .keywords = scheme_names},
    .help = "How this worker receives rendezvous data: it reads it (get), the sender writes it "
            "(put), or it comes as messages (am). Where a copy is impossible it comes as messages.",
};

static const ucs_setting_t zcopy_thresh = {
    .name = "ZCOPY_THRESH",
    .default_text = "auto",
    .syntax = &ucs_syntax_threshold,
    .help = "The size from which data skips the library's buffers: tcp writes from the caller's "
            "memory, and a put or get uses sm's single copy, or RDMA.",
    .is_shared = true,
};

static const ucs_setting_t seg_size = {
    .name = "SEG_SIZE",
    .default_text = "auto",
    .syntax = &(const ucs_syntax_t){.description = "a size from 256 to 16m, or auto",
                                    .parse = ucs_parse_size,
                                    .keywords = ucs_keywords_auto,
                                    .lowest = 256,
                                    .highest = UCT_MAX_PAYLOAD},
    .help = "The longest piece that is copied through a transport's buffer. A transport's own "
            "limit still holds.",
    .is_shared = true,
};

ucs_setting_group_t ucp_select_settings = {&proto_enable, &proto_info, &rndv_thresh, &rndv_scheme,
                                           &zcopy_thresh, &seg_size,   NULL};

bool ucp_paths_are_shown(const ucs_config_t *config)
{
    return ucs_config_get(config, &proto_info).enabled;
}

ucp_select_options_t ucp_select_options_read(const uct_iface_t *iface)
{
    const ucs_config_t *config = iface->params.config;
    const int scope = iface->transport->is_local ? INTRA : INTER;

    return (ucp_select_options_t){.uses_estimates = ucs_config_get(config, &proto_enable).enabled,
                                  .rendezvous_from =
                                      ucs_config_get(config, &rndv_thresh).pair[scope],
                                  .scheme = schemes[ucs_config_get(config, &rndv_scheme).keyword],
                                  .zcopy_from = ucs_config_get(config, &zcopy_thresh).size,
                                  .longest_piece = ucs_config_get(config, &seg_size).size};
}
