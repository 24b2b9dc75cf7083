/* Optional libraries, opened at run time into tables of function pointers. */
#ifndef UCS_SYS_LIBRARY_H
#define UCS_SYS_LIBRARY_H

#include <ucs/type/reason.h>

typedef struct {
    const char *name;
    void *slot; /* the address of a function pointer */
} ucs_symbol_t;

/* For X-macro lists: a member of a table, and the symbol that fills it. */
#define UCS_LIBRARY_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define UCS_LIBRARY_SYMBOL(table, name) {#name, &(table).name},

typedef struct {
    const char *file;
    const ucs_symbol_t *symbols; /* ended by a NULL name */
    /* If set, only the file's own functions are used. True if its own calls need shielding too. */
    bool (*is_shadowed)(void);
    bool is_loaded;
} ucs_library_t;

/* Fills every slot, once. Thread-safe. The library stays loaded. */
ucs_status_t ucs_library_load(ucs_library_t *library, ucs_reason_t *reason);

#endif
