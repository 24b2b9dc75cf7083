/*
 * What a meeting point and its guests say to each other. Each message is an active message.
 *
 *     guest                 meeting point
 *     HELLO     ------->
 *               <-------    WELCOME    now both know whether their connection is in the clear
 *     CARD      ------->               the guest has now registered
 *     GIVE_UP   ------->               only at its time-out, or if it is interrupted
 *               <-------    VERDICT    the contacts' cards, or the text of a failure
 */
#ifndef GROUP_LAUNCH_WIRE_H
#define GROUP_LAUNCH_WIRE_H

#include <assert.h>
#include <group/launch/cipher.h>

enum { TW_MEETING_VERSION = 1, TW_MEETING_AM_ID = 0, TW_ADDRESS_BYTES = 1024 };

typedef enum { TW_HELLO = 1, TW_WELCOME, TW_CARD, TW_GIVE_UP, TW_VERDICT } tw_message_kind_t;

/* A VERDICT's cards lie end to end in the data, each after its length as a uint16_t. */
typedef struct {
    uint32_t version;
    uint32_t kind;
    uint64_t meeting; /* of a WELCOME: the meeting's random number */
    uint64_t nonce;   /* 0 unless the data is encrypted */
    int32_t status;
    int32_t rank;
    int32_t size;
    int32_t member_count;
    int32_t blamed_count;
    int32_t blamed[TW_MAX_BLAMED + 1]; /* the last is padding */
} tw_message_t;

/* The contents of a tw_unique_id_t. */
typedef struct {
    char magic[4];
    uint32_t version;
    uint64_t checksum; /* of all that follows */
    uint64_t meeting;
    tw_key_t key;
    unsigned char address[TW_ADDRESS_BYTES];
} tw_invitation_t;

static_assert(sizeof(tw_message_t) == 304, "the header is part of the wire format");
static_assert(sizeof(tw_invitation_t) <= sizeof(tw_unique_id_t), "an id holds an invitation");

/* A context and a worker that serve one meeting. */
typedef struct {
    ucp_context_h context;
    ucp_worker_h worker;
    int fd; /* to sleep on, once the worker is armed */
} tw_station_t;

/* Close the station even after a failure. */
ucs_status_t tw_station_open(tw_station_t *station, const ucp_config_t *config,
                             ucp_am_recv_callback_t on_message, void *arg, ucs_reason_t *reason);
void tw_station_close(tw_station_t *station);

/* False if what has arrived is no message of this version. */
bool tw_message_read(tw_message_t *message, const void *header, size_t header_length,
                     const ucp_am_recv_param_t *param);

/* Keep the data until the endpoint is closed. A failure comes to the endpoint's handler. */
void tw_message_send(ucp_ep_h ep, tw_message_t message, const void *data, size_t length);

/* Whether the endpoint's bytes cross a network in the clear, so that cards need encrypting. */
bool tw_is_exposed(ucp_ep_h ep);

/* Encrypts a message's cards if `ep` is exposed, and decrypts them if they are encrypted. */
ucs_status_t tw_message_seal(tw_message_t *message, ucp_ep_h ep, const tw_key_t *key, void *data,
                             size_t length, ucs_reason_t *reason);
ucs_status_t tw_message_unseal(const tw_message_t *message, const tw_key_t *key, void *data,
                               size_t length, ucs_reason_t *reason);

#endif
