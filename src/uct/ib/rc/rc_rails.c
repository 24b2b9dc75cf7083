/*
 * Further rails, which a connection gets at its first long transfer. That does not wait for them.
 * The end with the even id leads, and each step is a frame on the first flow:
 *
 *     WANTED     the other end asks it to begin
 *     OFFERED    the leader has opened flows on its spare rails, and gives their addresses
 *     ANSWERED   the other end has opened and connected its own, and gives theirs
 *     READY      the leader has connected its flows
 *
 * Each end then proves each flow with an empty write, since two ports may have no route.
 */
#include <uct/ib/rc/rc.h>

typedef ib_flow_address_t addresses_t[IB_MAX_FLOWS - 1];

static bool leads(const rc_conn_t *conn)
{
    return conn->ib.entry.key % 2 == 0;
}

static void owe(rc_conn_t *conn, rc_rails_step_t step)
{
    conn->rails_step = step;
    conn->owes_rails_step = true;
    ib_conn_schedule(&conn->ib);
}

void rc_rails_want(rc_conn_t *conn)
{
    const ib_hub_t *hub = conn->ib.hub;

    if (conn->rails_step == RC_RAILS_UNWANTED && hub->rail_count > 1 &&
        hub->options->max_rails > 1) {
        owe(conn, RC_RAILS_WANTED);
    }
}

void rc_rails_resume(rc_conn_t *conn)
{
    bool must_offer = leads(conn) && conn->rails_step == RC_RAILS_WANTED;
    addresses_t own;

    if (!conn->owes_rails_step || conn->ib.state != IB_RUNNING || conn->ib.is_halted) {
        return;
    }
    for (unsigned i = 1; i < IB_MAX_FLOWS; i++) {
        if (must_offer) {
            conn->rails_step = RC_RAILS_OFFERED;
            ib_flow_open(&conn->ib.flows[i], NULL);
        }
        own[i - 1] = conn->ib.flows[i].own;
    }
    conn->owes_rails_step =
        !rc_send_own(conn, IB_RAILS, conn->rails_step, (uct_bytes_t){own, sizeof(own)});
}

static void start_proofs(rc_conn_t *conn)
{
    conn->rails_step = RC_RAILS_READY;
    for (unsigned i = 1; i < IB_MAX_FLOWS; i++) {
        conn->ib.flows[i].owes_check = conn->ib.flows[i].rail != NULL;
    }
    ib_conn_schedule(&conn->ib);
}

/* A step that comes out of turn is ignored, as is a WANTED that has crossed the offer. */
void rc_rails_on_step(rc_conn_t *conn, unsigned step, const void *addresses, size_t length)
{
    addresses_t peers = {0};

    memcpy(peers, addresses, ucs_min(length, sizeof(peers)));
    if (conn->ib.is_halted) {
        return;
    }
    if (leads(conn) && step == RC_RAILS_WANTED) {
        rc_rails_want(conn);
    } else if (!leads(conn) && step == RC_RAILS_OFFERED && conn->rails_step < RC_RAILS_OFFERED) {
        for (unsigned i = 1; i < IB_MAX_FLOWS; i++) {
            ib_flow_open(&conn->ib.flows[i], &peers[i - 1]);
        }
        owe(conn, RC_RAILS_ANSWERED);
    } else if (step == RC_RAILS_ANSWERED && conn->rails_step == RC_RAILS_OFFERED) {
        for (unsigned i = 1; i < IB_MAX_FLOWS; i++) {
            ib_flow_connect(&conn->ib.flows[i], &peers[i - 1]);
        }
        start_proofs(conn);
        owe(conn, RC_RAILS_READY);
    } else if (step == RC_RAILS_READY && conn->rails_step == RC_RAILS_ANSWERED) {
        start_proofs(conn);
    }
}
