/* The public calls on settings, and the list of every module that has some. */
#include <ucp/engine/engine.h>

#include <stdlib.h>
#include <ucp/core/limits.h>
#include <ucp/engine/select.h>
#include <ucs/config/foreign.h>
#include <ucs/memory/rcache.h>
#include <uct/gpu.h>

static ucs_status_t add_every_setting(ucs_config_t *config)
{
    const ucs_setting_t *const *groups[] = {
        ucs_process_settings, uct_settings,          ucp_select_settings,   ucp_budget_settings,
        ucp_limit_settings,   ucp_close_settings,    ucp_wakeup_settings,   ucs_rcache_settings,
        uct_gpu_settings,     ucp_recorder_settings, ucp_watchdog_settings, ucp_dump_settings,
        ucp_monitor_settings, ucp_nvtx_settings,     ucp_group_settings,    ucp_cost_settings()};
    ucs_status_t status = UCS_OK;

    for (size_t i = 0; status == UCS_OK && i < UCS_ARRAY_LENGTH(groups); i++) {
        status = ucs_config_add(config, groups[i]);
    }
    for (size_t i = 0; status == UCS_OK && uct_transports[i] != NULL; i++) {
        if (uct_transports[i]->settings != NULL) {
            status = ucs_config_add(config, uct_transports[i]->settings);
        }
    }
    return status;
}

ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p)
{
    ucp_config_t *config = calloc(1, sizeof(*config));
    ucs_status_t status;

    if (config == NULL) {
        return ucs_refuse_memory("read the settings");
    }
    status = add_every_setting(&config->values);
    if (status == UCS_OK) {
        status = ucs_config_load(&config->values, env_prefix, filename);
    }
    if (status != UCS_OK) {
        ucp_config_release(config);
        return status;
    }
    *config_p = config;
    return UCS_OK;
}

ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value)
{
    const char *meant;
    ucs_status_t status;

    if (name == NULL || value == NULL) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "ucp_config_modify needs a name and a value");
    }
    status = ucs_config_set(&config->values, name, value, "ucp_config_modify");
    if (status != UCS_ERR_NO_ELEM) {
        return status;
    }
    if (ucs_config_is_foreign(&config->values, name)) {
        ucs_diag("ucp_config_modify: OpenUCX's setting %s has no effect here", name);
        return UCS_OK;
    }
    meant = ucs_config_suggest(&config->values, name);
    if (meant != NULL) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "there is no setting '%s'; did you mean %s?", name,
                          meant);
    }
    return ucs_refuse(UCS_ERR_INVALID_PARAM, "there is no setting '%s'; ucx_info -f lists them",
                      name);
}

void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t print_flags)
{
    ucs_config_print(&config->values, stream, title, print_flags, NULL);
}

void ucp_config_release(ucp_config_t *config)
{
    if (config != NULL) {
        ucs_config_cleanup(&config->values);
        free(config);
    }
}
