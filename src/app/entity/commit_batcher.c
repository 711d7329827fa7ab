#include "app/entity/commit_batcher.h"

#include "actor/internal.h"

typedef bsk_list proposals;

static void release_all(void *list) {
    BSK_FOR_EACH (bsk_proposal, each, (proposals *)list, item) bsk_release(each);
}
static BSK_MESSAGE(proposals, .drop = release_all);
BSK_MESSAGE(bsk_proposal_batch, BSK_HOLDS_SHARED_VALUE);

typedef struct {
    proposals queued; /* first, for release_all */
    bool beckoned, awaits_turn;
} batcher;
static BSK_MESSAGE(batcher, .drop = release_all);

typedef struct {
    char unused;
} beckoning;
static BSK_MESSAGE(beckoning);

/* A marker goes round the mailbox, so all that are queued by then go together. */
static bsk_err take_turn_if_due(bsk_ctx *ctx, batcher *self) {
    if (!self->beckoned || !self->queued.first || self->awaits_turn) return BSK_OK;
    self->awaits_turn = true;
    return bsk_send(ctx, bsk_self(ctx), BSK_MSG(bsk_none, &(bsk_none){0}));
}

static bsk_err on_proposal(bsk_ctx *ctx, batcher *self, const bsk_proposal_mail *mail) {
    bsk_shared_ref(mail->proposal);
    bsk_list_append(&self->queued, &mail->proposal->item);
    return take_turn_if_due(ctx, self);
}

static bsk_err on_beckoning(bsk_ctx *ctx, batcher *self, const beckoning *mail) {
    (void)mail;
    self->beckoned = true;
    return take_turn_if_due(ctx, self);
}

static bsk_err on_turn(bsk_ctx *ctx, batcher *self, const bsk_none *turn) {
    (void)turn;
    void *list;
    bsk_err err =
        bsk_shared_new(bsk_allocator_of(ctx->rt), BSK_MSG(proposals, &self->queued), &list);
    if (err) return err;
    *self = (batcher){0};
    err = bsk_send(ctx, bsk_parent(ctx), BSK_MSG(bsk_proposal_batch, &(bsk_proposal_batch){list}));
    bsk_release(list);
    return err;
}

BSK_ACTOR(bsk_commit_batcher, batcher, (bsk_proposal_mail, on_proposal), (beckoning, on_beckoning),
          (bsk_none, on_turn));

bsk_err bsk_commit_batcher_spawn(bsk_ctx *ctx, bsk_pid *out) {
    bsk_spawn_options options = *BSK_PRIVATE_ACTOR;
    options.supervision = BSK_OPTIONS(bsk_supervision, .directive = BSK_ESCALATE);
    return bsk_spawn(ctx, BSK_ZERO_STATE(bsk_commit_batcher), BSK_NO_MSG, &options, out);
}

bsk_err bsk_commit_batcher_request(bsk_ctx *ctx, bsk_pid pid) {
    return bsk_send(ctx, pid, BSK_MSG(beckoning, &(beckoning){0}));
}
