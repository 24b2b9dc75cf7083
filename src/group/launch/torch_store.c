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
    unsigned char bytes[2 * LONGEST_KEY + 64];
} requests_t;

static void add(requests_t *requests, const void *bytes, size_t length)
{
    memcpy(requests->bytes + requests->length, bytes, length);
    requests->length += length;
}

static void add_string(requests_t *requests, const void *bytes, uint64_t length)
{
    add(requests, &length, sizeof(length));
    add(requests, bytes, length);
}

static void add_keyed(requests_t *requests, uint8_t kind, const char *key)
{
    add(requests, &kind, sizeof(kind));
    if (kind == WAIT) {
        add(requests, &(uint64_t){1}, sizeof(uint64_t));
    }
    add_string(requests, key, strnlen(key, LONGEST_KEY));
}

static requests_t greeting(void)
{
    requests_t requests = {1, {VALIDATE}};

    add(&requests, &(uint32_t){VALIDATION_MAGIC}, sizeof(uint32_t));
    return requests;
}

static ucs_status_t refuse_reply(tw_wait_t *wait)
{
    return tw_launch_fail(wait->launch, UCS_ERR_IO_ERROR,
                          "TORCHELASTIC_USE_AGENT_STORE is set, but what listens at MASTER_PORT "
                          "does not answer as " STORE " does");
}

/* Sends the requests and then a GET, which the store answers only for a key that it has. */
static ucs_status_t send_and_get(tw_wait_t *wait, int fd, requests_t *requests, const char *key,
                                 uint16_t *port)
{
    ucs_status_t status;
    uint64_t length;

    add_keyed(requests, GET, key);
    status = tw_wait_send(wait, fd, requests->bytes, requests->length, STORE);
    if (status == UCS_OK) {
        status = tw_wait_receive(wait, fd, &length, sizeof(length), STORE);
    }
    if (status != UCS_OK) {
        return status;
    }
    return length == sizeof(*port) ? tw_wait_receive(wait, fd, port, sizeof(*port), STORE)
                                   : refuse_reply(wait);
}

/* A SET has no reply, so the value is read back. */
ucs_status_t tw_torch_store_publish(tw_wait_t *wait, int fd, const char *key, uint16_t port)
{
    requests_t requests = greeting();

    add_keyed(&requests, SET, key);
    add_string(&requests, &port, sizeof(port));
    return send_and_get(wait, fd, &requests, key, &port);
}

ucs_status_t tw_torch_store_read(tw_wait_t *wait, int fd, const char *key, uint16_t *port)
{
    requests_t requests = greeting();
    ucs_status_t status;
    uint8_t reply;

    add_keyed(&requests, WAIT, key);
    status = tw_wait_send(wait, fd, requests.bytes, requests.length, STORE);
    if (status == UCS_OK) {
        status = tw_wait_receive(wait, fd, &reply, sizeof(reply), "rank 0, through " STORE);
    }
    if (status != UCS_OK) {
        return status;
    }
    return reply == STOP_WAITING ? send_and_get(wait, fd, &(requests_t){0}, key, port)
                                 : refuse_reply(wait);
}
