/* The in-memory dispatcher. Each member is an actor that mails the others pieces of its streams.
 * The hub numbers each pair's links, so that a piece from a link that was cut enters no other. */
#include <busker/hub.h>

#include "actor/internal.h"
#include "base/options.h"
#include "base/sync.h"
#include "base/table.h"
#include <busker/dispatcher.h>
#include <busker/lifecycle.h>

#define NOT_A_MEMBER "the node has left the hub, or never joined it"

struct bsk_hub {
    pthread_mutex_t lock;
    bsk_table members, pairs;
};

typedef struct {
    bsk_entry entry;
    bsk_node node;
    bsk_runtime *rt;
    bsk_pid pid;
} member;

typedef struct {
    bsk_entry entry;
    bsk_node ends[2]; /* the lower first */
    uint64_t link;    /* the number of the present link */
    uint64_t seen[2]; /* the number that each end's runtime is on */
    bool cut;
} pair;

/* With no bytes, it only makes its receiver look at the link's number. */
typedef struct {
    bsk_node from;
    uint64_t link;
    bsk_buf *bytes;
    int64_t clock_offset_ms; /* the receiver's clock less the sender's */
} piece;

static bsk_err share_piece(void *copy) {
    bsk_buf_ref(((piece *)copy)->bytes);
    return BSK_OK;
}

static void drop_piece(void *value) {
    bsk_buf_unref(((piece *)value)->bytes);
}
static BSK_MESSAGE(piece, .clone = share_piece, .drop = drop_piece);

/* A member has left. What it has sent still arrives: the others hear of it behind that. */
typedef struct {
    bsk_node node;
} departure;
static BSK_MESSAGE(departure);

typedef struct {
    bsk_hub *hub;
} hub_state;
static BSK_MESSAGE(hub_state);

/* These three need the hub's lock. */

static pair *pair_of(bsk_hub *hub, bsk_node a, bsk_node b) {
    bsk_node ends[] = {BSK_MIN(a, b), BSK_MAX(a, b)};
    pair *found = BSK_TABLE_FIND(&hub->pairs, BSK_KEY(ends), pair);
    if (found || !(found = bsk_zalloc(NULL, sizeof *found))) return found;
    memcpy(found->ends, ends, sizeof ends);
    bsk_table_add(&hub->pairs, NULL, &found->entry, BSK_KEY(found->ends));
    return found;
}

static bsk_err pass(bsk_hub *hub, bsk_node to, const piece *passed) {
    const member *receiver = BSK_TABLE_FIND(&hub->members, BSK_KEY(to), member);
    if (!receiver) return bsk_fail(BSK_EUNREACHABLE, NOT_A_MEMBER);
    return bsk_send(receiver->rt, receiver->pid, BSK_MSG(piece, passed));
}

static void end_link(bsk_hub *hub, pair *link) {
    link->link++;
    for (int side = 0; side < 2; side++)
        pass(hub, link->ends[side], &(piece){.from = link->ends[!side], .link = link->link});
}

/* Ends our side of a link that the hub has ended. Returns the present link's number. */
static uint64_t catch_up(bsk_ctx *ctx, bsk_hub *hub, bsk_node other) {
    pthread_mutex_lock(&hub->lock);
    pair *link = pair_of(hub, bsk_this_node(ctx), other);
    uint64_t *seen = link ? &link->seen[link->ends[0] == other] : NULL;
    bool behind = !link || *seen != link->link;
    if (link) *seen = link->link;
    uint64_t number = link ? link->link : UINT64_MAX;
    pthread_mutex_unlock(&hub->lock);
    if (behind) bsk_link_ended(ctx, other, "the link was cut");
    return number;
}

static void fail_link(bsk_ctx *ctx, bsk_hub *hub, bsk_node other, bsk_err err) {
    bsk_link_ended(ctx, other, bsk_detail_of(err));
    pthread_mutex_lock(&hub->lock);
    pair *link = pair_of(hub, bsk_this_node(ctx), other);
    if (link && !link->cut) {
        end_link(hub, link);
        link->seen[link->ends[0] == other] = link->link;
    }
    pthread_mutex_unlock(&hub->lock);
}

typedef struct {
    bsk_hub *hub;
    bsk_node to;
    bsk_runtime *from;
    piece piece;
} transfer;

static bsk_err carry(void *user, bsk_bytes bytes) {
    transfer *outbound = user;
    bsk_err err = bsk_buf_new(NULL, bytes, &outbound->piece.bytes);
    pthread_mutex_lock(&outbound->hub->lock);
    const member *receiver = BSK_TABLE_FIND(&outbound->hub->members, BSK_KEY(outbound->to), member);
    if (receiver)
        outbound->piece.clock_offset_ms = bsk_now_ms(receiver->rt) - bsk_now_ms(outbound->from);
    if (!err) err = pass(outbound->hub, outbound->to, &outbound->piece);
    pthread_mutex_unlock(&outbound->hub->lock);
    bsk_buf_unref(outbound->piece.bytes);
    return err == BSK_EUNREACHABLE ? BSK_OK : err; /* it has just left, and said so */
}

