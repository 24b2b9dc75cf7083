/* Access to windows: by loads and stores on this host, and otherwise by UCP's one-sided calls. */
#include <group/api/call.h>

#include <group/engine/transfer.h>
#include <ucp/api/ucpx.h>

static const ucp_atomic_op_t ucp_ops[] = {
    [TW_ATOMIC_ADD] = UCP_ATOMIC_OP_ADD, [TW_ATOMIC_SET] = UCP_ATOMIC_OP_SWAP,
    [TW_ATOMIC_AND] = UCP_ATOMIC_OP_AND, [TW_ATOMIC_OR] = UCP_ATOMIC_OP_OR,
    [TW_ATOMIC_XOR] = UCP_ATOMIC_OP_XOR, [TW_ATOMIC_COMPARE_SET] = UCP_ATOMIC_OP_CSWAP};

static ucs_status_t check_window(const tw_window_t *window, const char *call)
{
    return window != NULL ? tw_check_group(window->group, call)
                          : tw_refuse_argument(NULL, "%s needs a window, and got NULL", call);
}

static ucs_status_t check_range(const tw_window_t *window, const char *call, int rank,
                                size_t offset, size_t bytes, size_t alignment)
{
    if (offset > window->bytes || bytes > window->bytes - offset) {
        return tw_bad_argument(window->group,
                               "%s: %zu bytes at offset %zu are beyond a window of %zu", call,
                               bytes, offset, window->bytes);
    }
    if (offset % alignment != 0) {
        return tw_bad_argument(window->group, "%s: the offset %zu is not a multiple of %zu", call,
                               offset, alignment);
    }
    return tw_check_rank(window->group, call, rank);
}

static tw_request_t *request_for(tw_window_t *window, tw_access_kind_t kind, tw_request_t *on_stack,
                                 tw_request_t **handle)
{
    tw_request_t *request = tw_request_for(
        window->group, kind == TW_WAIT_SIGNAL ? TW_REQUEST_SIGNAL : TW_REQUEST_ACCESS, on_stack,
        handle);

    if (request != NULL) {
        request->access.kind = kind;
        request->access.window = window;
        request->access.seen = NULL;
    }
    return request;
}

static ucs_status_t run(tw_request_t *request, bool (*start)(tw_request_t *request),
                        tw_request_t **handle)
{
    tw_call_start(request, start);
    tw_request_advance(request);
    return tw_call_return(request, handle);
}

/* The endpoint to a rank on another host, whose key is then unpacked. NULL after a failure. */
static ucp_ep_h reach(tw_request_t *request, tw_window_t *window, int rank)
{
    tw_remote_part_t *part = &window->remote[rank];
    ucp_ep_h ep = tw_transfer_prepare(request, rank);

    if (ep != NULL &&
        (window->group->members[rank].has_left ||
         (part->key == NULL && ucp_ep_rkey_unpack(ep, window->keys + rank * window->key_stride,
                                                  &part->key) != UCS_OK))) {
        tw_group_miss(window->group, rank, tw_group_first_unfinished(window->group));
        return NULL;
    }
    return ep;
}

#define UPDATE(word, op, value, expected)                    \
    ((op) == TW_ATOMIC_ADD   ? atomic_fetch_add(word, value) \
     : (op) == TW_ATOMIC_SET ? atomic_exchange(word, value)  \
     : (op) == TW_ATOMIC_AND ? atomic_fetch_and(word, value) \
     : (op) == TW_ATOMIC_OR  ? atomic_fetch_or(word, value)  \
     : (op) == TW_ATOMIC_XOR                                 \
         ? atomic_fetch_xor(word, value)                     \
         : (atomic_compare_exchange_strong(word, &(expected), value), expected))

static uint64_t update(void *word, size_t size, tw_atomic_op_t op, uint64_t value,
                       uint64_t expected)
{
    uint32_t narrow_expected = (uint32_t)expected;

    return size == sizeof(uint32_t)
               ? UPDATE((_Atomic uint32_t *)word, op, (uint32_t)value, narrow_expected)
               : UPDATE((_Atomic uint64_t *)word, op, value, expected);
}

static bool transfer_here(tw_request_t *request)
{
    char *part = tw_window_pointer(request->access.window, request->access.rank);
    char *there = part + request->access.offset;
    bool is_get = request->access.kind == TW_GET;
    tw_signal_t signal = request->access.signal;
    char *buffer = request->access.buffer;

    if (ucpx_worker_copy(request->group->world->worker, is_get ? buffer : there,
                         is_get ? there : buffer, request->access.bytes) != UCS_OK) {
        tw_group_give_up(request->group, UCS_ERR_IO_ERROR,
                         "cannot copy between GPU memory and a window");
        return false;
    }
    if (request->access.kind == TW_PUT_SIGNAL) {
        update(part + signal.offset, sizeof(uint64_t), signal.op, signal.value, 0);
    }
    return true;
}

