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

static void resize(ucs_hash_t *hash, unsigned bits)
{
    ucs_hash_t resized = {create_buckets(bits), bits, hash->count};

    if (resized.buckets == NULL) {
        return;
    }
    for (size_t i = 0; i < (size_t)1 << hash->bits; i++) {
        ucs_list_for_each (link, &hash->buckets[i]) {
            uint64_t key = ucs_container_of(link, ucs_hash_entry_t, link)->key;

            ucs_list_append(ucs_hash_bucket(&resized, key), link);
        }
    }
    free(hash->buckets);
    *hash = resized;
}

void ucs_hash_grow(ucs_hash_t *hash)
{
    resize(hash, hash->bits + 1);
}

void ucs_hash_shrink(ucs_hash_t *hash)
{
    unsigned bits = INITIAL_BITS;

    while (hash->count >> bits != 0) {
        bits++;
    }
    resize(hash, bits);
}
