/*
 * Worker addresses: a byte of options, then an address to query, connect to and send to. A real
 * peer with every transport is there to be found.
 */
#include "support.h"

#include <ucp/wireup/address.h>

enum { LEAVES_DAMAGE = 1 << 0, NO_LOOPBACK = 1 << 1, FORCES_CLOSE = 1 << 2 };
enum { ROUNDS = 4, SHORTEST_ADDRESS = 56 };

static ucp_context_h context;
static ucp_worker_h workers[2];

static void create_workers(ucp_address_t *addresses[2], size_t lengths[2])
{
    fuzz_entropy = 0;
    fuzz_now = 1;
    for (int i = 0; i < 2; i++) {
        workers[i] = fuzz_worker(context, addresses != NULL ? &addresses[i] : NULL, &lengths[i]);
    }
}

static void destroy_workers(void)
{
    ucp_worker_destroy(workers[0]);
    ucp_worker_destroy(workers[1]);
}

/* The steps of the clock let retries and timeouts happen. */
static void run_for_a_while(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        fuzz_settle(workers[0]);
        fuzz_settle(workers[1]);
        fuzz_now += round * round;
    }
}

static void use(ucp_ep_h ep, unsigned options)
{
    ucp_request_param_t param = {UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = options & FORCES_CLOSE ? UCP_EP_CLOSE_FLAG_FORCE : 0};
    void *requests[2] = {ucp_tag_send_nbx(ep, "text", 4, 0, &(ucp_request_param_t){0})};

    run_for_a_while();
    requests[1] = ucp_ep_close_nbx(ep, &param);
    run_for_a_while();
    for (int i = 0; i < 2; i++) {
        if (UCS_PTR_IS_PTR(requests[i])) {
            FUZZ_CHECK(ucp_request_check_status(requests[i]) != UCS_INPROGRESS);
            ucp_request_free(requests[i]);
        }
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    ucp_worker_address_attr_t attr = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    ucp_ep_params_t params = {.field_mask =
                                  UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_FLAGS};
    uct_bytes_t input = {data, size};
    ucp_address_t *address;
    uint8_t options;
    size_t lengths[2];
    ucp_ep_h ep;

    fuzz_take(&input, &options, sizeof(options));
    /* An address travels without its length, so the one in a damaged address has to be there. */
    size = options & LEAVES_DAMAGE ? UCP_MAX_ADDRESS : ucs_max(input.length, SHORTEST_ADDRESS);
    address = fuzz_block(size, input);
    if (!(options & LEAVES_DAMAGE)) {
        fuzz_repair_address(address, size);
    }
    params.address = address;
    params.flags = options & NO_LOOPBACK ? UCP_EP_PARAMS_FLAGS_NO_LOOPBACK : 0;
    if (ucp_worker_address_query(address, &attr) != UCS_OK) {
        free(address);
        return;
    }
    create_workers(NULL, lengths);
    if (ucp_ep_create(workers[0], &params, &ep) != UCS_OK) {
        ep = NULL;
    }
    free(address);
    if (ep != NULL) {
        use(ep, options);
    }
    destroy_workers();
}

/* The whole address, and one with each transport alone. */
static void seed(const ucp_address_t *address, size_t length)
{
    uint8_t input[1 + UCP_MAX_ADDRESS] = {0};
    ucp_address_view_t view;
    ucs_reason_t reason;
    size_t header;

    memcpy(input + 1, address, length);
    fuzz_repair_address(input + 1, length);
    FUZZ_CHECK(memcmp(input + 1, address, length) == 0);
    FUZZ_CHECK(ucp_address_read(address, length, &view, &reason) == UCS_OK);
    header = length - view.sections.length;
    fuzz_seed(input, 1 + length);
    for (unsigned i = 0; i < workers[0]->lane_count; i++) {
        const uct_transport_t *transport = workers[0]->lanes[i].iface->transport;

        fuzz_seed(input, 1 + header +
                             ucp_section_write(input + 1 + header, transport,
                                               ucp_section_find(view.sections, transport)));
    }
}

void fuzz_set_up(void)
{
    /* The first free ports of a range, so that the peer is always where its address says. */
    static const char *const settings[] = {"TCP_PORT_RANGE", "4000-4009", NULL};
    ucp_address_t *addresses[2];
    size_t lengths[2];

    context = fuzz_context("self,posix,ud,tcp", settings);
    create_workers(addresses, lengths);
    for (int i = 0; i < 2; i++) {
        seed(addresses[i], lengths[i]);
        ucp_worker_release_address(workers[i], addresses[i]);
    }
    destroy_workers();
}
