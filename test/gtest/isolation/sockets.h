// Listeners, and the plain sockets that play strangers. Each host's ports are the test's own, so
// their numbers can be fixed.
#ifndef TEST_ISOLATION_SOCKETS_H
#define TEST_ISOLATION_SOCKETS_H

#include "host.h"

#include <sys/socket.h>

constexpr uint16_t WORKER_PORT = 4000;
constexpr uint16_t LISTENER_PORT = 5000;

struct SocketAddress {
    SocketAddress() = default;
    SocketAddress(const std::string &host, uint16_t port);
    const sockaddr *get() const { return reinterpret_cast<const sockaddr *>(&storage); }

    sockaddr_storage storage{};
    socklen_t length = sizeof(storage);
};

// Keeps its requests until they are asked for.
class Listening {
public:
    Listening(Peer &server, const SocketAddress &address);
    Listening(const Listening &) = delete;
    Listening &operator=(const Listening &) = delete;
    ~Listening() { ucp_listener_destroy(listener); }

    ucp_ep_h accept(Failure *failure = nullptr);

    std::deque<ucp_conn_request_h> requests;

private:
    Peer &peer;
    ucp_listener_h listener = nullptr;
};

ucp_ep_h dial(Peer &client, const SocketAddress &address, Failure *failure = nullptr,
              unsigned flags = 0);

// A transport's part of a worker's address.
std::string section_of(const std::string &address, char wire_id);
// The address with one bit of that part changed, and its checksum made good.
std::string forged(std::string address, char wire_id, size_t offset);

// What is logged while a first send fails with this status.
std::string log_of_failure(const std::function<ucp_ep_h()> &connect, ucs_status_t status);

// The settings, with the worker at WORKER_PORT.
Settings at_known_port(Settings settings = {});

// Where the only worker in this process takes sm connections.
SocketAddress sm_address();

// Both ends of each connection in this process whose peer's address begins so.
std::vector<int> sockets_on(const std::string &network);

Descriptor plain_server(const SocketAddress &address);
Descriptor plain_client(const SocketAddress &address, const std::string &first_words = "");
void say(int socket, const std::string &bytes);
bool is_readable(int socket);
bool is_hung_up(int socket);
// These three make progress while they wait.
Descriptor next_client(int server);
std::string next_bytes(int socket);
std::string last_words(int socket);

template <typename Value>
std::string bytes_of(const Value &value)
{
    return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

#endif
