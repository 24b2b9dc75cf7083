#include <group/launch/cipher.h>

#include <endian.h>
#include <string.h>
#include <ucs/sys/openssl.h>
#include <ucs/sys/sys.h>

static const ucs_openssl_t *const lib = &ucs_openssl;

static ucs_status_t outcome(bool has_worked, const char *algorithm, ucs_reason_t *reason)
{
    const char *cause;

    if (has_worked) {
        return UCS_OK;
    }
    cause = lib->ERR_reason_error_string(lib->ERR_peek_error());
    lib->ERR_clear_error();
    return ucs_fail(reason, UCS_ERR_IO_ERROR, "OpenSSL's %s has failed: %s", algorithm,
                    cause != NULL ? cause : "it gives no reason");
}

ucs_status_t tw_cipher_apply(const void *secret, size_t secret_length, uint64_t nonce, void *bytes,
                             size_t length, ucs_reason_t *reason)
{
    /* The blocks are counted in the second half, so neighboring nonces share no key stream. */
    uint64_t counter[] = {htobe64(nonce), 0};
    ucs_status_t status = ucs_openssl_load(reason);
    EVP_CIPHER_CTX *cipher;
    bool has_worked;
    tw_key_t key;

    if (status != UCS_OK) {
        return status;
    }
    cipher = lib->EVP_CIPHER_CTX_new();
    has_worked = cipher != NULL &&
                 lib->EVP_Digest(secret, secret_length, key.bytes, NULL, lib->EVP_sha256(), NULL) &&
                 lib->EVP_EncryptInit_ex(cipher, lib->EVP_aes_256_ctr(), NULL, key.bytes,
                                         (const unsigned char *)counter);
    for (size_t done = 0; has_worked && done < length; done += UCS_GIB) {
        unsigned char *piece = (unsigned char *)bytes + done;
        int written;

        has_worked = lib->EVP_EncryptUpdate(cipher, piece, &written, piece,
                                            (int)ucs_min(length - done, UCS_GIB));
    }
    lib->EVP_CIPHER_CTX_free(cipher);
    explicit_bzero(&key, sizeof(key));
    return outcome(has_worked, "AES-256-CTR", reason);
}

tw_key_t tw_key_new(void)
{
    uint64_t words[] = {ucs_random(), ucs_random(), ucs_random(), ucs_random()};
    tw_key_t key;

    memcpy(&key, words, sizeof(key));
    return key;
}

static EVP_PKEY *import_private(const tw_key_t *key)
{
    return lib->EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, key->bytes, sizeof(*key));
}

ucs_status_t tw_key_public(const tw_key_t *private_key, tw_key_t *public_key, ucs_reason_t *reason)
{
    ucs_status_t status = ucs_openssl_load(reason);
    size_t length = sizeof(*public_key);
    bool has_worked;
    EVP_PKEY *own;

    if (status != UCS_OK) {
        return status;
    }
    own = import_private(private_key);
    has_worked = own != NULL && lib->EVP_PKEY_get_raw_public_key(own, public_key->bytes, &length);
    lib->EVP_PKEY_free(own);
    return outcome(has_worked, "X25519", reason);
}

/* tw_key_public has loaded OpenSSL. */
ucs_status_t tw_key_agree(const tw_key_t *private_key, const tw_key_t *public_key, tw_key_t *shared,
                          ucs_reason_t *reason)
{
    EVP_PKEY *own = import_private(private_key);
    EVP_PKEY *other = lib->EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, public_key->bytes,
                                                       sizeof(*public_key));
    EVP_PKEY_CTX *context = own != NULL && other != NULL ? lib->EVP_PKEY_CTX_new(own, NULL) : NULL;
    size_t length = sizeof(*shared);
    bool has_worked = context != NULL && lib->EVP_PKEY_derive_init(context) > 0 &&
                      lib->EVP_PKEY_derive_set_peer(context, other) > 0 &&
                      lib->EVP_PKEY_derive(context, shared->bytes, &length) > 0;

    lib->EVP_PKEY_CTX_free(context);
    lib->EVP_PKEY_free(other);
    lib->EVP_PKEY_free(own);
    return outcome(has_worked, "X25519", reason);
}
