// Peers that run OpenUCX, or another version of the wire format. Plain sockets are their doubles.
#include "sockets.h"

namespace {

const SocketAddress LISTENER("127.0.0.1", LISTENER_PORT);

// "TGWR", the version, and a flag or an answer's status.
std::string preamble(uint16_t version, int16_t third)
{
    return "TGWR" + bytes_of(version) + bytes_of(third);
}

// A length and a status, as OpenUCX 1.22 was seen to send them.
std::string openucx_header(uint64_t length, ucs_status_t status)
{
    return bytes_of(length) + static_cast<char>(status) + std::string(7, '\0');
}

std::string refusal_to_connect(const std::string &address)
{
    Peer client({});

    return log_of([&] { EXPECT_THROW(client.connect(address), std::runtime_error); });
}

// What a client logs when its listener answers so.
std::string log_of_answer(const std::string &answer)
{
    Descriptor listener_double = plain_server(LISTENER);
    Descriptor accepted;
    Peer client({});

    return log_of_failure(
        [&] {
            ucp_ep_h ep = dial(client, LISTENER);

            accepted = next_client(listener_double);
            say(accepted, answer);
            return ep;
        },
        UCS_ERR_UNREACHABLE);
}

} // namespace

class Mismatch : public Isolated {};

TEST_F(Mismatch, AnAddressOfAnotherVersionIsRefusedWithBothNumbers)
{
    std::string address = Peer({}).address();

    address[2] = 7;
    EXPECT_CONTAINS(refusal_to_connect(address),
                    "the peer has version 7 of the wire format, and this library 5");
}

TEST_F(Mismatch, AnOpenUcxAddressIsRefused)
{
    EXPECT_CONTAINS(refusal_to_connect("\x20" + pattern(200)), "both ends must run Tagwire");
}

TEST_F(Mismatch, AClientNamesAListenersOtherVersion)
{
    EXPECT_CONTAINS(log_of_answer(preamble(7, UCS_ERR_UNSUPPORTED)),
                    "it has version 7 of the wire format, and this library 3");
}

TEST_F(Mismatch, AClientNamesAnotherVersionOfTheProtocols)
{
    EXPECT_CONTAINS(log_of_answer(preamble(3, UCS_ERR_UNSUPPORTED)),
                    "it has another version of the wire format");
}

TEST_F(Mismatch, AClientNamesAServerThatSpeaksSomethingElse)
{
    EXPECT_CONTAINS(log_of_answer("SSH-2.0-double\r\n"), "what listens there is not Tagwire");
}

TEST_F(Mismatch, AListenerTellsAClientOfAnotherVersionAndWarnsOnce)
{
    Peer server({});
    Listening listening(server, LISTENER);
    auto call = [] {
        EXPECT_EQ(last_words(plain_client(LISTENER, preamble(1, 0) + pattern(100))),
                  preamble(3, UCS_ERR_UNSUPPORTED));
    };

    EXPECT_CONTAINS(log_of(call), "it has another version of the wire format");
    EXPECT_EQ(log_of(call), "");
    EXPECT_TRUE(listening.requests.empty());
}

TEST_F(Mismatch, AListenerRejectsAnOpenUcxClientInItsOwnTerms)
{
    Peer server({});
    Listening listening(server, LISTENER);
    Descriptor client_double = plain_client(LISTENER, openucx_header(46, UCS_OK) + pattern(46));

    EXPECT_CONTAINS(
        log_of([&] { EXPECT_EQ(last_words(client_double), openucx_header(0, UCS_ERR_REJECTED)); }),
        "it seems to run OpenUCX; both ends must run Tagwire");
    EXPECT_TRUE(listening.requests.empty());
}

// It takes our greeting for the length of a huge request, and reads until the end of the file.
TEST_F(Mismatch, AClientFindsOutAnOpenUcxListener)
{
    Descriptor listener_double = plain_server(LISTENER);
    Descriptor waiting;
    Peer client(PeerOptions{{{"CONNECT_TIMEOUT", "200ms"}}});
    auto call = [&] {
        ucp_ep_h ep = dial(client, LISTENER);

        waiting = next_client(listener_double);
        last_words(next_client(listener_double));
        return ep;
    };

    EXPECT_CONTAINS(log_of_failure(call, UCS_ERR_UNREACHABLE),
                    "not Tagwire (OpenUCX?); both ends must run Tagwire");
}

TEST_F(Mismatch, AServerThatKeepsASocketAgainstTheClientsWordIsRefused)
{
    const std::string empty_frame(8, '\0');
    const SocketAddress in_between("127.0.0.1", WORKER_PORT);
    Descriptor server_double = plain_server(in_between);
    Peer server({});
    Listening listening(server, LISTENER);

    for (const std::string &answer : {preamble(3, UCS_OK), preamble(3, UCS_OK) + empty_frame}) {
        Peer client(PeerOptions{{{"TLS", "sm"}}});
        Descriptor from_client;
        auto call = [&] {
            ucp_ep_h ep = dial(client, in_between);

            from_client = next_client(server_double);
            say(from_client, next_bytes(plain_client(LISTENER, next_bytes(from_client))));
            next_bytes(from_client);
            say(from_client, answer);
            return ep;
        };

        EXPECT_CONTAINS(log_of_failure(call, UCS_ERR_UNREACHABLE),
                        "a transport that UCX_TLS leaves out");
    }
}

TEST_F(Mismatch, AWorkersPortIsNoListener)
{
    Peer server({at_known_port()});
    Peer client({});

    EXPECT_CONTAINS(log_of_failure(
                        [&] {
                            return dial(client, {"127.0.0.1", WORKER_PORT});
                        },
                        UCS_ERR_UNREACHABLE),
                    "the port is a worker's own, and not a listener's");
}
