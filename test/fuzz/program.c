#include "program.h"

#include <ucp/api/ucpx.h>

enum { PLAIN_HANDLER, KEEPING_HANDLER, TAG = 7, MOST_TIDY_ROUNDS = 10 };

typedef struct {
    void *request;
    char *room_for_request;
    ucp_dt_iov_t pieces[2];
    bool is_done;
} operation_t;

struct program {
    const program_home_t *home;
    uint64_t entropy;
    ucp_worker_h worker;
    ucp_listener_h listener;
    ucp_ep_h ep;
    ucp_ep_h reply_ep;
    ucp_rkey_h rkey;
    bool has_failed;
    size_t kept_count;
    void *kept[PROGRAM_MOST_KEPT];
    size_t operation_count;
    operation_t operations[PROGRAM_MOST_OPERATIONS + 1]; /* the last is for the close */
};

/* An operation that is about to be posted. */
typedef struct {
    void *buffer;
    size_t count;
    ucp_request_param_t param;
} call_t;

static void on_done(void *request, ucs_status_t status, void *user_data)
{
    operation_t *operation = user_data;

    FUZZ_CHECK(!operation->is_done && request == operation->request && status <= UCS_OK);
    operation->is_done = true;
    free(operation->pieces[0].buffer);
    free(operation->pieces[1].buffer);
}

static void on_received(void *request, ucs_status_t status, size_t length, void *user_data)
{
    const operation_t *operation = user_data;

    FUZZ_CHECK(length <= operation->pieces[0].length + operation->pieces[1].length);
    on_done(request, status, user_data);
}

static void on_tag_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                            void *user_data)
{
    on_received(request, status, info->length, user_data);
}

static call_t prepare(program_t *program, uint8_t argument)
{
    static const size_t lengths[] = {0, 8, 100, 900, 3000, 9000, 40000, 100000};
    operation_t *operation = &program->operations[program->operation_count++];
    size_t length = lengths[argument & PROGRAM_SIZE_MASK];
    size_t second = argument & PROGRAM_SCATTERED ? length / 3 : 0;
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    call_t call = {malloc(length - second), /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */
                   length,
                   {UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA, .cb.send = on_done,
                    .user_data = operation}};

    operation->pieces[0] = (ucp_dt_iov_t){call.buffer, length - second};
    if (second > 0) {
        operation->pieces[1] = (ucp_dt_iov_t){malloc(second), second};
        call.buffer = operation->pieces;
        call.count = 2;
        call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        call.param.datatype = ucp_dt_make_iov();
    }
    if (argument & PROGRAM_OWN_REQUEST) {
        ucp_context_query(program->home->context, &attr);
        operation->room_for_request = malloc(attr.request_size);
        call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
        call.param.request = operation->room_for_request + attr.request_size;
    }
    return call;
}

static void track(const call_t *call, void *result)
{
    operation_t *operation = call->param.user_data;

    if (UCS_PTR_IS_PTR(result)) {
        operation->request = result;
    } else {
        on_done(NULL, UCS_PTR_STATUS(result), operation);
    }
}

static void free_finished(program_t *program)
{
    for (size_t i = 0; i < program->operation_count; i++) {
        operation_t *operation = &program->operations[i];

        if (operation->is_done) {
            if (operation->request != NULL && operation->room_for_request == NULL) {
                ucp_request_free(operation->request);
            }
            free(operation->room_for_request);
            *operation = (operation_t){.is_done = true};
        }
    }
}

static ucs_status_t on_active_message(void *arg, const void *header, size_t header_length,
                                      void *data, size_t length, const ucp_am_recv_param_t *param)
{
    program_t *program = arg;

    /* Copying them shows the sanitizer that they are all there. */
    free(fuzz_block(header_length, (uct_bytes_t){header, header_length}));
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        free(fuzz_block(length, (uct_bytes_t){data, length}));
    }
    if (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) {
        program->reply_ep = param->reply_ep != program->ep ? param->reply_ep : NULL;
    }
    if (program->kept_count == PROGRAM_MOST_KEPT ||
        !(param->recv_attr & (UCP_AM_RECV_ATTR_FLAG_RNDV | UCP_AM_RECV_ATTR_FLAG_DATA))) {
        return UCS_OK;
    }
    program->kept[program->kept_count++] = data;
    return UCS_INPROGRESS;
}

static void on_error(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    program_t *program = arg;

    FUZZ_CHECK(ep == program->ep && status < UCS_OK && !program->has_failed);
    program->has_failed = true;
}

static void create_ep(program_t *program, ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_handler = (ucp_err_handler_t){on_error, program};
    if (ucp_ep_create(program->worker, &params, &program->ep) == UCS_OK) {
        FUZZ_CHECK(ucp_ep_rkey_unpack(program->ep, program->home->peer->key, &program->rkey) ==
                   UCS_OK);
        program->reply_ep = NULL;
    }
}

