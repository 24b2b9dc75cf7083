/* Stands for an OpenSSL that a program has built in, and exports. Tagwire must call none of it. */
#include <stdlib.h>

#define NEVER_CALLED(name) \
    void name(void);       \
    void name(void)        \
    {                      \
        abort();           \
    }

NEVER_CALLED(EVP_sha256)
NEVER_CALLED(EVP_CIPHER_CTX_new)
NEVER_CALLED(CRYPTO_zalloc)
NEVER_CALLED(HMAC)
NEVER_CALLED(SSL_new)
