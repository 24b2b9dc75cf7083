/* OpenSSL, from which all cryptography comes. It is opened when a network peer is first met. */
#ifndef UCS_SYS_OPENSSL_H
#define UCS_SYS_OPENSSL_H

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include <ucs/sys/library.h>

/* clang-format off */
#define UCS_OPENSSL_FUNCTIONS(X) \
    X(OPENSSL_init_ssl) X(CRYPTO_memcmp) X(ERR_clear_error) X(ERR_peek_error) X(EVP_sha256) \
    X(HMAC) X(BIO_meth_new) X(BIO_meth_set_read) X(BIO_meth_set_write) X(BIO_meth_set_ctrl) \
    X(BIO_meth_free) X(BIO_new) X(BIO_set_data) X(BIO_get_data) X(BIO_set_init) X(BIO_set_flags) \
    X(TLS_method) X(SSL_CTX_new) X(SSL_CTX_free) X(SSL_CTX_ctrl) X(SSL_CTX_set_options) \
    X(SSL_CTX_set_ciphersuites) X(SSL_CTX_set_num_tickets) X(SSL_set_verify) \
    X(SSL_CTX_set_psk_client_callback) X(SSL_CTX_set_psk_server_callback) X(SSL_new) X(SSL_free) \
    X(SSL_set_bio) X(SSL_get_rbio) X(SSL_set_connect_state) X(SSL_set_accept_state) \
    X(SSL_do_handshake) X(SSL_session_reused) X(SSL_read) X(SSL_write) X(SSL_pending) \
    X(SSL_key_update) X(SSL_export_keying_material) X(SSL_ctrl) \
    X(BIO_clear_flags) X(ERR_reason_error_string) X(EVP_Digest) X(EVP_aes_256_ctr) \
    X(EVP_CIPHER_CTX_new) X(EVP_CIPHER_CTX_free) X(EVP_EncryptInit_ex) X(EVP_EncryptUpdate) \
    X(EVP_PKEY_new_raw_private_key) X(EVP_PKEY_new_raw_public_key) X(EVP_PKEY_get_raw_public_key) \
    X(EVP_PKEY_free) X(EVP_PKEY_CTX_new) X(EVP_PKEY_CTX_free) X(EVP_PKEY_derive_init) \
    X(EVP_PKEY_derive_set_peer) X(EVP_PKEY_derive)
/* clang-format on */

typedef struct {
    UCS_OPENSSL_FUNCTIONS(UCS_LIBRARY_MEMBER)
} ucs_openssl_t;

/* Valid once ucs_openssl_load has succeeded. */
extern ucs_openssl_t ucs_openssl;

ucs_status_t ucs_openssl_load(ucs_reason_t *reason);

#endif
