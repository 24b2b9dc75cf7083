#include "host.h"

#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

namespace {

Descriptor current_network()
{
    return Descriptor(checked(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC), "/proc"));
}

struct WayBack {
    Descriptor network = current_network();
    ~WayBack() { EXPECT_EQ(setns(network, CLONE_NEWNET), 0); }
};

// A thread of the kernel's notices a carrier, some time after `ip` has returned. Until then the
// device drops what it is given, and a new context leaves it out.
void await_carrier(const std::string &device)
{
    Descriptor any(checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
    ifreq request{};

    device.copy(request.ifr_name, IFNAMSIZ - 1);
    repeat_until(
        [&] {
            checked(ioctl(any, SIOCGIFFLAGS, &request), "SIOCGIFFLAGS");
            return (request.ifr_flags & IFF_RUNNING) != 0;
        },
        [] { usleep(1000); });
}

void leave_the_machines_network()
{
    const char *path = getenv("PATH");

    if (unshare(CLONE_NEWNET) != 0) {
        become_root_of_namespace(CLONE_NEWNET);
    }
    setenv("PATH", (std::string(path != nullptr ? path : "/bin") + ":/usr/sbin:/sbin").c_str(), 1);
    setenv("UCX_TLS", "^ib", 1);
    setenv("UCX_SOCKADDR_TLS_PRIORITY", "tcp", 1);
    unsetenv("UCX_NET_DEVICES");
}

// Returns why that cannot be done here, if it cannot.
std::string enter_sandbox()
{
    std::string refusal = refusal_of([] {
        leave_the_machines_network();
        Host host;
        host.plug("eth0", "192.0.2.1/24", Host(), "");
        host.add_bridge("bridge0", "198.51.100.1/24");
        host.drop("tcp dport 1");
        host.sysctl("ipv4/ip_forward", "1");
    });

    if (refusal.empty()) {
        leave_the_machines_network();
    }
    return refusal;
}

} // namespace

int checked(long result, const char *what)
{
    if (result < 0) {
        throw std::system_error(errno, std::generic_category(), what);
    }
    return static_cast<int>(result);
}

void write_file(const std::string &path, const std::string &text)
{
    Descriptor file(checked(open(path.c_str(), O_WRONLY | O_CLOEXEC), path.c_str()));

    checked(write(file, text.data(), text.size()), path.c_str());
}

void become_root_of_namespace(int others)
{
    std::string user = std::to_string(geteuid());
    std::string group = std::to_string(getegid());

    checked(unshare(CLONE_NEWUSER | others), "a user namespace");
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", "0 " + user + " 1");
    write_file("/proc/self/gid_map", "0 " + group + " 1");
}

std::string refusal_of(const std::function<void()> &action)
{
    std::string text(4096, '\0');
    int ends[2];

    checked(pipe2(ends, O_CLOEXEC), "pipe");
    Descriptor reader(ends[0]);
    Descriptor writer(ends[1]);
    in_child([&] {
        try {
            action();
        } catch (const std::exception &error) {
            checked(write(writer, error.what(), strlen(error.what())), "write");
        }
    });
    writer = Descriptor();
    text.resize(checked(read(reader, text.data(), text.size()), "read"));
    return text;
}

Descriptor &Descriptor::operator=(Descriptor &&other) noexcept
{
    std::swap(fd, other.fd);
    return *this;
}

Descriptor::~Descriptor()
{
    if (fd >= 0) {
        close(fd);
    }
}

std::vector<int> open_descriptors()
{
    std::vector<int> found;

    for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        found.push_back(std::stoi(entry.path().filename()));
    }
    return found;
}

Host::Host()
{
    WayBack way_back;

    checked(unshare(CLONE_NEWNET), "a network namespace");
    network = current_network();
    ip("link set lo up");
}

void Host::enter() const
{
    checked(setns(network, CLONE_NEWNET), "setns");
}

void Host::visit(const std::function<void()> &action) const
{
    WayBack way_back;

    enter();
    action();
}

std::unique_ptr<Peer> Host::start(const Settings &settings) const
{
    std::unique_ptr<Peer> peer;

    visit([&] { peer = std::make_unique<Peer>(PeerOptions{settings}); });
    return peer;
}

void Host::feed(const std::string &program, const std::string &input) const
{
    std::string command = program + " <<'END'\n" + input + "\nEND";

    visit([&] {
        if (system(command.c_str()) != 0) { // NOLINT(cert-env33-c)
            throw std::runtime_error("`" + program + "` (is it installed?) with: " + input);
        }
    });
}

void Host::sysctl(const std::string &path, const std::string &value) const
{
    visit([&] { write_file("/proc/sys/net/" + path, value); });
}

void Host::drop(const std::string &match) const
{
    nft("table inet loss { chain arriving { type filter hook prerouting priority 0; " + match +
        " drop; }; }");
}

void Host::bring_up(const std::string &device, const std::string &address) const
{
    std::string commands = "link set dev " + device + " up\n";

    if (!address.empty()) {
        commands += "address add " + address + " dev " + device;
        commands += contains(address, ":") ? " nodad" : "";
    }
    ip(commands);
}

void Host::plug(const std::string &device, const std::string &address, const Host &other,
                const std::string &other_address) const
{
    Descriptor inherited(checked(dup(other.network), "dup"));

    ip("link add name " + device + " type veth peer name " + device + " netns /proc/self/fd/" +
       std::to_string(inherited));
    bring_up(device, address);
    other.bring_up(device, other_address);
    for (const Host *end : {this, &other}) {
        end->visit([&] { await_carrier(device); });
    }
}

void Host::add_bridge(const std::string &device, const std::string &address) const
{
    ip("link add name " + device + " type bridge");
    bring_up(device, address);
}

void Isolated::SetUp()
{
    static const std::string refusal = enter_sandbox();

    if (!refusal.empty()) {
        GTEST_SKIP() << "this machine does not allow " << refusal;
    }
    here = std::make_unique<Host>();
    here->enter();
    descriptors = open_descriptors().size();
}

void Isolated::TearDown()
{
    if (here != nullptr) {
        EXPECT_EQ(open_descriptors().size(), descriptors);
    }
}

void doze_until(const std::function<bool()> &is_done)
{
    repeat_until(is_done, [] {
        for (int i = 0; i < 16; i++) {
            progress_all();
        }
        usleep(1000);
    });
}
