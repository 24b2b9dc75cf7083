/* Writes JSON, whatever the locale. `name` is NULL for the items of a list. */
#ifndef UCS_DEBUG_JSON_H
#define UCS_DEBUG_JSON_H

#include <stdio.h>
#include <ucs/sys/compiler.h>

typedef struct {
    FILE *stream;
    bool needs_comma;
} ucs_json_t;

/* Begin and end an object or a list. `bracket` is '{' or '[', and then '}' or ']'. */
void ucs_json_open(ucs_json_t *json, const char *name, char bracket);
void ucs_json_close(ucs_json_t *json, char bracket);

/* Each writes one value. A NULL text is written as null. */
void ucs_json_text(ucs_json_t *json, const char *name, const char *text);
void ucs_json_flag(ucs_json_t *json, const char *name, bool flag);
void ucs_json_count(ucs_json_t *json, const char *name, uint64_t count);
void ucs_json_hex(ucs_json_t *json, const char *name, uint64_t bits);
void ucs_json_seconds(ucs_json_t *json, const char *name, double seconds);

/* Names the frames from backtrace, up to a NULL. The first, the recorder's own, is left out. */
void ucs_json_stack(ucs_json_t *json, const char *name, void *const *stack, int room);

/*
 * Prints text in quotes, with U+FFFD for what is not UTF-8. Without `has_code_escapes`, as in
 * Prometheus's labels, U+FFFD also stands for each control character but the newline.
 */
void ucs_print_quoted(FILE *stream, const char *text, bool has_code_escapes);

#endif
