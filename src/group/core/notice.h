/* Notices are the active messages by which ranks tell each other of faults, and agree on things. */
#ifndef GROUP_CORE_NOTICE_H
#define GROUP_CORE_NOTICE_H

#include <group/core/group.h>

typedef enum {
    TW_NOTICE_BROKEN,       /* the fault's status, first call, ranks and text */
    TW_NOTICE_LEAVING,      /* after `call` collectives */
    TW_NOTICE_INTRODUCTION, /* messages will follow, which a receive from any rank may take */
    TW_NOTICE_INQUIRY,      /* I wait for you in `call`, which has this signature */
    TW_NOTICE_ROLL_CALL,    /* have you made `call`? */
    TW_NOTICE_PRESENT,
    TW_NOTICE_ABSENT, /* the text says what I do instead */
    /* In the rest, `call` is the shrink's round. */
    TW_NOTICE_SUMMONS,  /* I coordinate the shrink */
    TW_NOTICE_READY,    /* so do I think; the ranks are those that I hold to be out */
    TW_NOTICE_DECISION, /* the ranks are the survivors */
    TW_NOTICE_REFUSAL,  /* we lack a quorum; the ranks are those that are out */
} tw_notice_kind_t;

typedef struct {
    uint64_t group;
    uint64_t call;
    uint64_t signature_count;
    uint32_t signature_word;
    int32_t sender;
    int32_t kind;
    int32_t status;
    uint32_t rank_count;
    uint32_t sure_count; /* of ranks that are out: the first so many surely do not go on */
    uint32_t unused;
    uint32_t text_length; /* with its terminator */
} tw_notice_header_t;

/* The link comes first, so that a list of these can be freed by its links. */
typedef struct {
    ucs_list_t link;
    tw_notice_header_t header;
    int ranks[]; /* the text follows */
} tw_notice_t;

static inline const char *tw_notice_text(const tw_notice_t *notice)
{
    return (const char *)(notice->ranks + notice->header.rank_count);
}

/* Has whole notices put in the world's inbox. */
ucs_status_t tw_notices_listen(tw_world_t *world);

/* It fills in the header's group, sender and text length. A peer that is gone gets nothing. */
void tw_notice_send(const tw_group_t *group, int rank, tw_notice_header_t header, const int *ranks,
                    const char *text);

static inline void tw_notice_send_bare(const tw_group_t *group, int rank, tw_notice_kind_t kind,
                                       uint64_t call)
{
    tw_notice_send(group, rank, (tw_notice_header_t){.kind = kind, .call = call}, NULL, "");
}

/* Whether the ranks that it names are the group's. */
bool tw_notice_fits(const tw_notice_t *notice, const tw_group_t *group);

#endif
