/* Dumps, in the format of docs/dump-format.md, and the socket on which ucx_doctor asks for one. */
#ifndef UCP_DIAG_DUMP_H
#define UCP_DIAG_DUMP_H

#include <ucp/core/worker.h>
#include <ucs/debug/json.h>

enum { UCP_DUMP_LONGEST_LIST = 10000 };

/* An item's age differs from dump to dump. Its "since" does not, so it can be recognised. */
static inline void ucp_dump_age(ucs_json_t *json, ucp_worker_h worker, double since)
{
    ucs_json_seconds(json, "age", worker->diag.now - since);
    ucs_json_seconds(json, "since", since);
}

/* Adds workers to a dump, each by ucp_dump_worker. */
typedef void (*ucp_dump_fill_t)(ucs_json_t *json, void *source);

/* `worker` is a ucp_worker_h. The caller holds its lock, and its owner's. */
void ucp_dump_worker(ucs_json_t *json, void *worker);
/* Without those locks, the dump shows only that the worker is busy. */
void ucp_dump_worker_as_held(ucs_json_t *json, ucp_worker_h worker, bool is_held);
void ucp_dump_print(FILE *stream, const char *cause, ucp_dump_fill_t fill, void *source);

/* dump_file.c */

const char *ucp_dump_file_name(ucp_worker_h worker);

/* Logs where it went at this level, or why it failed. */
ucs_status_t ucp_dump_save(const char *pattern, ucs_log_level_t level, const char *cause,
                           ucp_dump_fill_t fill, void *source);

/* dump_server.c */

/* A worker that cannot listen goes on without. */
void ucp_dump_server_listen(ucp_worker_h worker);

/* Adds the members "unaccepted", "unfetched" and "unhandled" to a worker's dump. */
void ucp_unserved_print(ucs_json_t *json, ucp_worker_h worker);

#endif
