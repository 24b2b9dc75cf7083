/* Where settings come from: ucx.conf files and the environment. */
#include <ucs/config/config.h>

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <ucs/config/trust.h>
#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

#define FILE_NAME "ucx.conf"
#define FOLDER_VARIABLE "UCX_CONFIG_DIR"
#define UTF8_BOM "\xef\xbb\xbf"
#define LARGEST_FILE UCS_MIB

static const ucs_syntax_t level_syntax = {
    .description = "fatal, error, warn, diag, info, debug or trace",
    .parse = ucs_parse_keyword,
    .keywords = ucs_log_level_names,
};

static const ucs_setting_t log_level = {
    .name = "LOG_LEVEL",
    .default_text = "warn",
    .syntax = &level_syntax,
    .help = "The most talkative kind of line to log. diag adds why a faster path was passed over, "
            "info each connection, debug each step of set-up and close, and trace each "
            "rendezvous.",
};

static const ucs_setting_t log_file = {
    .name = "LOG_FILE",
    .default_text = "stderr",
    .syntax = &ucs_syntax_text,
    .help = "Where the log goes: stderr, stdout, or a file to append to. In its name, %h stands "
            "for the host and %p for the process id.",
};

static const ucs_setting_t warn_unused = {
    .name = "WARN_UNUSED_ENV_VARS",
    .default_text = "y",
    .syntax = &ucs_syntax_switch,
    .help = "Warn, once, of UCX_ names in the environment or in ucx.conf that are not settings.",
};

ucs_setting_group_t ucs_process_settings = {&log_level, &log_file, &warn_unused, NULL};

typedef struct {
    ucs_config_t *config;
    char unknown[3072]; /* the names, separated by commas; a longer list is cut */
    size_t unknown_count;
    ucs_reason_t doubts; /* kept until the log has its settings */
} loader_t;

ucs_status_t ucs_config_apply_to_log(const ucs_config_t *config)
{
    ucs_log_set_level((ucs_log_level_t)ucs_config_get(config, &log_level).keyword);
    return ucs_log_set_file(ucs_config_get(config, &log_file).text);
}

static void note_unknown(loader_t *loader, const char *name, const char *origin)
{
    const char *meant = ucs_config_suggest(loader->config, name);
    size_t used = strlen(loader->unknown);

    snprintf(loader->unknown + used, sizeof(loader->unknown) - used, "%s%s%s%s%s%s%s",
             loader->unknown_count++ > 0 ? ", " : "", name, origin != NULL ? " in " : "",
             origin != NULL ? origin : "", meant != NULL ? " (did you mean " UCS_CONFIG_PREFIX : "",
             meant != NULL ? meant : "", meant != NULL ? "?)" : "");
}

/* The place of the next character, or of the first after the quoted text that begins here. */
static size_t step_over(const char *text, size_t at)
{
    const char *closing =
        text[at] == '"' || text[at] == '\'' ? strchr(text + at + 1, text[at]) : NULL;

    return (closing != NULL ? (size_t)(closing - text) : at) + 1;
}

/* A # or ; starts a comment at the start of a line or after a space, unless it is in quotes. */
static void cut_comment(char *line)
{
    for (size_t at = 0; line[at] != '\0'; at = step_over(line, at)) {
        if (strchr("#;", line[at]) != NULL && (at == 0 || isspace((unsigned char)line[at - 1]))) {
            line[at] = '\0';
            return;
        }
    }
}

typedef enum {
    OUTSIDE_SECTIONS,
    IN_SECTION,
    IN_MACHINE_SECTION, /* OpenUCX's files tune sections by "CPU model=..." and the like */
    IN_REPORTED_SECTION
} file_place_t;

static bool is_machine_condition(const char *name)
{
    return ucs_after_prefix(name, "CPU ") != NULL || ucs_after_prefix(name, "Product name") != NULL;
}

/* Whether the value hides another setting, as in a shell's `export UCX_A=1 UCX_B=2`. */
static bool has_second_assignment(const char *value)
{
    for (size_t at = 0; value[at] != '\0'; at = step_over(value, at)) {
        const char *name = isspace((unsigned char)value[at])
                               ? ucs_after_prefix(value + at + 1, UCS_CONFIG_PREFIX)
                               : NULL;

        if (name != NULL && name[strcspn(name, " \t=")] == '=') {
            return true;
        }
    }
    return false;
}

/* What OpenUCX's stock file sets for other machines has no effect here, or only a slight one. */
static bool reports_skipping(const loader_t *loader, const char *name, const char *origin)
{
    const char *setting = ucs_after_prefix(name, UCS_CONFIG_PREFIX);
    const ucs_config_entry_t *entry =
        setting != NULL ? ucs_config_find(loader->config, setting) : NULL;

    if (entry == NULL || entry->setting->is_stock_tuning) {
        return false;
    }
    ucs_warn("%s: ignoring this section, and so %s: conditions on the machine are not supported",
             origin, name);
    return true;
}

