#include <group/launch/desk.h>

#include <group/launch/common.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucpx.h>
#include <ucs/sys/sys.h>

enum { DESCRIPTORS_PER_GUEST = 2, OTHER_DESCRIPTORS = 64 };

typedef enum { CONNECTED, REGISTERED, LEAVING } guest_state_t;

typedef struct {
    ucs_list_t link;
    tw_desk_t *desk;
    ucp_ep_h ep;
    guest_state_t state;
    int requests; /* its watch and its close, until they end */
    bool has_key; /* it came by the invitation, and not by the listener */
    tw_entry_t entry;
    unsigned char *answer;
} guest_t;

static void free_guest(guest_t *guest)
{
    ucs_list_remove(&guest->link);
    free(guest->answer);
    free(guest);
}

static void end_request(guest_t *guest, void *request)
{
    if (request != NULL) {
        ucp_request_free(request);
    }
    if (--guest->requests == 0) {
        free_guest(guest);
    }
}

static void on_closed(void *request, ucs_status_t status, void *arg)
{
    guest_t *guest = arg;

    (void)status;
    guest->desk->leaving--;
    end_request(guest, request);
}

/* Once a close without flags has ended, the guest's answer would survive this process's exit. */
static void dismiss(guest_t *guest, uint32_t flags)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS |
                                                 UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA,
                                 .flags = flags,
                                 .cb.send = on_closed,
                                 .user_data = guest};

    guest->state = LEAVING;
    guest->desk->leaving++;
    guest->requests++;
    ucp_ep_modify_nb(guest->ep, &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_USER_DATA});
    if (!UCS_PTR_IS_PTR(ucp_ep_close_nbx(guest->ep, &param))) {
        on_closed(NULL, UCS_OK, guest);
    }
}

static void send_failure(guest_t *guest)
{
    static const char too_late[] = "the group has started without this process; an id starts only "
                                   "one group, of the size that was given";
    const tw_roll_t *roll = &guest->desk->roll;
    const char *text = roll->status == UCS_OK ? too_late : roll->reason.text;
    tw_message_t verdict = {.kind = TW_VERDICT,
                            .status = roll->status == UCS_OK ? UCS_ERR_UNREACHABLE : roll->status,
                            .blamed_count = roll->blamed_count};

    memcpy(verdict.blamed, roll->blamed, sizeof(roll->blamed));
    tw_message_send(guest->ep, verdict, text, strlen(text));
}

/* If this fails, the guest is dismissed without an answer. */
static void send_cards(guest_t *guest)
{
    tw_desk_t *desk = guest->desk;
    tw_message_t verdict = {.kind = TW_VERDICT, .rank = guest->entry.rank, .size = desk->roll.size};
    int contacts[TW_MAX_CONTACTS];
    int count = tw_contacts(verdict.rank, verdict.size, contacts);
    ucs_reason_t reason;
    size_t length = 0;

    guest->answer = malloc((size_t)count * (sizeof(uint16_t) + TW_CARD_BYTES));
    if (guest->answer == NULL) {
        return;
    }
    for (int i = 0; i < count; i++) {
        const tw_card_t *card = &desk->roll.seats[contacts[i]]->card;
        uint16_t card_length = (uint16_t)card->length;

        memcpy(guest->answer + length, &card_length, sizeof(card_length));
        memcpy(guest->answer + length + sizeof(card_length), card->bytes, card_length);
        length += sizeof(card_length) + card_length;
    }
    if (tw_message_seal(&verdict, guest->ep, &desk->invitation.key, guest->answer, length,
                        &reason) == UCS_OK) {
        tw_message_send(guest->ep, verdict, guest->answer, length);
    }
}

