/* The parsers of setting values. */
#include <ucs/config/syntax.h>

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Wide enough that the digits of a 64-bit number times a terabyte cannot overflow. */
__extension__ typedef unsigned __int128 wide_t;

typedef struct {
    uint64_t digits;
    uint64_t divisor;
    const char *unit; /* whatever follows the number */
} decimal_t;

const char *const ucs_keywords_auto[] = {"auto", NULL};

static char *trim_spaces(char *text)
{
    size_t length;

    while (isspace((unsigned char)*text)) {
        text++;
    }
    length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1])) {
        length--;
    }
    text[length] = '\0';
    return text;
}

bool ucs_is_quoted(const char *text)
{
    const char *closing = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;

    return closing != NULL && closing[1] == '\0';
}

char *ucs_trim(char *text)
{
    text = trim_spaces(text);
    if (!ucs_is_quoted(text)) {
        return text;
    }
    text[strlen(text) - 1] = '\0';
    return trim_spaces(text + 1);
}

bool ucs_items_next(ucs_items_t *items)
{
    while (*items->rest != '\0') {
        size_t length = strcspn(items->rest, ",");

        items->too_long |= length >= sizeof(items->buffer);
        snprintf(items->buffer, sizeof(items->buffer), "%.*s", (int)length, items->rest);
        items->rest += length + (items->rest[length] == ',');
        items->item = ucs_trim(items->buffer);
        if (*items->item == '^') {
            items->excluded = true;
            items->item = ucs_trim(items->item + 1);
        }
        if (*items->item != '\0') {
            return true;
        }
    }
    return false;
}

int ucs_find_keyword(const char *const *keywords, const char *text)
{
    for (int i = 0; keywords != NULL && keywords[i] != NULL; i++) {
        if (ucs_is_word(keywords[i], text)) {
            return i;
        }
    }
    return -1;
}

static bool parse_decimal(const char *text, decimal_t *number)
{
    bool in_fraction = false;
    bool has_digit = false;

    *number = (decimal_t){.divisor = 1};
    for (; isdigit((unsigned char)*text) || (*text == '.' && !in_fraction); text++) {
        if (*text == '.') {
            in_fraction = true;
        } else if (__builtin_mul_overflow(number->digits, 10, &number->digits) ||
                   __builtin_add_overflow(number->digits, *text - '0', &number->digits) ||
                   __builtin_mul_overflow(number->divisor, in_fraction ? 10 : 1,
                                          &number->divisor)) {
            return false;
        } else {
            has_digit = true;
        }
    }
    number->unit = text + strspn(text, " \t");
    return has_digit;
}

static bool is_infinite(const char *text)
{
    return ucs_is_word(text, "inf") || ucs_is_word(text, "infinity");
}

static bool is_endless(const ucs_syntax_t *syntax, const char *text)
{
    return is_infinite(text) || (syntax->clamps && strcmp(text, "-1") == 0);
}

static bool fit(const ucs_syntax_t *syntax, wide_t number, ucs_value_t *value)
{
    value->size =
        number > syntax->highest ? syntax->highest : ucs_max((size_t)number, syntax->lowest);
    return syntax->clamps || value->size == number;
}

bool ucs_parse_size(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    static const char *const units[] = {"",    "b", "byte", "k",   "kb", "kib", "m",   "mb",
                                        "mib", "g", "gb",   "gib", "t",  "tb",  "tib", NULL};
    enum { SPELLINGS = 3 };
    decimal_t number;
    wide_t bytes;
    int unit;

    if (ucs_find_keyword(syntax->keywords, text) >= 0) {
        value->size = UCS_SIZE_AUTO;
        return true;
    }
    if (is_endless(syntax, text)) {
        return fit(syntax, UCS_SIZE_INF, value);
    }
    unit = parse_decimal(text, &number) ? ucs_find_keyword(units, number.unit) : -1;
    if (unit < 0) {
        return false;
    }
    bytes = (((wide_t)number.digits << (10 * (unit / SPELLINGS))) + number.divisor - 1) /
            number.divisor;
    /* No number stands for auto or inf. */
    return fit(syntax, bytes < UCS_SIZE_AUTO ? bytes : (wide_t)UCS_SIZE_INF + 1, value);
}

bool ucs_parse_size_pair(const ucs_syntax_t *syntax, const char *const *scopes, const char *text,
                         ucs_value_t *value)
{
    enum { UNNAMED = 31 };
    ucs_items_t items = {.rest = text};
    unsigned seen = 0;

    while (ucs_items_next(&items)) {
        char *colon = strchr(items.item, ':');
        int scope = UNNAMED;
        ucs_value_t size;

        if (colon != NULL) {
            *colon = '\0';
            scope = ucs_find_keyword(scopes, ucs_trim(items.item));
        }
        if (scope < 0 || (seen & 1U << scope) ||
            !ucs_parse_size(syntax, colon != NULL ? ucs_trim(colon + 1) : items.item, &size)) {
            return false;
        }
        for (int i = 0; i < 2; i++) {
            if (scope == i || (scope == UNNAMED && !(seen & 1U << i))) {
                value->pair[i] = size.size;
            }
        }
        seen |= 1U << scope;
    }
    return seen != 0 && !items.excluded && !items.too_long;
}

static bool parse_share(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    decimal_t number;
    bool is_number = parse_decimal(text, &number) && *number.unit == '\0';

    value->share =
        number.digits <= number.divisor ? (double)number.digits / (double)number.divisor : 1;
    return is_number && (number.digits <= number.divisor || syntax->clamps);
}

