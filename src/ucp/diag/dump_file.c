/* Dumps that go to a file. */
#include <ucp/diag/dump.h>

#include <sys/stat.h>
#include <ucp/api/ucpx.h>
#include <ucs/debug/file.h>

static const ucs_setting_t dump_file = {
    .name = "DUMP_FILE",
    .default_text = "ucx-dump-%h-%p.json",
    .syntax = &ucs_syntax_text,
    .help = "Where dumps go, for ucx_doctor to read. %h is the host and %p the process id. Each "
            "dump replaces the last.",
};

ucs_setting_group_t ucp_dump_settings = {&dump_file, NULL};

const char *ucp_dump_file_name(ucp_worker_h worker)
{
    return ucs_config_get(&worker->context->config, &dump_file).text;
}

ucs_status_t ucp_dump_save(const char *pattern, ucs_log_level_t level, const char *cause,
                           ucp_dump_fill_t fill, void *source)
{
    ucs_reason_t reason;
    ucs_file_t file;
    ucs_status_t status = ucs_file_draft(&file, pattern, S_IRUSR | S_IWUSR, &reason);

    if (status == UCS_OK) {
        ucp_dump_print(file.stream, cause, fill, source);
        status = ucs_file_publish(&file, &reason);
    }
    if (status != UCS_OK) {
        return ucs_refuse(status, "cannot write a dump: %s", reason.text);
    }
    ucs_log(level, "wrote a dump; to read it, run: ucx_doctor %s", file.path);
    return UCS_OK;
}

ucs_status_t ucpx_worker_dump(ucp_worker_h worker, const char *path)
{
    ucs_status_t status;

    ucp_worker_enter(worker);
    status = ucp_dump_save(path != NULL ? path : ucp_dump_file_name(worker), UCS_LOG_LEVEL_INFO,
                           "asked", ucp_dump_worker, worker);
    ucp_worker_leave(worker);
    return status;
}
