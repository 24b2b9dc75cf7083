/* The settings registry: storing, finding and printing values. */
#include <ucs/config/config.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/debug/log.h>

enum {
    LONGEST_VALUE = 4096,
    LONGEST_NAME = 64,
    HELP_COLUMNS = 78,
    NEAR_MISS_EDITS = 2,
};

static bool has_control_character(const char *text)
{
    for (; *text != '\0'; text++) {
        if (((unsigned char)*text < ' ' && *text != '\t') || *text == '\x7f') {
            return true;
        }
    }
    return false;
}

/* `origin` is NULL for a text that has been parsed before, and so has had its warning. */
static bool parse(const ucs_setting_t *setting, const char *text, const char *origin,
                  ucs_value_t *value)
{
    ucs_syntax_t syntax = *setting->syntax;

    if (syntax.parse(&syntax, text, value)) {
        return true;
    }
    if (!setting->is_shared) {
        return false;
    }
    if (ucs_is_word(text, "auto")) {
        return syntax.parse(&syntax, setting->default_text, value);
    }
    syntax.clamps = true;
    if (!syntax.parse(&syntax, text, value)) {
        return false;
    }
    if (origin != NULL) {
        ucs_warn(UCS_CONFIG_PREFIX "%s=%s (%s) is out of range, so the nearest is taken that is %s",
                 setting->name, text, origin, syntax.description);
    }
    return true;
}

/* Takes the text exactly as it is. */
static ucs_status_t store(ucs_config_entry_t *entry, const char *exact, const char *origin)
{
    const ucs_setting_t *setting = entry->setting;
    char *text = strdup(exact);
    ucs_value_t value;

    if (text == NULL) {
        return ucs_refuse_memory("store a setting");
    }
    if (has_control_character(text) || !parse(setting, text, origin, &value)) {
        free(text);
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "bad value '%s' for " UCS_CONFIG_PREFIX "%s (%s): expected %s", exact,
                          setting->name, origin != NULL ? origin : "default",
                          setting->syntax->description);
    }
    free(entry->text);
    entry->text = text;
    entry->value = value;
    return UCS_OK;
}

/* The limit is on the value itself, so that one that is printed in quotes can be read again. */
static ucs_status_t assign(ucs_config_entry_t *entry, const char *given, const char *origin)
{
    char *copy = strdup(given);
    const char *trimmed;
    ucs_status_t status;

    if (copy == NULL) {
        return ucs_refuse_memory("store a setting");
    }
    trimmed = ucs_trim(copy);
    if (strlen(trimmed) > LONGEST_VALUE) {
        status = ucs_refuse(UCS_ERR_INVALID_PARAM,
                            UCS_CONFIG_PREFIX "%s (%s): the value is longer than %d bytes",
                            entry->setting->name, origin, LONGEST_VALUE);
    } else if (*trimmed == '\0' && entry->setting->refuses_empty) {
        status = ucs_refuse(UCS_ERR_INVALID_PARAM,
                            UCS_CONFIG_PREFIX "%s (%s) is empty; give a value, or say %s",
                            entry->setting->name, origin, entry->setting->default_text);
    } else {
        status = store(entry, *trimmed != '\0' ? trimmed : entry->setting->default_text, origin);
    }
    if (status == UCS_OK) {
        entry->is_given = *trimmed != '\0';
    }
    free(copy);
    return status;
}

static ucs_status_t add_entry(ucs_config_t *config, const ucs_setting_t *setting, const char *text)
{
    ucs_config_entry_t *entries =
        reallocarray(config->entries, config->count + 1, sizeof(*entries));

    if (entries == NULL) {
        return ucs_refuse_memory("store a setting");
    }
    config->entries = entries;
    entries[config->count] = (ucs_config_entry_t){.setting = setting};
    return store(&entries[config->count++], text, NULL);
}

ucs_status_t ucs_config_add(ucs_config_t *config, ucs_setting_group_t group)
{
    ucs_status_t status = UCS_OK;

    for (size_t i = 0; status == UCS_OK && group[i] != NULL; i++) {
        bool is_known = false;

        for (size_t j = 0; j < config->count; j++) {
            is_known |= config->entries[j].setting == group[i];
        }
        status = is_known ? UCS_OK : add_entry(config, group[i], group[i]->default_text);
    }
    return status;
}

ucs_status_t ucs_config_copy(ucs_config_t *copy, const ucs_config_t *config)
{
    ucs_status_t status = UCS_OK;

    for (size_t i = 0; status == UCS_OK && i < config->count; i++) {
        status = add_entry(copy, config->entries[i].setting, config->entries[i].text);
        if (status == UCS_OK) {
            copy->entries[copy->count - 1].is_given = config->entries[i].is_given;
        }
    }
    return status;
}

void ucs_config_cleanup(ucs_config_t *config)
{
    for (size_t i = 0; i < config->count; i++) {
        free(config->entries[i].text);
    }
    free(config->entries);
    *config = (ucs_config_t){0};
}

ucs_config_entry_t *ucs_config_find(const ucs_config_t *config, const char *name)
{
    for (size_t i = 0; i < config->count; i++) {
        const ucs_setting_t *setting = config->entries[i].setting;

        if (ucs_is_word(name, setting->name) || ucs_find_keyword(setting->aliases, name) >= 0) {
            return &config->entries[i];
        }
    }
    return NULL;
}

