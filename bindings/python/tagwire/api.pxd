from libc.stdint cimport uint64_t


cdef extern from "<ucp/api/ucpx.h>" nogil:
    ctypedef int ucs_status_t
    ctypedef int ucs_log_level_t
    ctypedef struct ucp_config_t
    enum: UCS_OK, UCS_INPROGRESS, UCS_ERR_INVALID_PARAM, UCS_LOG_LEVEL_WARN

    ucs_status_t ucp_config_read(const char *, const char *, ucp_config_t **)
    ucs_status_t ucp_config_modify(ucp_config_t *, const char *, const char *)
    void ucp_config_release(ucp_config_t *)
    void ucpx_set_log_handler(void *)


cdef extern from "<tagwire/group.h>" nogil:
    ctypedef struct tw_group_t
    ctypedef struct tw_request_t
    ctypedef struct tw_window_t
    ctypedef int tw_type_t
    ctypedef int tw_op_t
    ctypedef int tw_atomic_op_t
    ctypedef int tw_compare_t
    enum: TW_INT8, TW_UINT8, TW_INT16, TW_UINT16, TW_INT32, TW_UINT32, TW_INT64, TW_UINT64
    enum: TW_FLOAT16, TW_BFLOAT16, TW_FLOAT32, TW_FLOAT64, TW_FLOAT8_E4M3, TW_FLOAT8_E5M2
    enum: TW_SUM, TW_PROD, TW_MIN, TW_MAX, TW_AVG, TW_BAND, TW_BOR, TW_BXOR
    enum: TW_ATOMIC_ADD, TW_ATOMIC_SET, TW_ATOMIC_AND, TW_ATOMIC_OR, TW_ATOMIC_XOR
    enum: TW_ATOMIC_COMPARE_SET
    enum: TW_EQ, TW_NE, TW_GT, TW_GE, TW_LT, TW_LE
    enum: TW_MAX_RANKS, TW_ANY_RANK, TW_NO_COLOR
    enum: TW_ERR_RANK_FAILED, TW_ERR_MISMATCH, TW_ERR_TIMED_OUT, TW_ERR_ABORTED, TW_ERR_NAN

    ctypedef struct tw_error_t:
        const char *text
        int rank_count
        const int *ranks

    ctypedef struct tw_group_options_t:
        double timeout
        int check_nan
        int is_quiet
        const ucp_config_t *config
        int (*is_interrupted)(void *) noexcept nogil

    ctypedef struct tw_unique_id_t:
        pass

    ctypedef struct tw_exchange_t:
        int (*all_gather)(const void *, void *, size_t, void *) noexcept nogil
        int (*set)(const char *, const void *, size_t, void *) noexcept nogil
        int (*get)(const char *, void *, size_t *, void *) noexcept nogil
        void *arg

    const tw_error_t *tw_last_error()
    ucs_status_t tw_unique_id(const tw_group_options_t *, tw_unique_id_t *)
    ucs_status_t tw_group_from_env(const tw_group_options_t *, tw_group_t **)
    ucs_status_t tw_group_from_id(
        const tw_unique_id_t *, int, int, const tw_group_options_t *, tw_group_t **)
    ucs_status_t tw_group_from_exchange(
        const tw_exchange_t *, int, int, const tw_group_options_t *, tw_group_t **)
    int tw_group_rank(const tw_group_t *)
    int tw_group_size(const tw_group_t *)
    int tw_group_host(const tw_group_t *, int)
    int tw_group_former_rank(const tw_group_t *, int)
    ucs_status_t tw_group_set_timeout(tw_group_t *, double)
    ucs_status_t tw_group_dump(tw_group_t *, const char *)
    ucs_status_t tw_group_destroy(tw_group_t *)
    ucs_status_t tw_group_split(tw_group_t *, int, int, tw_group_t **)
    ucs_status_t tw_group_shrink(tw_group_t *, const int *, int, tw_group_t **)
    ucs_status_t tw_group_grow(tw_group_t *, const tw_unique_id_t *, int, tw_group_t **)
    void tw_group_abort(tw_group_t *, const char *)
    ucs_status_t tw_group_status(tw_group_t *)
    ucs_status_t tw_stream_begin(void *, tw_group_t *)
    ucs_status_t tw_stream_end(tw_group_t *)

    ucs_status_t tw_request_wait(tw_request_t *)
    ucs_status_t tw_request_test(tw_request_t *)
    void tw_request_notify(tw_request_t *, void (*)(void *) noexcept nogil, void *)

    ucs_status_t tw_all_reduce(
        const void *, void *, size_t, tw_type_t, tw_op_t, tw_group_t *, tw_request_t **)
    ucs_status_t tw_reduce(
        const void *, void *, size_t, tw_type_t, tw_op_t, int, tw_group_t *, tw_request_t **)
    ucs_status_t tw_reduce_scatter(
        const void *, void *, size_t, tw_type_t, tw_op_t, tw_group_t *, tw_request_t **)
    ucs_status_t tw_all_gather(
        const void *, void *, size_t, tw_type_t, tw_group_t *, tw_request_t **)
    ucs_status_t tw_all_to_all(
        const void *, void *, size_t, tw_type_t, tw_group_t *, tw_request_t **)
    ucs_status_t tw_broadcast(
        const void *, void *, size_t, tw_type_t, int, tw_group_t *, tw_request_t **)
    ucs_status_t tw_gather(
        const void *, void *, size_t, tw_type_t, int, tw_group_t *, tw_request_t **)
    ucs_status_t tw_scatter(
        const void *, void *, size_t, tw_type_t, int, tw_group_t *, tw_request_t **)
    ucs_status_t tw_barrier(tw_group_t *, tw_request_t **)
    ucs_status_t tw_all_gather_v(
        const void *, void *, const size_t *, tw_type_t, tw_group_t *, tw_request_t **)
    ucs_status_t tw_all_to_all_v(
        const void *, const size_t *, void *, const size_t *, tw_type_t, tw_group_t *,
        tw_request_t **)
    ucs_status_t tw_send(const void *, size_t, tw_type_t, int, int, tw_group_t *, tw_request_t **)
    ucs_status_t tw_receive(void *, size_t, tw_type_t, int, int, tw_group_t *, tw_request_t **)
    ucs_status_t tw_receive_any(
        void *, size_t, tw_type_t, int *, int, tw_group_t *, tw_request_t **)

    ucs_status_t tw_window_create(size_t, tw_group_t *, tw_window_t **)
    ucs_status_t tw_window_destroy(tw_window_t *)
    void *tw_window_keep_memory(tw_window_t *, size_t *)
    void *tw_window_pointer(const tw_window_t *, int)
    ucs_status_t tw_put(const void *, size_t, int, size_t, tw_window_t *, tw_request_t **)
    ucs_status_t tw_get(void *, size_t, int, size_t, tw_window_t *, tw_request_t **)
    ucs_status_t tw_quiet(tw_window_t *, tw_request_t **)
    ucs_status_t tw_atomic(
        tw_atomic_op_t, tw_type_t, uint64_t, uint64_t, uint64_t *, int, size_t, tw_window_t *)
    ucs_status_t tw_put_signal(
        const void *, size_t, int, size_t, size_t, tw_atomic_op_t, uint64_t, tw_window_t *,
        tw_request_t **)
    ucs_status_t tw_wait_signal(
        size_t, tw_compare_t, uint64_t, uint64_t *, tw_window_t *, tw_request_t **)


cdef extern from "ended.h" nogil:
    ctypedef struct ended_t:
        ended_t *next
        void *request

    void reset_ended()
    void add_ended(void *) noexcept
    ended_t *take_ended()
