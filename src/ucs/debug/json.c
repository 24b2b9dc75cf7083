/* The JSON writer, and the quoting of text that may not be valid UTF-8. */
#include <ucs/debug/json.h>

#include <execinfo.h>
#include <inttypes.h>
#include <stdlib.h>

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* The length of the UTF-8 sequence that starts here; 0 if there is none. */
static size_t decode(const uint8_t *bytes, uint32_t *code)
{
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = (size_t)__builtin_clz(~((uint32_t)bytes[0] << 24));

    *code = bytes[0] & (0x7fU >> length);
    if (length <= 1 || length >= UCS_ARRAY_LENGTH(lowest)) {
        return length == 0;
    }
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    return *code >= lowest[length] && *code <= 0x10ffff && (*code < 0xd800 || *code > 0xdfff)
               ? length
               : 0;
}

void ucs_print_quoted(FILE *stream, const char *text, bool has_code_escapes)
{
    fputc('"', stream);
    while (*text != '\0') {
        uint32_t code;
        size_t length = decode((const uint8_t *)text, &code);
        bool is_control = code < ' ' || (code >= 0x7f && code < 0xa0);

        if (*text == '"' || *text == '\\' || *text == '\n') {
            fprintf(stream, "\\%c", *text == '\n' ? 'n' : *text);
        } else if (length == 0 || (is_control && !has_code_escapes)) {
            fputs(REPLACEMENT_CHARACTER, stream);
        } else if (is_control) {
            fprintf(stream, "\\u%04" PRIx32, code);
        } else {
            fwrite(text, 1, length, stream);
        }
        text += ucs_max(length, 1);
    }
    fputc('"', stream);
}

static FILE *begin_value(ucs_json_t *json, const char *name)
{
    if (json->needs_comma) {
        fputs(name != NULL ? ", " : ",\n", json->stream);
    }
    if (name != NULL) {
        fprintf(json->stream, "\"%s\": ", name);
    }
    json->needs_comma = true;
    return json->stream;
}

void ucs_json_open(ucs_json_t *json, const char *name, char bracket)
{
    fputc(bracket, begin_value(json, name));
    json->needs_comma = false;
}

void ucs_json_close(ucs_json_t *json, char bracket)
{
    fputc(bracket, json->stream);
    json->needs_comma = true;
}

void ucs_json_text(ucs_json_t *json, const char *name, const char *text)
{
    if (text == NULL) {
        fputs("null", begin_value(json, name));
    } else {
        ucs_print_quoted(begin_value(json, name), text, true);
    }
}

void ucs_json_flag(ucs_json_t *json, const char *name, bool flag)
{
    fputs(flag ? "true" : "false", begin_value(json, name));
}

void ucs_json_count(ucs_json_t *json, const char *name, uint64_t count)
{
    fprintf(begin_value(json, name), "%" PRIu64, count);
}

void ucs_json_hex(ucs_json_t *json, const char *name, uint64_t bits)
{
    fprintf(begin_value(json, name), "\"0x%" PRIx64 "\"", bits);
}

/* %f would write the locale's decimal comma. */
void ucs_json_seconds(ucs_json_t *json, const char *name, double seconds)
{
    uint64_t microseconds = seconds > 0 ? (uint64_t)(seconds * 1e6) : 0;

    fprintf(begin_value(json, name), "%" PRIu64 ".%06" PRIu64, microseconds / 1000000,
            microseconds % 1000000);
}

void ucs_json_stack(ucs_json_t *json, const char *name, void *const *stack, int room)
{
    int depth = 0;
    char **frames;

    while (depth < room && stack[depth] != NULL) {
        depth++;
    }
    frames = backtrace_symbols(stack, depth);
    ucs_json_open(json, name, '[');
    for (int i = 1; frames != NULL && i < depth; i++) {
        ucs_json_text(json, NULL, frames[i]);
    }
    ucs_json_close(json, ']');
    free(frames);
}
