/* The thread modes of the public API. */
#ifndef UCS_TYPE_THREAD_MODE_H
#define UCS_TYPE_THREAD_MODE_H

/* Which threads may call into an object. */
typedef enum {
    UCS_THREAD_MODE_SINGLE,     /* only the one that created it */
    UCS_THREAD_MODE_SERIALIZED, /* any, one at a time */
    UCS_THREAD_MODE_MULTI,      /* any, at the same time */
    UCS_THREAD_MODE_LAST
} ucs_thread_mode_t;

#endif
