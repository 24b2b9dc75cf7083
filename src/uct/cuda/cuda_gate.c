/*
 * cuda_ipc: how an owner takes back memory that peers have mapped, with no help from them or from a
 * connection.
 *
 * A process's gate is an empty file, and all its state is in record locks. The owner locks a
 * ticket's byte for as long as the ticket is valid. A peer locks a second byte while it visits, and
 * only then looks at the first. The owner unlocks the first, and only then looks at the second. So
 * either the peer gives up, or the owner sees it and waits. The kernel drops the locks of a process
 * that dies, and gives none to a forked child.
 */
#include <uct/cuda/cuda_ipc.h>

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <ucs/sys/shm.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

/* A ticket's two bytes are this far apart, so that the kernel merges consecutive tickets' locks. */
#define VISITS UCS_BIT(61)

typedef struct cuda_gate {
    ucs_list_t link;
    pid_t pid;
    uint64_t inode;
    int fd; /* the only one, since closing any would drop all our locks on the file */
    ucs_list_t visits;
} gate_t;

static pthread_mutex_t own_mutex = PTHREAD_MUTEX_INITIALIZER;
static gate_t own = {.fd = -1, .visits = {&own.visits, &own.visits}};
static uint64_t last_ticket;
static ucs_list_t peers = {&peers, &peers};

static bool set_lock(int fd, short type, uint64_t byte)
{
    return fcntl(fd, F_SETLK, &(struct flock){type, SEEK_SET, (off_t)byte, 1, 0}) == 0;
}

/* Unlike F_GETLK, this also sees the locks of the calling process. */
static bool is_locked(int fd, uint64_t byte)
{
    struct flock lock = {F_WRLCK, SEEK_SET, (off_t)byte, 1, 0};

    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static ucs_status_t create_own(ucs_reason_t *reason)
{
    ucs_status_t status = ucs_shm_create("tagwire-gpu-gate", 0, &own.fd, reason);
    struct stat file;

    own.pid = getpid();
    own.inode = status == UCS_OK && fstat(own.fd, &file) == 0 ? file.st_ino : 0;
    return status;
}

ucs_status_t uct_ticket_issue(uct_ticket_t *ticket, ucs_reason_t *reason)
{
    ucs_status_t status;

    pthread_mutex_lock(&own_mutex);
    status = own.fd >= 0 ? UCS_OK : create_own(reason);
    *ticket = (uct_ticket_t){++last_ticket, own.inode, own.fd};
    pthread_mutex_unlock(&own_mutex);
    if (status == UCS_OK && !set_lock((int)ticket->gate_fd, F_RDLCK, ticket->number)) {
        status = ucs_fail_errno(reason, "locking its gate");
    }
    if (status != UCS_OK) {
        *ticket = (uct_ticket_t){0};
    }
    return status;
}

void uct_ticket_revoke(const uct_ticket_t *ticket)
{
    if (ticket->number != 0) {
        set_lock((int)ticket->gate_fd, F_UNLCK, ticket->number);
    }
}

bool uct_ticket_is_in_use(const uct_ticket_t *ticket)
{
    return ticket->number != 0 && is_locked((int)ticket->gate_fd, VISITS + ticket->number);
}

static ucs_status_t open_gate(const uct_share_t *share, gate_t **gate_p, ucs_reason_t *reason)
{
    gate_t *gate;
    ucs_status_t status;
    int fd;

    status = ucs_shm_open_from(share->owner.pid, (int)share->ticket.gate_fd,
                               share->ticket.gate_inode, &fd, reason);
    if (status != UCS_OK) {
        return status;
    }
    gate = malloc(sizeof(*gate));
    if (gate == NULL) {
        close(fd);
        return ucs_fail_memory(reason);
    }
    *gate = (gate_t){.pid = share->owner.pid, .inode = share->ticket.gate_inode, .fd = fd};
    ucs_list_init(&gate->visits);
    ucs_list_append(&peers, &gate->link);
    *gate_p = gate;
    return UCS_OK;
}

static bool is_gate_of(const gate_t *gate, const uct_share_t *share)
{
    return gate->pid == share->owner.pid && gate->inode == share->ticket.gate_inode;
}

static ucs_status_t find_gate(const uct_process_t *self, const uct_share_t *share, gate_t **gate_p,
                              ucs_reason_t *reason)
{
    if (share->owner.pid_namespace != self->pid_namespace) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, "its owner is in another PID namespace");
    }
    /* Closing another file of our own would drop the locks that the process has on it. */
    if (share->owner.pid == self->pid) {
        *gate_p = is_gate_of(&own, share) ? &own : NULL;
        return *gate_p != NULL ? UCS_OK
                               : ucs_fail(reason, UCS_ERR_UNSUPPORTED,
                                          "its owner is another copy of this library");
    }
    ucs_list_for_each_entry (gate_t, gate, &peers, link) {
        if (is_gate_of(gate, share)) {
            *gate_p = gate;
            return UCS_OK;
        }
    }
    return open_gate(share, gate_p, reason);
}

ucs_status_t cuda_visit_begin(cuda_visit_t *visit, const uct_process_t *self,
                              const uct_share_t *share, ucs_reason_t *reason)
{
    gate_t *gate = NULL;
    ucs_status_t status;

    *visit = (cuda_visit_t){.ticket = share->ticket.number % VISITS};
    if (share->ticket.number == 0) {
        return UCS_OK;
    }
    status = find_gate(self, share, &gate, reason);
    if (gate == NULL) {
        return status;
    }
    if (!set_lock(gate->fd, F_RDLCK, VISITS + visit->ticket)) {
        return ucs_fail_errno(reason, "locking its owner's gate");
    }
    visit->gate = gate;
    ucs_list_append(&gate->visits, &visit->link);
    if (!is_locked(gate->fd, visit->ticket)) {
        cuda_visit_end(visit);
        return ucs_fail(reason, UCS_ERR_INVALID_ADDR, "its owner has taken it back");
    }
    return UCS_OK;
}

/* The kernel does not count a process's locks on one byte, so the last visit unlocks. */
void cuda_visit_end(cuda_visit_t *visit)
{
    gate_t *gate = visit->gate;

    if (gate == NULL) {
        return;
    }
    visit->gate = NULL;
    ucs_list_remove(&visit->link);
    ucs_list_for_each_entry (cuda_visit_t, other, &gate->visits, link) {
        if (other->ticket == visit->ticket) {
            return;
        }
    }
    set_lock(gate->fd, F_UNLCK, VISITS + visit->ticket);
}

void cuda_close_unvisited_gates(void)
{
    ucs_list_for_each_entry (gate_t, gate, &peers, link) {
        if (ucs_list_is_empty(&gate->visits)) {
            ucs_list_remove(&gate->link);
            close(gate->fd);
            free(gate);
        }
    }
}
