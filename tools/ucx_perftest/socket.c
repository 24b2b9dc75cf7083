/* The plain socket over which a client and a server on any two hosts meet. */
#include "perftest.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

static int open_socket(const char *host, const char *port, int family)
{
    static const int on = 1;
    static const int off = 0;
    struct addrinfo hints = {
        .ai_flags = host == NULL ? AI_PASSIVE : 0, .ai_family = family, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int error = getaddrinfo(host, port, &hints, &found);
    int fd = -1;

    if (error != 0) {
        fail("cannot resolve %s: %s", host != NULL ? host : port, gai_strerror(error));
    }
    for (struct addrinfo *at = found; at != NULL && fd < 0; at = at->ai_next) {
        fd = socket(at->ai_family, at->ai_socktype, 0);
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
        if (host != NULL ? connect(fd, at->ai_addr, at->ai_addrlen) != 0
                         : bind(fd, at->ai_addr, at->ai_addrlen) != 0 || listen(fd, 1) != 0) {
            error = errno;
            close(fd);
            fd = -1;
        }
    }
    freeaddrinfo(found);
    errno = error;
    return fd;
}

int socket_accept(const char *port)
{
    int both_families = open_socket(NULL, port, AF_INET6);
    int listener = both_families >= 0 ? both_families : open_socket(NULL, port, AF_INET);
    struct sockaddr_storage bound;
    socklen_t size = sizeof(bound);
    char actual[NI_MAXSERV];
    int fd;

    if (listener < 0 || getsockname(listener, (struct sockaddr *)&bound, &size) != 0) {
        fail("cannot listen on port %s: %s", port, strerror(errno));
    }
    getnameinfo((struct sockaddr *)&bound, size, NULL, 0, actual, sizeof(actual), NI_NUMERICSERV);
    printf("Waiting for a client on port %s\n", actual);
    fflush(stdout);
    fd = accept(listener, NULL, NULL);
    if (fd < 0) {
        fail("cannot accept a client: %s", strerror(errno));
    }
    close(listener);
    return fd;
}

int socket_connect(const char *host, const char *port)
{
    int fd = open_socket(host, port, AF_UNSPEC);

    if (fd < 0) {
        fail("cannot connect to %s, port %s: %s; start ucx_perftest there first", host, port,
             strerror(errno));
    }
    return fd;
}