static void announce_verdict(tw_desk_t *desk)
{
    bool has_started = desk->roll.status == UCS_OK;

    /* A rank may come back at once for its next group, and must not find this meeting. */
    if (has_started && desk->listener != NULL) {
        ucp_listener_destroy(desk->listener);
    }
    ucs_list_for_each (link, &desk->guests) {
        guest_t *guest = ucs_container_of(link, guest_t, link);

        if (guest->state == REGISTERED && has_started && guest->entry.rank != TW_ANY_RANK) {
            send_cards(guest);
        } else if (guest->state == REGISTERED) {
            send_failure(guest);
        }
    }
    /* Only now, since this frees the cards. */
    ucs_list_for_each (link, &desk->guests) {
        guest_t *guest = ucs_container_of(link, guest_t, link);

        if (guest->state == REGISTERED) {
            dismiss(guest, 0);
        }
    }
}

static void withdraw(guest_t *guest, ucs_status_t status)
{
    tw_roll_fail(&guest->desk->roll, &guest->entry, status);
    announce_verdict(guest->desk);
}

static void on_gone(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *arg)
{
    guest_t *guest = arg;

    (void)info;
    if (status == UCS_ERR_CANCELED) { /* the desk has closed the endpoint, or is closing */
        end_request(guest, request);
        return;
    }
    if (guest->state == REGISTERED) {
        withdraw(guest, TW_ERR_RANK_FAILED);
    } else if (guest->state == CONNECTED) {
        dismiss(guest, UCP_EP_CLOSE_FLAG_FORCE);
    }
    end_request(guest, request); /* NOLINT(clang-analyzer-unix.Malloc): the watch holds it */
}

/*
 * A reply endpoint can have no error handler. So each guest is watched by a receive that nothing
 * matches, which fails when the guest dies or leaves. NULL if it has done so already.
 */
static guest_t *admit(tw_desk_t *desk, ucp_ep_h ep, bool has_key)
{
    guest_t *guest = malloc(sizeof(*guest));
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.recv = on_gone,
                                 .user_data = guest};

    if (guest == NULL ||
        !UCS_PTR_IS_PTR(ucpx_tag_recv_from_nbx(ep, NULL, 0, ucs_random(), UINT64_MAX, &param))) {
        free(guest);
        return NULL;
    }
    *guest = (guest_t){.desk = desk, .ep = ep, .requests = 1, .has_key = has_key};
    ucs_list_append(&desk->guests, &guest->link);
    ucp_ep_modify_nb(
        ep, &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_USER_DATA, .user_data = guest});
    return guest;
}

static void on_accept(ucp_ep_h ep, void *desk)
{
    if (admit(desk, ep, false) == NULL) {
        ucs_status_ptr_t request = ucp_ep_close_nbx(ep, &(ucp_request_param_t){0});

        if (UCS_PTR_IS_PTR(request)) {
            ucp_request_free(request);
        }
    }
}

static bool read_card(guest_t *guest, const tw_message_t *message, const void *data, size_t length)
{
    tw_card_t *card = &guest->entry.card;
    int size = message->size == 0 ? TW_MAX_RANKS : message->size;
    ucs_reason_t reason;

    if (length > sizeof(card->bytes) || size < 0 || size > TW_MAX_RANKS ||
        message->rank < TW_ANY_RANK || message->rank >= size || message->member_count > size ||
        (tw_is_exposed(guest->ep) && (!guest->has_key || message->nonce == 0))) {
        return false;
    }
    guest->entry.rank = message->rank;
    card->length = length;
    if (length > 0) {
        memcpy(card->bytes, data, length);
    }
    return tw_message_unseal(message, &guest->desk->invitation.key, card->bytes, length, &reason) ==
           UCS_OK;
}

/* Every guest keeps its connection until the verdict, and the usual soft limit is only 1024. */
static void make_room(tw_roll_t *roll)
{
    rlim_t needed = (rlim_t)roll->size * DESCRIPTORS_PER_GUEST + OTHER_DESCRIPTORS;
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) {
        return;
    }
    limit.rlim_cur = ucs_min(limit.rlim_cur + needed, limit.rlim_max);
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur < needed) {
        roll->status = ucs_fail(&roll->reason, UCS_ERR_EXCEEDS_LIMIT,
                                "for %d ranks to meet, rank 0 or the maker of the id needs %zu "
                                "open files; raise ulimit -n there",
                                roll->size, (size_t)needed);
    }
}

