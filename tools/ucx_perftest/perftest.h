/*
 * ucx_perftest uses the public API alone, so the same binary measures any library that has it.
 * The client leads: over a plain socket it sends a plan, and then one job after another.
 * A calibration is several plans in a row.
 */
#ifndef PERFTEST_H
#define PERFTEST_H

#include <stdbool.h>
#include <ucp/api/ucp.h>

#define LONGEST_MESSAGE ((uint64_t)1 << 40)
#define LONGEST_TOUCHED_WINDOW ((uint64_t)1 << 30) /* bytes, of all its messages */

enum { DATA_TAG = 1, ACK_TAG = 2 };
enum { PLAN_VERSION = 3, LONGEST_WINDOW = 65536, SAMPLE_CAPACITY = 65536 };

typedef enum {
    PROTOCOL_ANY,
    PROTOCOL_EAGER,
    PROTOCOL_GET,
    PROTOCOL_PUT,
    PROTOCOL_COUNT
} protocol_t;

typedef enum { MEMORY_HOST, MEMORY_CUDA, MEMORY_CUDA_MANAGED, MEMORY_COUNT } memory_t;

typedef struct {
    uint32_t version;
    uint32_t test; /* an index of `tests` */
    uint64_t longest;
    uint64_t window;
    uint32_t outgoing_memory; /* these two: a memory_t, on both sides alike */
    uint32_t incoming_memory;
    uint32_t protocol; /* a protocol_t */
    uint8_t touches;   /* each message is written before it is sent, and read once it has come */
    uint8_t goes_both_ways;
    uint8_t sleeps;
    uint8_t is_calibration; /* a byte follows the run, and says whether another plan does */
} plan_t;

typedef struct {
    uint64_t size;
    uint64_t iterations; /* 0 ends the run */
    uint64_t is_checked; /* each message has its own bytes, and they are compared */
} job_t;

/* Seconds for each message, of the latest round trips or windows. */
typedef struct {
    double values[SAMPLE_CAPACITY];
    size_t count; /* may exceed the capacity, when older ones have been overwritten */
    double sum;   /* of every message's time */
} samples_t;

typedef struct {
    int socket;
    bool is_client;
    plan_t plan;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    unsigned char *outgoing;
    unsigned char *incoming;
    unsigned char *scratch; /* on the host, where a checked message is made and compared */
    void **requests;        /* a window of them */
    ucp_mem_h region;
    ucp_rkey_h rkey;
    uint64_t remote;  /* the peer's `incoming` */
    uint64_t rounds;  /* so far, on both sides alike */
    uint64_t arrived; /* active messages that have not been waited for */
    uint64_t spins;
    int wakeup_fd; /* if the plan sleeps */
} peer_t;

struct test;
typedef void loop_t(peer_t *peer, const struct test *test, const job_t *job, samples_t *samples);

typedef struct test {
    const char *name;
    const char *description;
    uint64_t features;
    loop_t *run;
    ucs_status_ptr_t (*send)(peer_t *peer, size_t size);
    ucs_status_ptr_t (*receive)(peer_t *peer, size_t size); /* NULL if data arrives by itself */
    void (*await)(peer_t *peer, size_t size);               /* then this waits for it */
    unsigned default_window;
} test_t;

/* tests.c: ended by an entry with no name */
extern const test_t tests[];
void tests_prepare(peer_t *peer);
uint32_t test_named(const char *name); /* or that last entry's index */
bool test_needs_host_memory(const test_t *test);
bool test_polls_memory(const test_t *test);
bool test_floods(const test_t *test);

/* loops.c */
loop_t loop_ping_pong, loop_flood, loop_writes, loop_reads;
void send_ack(peer_t *peer);
void await_ack(peer_t *peer);

/* samples.c */
/* An iteration of a ping-pong has two legs, and its time is that of one. */
void samples_record(samples_t *samples, double *since, uint64_t iterations, int legs);
/* The result lasts until the next call. */
const double *samples_sort(const samples_t *samples, size_t *count);
double samples_median(const samples_t *samples);

/* variants.c: runs the plan's test, in the loops that its options need */
void run_job(peer_t *peer, const job_t *job, samples_t *samples);
/* Why a plan's options do not suit its test, or NULL. */
const char *variant_objection(const plan_t *plan);

/* session.c */
void lead_open(peer_t *peer);
void lead_job(peer_t *peer, job_t job, samples_t *samples);
/* Returns the seconds that an iteration took in the end. If `wanted` is negative, it chooses. */
double lead_warm_up(peer_t *peer, uint64_t size, int64_t wanted, samples_t *samples);
uint64_t windows_in(const peer_t *peer, double seconds, double pace);
void lead_close(peer_t *peer);
void serve(int socket);

/* calibrate.c */
void calibrate(int socket);

/* memory.c */
typedef struct {
    double within_device; /* bytes a second; the host's memory is pinned */
    double to_host;
    double to_device;
} copy_rates_t;

extern const char *const memory_names[MEMORY_COUNT];
void memory_open(memory_t type);
void *memory_allocate(memory_t type, size_t size);
void memory_free(memory_t type, void *memory);
/* Between memory of that type and the host's, either way. */
void memory_copy(memory_t type, void *target, const void *source, size_t size);
copy_rates_t memory_measure_copies(size_t size);

/* support.c */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void require(ucs_status_t status, const char *action);
double now(void);

/* peer.c */
void peer_open(peer_t *peer);
/* The client sends its value, and the server receives it. */
void peer_agree(peer_t *peer, void *value, size_t size);
void peer_close(peer_t *peer);
ucp_transport_entry_t peer_transport(const peer_t *peer);
void peer_progress(peer_t *peer);
void peer_wait(peer_t *peer, ucs_status_ptr_t request);

/* socket.c */
int socket_accept(const char *port);
int socket_connect(const char *host, const char *port);

/* report.c */
typedef enum { FORMAT_TABLE, FORMAT_CSV } format_t;
void report_setup(const peer_t *peer, double seconds, long resident);
void report_copies(size_t size, copy_rates_t rates);
void report_heading(format_t format);
void report_row(format_t format, const char *stage, const job_t *done, samples_t *samples);
void report_flush(void);
long resident_bytes(void);

#endif
