/* Abstract Unix sockets: their names, passing a descriptor, and the peer's user. */
#include <ucs/sys/unix_socket.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>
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
    enum { DEFAULT_OVERFLOW_UID = 65534 };
    static const char every_user[] = " 4294967295";
    ucs_short_text_t overflow = ucs_read_short_file("/proc/sys/kernel/overflowuid");

    return geteuid() == (overflow.text[0] != '\0' ? strtoul(overflow.text, NULL, 10)
                                                  : DEFAULT_OVERFLOW_UID) &&
           strstr(ucs_read_short_file("/proc/self/uid_map").text, every_user) == NULL;
}
