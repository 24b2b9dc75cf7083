/* Converting, comparing and printing socket addresses. */
#include <ucs/sys/sockaddr.h>

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

static bool is_v4(const ucs_sockaddr_t *address)
{
    return address->any.sa_family == AF_INET;
}

bool ucs_sockaddr_import(ucs_sockaddr_t *to, const ucs_sock_addr_t *from)
{
    memset(to, 0, sizeof(*to));
    if (from->addr == NULL || from->addrlen < sizeof(to->v4)) {
        return false;
    }
    to->any.sa_family = from->addr->sa_family;
    if (!is_v4(to) && to->any.sa_family != AF_INET6) {
        return false;
    }
    /* Programs pass sizeof(struct sockaddr) whatever the family, so the family decides. */
    memcpy(to, from->addr, ucs_sockaddr_length(to));
    return true;
}

void ucs_sockaddr_export(struct sockaddr_storage *to, const ucs_sockaddr_t *from)
{
    memset(to, 0, sizeof(*to));
    memcpy(to, from, ucs_sockaddr_length(from));
}

static ucs_sockaddr_t read_end(int fd, bool is_local)
{
    ucs_sockaddr_t address = {.v6 = {0}};
    socklen_t length = sizeof(address);

    (is_local ? getsockname : getpeername)(fd, &address.any, &length);
    if (is_v4(&address) || !IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr)) {
        return address;
    }
    return (ucs_sockaddr_t){.v4 = {AF_INET, address.v6.sin6_port,
                                   .sin_addr.s_addr = address.v6.sin6_addr.s6_addr32[3]}};
}

ucs_sockaddr_t ucs_sockaddr_local(int fd)
{
    return read_end(fd, true);
}

ucs_sockaddr_t ucs_sockaddr_remote(int fd)
{
    return read_end(fd, false);
}

socklen_t ucs_sockaddr_length(const ucs_sockaddr_t *address)
{
    return is_v4(address) ? sizeof(address->v4) : sizeof(address->v6);
}

uint16_t ucs_sockaddr_port(const ucs_sockaddr_t *address)
{
    return ntohs(is_v4(address) ? address->v4.sin_port : address->v6.sin6_port);
}

void ucs_sockaddr_set_port(ucs_sockaddr_t *address, uint16_t port)
{
    *(is_v4(address) ? &address->v4.sin_port : &address->v6.sin6_port) = htons(port);
}

bool ucs_sockaddr_same_host(const ucs_sockaddr_t *a, const ucs_sockaddr_t *b)
{
    if (a->any.sa_family != b->any.sa_family) {
        return false;
    }
    return is_v4(a) ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
                    : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

bool ucs_sockaddr_is_loopback(const ucs_sockaddr_t *address)
{
    return is_v4(address) ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                          : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

ucs_sockaddr_text_t ucs_sockaddr_text(const ucs_sockaddr_t *address)
{
    char host[INET6_ADDRSTRLEN] = "?";
    unsigned port = ucs_sockaddr_port(address);
    ucs_sockaddr_text_t result;

    inet_ntop(address->any.sa_family,
              is_v4(address) ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, host,
              sizeof(host));
    if (port == 0) {
        snprintf(result.text, sizeof(result.text), "%s", host);
    } else {
        snprintf(result.text, sizeof(result.text), is_v4(address) ? "%s:%u" : "[%s]:%u", host,
                 port);
    }
    return result;
}
