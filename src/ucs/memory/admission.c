#include <ucs/memory/admission.h>

#include <stdatomic.h>
#include <ucs/memory/heap.h>

/* Pinning all of a large region would stall its first transfer, and fill pages that nobody uses. */
#define STRETCH_BYTES (4 * UCS_MIB)

/* A window is declared by the library, and a part of it again as a region. */
static ucs_declared_t *find_declared(ucs_admission_t *admission, ucs_range_t pages)
{
    ucs_declared_t *found = NULL;

    ucs_list_for_each_entry (ucs_declared_t, each, &admission->declared, link) {
        if (ucs_range_holds(each->pages, pages) &&
            (each->owner == UCS_LIBRARY_MEMORY ||
             !ucs_page_is_shared(admission->watch, pages.start))) {
            found = each;
            break;
        }
    }
    if (found != NULL) {
        ucs_list_remove(&found->link);
        ucs_list_append(admission->declared.next, &found->link);
    }
    return found;
}

static void say_why_once(const void *address)
{
    static _Atomic bool has_told;

    if (!atomic_exchange(&has_told, true)) {
        ucs_diag("copying the buffer at %p, or registering it for each transfer: it is not known "
                 "to be from malloc or ucp_mem_map (UCX_RCACHE_ALL_MAPPINGS)",
                 address);
    }
}

bool ucs_admission_is_likely(ucs_admission_t *admission, const ucs_candidate_t *candidate)
{
    if (find_declared(admission, candidate->pages) != NULL) {
        return true;
    }
    if (candidate->may_watch_any_mapping) {
        return !ucs_page_is_shared(admission->watch, candidate->pages.start);
    }
    if (ucs_is_in_heap(candidate->address, candidate->pages)) {
        return true;
    }
    say_why_once(candidate->address);
    return false;
}

ucs_range_t ucs_admission_widen(ucs_admission_t *admission, ucs_range_t pages)
{
    const ucs_declared_t *declared = find_declared(admission, pages);

    if (declared != NULL) {
        pages.start = ucs_max(declared->pages.start, pages.start - pages.start % STRETCH_BYTES);
        pages.end = ucs_min(declared->pages.end, ucs_align_up(pages.end, STRETCH_BYTES));
    }
    return pages;
}

bool ucs_admit(ucs_admission_t *admission, const ucs_candidate_t *candidate)
{
    ucs_range_t pages = candidate->pages;
    ucs_declared_t *declared = find_declared(admission, pages);
    bool is_ours = declared != NULL && declared->owner == UCS_LIBRARY_MEMORY;
    ucs_range_t whole = {0};

    if (!ucs_page_watch_covers(admission->watch, pages)) {
        return is_ours && ucs_page_is_shared(admission->watch, pages.start);
    }
    if (!is_ours) {
        whole = candidate->may_watch_any_mapping ? ucs_mappings_around(pages)
                                                 : ucs_heap_around(candidate->address, pages);
    }
    if (!ucs_range_holds(whole, pages)) {
        if (declared == NULL) {
            say_why_once(candidate->address);
            return false;
        }
        whole = declared->pages;
        declared->is_watched = true;
    }
    return ucs_page_watch_start(admission->watch) && ucs_page_watch_add(admission->watch, whole);
}
