/*
 * Times each protocol at a few sizes, and solves the cost model's estimates for its figures.
 * A figure that noise has made meaningless is left out, so the library keeps its own.
 */
#include "perftest.h"

#include <ctype.h>
#include <stdlib.h>

#define SECONDS_PER_POINT 0.1

/* Protocols change places between the last two sizes, so that is where the fit matters. */
enum { SHORTEST = 8, SHORT_COPY = 4 << 10, LONG = 256 << 10, WINDOW = 64 };

typedef struct {
    int socket;
    bool has_begun;
    char transport[32];
    bool can_copy;
} calibration_t;

/* Asked for a get, an endpoint lists one only if its transport has a copy that works. */
static bool lists_a_get(const peer_t *peer)
{
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    bool is_listed;

    if (stream == NULL) {
        fail("cannot allocate a stream");
    }
    ucp_ep_print_info(peer->ep, stream);
    is_listed = fclose(stream) == 0 && strstr(text, "rendezvous get") != NULL;
    free(text);
    return is_listed;
}

static void tell_server(const calibration_t *calibration, uint8_t has_more)
{
    peer_agree(&(peer_t){calibration->socket, .is_client = true}, &has_more, sizeof(has_more));
}

/* The median seconds for a message. */
static double time_of(calibration_t *calibration, protocol_t protocol, uint64_t size,
                      uint64_t window)
{
    static samples_t samples;
    peer_t peer = {calibration->socket, .is_client = true,
                   .plan = {PLAN_VERSION, test_named(window > 1 ? "tag_bw" : "tag_lat"), size,
                            window, .protocol = protocol, .is_calibration = true}};
    double pace;

    if (calibration->has_begun) {
        tell_server(calibration, true);
    }
    calibration->has_begun = true;
    lead_open(&peer);
    pace = lead_warm_up(&peer, size, -1, &samples);
    samples.count = 0;
    lead_job(&peer, (job_t){size, windows_in(&peer, SECONDS_PER_POINT, pace), false}, &samples);
    snprintf(calibration->transport, sizeof(calibration->transport), "%s",
             peer_transport(&peer).transport_name);
    calibration->can_copy |= protocol == PROTOCOL_GET && lists_a_get(&peer);
    lead_close(&peer);
    return samples_median(&samples);
}

static void print_rate(const char *name, double bytes, double seconds)
{
    if (seconds > 0) {
        printf(",%s:%.1fm", name, bytes / seconds / (1 << 20));
    }
}

void calibrate(int socket)
{
    calibration_t calibration = {.socket = socket};
    double latency = time_of(&calibration, PROTOCOL_EAGER, SHORTEST, 1);
    double overhead = time_of(&calibration, PROTOCOL_EAGER, SHORTEST, WINDOW);
    double long_eager = time_of(&calibration, PROTOCOL_EAGER, LONG, 1);
    double short_get = time_of(&calibration, PROTOCOL_GET, SHORT_COPY, 1);
    double long_get = calibration.can_copy ? time_of(&calibration, PROTOCOL_GET, LONG, 1) : 0;
    double long_put = calibration.can_copy ? time_of(&calibration, PROTOCOL_PUT, LONG, 1) : 0;
    /* A get takes two control messages and a put three, besides the copy. */
    double per_byte = (long_get - short_get) / (LONG - SHORT_COPY);
    double copy_overhead = short_get - per_byte * SHORT_COPY - 2 * latency;

    tell_server(&calibration, false);
    /* The file that this is added to may not end with a newline. */
    printf("\n# The costs of %s, from ucx_perftest --calibrate\nUCX_", calibration.transport);
    for (const char *letter = calibration.transport; *letter != '\0'; letter++) {
        putchar(toupper((unsigned char)*letter));
    }
    printf("_COSTS=latency:%.0fns,overhead:%.0fns", latency * 1e9, overhead * 1e9);
    print_rate("bandwidth", LONG, long_eager - latency);
    if (calibration.can_copy && per_byte > 0) {
        copy_overhead = copy_overhead > 0 ? copy_overhead : 0;
        printf(",copy_overhead:%.0fns", copy_overhead * 1e9);
        print_rate("get_bandwidth", 1, per_byte);
        print_rate("put_bandwidth", LONG, long_put - 3 * latency - copy_overhead);
    }
    putchar('\n');
    report_flush();
}
