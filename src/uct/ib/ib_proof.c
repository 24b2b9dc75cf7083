#include <uct/ib/ib_proof.h>

#include <string.h>

/* These keep what is derived from one secret apart. */
static const uct_digest_t for_address = {"Tagwire RDMA address proof"};
static const uct_digest_t for_tickets = {"Tagwire RDMA ticket"};

ucs_status_t ib_keys_derive(const uct_security_t *security, const uct_secret_t *secret,
                            ib_keys_t *keys, ucs_reason_t *reason)
{
    ucs_status_t status = uct_security_key(security, secret, &keys->key, reason);

    keys->has_shared_secret = security->has_shared_secret;
    return status != UCS_OK
               ? status
               : uct_prove(&for_address, secret, sizeof(*secret), &keys->address_key, reason);
}

ucs_status_t ib_ticket_secret(const uct_secret_t *workers, uint64_t token, uct_secret_t *secret,
                              ucs_reason_t *reason)
{
    uct_digest_t key;
    uct_digest_t digest;
    ucs_status_t status = uct_prove(&for_tickets, workers, sizeof(*workers), &key, reason);

    if (status == UCS_OK &&
        (status = uct_prove(&key, &token, sizeof(token), &digest, reason)) == UCS_OK) {
        memcpy(secret, &digest, sizeof(*secret));
    }
    return status;
}

/* Fills in a proof that is still zeros, of the datagram as it stands. */
static bool fill(const uct_digest_t *key, ib_control_t *control, size_t length, uct_digest_t *field)
{
    uct_digest_t proof;
    ucs_reason_t reason;

    if (uct_prove(key, control, length, &proof, &reason) != UCS_OK) {
        return false;
    }
    *field = proof;
    return true;
}

/* The address's proof covers the other, so that damage to that cannot look like a mismatch. */
bool ib_sign(const ib_keys_t *keys, ib_control_t *control, size_t length)
{
    control->has_shared_secret = keys->has_shared_secret;
    control->proof = control->address_proof = (uct_digest_t){0};
    return fill(&keys->key, control, length, &control->proof) &&
           fill(&keys->address_key, control, length, &control->address_proof);
}

ib_verdict_t ib_check(const ib_keys_t *keys, const ib_control_t *control, size_t length)
{
    ib_control_t own = *control;

    if (length < IB_SIGNED_CONTROL) {
        return IB_UNPROVED;
    }
    own.address_proof = (uct_digest_t){0};
    if (!fill(&keys->address_key, &own, length, &own.address_proof)) {
        return IB_UNCHECKED;
    }
    if (!uct_proofs_agree(&own.address_proof, &control->address_proof)) {
        return IB_UNPROVED;
    }
    own.proof = own.address_proof = (uct_digest_t){0};
    if (!fill(&keys->key, &own, length, &own.proof)) {
        return IB_UNCHECKED;
    }
    return uct_proofs_agree(&own.proof, &control->proof) ? IB_PROVED : IB_OTHER_SHARED_SECRET;
}

const char *ib_describe_mismatch(const ib_keys_t *keys, const ib_control_t *control)
{
    if (!keys->has_shared_secret) {
        return "it has a shared secret, and UCX_SECRET_FILE is not set here";
    }
    return control->has_shared_secret ? "its UCX_SECRET_FILE holds another secret than ours"
                                      : "UCX_SECRET_FILE is set here, and it has no shared secret";
}

static uint64_t *word_of(ib_challenges_t *challenges, uint64_t challenge)
{
    return &challenges->unspent[challenge % IB_LIVE_CHALLENGES / 64];
}

uint64_t ib_challenge_issue(ib_challenges_t *challenges)
{
    uint64_t challenge = ++challenges->issued;

    *word_of(challenges, challenge) |= 1ULL << (challenge % 64);
    return challenge;
}

bool ib_challenge_spend(ib_challenges_t *challenges, uint64_t challenge)
{
    uint64_t *word = word_of(challenges, challenge);
    uint64_t bit = 1ULL << (challenge % 64);

    if (challenge > challenges->issued || challenges->issued - challenge >= IB_LIVE_CHALLENGES ||
        !(*word & bit)) {
        return false;
    }
    *word &= ~bit;
    return true;
}
