/* Builds the reply to a survey, the Findings of admin.proto. Each source (a channel, the store or
 * another node) adds rows with what it knows, and the rows of one channel or group are merged at
 * the end. */
#ifndef BSK_BUS_PROTOCOL_STATS_REPLY_H
#define BSK_BUS_PROTOCOL_STATS_REPLY_H

#include "base/buffer.h"
#include "base/proto.h"
#include "base/treap.h"
#include "busker/v1/admin.pb-c.h"
#include <busker/ask.h>

typedef Busker__V1__Survey bsk_survey_mail;
typedef Busker__V1__Findings bsk_stats_reply_mail;
BSK_EXTERN_MESSAGE(bsk_survey_mail);
BSK_EXTERN_MESSAGE(bsk_stats_reply_mail);

/* An ask to a local channel or metrics actor, answered with the Findings that it holds in memory.
 */
typedef struct {
    bsk_survey_mail *wanted; /* shared */
} bsk_stats_query;
BSK_EXTERN_MESSAGE(bsk_stats_query);

typedef Busker__V1__ChannelFacts bsk_channel_stats_row;
typedef Busker__V1__GroupFacts bsk_group_stats_row;
typedef Busker__V1__ClientFacts bsk_client_stats_row;
typedef Busker__V1__NodeFacts bsk_node_stats_row;
typedef Busker__V1__ActorFacts bsk_actor_stats_row;
typedef Busker__V1__AppFacts bsk_app_stats_row;
typedef Busker__V1__DeadLetterFacts bsk_dead_letter_stats_row;

enum { BSK_CHANNELS_PER_PAGE = 2000 };

/* In the order of the lists of Findings. */
typedef enum {
    BSK_CHANNEL_STATS_ROW,
    BSK_GROUP_STATS_ROW,
    BSK_CLIENT_STATS_ROW,
    BSK_NODE_STATS_ROW,
    BSK_ACTOR_STATS_ROW,
    BSK_APP_STATS_ROW,
    BSK_DEAD_LETTER_STATS_ROW,
    BSK_STATS_ROW_KINDS,
} bsk_stats_row_kind;

typedef struct {
    const bsk_survey_mail *wanted;
    bsk_arena arena;
    bsk_buffer rows[BSK_STATS_ROW_KINDS]; /* of pointers */
    bsk_buffer adopted;                   /* shared Findings that rows point into */
    bsk_bytes last;                       /* where the page ends; empty while no source has more */
    Busker__V1__StoreFacts *store;
    int64_t wall_ms;     /* the time of day, for whoever reads the store */
    size_t filter_bytes; /* of the groups' filters so far */
    bool incomplete;     /* something found no memory */
    union {
        bsk_channel_stats_row channel;
        bsk_group_stats_row group;
        bsk_client_stats_row client;
        bsk_node_stats_row node;
        bsk_actor_stats_row actor;
        bsk_app_stats_row app;
        bsk_dead_letter_stats_row dead_letter;
    } unwanted;
} bsk_stats_reply;

void bsk_stats_reply_init(bsk_stats_reply *reply, const bsk_allocator *mem,
                          const bsk_survey_mail *wanted);

/* Answers the current ask with the rows, or with `err` if it is one, and frees the rows. */
void bsk_stats_reply_answer(bsk_ctx *ctx, bsk_stats_reply *reply, bsk_err err);

/* The same in two steps, for whoever answers from a later handler. */
void bsk_stats_reply_send(bsk_ctx *ctx, bsk_caller caller, bsk_stats_reply *reply, bsk_err err);
void bsk_stats_reply_free(bsk_stats_reply *reply);

bool bsk_stats_reply_want(const bsk_stats_reply *reply, bsk_bytes address);

/* For a source with more rows than fit: the page ends at this address, or earlier. An empty address
 * changes nothing. */
void bsk_stats_reply_end_at(bsk_stats_reply *reply, bsk_bytes address);

/* Visits the nodes, whose keys are addresses, that the survey's page covers. Returns the last
 * address if more follow. */
bsk_bytes bsk_walk_page(const bsk_treap *by_address, const bsk_survey_mail *survey,
                        void (*visit)(void *user, const bsk_treap_node *node), void *user);

/* Call once every source has replied: leaves out the channels of which only old counts remain. */
void bsk_stats_reply_omit_idle(bsk_stats_reply *reply);

/* Each gives a blank row to fill in, and never NULL: a row that the survey does not want is
 * discarded. */
void *bsk_note(bsk_stats_reply *reply, bsk_stats_row_kind kind);
bsk_channel_stats_row *bsk_note_channel(bsk_stats_reply *reply, bsk_bytes address);
bsk_group_stats_row *bsk_note_group(bsk_stats_reply *reply, bsk_bytes address, bsk_bytes name);
bsk_client_stats_row *bsk_note_client(bsk_stats_reply *reply, bsk_bytes address);

/* A copy that lasts as long as the rows. */
ProtobufCBinaryData bsk_stats_reply_keep(bsk_stats_reply *reply, bsk_bytes bytes);

/* Adds the rows of another source's reply, and takes over the reference to it. */
void bsk_stats_reply_adopt(bsk_stats_reply *reply, bsk_stats_reply_mail *shared);

static inline void **bsk_stats_reply_rows(const bsk_stats_reply *reply, bsk_stats_row_kind kind,
                                          size_t *count) {
    *count = reply->rows[kind].size / sizeof(void *);
    return (void *)reply->rows[kind].data;
}

#endif
