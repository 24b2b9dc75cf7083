/* The settings of the RDMA transports. */
#include <uct/ib/ib_settings.h>

#include <arpa/inet.h>
#include <limits.h>
#include <math.h>
#include <string.h>
#include <uct/network.h>

#define NUMBER(text, low, high, other_words)          \
    (&(const ucs_syntax_t){.description = (text),     \
                           .parse = ucs_parse_number, \
                           .lowest = (low),           \
                           .highest = (high),         \
                           .keywords = (other_words)})

enum { IPV4_MAPPED_BITS = 96, IPV6_BITS = 128, LONGEST_TIMEOUT_CODE = 31 };

static bool read_block(const char *text, ib_block_t *block)
{
    char address[INET6_ADDRSTRLEN + 1];
    size_t length = strcspn(text, "/");
    bool is_ipv4 = strchr(text, ':') == NULL;
    ucs_syntax_t bits_syntax = {.highest = IPV6_BITS - (is_ipv4 ? IPV4_MAPPED_BITS : 0)};
    ucs_value_t bits = {.size = bits_syntax.highest};

    *block = (ib_block_t){0};
    if (ucs_is_word(text, "auto")) {
        return true;
    }
    snprintf(address, sizeof(address), "%s%.*s", is_ipv4 ? "::ffff:" : "", (int)length, text);
    if (inet_pton(AF_INET6, ucs_trim(address), &block->start) != 1 ||
        (text[length] == '/' &&
         !ucs_parse_number(&bits_syntax, text + length + strspn(text + length, "/ "), &bits))) {
        return false;
    }
    block->bits = (unsigned)bits.size + (is_ipv4 ? IPV4_MAPPED_BITS : 0);
    return true;
}

static bool parse_block(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    ib_block_t block;

    (void)syntax;
    value->text = text;
    return read_block(text, &block);
}

static const ucs_setting_t gid_index = {
    .name = "IB_GID_INDEX",
    .default_text = "auto",
    .syntax = NUMBER("a number from 0 to 255, or auto", 0, UINT8_MAX, ucs_keywords_auto),
    .help = "The entry of each port's GID table to send from. With auto, InfiniBand takes the "
            "first, and RoCE follows the next three settings.",
    .is_shared = true,
};

static const ucs_setting_t roce_version = {
    .name = "IB_ROCE_VERSION",
    .default_text = "2",
    .syntax = NUMBER("1 or 2", 1, 2, NULL),
    .help = "The version of RoCE that an automatic GID has.",
};

enum { FAMILY_SPELLINGS = 3 };

static const ucs_setting_t addr_family = {
    .name = "IB_ADDR_FAMILY",
    .default_text = "auto",
    .syntax = &(const ucs_syntax_t){.description = "auto, inet (IPv4) or inet6",
                                    .parse = ucs_parse_keyword,
                                    .keywords = (const char *const[]){"auto", "any", "all", "inet",
                                                                      "AF_INET", "ipv4", "inet6",
                                                                      "AF_INET6", "ipv6", NULL}},
    .help = "The address family that an automatic RoCE GID has. With auto, IPv4 comes first and "
            "link-local IPv6 last.",
};

static const ucs_setting_t addr_range = {
    .name = "IB_ADDR_RANGE",
    .default_text = "auto",
    .syntax =
        &(const ucs_syntax_t){.description = "a block such as 10.1.0.0/16 or fd00::/8, or auto",
                              .parse = parse_block},
    .help = "The block of IP addresses that an automatic RoCE GID is in. A port with none there is "
            "not used.",
};

static const ucs_setting_t service_level = {
    .name = "IB_SL",
    .default_text = "auto",
    .syntax = NUMBER("a number from 0 to 15, or auto", 0, 15, ucs_keywords_auto),
    .help = "The service level of RDMA traffic. auto is 0.",
    .is_shared = true,
};

static const ucs_setting_t traffic_class = {
    .name = "IB_TRAFFIC_CLASS",
    .default_text = "auto",
    .syntax = NUMBER("a number from 0 to 255, or auto", 0, UINT8_MAX, ucs_keywords_auto),
    .help =
        "The traffic class of RDMA traffic: in RoCE v2, the IP header's DSCP and ECN bits. auto "
        "is 106 there (DSCP 26, with ECN), and otherwise 0.",
    .is_shared = true,
};

static const ucs_setting_t pkey = {
    .name = "IB_PKEY",
    .default_text = "auto",
    .syntax = NUMBER("a key such as 0x8001, or auto", 0, UINT16_MAX, ucs_keywords_auto),
    .help = "The InfiniBand partition, with or without its membership bit. auto is the first in "
            "which the port is a full member.",
};

