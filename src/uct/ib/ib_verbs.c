#include <uct/ib/ib_verbs.h>

#include <stdio.h>
#include <sys/resource.h>

#define SYMBOL(name) UCS_LIBRARY_SYMBOL(verbs, name)

ib_verbs_t verbs;

ucs_status_t ib_verbs_load(ucs_reason_t *reason)
{
    static const ucs_symbol_t symbols[] = {IB_VERBS(SYMBOL){0}};
    static ucs_library_t library = {"libibverbs.so.1", .symbols = symbols};

    return ucs_library_load(&library, reason);
}

ucs_status_t ib_fail_errno(ucs_reason_t *reason, const char *device, const char *action)
{
    struct rlimit lockable;
    char text[128];
    int error = errno;

    snprintf(text, sizeof(text), "%s: %s", device, action);
    if ((error == ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &lockable) == 0 &&
        lockable.rlim_cur != RLIM_INFINITY) {
        return ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT,
                        "%s: cannot lock more memory; raise ulimit -l, which is %zu KiB", text,
                        (size_t)lockable.rlim_cur / UCS_KIB);
    }
    errno = error;
    return ucs_fail_errno(reason, text);
}

bool ib_qp_change(struct ibv_qp *qp, struct ibv_qp_attr attr, int mask)
{
    errno = verbs.ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask);
    /* On RoCE a path waits for its neighbour, whom the kernel asks again only after a second. */
    if (errno == ETIMEDOUT && (mask & IBV_QP_AV)) {
        errno = verbs.ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask);
    }
    return errno == 0;
}

bool ib_qp_enter(struct ibv_qp *qp, enum ibv_qp_state state)
{
    return ib_qp_change(qp, (struct ibv_qp_attr){.qp_state = state}, 0);
}