static bool transfer_afar(tw_request_t *request)
{
    const ucp_request_param_t param = {0};
    tw_access_kind_t kind = request->access.kind;
    tw_window_t *window = request->access.window;
    tw_signal_t signal = request->access.signal;
    void *buffer = request->access.buffer;
    size_t bytes = request->access.bytes;
    int rank = request->access.rank;
    tw_remote_part_t *part = &window->remote[rank];
    tw_transfer_t transfer = {NULL, rank, kind == TW_GET ? TW_FILLS_BUFFER : TW_READS_BUFFER,
                              bytes};
    ucp_ep_h ep = reach(request, window, rank);
    uint64_t address = part->address + request->access.offset;

    if (ep == NULL) {
        return false;
    }
    if (kind != TW_GET) {
        part->last_put = ++window->puts;
        tw_group_peer(window->group, rank)->has_messages = true;
    }
    if (kind == TW_GET) {
        transfer.handle = ucp_get_nbx(ep, buffer, bytes, address, part->key, &param);
    } else if (kind == TW_PUT) {
        transfer.handle = ucp_put_nbx(ep, buffer, bytes, address, part->key, &param);
    } else {
        transfer.handle =
            ucpx_put_signal_nbx(ep, buffer, bytes, address, part->key,
                                &(ucpx_signal_t){ucp_ops[signal.op], signal.value,
                                                 part->address + signal.offset, part->key},
                                &param);
    }
    return tw_transfer_add(request, transfer);
}

