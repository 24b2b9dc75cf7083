/*
 * Remote keys: a byte of options, then a key to unpack and to use at both ends of its range, on an
 * endpoint to the same context or to another, whose regions are registered and allocated ones.
 */
#include "support.h"

#include <sys/stat.h>
#include <ucp/rma/rma.h>
#include <ucp/wireup/address.h>
#include <uct/sm/sm_wire.h>

enum { PATH_MASK = 3, LEAVES_DAMAGE = 1 << 2 };
enum { SIZE_AT = 3, CHECKSUM_AT = 4, SUMMED_FROM = 8, SECTIONS_FROM = 48, LONGEST_KEY = UINT8_MAX };
enum { SIDES = 3, REGION_BYTES = 4096, MOST_ROUNDS = 10000 };

extern const uct_transport_t uct_sm_transport;

static struct {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    ucp_ep_h ep; /* from the first side */
} sides[SIDES];

/* Apart, so that the sanitizer guards each. */
static _Alignas(8) char own_memory[REGION_BYTES], sm_memory[REGION_BYTES], tcp_memory[REGION_BYTES];

/* An inode differs from run to run, so seeds have 0 for "that of the descriptor". */
static void set_inode(uint8_t *key, size_t size, bool is_seed)
{
    uct_bytes_t sections = {key + SECTIONS_FROM, size - SECTIONS_FROM};
    uct_bytes_t section = ucp_section_find(sections, &uct_sm_transport);
    struct stat file;
    sm_key_t fields;

    if (section.length == sizeof(fields)) {
        memcpy(&fields, section.data, sizeof(fields));
        if (is_seed) {
            fields.inode = 0;
        } else if (fields.inode == 0 && fields.file_size > 0 && fstat((int)fields.fd, &file) == 0) {
            fields.inode = file.st_ino;
        }
        memcpy((void *)section.data, &fields, sizeof(fields));
    }
}

static void repair(uint8_t *key, size_t size)
{
    uint32_t checksum;

    if (size > SECTIONS_FROM) {
        set_inode(key, size, false);
    }
    checksum = ucp_checksum(key + SUMMED_FROM, size - SUMMED_FROM);
    key[SIZE_AT] = (uint8_t)size;
    memcpy(key + CHECKSUM_AT, &checksum, sizeof(checksum));
}

static ucs_status_t finish(void *request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);

    for (int round = 0; status == UCS_INPROGRESS; round++) {
        FUZZ_CHECK(round < MOST_ROUNDS);
        for (int i = 0; i < SIDES; i++) {
            fuzz_progress(sides[i].worker);
        }
        fuzz_now += 1e-3;
        status = ucp_request_check_status(request);
    }
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
    return status;
}

static void connect_to(int side)
{
    ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = sides[side].address};
    ucp_request_param_t plain = {0};
    void *receive = ucp_tag_recv_nbx(sides[side].worker, NULL, 0, 0, 0, &plain);

    FUZZ_CHECK(ucp_ep_create(sides[0].worker, &params, &sides[side].ep) == UCS_OK);
    FUZZ_CHECK(finish(ucp_tag_send_sync_nbx(sides[side].ep, NULL, 0, 0, &plain)) == UCS_OK);
    FUZZ_CHECK(finish(receive) == UCS_OK);
}

static void access_at(ucp_ep_h ep, ucp_rkey_h rkey, uint64_t address)
{
    uint64_t word = 0;
    uint64_t old;
    ucp_request_param_t plain = {0};
    ucp_request_param_t fetching = {UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                    .datatype = ucp_dt_make_contig(sizeof(word)),
                                    .reply_buffer = &old};
    void *pointer;

    if (ucp_rkey_ptr(rkey, address, &pointer) == UCS_OK) {
        word = *(volatile uint8_t *)pointer;
    }
    finish(ucp_get_nbx(ep, &word, sizeof(word), address, rkey, &plain));
    finish(ucp_put_nbx(ep, &word, sizeof(word), address, rkey, &plain));
    finish(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_OR, &(uint64_t){0}, 1, address & ~(uint64_t)7, rkey,
                             &fetching));
    finish(ucp_ep_flush_nbx(ep, &plain));
}

void fuzz_one(const uint8_t *data, size_t size)
{
    uct_bytes_t input = {data, size};
    uint8_t options;
    uint8_t *key;
    ucp_rkey_h rkey;
    ucp_ep_h ep;
    int side;

    fuzz_take(&input, &options, sizeof(options));
    side = (options & PATH_MASK) % SIDES;
    ep = sides[side].ep;
    /* A key travels without its size, so the one in a damaged key has to be there. */
    size =
        options & LEAVES_DAMAGE ? LONGEST_KEY : ucs_clamp(input.length, SUMMED_FROM, LONGEST_KEY);
    key = fuzz_block(size, input);
    if (!(options & LEAVES_DAMAGE)) {
        repair(key, size);
    }
    if (ucp_ep_rkey_unpack(ep, key, &rkey) != UCS_OK) {
        rkey = NULL;
    }
    free(key);
    if (rkey != NULL) {
        access_at(ep, rkey, rkey->address);
        access_at(ep, rkey, rkey->address + rkey->length - sizeof(uint64_t));
        /* Only atomics that need a device, where there is none, may cost the connection. */
        if (ep->status != UCS_OK) {
            FUZZ_CHECK(rkey->has_device_atomics);
            finish(ucp_ep_close_nbx(ep, &(ucp_request_param_t){0}));
            connect_to(side);
        }
        ucp_rkey_destroy(rkey);
    }
}

static void seed(int side, void *memory)
{
    uint8_t input[1 + LONGEST_KEY] = {(uint8_t)side};
    size_t size;
    void *key;

    FUZZ_CHECK(ucp_memh_pack(fuzz_map(sides[side].context, memory, REGION_BYTES),
                             &(ucp_memh_pack_params_t){0}, &key, &size) == UCS_OK);
    memcpy(input + 1, key, size);
    repair(input + 1, size);
    FUZZ_CHECK(memcmp(input + 1, key, size) == 0);
    set_inode(input + 1, size, true);
    memset(input + 1 + CHECKSUM_AT, 0, sizeof(uint32_t));
    fuzz_seed(input, 1 + size);
    ucp_memh_buffer_release(key, NULL);
}

void fuzz_set_up(void)
{
    const char *transports[SIDES] = {"self,posix,tcp", "posix", "tcp"};
    char *memories[SIDES] = {own_memory, sm_memory, tcp_memory};
    size_t length;

    for (int i = 0; i < SIDES; i++) {
        sides[i].context = fuzz_context(transports[i], NULL);
        sides[i].worker = fuzz_worker(sides[i].context, &sides[i].address, &length);
        seed(i, memories[i]);
        seed(i, NULL);
    }
    for (int i = 0; i < SIDES; i++) {
        connect_to(i);
    }
}
