/*
 * Many senders flood one receiver, which takes whatever comes next. The senders are workers of one
 * process that take equal turns, so the shares are the library's doing and not the scheduler's.
 */
#include "scale.h"

#define LONGEST_WAIT_SECONDS 5.0
#define COUNTED_SECONDS 0.5
#define WORK_SECONDS 2e-6 /* for each message, so that the senders always have to wait */

enum { SENDERS = 32, WINDOW = 16, DATA_TAG = 1 };

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
    uint64_t *message; /* begins with the sender's number */
    void *requests[WINDOW];
} sender_t;

static _Noreturn void be_senders(const card_t *receiver, size_t size)
{
    static sender_t senders[SENDERS];
    static card_t unused;

    for (size_t i = 0; i < SENDERS; i++) {
        senders[i].worker = open_worker(&unused);
        senders[i].ep = connect_to(senders[i].worker, receiver);
        senders[i].message = allocate(size);
        senders[i].message[0] = i;
    }
    for (size_t turn = 0;; turn++) {
        sender_t *sender = &senders[turn % SENDERS];

        for (size_t i = 0; i < WINDOW; i++) {
            if (has_ended(&sender->requests[i])) {
                sender->requests[i] = post_send(sender->ep, sender->message, size, DATA_TAG);
            }
        }
        ucp_worker_progress(sender->worker);
    }
}

/* Returns the sender's number. */
static uint64_t receive(ucp_worker_h worker, uint64_t *message, size_t size)
{
    finish(worker, post_receive(worker, message, size, DATA_TAG, FULL_MASK));
    for (double worked = now() + WORK_SECONDS; now() < worked;) {
    }
    return message[0] % SENDERS;
}

/* The seconds from the first message until every sender has been heard. */
static double hear_all(ucp_worker_h worker, uint64_t *message, size_t size)
{
    uint64_t unheard = UCS_BIT(SENDERS) - 1 - UCS_BIT(receive(worker, message, size));
    double start = now();

    while (unheard != 0 && now() - start < LONGEST_WAIT_SECONDS) {
        unheard &= ~UCS_BIT(receive(worker, message, size));
    }
    return now() - start;
}

void measure_fan_in(char **cpus, size_t size)
{
    card_t *card = allocate_shared(sizeof(*card));
    uint64_t *message = allocate(size);
    uint64_t counts[SENDERS] = {0};
    uint64_t least = UINT64_MAX, greatest = 0;
    ucp_worker_h worker;

    if (start_child() == 0) {
        pin(cpus[1]);
        be_senders(card, size);
    }
    pin(cpus[0]);
    worker = open_worker(card);
    printf("heard ms: %.2f\n", hear_all(worker, message, size) * 1e3);
    for (double end = now() + COUNTED_SECONDS; now() < end;) {
        counts[receive(worker, message, size)]++;
    }
    for (size_t i = 0; i < SENDERS; i++) {
        least = counts[i] < least ? counts[i] : least;
        greatest = counts[i] > greatest ? counts[i] : greatest;
    }
    printf("share: %.4f\n", (double)least / (double)greatest);
    free(message);
}
