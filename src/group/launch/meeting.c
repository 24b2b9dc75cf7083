#include <group/launch/meeting.h>

#include <group/launch/desk.h>
#include <math.h>
#include <stdlib.h>
#include <ucs/sys/lock.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/thread.h>

/* How long a launch that has its own answer waits for the others' at least. */
#define GRACE_SECONDS 1.0
#define LINGER_SECONDS 600.0 /* if the options have no time-out */
#define LONGEST_SLEEP_SECONDS 3600.0

typedef enum {
    SERVING,
    LINGERING, /* it has failed and told its guests, and stays to tell latecomers */
    ENDED      /* its thread has only to be joined */
} phase_t;

typedef struct meeting {
    struct meeting *next;
    tw_desk_t desk;
    uint64_t number;
    double linger_seconds;
    pid_t owner; /* a forked child has the list, but not the threads */
    pthread_t thread;
    bool must_stop; /* this and the phase are under the lock */
    phase_t phase;
} meeting_t;

static ucs_process_lock_t lock;
static meeting_t *meetings;

/*
 * An id's maker often forks the ranks while the first of them are being served. A child that was
 * forked in the middle of that work could inherit a lock of OpenSSL's, held for ever. So meetings
 * work with this held for reading, and a fork waits for it. The wait has a limit, since the work
 * may itself need something that the forking thread holds.
 */
static pthread_rwlock_t work_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Thread_local bool has_halted_work;

static void before_fork(void)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    has_halted_work = pthread_rwlock_timedwrlock(&work_lock, &deadline) == 0;
}

static void after_fork_in_parent(void)
{
    if (has_halted_work) {
        pthread_rwlock_unlock(&work_lock);
    }
}

static void after_fork_in_child(void)
{
    after_fork_in_parent();
    work_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

static void prepare_process(void)
{
    tw_pin_library();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static bool make_progress(tw_desk_t *desk)
{
    unsigned work;

    pthread_rwlock_rdlock(&work_lock);
    work = ucp_worker_progress(desk->station.worker);
    pthread_rwlock_unlock(&work_lock);
    return work > 0;
}

static bool set_phase(meeting_t *meeting, phase_t phase)
{
    bool must_stop;

    ucs_process_lock(&lock);
    meeting->phase = phase;
    must_stop = meeting->must_stop;
    ucs_process_unlock(&lock);
    return must_stop;
}

static void *serve(void *arg)
{
    meeting_t *meeting = arg;
    tw_desk_t *desk = &meeting->desk;
    double end = INFINITY;
    phase_t phase = SERVING;

    while (!set_phase(meeting, phase)) {
        bool is_idle = !make_progress(desk);
        double left;

        if (phase == SERVING && desk->roll.status != UCS_INPROGRESS && desk->leaving == 0) {
            phase = LINGERING;
            end = ucs_now() + meeting->linger_seconds;
            is_idle = false;
        }
        left = ucs_earlier(end - ucs_now(), LONGEST_SLEEP_SECONDS);
        /* After a mismatch nobody knows how many are still to come. */
        if (phase == LINGERING && desk->leaving == 0 &&
            (desk->roll.status == UCS_OK || left <= 0 ||
             (desk->roll.status != TW_ERR_MISMATCH && desk->arrived == desk->roll.size))) {
            break;
        }
        if (is_idle && ucp_worker_arm(desk->station.worker) == UCS_OK) {
            poll(&(struct pollfd){desk->station.fd, POLLIN, 0}, 1,
                 left > 0 ? 1 + (int)(1e3 * left) : -1);
        }
    }
    ucs_process_lock(&lock);
    meeting->must_stop = true; /* so that nobody signals the worker any more */
    ucs_process_unlock(&lock);
    pthread_rwlock_rdlock(&work_lock);
    tw_desk_close(desk);
    pthread_rwlock_unlock(&work_lock);
    set_phase(meeting, ENDED);
    return NULL;
}

/* Joins the meetings that have ended, and first stops those with that number, or with any. */
static void reap(uint64_t number, bool stops_all)
{
    meeting_t *taken = NULL;

    ucs_process_lock(&lock);
    for (meeting_t **link = &meetings, *meeting; (meeting = *link) != NULL;) {
        if (meeting->owner != getpid() ||
            !(stops_all || meeting->number == number || meeting->phase == ENDED)) {
            link = &meeting->next;
            continue;
        }
        if (!meeting->must_stop) {
            meeting->must_stop = true;
            ucp_worker_signal(meeting->desk.station.worker);
        }
        *link = meeting->next;
        meeting->next = taken;
        taken = meeting;
    }
    ucs_process_unlock(&lock);
    while (taken != NULL) {
        meeting_t *next = taken->next;

        pthread_join(taken->thread, NULL);
        free(taken);
        taken = next;
    }
}

/* At an exit, so that guests are told, and no thread works on while libraries are torn down. */
static __attribute__((destructor)) void stop_all(void)
{
    reap(0, true);
}

void tw_meeting_stop(uint64_t number)
{
    reap(number, false);
}

static bool is_serving(uint64_t number)
{
    bool is_found = false;

    ucs_process_lock(&lock);
    for (const meeting_t *meeting = meetings; meeting != NULL; meeting = meeting->next) {
        is_found |=
            meeting->number == number && meeting->owner == getpid() && meeting->phase == SERVING;
    }
    ucs_process_unlock(&lock);
    return is_found;
}

void tw_meeting_await(uint64_t number, const tw_wait_t *wait)
{
    ucs_reason_t reason = wait->launch->reason; /* the launch's outcome stands */
    tw_wait_t longer = *wait;
    double since = ucs_now();

    longer.deadline = ucs_later(wait->deadline, since + GRACE_SECONDS);
    while (is_serving(number) && tw_wait_to_retry(&longer, since, "answers") == UCS_OK) {
    }
    wait->launch->reason = reason;
    reap(0, false);
}

ucs_status_t tw_meeting_start(const tw_group_options_t *options, ucs_sockaddr_t *address,
                              tw_invitation_t *invitation, ucs_reason_t *reason)
{
    static pthread_once_t prepared = PTHREAD_ONCE_INIT;
    meeting_t *meeting = calloc(1, sizeof(*meeting));
    ucs_status_t status;

    reap(0, false);
    if (meeting == NULL) {
        return ucs_fail_memory(reason);
    }
    status = tw_desk_open(&meeting->desk, options->config, address, reason);
    pthread_once(&prepared, prepare_process);
    *invitation = meeting->desk.invitation;
    meeting->number = invitation->meeting;
    meeting->linger_seconds = options->timeout > 0 ? options->timeout : LINGER_SECONDS;
    meeting->owner = getpid();
    if (status == UCS_OK && !ucs_thread_start(&meeting->thread, "tw-meeting", serve, meeting)) {
        status = ucs_fail_errno(reason, "starting the meeting point's thread");
    }
    if (status != UCS_OK) {
        tw_desk_close(&meeting->desk);
        free(meeting);
        return status;
    }
    ucs_process_lock(&lock);
    meeting->next = meetings;
    meetings = meeting;
    ucs_process_unlock(&lock);
    return UCS_OK;
}
