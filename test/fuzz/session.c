#include "session.h"

#include <ucp/core/wire.h>
#include <ucp/wireup/address.h>

enum { SMALL_BUDGET = 1 << 0, IS_UNTIDY = 1 << 1 }; /* the options */
enum { SETTINGS = 2, LONGEST_SEED = 16384 };

static _Alignas(8) char victim_region[PROGRAM_REGION_BYTES], peer_region[PROGRAM_REGION_BYTES];
static program_home_t victims[SETTINGS], peers[SETTINGS];

static struct {
    ucp_worker_h victim; /* NULL unless a seed is being recorded */
    bool feigns_gpus;
    size_t length;
    uint8_t bytes[LONGEST_SEED];
} seed;

void fuzz_one(const uint8_t *data, size_t size)
{
    uct_bytes_t input = {data, size};
    program_t *victim;
    uint8_t options;

    fuzz_take(&input, &options, sizeof(options));
    fuzz_now = 1;
    victim = program_start(&victims[options & SMALL_BUDGET]);
    session_transport.begin(program_worker(victim));
    while (input.length > 0) {
        uct_bytes_t step = step_next(&input);
        uint8_t kind;
        uint8_t action[2];

        fuzz_take(&step, &kind, sizeof(kind));
        if (kind & STEP_WAY_MASK) {
            session_transport.send(kind, step);
        } else {
            fuzz_take(&step, action, sizeof(action));
            program_act(victim, action[0] % PROGRAM_ACTIONS, action[1]);
        }
        if (!(kind & STEP_HURRIED)) {
            program_settle(victim);
        }
    }
    program_settle(victim);
    session_transport.hang_up();
    program_end(victim, !(options & IS_UNTIDY));
}

void session_record_more(const void *bytes, size_t length)
{
    FUZZ_CHECK(length <= sizeof(seed.bytes) - seed.length);
    ucs_copy(seed.bytes + seed.length, bytes, length);
    seed.length += length;
}

void session_record(unsigned kind, const void *bytes, size_t length)
{
    session_record_more(step_mark, sizeof(step_mark));
    session_record_more(&(uint8_t){(uint8_t)kind}, 1);
    session_record_more(bytes, length);
}

/* The linker's --wrap puts these between the transports and the protocol layer. */
void tap_offer(ucp_worker_h worker, uct_conn_t *conn,
               uct_bytes_t offer) __asm__("__wrap_ucp_pairing_on_offer");
void real_offer(ucp_worker_h worker, uct_conn_t *conn,
                uct_bytes_t offer) __asm__("__real_ucp_pairing_on_offer");
void tap_request(uct_listener_t *port, uct_conn_t *conn,
                 uct_bytes_t offer) __asm__("__wrap_ucp_listener_on_offer");
void real_request(uct_listener_t *port, uct_conn_t *conn,
                  uct_bytes_t offer) __asm__("__real_ucp_listener_on_offer");
void *tap_message(uct_conn_t *conn, const uct_message_t *message) __asm__("__wrap_ucp_on_message");
void *real_message(uct_conn_t *conn, const uct_message_t *message) __asm__("__real_ucp_on_message");

static void record_offer(const uct_conn_t *conn, uct_bytes_t offer, bool is_to_listener)
{
    if (conn->iface->params.owner == seed.victim && session_transport.record_offer != NULL) {
        session_transport.record_offer(offer, is_to_listener);
    }
}

void tap_offer(ucp_worker_h worker, uct_conn_t *conn, uct_bytes_t offer)
{
    record_offer(conn, offer, false);
    real_offer(worker, conn, offer);
}

void tap_request(uct_listener_t *port, uct_conn_t *conn, uct_bytes_t offer)
{
    record_offer(conn, offer, true);
    real_request(port, conn, offer);
}

void *tap_message(uct_conn_t *conn, const uct_message_t *message)
{
    static const uct_remote_keys_t remote_keys;
    ucp_envelope_t envelope;
    uct_message_t changed;

    /* As if from GPU memory that a device has registered, so that the pipeline moves the data. */
    if (seed.feigns_gpus && message->header.id == UCP_MSG_ANNOUNCE) {
        memcpy(&envelope, message->header.data, sizeof(envelope));
        envelope.is_on_gpu = true;
        envelope.has_remote_keys = message->length == 0;
        changed = envelope.has_remote_keys
                      ? (uct_message_t){message->header, &remote_keys, sizeof(remote_keys),
                                        sizeof(remote_keys)}
                      : *message;
        changed.header.data = &envelope;
        message = &changed;
    }
    if (conn->iface->params.owner == seed.victim && session_transport.record_message != NULL) {
        session_transport.record_message(message);
    }
    return real_message(conn, message);
}

