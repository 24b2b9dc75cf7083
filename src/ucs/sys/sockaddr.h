/* IPv4 and IPv6 socket addresses as one value type. */
#ifndef UCS_SYS_SOCKADDR_H
#define UCS_SYS_SOCKADDR_H

#include <netinet/in.h>
#include <ucs/config/types.h>
#include <ucs/sys/compiler.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} ucs_sockaddr_t;

typedef struct {
    char text[sizeof("[]:65535") + INET6_ADDRSTRLEN];
} ucs_sockaddr_text_t;

/* False if `from` is not a whole IPv4 or IPv6 address. */
bool ucs_sockaddr_import(ucs_sockaddr_t *to, const ucs_sock_addr_t *from);
void ucs_sockaddr_export(struct sockaddr_storage *to, const ucs_sockaddr_t *from);

/* One end of a socket. An IPv4 address on a dual-stack socket comes back as plain IPv4. */
ucs_sockaddr_t ucs_sockaddr_local(int fd);
ucs_sockaddr_t ucs_sockaddr_remote(int fd);

socklen_t ucs_sockaddr_length(const ucs_sockaddr_t *address);
uint16_t ucs_sockaddr_port(const ucs_sockaddr_t *address);
void ucs_sockaddr_set_port(ucs_sockaddr_t *address, uint16_t port);
bool ucs_sockaddr_same_host(const ucs_sockaddr_t *a, const ucs_sockaddr_t *b);
bool ucs_sockaddr_is_loopback(const ucs_sockaddr_t *address);

/* "192.0.2.1:80" or "[::1]:80"; without the port if that is 0. */
ucs_sockaddr_text_t ucs_sockaddr_text(const ucs_sockaddr_t *address);

#endif
