#include "app/projection/effect_runner.h"

#include "actor/internal.h"
#include "app/projection/storage_call.h"
#include "bus/client/producer.h"

enum { STEP_MS = 100, BUS_PATIENCE_MS = 30000, MOST_PRODUCERS = 64 };

static void drop_effect_batch(void *batch) {
    bsk_effects_clear(&((bsk_effect_batch *)batch)->effects);
    bsk_effects_clear(&((bsk_effect_batch *)batch)->refused);
}
BSK_MESSAGE(bsk_effect_batch, .drop = drop_effect_batch);
BSK_MESSAGE(bsk_effect_batch_mail, BSK_HOLDS_SHARED_VALUE);

typedef struct {
    bsk_entry entry; /* by address */
    bsk_producer *producer;
} cached_producer;

typedef struct {
    const bsk_compiled_schema *schema;
    bsk_table producers;
} effect_runner;

static void close_producers(void *state) {
    effect_runner *self = state;
    BSK_FOR_EACH (cached_producer, each, &self->producers.entries, entry.order) {
        bsk_table_remove(&self->producers, self->schema->mem, &each->entry);
        bsk_producer_close(each->producer);
        bsk_free(self->schema->mem, each);
    }
}
static BSK_MESSAGE(effect_runner, .drop = close_producers);

static bsk_err check_wanted(bsk_ctx *ctx, const bsk_effect_batch *batch) {
    return bsk_interrupted(ctx) || BSK_PEEK(&batch->cancelled)
               ? bsk_fail(BSK_ECLOSED, "it is stopping")
               : BSK_OK;
}

static bsk_err get_producer(effect_runner *self, bsk_bytes address, cached_producer **out) {
    if ((*out = BSK_TABLE_FIND(&self->producers, address, cached_producer))) return BSK_OK;
    cached_producer *added = bsk_alloc(self->schema->mem, sizeof *added);
    if (!added) return bsk_no_memory();
    bsk_bus bus = self->schema->bus;
    bsk_err err = bsk_producer_open(&bus, address.data,
                                    BSK_OPTIONS(bsk_producer_options, .counts_only = true), 0,
                                    &added->producer);
    if (err) {
        bsk_free(self->schema->mem, added);
        return err;
    }
    bsk_table_add(&self->producers, self->schema->mem, &added->entry,
                  bsk_text(added->producer->core.address));
    *out = added;
    return BSK_OK;
}

static bsk_err publish(effect_runner *self, const bsk_effect *effect) {
    cached_producer *to;
    bsk_header stable_key = {bsk_text("busker-intent"), bsk_text(effect->intent.stable_key)};
    bsk_err err = get_producer(self, effect->intent.key, &to);
    return err ? err
               : bsk_publish_copy(to->producer, effect->meta, effect->intent.value,
                                  &(bsk_meta){.headers = &stable_key, .header_count = 1}, NULL);
}

/* Waits in short steps, so that stopping the runner does not take long. */
static bsk_err await_acks(bsk_ctx *ctx, const bsk_effect_batch *batch, bsk_producer *producer) {
    bsk_err err = bsk_producer_flush(producer, STEP_MS);
    if (err != BSK_ETIMEOUT) return err;
    bsk_begin_external_wait();
    for (int waited = 0; err == BSK_ETIMEOUT && waited < BUS_PATIENCE_MS; waited += STEP_MS)
        if (!(err = check_wanted(ctx, batch))) err = bsk_producer_flush(producer, STEP_MS);
    bsk_end_external_wait();
    return err;
}

/* Publishes the leading effects that are for the bus, while there is room, and waits for their
 * acks. */
