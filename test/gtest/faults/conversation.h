// An exchange that uses every service, in which faults can strike at any point.
#ifndef TEST_FAULTS_CONVERSATION_H
#define TEST_FAULTS_CONVERSATION_H

#include "../api/fixture.h"

#include <array>

// Repeats a call that was refused at a limit, which the test lifts once the log has named it.
void insist(const std::function<ucs_status_t()> &call);

// Long messages go by rendezvous on each transport, and also by put where there is a copy.
std::vector<Path> conversation_paths(const std::vector<Path> &transports);

// Makes progress on each worker in turn, until `count` calls have done something. False if both
// were idle for `patience` calls before that.
bool take_steps(Peer &first, Peer &second, unsigned count, unsigned patience = 32);

// A worker looks at its descriptors every 1024 calls, so a connect needs this patience.
constexpr unsigned CALLS_TO_CONNECT = 3 * 1024;

// A listener on loopback. Requests that nobody takes are rejected at its end.
class Door {
public:
    explicit Door(Peer &peer, in_port_t port = 0);
    Door(const Door &) = delete;
    Door &operator=(const Door &) = delete;
    ~Door();

    static ucp_ep_params_t to_dial(const sockaddr_in &address);
    ucp_ep_params_t to_accept_next();
    void reject_next();

    sockaddr_in address{};
    std::deque<ucp_conn_request_h> requests;
    std::function<void()> on_request;

private:
    ucp_listener_h listener = nullptr;
};

// One side. Both do the same: post a stage's operations, and go on when all have succeeded.
class Party {
public:
    enum Stage { SET_UP, EAGER, RENDEZVOUS, RMA, PARTING, CLOSE, ENDED };

    // The topic keeps it apart from what earlier conversations have left in the worker.
    Party(Peer &peer, uint32_t topic);
    Party(const Party &) = delete;
    Party &operator=(const Party &) = delete;
    ~Party();

    void connect(const std::string &address);
    void dial(const sockaddr_in &address);
    // Does nothing until a request has come.
    void accept(Door &door);
    void step();
    // Cancels what can be. Steps then wait for the rest, and close.
    void give_up();

    bool has_failed() const;
    // Of the operations that the endpoint's failure must end.
    std::vector<ucs_status_t> statuses_on_endpoint() const;

    Stage stage = SET_UP;
    ucp_ep_h ep = nullptr;
    Failure failure;
    std::chrono::steady_clock::time_point failure_time;

private:
    struct Operation {
        Outcome outcome;
        std::string bytes;
        const std::string *expected = nullptr;
        bool awaits_message = false;
    };
    struct Key {
        uint64_t address;
        char packed[512];
    };
    struct Region {
        std::string own;
        ucp_mem_h memh = nullptr;
        char *bytes = nullptr;
        ucp_rkey_h peers = nullptr;
    };

    static ucs_status_t on_active_message(void *self, const void *header, size_t header_length,
                                          void *data, size_t length,
                                          const ucp_am_recv_param_t *param);
    void set_handler(void *self);
    void map(Region &region, bool is_allocated, Key &key);
    ucs_status_t create(ucp_ep_params_t params);
    Operation &add(const std::string *expected = nullptr);
    Operation &trade(const void *bytes, size_t length, const std::string *expected,
                     bool is_synchronous = false);
    void trade_active_message(const std::string &bytes, uint32_t flags);
    void trade_stream(const std::string &bytes);
    void access(Region &region, const Key &key);
    void close();
    void start(Stage next);

    Peer &peer;
    const uint32_t topic;
    uint32_t trades = 0;
    bool has_given_up = false;
    bool was_refused = false;
    std::deque<Operation> operations;
    std::array<Operation *, 2> active_messages{};
    std::array<Region, 2> regions;
    std::array<Key, 2> keys{};
    const Operation *peers_keys = nullptr;
};

// A step of the parties costs far more than an idle progress call.
void progress_a_little();

enum class Meeting { BY_ADDRESS, AT_LISTENER };

// Between two workers of this thread, to the end. False if either side met a failure.
bool converse(Peer &first, Peer &second, Meeting meeting,
              const std::function<void()> &between_steps = progress_a_little);

#endif
