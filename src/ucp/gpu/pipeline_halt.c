/*
 * An endpoint that ends while the peer's GPU may be reading a shared fragment. It tells the peer to
 * halt, which that does after its own copies. Both ends may be waiting, so HALTED also answers.
 */
#include <ucp/gpu/pipeline.h>

#include <errno.h>
#include <signal.h>
#include <ucs/sys/sys.h>

/* The queues have stopped, so it goes straight to the transport. */
static void say_halted(ucp_ep_h ep)
{
    uct_conn_t *conn = ep->conn;

    if (!ep->gpu.has_said_halted && conn->transport->send(conn, UCP_NO_HEADER(UCP_MSG_HALTED), NULL,
                                                          0) != UCS_ERR_NO_RESOURCE) {
        ep->gpu.has_said_halted = true;
    }
}

/* Not every transport tells a dead peer from a silent one. */
static bool has_exited(const uct_process_t *reader, const uct_process_t *self)
{
    return reader->pid_namespace == self->pid_namespace && kill(reader->pid, 0) != 0 &&
           errno == ESRCH;
}

static bool recall_shares(ucp_ep_h ep)
{
    const uct_process_t *self = &ep->worker->gpus.process;
    const uct_process_t *reader = ep->is_peer_halted ? NULL : ucp_ep_find_reader(ep);

    if (reader == NULL || has_exited(reader, self)) {
        ep->is_peer_halted = true;
        return true;
    }
    say_halted(ep);
    if (ucs_wait_has_just_stalled(&ep->gpu.waiting_since)) {
        /* The other worker may need this very thread. */
        if (uct_processes_are_same(reader, self)) {
            ucs_warn("ending a send of GPU memory that another worker of this process may yet "
                     "read; progress both workers while their endpoints close");
            ep->is_peer_halted = true;
            return true;
        }
        ucs_warn("a send is waiting for %s, whose GPU may be reading its buffer; it ends when that "
                 "process calls ucp_worker_progress or exits",
                 ep->peer);
    }
    return false;
}

bool ucp_pipeline_halt(ucp_ep_h ep)
{
    return ucs_events_inherited(&ep->worker->events) ||
           (ep->gpu.copies == 0 && (ep->gpu.sent == 0 || recall_shares(ep)));
}

void ucp_pipeline_forget_peer(ucp_ep_h ep)
{
    if (ep->gpu.lender.host != 0) {
        uct_gpus_forget(&ep->worker->gpus, &ep->gpu.lender);
    }
}

void ucp_on_halted(ucp_ep_h ep, const uct_message_t *message)
{
    (void)message;
    ep->is_peer_halted = true;
    ucp_ep_fail(ep, UCS_ERR_CONNECTION_RESET, "it has ended the connection");
}
