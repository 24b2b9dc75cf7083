// tcp's TLS, on a pair of sockets whose buffers are far smaller than what is written.
#include "../support.h"

#include <sys/socket.h>

extern "C" {
#define _Atomic // NOLINT(bugprone-reserved-identifier): only a pointer in uct_region_t has it
#include <uct/tcp/tcp_tls.h>
#undef _Atomic
}

namespace {

class Tls : public testing::Test {
protected:
    void SetUp() override
    {
        const uct_digest_t key{{1, 2, 3}};
        ucs_reason_t reason;
        bool is_done[2] = {};

        ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
        for (int side = 0; side < 2; side++) {
            require(tcp_tls_create(sockets[side], &key, side == 0, {}, &ends[side], &reason));
        }
        repeat_until([&] { return is_done[0] = tcp_tls_shake_hands(ends[0]); },
                     [&] { is_done[1] = tcp_tls_shake_hands(ends[1]); });
        EXPECT_FALSE(is_done[1]); // the client's last message leaves with its first write
    }

    void TearDown() override
    {
        for (int side = 0; side < 2; side++) {
            tcp_tls_destroy(&ends[side]);
            close(sockets[side]);
        }
    }

    std::string carry(std::string bytes, size_t read_size)
    {
        std::string got(bytes.size(), '?');
        std::string window(TCP_TLS_WINDOW, '\0');
        size_t written = 0;
        size_t taken = 0;

        repeat_until([&] { return taken == got.size(); },
                     [&] {
                         iovec out{bytes.data() + written, bytes.size() - written};

                         written += std::max<ssize_t>(0, tcp_tls_write(ends[0], &out, 1));
                         has_shaken_hands = has_shaken_hands || tcp_tls_shake_hands(ends[1]);
                         do {
                             iovec in{got.data() + taken, std::min(read_size, got.size() - taken)};

                             taken +=
                                 std::max<ssize_t>(0, tcp_tls_read(ends[1], &in, 1, window.data()));
                         } while (tcp_tls_has_more(ends[1]) && taken < got.size());
                     });
        return got;
    }

    int sockets[2] = {};
    tcp_tls_t *ends[2] = {};
    bool has_shaken_hands = false;
};

TEST_F(Tls, CarriesAStreamThroughShortWritesAndReads)
{
    for (size_t read_size : {size_t{100}, 16 * KiB + 1, MiB}) {
        EXPECT_TRUE(carry(pattern(MiB + 3, read_size), read_size) == pattern(MiB + 3, read_size));
    }
}

TEST_F(Tls, ChangesItsKeyBeforeThatWearsOut)
{
    constexpr ssize_t KEY_UPDATE_BYTES = 5 + TCP_TLS_RECORD_OVERHEAD;
    char byte = 'x';
    iovec one{&byte, 1};
    char peeked[100];

    tcp_tls_limit_key_use(ends[0], 8);
    EXPECT_TRUE(carry(pattern(MiB), MiB) == pattern(MiB));
    EXPECT_EQ(tcp_tls_write(ends[0], &one, 1), 1);
    EXPECT_EQ(recv(sockets[1], peeked, sizeof(peeked), MSG_PEEK),
              KEY_UPDATE_BYTES + 1 + TCP_TLS_RECORD_OVERHEAD);
}

} // namespace
