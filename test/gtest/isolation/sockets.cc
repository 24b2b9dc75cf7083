#include "sockets.h"

#include <netdb.h>
#include <poll.h>

namespace {

bool has_event(int socket, short event)
{
    pollfd wanted{socket, event, 0};

    return checked(poll(&wanted, 1, 0), "poll") > 0;
}

Descriptor socket_for(const SocketAddress &address)
{
    int family = address.storage.ss_family;
    int type = family == AF_UNIX ? SOCK_SEQPACKET : SOCK_STREAM;

    return Descriptor(checked(socket(family, type | SOCK_CLOEXEC, 0), "socket"));
}

size_t section_start(const std::string &address, char wire_id)
{
    constexpr size_t SECTION_HEADER = 3;
    size_t section = 56;

    while (address.at(section) != wire_id) {
        section += SECTION_HEADER + static_cast<uint8_t>(address.at(section + 1));
    }
    return section + SECTION_HEADER;
}

} // namespace

std::string section_of(const std::string &address, char wire_id)
{
    return address.substr(section_start(address, wire_id));
}

std::string forged(std::string address, char wire_id, size_t offset)
{
    constexpr size_t CHECKSUM_AT = 8;
    constexpr size_t SUMMED_FROM = 12;
    uint32_t sum = 2166136261U;

    address.at(section_start(address, wire_id) + offset) ^= 1;
    for (char byte : address.substr(SUMMED_FROM)) {
        sum = (sum ^ static_cast<uint8_t>(byte)) * 16777619U;
    }
    return address.replace(CHECKSUM_AT, sizeof(sum), bytes_of(sum));
}

SocketAddress::SocketAddress(const std::string &host, uint16_t port)
{
    addrinfo numeric{AI_NUMERICHOST};
    addrinfo *found = nullptr;

    if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &numeric, &found) != 0) {
        throw std::invalid_argument(host);
    }
    length = found->ai_addrlen;
    memcpy(&storage, found->ai_addr, length);
    freeaddrinfo(found);
}

Listening::Listening(Peer &server, const SocketAddress &address) : peer(server)
{
    ucp_listener_params_t params{};

    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = {address.get(), address.length};
    params.conn_handler.arg = this;
    params.conn_handler.cb = [](ucp_conn_request_h request, void *self) {
        static_cast<Listening *>(self)->requests.push_back(request);
    };
    require(ucp_listener_create(peer.worker, &params, &listener));
}

ucp_ep_h Listening::accept(Failure *failure)
{
    ucp_ep_params_t params{};

    progress_until([&] { return !requests.empty(); });
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = requests.front();
    requests.pop_front();
    return peer.create_ep(params, failure);
}

ucp_ep_h dial(Peer &client, const SocketAddress &address, Failure *failure, unsigned flags)
{
    ucp_ep_params_t params{};

    params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | flags;
    params.sockaddr = {address.get(), address.length};
    return client.create_ep(params, failure);
}

std::string log_of_failure(const std::function<ucp_ep_h()> &connect, ucs_status_t status)
{
    const std::string nothing;

    return log_of([&] { EXPECT_EQ(wait(start_send(connect(), nothing, 1)), status); });
}

Settings at_known_port(Settings settings)
{
    settings["TCP_PORT_RANGE"] = std::to_string(WORKER_PORT);
    return settings;
}

SocketAddress sm_address()
{
    for (int fd : open_descriptors()) {
        SocketAddress address;
        int listens = 0;
        socklen_t size = sizeof(listens);

        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
        getsockname(fd, reinterpret_cast<sockaddr *>(&address.storage), &address.length);
        if (listens != 0 && contains(bytes_of(address.storage), "tagwire-sm-")) {
            return address;
        }
    }
    throw std::runtime_error("no worker has sm");
}

Descriptor plain_server(const SocketAddress &address)
{
    Descriptor server = socket_for(address);
    const int reuses = 1;

    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &reuses, sizeof(reuses));
    checked(bind(server, address.get(), address.length), "bind");
    checked(listen(server, SOMAXCONN), "listen");
    return server;
}

Descriptor plain_client(const SocketAddress &address, const std::string &first_words)
{
    Descriptor client = socket_for(address);

    checked(connect(client, address.get(), address.length), "connect");
    if (!first_words.empty()) {
        say(client, first_words);
    }
    return client;
}

void say(int socket, const std::string &bytes)
{
    checked(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL), "send");
}

bool is_readable(int socket)
{
    return has_event(socket, POLLIN);
}

bool is_hung_up(int socket)
{
    return has_event(socket, POLLRDHUP);
}

Descriptor next_client(int server)
{
    doze_until([&] { return is_readable(server); });
    return Descriptor(checked(accept4(server, nullptr, nullptr, SOCK_CLOEXEC), "accept"));
}

std::string next_bytes(int socket)
{
    std::string bytes(4096, '\0');

    doze_until([&] { return is_readable(socket); });
    bytes.resize(std::max<ssize_t>(0, recv(socket, bytes.data(), bytes.size(), 0)));
    return bytes;
}

std::string last_words(int socket)
{
    doze_until([&] { return is_hung_up(socket); });
    return next_bytes(socket);
}

std::vector<int> sockets_on(const std::string &network)
{
    std::vector<int> found;

    for (int fd : open_descriptors()) {
        sockaddr_storage peer{};
        socklen_t length = sizeof(peer);
        char host[NI_MAXHOST] = "";

        if (getpeername(fd, reinterpret_cast<sockaddr *>(&peer), &length) == 0 &&
            peer.ss_family != AF_UNIX &&
            getnameinfo(reinterpret_cast<sockaddr *>(&peer), length, host, sizeof(host), nullptr, 0,
                        NI_NUMERICHOST) == 0 &&
            contains(host, network)) {
            found.push_back(fd);
        }
    }
    return found;
}
