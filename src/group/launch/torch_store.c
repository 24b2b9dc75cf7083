/*
 * A request is a byte for its kind, and then its arguments. A string goes after its length, and a
 * list after its count, both of 64 bits. Numbers are in the host's byte order.
 */
#include <group/launch/torch_store.h>

#include <string.h>

enum { VALIDATE = 0, SET = 1, GET = 3, WAIT = 6 };
enum { VALIDATION_MAGIC = 0x3c85f7ce, STOP_WAITING = 0, LONGEST_KEY = 128 };

#define STORE "torchrun's store"

typedef struct {
    size_t length;
    unsigned char bytes[LONGEST_KEY + 32];
} request_t;

static void add(request_t *request, const void *bytes, size_t length)
{
    memcpy(request->bytes + request->length, bytes, length);
    request->length += length;
}

static void add_string(request_t *request, const void *bytes, uint64_t length)
{
    add(request, &length, sizeof(length));
    add(request, bytes, length);
}

static request_t request_for(uint8_t kind, const char *key)
{
    request_t request = {1, {kind}};

    if (kind == WAIT) {
        add(&request, &(uint64_t){1}, sizeof(uint64_t));
    }
    add_string(&request, key, strnlen(key, LONGEST_KEY));
    return request;
}

static ucs_status_t ask(tw_wait_t *wait, int fd, request_t request, void *reply, size_t length)
{
    ucs_status_t status = tw_wait_send(wait, fd, request.bytes, request.length, STORE);

    return status == UCS_OK ? tw_wait_receive(wait, fd, reply, length, "rank 0 through " STORE)
                            : status;
}

static ucs_status_t refuse_reply(tw_wait_t *wait)
{
    return tw_launch_fail(wait->launch, UCS_ERR_IO_ERROR,
                          "TORCHELASTIC_USE_AGENT_STORE is set, but what listens at MASTER_PORT "
                          "does not answer as " STORE " does");
}

ucs_status_t tw_torch_store_greet(tw_wait_t *wait, int fd)
{
    request_t request = {1, {VALIDATE}};

    add(&request, &(uint32_t){VALIDATION_MAGIC}, sizeof(uint32_t));
    return ask(wait, fd, request, NULL, 0);
}

ucs_status_t tw_torch_store_set(tw_wait_t *wait, int fd, const char *key, uint16_t port)
{
    request_t request = request_for(SET, key);

    add_string(&request, &port, sizeof(port));
    return ask(wait, fd, request, NULL, 0);
}

/* The store answers a GET only for a key that it has. */
ucs_status_t tw_torch_store_get(tw_wait_t *wait, int fd, const char *key, uint16_t *port)
{
    uint64_t length = 0;
    uint8_t reply;
    ucs_status_t status = ask(wait, fd, request_for(WAIT, key), &reply, sizeof(reply));

    if (status == UCS_OK && reply == STOP_WAITING) {
        status = ask(wait, fd, request_for(GET, key), &length, sizeof(length));
    }
    if (status != UCS_OK) {
        return status;
    }
    return length == sizeof(*port) ? tw_wait_receive(wait, fd, port, sizeof(*port), STORE)
                                   : refuse_reply(wait);
}
