#include "support.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct row {
    uintptr_t key;
    void *value;
};

const char double_name[] = "verbs double";

static pthread_mutex_t books = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void trace(const char *format, ...)
{
    const char *path = getenv("VERBS_DOUBLE_TRACE");
    va_list arguments;

    if (path == NULL || *path == '\0') {
        return;
    }
    /* The line leaves in one write, at the close, so the lines of several processes do not mix. */
    FILE *file = fopen(path, "ae");
    if (file == NULL) {
        refuse("cannot open VERBS_DOUBLE_TRACE=%s: %s", path, strerror(errno));
    }
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fputc('\n', file);
    fclose(file);
}

static bool is_set_to(const char *variable, const char *value)
{
    const char *setting = getenv(variable);

    return setting != NULL && strcmp(setting, value) == 0;
}

bool has_quirk(const char *name)
{
    return is_set_to("VERBS_DOUBLE_QUIRK", name);
}

bool must_fail(const char *call)
{
    bool fails = is_set_to("VERBS_DOUBLE_FAIL", call);

    errno = fails ? EIO : errno;
    return fails;
}

void lock_books(void)
{
    pthread_mutex_lock(&books);
}

void unlock_books(void)
{
    pthread_mutex_unlock(&books);
}

/* The child's thread has a new id, so it cannot unlock what its parent locked. */
static void renew_lock(void)
{
    books = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

__attribute__((constructor)) static void keep_books_whole_across_fork(void)
{
    pthread_atfork(lock_books, unlock_books, renew_lock);
}

static int compare_keys(const void *left, const void *right)
{
    const struct row *a = left;
    const struct row *b = right;

    return (a->key > b->key) - (a->key < b->key);
}

static struct row *find_row(struct table *table, uintptr_t key)
{
    struct row **node = tfind(&(struct row){.key = key}, &table->root, compare_keys);

    return node == NULL ? NULL : *node;
}

void table_put(struct table *table, uintptr_t key, void *value)
{
    struct row *row = allocate(sizeof(*row));

    *row = (struct row){key, value};
    lock_books();
    table_remove(table, key);
    if (tsearch(row, &table->root, compare_keys) == NULL) {
        refuse("out of memory");
    }
    unlock_books(); // NOLINT(clang-analyzer-unix.Malloc): tsearch keeps the row
}

void *table_get(struct table *table, uintptr_t key)
{
    lock_books();
    struct row *row = find_row(table, key);
    void *value = row == NULL ? NULL : row->value;
    unlock_books();
    return value;
}

void table_remove(struct table *table, uintptr_t key)
{
    lock_books();
    struct row *row = find_row(table, key);
    if (row != NULL) {
        tdelete(row, &table->root, compare_keys);
        free(row);
    }
    unlock_books();
}

void table_clear(struct table *table)
{
    lock_books();
    tdestroy(table->root, free);
    table->root = NULL;
    unlock_books();
}

void *record_of(struct table *table, const void *object, const char *kind)
{
    void *record = table_get(table, (uintptr_t)object);

    if (record == NULL) {
        refuse("%s %p was destroyed, or made by a call that the double does not model", kind,
               object);
    }
    return record;
}
