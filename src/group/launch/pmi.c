/*
 * Launching by PMI-1, as under MPICH's mpiexec and srun --mpi=pmi2. Each request and each reply is
 * a line of name=value fields. A process has one session, which it may share with its MPI.
 */
#include <group/launch/ways.h>

#include <dlfcn.h>
#include <group/launch/board.h>
#include <group/launch/pmi_relay.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <ucs/sys/lock.h>

/* A record goes in pieces of hexadecimal, since Slurm loses long values. */
enum { PIECE_BYTES = 250, LINE_BYTES = 1024, NAME_BYTES = 257 };

#define LAUNCHER "the launcher"
#define FINALIZE_SECONDS 5.0

static struct {
    ucs_process_lock_t lock;
    pid_t owner; /* 0 before the first launch */
    int fd;
    ino_t inode;
    bool is_broken; /* a reply is still due */
    unsigned launches;
    char space[NAME_BYTES];
    char reply[LINE_BYTES]; /* with a space before each field */
} session;

/* The value ends at a space or at the end of the text. It is empty if the field is absent. */
static const char *field(const char *name)
{
    char pattern[32];
    int length = snprintf(pattern, sizeof(pattern), " %s=", name);
    const char *found = strstr(session.reply, pattern);

    return found != NULL ? found + length : "";
}

/* It takes nothing beyond the line, which might be for the program's MPI. */
static ucs_status_t read_reply(tw_wait_t *wait, const char *awaited)
{
    session.reply[0] = ' ';
    for (size_t used = 1; used < sizeof(session.reply);) {
        char *next = session.reply + used;
        ucs_status_t status = tw_wait_for_fd(wait, session.fd, POLLIN, awaited);
        ssize_t seen =
            recv(session.fd, next, sizeof(session.reply) - used, MSG_PEEK | MSG_DONTWAIT);
        char *end = seen > 0 ? memchr(next, '\n', (size_t)seen) : NULL;
        size_t length = end != NULL ? (size_t)(end - next) + 1 : seen > 0 ? (size_t)seen : 1;

        if (status == UCS_OK) {
            status = tw_wait_receive(wait, session.fd, next, length, LAUNCHER);
        }
        if (status != UCS_OK) {
            return status;
        }
        used += length;
        if (session.reply[used - 1] == '\n') {
            session.reply[used - 1] = '\0';
            return UCS_OK;
        }
    }
    return tw_launch_fail(wait->launch, UCS_ERR_IO_ERROR, "the launcher's PMI reply is too long");
}

static UCS_PRINTF(3) ucs_status_t ask(tw_wait_t *wait, const char *answer, const char *format, ...)
{
    bool is_barrier = strcmp(answer, "barrier_out") == 0;
    char line[LINE_BYTES];
    va_list arguments;
    ucs_status_t status;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    status = tw_wait_send(wait, session.fd, line, strlen(line), LAUNCHER);
    if (status == UCS_OK) {
        status =
            read_reply(wait, is_barrier ? "the other ranks; PMI does not say which" : LAUNCHER);
    }
    if (status == UCS_OK && (strncmp(field("cmd"), answer, strlen(answer)) != 0 ||
                             strtol(field("rc"), NULL, 10) != 0)) {
        status = tw_launch_fail(wait->launch, UCS_ERR_IO_ERROR,
                                "the launcher has answered PMI's %.*s with:%s",
                                (int)strcspn(line, " \n"), line, session.reply);
    }
    session.is_broken |= status != UCS_OK;
    return status;
}

static ucs_status_t post(tw_board_t *board, int round, const tw_record_t *record, size_t longest)
{
    ucs_status_t status = UCS_OK;

    (void)longest;
    for (size_t at = 0; status == UCS_OK && at < record->length; at += PIECE_BYTES) {
        size_t length = ucs_min(PIECE_BYTES, record->length - at);
        char hex[2 * PIECE_BYTES + 1];

        for (size_t i = 0; i < length; i++) {
            snprintf(hex + 2 * i, sizeof(hex) - 2 * i, "%02x", record->bytes[at + i]);
        }
        status = ask(board->wait, "put_result",
                     "cmd=put kvsname=%s key=tagwire-%u-%d-%d-%zu value=%s%s\n", session.space,
                     session.launches, round, board->wait->launch->rank, at, hex,
                     at + length < record->length ? "+" : ".");
    }
    return status == UCS_OK ? ask(board->wait, "barrier_out", "cmd=barrier_in\n") : status;
}

