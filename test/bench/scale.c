/* The command line, and the calls that every measurement makes. */
#include "scale.h"

#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MOST_PEERS = 10000, MOST_MESSAGES = 1000000, NAP_MICROSECONDS = 1000 };

static const ucp_request_param_t plain = {0};

static void require(ucs_status_t status, const char *action)
{
    if (status != UCS_OK) {
        errx(1, "%s: %s", action, ucs_status_string(status));
    }
}

ucp_worker_h open_worker(card_t *card)
{
    static ucp_context_h context;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucp_worker_h worker;

    if (context == NULL) {
        require(ucp_init(&params, NULL, &context), "creating a context");
    }
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), "creating a worker");
    require(ucp_worker_query(worker, &own), "getting a worker's address");
    if (own.address_length > sizeof(card->bytes)) {
        errx(1, "an address of %zu bytes is too long", own.address_length);
    }
    memcpy(card->bytes, own.address, own.address_length);
    card->is_ready = true;
    ucp_worker_release_address(worker, own.address);
    return worker;
}

void await_flag(const _Atomic bool *flag)
{
    while (!*flag) {
        usleep(NAP_MICROSECONDS);
    }
}

ucp_ep_h connect_to(ucp_worker_h worker, const card_t *card)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const ucp_address_t *)card->bytes};
    ucp_ep_h ep;

    await_flag(&card->is_ready);
    require(ucp_ep_create(worker, &params, &ep), "creating an endpoint");
    return ep;
}

void *post_send(ucp_ep_h ep, const void *buffer, size_t size, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(ep, buffer, size, tag, &plain);
}

void *post_receive(ucp_worker_h worker, void *buffer, size_t size, ucp_tag_t tag, ucp_tag_t mask)
{
    return ucp_tag_recv_nbx(worker, buffer, size, tag, mask, &plain);
}

bool has_ended(void **request)
{
    ucs_status_t status = UCS_PTR_STATUS(*request);

    if (UCS_PTR_IS_PTR(*request)) {
        status = ucp_request_check_status(*request);
        if (status == UCS_INPROGRESS) {
            return false;
        }
        ucp_request_free(*request);
    }
    require(status, "an operation failed");
    *request = NULL;
    return true;
}

void finish(ucp_worker_h worker, void *request)
{
    while (!has_ended(&request)) {
        ucp_worker_progress(worker);
    }
}

static void allow_every_descriptor(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) != 0) {
        err(1, "cannot raise the limit on descriptors");
    }
}

int main(int argc, char **argv)
{
    Dl_info library = {.dli_fname = "unknown"};

    allow_every_descriptor();
    if (argc == 5 && strcmp(argv[3], "peers") == 0) {
        measure_peers(argv + 1, parse_count(argv[4], 1, MOST_PEERS));
    } else if (argc == 5 && strcmp(argv[3], "fan-in") == 0) {
        measure_fan_in(argv + 1, parse_count(argv[4], sizeof(uint64_t), 1 << 24));
    } else if (argc == 7 && strcmp(argv[3], "match") == 0) {
        pin(argv[1]);
        measure_matching(argv[4], argv[5], parse_count(argv[6], 1, MOST_MESSAGES));
    } else {
        errx(2, "usage: scale CPU CPU peers COUNT\n"
                "       scale CPU CPU fan-in BYTES\n"
                "       scale CPU CPU match posted|unexpected full|any-source|any-tag COUNT");
    }
    dladdr(ucp_get_version_string(), &library);
    printf("library: %s\n", library.dli_fname);
    end_with_children();
}
