/* Each thread's last error. */
#ifndef GROUP_CORE_ERROR_H
#define GROUP_CORE_ERROR_H

#include <tagwire/group.h>
#include <ucs/type/reason.h>

/* Both return `status`. Unless the options ask for quiet they log too; they may be NULL. */
ucs_status_t tw_refuse(const tw_group_options_t *options, ucs_status_t status, const char *format,
                       ...) UCS_PRINTF(3);
ucs_status_t tw_report(const tw_group_options_t *options, const tw_error_t *error);

#define tw_refuse_argument(options, ...) tw_refuse(options, UCS_ERR_INVALID_PARAM, __VA_ARGS__)
#define tw_refuse_memory(options) tw_refuse(options, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY)

#endif
