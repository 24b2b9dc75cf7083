#include <uct/security.h>

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <ucs/debug/log.h>
#include <ucs/sys/openssl.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

/* The shortest is 128 bits in Base64. Whoever records a handshake can try guesses at leisure. */
enum { SHORTEST_SECRET = 24, LONGEST_SECRET = 4096 };

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

const ucs_setting_t uct_secret_file = {
    .name = "SECRET_FILE",
    .default_text = "none",
    .syntax = &ucs_syntax_text,
    .refuses_empty = true,
    .help = "A file with a secret that all processes of a job share, of at least 24 characters. "
            "Listeners then admit only its holders, and all that goes over tcp is encrypted. Only "
            "its owner may have access to the file.",
};

const ucs_setting_t uct_trusted_fabric = {
    .name = "TRUSTED_FABRIC",
    .default_text = "n",
    .syntax = &ucs_syntax_switch,
    .help =
        "Whether rc, dc and ud, which cannot encrypt, may be used where encryption is asked for.",
};

static ucs_status_t hmac(const void *key, size_t key_length, const void *data, size_t length,
                         uct_digest_t *digest, ucs_reason_t *reason)
{
    ucs_status_t status = ucs_openssl_load(reason);

    if (status == UCS_OK && ucs_openssl.HMAC(ucs_openssl.EVP_sha256(), key, (int)key_length, data,
                                             length, digest->bytes, NULL) == NULL) {
        ucs_openssl.ERR_clear_error();
        return ucs_fail_memory(reason);
    }
    return status;
}

ucs_status_t uct_prove(const uct_digest_t *key, const void *data, size_t length,
                       uct_digest_t *proof, ucs_reason_t *reason)
{
    return hmac(key, sizeof(*key), data, length, proof, reason);
}

bool uct_proofs_agree(const uct_digest_t *first, const uct_digest_t *second)
{
    return ucs_openssl.CRYPTO_memcmp(first, second, sizeof(*first)) == 0;
}

ucs_status_t uct_security_key(const uct_security_t *security, const uct_secret_t *secret,
                              uct_digest_t *key, ucs_reason_t *reason)
{
    return uct_prove(&security->shared, secret, sizeof(*secret), key, reason);
}

uct_secret_t uct_secret_new(void)
{
    uint64_t words[] = {ucs_random(), ucs_random()};
    uct_secret_t secret;

    memcpy(&secret, words, sizeof(secret));
    return secret;
}

/* Editors add a byte order mark or change the lines' ends in one host's copy, and not in another's.
 */
static ucs_status_t take_secret(char *text, size_t length, uct_digest_t *shared,
                                ucs_reason_t *reason)
{
    static const char purpose[] = "Tagwire's shared secret";
    size_t mark = strlen(BYTE_ORDER_MARK);
    size_t zeros = 0;
    size_t kept = 0;

    for (size_t i = length >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
         i < length; i++) {
        zeros += text[i] == '\0';
        if (text[i] == '\0' || strchr(" \t\r\n", text[i]) == NULL) {
            text[kept++] = text[i];
        }
    }
    if (zeros > kept / 4) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM,
                        "it is full of NUL bytes, as UTF-16 text is; save it as UTF-8");
    }
    if (kept < SHORTEST_SECRET || length > LONGEST_SECRET) {
        return ucs_fail(
            reason, UCS_ERR_INVALID_PARAM,
            "the secret is too %s: it needs %d to %d bytes, as from 'openssl rand -hex 32'",
            length > LONGEST_SECRET ? "long" : "short", SHORTEST_SECRET, LONGEST_SECRET);
    }
    return hmac(text, kept, purpose, strlen(purpose), shared, reason);
}

static ucs_status_t read_secret(int fd, uct_digest_t *shared, ucs_reason_t *reason)
{
    char text[LONGEST_SECRET + 1];
    struct stat file;
    ucs_status_t status;
    ssize_t length;

    if (fd < 0 || fstat(fd, &file) != 0) {
        return ucs_fail_errno(reason, "opening it");
    }
    if (!S_ISREG(file.st_mode)) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM, "it is not a regular file");
    }
    if (file.st_uid != geteuid() && file.st_uid != 0) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM, "it belongs to another user");
    }
    if (file.st_mode & (S_IRWXG | S_IRWXO)) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM,
                        "others have access to it (mode %03o); run 'chmod 600' on it",
                        (unsigned)file.st_mode & 0777);
    }
    length = TEMP_FAILURE_RETRY(read(fd, text, sizeof(text)));
    status = length < 0 ? ucs_fail_errno(reason, "reading it")
                        : take_secret(text, (size_t)length, shared, reason);
    explicit_bzero(text, sizeof(text));
    return status;
}

ucs_status_t uct_security_read(const ucs_config_t *config, uct_security_t *security)
{
    const char *path = ucs_config_get(config, &uct_secret_file).text;
    ucs_reason_t reason;
    ucs_status_t status;
    int fd;

    *security =
        (uct_security_t){.has_shared_secret = !ucs_is_word(path, "none"),
                         .trusts_fabric = ucs_config_get(config, &uct_trusted_fabric).enabled};
    if (!security->has_shared_secret) {
        return UCS_OK;
    }
    fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    status = read_secret(fd, &security->shared, &reason);
    ucs_close(&fd);
    return status == UCS_OK ? UCS_OK
                            : ucs_refuse(status, "UCX_SECRET_FILE=%s: %s", path, reason.text);
}
