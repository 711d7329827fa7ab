/* A consumer's core. Everything here needs the handle's lock. */
#ifndef BSK_BUS_CLIENT_CONSUMER_H
#define BSK_BUS_CLIENT_CONSUMER_H

#include "bus/client/handle.h"
#include "bus/client/pace.h"
#include "bus/protocol/filter.h"
#include <busker/consumer.h>

typedef struct bsk_received_batch bsk_received_batch;

struct bsk_delivery {
    bsk_received_batch *received;
};

/* How far a message that the application has taken has come. */
enum {
    BSK_IN_HAND,
    BSK_ACK_GIVEN,     /* a plain ack, which may or may not have been confirmed */
    BSK_VERDICT_GIVEN, /* it has an unconfirmed verdict */
    BSK_VERDICT_CONFIRMED,
};

/* One Deliver. Its messages are freed, and their room returned, when all are settled. The rest
 * stays until the channel has confirmed that. */
struct bsk_received_batch {
    bsk_item item;
    bsk_consumer *consumer; /* NULL if it is from bsk_get_latest */
    bsk_runtime *rt;
    bsk_deliver_mail mail;
    uint64_t session, identity;
    uint64_t serial; /* of the Settle whose confirmation it awaits */
    int64_t expires_ms;
    int64_t *deadlines_ms;  /* NULL, or for each message 0 or what bsk_extend made it */
    const char **addresses; /* NULL, or for each message a text in the mail */
    uint8_t *states;
    uint32_t taken, unsettled;
    bsk_delivery deliveries[];
};

static inline uint32_t bsk_delivery_position(const bsk_delivery *delivery) {
    return (uint32_t)(delivery - delivery->received->deliveries);
}

bsk_bytes bsk_delivery_meta(const bsk_delivery *delivery);

typedef struct {
    bsk_item item;
    bsk_channel_error error;
    uint64_t session;
    char address[BSK_ADDRESS_MAX + 1];
    char text[BSK_REASON_MAX + 1];
} bsk_error_record;

struct bsk_consumer {
    bsk_handle_core core;
    bsk_list waiting; /* received batches with messages yet to be taken */
    bsk_list in_use;
    bsk_list awaiting;            /* settled, and not yet confirmed */
    bsk_consumer_options options; /* without its pointers, which these three stand for */
    char group[BSK_NAME_MAX + 1];
    bsk_backoff retry;
    bsk_filter *filter;
    bool settles;                   /* its channel waits for acks, and otherwise redelivers */
    uint64_t identity, next_offset; /* of its stream; in a group, past all that it has had */
    uint64_t lost_to;               /* it has been told that its stream begins no earlier */
    uint64_t session;               /* changes when what it has can no longer be settled */
    uint64_t opened_end;            /* its stream's, when this session began */
    bool loop_awaits_flush, loop_awaits_end; /* see BSK_BUS_READY */
    uint64_t accepted;                       /* towards its limit */

    /* From BSK_FROM_LATEST: how far it has come among the values that precede the log. */
    bsk_batch *last_latest;
    bool has_had_latest;

    /* For the next Settle. */
    bsk_ranges acked;
    uint64_t taken, freed;
    uint32_t errors_read;

    uint64_t next_tag;
    uint64_t serial, confirmed; /* of Settles that want an answer */
    bool unconfirmed;           /* something was sent since the last of those */
    bool in_doubt;

    /* With a queue or a group. */
    uint64_t id, generation, load_id;
    bsk_pace pace;
    uint64_t credit_to, reported_taken; /* as last sent */
    bool recalled;                      /* it gives no credit until the application asks again */
    bool draining;
    bool channel_is_old;    /* it takes a postponement for a failure */
    uint64_t overdue_below; /* the tags that have been offered again are below this */
    int64_t tick_ms;        /* when the session actor next reports; BSK_NEVER with nothing to do */
    bsk_list verdicts;      /* unconfirmed */
    size_t postponements;   /* among those */
    size_t verdict_bytes;   /* of those given since the last Settle that wanted an answer */
    bool verdict_unkept;    /* one was sent that found no memory in that list */
    bsk_buffer claims;      /* of the last Open */
    int64_t opened_ms, closed_ms; /* the first is of its latest session */

    bsk_list errors; /* published ones */
    size_t error_count;
    /* Events that are kept as counts and flags, so that they need no memory. */
    uint64_t messages_lost, errors_lost, overdue;
    bool gap, denial_unread, refusal_unread;
    unsigned empty_takes; /* since an error last came or was read; see has_events */
    bool replaced; /* the stream of this session shares no past with that of the one before */
    bsk_error_record last_taken;
};

/* After a gap: whether the stream was made anew, rather than cut short. It takes the lock. */
bool bsk_consumer_found_new_stream(bsk_consumer *consumer);

/* In consumer_errors.c. */

static inline bool bsk_consumer_has_error(const bsk_consumer *c) {
    return c->errors.first || c->messages_lost || c->errors_lost || c->overdue || c->gap ||
           c->denial_unread || c->refusal_unread;
}

