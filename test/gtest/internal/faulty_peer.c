#include "faulty_peer.h"

#include <stdlib.h>
#include <ucp/proto/send.h>
#include <ucp/rma/rma.h>
#include <ucp/wireup/address.h>
#include <uct/sm/sm.h>
#include <uct/tcp/tcp.h>

bool faulty_peer_send(ucp_ep_h ep, unsigned seed)
{
    static const uint64_t edges[] = {
        0, 0, 0, 1, 1, 2, 8, 100, 1ULL << 32, (1ULL << 32) + 1, 1ULL << 62, UINT64_MAX};
    static const char payload[100] = "";
    uint64_t fields[UCT_MAX_HEADER / sizeof(uint64_t)];
    static const uint32_t lengths[UCP_MSG_COUNT + 1] = {[UCP_MSG_TAG] = sizeof(ucp_key_t),
                                                        [UCP_MSG_AM] = sizeof(ucp_key_t),
                                                        [UCP_MSG_EAGER] = sizeof(ucp_envelope_t),
                                                        [UCP_MSG_ANNOUNCE] = sizeof(ucp_envelope_t),
                                                        [UCP_MSG_CLEAR] = sizeof(ucp_clear_t),
                                                        [UCP_MSG_DATA] = sizeof(uint64_t),
                                                        [UCP_MSG_DONE] = sizeof(ucp_done_t),
                                                        [UCP_MSG_CANCEL] = sizeof(uint64_t),
                                                        [UCP_MSG_CREDIT] =
                                                            sizeof(ucp_credit_header_t),
                                                        [UCP_MSG_PUT] = sizeof(ucp_access_t),
                                                        [UCP_MSG_GET] = sizeof(ucp_get_t),
                                                        [UCP_MSG_ATOMIC] = sizeof(ucp_atomic_t),
                                                        [UCP_MSG_FLUSH] = sizeof(uint64_t),
                                                        [UCP_MSG_PING] = sizeof(uint64_t),
                                                        [UCP_MSG_PONG] = sizeof(uint64_t),
                                                        [UCP_MSG_HOLD] = sizeof(ucp_hold_t),
                                                        [UCP_MSG_ASK_PERMIT] = sizeof(ucp_permit_t),
                                                        [UCP_MSG_PERMIT] = sizeof(ucp_permit_t)};
    uint32_t id = (uint32_t)rand_r(&seed) % UCS_ARRAY_LENGTH(lengths);
    uint32_t length =
        rand_r(&seed) % 16 == 0 ? (uint32_t)rand_r(&seed) % UCT_MAX_HEADER : lengths[id];

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(fields); i++) {
        fields[i] = edges[(size_t)rand_r(&seed) % UCS_ARRAY_LENGTH(edges)];
    }
    if (ep->open != NULL) {
        ep->open->transport->send(ep->open, (uct_header_t){fields, length, id}, payload,
                                  edges[(size_t)rand_r(&seed) % 8]);
    }
    return ep->open != NULL;
}

void faulty_peer_put(ucp_ep_h ep, ucp_rkey_h rkey, int wrong_field)
{
    ucp_access_t access =
        ucp_rkey_access(rkey, rkey->address + (wrong_field == 2 ? rkey->length : 0));

    access.secret += wrong_field == 0;
    access.slot += wrong_field == 1;
    ep->open->transport->send(ep->open, UCP_HEADER(UCP_MSG_PUT, access), "!", 1);
    ep->rma.written++;
}

void faulty_peer_begin_message(ucp_ep_h ep, ucp_tag_t tag, uint64_t length)
{
    ucp_envelope_t envelope = {{tag}, length, UCS_NO_ID, .service = UCP_SERVICE_TAG};

    ep->open->transport->send(ep->open, UCP_HEADER(UCP_MSG_EAGER, envelope), NULL, 0);
}

void faulty_peer_send_without_credit(ucp_ep_h ep, bool is_stream)
{
    static const char payload[FAULTY_PEER_PIECE];
    ucp_tag_t tag = 0;

    if (ep->open != NULL) {
        ep->open->transport->send(
            ep->open, is_stream ? UCP_NO_HEADER(UCP_MSG_STREAM) : UCP_HEADER(UCP_MSG_TAG, tag),
            payload, sizeof(payload));
    }
}

static bool send_raw(ucp_ep_h ep, uct_header_t header, size_t length)
{
    static const char payload[FAULTY_PEER_PIECE];

    return ep->open->transport->send(ep->open, header, payload, length) != UCS_ERR_NO_RESOURCE;
}

