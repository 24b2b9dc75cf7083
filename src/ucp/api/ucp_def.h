/*
 * Handles and basic types.
 *
 * Most calls take a structure whose `field_mask` says which members are set (parameters) or
 * wanted (attributes). Members outside the mask are never touched, and unknown bits are ignored.
 */
#ifndef UCP_API_UCP_DEF_H
#define UCP_API_UCP_DEF_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>
#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>
#include <ucs/sys/compiler_def.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/status.h>
#include <ucs/type/thread_mode.h>

/* Room for the name of a context, worker or endpoint, with its terminator. */
#define UCP_ENTITY_NAME_MAX 32

typedef struct ucp_config ucp_config_t;
typedef struct ucp_address ucp_address_t;

typedef struct ucp_context *ucp_context_h;
typedef struct ucp_worker *ucp_worker_h;
typedef struct ucp_ep *ucp_ep_h;
typedef struct ucp_listener *ucp_listener_h;
typedef struct ucp_conn_request *ucp_conn_request_h;
typedef struct ucp_mem *ucp_mem_h;
typedef struct ucp_rkey *ucp_rkey_h;
typedef struct ucp_recv_desc *ucp_tag_message_h;
typedef struct ucp_device_local_mem_list *ucp_device_local_mem_list_h;
typedef struct ucp_device_remote_mem_list *ucp_device_remote_mem_list_h;

typedef uint64_t ucp_tag_t;
typedef uint64_t ucp_datatype_t;

/* What a tagged receive or probe matched. */
typedef struct ucp_tag_recv_info {
    ucp_tag_t sender_tag;
    size_t length; /* after a truncation, the bytes that were stored */
} ucp_tag_recv_info_t;

#endif
