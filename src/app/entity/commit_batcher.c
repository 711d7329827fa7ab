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
    bool requested;   /* the processor waits for a batch */
    bsk_flush_marker marker;
} batcher;
static BSK_MESSAGE(batcher, .drop = release_all);

typedef struct {
    char unused;
} batch_request;
static BSK_MESSAGE(batch_request);

static bsk_err flush_if_due(bsk_ctx *ctx, batcher *self) {
    return self->requested && self->queued.first ? bsk_flush_schedule(ctx, &self->marker) : BSK_OK;
}

static bsk_err on_proposal(bsk_ctx *ctx, batcher *self, const bsk_proposal_mail *mail) {
    bsk_shared_ref(mail->proposal);
    bsk_list_append(&self->queued, &mail->proposal->item);
    return flush_if_due(ctx, self);
}

static bsk_err on_batch_request(bsk_ctx *ctx, batcher *self, const batch_request *mail) {
    (void)mail;
    self->requested = true;
    return flush_if_due(ctx, self);
}

static bsk_err on_flush(bsk_ctx *ctx, batcher *self, const bsk_flush_due *due) {
    (void)due;
    void *list;
    bsk_err err =
        bsk_shared_new(bsk_allocator_of(ctx->rt), BSK_MSG(proposals, &self->queued), &list);
    if (err) return err;
    *self = (batcher){0};
    err = bsk_send(ctx, bsk_parent(ctx), BSK_MSG(bsk_proposal_batch, &(bsk_proposal_batch){list}));
    bsk_release(list);
    return err;
}

BSK_ACTOR(bsk_commit_batcher, batcher, (bsk_proposal_mail, on_proposal),
          (batch_request, on_batch_request), (bsk_flush_due, on_flush));

bsk_err bsk_commit_batcher_spawn(bsk_ctx *ctx, bsk_pid *out) {
    bsk_spawn_options options = *BSK_PRIVATE_ACTOR;
    options.supervision = BSK_OPTIONS(bsk_supervision, .directive = BSK_ESCALATE);
    return bsk_spawn(ctx, BSK_ZERO_STATE(bsk_commit_batcher), BSK_NO_MSG, &options, out);
}

bsk_err bsk_commit_batcher_request(bsk_ctx *ctx, bsk_pid pid) {
    return bsk_send(ctx, pid, BSK_MSG(batch_request, &(batch_request){0}));
}
