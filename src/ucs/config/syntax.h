/* The syntaxes of setting values. None depends on the locale or on letter case. */
#ifndef UCS_CONFIG_SYNTAX_H
#define UCS_CONFIG_SYNTAX_H

#include <ucs/sys/ascii.h>

#define UCS_SIZE_INF SIZE_MAX
#define UCS_SIZE_AUTO (SIZE_MAX - 1)
#define UCS_TIME_AUTO (-1.0)

typedef enum { UCS_CHOICE_NO, UCS_CHOICE_YES, UCS_CHOICE_TRY } ucs_choice_t;

typedef union {
    size_t size; /* or a number */
    size_t pair[2];
    double seconds; /* INFINITY for "inf" */
    double share;   /* from 0 to 1 */
    unsigned keyword;
    bool enabled;
    ucs_choice_t choice;
    const char *text; /* of free text and of lists */
} ucs_value_t;

typedef struct ucs_syntax {
    const char *description;
    bool (*parse)(const struct ucs_syntax *syntax, const char *text, ucs_value_t *value);
    const char *const *keywords; /* ended by NULL; for a list, NULL allows any name */
    size_t lowest;
    size_t highest;
    bool clamps; /* a number out of range gives the nearest in it, and -1 the highest */
} ucs_syntax_t;

extern const ucs_syntax_t ucs_syntax_switch;
extern const ucs_syntax_t ucs_syntax_try;
extern const ucs_syntax_t ucs_syntax_threshold;
extern const ucs_syntax_t ucs_syntax_share;
extern const ucs_syntax_t ucs_syntax_time;
extern const ucs_syntax_t ucs_syntax_time_limit; /* reads 0 as INFINITY */
extern const ucs_syntax_t ucs_syntax_time_or_auto;
extern const ucs_syntax_t ucs_syntax_text;
extern const ucs_syntax_t ucs_syntax_names;

/* For syntaxes with their own limits or keywords. A size or number takes a listed "auto". */
bool ucs_parse_number(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value);
bool ucs_parse_size(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value);
bool ucs_parse_keyword(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value);
bool ucs_parse_list(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value);

/*
 * "8k", or "first:8k,second:1m", into a pair that holds the defaults. Of the scopes, ended by NULL,
 * those after the first two are accepted and ignored.
 */
bool ucs_parse_size_pair(const ucs_syntax_t *syntax, const char *const *scopes, const char *text,
                         ucs_value_t *value);

/* The index of `text`, in any letter case; -1 if it is not there. `keywords` may be NULL. */
int ucs_find_keyword(const char *const *keywords, const char *text);

extern const char *const ucs_keywords_auto[];

/* Cuts spaces, and then a pair of quotes, from both ends. Works in place. */
char *ucs_trim(char *text);

/* Whether one pair of quotes holds all of the text. */
bool ucs_is_quoted(const char *text);

/* Walks a comma-separated list: `for (ucs_items_t items = {list}; ucs_items_next(&items);)`. */
typedef struct {
    const char *rest;
    char *item;    /* trimmed, and without its ^ */
    bool excluded; /* this item or an earlier one began with ^ */
    bool too_long;
    char buffer[128];
} ucs_items_t;

bool ucs_items_next(ucs_items_t *items);

#endif
