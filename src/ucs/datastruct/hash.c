/* Creating and resizing a hash table. */
#include <ucs/datastruct/hash.h>

#include <stdlib.h>

enum { FEWEST_BUCKETS = 128 };

/* The result's `buckets` are NULL if memory runs out. */
static ucs_hash_t empty_table(size_t bucket_count)
{
    ucs_list_t *buckets = calloc(bucket_count, sizeof(*buckets));

    for (size_t i = 0; buckets != NULL && i < bucket_count; i++) {
        ucs_list_init(&buckets[i]);
    }
    return (ucs_hash_t){buckets, bucket_count, (unsigned)__builtin_clzll(bucket_count - 1), 0};
}

ucs_status_t ucs_hash_init(ucs_hash_t *hash)
{
    *hash = empty_table(FEWEST_BUCKETS);
    return hash->buckets != NULL ? UCS_OK : UCS_ERR_NO_MEMORY;
}

void ucs_hash_cleanup(ucs_hash_t *hash)
{
    free(hash->buckets);
}

static void resize(ucs_hash_t *hash, size_t bucket_count)
{
    ucs_hash_t resized = empty_table(bucket_count);

    if (resized.buckets == NULL) {
        return;
    }
    for (size_t i = 0; i < hash->bucket_count; i++) {
        ucs_list_for_each_entry (ucs_hash_entry_t, entry, &hash->buckets[i], link) {
            ucs_list_append(ucs_hash_bucket(&resized, entry->key), &entry->link);
        }
    }
    free(hash->buckets);
    resized.count = hash->count;
    *hash = resized;
}

void ucs_hash_grow(ucs_hash_t *hash)
{
    resize(hash, 2 * hash->bucket_count);
}

void ucs_hash_shrink(ucs_hash_t *hash)
{
    size_t bucket_count = FEWEST_BUCKETS;

    while (hash->count >= bucket_count) {
        bucket_count *= 2;
    }
    resize(hash, bucket_count);
}
