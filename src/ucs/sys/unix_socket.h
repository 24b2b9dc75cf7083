/* Non-blocking Unix packet sockets with abstract names, which leave no file behind. */
#ifndef UCS_SYS_UNIX_SOCKET_H
#define UCS_SYS_UNIX_SOCKET_H

#include <sys/socket.h>
#include <sys/un.h>
#include <ucs/sys/compiler.h>

typedef struct {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
    };
    socklen_t length;
} ucs_unix_name_t;

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} ucs_one_descriptor_t;

int ucs_unix_socket(void);
ucs_unix_name_t ucs_unix_name(const char *purpose, uint64_t id);

/* On failure errno says why. */
bool ucs_unix_send_descriptor(int socket_fd, const void *packet, size_t length, int fd);

/* `*pid` is 0 for a peer in a PID namespace that this process cannot see. */
bool ucs_unix_peer_is_this_user(int socket_fd, pid_t *pid);

/* In a user namespace all unmapped users read as one id, so being equal to it proves nothing. */
bool ucs_user_is_ambiguous(void);

#endif
