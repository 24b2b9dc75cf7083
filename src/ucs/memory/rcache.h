/*
 * A bounded cache of a device's memory registrations, for any thread. One whose pages have gone
 * is never handed out again. Memory that is not admitted is registered for each use.
 */
#ifndef UCS_MEMORY_RCACHE_H
#define UCS_MEMORY_RCACHE_H

#include <ucs/config/config.h>
#include <ucs/memory/admission.h>

typedef struct ucs_rcache {
    /* Pins whole pages, as if for writing if it can. NULL, with errno set, if it fails. */
    void *(*pin)(struct ucs_rcache *cache, ucs_range_t pages, unsigned rights);
    void (*unpin)(void *handle);
    unsigned write_rights;          /* with these, `pin` fails unless every page can be written */
    struct ucs_rcache_index *index; /* NULL if nothing is kept */
    bool keeps_all_mappings;
    size_t max_size;
    size_t size;     /* of the entries in the index */
    ucs_list_t idle; /* entries that nobody uses, oldest first */
    ucs_list_t dead; /* to be unpinned */
} ucs_rcache_t;

typedef struct {
    void *handle;
    ucs_rcache_t *cache;
    ucs_range_t pages;
    unsigned rights;
    unsigned users;
    bool is_indexed;
    ucs_list_t link;
} ucs_rcache_entry_t;

extern ucs_setting_group_t ucs_rcache_settings;

bool ucs_rcache_is_wanted(const ucs_config_t *config);

/* `pin`, `unpin` and `write_rights` are set already. Fails only if the settings demand a cache. */
ucs_status_t ucs_rcache_init(ucs_rcache_t *cache, const ucs_config_t *config, ucs_reason_t *reason);

/* Unpins whatever nobody uses. */
void ucs_rcache_purge(ucs_rcache_t *cache);

/* An entry with at least these bits of rights. NULL, with errno set, if it cannot be pinned. */
ucs_rcache_entry_t *ucs_rcache_get(ucs_rcache_t *cache, const void *address, size_t length,
                                   unsigned rights);

/* Whether the buffer is in the cache, or would probably stay there. It pins nothing. */
bool ucs_rcache_would_keep(ucs_rcache_t *cache, const void *address, size_t length);

/* Releases an entry. Without `may_keep` it is unpinned as soon as its last user has finished. */
void ucs_rcache_put(ucs_rcache_entry_t *entry, bool may_keep);

/* Lets every cache of the process keep this host memory. It does nothing while there is none. */
void ucs_rcache_declare(ucs_declared_t *declared, const void *address, size_t size,
                        ucs_memory_owner_t owner);

/* Unpins what nobody uses of that memory, and the rest once it is released. Call it before
 * unmapping. */
void ucs_rcache_withdraw(ucs_declared_t *declared);

#endif