static ucs_status_t load_line(loader_t *loader, char *line, const char *origin, file_place_t *place)
{
    const char *name;
    const char *setting;
    ucs_status_t status;
    char *equals;

    cut_comment(line);
    line = ucs_trim(line);
    if (*line == '[') {
        *place = IN_SECTION;
    }
    if (*line == '\0' || *line == '[' || *place == IN_REPORTED_SECTION) {
        return UCS_OK;
    }
    equals = strchr(line, '=');
    if (equals == NULL) {
        return *place == IN_MACHINE_SECTION
                   ? UCS_OK
                   : ucs_refuse(UCS_ERR_INVALID_PARAM, "%s: expected UCX_NAME=value, found '%s'",
                                origin, line);
    }
    *equals = '\0';
    name = ucs_trim(ucs_after_prefix(line, "export ") != NULL ? line + strlen("export ") : line);
    if (*place == IN_SECTION && is_machine_condition(name)) {
        *place = IN_MACHINE_SECTION;
    }
    if (*place == IN_MACHINE_SECTION) {
        *place = reports_skipping(loader, name, origin) ? IN_REPORTED_SECTION : *place;
        return UCS_OK;
    }
    if (has_second_assignment(equals + 1)) {
        ucs_reason_add(&loader->doubts,
                       "%s: the value of %s seems to hold another setting; give each its own line",
                       origin, name);
    }
    setting = ucs_after_prefix(name, UCS_CONFIG_PREFIX);
    status = setting != NULL ? ucs_config_set(loader->config, setting, equals + 1, origin)
                             : UCS_ERR_NO_ELEM;
    if (status == UCS_ERR_NO_ELEM) {
        note_unknown(loader, name, origin);
        return UCS_OK;
    }
    return status;
}

static ucs_status_t load_text(loader_t *loader, char *text, const char *path)
{
    file_place_t place = OUTSIDE_SECTIONS;
    ucs_status_t status = UCS_OK;

    for (unsigned number = 1; status == UCS_OK && *text != '\0'; number++) {
        char origin[PATH_MAX + sizeof(":4294967295")];
        char *line = text + (ucs_after_prefix(text, UTF8_BOM) != NULL ? strlen(UTF8_BOM) : 0);
        char *end = line + strcspn(line, "\r\n");

        text = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        snprintf(origin, sizeof(origin), "%s:%u", path, number);
        status = load_line(loader, line, origin, &place);
    }
    return status;
}

/* To ignore such a file would be to send in the clear what its author meant to encrypt. */
static bool names_a_secret(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    char *text = calloc(1, LARGEST_FILE + 1);
    bool is_named = false;
    struct stat file;

    if (text != NULL && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) &&
        read(fd, text, LARGEST_FILE) > 0) {
        for (char *rest = text, *line; (line = strsep(&rest, "\r\n")) != NULL;) {
            cut_comment(line);
            is_named |=
                strcasestr(line, "SECRET_FILE") != NULL && strcasestr(line, "=none") == NULL;
        }
    }
    free(text);
    ucs_close(&fd);
    return is_named;
}

static ucs_status_t load_file(loader_t *loader, const char *path, bool is_named)
{
    ucs_reason_t doubt = {""};
    FILE *file = is_named ? fopen(path, "re") : ucs_open_trusted(path, &doubt);
    ucs_status_t status;
    size_t length;
    char *text;

    if (doubt.text[0] != '\0' && names_a_secret(path)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "%s sets UCX_SECRET_FILE, and cannot be trusted: %s", path, doubt.text);
    }
    if (doubt.text[0] != '\0') {
        ucs_reason_add(&loader->doubts, "ignoring %s: %s", path, doubt.text);
        return UCS_OK;
    }
    if (file == NULL) {
        ucs_reason_t reason;

        status = ucs_fail_errno(&reason, path);
        if (ucs_is_shortage(status)) {
            return ucs_refuse(status, "cannot read %s", reason.text);
        }
        if (errno != ENOENT && errno != ENOTDIR && access(path, F_OK) == 0) {
            ucs_warn("ignoring %s: %s", path, strerror(errno));
        }
        return UCS_OK;
    }
    text = malloc(LARGEST_FILE + 1);
    length = text != NULL ? fread(text, 1, LARGEST_FILE + 1, file) : 0;
    if (text == NULL) {
        status = ucs_refuse_memory("read the settings");
    } else if (ferror(file)) {
        status = ucs_refuse(UCS_ERR_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
    } else if (length > LARGEST_FILE) {
        status = ucs_refuse(UCS_ERR_INVALID_PARAM, "%s is over the limit of 1 MiB", path);
    } else if (memchr(text, '\0', length) != NULL) {
        status = ucs_refuse(UCS_ERR_INVALID_PARAM,
                            "%s has NUL bytes, as UTF-16 text does; save it as UTF-8", path);
    } else {
        text[length] = '\0';
        status = load_text(loader, text, path);
    }
    free(text);
    fclose(file);
    return status;
}