static ucs_status_t transfer(tw_access_kind_t kind, void *buffer, size_t bytes, int rank,
                             size_t offset, tw_signal_t signal, tw_window_t *window,
                             tw_request_t **handle)
{
    const char *name = tw_access_names[kind];
    ucs_status_t status = check_window(window, name);
    tw_request_t on_stack;
    tw_request_t *request;

    if (status == UCS_OK) {
        status = check_range(window, name, rank, offset, bytes, 1);
    }
    if (status == UCS_OK) {
        status = tw_check_buffer(window->group, name, buffer, 1, bytes, TW_UINT8, &bytes);
    }
    if (status == UCS_OK && kind == TW_PUT_SIGNAL) {
        status =
            (unsigned)signal.op <= TW_ATOMIC_SET
                ? check_range(window, name, rank, signal.offset, sizeof(uint64_t), sizeof(uint64_t))
                : tw_bad_argument(window->group, "put_signal: a signal can only add or set");
    }
    if (status != UCS_OK) {
        return status;
    }
    request = request_for(window, kind, &on_stack, handle);
    if (request == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    request->access.buffer = buffer;
    request->access.bytes = bytes;
    request->access.rank = rank;
    request->access.offset = offset;
    request->access.signal = signal;
    return run(request, tw_window_pointer(window, rank) != NULL ? transfer_here : transfer_afar,
               handle);
}

ucs_status_t tw_put(const void *from, size_t bytes, int rank, size_t offset, tw_window_t *window,
                    tw_request_t **request)
{
    return transfer(TW_PUT, (void *)from, bytes, rank, offset, (tw_signal_t){0}, window, request);
}

ucs_status_t tw_get(void *to, size_t bytes, int rank, size_t offset, tw_window_t *window,
                    tw_request_t **request)
{
    return transfer(TW_GET, to, bytes, rank, offset, (tw_signal_t){0}, window, request);
}

ucs_status_t tw_put_signal(const void *from, size_t bytes, int rank, size_t offset,
                           size_t signal_offset, tw_atomic_op_t op, uint64_t value,
                           tw_window_t *window, tw_request_t **request)
{
    return transfer(TW_PUT_SIGNAL, (void *)from, bytes, rank, offset,
                    (tw_signal_t){signal_offset, op, value}, window, request);
}

static bool flush(tw_request_t *request)
{
    tw_window_t *window = request->access.window;

    request->access.seen = &window->arrived;
    request->access.value = window->puts;
    atomic_thread_fence(memory_order_seq_cst);
    for (int rank = 0; window->remote != NULL && rank < window->group->size; rank++) {
        ucp_ep_h ep;

        if (window->remote[rank].last_put <= window->arrived) {
            continue;
        }
        ep = tw_transfer_prepare(request, rank);
        if (ep == NULL ||
            !tw_transfer_add(request,
                             (tw_transfer_t){ucp_ep_flush_nbx(ep, &(ucp_request_param_t){0}), rank,
                                             TW_HAS_NO_BUFFER, 0})) {
            return false;
        }
    }
    return true;
}

ucs_status_t tw_quiet(tw_window_t *window, tw_request_t **request)
{
    ucs_status_t status = check_window(window, "quiet");
    tw_request_t on_stack;
    tw_request_t *call;

    if (status != UCS_OK) {
        return status;
    }
    call = request_for(window, TW_QUIET, &on_stack, request);
    if (call == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    return run(call, flush, request);
}

typedef union {
    uint32_t narrow;
    uint64_t wide;
} word_t;

/* The worker may write the reply after a call has failed, so it is not on the caller's stack. */
typedef struct {
    ucs_list_t link;
    word_t operand;
    word_t reply;
} exchange_t;

static word_t word_of(uint64_t value, size_t size)
{
    return size == sizeof(uint32_t) ? (word_t){.narrow = (uint32_t)value} : (word_t){.wide = value};
}

static bool update_afar(tw_request_t *request, tw_window_t *window, exchange_t *exchange,
                        size_t size, tw_atomic_op_t op, int rank, size_t offset)
{
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                 .datatype = ucp_dt_make_contig(size),
                                 .reply_buffer = &exchange->reply};
    const tw_remote_part_t *part = &window->remote[rank];
    ucp_ep_h ep = reach(request, window, rank);

    return ep != NULL &&
           tw_transfer_add(request, (tw_transfer_t){ucp_atomic_op_nbx(
                                                        ep, ucp_ops[op], &exchange->operand, 1,
                                                        part->address + offset, part->key, &param),
                                                    rank, TW_HAS_NO_BUFFER, 0});
}

static ucs_status_t atomic_afar(tw_request_t *request, tw_window_t *window, size_t size,
                                tw_atomic_op_t op, uint64_t value, uint64_t *word, int rank,
                                size_t offset)
{
    tw_group_t *group = window->group;
    exchange_t *exchange = malloc(sizeof(*exchange));
    ucs_status_t status;

    if (exchange == NULL) {
        return tw_refuse_memory(&group->world->options);
    }
    exchange->operand = word_of(op == TW_ATOMIC_COMPARE_SET ? *word : value, size);
    exchange->reply = word_of(value, size);
    request->is_ending =
        !(tw_call_begin(request) && update_afar(request, window, exchange, size, op, rank, offset));
    group->references++;
    tw_request_advance(request);
    tw_wait(request);
    status = request->status == UCS_OK ? UCS_OK : tw_fault_report(group);
    if (status == UCS_OK) {
        *word = size == sizeof(uint32_t) ? exchange->reply.narrow : exchange->reply.wide;
        free(exchange);
    } else {
        ucs_list_append(&group->world->orphans, &exchange->link);
    }
    tw_group_release(group);
    return status;
}

ucs_status_t tw_atomic(tw_atomic_op_t op, tw_type_t type, uint64_t value, uint64_t expected,
                       uint64_t *old, int rank, size_t offset, tw_window_t *window)
{
    ucs_status_t status = check_window(window, "atomic");
    char *part = tw_window_pointer(window, rank);
    uint64_t word = expected;
    tw_request_t request;

    if (status != UCS_OK) {
        return status;
    }
    if (window->group->open_batches != 0 && tw_open_batch(window->group) != NULL) {
        return tw_check_unqueued(window->group, "atomic");
    }
    if (type < TW_INT32 || type > TW_UINT64 || (unsigned)op > TW_ATOMIC_COMPARE_SET) {
        return tw_bad_argument(
            window->group, "atomic needs a TW_ATOMIC_ operation, and an integer of 32 or 64 bits");
    }
    status = check_range(window, "atomic", rank, offset, tw_types[type].size, tw_types[type].size);
    if (status != UCS_OK) {
        return status;
    }
    request_for(window, TW_ATOMIC, &request, NULL);
    if (part == NULL) {
        status = atomic_afar(&request, window, tw_types[type].size, op, value, &word, rank, offset);
    } else {
        bool may_start = tw_call_begin(&request);

        word = may_start ? update(part + offset, tw_types[type].size, op, value, expected) : 0;
        tw_request_advance(&request);
        status = tw_call_return(&request, NULL);
    }
    if (status == UCS_OK && old != NULL) {
        *old = type == TW_INT32 ? (uint64_t)(int32_t)word : word;
    }
    return status;
}

/* Progress does the looking. */
static bool watch(tw_request_t *request)
{
    (void)request;
    return true;
}

ucs_status_t tw_wait_signal(size_t offset, tw_compare_t compare, uint64_t value, uint64_t *seen,
                            tw_window_t *window, tw_request_t **request)
{
    ucs_status_t status = check_window(window, "wait_signal");
    tw_request_t on_stack;
    tw_request_t *call;

    if (status == UCS_OK) {
        status =
            (unsigned)compare <= TW_LE
                ? check_range(window, "wait_signal", 0, offset, sizeof(uint64_t), sizeof(uint64_t))
                : tw_bad_argument(window->group, "wait_signal: %d is not a comparison",
                                  (int)compare);
    }
    if (status != UCS_OK) {
        return status;
    }
    call = request_for(window, TW_WAIT_SIGNAL, &on_stack, request);
    if (call == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    call->access.word = (void *)((char *)tw_window_pointer(window, window->group->rank) + offset);
    call->access.compare = compare;
    call->access.value = value;
    call->access.seen = seen;
    return run(call, watch, request);
}
