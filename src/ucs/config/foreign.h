/* The names of OpenUCX's settings that have no effect here. */
#ifndef UCS_CONFIG_FOREIGN_H
#define UCS_CONFIG_FOREIGN_H

#include <ucs/config/config.h>

/* For a name without its prefix, which the config lacks. False for a near miss of one that it has.
 */
bool ucs_config_is_foreign(const ucs_config_t *config, const char *name);

#endif
