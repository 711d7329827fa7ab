/* The messages of proto/busker/v1/bus.proto as mail. Those that carry batches are structs, so
 * that a local send shares the batch. All of it is sent exempt from room and credit: windows bound
 * it. */
#ifndef BSK_BUS_PROTOCOL_MESSAGES_H
#define BSK_BUS_PROTOCOL_MESSAGES_H

#include "base/proto.h"
#include "base/ranges.h"
#include "base/wire.h"
#include "bus/protocol/batch.h"
#include "busker/v1/bus.pb-c.h"
#include <busker/message.h>

#define BSK_BUS_NAME "busker.bus"
#define BSK_METRICS_NAME "busker.admin"

enum {
    BSK_DEFAULT_WINDOW = 4 << 20,
    BSK_DEFAULT_MAX_PAYLOAD = 16 << 20,
    BSK_PAYLOAD_HEADROOM = 1 << 20, /* in a mail, for the rest of its batch */
    BSK_REASON_MAX = 1024,
    BSK_POSITION_MAX = 4096,
    BSK_UNREAD_ERRORS_MAX = 64, /* sent in one session, and not yet reported as read */
    BSK_DEFAULT_HOLD = 4096,
    BSK_DEFAULT_DEADLINE_MS = 30 * 60 * 1000,
    BSK_STREAM_VERSION = 2, /* see Opened */
    BSK_GRACE_MS = 2000,    /* how long a channel waits for a client whose link has ended */
};

typedef Busker__V1__Open bsk_open_mail;
typedef Busker__V1__Opened bsk_opened_mail;
typedef Busker__V1__Close bsk_close_mail;
typedef Busker__V1__Poll bsk_poll_mail;
typedef Busker__V1__Progress bsk_progress_mail;
typedef Busker__V1__Receipt bsk_receipt_mail;
typedef Busker__V1__Outcome bsk_outcome_mail;
typedef Busker__V1__Settle bsk_settle_mail;
typedef Busker__V1__Settled bsk_settled_mail;
typedef Busker__V1__Recall bsk_recall_mail;
typedef Busker__V1__Verdict bsk_verdict_mail;
typedef Busker__V1__ChannelError bsk_error_mail;

#define BSK_VERDICT(name) BUSKER__V1__VERDICT__KIND__##name
#define BSK_QUERY(name) BUSKER__V1__QUERY__KIND__##name
#define BSK_ORDER(name) BUSKER__V1__ORDER__KIND__##name

/* Open is six requests in one message. Only the first two open a session. */
typedef enum {
    BSK_OPEN_PRODUCE,
    BSK_OPEN_CONSUME,
    BSK_OPEN_INSPECT,
    BSK_OPEN_SET_RETENTION,
    BSK_OPEN_ADMIN_COMMAND,
    BSK_OPEN_QUERY,
} bsk_open_kind;

static inline bsk_open_kind bsk_open_kind_of(const bsk_open_mail *open) {
    if (!open->inspect) return open->consume ? BSK_OPEN_CONSUME : BSK_OPEN_PRODUCE;
    if (open->order) return BSK_OPEN_ADMIN_COMMAND;
    if (open->query) return BSK_OPEN_QUERY;
    return open->retention ? BSK_OPEN_SET_RETENTION : BSK_OPEN_INSPECT;
}

static inline bool bsk_query_sets_rules(const Busker__V1__Query *query) {
    return (uint32_t)query->kind >= BSK_QUERY(KEEP_LATEST);
}

/* Whether it could be answered wrongly, or do harm, if it were asked a second time. */
static inline bool bsk_open_acts_once(const bsk_open_mail *open) {
    if (open->order) return !open->order->dry_run;
    return open->query && open->query->kind == BSK_QUERY(CANCEL);
}