bool ucs_parse_number(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    char *end;

    if (ucs_find_keyword(syntax->keywords, text) >= 0) {
        value->size = UCS_SIZE_AUTO;
        return true;
    }
    if (syntax->clamps && is_endless(syntax, text)) {
        return fit(syntax, UCS_SIZE_INF, value);
    }
    return fit(syntax, strtoull(text, &end, ucs_after_prefix(text, "0x") != NULL ? 16 : 10),
               value) &&
           isdigit((unsigned char)*text) && *end == '\0';
}

/* The factor of an exponent after the digits, as in 1.5e-3, or else 1. */
static double take_exponent(decimal_t *number)
{
    enum { LARGEST = 30 };
    const char *digits = number->unit + 1;
    double factor = 1;
    long exponent;
    char *end;

    if (ucs_ascii_upper(*number->unit) != 'E') {
        return 1;
    }
    exponent = strtol(digits, &end, 10);
    if (end != digits && exponent >= -LARGEST && exponent <= LARGEST) {
        number->unit = end;
        for (long i = 0; i < labs(exponent); i++) {
            factor *= exponent > 0 ? 10 : 0.1;
        }
    }
    return factor;
}

static bool parse_time(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    static const char *const units[] = {"", "s", "sec", "ms", "us", "ns", "m", "min", "h", NULL};
    static const double seconds[] = {1, 1, 1, 1e-3, 1e-6, 1e-9, 60, 60, 3600};
    static const double longest = 1e9; /* thirty years: every later sum still fits a time_t */
    decimal_t number;
    int unit;

    if (ucs_find_keyword(syntax->keywords, text) >= 0) {
        value->seconds = UCS_TIME_AUTO;
        return true;
    }
    if (is_endless(syntax, text)) {
        value->seconds = INFINITY;
        return true;
    }
    if (!parse_decimal(text, &number)) {
        return false;
    }
    value->seconds = take_exponent(&number) * (double)number.digits / (double)number.divisor;
    unit = ucs_find_keyword(units, number.unit);
    if (unit < 0) {
        return false;
    }
    value->seconds *= seconds[unit];
    if (value->seconds <= longest) {
        return true;
    }
    value->seconds = INFINITY;
    return syntax->clamps;
}

static bool parse_time_limit(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    if (!parse_time(syntax, text, value)) {
        return false;
    }
    value->seconds = value->seconds > 0 ? value->seconds : INFINITY;
    return true;
}

bool ucs_parse_keyword(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    int index = ucs_find_keyword(syntax->keywords, text);

    value->keyword = (unsigned)index;
    return index >= 0;
}

static bool parse_switch(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    int index = ucs_find_keyword(syntax->keywords, text);

    value->enabled = index % 2 == 0;
    return index >= 0;
}

static bool parse_try(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    bool is_try = ucs_find_keyword(syntax->keywords, text) >= 0;
    ucs_value_t plain;
    bool is_plain = parse_switch(&ucs_syntax_switch, text, &plain);

    value->choice = is_try ? UCS_CHOICE_TRY : (ucs_choice_t)plain.enabled;
    return is_try || is_plain;
}

static bool parse_text(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    (void)syntax;
    value->text = text;
    return true;
}

bool ucs_parse_list(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    ucs_items_t items = {.rest = text};
    unsigned included = 0;
    unsigned count = 0;

    for (; ucs_items_next(&items); count++) {
        included += !items.excluded;
        if (strpbrk(items.item, " \t;\"'") != NULL ||
            (syntax->keywords != NULL && ucs_find_keyword(syntax->keywords, items.item) < 0)) {
            return false;
        }
    }
    value->text = text;
    return count > 0 && !items.too_long && (included == 0 || included == count);
}

const ucs_syntax_t ucs_syntax_switch = {
    .description = "y or n (also yes/no, on/off, true/false, 1/0)",
    .parse = parse_switch,
    .keywords =
        (const char *const[]){"y", "n", "yes", "no", "on", "off", "true", "false", "1", "0", NULL},
};

const ucs_syntax_t ucs_syntax_try = {
    .description = "y, n, or try (also auto)",
    .parse = parse_try,
    .keywords = (const char *const[]){"try", "auto", NULL},
};

const ucs_syntax_t ucs_syntax_threshold = {
    .description = "a size such as 8192, 8k or 1.5m, or inf or auto",
    .parse = ucs_parse_size,
    .keywords = ucs_keywords_auto,
    .highest = UCS_SIZE_INF,
};

const ucs_syntax_t ucs_syntax_share = {.description = "a number from 0 to 1, such as 0.25",
                                       .parse = parse_share};

const ucs_syntax_t ucs_syntax_time = {
    .description = "a time such as 20s, 500ms, 100us or 2m, or inf",
    .parse = parse_time,
};

const ucs_syntax_t ucs_syntax_time_or_auto = {
    .description = "a time such as 20s, 500ms, 100us or 2m, or inf or auto",
    .parse = parse_time,
    .keywords = ucs_keywords_auto,
};

const ucs_syntax_t ucs_syntax_time_limit = {
    .description = "a time such as 20s, 500ms, 100us or 2m; 0 or inf for never",
    .parse = parse_time_limit,
};

const ucs_syntax_t ucs_syntax_text = {.description = "text", .parse = parse_text};

const ucs_syntax_t ucs_syntax_names = {
    .description = "all, or names separated by commas; a leading ^ means all but these",
    .parse = ucs_parse_list,
};