static bsk_err check_reachable(bsk_hub *hub, bsk_node from, bsk_node to) {
    pthread_mutex_lock(&hub->lock);
    bool joined = bsk_table_find(&hub->members, BSK_KEY(to));
    const pair *link = joined ? pair_of(hub, from, to) : NULL;
    bool open = link && !link->cut;
    pthread_mutex_unlock(&hub->lock);
    if (open) return BSK_OK;
    return joined ? BSK_EUNREACHABLE : BSK_ENOTFOUND;
}

static bsk_err on_outgoing(bsk_ctx *ctx, hub_state *state, const bsk_outgoing *outgoing) {
    bsk_node to = outgoing->node, from = bsk_this_node(ctx);
    /* The number comes first, so that a cut after the check still loses the piece. */
    transfer outbound = {
        state->hub, to, ctx->rt, {.from = from, .link = catch_up(ctx, state->hub, to)}};
    bsk_err err = check_reachable(state->hub, from, to);
    if (err == BSK_ENOTFOUND) { /* its last pieces may be waiting in our mailbox */
        if (bsk_send(ctx, bsk_self(ctx), BSK_MSG(departure, &(departure){to})))
            bsk_link_ended(ctx, to, NOT_A_MEMBER);
        return BSK_OK;
    }
    if (err) {
        bsk_link_ended(ctx, to, "the link is cut");
        return BSK_OK;
    }
    err = bsk_link_take(ctx, to, carry, &outbound);
    if (err) fail_link(ctx, state->hub, to, err);
    return BSK_OK;
}

static bsk_err on_piece(bsk_ctx *ctx, hub_state *state, const piece *arrived) {
    if (catch_up(ctx, state->hub, arrived->from) != arrived->link || !arrived->bytes) return BSK_OK;
    bsk_err err = bsk_link_set_clock_offset(ctx, arrived->from, arrived->clock_offset_ms);
    if (!err) err = bsk_link_receive(ctx, arrived->from, bsk_buf_bytes(arrived->bytes));
    if (err) fail_link(ctx, state->hub, arrived->from, err);
    return BSK_OK;
}

static bsk_err on_departure(bsk_ctx *ctx, hub_state *state, const departure *left) {
    (void)state;
    bsk_link_ended(ctx, left->node, NOT_A_MEMBER);
    return BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, hub_state *state, const bsk_stopping *stopping) {
    (void)stopping;
    bsk_hub *hub = state->hub;
    departure left = {bsk_this_node(ctx)};
    pthread_mutex_lock(&hub->lock);
    member *self = BSK_TABLE_FIND(&hub->members, BSK_KEY(left.node), member);
    if (self && bsk_pid_equal(self->pid, bsk_self(ctx))) {
        bsk_table_remove(&hub->members, NULL, &self->entry);
        bsk_free(NULL, self);
        BSK_FOR_EACH (member, other, &hub->members.entries, entry.order)
            bsk_send(other->rt, other->pid, BSK_MSG(departure, &left));
    }
    pthread_mutex_unlock(&hub->lock);
    return BSK_OK;
}

BSK_ACTOR(bsk_hub_member, hub_state, (bsk_outgoing, on_outgoing), (piece, on_piece),
          (departure, on_departure), (bsk_stopping, on_stopping));

bsk_err bsk_hub_new(bsk_hub **out) {
    *out = bsk_zalloc(NULL, sizeof **out);
    if (!*out) return bsk_no_memory();
    bsk_mutex_init(&(*out)->lock);
    return BSK_OK;
}

void bsk_hub_free(bsk_hub *hub) {
    if (!hub) return;
    BSK_FOR_EACH (pair, each, &hub->pairs.entries, entry.order) {
        bsk_table_remove(&hub->pairs, NULL, &each->entry);
        bsk_free(NULL, each);
    }
    bsk_free(NULL, hub);
}

bsk_err bsk_hub_join(bsk_hub *hub, bsk_runtime *rt) {
    member *joiner = bsk_alloc(NULL, sizeof *joiner);
    if (!joiner) return bsk_no_memory();
    *joiner = (member){.node = bsk_this_node(rt), .rt = rt};
    pthread_mutex_lock(&hub->lock);
    bsk_err err =
        bsk_spawn_dispatcher(rt, BSK_STATE(bsk_hub_member, &(hub_state){hub}), &joiner->pid);
    if (err) bsk_free(NULL, joiner);
    else bsk_table_add(&hub->members, NULL, &joiner->entry, BSK_KEY(joiner->node));
    pthread_mutex_unlock(&hub->lock);
    return err;
}

bsk_err bsk_hub_cut(bsk_hub *hub, bsk_node a, bsk_node b) {
    pthread_mutex_lock(&hub->lock);
    pair *link = pair_of(hub, a, b);
    if (link && !link->cut) end_link(hub, link);
    if (link) link->cut = true;
    pthread_mutex_unlock(&hub->lock);
    return link ? BSK_OK : bsk_no_memory();
}

void bsk_hub_heal(bsk_hub *hub, bsk_node a, bsk_node b) {
    pthread_mutex_lock(&hub->lock);
    pair *link = pair_of(hub, a, b);
    if (link) link->cut = false;
    pthread_mutex_unlock(&hub->lock);
}
