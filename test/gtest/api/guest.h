// What the tests that need test/guest's two Soft-RoCE devices, and the verbs double, share.
#ifndef TEST_API_GUEST_H
#define TEST_API_GUEST_H

#include "fixture.h"

#include <filesystem>
#include <fstream>

#define ONLY_IN_GUEST()                                                                         \
    if (getenv("TEST_IN_GUEST") == nullptr) {                                                   \
        GTEST_SKIP() << "it needs the devices of test/guest/run, and changes the link between " \
                        "them";                                                                 \
    }

inline void shell(const std::string &command)
{
    ASSERT_EQ(system(command.c_str()), 0) << command; // NOLINT(cert-env33-c)
}

// Treats packets between the two devices as netem is told to. TCP takes the loopback device.
struct BadLink {
    explicit BadLink(const std::string &how) { apply("add", "netem limit 10000 " + how); }
    BadLink(const BadLink &) = delete;
    BadLink &operator=(const BadLink &) = delete;
    ~BadLink() { apply("del", ""); }

    static void apply(const std::string &verb, const std::string &rest)
    {
        // One run of tc for both, since starting a program is slow under emulation.
        shell("for end in rail0 rail1; do echo qdisc " + verb + " dev $end root " + rest +
              "; done | tc -batch -");
    }
};

// Takes the link between the two devices down, which both report.
struct DownLink {
    DownLink() { shell("ip link set rail0 down"); }
    DownLink(const DownLink &) = delete;
    DownLink &operator=(const DownLink &) = delete;
    ~DownLink()
    {
        shell("ip link set rail0 up && for port in /sys/class/infiniband/rxe?/ports/1; do "
              "until read -r _ state <$port/state && [ $state = ACTIVE ]; do :; done; done");
    }
};

// A third device, on a link to nowhere. It seems a little slower, so that it is ranked last.
struct SpareDevice {
    SpareDevice()
    {
        shell("ip link add rail2 mtu 9000 type veth peer name nowhere mtu 9000 && "
              "ip addr add 203.0.113.1/24 dev rail2 && ip link set nowhere up && "
              "ip link set rail2 up && rdma link add spare type rxe netdev rail2 && "
              "echo 9 Gb/sec >$TMPDIR/rate && mount --bind $TMPDIR/rate " +
              rate);
    }
    SpareDevice(const SpareDevice &) = delete;
    SpareDevice &operator=(const SpareDevice &) = delete;
    ~SpareDevice()
    {
        shell("umount " + rate + " && rdma link delete spare && ip link delete rail2");
    }

    const std::string rate = "/sys/class/infiniband/spare/ports/1/rate";
};

// Sets a variable of the verbs double for as long as it lives.
struct DoubleSetting {
    DoubleSetting(const char *variable, const std::string &value) : name(variable)
    {
        setenv(name, value.c_str(), 1);
    }
    DoubleSetting(const DoubleSetting &) = delete;
    DoubleSetting &operator=(const DoubleSetting &) = delete;
    ~DoubleSetting() { unsetenv(name); }

    const char *name;
};

inline uint64_t counter_of(const std::string &device, const std::string &name)
{
    uint64_t count = 0;

    std::ifstream("/sys/class/infiniband/" + device + "/ports/1/hw_counters/" + name) >> count;
    return count;
}

// The verbs that the double saw while the action ran.
inline std::string verbs_of(const std::function<void()> &action)
{
    std::string path = std::filesystem::temp_directory_path() / "verbs";

    std::ofstream emptied(path);
    DoubleSetting trace("VERBS_DOUBLE_TRACE", path);
    action();
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
}

inline size_t occurrences(const std::string &text, const std::string &part)
{
    size_t count = 0;

    for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) {
        count++;
    }
    return count;
}

inline void progress_for(std::chrono::milliseconds time)
{
    auto end = std::chrono::steady_clock::now() + time;

    progress_until([&] { return std::chrono::steady_clock::now() > end; });
}

// A pair that is opened by each test, on one device each if `apart`.
class GuestPair : public Pair {
protected:
    void SetUp() override { ONLY_IN_GUEST(); }

    void open_apart(Settings settings)
    {
        settings.insert(GetParam().settings.begin(), GetParam().settings.end());
        settings["NET_DEVICES"] = "rxe0,lo";
        sender = std::make_shared<Peer>(PeerOptions{settings});
        settings["NET_DEVICES"] = "rxe1:1,lo";
        receiver = std::make_shared<Peer>(PeerOptions{settings});
        ep = sender->connect(receiver->address(), &failure);
        back = receiver->connect(sender->address(), &back_failure);
    }

    Failure failure;
    Failure back_failure;
};

#endif
