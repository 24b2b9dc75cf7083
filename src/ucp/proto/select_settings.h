/* The settings that overrule the choice of protocols. */
#ifndef UCP_PROTO_SELECT_SETTINGS_H
#define UCP_PROTO_SELECT_SETTINGS_H

#include <ucp/proto/select.h>

/* Each size may be UCS_SIZE_AUTO. */
typedef struct {
    bool uses_estimates;
    size_t rendezvous_from;
    const ucp_protocol_t *scheme; /* NULL: any */
    size_t zcopy_from;
    size_t longest_piece;
} ucp_select_options_t;

ucp_select_options_t ucp_select_options_read(const uct_iface_t *iface);

#endif
