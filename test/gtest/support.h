// What every test shares: test data, a deadline, and the log.
#ifndef TEST_SUPPORT_H
#define TEST_SUPPORT_H

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <functional>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdexcept>
#include <string>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <ucs/type/status.h>
#include <unistd.h>
#include <utility>
#include <vector>

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;

inline std::ostream &operator<<(std::ostream &stream, ucs_status_t status)
{
    return stream << ucs_status_string(status);
}

// TEST_RDMA_DEVICES, as UCX_NET_DEVICES takes them, turns the tests to rc, ud and dc.
inline const char *rdma_devices()
{
    return getenv("TEST_RDMA_DEVICES");
}

inline void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string("set-up failed: ") + ucs_status_string(status));
    }
}

// Bytes that differ with their position and with the seed. Tests are built without optimization,
// and many spend most of their time here, so its loop makes no calls, and ASan leaves it alone.
[[gnu::no_sanitize_address]] inline std::string pattern(size_t length, uint64_t seed = 0)
{
    std::string bytes(length, '\0');
    char *to = bytes.data();

    for (size_t i = 0; i < length; i += sizeof(uint64_t)) {
        uint64_t word = (i + 1 + (seed << 20)) * 0x9e3779b97f4a7c15ULL;

        word ^= word >> 29;
        if (length - i >= sizeof(word)) {
            __builtin_memcpy(to + i, &word, sizeof(word));
        } else {
            memcpy(to + i, &word, length - i);
        }
    }
    return bytes;
}

// The deadline only turns a hang into a failure.
inline void repeat_until(const std::function<bool()> &is_done, const std::function<void()> &step)
{
    auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);

    while (!is_done()) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error("the test is stuck");
        }
        step();
    }
}

// Where stderr really goes, while it is captured.
inline int real_stderr = -1;

// What was written before an abort says why it came, so it must not vanish with the capture.
inline void show_captured_log(int)
{
    static char text[64 * KiB];
    ssize_t length = pread(STDERR_FILENO, text, sizeof(text), 0);

    if (length > 0 && write(real_stderr, text, length) < 0) {
        _exit(1);
    }
}

// GoogleTest's own capture needs to write in /tmp, which a guest cannot.
inline std::string log_of(const std::function<void()> &action)
{
    int original = dup(STDERR_FILENO);
    int file = memfd_create("log", MFD_CLOEXEC);
    int outer = std::exchange(real_stderr, real_stderr >= 0 ? real_stderr : original);
    auto on_abort = signal(SIGABRT, show_captured_log);
    auto finish = [&] {
        std::string text(lseek(file, 0, SEEK_END), '\0');

        EXPECT_EQ(pread(file, text.data(), text.size(), 0), static_cast<ssize_t>(text.size()));
        signal(SIGABRT, on_abort);
        real_stderr = outer;
        dup2(original, STDERR_FILENO);
        close(original);
        close(file);
        return text;
    };

    dup2(file, STDERR_FILENO);
    try {
        action();
    } catch (...) {
        std::cerr << finish();
        throw;
    }
    return finish();
}

inline std::string printed_by(const std::function<void(FILE *)> &print)
{
    char *text = nullptr;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);

    print(stream);
    fclose(stream);
    std::string result(text, length);
    free(text);
    return result;
}

// A soft limit, for as long as this lives.
class Limit {
public:
    Limit(int limited, rlim_t value) : resource(limited)
    {
        getrlimit(resource, &original);
        rlimit lowered{value, original.rlim_max};
        EXPECT_EQ(setrlimit(resource, &lowered), 0);
    }
    Limit(const Limit &) = delete;
    Limit &operator=(const Limit &) = delete;
    ~Limit() { setrlimit(resource, &original); }

private:
    int resource;
    rlimit original{};
};

// A file for UCX_SECRET_FILE. It has no name, so that it is left nowhere.
class SecretFile {
public:
    explicit SecretFile(const std::string &text, mode_t mode = 0600)
        : fd(memfd_create("secret", MFD_CLOEXEC))
    {
        if (fchmod(fd, mode) != 0 || write(fd, text.data(), text.size()) < 0) {
            throw std::runtime_error("cannot make a secret file");
        }
    }
    SecretFile(const SecretFile &) = delete;
    SecretFile &operator=(const SecretFile &) = delete;
    ~SecretFile() { close(fd); }

    std::string path() const { return "/proc/self/fd/" + std::to_string(fd); }

private:
    int fd;
};

// As a container's profile does.
inline void forbid_system_call(uint32_t number)
{
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 1, 0),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)};
    sock_fprog program{std::size(rules), rules};

    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

// A child skips its parent's exit handlers, unless one of them must write its counts for gcov.
[[noreturn]] inline void end_child(int status)
{
#ifdef TEST_COVERAGE
    exit(status);
#else
    _exit(status);
#endif
}

// The child's failures are printed, and then are its parent's.
inline pid_t start_child(const std::function<void()> &body)
{
    pid_t child = fork();

    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        EXPECT_NO_THROW(body());
        end_child(testing::Test::HasFailure() ? 1 : 0);
    }
    return child;
}

inline void join_child(pid_t child)
{
    int status = -1;

    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

inline void in_child(const std::function<void()> &body)
{
    join_child(start_child(body));
}

inline bool contains(const std::string &text, const std::string &part)
{
    return text.find(part) != std::string::npos;
}

#define EXPECT_CONTAINS(text, part) EXPECT_PRED2(contains, text, part)

#endif
