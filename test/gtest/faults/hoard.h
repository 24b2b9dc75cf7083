#ifndef TEST_FAULTS_HOARD_H
#define TEST_FAULTS_HOARD_H

#include "../support.h"

#include <fcntl.h>

// Takes every descriptor that the limit leaves.
class Hoard {
public:
    Hoard()
    {
        for (int fd; (fd = open("/", O_PATH | O_CLOEXEC)) >= 0;) {
            fds.push_back(fd);
        }
    }
    Hoard(const Hoard &) = delete;
    Hoard &operator=(const Hoard &) = delete;
    ~Hoard() { std::for_each(fds.begin(), fds.end(), close); }

private:
    Limit limit{RLIMIT_NOFILE, 128};
    std::vector<int> fds;
};

#endif
