/* Answers ucx_doctor. The dump travels as a file, so a client that never reads holds up nobody. */
#include <ucp/diag/dump.h>

#include <sys/mman.h>
#include <ucs/debug/file.h>
#include <ucs/sys/unix_socket.h>
#include <unistd.h>

static void answer(ucp_worker_h worker, int socket_fd)
{
    int fd = memfd_create("tagwire-dump", MFD_CLOEXEC);
    FILE *stream = fd >= 0 ? ucs_file_stream(fd) : NULL;
    ucs_reason_t reason;

    if (stream != NULL) {
        ucp_dump_print(stream, "asked", ucp_dump_worker, worker);
    }
    if (stream != NULL && fflush(stream) == 0 && !ferror(stream) && lseek(fd, 0, SEEK_SET) == 0) {
        ucs_unix_send_descriptor(socket_fd, "", 1, fd); /* the client may have given up */
    } else {
        ucs_fail_errno(&reason, "cannot answer ucx_doctor");
        ucs_warn("%s", reason.text);
    }
    if (stream != NULL) {
        fclose(stream);
    } else if (fd >= 0) {
        close(fd);
    }
}

static uct_hearing_t on_client(uct_acceptor_t *acceptor, int fd)
{
    pid_t client;

    if (ucs_unix_peer_is_this_user(fd, &client) && !ucs_user_is_ambiguous()) {
        answer(ucs_container_of(acceptor, struct ucp_worker, diag.dump_server), fd);
    } else {
        ucs_diag("not showing process %d a dump: it runs as another user", client);
    }
    close(fd);
    return UCT_VISITOR_IS_OFFERED; /* which keeps it to one dump an event */
}

static const uct_acceptor_ops_t acceptor_ops = {.on_socket = on_client};

void ucp_dump_server_listen(ucp_worker_h worker)
{
    uct_acceptor_t *server = &worker->diag.dump_server;
    ucs_reason_t reason;

    if (!uct_acceptor_listen_unix(server, &worker->events, "doctor", worker->id, &acceptor_ops)) {
        ucs_fail_errno(&reason, "ucx_doctor will not see this worker");
        ucs_diag("%s", reason.text);
        uct_acceptor_close(server);
    }
}
