/*
 * Secrets, and the keys by which two ends prove to each other that they hold them. Each worker's
 * address has a secret for each network. The user may add a shared secret, in a file.
 */
#ifndef UCT_SECURITY_H
#define UCT_SECURITY_H

#include <ucs/config/config.h>
#include <ucs/type/reason.h>

/* The secret in an address. All zeros stands for a listener, which has none of its own. */
typedef struct {
    uint8_t bytes[16];
} uct_secret_t;

/* A key, or a proof: a result of HMAC-SHA-256. */
typedef struct {
    uint8_t bytes[32];
} uct_digest_t;

/* What a context's settings say. Constant once read. */
typedef struct {
    bool has_shared_secret;
    bool trusts_fabric;
    uct_digest_t shared; /* all zeros without a shared secret */
} uct_security_t;

extern const ucs_setting_t uct_secret_file, uct_trusted_fabric;

/* Logs why it refuses a secret file. */
ucs_status_t uct_security_read(const ucs_config_t *config, uct_security_t *security);

uct_secret_t uct_secret_new(void);

/* The key of a connection to whoever owns `secret`. Both ends need both secrets to have it. */
ucs_status_t uct_security_key(const uct_security_t *security, const uct_secret_t *secret,
                              uct_digest_t *key, ucs_reason_t *reason);

/* Only holders of the key can make this proof of the bytes. */
ucs_status_t uct_prove(const uct_digest_t *key, const void *data, size_t length,
                       uct_digest_t *proof, ucs_reason_t *reason);

/* Takes the same time wherever they differ. One of the two must have come from uct_prove. */
bool uct_proofs_agree(const uct_digest_t *first, const uct_digest_t *second);

#endif