static bool send_one(ucp_ep_h ep, faulty_flood_t kind, ucp_rkey_h rkey)
{
    uint64_t id = 1;
    ucp_key_t active = {.am = {.id = FAULTY_PEER_AM_ID}};
    ucp_envelope_t envelope = {active, UCS_MIB, id, .service = UCP_SERVICE_TAG};
    ucp_get_t get = {ucp_rkey_access(rkey, rkey->address), rkey->length, id};
    ucp_atomic_t fetch = {get.access, .id = id};
    ucp_permit_t permit = {UCP_SERVICE_TAG, UINT64_MAX};

    switch (kind) {
    case FAULTY_EMPTY_TAGS:
        return send_raw(ep, UCP_HEADER(UCP_MSG_TAG, id), 0);
    case FAULTY_EMPTY_EAGER_ENVELOPES:
        envelope.length = 0;
        return send_raw(ep, UCP_HEADER(UCP_MSG_EAGER, envelope), 0);
    case FAULTY_EMPTY_ACTIVE_MESSAGES:
        return send_raw(ep, UCP_HEADER(UCP_MSG_AM, active), 0);
    case FAULTY_STREAM_BYTES:
        return send_raw(ep, UCP_NO_HEADER(UCP_MSG_STREAM), 1);
    case FAULTY_TAG_ENVELOPES:
        return send_raw(ep, UCP_HEADER(UCP_MSG_ANNOUNCE, envelope), 0);
    case FAULTY_ACTIVE_ENVELOPES:
    case FAULTY_ACTIVE_HEADERS:
        envelope.service = UCP_SERVICE_AM;
        envelope.key.am.header_length = kind == FAULTY_ACTIVE_HEADERS ? FAULTY_PEER_PIECE : 0;
        return send_raw(ep, UCP_HEADER(UCP_MSG_ANNOUNCE, envelope), envelope.key.am.header_length);
    case FAULTY_GETS:
    case FAULTY_REFUSED_GETS:
        get.access.secret += kind == FAULTY_REFUSED_GETS;
        return send_raw(ep, UCP_HEADER(UCP_MSG_GET, get), 0);
    case FAULTY_FLUSHES:
        return send_raw(ep, UCP_HEADER(UCP_MSG_FLUSH, id), 0);
    case FAULTY_FETCHES:
        fetch.access.width = sizeof(uint64_t);
        return send_raw(ep, UCP_HEADER(UCP_MSG_ATOMIC, fetch), 0);
    case FAULTY_CANCELS:
        return send_raw(ep, UCP_HEADER(UCP_MSG_CANCEL, id), 0) &&
               send_raw(ep, UCP_HEADER(UCP_MSG_ANNOUNCE, envelope), 0);
    case FAULTY_RECALLS:
        return send_raw(ep, UCP_HEADER(UCP_MSG_RECALL, id), 0);
    case FAULTY_PINGS:
        return send_raw(ep, UCP_HEADER(UCP_MSG_PING, id), 0);
    case FAULTY_PERMITS:
        return send_raw(ep, UCP_HEADER(UCP_MSG_ASK_PERMIT, permit), 0);
    default:
        envelope.length = UCP_LONGEST_EAGER + 1;
        send_raw(ep, UCP_HEADER(UCP_MSG_EAGER, envelope), 0);
        return false;
    }
}

void faulty_peer_flood(ucp_ep_h ep, faulty_flood_t kind, ucp_rkey_h rkey)
{
    enum { BURST = 1000 };

    for (int i = 0; i < BURST && ep->open != NULL && send_one(ep, kind, rkey); i++) {
    }
    ucp_send_pump(ep, UCP_QUEUE_CONTROL);
}

void faulty_peer_defer_message(ucp_ep_h ep, ucp_tag_t tag, uint64_t length)
{
    ucp_envelope_t envelope = {{tag}, length, 1, .service = UCP_SERVICE_TAG, .is_deferred = true};

    send_raw(ep, UCP_HEADER(UCP_MSG_ANNOUNCE, envelope), 0);
    ucp_send_push(ep);
}

void faulty_target_limit_envelopes(ucp_worker_h worker, size_t limit)
{
    worker->envelopes.limit = limit;
}

size_t faulty_target_envelopes(ucp_worker_h worker)
{
    return worker->envelopes.count;
}

void faulty_peer_break_framing(ucp_ep_h ep)
{
    if (ep->open->transport == &uct_tcp_transport) {
        tcp_frame_t frame = {.length = UCT_MAX_PAYLOAD + 1};

        send(tcp_conn_of(ep->open)->watch.fd, &frame, sizeof(frame), MSG_NOSIGNAL);
    } else {
        sm_conn_t *conn = sm_conn_of(ep->open);
        uint32_t index = conn->sent.cells++;
        sm_control_t control = {.number = (uint16_t)(index + 1), .length = SM_CELL_BYTES + 1};

        conn->tx->cells[index % SM_CELLS].control = control.word;
    }
}

bool faulty_peer_pass_descriptor(ucp_ep_h ep, int fd, size_t length)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(fd))];
    } control = {.header = {CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){"", length},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
    return sendmsg(sm_conn_of(ep->open)->socket.watch.fd, &message, 0) == (ssize_t)length;
}

void faulty_peer_forge_key(void *packed, faulty_key_field_t field, uint64_t value)
{
    enum { SIZE_AT = 3, CHECKSUM_AT = 4, SUMMED_FROM = 8 };
    uint8_t *key = packed;
    uint32_t checksum;

    memcpy(key + field, &value, field == FAULTY_KEY_RIGHTS ? sizeof(uint16_t) : sizeof(value));
    checksum = ucp_checksum(key + SUMMED_FROM, key[SIZE_AT] - SUMMED_FROM);
    memcpy(key + CHECKSUM_AT, &checksum, sizeof(checksum));
}
