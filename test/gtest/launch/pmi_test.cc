// Sharing the PMI connection with an MPI that starts later.
#include "rank.h"

#include <map>
#include <poll.h>

namespace {

std::string read_line(int fd)
{
    pollfd input{fd, POLLIN};
    std::string line;
    char next;

    while (poll(&input, 1, 30000) == 1 && read(fd, &next, 1) == 1 && next != '\n') {
        line += next;
    }
    return line;
}

void write_line(int fd, const std::string &line)
{
    EXPECT_GT(dprintf(fd, "%s\n", line.c_str()), 0);
}

std::string field_of(const std::string &line, const std::string &name)
{
    size_t start = line.find(name + "=") + name.size() + 1;

    return line.substr(start, line.find(' ', start) - start);
}

// A test double of Slurm's PMI server. Like that, it answers only each rank's first init.
void serve_as_slurm_double(const std::vector<int> &ranks)
{
    std::map<std::string, std::string> board;
    std::set<int> begun;

    for (bool is_open = true; is_open;) {
        for (int fd : ranks) {
            std::string line;

            while (!(line = read_line(fd)).empty() && line != "cmd=barrier_in") {
                std::string command = field_of(line, "cmd");

                if (command == "init" && begun.insert(fd).second) {
                    write_line(fd, "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1");
                } else if (command == "get_my_kvsname") {
                    write_line(fd, "cmd=my_kvsname rc=0 kvsname=1.0");
                } else if (command == "put") {
                    board[field_of(line, "key")] = field_of(line, "value");
                    write_line(fd, "cmd=put_result rc=0");
                } else if (command == "get") {
                    write_line(fd, "cmd=get_result rc=0 value=" + board[field_of(line, "key")]);
                } else if (command == "finalize") {
                    write_line(fd, "cmd=finalize_ack rc=0");
                }
            }
            is_open &= !line.empty();
        }
        for (int fd : is_open ? ranks : std::vector<int>{}) {
            write_line(fd, "cmd=barrier_out rc=0");
        }
    }
}

// Each of two ranks starts a group, and then runs the body as its MPI would.
void after_a_group_under_slurm(const std::function<void(int fd, int rank)> &body)
{
    std::vector<pid_t> children;
    std::vector<int> servers;

    for (int rank = 0; rank < 2; rank++) {
        int ends[2];

        ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
        children.push_back(start_child([&] {
            Rank self(rank, 2);

            unsetenv("RANK");
            setenv("PMI_FD", std::to_string(ends[1]).c_str(), 1);
            setenv("PMI_RANK", std::to_string(rank).c_str(), 1);
            setenv("PMI_SIZE", "2", 1);
            setenv("PMI_JOBID", "1.0", 1);
            self.expect_group(tw_launch_from_env(&self), rank, 2);
            body(ends[1], rank);
        }));
        close(ends[1]);
        servers.push_back(ends[0]);
    }
    serve_as_slurm_double(servers);
    std::for_each(children.begin(), children.end(), join_child);
    std::for_each(servers.begin(), servers.end(), close);
}

TEST(Slurm, AnMpiCanStartAfterAGroup)
{
    after_a_group_under_slurm([](int fd, int rank) {
        Rank self(rank, 2);

        write_line(fd, "cmd=init pmi_version=1 pmi_subversion=1");
        ASSERT_EQ(read_line(fd), "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1");
        self.expect_group(tw_launch_from_env(&self), rank, 2);
        write_line(fd, "cmd=finalize");
        EXPECT_EQ(read_line(fd), "cmd=finalize_ack rc=0");
    });
}

TEST(Slurm, AnMpiThatNeedsPmi2IsRefusedAndToldWhy)
{
    after_a_group_under_slurm([](int fd, int) {
        std::string log = log_of([&] {
            write_line(fd, "cmd=init pmi_version=2 pmi_subversion=0");
            EXPECT_EQ(read_line(fd), "cmd=response_to_init rc=-1 pmi_version=1 pmi_subversion=1");
        });

        EXPECT_CONTAINS(log, "--mpi=pmix");
    });
}

} // namespace
