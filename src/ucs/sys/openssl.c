#include <ucs/sys/openssl.h>

#include <dlfcn.h>
#include <string.h>
#include <ucs/sys/process.h>

#define SYMBOL(name) UCS_LIBRARY_SYMBOL(ucs_openssl, name)

ucs_openssl_t ucs_openssl;

/* A program that has OpenSSL built in may export it, and would then answer libssl's own calls. */
static bool is_shadowed(void)
{
    void *function = dlsym(RTLD_DEFAULT, "EVP_sha256");
    Dl_info home;

    return function != NULL && dladdr(function, &home) != 0 &&
           strstr(home.dli_fname, "libcrypto.so") == NULL;
}

static const ucs_symbol_t symbols[] = {UCS_OPENSSL_FUNCTIONS(SYMBOL){NULL, NULL}};
static ucs_library_t library = {"libssl.so.3", symbols, .is_shadowed = is_shadowed};

/* Once a process has threads, dlopen keeps a block back that memcheck reports as lost. */
__attribute__((constructor)) static void load_early_under_memcheck(void)
{
    if (ucs_runs_under_memcheck()) {
        ucs_library_load(&library, &(ucs_reason_t){""});
    }
}

ucs_status_t ucs_openssl_load(ucs_reason_t *reason)
{
    ucs_reason_t cause;

    if (ucs_library_load(&library, &cause) != UCS_OK) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE, "a network connection needs OpenSSL 3: %s",
                        cause.text);
    }
    /* A program may destroy its workers in an exit handler, which could run after OpenSSL's. */
    return ucs_openssl.OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) == 1
               ? UCS_OK
               : ucs_fail(reason, UCS_ERR_NO_DEVICE, "OpenSSL cannot start; check its openssl.cnf");
}
