#include "app/projection/effect_runner.h"

#include "actor/internal.h"
#include "bus/client/producer.h"

enum { STEP_MS = 100, BUS_PATIENCE_MS = 30000, MOST_PRODUCERS = 64 };

static void drop_effect_batch(void *effect_batch) {
    bsk_effects_clear(&((bsk_effect_batch *)effect_batch)->effects);
}
BSK_MESSAGE(bsk_effect_batch, .drop = drop_effect_batch);
BSK_MESSAGE(bsk_effect_batch_mail, BSK_HOLDS_SHARED_VALUE);

typedef struct {
    bsk_entry entry; /* by address */
    bsk_producer *producer;
} outlet;

typedef struct {
    const bsk_compiled_schema *schema;
    bsk_table outlets;
} effect_runner;

static void close_outlets(void *state) {
    effect_runner *self = state;
    BSK_FOR_EACH (outlet, each, &self->outlets.entries, entry.order) {
        bsk_table_remove(&self->outlets, self->schema->mem, &each->entry);
        bsk_producer_close(each->producer);
        bsk_free(self->schema->mem, each);
    }
}
static BSK_MESSAGE(effect_runner, .drop = close_outlets);

static bsk_err check_wanted(bsk_ctx *ctx, const bsk_effect_batch *effect_batch) {
    return bsk_interrupted(ctx) || BSK_PEEK(&effect_batch->recalled)
               ? bsk_fail(BSK_ECLOSED, "it is stopping")
               : BSK_OK;
}

static bsk_err get_outlet(effect_runner *self, bsk_bytes address, outlet **out) {
    if ((*out = BSK_TABLE_FIND(&self->outlets, address, outlet))) return BSK_OK;
    outlet *added = bsk_alloc(self->schema->mem, sizeof *added);
    if (!added) return bsk_no_memory();
    bsk_bus bus = self->schema->bus;
    bsk_err err = bsk_producer_open(&bus, address.data,
                                    BSK_OPTIONS(bsk_producer_options, .counts_only = true), 0,
                                    &added->producer);
    if (err) {
        bsk_free(self->schema->mem, added);
        return err;
    }
    bsk_table_add(&self->outlets, self->schema->mem, &added->entry,
                  bsk_text(added->producer->core.address));
    *out = added;
    return BSK_OK;
}

static bsk_err publish(effect_runner *self, const bsk_effect *effect) {
    outlet *to;
    bsk_header stable_key = {bsk_text("busker-intent"), bsk_text(effect->intent.stable_key)};
    bsk_err err = get_outlet(self, effect->intent.key, &to);
    return err ? err
               : bsk_publish_copy(to->producer, effect->meta, effect->intent.value,
                                  &(bsk_meta){.headers = &stable_key, .header_count = 1}, NULL);
}

/* It waits in steps, so that it can be stopped. */
static bsk_err await_acks(bsk_ctx *ctx, const bsk_effect_batch *effect_batch,
                          bsk_producer *producer) {
    bsk_err err = bsk_producer_flush(producer, STEP_MS);
    for (int waited = 0; err == BSK_ETIMEOUT && waited < BUS_PATIENCE_MS; waited += STEP_MS)
        if (!(err = check_wanted(ctx, effect_batch))) err = bsk_producer_flush(producer, STEP_MS);
    return err;
}

/* Publishes as many of the first effects as are for the bus and have room, and then waits. */
static void publish_some(bsk_ctx *ctx, effect_runner *self, bsk_effect_batch *effect_batch) {
    size_t count = 0;
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (bsk_effect, each, &effect_batch->effects.list, item) {
        if (each->storage || self->outlets.count > MOST_PRODUCERS || (err = publish(self, each)))
            break;
        count++;
        if (effect_batch->singly) break;
    }
    if (count) err = BSK_OK; /* the one that failed comes first in the next round */
    BSK_FOR_EACH (outlet, each, &self->outlets.entries, entry.order)
        if (!err) err = await_acks(ctx, effect_batch, each->producer);
    if (err && (effect_batch->singly || count == 0)) effect_batch->failure = bsk_error_of(err);
    if (err) effect_batch->singly = true;
    if (err || self->outlets.count > MOST_PRODUCERS) close_outlets(self);
    BSK_FOR_EACH (bsk_effect, each, &effect_batch->effects.list, item) {
        if (err || count-- == 0) break;
        bsk_effects_remove(&effect_batch->effects, each);
    }
}

static void apply_first(bsk_ctx *ctx, effect_runner *self, bsk_effect_batch *effect_batch) {
    bsk_effect *first = BSK_OWNER(effect_batch->effects.list.first, bsk_effect, item);
    bsk_disown_detail();
    bsk_err err = check_wanted(ctx, effect_batch);
    if (!err && !first->storage) {
        publish_some(ctx, self, effect_batch);
        return;
    }
    if (!err) err = first->storage->apply(first->storage, &first->intent);
    if (err) effect_batch->failure = bsk_error_of(err);
    else bsk_effects_remove(&effect_batch->effects, first);
}

static bsk_err on_effect_batch(bsk_ctx *ctx, effect_runner *self,
                               const bsk_effect_batch_mail *mail) {
    bsk_effect_batch *effect_batch = mail->effect_batch;
    effect_batch->failure.code = BSK_OK;
    while (effect_batch->effects.count && !effect_batch->failure.code)
        apply_first(ctx, self, effect_batch);
    if (!effect_batch->effects.count) effect_batch->singly = false;
    if (bsk_send_exempt(ctx, bsk_self(ctx), bsk_sender(ctx), BSK_MSG(bsk_effect_batch_mail, mail)))
        bsk_stop(ctx, bsk_sender(ctx));
    return BSK_OK;
}

BSK_ACTOR(bsk_effect_runner, effect_runner, (bsk_effect_batch_mail, on_effect_batch));

bsk_err bsk_effect_runners_spawn(bsk_ctx *ctx, const bsk_compiled_schema *schema,
                                 bsk_compiled_projector *projector) {
    bsk_err err = BSK_OK;
    for (uint32_t i = 0; !err && !projector->intake.sync && i < projector->intake.effect_threads;
         i++)
        err = bsk_spawn_blocking(ctx, BSK_POOL_EFFECTS,
                                 BSK_STATE(bsk_effect_runner, &(effect_runner){.schema = schema}),
                                 &projector->effect_runners[i]);
    return err;
}
