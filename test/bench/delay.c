/*
 * A long cable, for kernels without netem. It makes a TUN device in each of two network namespaces,
 * and passes every packet from one to the other after a fixed time.
 */
#include "bench.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <math.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    LONGEST_PACKET = 128 << 10, /* a burst of segments comes as one packet, to save CPU time */
    MOST_IN_FLIGHT = 1 << 16
};

typedef struct {
    double due;
    size_t length;
    char *bytes;
} packet_t;

typedef struct {
    packet_t packets[MOST_IN_FLIGHT];
    size_t taken;
    size_t passed;
} direction_t;

static int open_end(const char *namespace, const char *device)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
    int host = open(namespace, O_RDONLY);
    int fd;

    if (host < 0 || setns(host, CLONE_NEWNET) != 0) {
        err(1, "cannot enter %s", namespace);
    }
    close(host);
    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", device);
    fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) != 0 ||
        ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) != 0) {
        err(1, "cannot make the TUN device %s", device);
    }
    return fd;
}

static void take(direction_t *direction, int from, double delay)
{
    static char bytes[LONGEST_PACKET];
    ssize_t length;

    while (direction->taken - direction->passed < MOST_IN_FLIGHT &&
           (length = read(from, bytes, sizeof(bytes))) > 0) {
        char *copy = malloc((size_t)length);

        if (copy == NULL) {
            err(1, "cannot keep a packet");
        }
        direction->packets[direction->taken++ % MOST_IN_FLIGHT] =
            (packet_t){now() + delay, (size_t)length, memcpy(copy, bytes, (size_t)length)};
    }
}

/* Returns when the next packet is due. */
static double pass(direction_t *direction, int to)
{
    for (; direction->passed < direction->taken; direction->passed++) {
        packet_t *packet = &direction->packets[direction->passed % MOST_IN_FLIGHT];

        if (packet->due > now()) {
            return packet->due;
        }
        /* EIO: the far device is not up yet, and loses the packet as a real one would. */
        if (write(to, packet->bytes, packet->length) < 0 && errno != EIO) {
            err(1, "cannot pass a packet on");
        }
        free(packet->bytes);
    }
    return INFINITY;
}

int main(int argc, char **argv)
{
    static direction_t directions[2];
    struct pollfd ends[2];
    double delay;

    if (argc != 5) {
        errx(2, "usage: delay NAMESPACE NAMESPACE DEVICE MICROSECONDS");
    }
    delay = (double)parse_count(argv[4], 1, 1000000) * 1e-6;
    for (int i = 0; i < 2; i++) {
        ends[i] = (struct pollfd){open_end(argv[1 + i], argv[3]), POLLIN, 0};
    }
    for (;;) {
        double due = INFINITY;
        double seconds;

        for (int i = 0; i < 2; i++) {
            take(&directions[i], ends[i].fd, delay);
            due = fmin(due, pass(&directions[i], ends[!i].fd));
        }
        seconds = fmin(fmax(due - now(), 0), delay);
        ppoll(ends, 2, &(struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)}, NULL);
    }
}
