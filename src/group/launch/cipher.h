/* Keys, and how two ranks agree on one in public. tw_cipher_apply is in launch.h. */
#ifndef GROUP_LAUNCH_CIPHER_H
#define GROUP_LAUNCH_CIPHER_H

#include <group/launch/launch.h>

typedef struct {
    unsigned char bytes[32];
} tw_key_t;

/* Random, and good both as a secret and as a private key. It does not need OpenSSL. */
tw_key_t tw_key_new(void);

/* X25519. Two ends get the same `shared` from their own private key and the other's public one. */
ucs_status_t tw_key_public(const tw_key_t *private_key, tw_key_t *public_key, ucs_reason_t *reason);
ucs_status_t tw_key_agree(const tw_key_t *private_key, const tw_key_t *public_key, tw_key_t *shared,
                          ucs_reason_t *reason);

#endif
