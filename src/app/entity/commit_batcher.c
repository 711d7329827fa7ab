#include "app/entity/commit_batcher.h"

#include "actor/spawn.h"

typedef bsk_list proposals;

static void release_all(void *list) {
    BSK_FOR_EACH (bsk_proposal, each, (proposals *)list, item) bsk_release(each);
}
static BSK_MESSAGE(proposals, .drop = release_all);
BSK_MESSAGE(bsk_gathered, BSK_HOLDS_A_BOX);

typedef struct {
    proposals queued; /* first, for release_all */
    bool beckoned, awaits_turn;
} usher;
static BSK_MESSAGE(usher, .drop = release_all);

typedef struct {
    char unused;
} beckoning;
static BSK_MESSAGE(beckoning);

/* A marker goes round the mailbox, so all that are queued by then go together. */
static bsk_err take_turn_if_due(bsk_ctx *ctx, usher *self) {
    if (!self->beckoned || !self->queued.first || self->awaits_turn) return BSK_OK;
    self->awaits_turn = true;
    return bsk_send(ctx, bsk_self(ctx), BSK_MSG(bsk_none, &(bsk_none){0}));
}

static bsk_err on_proposal(bsk_ctx *ctx, usher *self, const bsk_proposal_mail *mail) {
    bsk_box_share(mail->proposal);
    bsk_list_append(&self->queued, &mail->proposal->item);
    return take_turn_if_due(ctx, self);
}

static bsk_err on_beckoning(bsk_ctx *ctx, usher *self, const beckoning *mail) {
    (void)mail;
    self->beckoned = true;
    return take_turn_if_due(ctx, self);
}

static bsk_err on_turn(bsk_ctx *ctx, usher *self, const bsk_none *turn) {
    (void)turn;
    void *list;
    bsk_err err = bsk_box(&ctx->rt->mem, BSK_MSG(proposals, &self->queued), &list);
    if (err) return err;
    *self = (usher){0};
    err = bsk_send(ctx, bsk_parent(ctx), BSK_MSG(bsk_gathered, &(bsk_gathered){list}));
    bsk_release(list);
    return err;
}

BSK_ACTOR(bsk_usher, usher, (bsk_proposal_mail, on_proposal), (beckoning, on_beckoning),
          (bsk_none, on_turn));

bsk_err bsk_usher_spawn(bsk_ctx *ctx, bsk_pid *out) {
    bsk_spawn_options options = *BSK_PRIVATE_ACTOR;
    options.supervision = BSK_OPTIONS(bsk_supervision, .directive = BSK_ESCALATE);
    return bsk_spawn(ctx, BSK_ZERO_STATE(bsk_usher), BSK_NO_MSG, &options, out);
}

bsk_err bsk_usher_beckon(bsk_ctx *ctx, bsk_pid pid) {
    return bsk_send(ctx, pid, BSK_MSG(beckoning, &(beckoning){0}));
}
