/*
 * The time of a match in a long queue, on a worker that sends to itself. The newest entry is
 * matched first, which is the worst order for a list.
 */
#include "scale.h"

#define LONGEST_SECONDS 0.3 /* a library that searches would take minutes to empty the queue */

/* A tag as MPI libraries lay it out: the user's tag, the sender's rank and the communicator. */
enum { SOURCE_SHIFT = 20, USER_TAG_SHIFT = 40, COMMUNICATOR = 1, MARKER_COMMUNICATOR = 2 };
enum { MATCHES_PER_LOOK = 64 };

#define SOURCE_BITS ((((ucp_tag_t)1 << (USER_TAG_SHIFT - SOURCE_SHIFT)) - 1) << SOURCE_SHIFT)
#define USER_TAG_BITS (FULL_MASK << USER_TAG_SHIFT)

typedef struct {
    uint64_t sent;
    uint64_t received;
    void *request;
} entry_t;

static ucp_tag_t parse_mask(const char *name)
{
    if (strcmp(name, "any-source") == 0) {
        return ~SOURCE_BITS;
    }
    if (strcmp(name, "any-tag") == 0) {
        return ~USER_TAG_BITS;
    }
    if (strcmp(name, "full") != 0) {
        errx(2, "there is no mask '%s'", name);
    }
    return FULL_MASK;
}

/* Both fields differ between entries, so each mask matches exactly one. */
static void *start(ucp_worker_h worker, ucp_ep_h ep, entry_t *entry, bool receives, ucp_tag_t mask)
{
    ucp_tag_t tag = entry->sent << USER_TAG_SHIFT | entry->sent << SOURCE_SHIFT | COMMUNICATOR;

    return receives ? post_receive(worker, &entry->received, sizeof(uint64_t), tag & mask, mask)
                    : post_send(ep, &entry->sent, sizeof(uint64_t), tag);
}

void measure_matching(const char *queue, const char *mask_name, size_t count)
{
    static card_t card;
    bool is_posted = strcmp(queue, "posted") == 0;
    ucp_tag_t mask = parse_mask(mask_name);
    ucp_worker_h worker = open_worker(&card);
    ucp_ep_h ep = connect_to(worker, &card);
    entry_t *entries = allocate(count * sizeof(*entries));
    size_t matches = 0;
    void *marker;
    double since;

    if (!is_posted && strcmp(queue, "unexpected") != 0) {
        errx(2, "there is no queue '%s'", queue);
    }
    for (size_t i = 0; i < count; i++) {
        entries[i].sent = i + 1;
        entries[i].request = start(worker, ep, &entries[i], is_posted, mask);
    }
    /* Messages keep their order, so all have arrived once this one has. */
    marker = post_receive(worker, NULL, 0, MARKER_COMMUNICATOR, FULL_MASK);
    finish(worker, post_send(ep, NULL, 0, MARKER_COMMUNICATOR));
    finish(worker, marker);
    since = now();
    while (matches < count &&
           (matches % MATCHES_PER_LOOK != 0 || matches == 0 || now() - since < LONGEST_SECONDS)) {
        entry_t *entry = &entries[count - ++matches];

        finish(worker, start(worker, ep, entry, !is_posted, mask));
        finish(worker, entry->request);
        if (entry->received != entry->sent) {
            errx(1, "a receive got another's message");
        }
    }
    printf("us: %.5f\n", (now() - since) * 1e6 / (double)matches);
    free(entries);
}
