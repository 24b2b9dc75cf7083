/* An intrusive hash table that grows. Entries with equal keys stay in order of insertion. */
#ifndef UCS_DATASTRUCT_HASH_H
#define UCS_DATASTRUCT_HASH_H

#include <ucs/datastruct/list.h>
#include <ucs/type/status.h>

typedef struct {
    ucs_list_t link;
    uint64_t key;
} ucs_hash_entry_t;

typedef struct {
    ucs_list_t *buckets;
    size_t bucket_count; /* a power of two */
    unsigned shift;      /* turns a 64-bit hash into a bucket's number */
    size_t count;
} ucs_hash_t;

ucs_status_t ucs_hash_init(ucs_hash_t *hash);
void ucs_hash_cleanup(ucs_hash_t *hash);

/* Without memory the table stays as it is, and only gets slower. */
void ucs_hash_grow(ucs_hash_t *hash);
void ucs_hash_shrink(ucs_hash_t *hash);

/* Holds every entry with this key, and may hold others. */
static inline ucs_list_t *ucs_hash_bucket(const ucs_hash_t *hash, uint64_t key)
{
    /* Fibonacci hashing; the fold lets keys that differ only in their top bits spread too. */
    return &hash->buckets[((key ^ (key >> 32)) * 0x9e3779b97f4a7c15ULL) >> hash->shift];
}

static inline bool ucs_hash_is_full(const ucs_hash_t *hash)
{
    return hash->count >= hash->bucket_count;
}

static inline void ucs_hash_insert(ucs_hash_t *hash, ucs_hash_entry_t *entry)
{
    if (ucs_unlikely(ucs_hash_is_full(hash))) {
        ucs_hash_grow(hash);
    }
    hash->count++;
    ucs_list_append(ucs_hash_bucket(hash, entry->key), &entry->link);
}

static inline void ucs_hash_remove(ucs_hash_t *hash, ucs_hash_entry_t *entry)
{
    hash->count--;
    ucs_list_remove(&entry->link);
}

/* The oldest entry with this key, or NULL. */
static inline ucs_hash_entry_t *ucs_hash_find(const ucs_hash_t *hash, uint64_t key)
{
    ucs_list_t *bucket = ucs_hash_bucket(hash, key);

    for (ucs_list_t *link = bucket->next; link != bucket; link = link->next) {
        ucs_hash_entry_t *entry = ucs_container_of(link, ucs_hash_entry_t, link);

        if (entry->key == key) {
            return entry;
        }
    }
    return NULL;
}

#endif
