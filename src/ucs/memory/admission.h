/*
 * Which memory a registration cache may keep: that of which it will learn when the pages go. The
 * library's shared memory lasts until it is withdrawn. Private memory needs a watch, which can make
 * mremap fail, so only the heap and declared memory get one.
 */
#ifndef UCS_MEMORY_ADMISSION_H
#define UCS_MEMORY_ADMISSION_H

#include <ucs/datastruct/list.h>
#include <ucs/memory/page_watch.h>

typedef enum {
    UCS_LIBRARY_MEMORY, /* it stays mapped for as long as it is declared */
    UCS_PROGRAM_MEMORY  /* it should, but a program may free it first */
} ucs_memory_owner_t;

typedef struct {
    pthread_mutex_t lock; /* for every call below. It comes before the watch's lock */
    ucs_page_watch_t *watch;
    ucs_list_t declared; /* the last used first */
} ucs_admission_t;

/* Memory that is meant for transfers. All zeros is a declaration that has been withdrawn. */
typedef struct {
    ucs_admission_t *admission;
    ucs_list_t link;
    ucs_range_t pages;
    ucs_memory_owner_t owner;
    bool is_watched; /* for this declaration's sake alone */
} ucs_declared_t;

typedef struct {
    const void *address;
    ucs_range_t pages;
    bool may_watch_any_mapping;
} ucs_candidate_t;

/* A guess at what ucs_admit would say, made before the pages are pinned. */
bool ucs_admission_is_likely(ucs_admission_t *admission, const ucs_candidate_t *candidate);

/* These pages and, in declared memory, those around them that later transfers may well use. */
ucs_range_t ucs_admission_widen(ucs_admission_t *admission, ucs_range_t pages);

/* Whether these pinned pages may be kept. If that takes a watch, it has begun. */
bool ucs_admit(ucs_admission_t *admission, const ucs_candidate_t *candidate);

#endif