static void enroll(guest_t *guest, const tw_message_t *message)
{
    tw_desk_t *desk = guest->desk;
    bool brings_size = desk->roll.size == 0 && message->size != 0;

    desk->arrived++;
    if (desk->roll.status != UCS_INPROGRESS) {
        send_failure(guest);
        dismiss(guest, 0);
        return;
    }
    guest->state = REGISTERED;
    tw_roll_add(&desk->roll, &guest->entry, message->size, message->member_count);
    if (brings_size && desk->roll.status == UCS_INPROGRESS) {
        make_room(&desk->roll);
    }
    if (desk->roll.status != UCS_INPROGRESS) {
        announce_verdict(desk);
    }
}

/* Nonsense ends only a connection that has not registered, so it cannot end the meeting. */
static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_USER_DATA};
    tw_desk_t *desk = arg;
    tw_message_t message;
    guest_t *guest;

    if (param->reply_ep == NULL || ucp_ep_query(param->reply_ep, &attr) != UCS_OK) {
        return UCS_OK;
    }
    if (!tw_message_read(&message, header, header_length, param)) {
        message.kind = 0;
    }
    guest = attr.user_data;
    if (guest == NULL && message.kind == TW_HELLO) {
        guest = admit(desk, param->reply_ep, true);
    }
    if (guest == NULL) {
        return UCS_OK;
    }
    if (guest->state == REGISTERED) {
        if (message.kind == TW_GIVE_UP) {
            withdraw(guest, message.status == TW_ERR_ABORTED ? TW_ERR_ABORTED : TW_ERR_TIMED_OUT);
        }
    } else if (message.kind == TW_HELLO) {
        message = (tw_message_t){.kind = TW_WELCOME, .meeting = desk->invitation.meeting};
        tw_message_send(guest->ep, message, NULL, 0);
    } else if (message.kind == TW_CARD && read_card(guest, &message, data, length)) {
        enroll(guest, &message);
    } else {
        dismiss(guest, UCP_EP_CLOSE_FLAG_FORCE);
    }
    return UCS_OK;
}

static ucs_status_t listen_at(tw_desk_t *desk, ucs_sockaddr_t *address, ucs_reason_t *reason)
{
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
                                    .sockaddr = {&address->any, ucs_sockaddr_length(address)},
                                    .accept_handler = {on_accept, desk}};
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucs_status_t status = ucp_listener_create(desk->station.worker, &params, &desk->listener);

    if (status != UCS_OK) {
        return ucs_fail(reason, status, "cannot listen on %s: %s", ucs_sockaddr_text(address).text,
                        status == UCS_ERR_BUSY ? "the port is in use" : "the log says why");
    }
    ucp_listener_query(desk->listener, &attr);
    memcpy(address, &attr.sockaddr, sizeof(*address));
    return UCS_OK;
}

ucs_status_t tw_desk_open(tw_desk_t *desk, const ucp_config_t *config, ucs_sockaddr_t *address,
                          ucs_reason_t *reason)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status;

    *desk = (tw_desk_t){.invitation = {.meeting = ucs_random(), .key = tw_key_new()}};
    ucs_list_init(&desk->guests);
    status = tw_station_open(&desk->station, config, on_message, desk, reason);
    if (status != UCS_OK) {
        return status;
    }
    if (!tw_roll_init(&desk->roll) || ucp_worker_query(desk->station.worker, &attr) != UCS_OK) {
        return ucs_fail_memory(reason);
    }
    memcpy(desk->invitation.address, attr.address, ucs_min(attr.address_length, TW_ADDRESS_BYTES));
    ucp_worker_release_address(desk->station.worker, attr.address);
    return address != NULL ? listen_at(desk, address, reason) : UCS_OK;
}

void tw_desk_close(tw_desk_t *desk)
{
    tw_station_close(&desk->station);
    ucs_list_for_each (link, &desk->guests) {
        free_guest(ucs_container_of(link, guest_t, link));
    }
    tw_roll_cleanup(&desk->roll);
}
