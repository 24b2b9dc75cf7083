#include "support.h"

#include <unistd.h>

// Settings of whoever runs the tests must not reach them, and their traffic stays on loopback.
int main(int argc, char **argv)
{
    std::vector<std::string> names;

    for (char **entry = environ; *entry != nullptr; entry++) {
        if (strncmp(*entry, "UCX_", 4) == 0) {
            names.emplace_back(*entry, strcspn(*entry, "="));
        }
    }
    for (const std::string &name : names) {
        unsetenv(name.c_str());
    }
    setenv("HOME", "/nonexistent", 1);
    setenv("UCX_NET_DEVICES", rdma_devices() != nullptr ? rdma_devices() : "lo", 1);
    setvbuf(stdout, nullptr, _IOLBF, 0); // or a child that exits would print it all again
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
}
