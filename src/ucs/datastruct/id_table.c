/* The table of ids with generations. */
#include <ucs/datastruct/id_table.h>

#include <stdlib.h>

enum { INITIAL_CAPACITY = 64 };

struct ucs_id_slot {
    void *object;
    uint32_t generation; /* never 0, so that no id is UCS_NO_ID */
    uint32_t next_free;
};

static bool grow(ucs_id_table_t *table)
{
    size_t capacity = ucs_max(2 * (size_t)table->capacity, INITIAL_CAPACITY);
    struct ucs_id_slot *slots;

    if (capacity > UINT32_MAX) {
        return false;
    }
    slots = reallocarray(table->slots, capacity, sizeof(*slots));
    if (slots == NULL) {
        return false;
    }
    for (uint32_t i = table->capacity; i < capacity; i++) {
        slots[i] = (struct ucs_id_slot){.generation = 1, .next_free = i + 1};
    }
    table->slots = slots;
    table->capacity = (uint32_t)capacity;
    return true;
}

uint64_t ucs_id_table_add(ucs_id_table_t *table, void *object)
{
    uint32_t index = table->first_free;

    if (index == table->capacity && !grow(table)) {
        return UCS_NO_ID;
    }
    table->first_free = table->slots[index].next_free;
    table->slots[index].object = object;
    return (uint64_t)table->slots[index].generation << 32 | index;
}

void *ucs_id_table_find(const ucs_id_table_t *table, uint64_t id)
{
    uint32_t index = (uint32_t)id;

    if (index >= table->capacity || table->slots[index].generation != id >> 32) {
        return NULL;
    }
    return table->slots[index].object;
}

void ucs_id_table_remove(ucs_id_table_t *table, uint64_t id)
{
    struct ucs_id_slot *slot = &table->slots[(uint32_t)id];

    slot->object = NULL;
    slot->generation = slot->generation % UINT32_MAX + 1;
    slot->next_free = table->first_free;
    table->first_free = (uint32_t)id;
}

void ucs_id_table_cleanup(ucs_id_table_t *table)
{
    free(table->slots);
}