ucs_status_t ucs_config_set(ucs_config_t *config, const char *name, const char *text,
                            const char *origin)
{
    ucs_config_entry_t *entry = ucs_config_find(config, name);

    return entry != NULL ? assign(entry, text, origin) : UCS_ERR_NO_ELEM;
}

const ucs_config_entry_t *ucs_config_entry(const ucs_config_t *config, const ucs_setting_t *setting)
{
    const ucs_config_entry_t *entry = config->entries;

    while (entry->setting != setting) {
        entry++;
    }
    return entry;
}

/* Levenshtein distance, ignoring case. `known` is in capitals and shorter than LONGEST_NAME. */
static size_t edit_distance(const char *typed, const char *known)
{
    size_t length = strlen(known);
    size_t row[LONGEST_NAME] = {0};

    for (size_t j = 0; j <= length; j++) {
        row[j] = j;
    }
    for (; *typed != '\0'; typed++) {
        size_t diagonal = row[0]++;

        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (ucs_ascii_upper(*typed) != known[j - 1]);

            diagonal = row[j];
            row[j] = ucs_min(replaced, ucs_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

/* As RNDV_THRESHOLD does for RNDV_THRESH. */
static bool lengthens_last_word(const char *typed, const char *known)
{
    const char *rest = ucs_after_prefix(typed, known);

    return rest != NULL && strchr(rest, '_') == NULL;
}

const char *ucs_config_suggest(const ucs_config_t *config, const char *name)
{
    size_t fewest = NEAR_MISS_EDITS + 1;
    const char *nearest = NULL;

    if (ucs_after_prefix(name, UCS_CONFIG_PREFIX) != NULL) {
        name += strlen(UCS_CONFIG_PREFIX);
    }
    for (size_t i = 0; i < config->count; i++) {
        size_t edits = edit_distance(name, config->entries[i].setting->name);

        if (lengthens_last_word(name, config->entries[i].setting->name)) {
            edits = ucs_min(edits, NEAR_MISS_EDITS);
        }
        if (edits < fewest) {
            fewest = edits;
            nearest = config->entries[i].setting->name;
        }
    }
    return nearest;
}

static void print_comment(FILE *stream, const char *text)
{
    while (*text != '\0') {
        size_t length = strcspn(text, "\r\n");

        if (length > HELP_COLUMNS) {
            const char *space = memrchr(text, ' ', HELP_COLUMNS + 1);

            length = space != NULL ? (size_t)(space - text) : length;
        }
        fprintf(stream, "# %.*s\n", (int)length, text);
        text += length + (text[length] != '\0');
    }
}

/* What must go round a value for it to be read back as it is. NULL if nothing would do. */
static const char *quote_for(const char *text)
{
    if (strpbrk(text, "#;") == NULL && !ucs_is_quoted(text)) {
        return "";
    }
    if (strchr(text, '"') == NULL) {
        return "\"";
    }
    return strchr(text, '\'') == NULL ? "'" : NULL;
}

static void print_entry(const ucs_config_entry_t *entry, FILE *stream, unsigned flags)
{
    const ucs_setting_t *setting = entry->setting;
    bool commented = (flags & UCS_CONFIG_PRINT_COMMENT_DEFAULT) && !entry->is_given;
    const char *quote = quote_for(entry->text);

    if (flags & UCS_CONFIG_PRINT_DOC) {
        fputs("#\n", stream);
        print_comment(stream, setting->help);
        fprintf(stream, "#\n# syntax:    %s\n#\n", setting->syntax->description);
    }
    if (quote == NULL) {
        fputs("# No quotes can hold this value, so give it in the environment:\n", stream);
        commented = true;
        quote = "";
    }
    fprintf(stream, "%s" UCS_CONFIG_PREFIX "%s=%s%s%s\n", commented ? "# " : "", setting->name,
            quote, entry->text, quote);
    for (const char *const *alias = setting->aliases;
         (flags & UCS_CONFIG_PRINT_HIDDEN) && alias != NULL && *alias != NULL; alias++) {
        fprintf(stream, "# " UCS_CONFIG_PREFIX "%s=%s%s%s\n", *alias, quote, entry->text, quote);
    }
    if (flags & UCS_CONFIG_PRINT_DOC) {
        fputc('\n', stream);
    }
}

static bool contains(const char *text, const char *part)
{
    while (*text != '\0' && ucs_after_prefix(text, part) == NULL) {
        text++;
    }
    return ucs_after_prefix(text, part) != NULL;
}

void ucs_config_print(const ucs_config_t *config, FILE *stream, const char *title, unsigned flags,
                      const char *filter)
{
    if ((flags & UCS_CONFIG_PRINT_HEADER) && title != NULL) {
        fputs("#\n", stream);
        print_comment(stream, title);
        fputs("#\n\n", stream);
    }
    for (size_t i = 0; (flags & UCS_CONFIG_PRINT_CONFIG) && i < config->count; i++) {
        char name[sizeof(UCS_CONFIG_PREFIX) + LONGEST_NAME];

        snprintf(name, sizeof(name), UCS_CONFIG_PREFIX "%s", config->entries[i].setting->name);
        if (filter == NULL || contains(name, filter)) {
            print_entry(&config->entries[i], stream, flags);
        }
    }
}
