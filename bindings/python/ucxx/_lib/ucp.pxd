# The parts of the installed headers, and of events.h, that the bindings use.
from libc.stdint cimport uint32_t, uint64_t
from libc.stdio cimport FILE


cdef extern from "<sys/socket.h>" nogil:
    struct sockaddr
    struct sockaddr_storage:
        pass


cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t *, int, unsigned)
    int sem_post(sem_t *)
    int sem_wait(sem_t *)


cdef extern from "<ucp/api/ucpx.h>" nogil:
    ctypedef enum ucs_status_t:
        UCS_OK, UCS_INPROGRESS, UCS_ERR_BUSY, UCS_ERR_CANCELED, UCS_ERR_NOT_CONNECTED
        UCS_ERR_CONNECTION_RESET, UCS_ERR_MESSAGE_TRUNCATED, UCS_ERR_NO_MEMORY
        UCS_ERR_NO_MESSAGE, UCS_ERR_NO_DEVICE, UCS_ERR_UNSUPPORTED, UCS_ERR_ENDPOINT_TIMEOUT
    const char *ucs_status_string(ucs_status_t status)
    bint UCS_PTR_IS_PTR(void *result)
    ucs_status_t UCS_PTR_STATUS(void *result)

    enum:
        UCS_LOG_LEVEL_ERROR, UCS_CONFIG_PRINT_CONFIG, UCS_CONFIG_PRINT_COMMENT_DEFAULT
        UCS_THREAD_MODE_MULTI
        UCP_PARAM_FIELD_FEATURES, UCP_WORKER_PARAM_FIELD_THREAD_MODE
        UCP_FEATURE_TAG, UCP_FEATURE_RMA, UCP_FEATURE_AMO32, UCP_FEATURE_AMO64
        UCP_FEATURE_WAKEUP, UCP_FEATURE_STREAM, UCP_FEATURE_AM
        UCP_WORKER_ADDRESS_ATTR_FIELD_UID
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, UCP_EP_PARAM_FIELD_SOCK_ADDR
        UCP_EP_PARAM_FIELD_CONN_REQUEST, UCP_EP_PARAM_FIELD_ERR_HANDLER
        UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR, UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR
        UCP_EP_PARAM_FIELD_USER_DATA, UCP_EP_CLOSE_FLAG_FORCE, UCPX_EP_CLOSE_FLAG_FINAL
        UCP_EP_PARAM_FIELD_FLAGS, UCPX_EP_PARAMS_FLAG_ENCRYPT, UCPX_CHANNEL_BINDING_BYTES
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER
        UCP_LISTENER_ATTR_FIELD_SOCKADDR
        UCP_OP_ATTR_FIELD_CALLBACK, UCP_OP_ATTR_FIELD_USER_DATA, UCP_OP_ATTR_FIELD_FLAGS
        UCP_OP_ATTR_FIELD_RECV_INFO, UCP_OP_ATTR_FIELD_REQUEST
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS, UCP_MEM_MAP_PARAM_FIELD_LENGTH
        UCP_MEM_MAP_PARAM_FIELD_PROT, UCP_MEM_MAP_PROT_LOCAL_READ, UCP_MEM_MAP_PROT_LOCAL_WRITE
        UCP_MEM_MAP_PROT_REMOTE_READ, UCP_MEM_MAP_PROT_REMOTE_WRITE
        UCP_MEM_MAP_PARAM_FIELD_FLAGS, UCP_MEM_MAP_ALLOCATE, UCP_MEM_ATTR_FIELD_ADDRESS
        UCP_STREAM_RECV_FLAG_WAITALL, UCP_AM_SEND_FLAG_REPLY, UCP_AM_FLAG_PERSISTENT_DATA
        UCP_AM_HANDLER_PARAM_FIELD_ID, UCP_AM_HANDLER_PARAM_FIELD_CB
        UCP_AM_HANDLER_PARAM_FIELD_ARG, UCP_AM_HANDLER_PARAM_FIELD_FLAGS

    ctypedef struct ucp_config_t
    ctypedef struct ucp_address_t
    ctypedef struct ucp_context "struct ucp_context"
    ctypedef struct ucp_worker "struct ucp_worker"
    ctypedef struct ucp_ep "struct ucp_ep"
    ctypedef struct ucp_listener "struct ucp_listener"
    ctypedef struct ucp_conn_request "struct ucp_conn_request"
    ctypedef struct ucp_recv_desc "struct ucp_recv_desc"
    ctypedef struct ucp_mem "struct ucp_mem"
    ctypedef struct ucp_rkey "struct ucp_rkey"

    ctypedef enum ucp_atomic_op_t:
        UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_SWAP
    ctypedef struct ucpx_signal_t:
        ucp_atomic_op_t op
        uint64_t value, remote_addr
        ucp_rkey *rkey
    ctypedef struct ucp_mem_map_params_t:
        int memory_type
        uint64_t field_mask
        void *address
        size_t length
        unsigned flags, prot
    ctypedef struct ucp_mem_attr_t:
        uint64_t field_mask
        void *address
    ctypedef struct ucp_memh_pack_params_t:
        uint64_t field_mask
    ctypedef struct ucs_sock_addr_t:
        const sockaddr *addr
        unsigned addrlen
    ctypedef struct handler_t "ucp_err_handler_t":
        void *cb
        void *arg
    ctypedef struct ucp_params_t:
        uint64_t field_mask, features
    ctypedef struct ucp_worker_params_t:
        uint64_t field_mask
        int thread_mode
    ctypedef struct ucp_worker_address_attr_t:
        uint64_t field_mask, worker_uid
    ctypedef struct ucp_ep_params_t:
        uint64_t field_mask
        unsigned flags
        const ucp_address_t *address
        ucs_sock_addr_t sockaddr
        ucp_conn_request *conn_request
        handler_t err_handler
        void *user_data
    ctypedef struct ucp_ep_attr_t:
        uint64_t field_mask
        sockaddr_storage local_sockaddr, remote_sockaddr
    ctypedef struct ucp_listener_params_t:
        uint64_t field_mask
        ucs_sock_addr_t sockaddr
        handler_t conn_handler
    ctypedef struct ucp_listener_attr_t:
        uint64_t field_mask
        sockaddr_storage sockaddr
    ctypedef struct ucp_tag_recv_info_t:
        uint64_t sender_tag
        size_t length
    enum:
        UCP_ATTR_FIELD_MEMORY_TYPES, UCP_ATTR_FIELD_REQUEST_SIZE
        UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_CUDA
        UCP_OP_ATTR_FIELD_MEMORY_TYPE, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE

    ctypedef struct ucp_context_attr_t:
        uint64_t field_mask
        uint64_t memory_types
        size_t request_size

    ctypedef struct ucp_am_handler_param_t:
        uint64_t field_mask
        unsigned id
        uint32_t flags
        void *cb
        void *arg
    ctypedef struct ucp_request_param_t:
        uint32_t op_attr_mask, flags
        int memory_type
        void *request
        void *callback "cb.send"
        void *user_data
        ucp_tag_recv_info_t *tag_info "recv_info.tag_info"
        size_t *length "recv_info.length"

    void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release)
    const char *ucpx_get_version_string()
    void ucpx_set_log_handler(void *handler)

    ucs_status_t ucp_config_read(const char *prefix, const char *file, ucp_config_t **config)
    ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value)
    void ucp_config_print(ucp_config_t *config, FILE *stream, const char *title, int flags)
    void ucp_config_release(ucp_config_t *config)
    ucs_status_t ucp_init(ucp_params_t *params, ucp_config_t *config, ucp_context **context)
    void ucp_context_print_info(ucp_context *context, FILE *stream)
    void ucp_cleanup(ucp_context *context)

    ucs_status_t ucp_worker_create(ucp_context *, ucp_worker_params_t *, ucp_worker **)
    void ucp_worker_destroy(ucp_worker *)
    void ucp_worker_print_info(ucp_worker *, FILE *)
    ucs_status_t ucpx_worker_dump(ucp_worker *, const char *)
    ucs_status_t ucpx_worker_name_tag(ucp_worker *, uint64_t, uint64_t, const char *)
    void ucpx_worker_print_stats(ucp_worker *, FILE *)
    unsigned ucp_worker_progress(ucp_worker *)
    ucs_status_t ucp_worker_get_efd(ucp_worker *, int *)
    ucs_status_t ucp_worker_arm(ucp_worker *)
    ucs_status_t ucpx_worker_start_takeover(ucp_worker *, void *, void *)
    ucs_status_t ucpx_cuda_stream_begin(ucp_worker *, void *)
    ucs_status_t ucpx_cuda_stream_follow(ucp_worker *, void *)
    void ucpx_cuda_stream_end(ucp_worker *)
    void ucpx_worker_charge_budget(ucp_worker *, Py_ssize_t)
    ucs_status_t ucp_worker_signal(ucp_worker *)
    ucs_status_t ucp_worker_get_address(ucp_worker *, ucp_address_t **, size_t *)
    void ucp_worker_release_address(ucp_worker *, ucp_address_t *)
    ucs_status_t ucp_worker_address_query(ucp_address_t *, ucp_worker_address_attr_t *)
    ucs_status_t ucp_context_query(ucp_context *, ucp_context_attr_t *)
    ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker *, ucp_am_handler_param_t *)

    ucs_status_t ucp_ep_create(ucp_worker *, ucp_ep_params_t *, ucp_ep **)
    ucs_status_t ucp_ep_query(ucp_ep *, ucp_ep_attr_t *)
    void *ucp_ep_close_nbx(ucp_ep *, ucp_request_param_t *)
    void *ucp_ep_flush_nbx(ucp_ep *, ucp_request_param_t *)
    bint ucpx_ep_has_peer_closed(ucp_ep *)
    ucs_status_t ucp_listener_create(ucp_worker *, ucp_listener_params_t *, ucp_listener **)
    ucs_status_t ucp_listener_query(ucp_listener *, ucp_listener_attr_t *)
    ucs_status_t ucp_listener_reject(ucp_listener *, ucp_conn_request *)
    void ucp_listener_destroy(ucp_listener *)

    void *ucp_tag_send_nbx(ucp_ep *, void *, size_t, uint64_t, ucp_request_param_t *)
    void *ucp_tag_recv_nbx(ucp_worker *, void *, size_t, uint64_t, uint64_t, ucp_request_param_t *)
    ucp_recv_desc *ucp_tag_probe_nb(ucp_worker *, uint64_t, uint64_t, int, ucp_tag_recv_info_t *)
    void *ucpx_tag_recv_from_nbx(
        ucp_ep *, void *, size_t, uint64_t, uint64_t, ucp_request_param_t *
    )
    ucp_recv_desc *ucpx_tag_probe_from_nb(ucp_ep *, uint64_t, uint64_t, int, ucp_tag_recv_info_t *)
    void *ucp_tag_msg_recv_nbx(ucp_worker *, void *, size_t, ucp_recv_desc *, ucp_request_param_t *)
    void *ucp_stream_send_nbx(ucp_ep *, void *, size_t, ucp_request_param_t *)
    void *ucp_stream_recv_nbx(ucp_ep *, void *, size_t, size_t *, ucp_request_param_t *)
    void *ucp_am_send_nbx(ucp_ep *, unsigned, void *, size_t, void *, size_t, ucp_request_param_t *)
    void *ucp_am_recv_data_nbx(ucp_worker *, void *, void *, size_t, ucp_request_param_t *)
    void ucp_am_data_release(ucp_worker *, void *)
    void ucpx_am_data_store(ucp_worker *, void *)
    void *ucpx_tag_send_marked_nbx(
        ucp_ep *, void *, size_t, uint64_t, unsigned, ucp_request_param_t *
    )
    unsigned ucpx_tag_recv_request_mark(void *)
    ucp_ep *ucpx_tag_recv_request_sender(void *)

    ucs_status_t ucp_mem_map(ucp_context *, ucp_mem_map_params_t *, ucp_mem **)
    ucs_status_t ucp_mem_query(ucp_mem *, ucp_mem_attr_t *)
    ucs_status_t ucp_mem_unmap(ucp_context *, ucp_mem *)
    ucs_status_t ucp_memh_pack(ucp_mem *, ucp_memh_pack_params_t *, void **, size_t *)
    void ucp_memh_buffer_release(void *, void *)
    ucs_status_t ucp_ep_rkey_unpack(ucp_ep *, void *, ucp_rkey **)
    void ucp_rkey_destroy(ucp_rkey *)
    void *ucp_put_nbx(ucp_ep *, void *, size_t, uint64_t, ucp_rkey *, ucp_request_param_t *)
    void *ucp_get_nbx(ucp_ep *, void *, size_t, uint64_t, ucp_rkey *, ucp_request_param_t *)
    void *ucpx_put_signal_nbx(
        ucp_ep *, void *, size_t, uint64_t, ucp_rkey *, ucpx_signal_t *, ucp_request_param_t *
    )

    ucs_status_t ucpx_request_move_buffer(void *, void *, size_t *)
    ucs_status_t ucpx_request_withdraw(void *)
    ucs_status_t ucpx_ep_channel_binding(ucp_ep *, unsigned char *)
    void ucp_request_cancel(ucp_worker *, void *)
    void ucp_request_free(void *)


cdef extern from "events.h" nogil:
    const char *GIT_COMMIT
    ctypedef enum event_kind_t:
        REQUEST_DONE, ENDPOINT_FAILED, CLIENT_ARRIVED, AM_ARRIVED, LINE_LOGGED
    ctypedef struct event_t:
        event_kind_t kind
        int status
        void *owner
        void *handle
        uint64_t number
        size_t length
        void *endpoint
    ctypedef struct takeover_t:
        sem_t has_news
        bint has_woken_program
    double seconds_now()
    uint64_t load_word(void *word)
    bint pop_event(event_t *event)
    void forget_events()
    bint progress_for(ucp_worker *worker, double patience, double limit)

    # Only their addresses are taken here.
    void on_sent()
    void on_tag_received()
    void on_bytes_received()
    void on_endpoint_failed()
    void on_client_arrived()
    void on_active_message()
    void on_line()
    void on_takeover()
