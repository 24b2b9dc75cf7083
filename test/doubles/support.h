/* What every part of the verbs double needs: its reports, its lock and its look-up tables. */
#ifndef VERBS_DOUBLE_SUPPORT_H
#define VERBS_DOUBLE_SUPPORT_H

#include "common.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The library is built with hidden visibility; this marks the functions that it interposes. */
#define INTERPOSED __attribute__((visibility("default")))

/* Appends one line to the file that VERBS_DOUBLE_TRACE names, if any. */
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Whether VERBS_DOUBLE_QUIRK names this one. */
bool has_quirk(const char *name);

/* Whether VERBS_DOUBLE_FAIL names this call. If so, errno is EIO. */
bool must_fail(const char *call);

/* Guards the books of all objects. It is recursive, and never held while waiting for a peer. */
void lock_books(void);
void unlock_books(void);

/* Each call takes the lock. A missing key gives null. */
struct table {
    void *root;
};

void table_put(struct table *table, uintptr_t key, void *value);
void *table_get(struct table *table, uintptr_t key);
void table_remove(struct table *table, uintptr_t key);
void table_clear(struct table *table);

/* The record of a verbs object; refuses one that the double does not know. */
void *record_of(struct table *table, const void *object, const char *kind);

#endif
