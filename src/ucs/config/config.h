/*
 * The settings registry. A module declares its settings beside the code that uses them, and lists
 * them in a group. A config holds a value for each setting of its groups, as typed and as parsed.
 */
#ifndef UCS_CONFIG_CONFIG_H
#define UCS_CONFIG_CONFIG_H

#include <stdio.h>
#include <ucs/config/syntax.h>
#include <ucs/config/types.h>
#include <ucs/type/status.h>

#define UCS_CONFIG_PREFIX "UCX_"

typedef struct {
    const char *name; /* without the prefix */
    const char *default_text;
    const ucs_syntax_t *syntax;
    const char *help;
    const char *const *aliases; /* other spellings of the name, ended by NULL; or NULL */
    bool refuses_empty; /* a script's unset variable must not bring back an unsafe default */
    /* OpenUCX has it too, and would start with auto or a number out of range, so we must. */
    bool is_shared;
    bool is_stock_tuning; /* OpenUCX's own ucx.conf sets it for some machines */
} ucs_setting_t;

/* An array that ends with NULL. */
typedef const ucs_setting_t *const ucs_setting_group_t[];

typedef struct {
    const ucs_setting_t *setting;
    char *text;
    ucs_value_t value;
    bool is_given; /* by the user, though it may equal the default */
} ucs_config_entry_t;

/* A zeroed config is empty. After a failure it still needs its cleanup. */
typedef struct {
    ucs_config_entry_t *entries;
    size_t count;
} ucs_config_t;

/* Adds each setting that it lacks, with its default. */
ucs_status_t ucs_config_add(ucs_config_t *config, ucs_setting_group_t group);
ucs_status_t ucs_config_copy(ucs_config_t *copy, const ucs_config_t *config);
void ucs_config_cleanup(ucs_config_t *config);

/*
 * An empty text restores the default. A bad one is logged, with `origin` to say where it stood.
 * An unknown name gives UCS_ERR_NO_ELEM, and is the caller's to report.
 */
ucs_status_t ucs_config_set(ucs_config_t *config, const char *name, const char *text,
                            const char *origin);

/* The setting must be in the config. A text value lives as long as the entry is unchanged. */
const ucs_config_entry_t *ucs_config_entry(const ucs_config_t *config,
                                           const ucs_setting_t *setting);

static inline ucs_value_t ucs_config_get(const ucs_config_t *config, const ucs_setting_t *setting)
{
    return ucs_config_entry(config, setting)->value;
}

/* By its name or an alias; NULL if there is none. */
ucs_config_entry_t *ucs_config_find(const ucs_config_t *config, const char *name);

/* The setting that an unknown name most likely meant, or NULL. */
const char *ucs_config_suggest(const ucs_config_t *config, const char *name);

/* Prints a valid ucx.conf: of every setting, or of those whose name contains `filter`. */
void ucs_config_print(const ucs_config_t *config, FILE *stream, const char *title, unsigned flags,
                      const char *filter);

/* For the fuzzer and tests: takes the values of one ucx.conf, and puts none into effect. */
ucs_status_t ucs_config_read_file(ucs_config_t *config, const char *path);

/*
 * Applies the ucx.conf files, `filename` and the environment, weakest first; then sets up the log
 * and warns of unknown names. The config must hold ucs_process_settings.
 */
ucs_status_t ucs_config_load(ucs_config_t *config, const char *env_prefix, const char *filename);

/* The settings that hold for the whole process, and the call that puts the log's into effect. */
extern ucs_setting_group_t ucs_process_settings;
ucs_status_t ucs_config_apply_to_log(const ucs_config_t *config);

#endif
