/* ud's sliding window, with selective acknowledgement. */
#include <uct/ib/ud/ud_window.h>

#include <math.h>

static uint64_t bit(uint32_t position)
{
    return (uint64_t)1 << position;
}

static uint64_t bits_below(uint32_t position)
{
    return position < UD_WINDOW ? bit(position) - 1 : UINT64_MAX;
}

static uint64_t shifted(uint64_t mask, uint32_t count)
{
    return count < UD_WINDOW ? mask >> count : 0;
}

void ud_window_init(ud_window_t *window, uint32_t first)
{
    *window = (ud_window_t){first, first, .timeout = UD_FIRST_TIMEOUT, .expected = first,
                            .reported = first};
}

ud_numbers_t ud_window_ack(ud_window_t *window)
{
    window->is_ack_urgent = false;
    window->reported = window->expected;
    return (ud_numbers_t){0, window->expected};
}

void ud_window_acknowledge(ud_window_t *window, uint32_t acknowledged, uint64_t peer_holds)
{
    uint32_t gained = acknowledged - window->oldest;

    window->silence = 0;
    if (window->timeout > UD_FIRST_TIMEOUT) {
        window->timeout = UD_FIRST_TIMEOUT;
        window->deadline = 0;
    }
    if (gained > ud_window_in_flight(window)) {
        return; /* it has been overtaken by a later one */
    }
    if (gained > 0) {
        window->oldest = acknowledged;
        window->to_resend = shifted(window->to_resend, gained);
        window->resent = shifted(window->resent, gained);
        window->peer_holds = shifted(window->peer_holds, gained);
        window->deadline = 0;
    }
    peer_holds &= bits_below(ud_window_in_flight(window));
    if (peer_holds != 0) {
        uint64_t holes = bits_below(UD_WINDOW - (uint32_t)__builtin_clzll(peer_holds));

        window->peer_holds |= peer_holds;
        window->to_resend = (window->to_resend | (holes & ~window->resent)) & ~window->peer_holds;
    }
}

static void pass_one(ud_window_t *window)
{
    window->expected++;
    window->held >>= 1;
}

ud_verdict_t ud_window_receive(ud_window_t *window, uint32_t number)
{
    uint32_t ahead = number - window->expected;

    window->is_ack_urgent |= ahead != 0 || window->held != 0;
    if (ahead == 0) {
        pass_one(window);
        return UD_DELIVER;
    }
    if (ahead >= UD_WINDOW || (window->held & bit(ahead))) {
        return UD_DROP;
    }
    window->held |= bit(ahead);
    return UD_HOLD;
}

bool ud_window_release(ud_window_t *window, uint32_t *number)
{
    if (!(window->held & 1)) {
        return false;
    }
    *number = window->expected;
    pass_one(window);
    return true;
}

bool ud_window_next_resend(ud_window_t *window, uint32_t *number)
{
    uint32_t position;

    if (window->to_resend == 0) {
        return false;
    }
    position = (uint32_t)__builtin_ctzll(window->to_resend);
    window->to_resend &= ~bit(position);
    window->resent |= bit(position);
    *number = window->oldest + position;
    return true;
}

/* Silence adds up in timeouts, so that time in which nobody ticked is not held against the peer. */
double ud_window_tick(ud_window_t *window, double now)
{
    if (ud_window_in_flight(window) == 0) {
        return INFINITY;
    }
    if (window->deadline != 0 && now >= window->deadline) {
        window->silence += window->timeout;
        window->timeout *= window->timeout < UD_LONGEST_TIMEOUT ? 2 : 1;
        window->resent = 0;
        window->to_resend |= bit(ud_window_in_flight(window) - 1);
        window->deadline = 0;
    }
    if (window->deadline == 0) {
        window->deadline = now + window->timeout;
    }
    return window->deadline;
}
