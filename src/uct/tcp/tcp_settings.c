/* The settings of tcp. */
#include <uct/tcp/tcp.h>

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const ucs_syntax_t segment_syntax = {
    .description = "a size from 1k to 16m",
    .parse = ucs_parse_size,
    .lowest = UCS_KIB,
    .highest = UCT_MAX_PAYLOAD,
};

const ucs_setting_t tcp_tx_seg_size = {
    .name = "TCP_TX_SEG_SIZE",
    .default_text = "64k",
    .syntax = &segment_syntax,
    .help = "The buffer in which tcp gathers short messages, and packs data that is not "
            "contiguous.",
    .is_shared = true,
};

const ucs_setting_t tcp_rx_seg_size = {
    .name = "TCP_RX_SEG_SIZE",
    .default_text = "64k",
    .syntax = &segment_syntax,
    .help = "The buffer into which tcp reads short messages. Long ones bypass it.",
    .is_shared = true,
};

static const ucs_syntax_t buffer_syntax = {
    .description = "auto, or a size up to 512m",
    .parse = ucs_parse_size,
    .keywords = ucs_keywords_auto,
    .highest = 512 * UCS_MIB, /* the kernel doubles it in an int */
};

const ucs_setting_t tcp_sndbuf = {
    .name = "TCP_SNDBUF",
    .default_text = "auto",
    .syntax = &buffer_syntax,
    .help = "The kernel's send buffer for each socket (SO_SNDBUF), at most net.core.wmem_max. With "
            "auto the kernel grows it as needed, up to net.ipv4.tcp_wmem.",
    .is_shared = true,
};

const ucs_setting_t tcp_rcvbuf = {
    .name = "TCP_RCVBUF",
    .default_text = "auto",
    .syntax = &buffer_syntax,
    .help = "The kernel's receive buffer for each socket (SO_RCVBUF), at most net.core.rmem_max. "
            "With auto the kernel grows it as needed, up to net.ipv4.tcp_rmem.",
    .is_shared = true,
};

static const ucs_syntax_t rails_syntax = {
    .description = "a number from 1 to 8",
    .parse = ucs_parse_number,
    .lowest = 1,
    .highest = TCP_MAX_RAILS,
};

const ucs_setting_t tcp_most_rails = {
    .name = "TCP_RAILS",
    .default_text = "2",
    .syntax = &rails_syntax,
    .help = "How many sockets may share the long messages to a peer on another host. They are "
            "opened once the network holds such messages up, and spread over the devices that "
            "UCX_NET_DEVICES names. The lower value of the two ends counts.",
};

const ucs_setting_t tcp_near_rtt = {
    .name = "TCP_NEAR_RTT",
    .default_text = "250us",
    .syntax = &ucs_syntax_time,
    .help = "Where the system's congestion control is BBR, a peer whose round trip is shorter than "
            "this gets Reno, because BBR's pacing would slow its long messages. 0 keeps BBR for "
            "every peer.",
};

const ucs_setting_t tcp_batch = {
    .name = "TCP_BATCH",
    .default_text = "y",
    .syntax = &ucs_syntax_switch,
    .help = "Gather a burst of more than 8 sends, and those that come within milliseconds of one, "
            "and write them together. They complete in the next progress call. If none comes, a "
            "thread writes them within about 4ms.",
};

static bool parse_port(const ucs_syntax_t *syntax, const char **text, size_t *port)
{
    size_t number;
    char *end;

    *text += strspn(*text, " ");
    if (!isdigit((unsigned char)**text)) {
        return false;
    }
    number = strtoul(*text, &end, 10);
    *port = ucs_min(number, UINT16_MAX);
    *text = end + strspn(end, " ");
    return *port == number || syntax->clamps;
}

static bool parse_port_range(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    if (!parse_port(syntax, &text, &value->pair[0])) {
        return false;
    }
    value->pair[1] = value->pair[0];
    if (*text == '-') {
        text++;
        if (!parse_port(syntax, &text, &value->pair[1])) {
            return false;
        }
    }
    return *text == '\0' && value->pair[0] <= value->pair[1];
}

static const ucs_syntax_t port_range_syntax = {
    .description = "0 for any port, a port, or a range such as 40000-40100",
    .parse = parse_port_range,
};

const ucs_setting_t tcp_port_range = {
    .name = "TCP_PORT_RANGE",
    .default_text = "0",
    .syntax = &port_range_syntax,
    .help = "The ports on which workers take connections. Each worker needs one.",
    .is_shared = true,
};

static const ucs_syntax_t family_syntax = {
    .description = "inet (IPv4), inet6, or both, separated by a comma",
    .parse = ucs_parse_list,
    .keywords = (const char *const[]){"inet", "inet6", NULL},
};

const ucs_setting_t tcp_af_prio = {
    .name = "TCP_AF_PRIO",
    .default_text = "inet,inet6",
    .syntax = &family_syntax,
    .help = "The address families that a worker's address holds, in the order to try them.",
};

ucs_setting_group_t tcp_settings = {
    &tcp_tx_seg_size, &tcp_rx_seg_size, &tcp_sndbuf,  &tcp_rcvbuf,   &tcp_most_rails,
    &tcp_batch,       &tcp_port_range,  &tcp_af_prio, &tcp_near_rtt, NULL};