static void on_request(ucp_conn_request_h request, void *arg)
{
    program_t *program = arg;

    if (program->rkey == NULL) {
        create_ep(program,
                  (ucp_ep_params_t){UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
    } else {
        ucp_listener_reject(program->listener, request);
    }
}

static void set_up_connection(program_t *program, program_action_t action)
{
    const program_home_t *home = action == PROGRAM_LISTEN ? program->home : program->home->peer;
    struct sockaddr_in host = {AF_INET, htons(home->listener_port),
                               .sin_addr = {htonl(INADDR_LOOPBACK)}};
    ucs_sock_addr_t address = {(struct sockaddr *)&host, sizeof(host)};
    ucp_listener_params_t listening = {UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                           UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                       address, .conn_handler = {on_request, program}};

    if (action == PROGRAM_LISTEN && program->listener == NULL) {
        FUZZ_CHECK(ucp_listener_create(program->worker, &listening, &program->listener) == UCS_OK);
    } else if (action == PROGRAM_DIAL && program->rkey == NULL) {
        create_ep(program, (ucp_ep_params_t){UCP_EP_PARAM_FIELD_SOCK_ADDR, .sockaddr = address});
    } else if (action == PROGRAM_CONNECT && program->rkey == NULL) {
        create_ep(program,
                  (ucp_ep_params_t){UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = home->address});
    }
}

static void *post_on_worker(program_t *program, program_action_t action, bool otherwise,
                            call_t *call)
{
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;

    if (action == PROGRAM_AM_TAKE && program->kept_count > 0) {
        void *data = program->kept[--program->kept_count];

        call->param.cb.recv_am = on_received;
        if (!otherwise) {
            return ucp_am_recv_data_nbx(program->worker, data, call->buffer, call->count,
                                        &call->param);
        }
        ucp_am_data_release(program->worker, data);
    }
    call->param.cb.recv = on_tag_received;
    if (action == PROGRAM_TAG_RECEIVE) {
        return ucp_tag_recv_nbx(program->worker, call->buffer, call->count, TAG,
                                otherwise ? 0 : UINT64_MAX, &call->param);
    }
    message = action == PROGRAM_PROBE ? ucp_tag_probe_nb(program->worker, 0, 0, 1, &info) : NULL;
    return message != NULL ? ucp_tag_msg_recv_nbx(program->worker, call->buffer, call->count,
                                                  message, &call->param)
                           : NULL;
}

static void *post_access(program_t *program, program_action_t action, bool otherwise, call_t *call)
{
    uint64_t remote = (uintptr_t)program->home->peer->region;
    ucpx_signal_t signal = {.rkey = program->rkey, .remote_addr = remote, .op = UCP_ATOMIC_OP_ADD};
    ucp_request_param_t *param = &call->param;
    ucp_ep_h ep = program->ep;

    if (action == PROGRAM_PUT) {
        return otherwise ? ucpx_put_signal_nbx(ep, call->buffer, call->count, remote, program->rkey,
                                               &signal, param)
                         : ucp_put_nbx(ep, call->buffer, call->count, remote, program->rkey, param);
    }
    if (action == PROGRAM_GET) {
        return ucp_get_nbx(ep, call->buffer, call->count, remote, program->rkey, param);
    }
    if (call->count < sizeof(uint64_t)) {
        return NULL;
    }
    param->op_attr_mask |=
        UCP_OP_ATTR_FIELD_DATATYPE | (otherwise ? 0 : UCP_OP_ATTR_FIELD_REPLY_BUFFER);
    param->datatype = ucp_dt_make_contig(sizeof(uint64_t));
    param->reply_buffer = call->buffer;
    return ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, call->buffer, 1, remote, program->rkey, param);
}

static void *post(program_t *program, program_action_t action, uint8_t argument, call_t *call)
{
    bool otherwise = argument & PROGRAM_OTHERWISE;
    ucp_ep_h ep = argument & PROGRAM_REPLYING ? program->reply_ep : program->ep;
    ucp_request_param_t *param = &call->param;
    size_t length;

    if (action == PROGRAM_TAG_RECEIVE || action == PROGRAM_PROBE || action == PROGRAM_AM_TAKE) {
        return post_on_worker(program, action, otherwise, call);
    }
    if (ep == NULL || program->ep == NULL) {
        return NULL;
    }
    param->op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    switch (action) {
    case PROGRAM_TAG_SEND:
        return ucp_tag_send_nbx(ep, call->buffer, call->count, TAG + otherwise, param);
    case PROGRAM_SYNC_SEND:
        return ucp_tag_send_sync_nbx(ep, call->buffer, call->count, TAG + otherwise, param);
    case PROGRAM_STREAM_SEND:
        return ucp_stream_send_nbx(ep, call->buffer, call->count, param);
    case PROGRAM_STREAM_RECEIVE:
        param->flags = otherwise ? UCP_STREAM_RECV_FLAG_WAITALL : 0;
        param->cb.recv_stream = on_received;
        return ucp_stream_recv_nbx(program->ep, call->buffer, call->count, &length, param);
    case PROGRAM_AM_SEND:
        param->flags = UCP_AM_SEND_FLAG_REPLY;
        return ucp_am_send_nbx(ep, otherwise ? KEEPING_HANDLER : PLAIN_HANDLER, "header", 6,
                               call->buffer, call->count, param);
    case PROGRAM_FLUSH:
        return otherwise ? ucp_worker_flush_nbx(program->worker, param)
                         : ucp_ep_flush_nbx(ep, param);
    default:
        return post_access(program, action, otherwise, call);
    }
}

static void cancel(program_t *program, size_t index)
{
    if (index < program->operation_count && !program->operations[index].is_done) {
        ucp_request_cancel(program->worker, program->operations[index].request);
    }
}

static void close_ep(program_t *program, uint8_t argument)
{
    ucp_ep_h ep = program->ep;

    if (ep != NULL) {
        call_t call = prepare(program, argument & PROGRAM_OWN_REQUEST);

        call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        call.param.flags = argument & PROGRAM_OTHERWISE ? UCP_EP_CLOSE_FLAG_FORCE : 0;
        program->ep = NULL;
        track(&call, ucp_ep_close_nbx(ep, &call.param));
    }
}

void program_act(program_t *program, program_action_t action, uint8_t argument)
{
    static const double waits[] = {0.001, 0.009, 0.03, 0.2, 1, 11, 21, 100};

    fuzz_entropy = program->entropy;
    if (action == PROGRAM_CONNECT || action == PROGRAM_LISTEN || action == PROGRAM_DIAL) {
        set_up_connection(program, action);
    } else if (action == PROGRAM_FENCE) {
        ucp_worker_fence(program->worker);
    } else if (action == PROGRAM_CANCEL) {
        cancel(program, program->operation_count - 1 - argument);
    } else if (action == PROGRAM_CLOSE) {
        close_ep(program, argument);
    } else if (action == PROGRAM_ARM) {
        ucp_worker_arm(program->worker);
    } else if (action == PROGRAM_WAIT) {
        fuzz_now += waits[argument & PROGRAM_SIZE_MASK];
    } else if (action != PROGRAM_NOTHING && program->operation_count < PROGRAM_MOST_OPERATIONS) {
        call_t call = prepare(program, argument);

        track(&call, post(program, action, argument, &call));
    }
    program->entropy = fuzz_entropy;
}

bool program_settle(program_t *program)
{
    bool has_worked;

    fuzz_entropy = program->entropy;
    has_worked = fuzz_progress(program->worker) > 0;
    if (has_worked) {
        fuzz_settle(program->worker);
    }
    program->entropy = fuzz_entropy;
    free_finished(program);
    return has_worked;
}

program_t *program_start(const program_home_t *home)
{
    program_t *program = fuzz_block(sizeof(*program), (uct_bytes_t){0});

    fuzz_entropy = home->entropy;
    program->home = home;
    program->worker = fuzz_worker(home->context, NULL, NULL);
    program->entropy = fuzz_entropy;
    for (unsigned id = PLAIN_HANDLER; id <= KEEPING_HANDLER; id++) {
        ucp_am_handler_param_t handler = {
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id, id == KEEPING_HANDLER ? UCP_AM_FLAG_PERSISTENT_DATA : 0, on_active_message,
            program};

        FUZZ_CHECK(ucp_worker_set_am_recv_handler(program->worker, &handler) == UCS_OK);
    }
    return program;
}

ucp_worker_h program_worker(const program_t *program)
{
    return program->worker;
}

static bool is_all_done(const program_t *program)
{
    for (size_t i = 0; i < program->operation_count; i++) {
        if (!program->operations[i].is_done) {
            return false;
        }
    }
    return true;
}

/* The peer has gone by now, so nothing may be left waiting for it. */
static void tidy_up(program_t *program)
{
    close_ep(program, PROGRAM_OTHERWISE);
    for (int round = 0; !is_all_done(program); round++) {
        FUZZ_CHECK(round < MOST_TIDY_ROUNDS);
        for (size_t i = 0; i < program->operation_count; i++) {
            cancel(program, i);
        }
        fuzz_now += 1 << round;
        program_settle(program);
    }
    while (program->kept_count > 0) {
        ucp_am_data_release(program->worker, program->kept[--program->kept_count]);
    }
    free_finished(program);
}

void program_end(program_t *program, bool is_tidy)
{
    if (is_tidy) {
        tidy_up(program);
    }
    fuzz_entropy = program->entropy;
    ucp_worker_destroy(program->worker);
    ucp_rkey_destroy(program->rkey);
    for (size_t i = 0; i < program->operation_count; i++) {
        operation_t *operation = &program->operations[i];

        if (!operation->is_done) {
            on_done(operation->request, UCS_ERR_CANCELED, operation);
        }
        free(operation->room_for_request);
    }
    free(program);
}
