/*
 * The kernel's buffers for each socket. The kernel grows them as a connection needs, unless a size
 * is set: then it keeps to that, and silently to its own limit.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/sys.h>

static const struct {
    const ucs_setting_t *setting;
    int option;
    const char *limit;
} buffers[] = {{&tcp_sndbuf, SO_SNDBUF, "net.core.wmem_max"},
               {&tcp_rcvbuf, SO_RCVBUF, "net.core.rmem_max"}};

void tcp_buffers_set(const ucs_config_t *config, int fd)
{
    for (size_t i = 0; i < UCS_ARRAY_LENGTH(buffers); i++) {
        size_t size = ucs_config_get(config, buffers[i].setting).size;

        if (size != UCS_SIZE_AUTO) {
            tcp_set_option(fd, SOL_SOCKET, buffers[i].option, (int)size);
        }
    }
}

/* The kernel reports twice the size that it has granted, to allow for its own records. */
static size_t granted_for(int option, size_t size)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int doubled = 0;
    socklen_t length = sizeof(doubled);
    bool is_known;

    tcp_set_option(fd, SOL_SOCKET, option, (int)size);
    is_known = getsockopt(fd, SOL_SOCKET, option, &doubled, &length) == 0;
    ucs_close(&fd);
    return is_known ? (size_t)doubled / 2 : size;
}

void tcp_buffers_check(const ucs_config_t *config)
{
    for (size_t i = 0; i < UCS_ARRAY_LENGTH(buffers); i++) {
        const ucs_config_entry_t *entry = ucs_config_entry(config, buffers[i].setting);
        size_t size = entry->value.size;
        size_t granted = size != UCS_SIZE_AUTO ? granted_for(buffers[i].option, size) : size;

        if (granted < size) {
            ucs_warn("UCX_%s=%s gets only %zu bytes; raise %s, or leave the setting at auto",
                     entry->setting->name, entry->text, granted, buffers[i].limit);
        }
    }
}
