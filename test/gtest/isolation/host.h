// Hosts that are network namespaces. The program leaves the machine's own before its first test,
// through a user namespace if it lacks the privilege. A host ends with its last descriptor.
#ifndef TEST_ISOLATION_HOST_H
#define TEST_ISOLATION_HOST_H

#include "../api/fixture.h"

// Throws, with errno's text, if a system call has returned a negative number.
int checked(long result, const char *what);

void write_file(const std::string &path, const std::string &text);

// Moves to a new user namespace, and to those in `others`, as its root.
void become_root_of_namespace(int others = 0);

// What `action` throws in a child process; empty if it works.
std::string refusal_of(const std::function<void()> &action);

class Descriptor {
public:
    explicit Descriptor(int owned = -1) : fd(owned) {}
    Descriptor(Descriptor &&other) noexcept : fd(std::exchange(other.fd, -1)) {}
    Descriptor &operator=(Descriptor &&other) noexcept;
    ~Descriptor();

    operator int() const { return fd; }

private:
    int fd;
};

std::vector<int> open_descriptors();

class Host {
public:
    // A new one, with only its loopback device.
    Host();

    // New sockets, and so new workers and connections, belong to the host that the thread is on.
    void enter() const;
    void visit(const std::function<void()> &action) const;
    std::unique_ptr<Peer> start(const Settings &settings = {}) const;

    void ip(const std::string &commands) const { feed("ip -batch -", commands); }
    void nft(const std::string &commands) const { feed("nft -f -", commands); }
    void tc(const std::string &commands) const { feed("tc -batch -", commands); }
    void sysctl(const std::string &path, const std::string &value) const;
    // Loses the arriving packets that an nftables expression matches.
    void drop(const std::string &match) const;

    // A cable with this name at both ends. An address has its prefix length, and may be empty.
    void plug(const std::string &device, const std::string &address, const Host &other,
              const std::string &other_address) const;
    // A device that leads nowhere.
    void add_bridge(const std::string &device, const std::string &address) const;

private:
    void feed(const std::string &program, const std::string &input) const;
    void bring_up(const std::string &device, const std::string &address) const;

    Descriptor network;
};

// Skips the test unless the action works on a host of its own.
#define ONLY_IF_A_HOST_CAN(action)                                                   \
    if (std::string refusal = refusal_of([] { Host().action; }); !refusal.empty()) { \
        GTEST_SKIP() << "this machine does not allow " << refusal;                   \
    }

// Runs on a new host, with no settings but those that keep it off RDMA, and leaks no descriptor.
class Isolated : public testing::Test {
protected:
    void SetUp() override;
    void TearDown() override;

    std::unique_ptr<Host> here;

private:
    size_t descriptors = 0;
};

// As progress_until, for waits so long that spinning would be rude.
void doze_until(const std::function<bool()> &is_done);

#endif
