// A fixture for tests of settings: a folder of their own, and what the library makes of them.
#ifndef TEST_API_SETTINGS_H
#define TEST_API_SETTINGS_H

#include "fixture.h"

#include <filesystem>
#include <fstream>
#include <unistd.h>

namespace fs = std::filesystem;

class Setting : public testing::Test {
protected:
    void SetUp() override
    {
        ONLY_TAGWIRE("settings and their messages");
        std::string name = fs::temp_directory_path() / "tagwire-XXXXXX";
        folder = mkdtemp(name.data());
        start = fs::current_path();
        fs::current_path(folder);
    }

    void TearDown() override
    {
        for (const std::string &name : exported) {
            unsetenv(name.c_str());
        }
        if (!folder.empty()) {
            fs::current_path(start);
            fs::remove_all(folder);
            Peer restores_the_log({});
        }
    }

    void set(const std::string &name, const std::string &value)
    {
        setenv(name.c_str(), value.c_str(), 1);
        exported.push_back(name);
    }

    static void save(const fs::path &path, const std::string &text)
    {
        fs::create_directories(fs::absolute(path).parent_path());
        std::ofstream(path, std::ios::binary) << text;
    }

    static std::string printed(const char *prefix = nullptr, int flags = UCS_CONFIG_PRINT_CONFIG)
    {
        ucp_config_t *config = nullptr;

        require(ucp_config_read(prefix, nullptr, &config));
        std::string text = printed_by([&](FILE *stream) {
            ucp_config_print(config, stream, "title", static_cast<ucs_config_print_flags_t>(flags));
        });
        ucp_config_release(config);
        return text;
    }

    static std::string refusal()
    {
        ucp_config_t *config = nullptr;

        return log_of(
            [&] { EXPECT_EQ(ucp_config_read(nullptr, nullptr, &config), UCS_ERR_INVALID_PARAM); });
    }

    // The protocols of a connection to a second worker.
    static std::string table(const Settings &settings)
    {
        Peer here({settings});
        Peer there({settings});
        ucp_ep_h ep = here.connect(there.address());

        return printed_by([&](FILE *stream) { ucp_ep_print_info(ep, stream); });
    }

    static std::string log_of_traffic(const Settings &settings)
    {
        return log_of([&] {
            Peer here({settings});
            Peer there({settings});

            EXPECT_TRUE(crosses(here.connect(there.address()), there.worker, MiB));
        });
    }

    // Of this process's TCP sockets: those that listen, or else those that are connected.
    static std::vector<int> tcp_sockets(bool listening)
    {
        std::vector<int> found;

        for (int fd = 3; fd < 256; fd++) {
            if (option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP &&
                option(fd, SOL_SOCKET, SO_ACCEPTCONN) == listening) {
                found.push_back(fd);
            }
        }
        return found;
    }

    static int option(int fd, int level, int name)
    {
        int value = -1;
        socklen_t size = sizeof(value);

        getsockopt(fd, level, name, &value, &size);
        return value;
    }

    static sockaddr_in address_of(int fd)
    {
        sockaddr_in address{};
        socklen_t size = sizeof(address);

        getsockname(fd, reinterpret_cast<sockaddr *>(&address), &size);
        return address;
    }

    fs::path folder;
    fs::path start;
    std::vector<std::string> exported;
};

#endif