static void publish_some(bsk_ctx *ctx, effect_runner *self, bsk_effect_batch *batch) {
    size_t count = 0;
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (bsk_effect, each, &batch->effects.list, item) {
        if (each->storage || self->producers.count > MOST_PRODUCERS || (err = publish(self, each)))
            break;
        count++;
        if (batch->one_by_one) break;
    }
    if (count) err = BSK_OK; /* the one that failed comes first in the next round */
    BSK_FOR_EACH (cached_producer, each, &self->producers.entries, entry.order)
        if (!err) err = await_acks(ctx, batch, each->producer);
    if (err && (batch->one_by_one || count == 0)) batch->failure = bsk_error_of(err);
    if (err) batch->one_by_one = true;
    if (err || self->producers.count > MOST_PRODUCERS) close_producers(self);
    BSK_FOR_EACH (bsk_effect, each, &batch->effects.list, item) {
        if (err || count-- == 0) break;
        bsk_effects_remove(&batch->effects, each);
    }
}

static void apply_first(bsk_ctx *ctx, effect_runner *self, bsk_effect_batch *batch) {
    bsk_effect *first = BSK_OWNER(batch->effects.list.first, bsk_effect, item);
    bsk_disown_detail();
    bsk_err err = check_wanted(ctx, batch);
    if (!err && !first->storage) {
        publish_some(ctx, self, batch);
        return;
    }
    bsk_storage_call call = {.cancelled = &batch->cancelled};
    if (!err) err = bsk_storage_apply(&call, first->storage, &first->intent);
    if (!err) bsk_effects_remove(&batch->effects, first);
    else if (call.refused)
        err =
            bsk_effects_set_aside(&batch->effects, first, bsk_error_of(err).text, &batch->refused);
    if (!err) return;
    batch->failure = bsk_error_of(err);
    batch->retry_after_ms = call.retry_after_ms;
}

static bsk_err on_effect_batch(bsk_ctx *ctx, effect_runner *self,
                               const bsk_effect_batch_mail *mail) {
    bsk_effect_batch *batch = mail->batch;
    batch->failure.code = BSK_OK;
    batch->retry_after_ms = 0;
    batch->refused.mem = batch->effects.mem;
    while (batch->effects.count && !batch->failure.code) apply_first(ctx, self, batch);
    if (!batch->effects.count) batch->one_by_one = false;
    if (bsk_send_exempt(ctx, bsk_self(ctx), bsk_sender(ctx), BSK_MSG(bsk_effect_batch_mail, mail)))
        bsk_stop(ctx, bsk_sender(ctx));
    return BSK_OK;
}

BSK_ACTOR(bsk_effect_runner, effect_runner, (bsk_effect_batch_mail, on_effect_batch));

static bsk_err spawn_runner(bsk_ctx *ctx, const bsk_compiled_schema *schema, bsk_pid *out) {
    return bsk_spawn_blocking(ctx, BSK_POOL_EFFECTS,
                              BSK_STATE(bsk_effect_runner, &(effect_runner){.schema = schema}),
                              out);
}

bsk_err bsk_effect_batch_send(bsk_ctx *ctx, const bsk_compiled_schema *schema,
                              const bsk_compiled_projector *projector, uint32_t partition,
                              bsk_effect_batch *batch) {
    uint32_t shared = projector->intake.effect_threads;
    bsk_err err = shared || batch->runner.node ? BSK_OK : spawn_runner(ctx, schema, &batch->runner);
    if (err) return err;
    bsk_pid runner = shared ? projector->effect_runners[partition % shared] : batch->runner;
    return bsk_send_exempt(ctx, bsk_self(ctx), runner,
                           BSK_MSG(bsk_effect_batch_mail, &(bsk_effect_batch_mail){batch}));
}

bsk_err bsk_effect_runners_spawn(bsk_ctx *ctx, const bsk_compiled_schema *schema,
                                 bsk_compiled_projector *projector) {
    bsk_err err = BSK_OK;
    for (uint32_t i = 0; !err && !projector->intake.sync && i < projector->intake.effect_threads;
         i++)
        err = spawn_runner(ctx, schema, &projector->effect_runners[i]);
    return err;
}
