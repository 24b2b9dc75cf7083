#include "dc_socket.h"

#include "support.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Generous, for an emulated guest on a busy host. */
static const struct timeval answer_limit = {.tv_sec = 60};

struct open_socket {
    int fd;
    LIST_ENTRY(open_socket) entry;
};

static LIST_HEAD(, open_socket) open_sockets;

/* A child's copy would make the DCT of a killed parent look alive. */
static void close_inherited_sockets(void)
{
    for (struct open_socket *each = LIST_FIRST(&open_sockets), *next; each != NULL; each = next) {
        next = LIST_NEXT(each, entry);
        close(each->fd);
        free(each);
    }
    LIST_INIT(&open_sockets);
}

__attribute__((constructor)) static void keep_sockets_from_children(void)
{
    pthread_atfork(NULL, NULL, close_inherited_sockets);
}

/* The caller has held the lock since before it opened `fd`, which keeps a fork out. */
static void remember(int fd)
{
    struct open_socket *opened = allocate(sizeof(*opened));

    opened->fd = fd;
    LIST_INSERT_HEAD(&open_sockets, opened, entry);
}

static int new_socket(int flags)
{
    lock_books();
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);
    if (fd < 0) {
        refuse("cannot open a socket: %s", strerror(errno));
    }
    remember(fd);
    unlock_books();
    return fd;
}

void dc_socket_close(int fd)
{
    struct open_socket *each;

    lock_books();
    LIST_FOREACH (each, &open_sockets, entry) {
        if (each->fd == fd) {
            LIST_REMOVE(each, entry);
            free(each);
            close(fd);
            break;
        }
    }
    unlock_books();
}

/* An abstract name, which goes when its process does. */
static struct sockaddr_un name_of(uint32_t dct_number)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};

    snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "verbs-double-dct-%u", dct_number);
    return name;
}

int dc_socket_listen(uint32_t dct_number)
{
    struct sockaddr_un name = name_of(dct_number);
    int fd = new_socket(SOCK_NONBLOCK);

    if (bind(fd, (struct sockaddr *)&name, sizeof(name)) == 0 && listen(fd, SOMAXCONN) == 0) {
        return fd;
    }
    if (errno != EADDRINUSE) {
        refuse("a DCT cannot listen: %s", strerror(errno));
    }
    dc_socket_close(fd);
    return -1;
}

int dc_socket_call(uint32_t dct_number)
{
    struct sockaddr_un name = name_of(dct_number);
    int fd = new_socket(0);

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &answer_limit, sizeof(answer_limit));
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&name, sizeof(name))) == 0) {
        return fd;
    }
    if (errno != ECONNREFUSED) {
        refuse("cannot call DCT %u: %s", dct_number, strerror(errno));
    }
    dc_socket_close(fd);
    return -1;
}

int dc_socket_accept(int listener)
{
    lock_books();
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0) {
        remember(fd);
    } else if (errno == EMFILE || errno == ENFILE) {
        refuse("a DCT cannot take a call: %s", strerror(errno));
    }
    unlock_books();
    return fd;
}