static const ucs_setting_t relaxed_ordering = {
    .name = "IB_PCI_RELAXED_ORDERING",
    .default_text = "auto",
    .syntax = &ucs_syntax_try,
    .help = "Let RDMA devices reorder their writes to memory, which is faster on some hosts. auto "
            "allows it for messages. y also allows it for mapped regions, where a program can then "
            "no longer poll memory to learn that earlier puts have landed.",
    .is_stock_tuning = true,
};

static const ucs_setting_t revoke_keys = {
    .name = "IB_REVOKE_KEYS",
    .default_text = "y",
    .syntax = &ucs_syntax_switch,
    .help = "Take a buffer's remote key back when its transfer ends. With n, long messages start "
            "sooner, and a peer can reach a buffer for as long as it stays registered.",
};

static const ucs_setting_t max_rails = {
    .name = "MAX_RNDV_RAILS",
    .default_text = "2",
    .syntax = NUMBER("a number from 1", 1, UINT_MAX, NULL),
    .help = "How many RDMA ports share a long transfer over rc or dc; at most 4 do. With 1, the "
            "port nearest to the GPU, or else the CPU, of the thread that created the worker "
            "carries everything.",
    .is_shared = true,
    .is_stock_tuning = true,
};

static const ucs_setting_t rc_timeout = {
    .name = "RC_TIMEOUT",
    .default_text = "1s",
    .syntax = &ucs_syntax_time_limit,
    .help = "How long the RDMA transports wait for the peer's device before they send again. It "
            "is rounded up to what the device can count.",
    .is_shared = true,
};

static const ucs_setting_t rc_retry_count = {
    .name = "RC_RETRY_COUNT",
    .default_text = "6",
    .syntax = NUMBER("a number from 0 to 7", 0, 7, NULL),
    .help = "How often they send again before the connection fails. Soft-RoCE takes 7 as for ever.",
    .is_shared = true,
};

static const ucs_setting_t dc_num_dci = {
    .name = "DC_NUM_DCI",
    .default_text = "8",
    .syntax = NUMBER("a number from 1 to 256", 1, 256, NULL),
    .help =
        "To how many peers a worker sends at once over dc, on each port. The others take turns.",
    .is_shared = true,
};

static const ucs_setting_t ud_timeout = {
    .name = "UD_TIMEOUT",
    .default_text = "inf",
    .syntax = &ucs_syntax_time_limit,
    .help = "How long a peer may leave datagrams unanswered before its connection fails: on ud, "
            "and while rc or dc connects. Only a peer's progress answers them, so this also fails "
            "one that computes for longer. A connected peer's death is noticed without it.",
    .is_shared = true,
};

ucs_setting_group_t ib_settings = {&gid_index,     &roce_version,  &addr_family, &addr_range,
                                   &service_level, &traffic_class, &pkey,        &relaxed_ordering,
                                   &revoke_keys,   &max_rails,     &rc_timeout,  &rc_retry_count,
                                   &dc_num_dci,    &ud_timeout,    NULL};

static uint8_t timeout_code_of(double seconds)
{
    uint8_t code = 1;

    while (code < LONGEST_TIMEOUT_CODE && 4.096e-6 * (double)(1ULL << code) < seconds) {
        code++;
    }
    return isinf(seconds) ? 0 : code;
}

ib_options_t ib_options_read(const ucs_config_t *config)
{
    ib_options_t options = {
        .gid_index = ucs_config_get(config, &gid_index).size,
        .roce_version = (unsigned)ucs_config_get(config, &roce_version).size,
        .family = (ib_family_t)(ucs_config_get(config, &addr_family).keyword / FAMILY_SPELLINGS),
        .service_level = ucs_config_get(config, &service_level).size,
        .traffic_class = ucs_config_get(config, &traffic_class).size,
        .pkey = ucs_config_get(config, &pkey).size,
        .relaxed_ordering = ucs_config_get(config, &relaxed_ordering).choice,
        .revokes_keys = ucs_config_get(config, &revoke_keys).enabled,
        .max_rails = (unsigned)ucs_config_get(config, &max_rails).size,
        .max_initiators = (unsigned)ucs_config_get(config, &dc_num_dci).size,
        .timeout_code = timeout_code_of(ucs_config_get(config, &rc_timeout).seconds),
        .retry_count = (uint8_t)ucs_config_get(config, &rc_retry_count).size,
        .ud_timeout = ucs_config_get(config, &ud_timeout).seconds,
        .connect_timeout = ucs_config_get(config, &uct_connect_timeout).seconds,
        .keepalive = ucs_config_get(config, &uct_keepalive_interval).seconds};

    read_block(ucs_config_get(config, &addr_range).text, &options.block);
    return options;
}