/* A line of a script: who acts, the action, and its argument. A script ends with zeros. */
typedef struct {
    enum { END, VICTIM, PEER, BOTH, ALONE = 4 | VICTIM /* the peer makes no progress */ } who;
    program_action_t action;
    uint8_t argument;
} line_t;

static void play(program_t *victim, program_t *peer, line_t line)
{
    if (line.who & VICTIM) {
        session_record(0, (uint8_t[]){(uint8_t)line.action, line.argument}, 2);
        program_act(victim, line.action, line.argument);
    }
    if ((line.who & PEER) && line.action != PROGRAM_WAIT) {
        program_act(peer, line.action, line.argument);
    }
    for (int idle = 0; idle < 2;) {
        bool has_worked = program_settle(victim);

        has_worked |= line.who != ALONE && program_settle(peer);
        idle = has_worked ? 0 : idle + 1;
    }
}

static void record(uint8_t options, session_opening_t opening, const line_t *script, uint8_t size)
{
    static const line_t openings[][2] = {
        [PEER_CONNECTS] = {{PEER, PROGRAM_CONNECT, 0}, {VICTIM, PROGRAM_CONNECT, 0}},
        [VICTIM_CONNECTS] = {{VICTIM, PROGRAM_CONNECT, 0}, {PEER, PROGRAM_CONNECT, 0}},
        [PEER_DIALS] = {{VICTIM, PROGRAM_LISTEN, 0}, {PEER, PROGRAM_DIAL, 0}},
        [VICTIM_DIALS] = {{PEER, PROGRAM_LISTEN, 0}, {VICTIM, PROGRAM_DIAL, 0}}};
    program_t *victim;
    program_t *peer;

    fuzz_now = 1;
    victim = program_start(&victims[options & SMALL_BUDGET]);
    peer = program_start(&peers[options & SMALL_BUDGET]);
    seed.victim = program_worker(victim);
    seed.bytes[0] = options;
    seed.length = 1;
    if (session_transport.record_opening != NULL) {
        session_transport.record_opening(opening);
    }
    play(victim, peer, openings[opening][0]);
    play(victim, peer, openings[opening][1]);
    for (; script->who != END; script++) {
        bool has_size =
            script->action < PROGRAM_CANCEL && (script->argument & PROGRAM_SIZE_MASK) == 0;

        play(victim, peer,
             (line_t){script->who, script->action, script->argument | (has_size ? size : 0)});
    }
    fuzz_seed(seed.bytes, seed.length);
    seed.victim = NULL;
    program_end(peer, false);
    program_end(victim, true);
    seed.length = 0;
}

