// A forked child whose standard error the test reads. GoogleTest's death tests cannot serve: they
// need a writable /tmp whatever TMPDIR says, and the guest has none.
#ifndef VERBS_DOUBLE_TEST_CHILD_H
#define VERBS_DOUBLE_TEST_CHILD_H

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <string>
#include <system_error>

class Child {
public:
    explicit Child(const std::function<void()> &body)
    {
        int ends[2];
        pid = pipe(ends) == 0 ? fork() : -1;
        if (pid < 0) {
            throw std::system_error(errno, std::generic_category(), "starting a child");
        }
        if (pid == 0) {
            dup2(ends[1], STDERR_FILENO);
            run(body);
        }
        close(ends[1]);
        errors = ends[0];
    }

    Child(const Child &) = delete;

    ~Child()
    {
        if (pid > 0) {
            kill(pid, SIGKILL);
            wait();
        }
        close(errors);
    }

    std::string read_line() const
    {
        std::string line;
        for (char next; read(errors, &next, 1) == 1 && next != '\n';) {
            line += next;
        }
        return line;
    }

    // The status, as from waitpid.
    int wait()
    {
        int status = -1;
        waitpid(pid, &status, 0);
        pid = -1;
        return status;
    }

private:
    [[noreturn]] static void run(const std::function<void()> &body)
    {
        try {
            body();
        } catch (const std::exception &error) {
            fprintf(stderr, "%s\n", error.what());
            _exit(1);
        }
        _exit(0);
    }

    pid_t pid;
    int errors;
};

#endif