ucs_status_t ucs_config_read_file(ucs_config_t *config, const char *path)
{
    return load_file(&(loader_t){.config = config}, path, true);
}

static bool is_among(const char *folder, const char *const *others, size_t count)
{
    struct stat wanted;
    struct stat other;
    bool is_found = false;

    for (size_t i = 0; i < count && stat(folder, &wanted) == 0; i++) {
        is_found |= others[i] != NULL && stat(others[i], &other) == 0 &&
                    wanted.st_dev == other.st_dev && wanted.st_ino == other.st_ino;
    }
    return is_found;
}

/* A folder that is listed twice is read in its last place. The current one is often the home too.
 */
static ucs_status_t load_files(loader_t *loader, const char *filename)
{
    const char *named = secure_getenv(FOLDER_VARIABLE);
    const char *folders[] = {UCS_SYSTEM_CONFIG_DIR, secure_getenv("HOME"), named, "."};
    const size_t last = UCS_ARRAY_LENGTH(folders) - 1;
    ucs_status_t status = UCS_OK;
    struct stat folder;

    if (named != NULL && *named != '\0' &&
        (stat(named, &folder) != 0 || !S_ISDIR(folder.st_mode))) {
        ucs_reason_add(&loader->doubts, "ignoring " FOLDER_VARIABLE "=%s, which is not a folder",
                       named);
    }
    for (size_t i = 0; status == UCS_OK && i <= last; i++) {
        char path[PATH_MAX];

        if (folders[i] != NULL && *folders[i] != '\0' &&
            !is_among(folders[i], folders + i + 1, last - i)) {
            snprintf(path, sizeof(path), "%s/" FILE_NAME, folders[i]);
            status = load_file(loader, path, i < last || is_among(".", folders, last));
        }
    }
    return status == UCS_OK && filename != NULL ? load_file(loader, filename, true) : status;
}

/* Takes the variables that begin with `prefix`, except those that begin with `deferred`. */
static ucs_status_t load_environment(loader_t *loader, const char *prefix, const char *deferred)
{
    for (char **variable = environ; variable != NULL && *variable != NULL; variable++) {
        const char *equals = strchr(*variable, '=');
        ucs_status_t status;
        char name[128];

        if (equals == NULL || strncmp(*variable, prefix, strlen(prefix)) != 0) {
            continue;
        }
        snprintf(name, sizeof(name), "%.*s", (int)(equals - *variable), *variable);
        status = ucs_config_set(loader->config, name + strlen(prefix), equals + 1, "environment");
        if (status != UCS_OK && status != UCS_ERR_NO_ELEM) {
            return status;
        }
        if (status == UCS_ERR_NO_ELEM && strcmp(name, FOLDER_VARIABLE) != 0 &&
            (deferred == NULL || ucs_after_prefix(name, deferred) == NULL)) {
            note_unknown(loader, name, NULL);
        }
    }
    return UCS_OK;
}

static ucs_status_t load_environments(loader_t *loader, const char *env_prefix)
{
    char infixed[64];
    char prefixed[64];
    ucs_status_t status;

    if (env_prefix == NULL || *env_prefix == '\0') {
        return load_environment(loader, UCS_CONFIG_PREFIX, NULL);
    }
    snprintf(infixed, sizeof(infixed), UCS_CONFIG_PREFIX "%s_", env_prefix);
    snprintf(prefixed, sizeof(prefixed), "%s_" UCS_CONFIG_PREFIX, env_prefix);
    status = load_environment(loader, UCS_CONFIG_PREFIX, infixed);
    if (status == UCS_OK) {
        status = load_environment(loader, prefixed, NULL); /* as OpenUCX spells it */
    }
    return status == UCS_OK ? load_environment(loader, infixed, NULL) : status;
}

ucs_status_t ucs_config_load(ucs_config_t *config, const char *env_prefix, const char *filename)
{
    static _Atomic pid_t warned_in; /* process ids, so that a forked child warns too */
    static _Atomic pid_t doubted_in;
    loader_t loader = {.config = config};
    ucs_status_t status = load_files(&loader, filename);

    if (status == UCS_OK) {
        status = load_environments(&loader, env_prefix);
    }
    if (status == UCS_OK) {
        status = ucs_config_apply_to_log(config);
    }
    if (loader.doubts.text[0] != '\0' && atomic_exchange(&doubted_in, getpid()) != getpid()) {
        ucs_warn("%s", loader.doubts.text);
    }
    if (status == UCS_OK && loader.unknown_count > 0 &&
        ucs_config_get(config, &warn_unused).enabled &&
        atomic_exchange(&warned_in, getpid()) != getpid()) {
        ucs_warn("ignoring %zu unknown setting%s: %s. UCX_WARN_UNUSED_ENV_VARS=n silences this",
                 loader.unknown_count, loader.unknown_count == 1 ? "" : "s", loader.unknown);
    }
    return status;
}
