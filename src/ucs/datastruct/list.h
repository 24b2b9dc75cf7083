/* An intrusive, circular, doubly linked list. A link that is in no list points at itself. */
#ifndef UCS_DATASTRUCT_LIST_H
#define UCS_DATASTRUCT_LIST_H

#include <ucs/type/base.h>

typedef struct ucs_list {
    struct ucs_list *prev;
    struct ucs_list *next;
} ucs_list_t;

static inline void ucs_list_init(ucs_list_t *list)
{
    list->prev = list;
    list->next = list;
}

static inline bool ucs_list_is_empty(const ucs_list_t *list)
{
    return list->next == list;
}

static inline bool ucs_list_is_linked(const ucs_list_t *link)
{
    return link->next != link;
}

/* The list's length, or `most` if that is less. */
static inline size_t ucs_list_count(const ucs_list_t *list, size_t most)
{
    size_t count = 0;

    for (const ucs_list_t *link = list->next; link != list && count < most; link = link->next) {
        count++;
    }
    return count;
}

/* Puts `link` in front of `position`: at the tail, if that is the list's head. */
static inline void ucs_list_append(ucs_list_t *position, ucs_list_t *link)
{
    ucs_list_t *prev = position->prev;

    link->prev = prev;
    link->next = position;
    prev->next = link;
    position->prev = link;
}

static inline void ucs_list_append_once(ucs_list_t *list, ucs_list_t *link)
{
    if (!ucs_list_is_linked(link)) {
        ucs_list_append(list, link);
    }
}

/* Removes a link without resetting it. Initialise or append it before it is looked at again. */
static inline void ucs_list_unlink(const ucs_list_t *link)
{
    ucs_list_t *prev = link->prev;
    ucs_list_t *next = link->next;

    prev->next = next;
    next->prev = prev;
}

/* Removes every link before `first`, which may be the head, and leaves them as ucs_list_unlink
 * does. */
static inline void ucs_list_cut_before(ucs_list_t *list, ucs_list_t *first)
{
    list->next = first;
    first->prev = list;
}

/* Harmless on a link that is in no list. */
static inline void ucs_list_remove(ucs_list_t *link)
{
    ucs_list_unlink(link);
    ucs_list_init(link);
}

/* Removes and returns the first link, or NULL. */
static inline ucs_list_t *ucs_list_pop(ucs_list_t *list)
{
    ucs_list_t *first = list->next;

    if (first == list) {
        return NULL;
    }
    list->next = first->next;
    first->next->prev = list;
    ucs_list_init(first);
    return first;
}

/* Makes `to` the head of everything in `from`, which becomes empty. */
static inline void ucs_list_move(ucs_list_t *to, ucs_list_t *from)
{
    ucs_list_append(from, to);
    ucs_list_remove(from);
}

/* The body may remove the current link, and no other. */
#define ucs_list_for_each(link, list)                                                       \
    for (ucs_list_t * (link) = (list)->next, *link##_next = (link)->next; (link) != (list); \
         (link) = link##_next, link##_next = (link)->next)

/* The same over the objects of `type` that the list links by their `member`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type takes none */
#define ucs_list_for_each_entry(type, item, list, member)                         \
    for (type *item = ucs_container_of((list)->next, type, member), *item##_next; \
         (char *)item + offsetof(type, member) != (const char *)(list) &&         \
         (item##_next = ucs_container_of(item->member.next, type, member), true); \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