typedef struct {
    bsk_slice slice;
    uint64_t first;
    uint64_t expires_ms, sent_ms;
    uint64_t settled_below;
    uint32_t failures;
    bool call, error, no_receipt, has_options;
    bsk_buf *position; /* may be NULL */
} bsk_publish_mail;

static inline bool bsk_wants_receipt(const bsk_publish_mail *publish) {
    return !publish->call && !publish->no_receipt;
}

typedef struct {
    bsk_slice slice;
    bsk_buf *runs; /* as on the wire; their counts add up to the slice's */
    uint64_t serial;
} bsk_bundle_mail;

/* Consecutive messages of one producer, in a Bundle. */
typedef struct {
    uint64_t actor, first, count;
} bsk_run;
enum { BSK_RUN_BYTES_MAX = 3 * BSK_FIELD_MAX };

static inline uint8_t *bsk_put_run(uint8_t *out, bsk_run run) {
    return bsk_put_varint(bsk_put_varint(bsk_put_varint(out, run.actor), run.first), run.count);
}

/* False at the end, and if the reader breaks. */
static inline bool bsk_read_run(bsk_reader *runs, bsk_run *out) {
    return runs->left && bsk_read_varint(runs, &out->actor) && bsk_read_varint(runs, &out->first) &&
           bsk_read_varint(runs, &out->count);
}

typedef struct {
    bsk_slice slice;
    bsk_buf *address;
    bsk_buf *addresses; /* NULL, or as on the wire */
    uint64_t first_tag;
    uint64_t cost;
    uint32_t attempt, stamp;
    uint64_t offset, source, identity;
    int64_t time_ns;
    uint64_t expires_ms, sent_ms;
    bool is_latest;
} bsk_deliver_mail;

typedef union {
    bsk_publish_mail publish;
    bsk_deliver_mail deliver;
} bsk_expiring_mail;

/* The current mail, with its `sent_ms`, if it expires, turned to this node's clock. The result
 * borrows from the mail, and may lie in `space`. */
bsk_msg bsk_on_own_clock(bsk_ctx *ctx, bsk_msg mail, bsk_expiring_mail *space);

/* One run of Open.claims. */
typedef struct {
    uint64_t tag, source, offset, count, attempt;
} bsk_claim;
enum { BSK_CLAIM_NUMBERS = sizeof(bsk_claim) / sizeof(uint64_t) };

BSK_EXTERN_MESSAGE(bsk_open_mail);
BSK_EXTERN_MESSAGE(bsk_opened_mail);
BSK_EXTERN_MESSAGE(bsk_close_mail);
BSK_EXTERN_MESSAGE(bsk_publish_mail);
BSK_EXTERN_MESSAGE(bsk_bundle_mail);
BSK_EXTERN_MESSAGE(bsk_receipt_mail);
BSK_EXTERN_MESSAGE(bsk_poll_mail);
BSK_EXTERN_MESSAGE(bsk_progress_mail);
BSK_EXTERN_MESSAGE(bsk_outcome_mail);
BSK_EXTERN_MESSAGE(bsk_deliver_mail);
BSK_EXTERN_MESSAGE(bsk_settle_mail);
BSK_EXTERN_MESSAGE(bsk_settled_mail);
BSK_EXTERN_MESSAGE(bsk_recall_mail);
BSK_EXTERN_MESSAGE(bsk_verdict_mail);
BSK_EXTERN_MESSAGE(bsk_error_mail);

/* Lends a set to a `ranges` field. Returns the field's count. */
static inline size_t bsk_ranges_to_wire(const bsk_ranges *set, uint64_t **field) {
    *field = (void *)set->storage.data;
    return 2 * bsk_ranges_count(set);
}

static inline bsk_err bsk_ranges_from_wire(bsk_ranges *set, const bsk_allocator *mem,
                                           const uint64_t *field, size_t count) {
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i + 1 < count; i += 2)
        err = bsk_ranges_add(set, mem, (bsk_range){field[i], field[i + 1]});
    return err;
}

#endif
