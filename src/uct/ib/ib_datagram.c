/* A rail's datagram queue pair, and the address handles of the ports that it sends to. */
#include <uct/ib/ib_rail.h>

#include <stdlib.h>
#include <ucs/sys/sys.h>

/* Looking for a neighbour that is not there blocks for seconds, so it is not done again soon. */
#define NO_PATH_SECONDS 30.0

typedef struct {
    ucs_hash_entry_t entry;
    struct ibv_ah *handle; /* NULL if there was no path */
    double tried_at;
    int error;
    uint8_t gid[16];
    uint16_t lid;
} path_t;

static bool start(const ib_queue_t *queue)
{
    const ib_port_t *port = queue->rail->port;

    return ib_qp_change(queue->qp,
                        (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT,
                                             .qkey = IB_QKEY,
                                             .pkey_index = port->pkey_index,
                                             .port_num = port->number},
                        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) &&
           ib_qp_enter(queue->qp, IBV_QPS_RTR) &&
           ib_qp_change(queue->qp, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_SQ_PSN);
}

/* A reset keeps the queue pair's number, and so the rail's address. */
void ib_datagrams_recover(ib_queue_t *queue)
{
    ib_rail_t *rail = queue->rail;

    if (!queue->is_broken || queue->is_dead || ib_queue_length(queue) > 0 ||
        rail->datagram_recvs.posted > 0) {
        return;
    }
    if (!ib_qp_enter(queue->qp, IBV_QPS_RESET) || !start(queue)) {
        ib_queue_abandon(queue);
        return;
    }
    queue->is_broken = false;
    rail->datagram_recvs.is_flushing = false;
    ib_recv_queue_refill(&rail->datagram_recvs);
}

/*
 * A failed send is a lost datagram. But it stops the send queue on some devices and the whole queue
 * pair on others, and only a reset starts both again.
 */
static void on_request(ib_queue_t *queue, const ib_posted_t *posted, enum ibv_wc_status status)
{
    (void)posted;
    if (!queue->is_broken) {
        ucs_diag("%s could not send a datagram: %s", queue->rail->port->name,
                 verbs.ibv_wc_status_str(status));
    }
    queue->rail->datagram_recvs.is_flushing = true;
    queue->unsignalled = 0; /* later requests are flushed, and so complete anyway */
    ib_queue_break(queue);
}

static struct ibv_qp *create(ib_rail_t *rail, struct ibv_qp_init_attr *attr)
{
    attr->qp_type = IBV_QPT_UD;
    attr->cap.max_recv_wr = IB_MAX_DATAGRAM_RECEIVES;
    attr->cap.max_recv_sge = 1;
    return verbs.ibv_create_qp(rail->port->pd, attr);
}

ucs_status_t ib_datagrams_open(ib_rail_t *rail, ucs_reason_t *reason)
{
    static const ib_queue_type_t type = {create, on_request, ib_datagrams_recover,
                                         .signal_period = IB_SIGNAL_PERIOD,
                                         .depth = IB_DATAGRAM_DEPTH};
    ib_port_t *port = rail->port;
    size_t mtu = ib_mtu_bytes(port->address.mtu);
    ucs_status_t status;

    rail->datagram_pool = (ib_pool_t){rail, .size = mtu};
    ib_recv_queue_init(&rail->datagram_recvs, rail, IB_GRH_BYTES + mtu, IB_MAX_DATAGRAM_RECEIVES);
    rail->datagrams = ib_queue_create(rail, &type);
    if (rail->datagrams == NULL || !start(rail->datagrams)) {
        return ib_fail_errno(reason, port->name, "creating a datagram queue pair");
    }
    rail->datagrams->room = &rail->datagram_room;
    rail->datagram_recvs.qp = rail->datagrams->qp;
    rail->address.qp_number = rail->datagrams->qp->qp_num;
    status = ib_pool_grow(&rail->datagram_pool, reason);
    if (status == UCS_OK && (status = ib_pool_grow(&rail->datagram_recvs.pool, reason)) == UCS_OK) {
        ib_recv_queue_refill(&rail->datagram_recvs);
    }
    return status;
}

