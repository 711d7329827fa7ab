/* Findings in the making. Each source, be it a channel, the store or another node, notes what it
 * knows in rows of its own, and the rows of one channel or group are added up at the end. */
#ifndef BSK_BUS_PROTOCOL_STATS_REPLY_H
#define BSK_BUS_PROTOCOL_STATS_REPLY_H

#include "base/buffer.h"
#include "base/proto.h"
#include "base/treap.h"
#include "busker/v1/admin.pb-c.h"
#include <busker/ask.h>

typedef Busker__V1__Survey bsk_survey_mail;
typedef Busker__V1__Findings bsk_findings_mail;
BSK_EXTERN_MESSAGE(bsk_survey_mail);
BSK_EXTERN_MESSAGE(bsk_findings_mail);

/* An ask to a local channel or steward, answered with the Findings that it holds in memory. */
typedef struct {
    bsk_survey_mail *wanted; /* boxed */
} bsk_census;
BSK_EXTERN_MESSAGE(bsk_census);

typedef Busker__V1__ChannelFacts bsk_channel_facts;
typedef Busker__V1__GroupFacts bsk_group_facts;
typedef Busker__V1__ClientFacts bsk_client_facts;
typedef Busker__V1__NodeFacts bsk_node_facts;
typedef Busker__V1__ActorFacts bsk_actor_facts;
typedef Busker__V1__AppFacts bsk_app_facts;

enum { BSK_CHANNELS_PER_PAGE = 2000 };

/* In the order of the lists of Findings. */
typedef enum {
    BSK_CHANNEL_FACTS,
    BSK_GROUP_FACTS,
    BSK_CLIENT_FACTS,
    BSK_NODE_FACTS,
    BSK_ACTOR_FACTS,
    BSK_APP_FACTS,
    BSK_FACT_KINDS,
} bsk_fact_kind;

typedef struct {
    const bsk_survey_mail *wanted;
    bsk_arena arena;
    bsk_buffer rows[BSK_FACT_KINDS]; /* of pointers */
    bsk_buffer adopted;              /* boxed Findings that rows point into */
    bsk_bytes last;                  /* where the page ends; empty while no source has more */
    Busker__V1__StoreFacts *store;
    bool incomplete; /* something found no memory */
    union {
        bsk_channel_facts channel;
        bsk_group_facts group;
        bsk_client_facts client;
        bsk_node_facts node;
        bsk_actor_facts actor;
        bsk_app_facts app;
    } unwanted;
} bsk_findings;

void bsk_findings_init(bsk_findings *found, const bsk_allocator *mem,
                       const bsk_survey_mail *wanted);

/* Answers the ask in hand, with the findings unless there is a failure, and frees them. */
void bsk_findings_answer(bsk_ctx *ctx, bsk_findings *found, bsk_err err);

/* The same in two steps, for whoever answers from a later handler. */
void bsk_findings_send(bsk_ctx *ctx, bsk_caller caller, bsk_findings *found, bsk_err err);
void bsk_findings_free(bsk_findings *found);

bool bsk_findings_want(const bsk_findings *found, bsk_bytes address);

/* For a source that has more than it tells: the page ends at this address, or earlier. An empty one
 * changes nothing. */
void bsk_findings_end_at(bsk_findings *found, bsk_bytes address);

/* Visits the nodes, whose keys are addresses, that the survey's page covers. Returns the last
 * address if more follow. */
bsk_bytes bsk_walk_page(const bsk_treap *by_address, const bsk_survey_mail *survey,
                        void (*visit)(void *user, const bsk_treap_node *node), void *user);

/* Once every source has been heard: leaves out the channels of which only old counts remain. */
void bsk_findings_omit_idle(bsk_findings *found);

/* Each gives a blank row to fill in, and never NULL: one that is not wanted is simply not kept. */
void *bsk_note(bsk_findings *found, bsk_fact_kind kind);
bsk_channel_facts *bsk_note_channel(bsk_findings *found, bsk_bytes address);
bsk_group_facts *bsk_note_group(bsk_findings *found, bsk_bytes address, bsk_bytes name);
bsk_client_facts *bsk_note_client(bsk_findings *found, bsk_bytes address);

/* A copy that lasts as long as the rows. */
ProtobufCBinaryData bsk_findings_keep(bsk_findings *found, bsk_bytes bytes);

/* Takes over another's boxed findings. */
void bsk_findings_adopt(bsk_findings *found, bsk_findings_mail *boxed);

static inline void **bsk_findings_rows(const bsk_findings *found, bsk_fact_kind kind,
                                       size_t *count) {
    *count = found->rows[kind].size / sizeof(void *);
    return (void *)found->rows[kind].data;
}

#endif
