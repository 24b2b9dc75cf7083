/* The figures that decide which algorithm runs, and in what pieces. None can change a result. */
#ifndef GROUP_ALGORITHMS_TUNING_H
#define GROUP_ALGORITHMS_TUNING_H

#define TW_MEETING_SECONDS 80e-9 /* for each of the host's ranks */
#define TW_ACTION_SECONDS 10e-9  /* to start a copy, or an input of a sum */
#define TW_COPY_BANDWIDTH 28e9   /* in bytes a second */
#define TW_SUM_BANDWIDTH 36e9    /* counting the bytes of every input */
/* The part of a link's latency that each further message of a round adds. */
#define TW_MESSAGE_SHARE 0.5
/* Of a link, until the caller of tw_layout_init gives its own. */
#define TW_DEFAULT_LATENCY 10e-6
#define TW_DEFAULT_BANDWIDTH 1e9

enum {
    /* What one piece takes of a block, and of a rank's slice. They are to stay in L2. */
    TW_LOCAL_PIECE = 256 << 10,
    /* On a GPU, each step of a piece costs some microseconds, in which it moves a few MiB. */
    TW_DEVICE_PIECE = 8 << 20,
    /* Mapped memory needs pieces only so that the executor can look up from a long call. */
    TW_MAPPED_PIECE = 16 << 20,
    /* From this length, all of a host's ranks help their leader with the host's sum. */
    TW_SHARED_SUM_BYTES = 8 << 10,
    TW_NETWORK_PIECE = 2 << 20, /* at most a quarter of TW_SCRATCH_LIMIT */
    TW_BROADCAST_PIECE = 16 << 20,
    TW_CHAIN_MESSAGE = 512 << 10,
    TW_PEERS_IN_FLIGHT = 16,
    /* An exchange of slices has a message in flight for every host. */
    TW_EXCHANGE_MOST_HOSTS = 256,
    /* The slots of one piece, for all of a host's ranks and for one. */
    TW_HOST_SLOT_BYTES = 16 << 20,
    TW_LEAST_SLOT_LIMIT = 64 << 10,
    TW_MOST_SLOT_LIMIT = 2 << 20
};

#endif