/* Call after adding to `messages_lost`, `errors_lost` or `overdue`, or setting `gap`. */
static inline void bsk_consumer_note_loss(bsk_consumer *c) {
    c->core.loss_unlogged = true;
    c->empty_takes = 0;
}

bsk_err bsk_consumer_unread_losses(bsk_handle_core *core);

/* NULL if there is none. */
const bsk_channel_error *bsk_consumer_take_error(bsk_consumer *consumer);

void bsk_consumer_accept_error(bsk_consumer *consumer, const bsk_error_mail *mail);
void bsk_consumer_lose_messages(bsk_consumer *consumer, uint64_t count);

/* In prefetch.c. */

/* Whether there is a message to take. Call it before each take or run of takes: it first returns
 * what is stale or has expired, and if that leaves nothing it asks for more. */
bool bsk_consumer_prepare_take(bsk_consumer *consumer);

static inline bsk_delivery *bsk_consumer_take(bsk_consumer *c) {
    bsk_received_batch *received = BSK_OWNER(c->waiting.first, bsk_received_batch, item);
    received->states[received->taken] = BSK_IN_HAND;
    bsk_delivery *delivery = &received->deliveries[received->taken++];
    delivery->received = received;
    c->pace.takes++;
    if (received->session == c->session) c->taken = received->mail.first_tag + received->taken;
    if (received->taken == received->mail.slice.count) {
        bsk_list_remove(&c->waiting, &received->item);
        bsk_list_append(&c->in_use, &received->item);
    }
    return delivery;
}

/* Whether a run of takes may go on without bsk_consumer_prepare_take. */
static inline bool bsk_consumer_can_take_more(const bsk_consumer *c) {
    const bsk_received_batch *next = BSK_OWNER(c->waiting.first, bsk_received_batch, item);
    return next && (next->taken || next->expires_ms == BSK_NEVER);
}

/* For a received batch whose messages have all been taken and settled. */
void bsk_consumer_finish_batch(bsk_consumer *consumer, bsk_received_batch *received);
void bsk_consumer_free_batch(bsk_consumer *consumer, bsk_received_batch *received);

/* Gives the channel back all that the application has not taken. */
void bsk_consumer_return_untaken(bsk_consumer *consumer);

/* The credit to put in a mail that is about to be sent. */
uint64_t bsk_consumer_next_credit(bsk_consumer *consumer);

/* Sends the acks, the credit and the freed room so far. With `confirm`, it asks for Settled. */
void bsk_consumer_send_settle(bsk_consumer *consumer, bool confirm);

/* After a take: gives more credit once half of it is used. */
static inline void bsk_consumer_renew_credit(bsk_consumer *c) {
    if (c->settles && c->credit_to <= c->taken + c->pace.prefetch / 2)
        bsk_consumer_send_settle(c, false);
}

/* Acks leave at once if none is in transit, and otherwise when those have been confirmed. */
static inline void bsk_consumer_flush_if_idle(bsk_consumer *c) {
    if (c->confirmed == c->serial && bsk_ranges_count(&c->acked)) bsk_consumer_send_settle(c, true);
}

static inline bool bsk_consumer_has_unconfirmed(const bsk_consumer *c) {
    return c->unconfirmed || c->confirmed < c->serial || bsk_ranges_count(&c->acked);
}

int64_t bsk_consumer_tick(bsk_handle_core *core, int64_t now_ms);

static inline void bsk_consumer_note_latest(bsk_consumer *c, bsk_batch *last, bool has_had_all) {
    bsk_batch_unref(c->last_latest);
    c->last_latest = bsk_batch_ref(last);
    c->has_had_latest = has_had_all;
}

/* Before a stream's reader opens again: goes back to the first message that it has not taken. */
void bsk_consumer_rewind(bsk_consumer *consumer);

bsk_err bsk_consumer_receive(bsk_handle_core *core, bsk_msg mail);
void bsk_consumer_disconnected(bsk_handle_core *core, const char *reason);
void bsk_consumer_destroy(bsk_handle_core *core);

/* In resume.c. */

/* Sends a verdict, or keeps it until there is a session. */
bsk_err bsk_consumer_give_verdict(bsk_consumer *consumer, const bsk_delivery *delivery,
                                  Busker__V1__Verdict__Kind kind, bsk_bytes data, int64_t ms);

/* Frees what was kept for a resend, as far as the Settle with this serial covers it. */
void bsk_consumer_forget_confirmed(bsk_consumer *consumer, uint64_t serial);

/* Those messages have come again, so their postponements have been applied. */
void bsk_consumer_forget_postponed(bsk_consumer *consumer, const bsk_deliver_mail *again);

bsk_err bsk_consumer_fill_claims(bsk_consumer *consumer, bsk_open_mail *open);
bsk_err bsk_consumer_resume_claims(bsk_consumer *consumer, const bsk_opened_mail *opened);

/* What it has taken so far can no longer be settled. */
void bsk_consumer_drop_claims(bsk_consumer *consumer);

#endif
