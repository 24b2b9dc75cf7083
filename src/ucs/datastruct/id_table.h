/*
 * Gives objects ids that are safe to send to a peer and to take back from it: an id holds a slot
 * and a generation, so a stale or made-up one finds nothing. A zeroed table is empty.
 */
#ifndef UCS_DATASTRUCT_ID_TABLE_H
#define UCS_DATASTRUCT_ID_TABLE_H

#include <ucs/type/base.h>

#define UCS_NO_ID ((uint64_t)0)

typedef struct {
    struct ucs_id_slot *slots;
    uint32_t capacity;
    uint32_t first_free; /* equals the capacity when the table is full */
} ucs_id_table_t;

/* UCS_NO_ID if out of memory. */
uint64_t ucs_id_table_add(ucs_id_table_t *table, void *object);
void *ucs_id_table_find(const ucs_id_table_t *table, uint64_t id);
void ucs_id_table_remove(ucs_id_table_t *table, uint64_t id);
void ucs_id_table_cleanup(ucs_id_table_t *table);

#endif
