/*
 * Signing and checking the datagrams of the handshake. Each carries two proofs of all its bytes.
 * `proof` needs both the address's secret and the shared secret, and only it admits a peer.
 * `address_proof` needs the address's secret alone. It tells a real peer with another shared
 * secret, whose refusal is final, from a stranger, whose refusal must not end the attempt.
 */
#ifndef UCT_IB_IB_PROOF_H
#define UCT_IB_IB_PROOF_H

#include <uct/ib/ib_wire.h>

typedef struct {
    uct_digest_t key;
    uct_digest_t address_key;
    bool has_shared_secret;
} ib_keys_t;

typedef enum {
    IB_UNCHECKED, /* for lack of memory; the datagram counts as lost */
    IB_UNPROVED,
    IB_OTHER_SHARED_SECRET,
    IB_PROVED
} ib_verdict_t;

/* The keys of connections to whoever owns `secret`. The first call loads OpenSSL. */
ucs_status_t ib_keys_derive(const uct_security_t *security, const uct_secret_t *secret,
                            ib_keys_t *keys, ucs_reason_t *reason);

/* The secret of a ticket. It follows from the token, so even a revoked ticket can be answered. */
ucs_status_t ib_ticket_secret(const uct_secret_t *workers, uint64_t token, uct_secret_t *secret,
                              ucs_reason_t *reason);

/* False if out of memory. */
bool ib_sign(const ib_keys_t *keys, ib_control_t *control, size_t length);
ib_verdict_t ib_check(const ib_keys_t *keys, const ib_control_t *control, size_t length);

/* For IB_OTHER_SHARED_SECRET: how the sender's settings differ from ours. */
const char *ib_describe_mismatch(const ib_keys_t *keys, const ib_control_t *control);

/*
 * A challenge is a serial number, which a PONG gives out and one HELLO may spend. A worker keeps
 * a bit for each of the latest, so PINGs cost it no memory. They do not expire with time, because
 * either side may compute for minutes between two datagrams.
 */
enum { IB_LIVE_CHALLENGES = 65536 };

typedef struct {
    uint64_t issued;
    uint64_t unspent[IB_LIVE_CHALLENGES / 64];
} ib_challenges_t;

uint64_t ib_challenge_issue(ib_challenges_t *challenges);
/* False if it is spent, too old, or was never issued. */
bool ib_challenge_spend(ib_challenges_t *challenges, uint64_t challenge);

#endif