static void record_seeds(void)
{
    enum { SHORT = 2, LONGEST = 7, OTHERWISE = PROGRAM_OTHERWISE, OWN = PROGRAM_OWN_REQUEST };
    static const uint8_t sizes[] = {1, 4, 5 | PROGRAM_SCATTERED, LONGEST};
    static const line_t scripts[][6] = {
        {{BOTH, PROGRAM_TAG_RECEIVE, OWN}, {BOTH, PROGRAM_TAG_SEND, OWN}, {BOTH, PROGRAM_CLOSE, 0}},
        {{BOTH, PROGRAM_TAG_RECEIVE, 0}, {BOTH, PROGRAM_SYNC_SEND, 0}},
        {{BOTH, PROGRAM_SYNC_SEND, 0}, {BOTH, PROGRAM_PROBE, 0}, {PEER, PROGRAM_CLOSE, OTHERWISE}},
        {{BOTH, PROGRAM_TAG_RECEIVE, SHORT | OTHERWISE},
         {BOTH, PROGRAM_TAG_SEND, 0},
         {BOTH, PROGRAM_SYNC_SEND, 0},
         {BOTH, PROGRAM_CANCEL, 0}},
        {{VICTIM, PROGRAM_STREAM_RECEIVE, SHORT},
         {BOTH, PROGRAM_STREAM_SEND, 0},
         {BOTH, PROGRAM_STREAM_RECEIVE, OTHERWISE},
         {PEER, PROGRAM_CLOSE, 0}},
        {{BOTH, PROGRAM_AM_SEND, 0},
         {BOTH, PROGRAM_AM_SEND, OTHERWISE},
         {BOTH, PROGRAM_AM_TAKE, OWN},
         {BOTH, PROGRAM_AM_TAKE, OTHERWISE}},
        {{BOTH, PROGRAM_PUT, OTHERWISE},
         {VICTIM, PROGRAM_FENCE, 0},
         {BOTH, PROGRAM_GET, OWN},
         {BOTH, PROGRAM_ATOMIC, 1},
         {BOTH, PROGRAM_FLUSH, 0}},
        {{ALONE, PROGRAM_STREAM_SEND, 0},
         {ALONE, PROGRAM_WAIT, 1},
         {ALONE, PROGRAM_WAIT, 3},
         {ALONE, PROGRAM_WAIT, 4},
         {VICTIM, PROGRAM_FLUSH, 0}},
        {{VICTIM, PROGRAM_ARM, 0},
         {BOTH, PROGRAM_TAG_SEND, 0},
         {VICTIM, PROGRAM_WAIT, 1},
         {VICTIM, PROGRAM_WAIT, 6},
         {VICTIM, PROGRAM_CLOSE, 0}}};
    unsigned openings = session_transport.has_listeners ? VICTIM_DIALS + 1 : VICTIM_CONNECTS + 1;

    for (unsigned i = 0; i < UCS_ARRAY_LENGTH(scripts); i++) {
        for (unsigned j = 0; j < UCS_ARRAY_LENGTH(sizes); j++) {
            record(0, (i + j) % openings, scripts[i], sizes[j]);
            record(SMALL_BUDGET | (j % 2 * IS_UNTIDY), (i + j + 1) % openings, scripts[i],
                   sizes[j]);
        }
        seed.feigns_gpus = session_transport.record_message != NULL;
        record(0, i % openings, scripts[i], LONGEST);
        seed.feigns_gpus = false;
    }
}

/* A worker that starts from the home's entropy always has the same address, and ports. */
static void settle_in(program_home_t *home, const char *port, bool has_small_budget)
{
    const char *settings[] = {"TCP_PORT_RANGE",
                              port,
                              "RNDV_THRESH",
                              has_small_budget ? "inf" : "8k",
                              "MAX_UNEXPECTED",
                              has_small_budget ? "2k" : "1m",
                              "UD_TIMEOUT",
                              has_small_budget ? "30s" : "inf",
                              NULL};
    size_t length;

    fuzz_entropy = ~home->entropy;
    home->context = fuzz_context(session_transport.transports, settings);
    FUZZ_CHECK(ucp_memh_pack(fuzz_map(home->context, home->region, PROGRAM_REGION_BYTES),
                             &(ucp_memh_pack_params_t){0}, &home->key, &length) == UCS_OK);
}

void session_address(bool of_peer, const uct_transport_t *transport, void *address, size_t size)
{
    ucp_address_view_t view;
    ucs_reason_t reason;
    uct_bytes_t section;

    FUZZ_CHECK(ucp_address_read((of_peer ? peers : victims)->address, UCP_MAX_ADDRESS, &view,
                                &reason) == UCS_OK);
    section = ucp_section_find(view.sections, transport);
    fuzz_take(&section, address, size);
}

void fuzz_set_up(void)
{
    for (int i = 0; i < SETTINGS; i++) {
        program_home_t *homes[] = {&victims[i], &peers[i]};
        ucp_worker_h workers[2];
        size_t length;

        victims[i] =
            (program_home_t){.entropy = 1, PROGRAM_LISTENER_PORT, victim_region, .peer = &peers[i]};
        peers[i] =
            (program_home_t){.entropy = 2, PROGRAM_DIALED_PORT, peer_region, .peer = &victims[i]};
        for (int j = 0; j < 2; j++) {
            settle_in(homes[j], j == 0 ? "4000" : "4001", i == SMALL_BUDGET);
            fuzz_entropy = homes[j]->entropy;
            workers[j] = fuzz_worker(homes[j]->context, &homes[j]->address, &length);
        }
        ucp_worker_destroy(workers[0]);
        ucp_worker_destroy(workers[1]);
    }
    record_seeds();
}