void ib_paths_cleanup(ib_rail_t *rail)
{
    for (size_t i = 0; rail->paths.count > 0 && i < rail->paths.bucket_count; i++) {
        ucs_list_for_each_entry (path_t, path, &rail->paths.buckets[i], entry.link) {
            if (path->handle != NULL) {
                verbs.ibv_destroy_ah(path->handle);
            }
            free(path);
        }
    }
    ucs_hash_cleanup(&rail->paths);
}

static path_t *find_or_add(ib_rail_t *rail, const ib_port_address_t *peer, uint64_t key)
{
    path_t *path;

    ucs_list_for_each_entry (path_t, known, ucs_hash_bucket(&rail->paths, key), entry.link) {
        if (known->lid == peer->lid && memcmp(known->gid, peer->gid, sizeof(known->gid)) == 0) {
            return known;
        }
    }
    path = malloc(sizeof(*path));
    if (path != NULL) {
        *path = (path_t){.entry.key = key, .tried_at = -NO_PATH_SECONDS, .lid = peer->lid};
        memcpy(path->gid, peer->gid, sizeof(path->gid));
        ucs_hash_insert(&rail->paths, &path->entry);
    }
    return path;
}

/* The kernel waits a second for a neighbour's answer, and only then repeats a lost question. */
static struct ibv_ah *create_handle(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *handle = verbs.ibv_create_ah(pd, attr);

    return handle == NULL && errno == ETIMEDOUT ? verbs.ibv_create_ah(pd, attr) : handle;
}

ucs_status_t ib_dest_find(ib_rail_t *rail, const ib_port_address_t *peer, ib_dest_t *dest,
                          ucs_reason_t *reason)
{
    struct ibv_ah_attr attr = ib_path_to(rail->port, peer);
    path_t *path = find_or_add(rail, peer, attr.grh.dgid.global.interface_id ^ peer->lid);

    if (path != NULL && path->handle == NULL && ucs_now() >= path->tried_at + NO_PATH_SECONDS) {
        path->handle = create_handle(rail->port->pd, &attr);
        path->error = errno;
        path->tried_at = ucs_now();
    }
    if (path == NULL || path->handle == NULL) {
        ucs_status_t status;

        errno = path != NULL ? path->error : ENOMEM;
        status = ib_fail_errno(reason, rail->port->name, "finding a path to the peer");
        return ucs_is_shortage(status) ? status : UCS_ERR_UNREACHABLE;
    }
    *dest = (ib_dest_t){rail, path->handle, peer->qp_number};
    return UCS_OK;
}

/* Only a completion frees a buffer, so the request that takes the last one is signalled. */
void ib_datagram_post(const ib_dest_t *dest, ib_buffer_t *buffer)
{
    ib_queue_t *queue = dest->rail->datagrams;
    bool is_inline = buffer->length <= queue->max_inline;
    struct ibv_sge piece = {(uintptr_t)buffer->bytes, buffer->length, buffer->key};
    struct ibv_send_wr request = {.sg_list = &piece,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .send_flags = is_inline ? IBV_SEND_INLINE : 0,
                                  .wr.ud = {dest->path, dest->qp_number, IB_QKEY}};

    if (!is_inline && buffer->pool->first_free == NULL) {
        request.send_flags |= IBV_SEND_SIGNALED;
    }
    buffer->users += !is_inline;
    ib_queue_post(queue, &request, (ib_posted_t){.buffer = is_inline ? NULL : buffer});
}

bool ib_datagram_send(const ib_dest_t *dest, const void *bytes, size_t length)
{
    ib_buffer_t *buffer = ib_queue_has_slots(dest->rail->datagrams, 1)
                              ? ib_buffer_take(&dest->rail->datagram_pool)
                              : NULL;

    if (buffer != NULL) {
        memcpy(buffer->bytes, bytes, length);
        buffer->length = (uint32_t)length;
        ib_datagram_post(dest, buffer);
        ib_buffer_drop(buffer);
    }
    return buffer != NULL;
}

void ib_datagram_send_control(const ib_dest_t *dest, ib_control_t *control, ib_frame_type_t type,
                              size_t length, const ib_keys_t *keys)
{
    control->frame.type = (uint8_t)type;
    control->version = IB_WIRE_VERSION;
    control->sender = dest->rail->address;
    /* When many connections repeat at once, most find no slot, and are not worth signing. */
    if (ib_queue_has_slots(dest->rail->datagrams, 1) &&
        (keys == NULL || ib_sign(keys, control, length))) {
        ib_datagram_send(dest, control, length);
    }
}
