/* A test double: makes an open endpoint send what a faulty peer would. */
#ifndef TEST_FAULTY_PEER_H
#define TEST_FAULTY_PEER_H

#include <stdbool.h>
#include <ucp/api/ucp.h>

BEGIN_C_DECLS

/* Sends a message whose kind and fields come from the seed. False if the endpoint has failed. */
bool faulty_peer_send(ucp_ep_h ep, unsigned seed);

/* Sends a put to this key's region, with one of its fields wrong: 0 secret, 1 slot, 2 range. */
void faulty_peer_put(ucp_ep_h ep, ucp_rkey_h rkey, int wrong_field);

/* Sends the envelope of an eager message, and none of its data. */
void faulty_peer_begin_message(ucp_ep_h ep, ucp_tag_t tag, uint64_t length);

enum { FAULTY_PEER_PIECE = 512 };

/* Sends a piece to the stream or with tag 0, if there is room, whatever the receiver has granted.
 */
void faulty_peer_send_without_credit(ucp_ep_h ep, bool is_stream);

typedef enum {
    FAULTY_EMPTY_TAGS,
    FAULTY_EMPTY_EAGER_ENVELOPES,
    FAULTY_EMPTY_ACTIVE_MESSAGES,
    FAULTY_STREAM_BYTES,
    FAULTY_TAG_ENVELOPES,
    FAULTY_ACTIVE_ENVELOPES,
    FAULTY_ACTIVE_HEADERS, /* announcements, each with a header of FAULTY_PEER_PIECE bytes */
    FAULTY_GETS,
    FAULTY_REFUSED_GETS,
    FAULTY_FLUSHES,
    FAULTY_FETCHES,
    FAULTY_CANCELS,
    FAULTY_RECALLS,
    FAULTY_PINGS,
    FAULTY_PERMITS,
    FAULTY_LONG_EAGER
} faulty_flood_t;

enum { FAULTY_PEER_AM_ID = 1 };

/* Sends some of these, if there is room, whatever the receiver has said. It reads nothing. */
void faulty_peer_flood(ucp_ep_h ep, faulty_flood_t kind, ucp_rkey_h rkey);

/* Announces a tagged message as one that its receiver should fetch before the match. */
void faulty_peer_defer_message(ucp_ep_h ep, ucp_tag_t tag, uint64_t length);

/* Over sm or tcp: claims a payload that no cell or frame can hold. */
void faulty_peer_break_framing(ucp_ep_h ep);

/* Over sm: sends a descriptor that nobody asked for, with a packet of 0 or 1 bytes. */
bool faulty_peer_pass_descriptor(ucp_ep_h ep, int fd, size_t length);

/* Where each is in a packed key. */
typedef enum {
    FAULTY_KEY_RIGHTS = 12,
    FAULTY_KEY_SECRET = 24,
    FAULTY_KEY_ADDRESS = 32,
    FAULTY_KEY_LENGTH = 40
} faulty_key_field_t;

/* Changes a field of a packed key, and makes its checksum agree. */
void faulty_peer_forge_key(void *packed, faulty_key_field_t field, uint64_t value);

/* For a faulty peer's target: as if its process had less memory. */
void faulty_target_limit_envelopes(ucp_worker_h worker, size_t limit);
size_t faulty_target_envelopes(ucp_worker_h worker);

END_C_DECLS

#endif
