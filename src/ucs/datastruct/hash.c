#include <ucs/datastruct/hash.h>

#include <stdlib.h>

enum { INITIAL_BITS = 7 };

static ucs_list_t *create_buckets(unsigned bits)
{
    size_t count = (size_t)1 << bits;
    ucs_list_t *buckets = calloc(count, sizeof(*buckets));

    for (size_t i = 0; buckets != NULL && i < count; i++) {
        ucs_list_init(&buckets[i]);
    }
    return buckets;
}

ucs_status_t ucs_hash_init(ucs_hash_t *hash)
{
    *hash = (ucs_hash_t){.buckets = create_buckets(INITIAL_BITS), .bits = INITIAL_BITS};
    return hash->buckets != NULL ? UCS_OK : UCS_ERR_NO_MEMORY;
}

void ucs_hash_cleanup(ucs_hash_t *hash)
{
    free(hash->buckets);
}

void ucs_hash_grow(ucs_hash_t *hash)
{
    ucs_hash_t grown = {create_buckets(hash->bits + 1), hash->bits + 1, hash->count};

    if (grown.buckets == NULL) {
        return;
    }
    for (size_t i = 0; i < (size_t)1 << hash->bits; i++) {
        ucs_list_for_each (link, &hash->buckets[i]) {
            uint64_t key = ucs_container_of(link, ucs_hash_entry_t, link)->key;

            ucs_list_append(ucs_hash_bucket(&grown, key), link);
        }
    }
    free(hash->buckets);
    *hash = grown;
}
