/* Public types that settings and parameters use. */
#ifndef UCS_CONFIG_TYPES_H
#define UCS_CONFIG_TYPES_H

#include <sys/socket.h>

/* From the most severe to the most talkative. */
typedef enum {
    UCS_LOG_LEVEL_FATAL,
    UCS_LOG_LEVEL_ERROR,
    UCS_LOG_LEVEL_WARN,
    UCS_LOG_LEVEL_DIAG,
    UCS_LOG_LEVEL_INFO,
    UCS_LOG_LEVEL_DEBUG,
    UCS_LOG_LEVEL_TRACE,
    UCS_LOG_LEVEL_TRACE_REQ,
    UCS_LOG_LEVEL_TRACE_DATA,
    UCS_LOG_LEVEL_TRACE_ASYNC,
    UCS_LOG_LEVEL_TRACE_FUNC,
    UCS_LOG_LEVEL_TRACE_POLL,
    UCS_LOG_LEVEL_LAST,
    UCS_LOG_LEVEL_PRINT /* written whatever the configured level */
} ucs_log_level_t;

/* What ucp_config_print writes. */
typedef enum {
    UCS_CONFIG_PRINT_CONFIG = 1 << 0,         /* UCX_NAME=value lines */
    UCS_CONFIG_PRINT_HEADER = 1 << 1,         /* the title */
    UCS_CONFIG_PRINT_DOC = 1 << 2,            /* each setting's help and syntax */
    UCS_CONFIG_PRINT_HIDDEN = 1 << 3,         /* other spellings of a setting's name */
    UCS_CONFIG_PRINT_COMMENT_DEFAULT = 1 << 4 /* "# " before settings left at their default */
} ucs_config_print_flags_t;

/* An IPv4 or IPv6 address with its port. */
typedef struct ucs_sock_addr {
    const struct sockaddr *addr;
    socklen_t addrlen;
} ucs_sock_addr_t;

#endif
