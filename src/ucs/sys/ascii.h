/* Letter case, whatever the locale. In a Turkish one, strcasecmp finds "info" unlike "INFO". */
#ifndef UCS_SYS_ASCII_H
#define UCS_SYS_ASCII_H

#include <ucs/sys/compiler.h>

static inline char ucs_ascii_upper(char letter)
{
    return (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
}

/* Copies as much as fits, and returns `to`. */
static inline char *ucs_ascii_lowered(char *to, size_t room, const char *text)
{
    size_t length = 0;

    for (; length + 1 < room && text[length] != '\0'; length++) {
        char letter = text[length];

        to[length] = (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
    }
    to[length] = '\0';
    return to;
}

/* What follows `prefix`, in any letter case; NULL if the text does not begin with it. */
static inline const char *ucs_after_prefix(const char *text, const char *prefix)
{
    for (; *prefix != '\0'; prefix++, text++) {
        if (ucs_ascii_upper(*text) != ucs_ascii_upper(*prefix)) {
            return NULL;
        }
    }
    return text;
}

static inline bool ucs_is_word(const char *text, const char *word)
{
    const char *rest = ucs_after_prefix(text, word);

    return rest != NULL && *rest == '\0';
}

#endif