static ucs_status_t fetch(tw_board_t *board, int round, int rank, tw_record_t *record)
{
    record->length = 0;
    for (;;) {
        ucs_status_t status =
            ask(board->wait, "get_result", "cmd=get kvsname=%s key=tagwire-%u-%d-%d-%zu\n",
                session.space, session.launches, round, rank, record->length);
        const char *hex = field("value");
        size_t length =
            ucs_min(strspn(hex, "0123456789abcdef") / 2, sizeof(record->bytes) - record->length);

        for (size_t i = 0; status == UCS_OK && i < length; i++, hex += 2) {
            record->bytes[record->length++] =
                (unsigned char)strtoul((char[]){hex[0], hex[1], '\0'}, NULL, 16);
        }
        if (status != UCS_OK || length == 0 || *hex != '+') {
            return status;
        }
    }
}

/* A Python module may have loaded MPICH for itself alone. */
static bool has_mpi_begun(void)
{
    static const char *const files[] = {NULL, "libmpi.so.12", "libmpich.so.12"};
    int has_begun = 0;

    for (size_t i = 0; !has_begun && i < UCS_ARRAY_LENGTH(files); i++) {
        void *library = dlopen(files[i], RTLD_LAZY | RTLD_NOLOAD);
        int (*ask_mpi)(int *) = library != NULL ? dlsym(library, "MPI_Initialized") : NULL;

        if (ask_mpi != NULL) {
            ask_mpi(&has_begun);
        }
        if (library != NULL) {
            dlclose(library);
        }
    }
    return has_begun;
}

/* MPI_Finalize closes the socket, whose number may then be used again. */
static bool is_usable(void)
{
    struct stat file;

    return session.owner == getpid() && !session.is_broken && fstat(session.fd, &file) == 0 &&
           file.st_ino == session.inode;
}

/* The launcher takes an exit without this for a crash. After it, no further group could start. */
static __attribute__((destructor)) void finalize(void)
{
    static const tw_group_options_t options = {.timeout = FINALIZE_SECONDS};
    tw_launch_t *launch = is_usable() && !has_mpi_begun() ? calloc(1, sizeof(*launch)) : NULL;

    if (launch != NULL) {
        tw_wait_t wait;

        launch->options = &options;
        wait = tw_wait_begin(launch);
        ask(&wait, "finalize_ack", "cmd=finalize\n");
        free(launch);
    }
}

static ucs_status_t begin_session(tw_wait_t *wait, int fd)
{
    ucs_status_t status = UCS_OK;
    struct stat file;

    session.owner = getpid();
    session.fd = fd;
    tw_pin_library();
    if (!has_mpi_begun()) {
        status = ask(wait, "response_to_init", "cmd=init pmi_version=1 pmi_subversion=1\n");
        /* Slurm sets this variable. Even a program that has no MPI yet may load one later. */
        if (status == UCS_OK && getenv("PMI_JOBID") != NULL) {
            status = tw_pmi_relay_start(fd, &wait->launch->reason);
        }
    }
    session.inode = fstat(fd, &file) == 0 ? file.st_ino : 0;
    if (status == UCS_OK) {
        status = ask(wait, "my_kvsname", "cmd=get_my_kvsname\n");
    }
    snprintf(session.space, sizeof(session.space), "%.*s", (int)strcspn(field("kvsname"), " "),
             field("kvsname"));
    return status;
}

ucs_status_t tw_launch_by_pmi(tw_wait_t *wait, int fd)
{
    ucs_status_t status = UCS_OK;

    ucs_process_lock(&session.lock);
    if (session.owner == 0) {
        status = begin_session(wait, fd);
        session.is_broken |= status != UCS_OK;
    } else if (!is_usable()) {
        status = tw_launch_fail(wait->launch, UCS_ERR_INVALID_PARAM,
                                "the PMI connection to the launcher is of no more use after a "
                                "start that has failed, after MPI_Finalize, or in a forked child");
    }
    if (status == UCS_OK) {
        session.launches++;
        status = tw_board_swap_cards(&(tw_board_t){wait, post, fetch, false});
    }
    ucs_process_unlock(&session.lock);
    return status;
}
