#include <ucs/sys/unix_socket.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int ucs_unix_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

ucs_unix_name_t ucs_unix_name(const char *purpose, uint64_t id)
{
    ucs_unix_name_t name = {.local = {.sun_family = AF_UNIX}};

    name.length = (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 +
                  (socklen_t)snprintf(name.local.sun_path + 1, sizeof(name.local.sun_path) - 1,
                                      "tagwire-%s-%016" PRIx64, purpose, id);
    return name;
}

bool ucs_unix_send_descriptor(int socket_fd, const void *packet, size_t length, int fd)
{
    ucs_one_descriptor_t control = {.bytes = {0}};
    struct iovec bytes = {(void *)packet, length};
    struct msghdr message = {.msg_iov = &bytes,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    control.header = (struct cmsghdr){CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
    return TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, MSG_NOSIGNAL)) >= 0;
}

bool ucs_unix_peer_is_this_user(int socket_fd, pid_t *pid)
{
    struct ucred peer = {0};
    socklen_t size = sizeof(peer);
    bool is_known = getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;

    *pid = peer.pid;
    return is_known && peer.uid == geteuid();
}

bool ucs_user_is_ambiguous(void)
{
    enum { OVERFLOW_UID = 65534 };
    char mapping[128] = "";
    FILE *file;

    if (geteuid() != OVERFLOW_UID) {
        return false;
    }
    file = fopen("/proc/self/uid_map", "re");
    if (file != NULL) {
        mapping[fread(mapping, 1, sizeof(mapping) - 1, file)] = '\0';
        fclose(file);
    }
    return strstr(mapping, " 4294967295") == NULL; /* the range that maps every user */
}
