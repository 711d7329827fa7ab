#include "app/projection/effect_runner.h"

#include "actor/ask.h"
#include "actor/cycle.h"
#include "actor/post.h"
#include "actor/spawn.h"
#include "bus/client/producer.h"

enum { STEP_MS = 100, BUS_PATIENCE_MS = 30000, MOST_PRODUCERS = 64 };

static void drop_mission(void *mission) {
    bsk_effects_clear(&((bsk_mission *)mission)->effects);
}
BSK_MESSAGE(bsk_mission, .drop = drop_mission);
BSK_MESSAGE(bsk_mission_mail, BSK_HOLDS_A_BOX);

typedef struct {
    bsk_entry entry; /* by address */
    bsk_producer *producer;
} outlet;

typedef struct {
    const bsk_plan *plan;
    bsk_table outlets;
} emissary;

static void close_outlets(void *state) {
    emissary *self = state;
    BSK_FOR_EACH (outlet, each, &self->outlets.entries, entry.order) {
        bsk_table_remove(&self->outlets, self->plan->mem, &each->entry);
        bsk_producer_close(each->producer);
        bsk_free(self->plan->mem, each);
    }
}
static BSK_MESSAGE(emissary, .drop = close_outlets);

static bsk_err check_wanted(bsk_ctx *ctx, const bsk_mission *mission) {
    return bsk_interrupted(ctx) || BSK_PEEK(&mission->recalled)
               ? bsk_fail(BSK_ECLOSED, "it is stopping")
               : BSK_OK;
}

static bsk_err get_outlet(emissary *self, bsk_bytes address, outlet **out) {
    if ((*out = BSK_TABLE_FIND(&self->outlets, address, outlet))) return BSK_OK;
    outlet *added = bsk_alloc(self->plan->mem, sizeof *added);
    if (!added) return bsk_no_memory();
    bsk_bus bus = self->plan->bus;
    bsk_err err = bsk_producer_open(&bus, address.data,
                                    BSK_OPTIONS(bsk_producer_options, .counts_only = true), 0,
                                    &added->producer);
    if (err) {
        bsk_free(self->plan->mem, added);
        return err;
    }
    bsk_table_add(&self->outlets, self->plan->mem, &added->entry,
                  bsk_text(added->producer->core.address));
    *out = added;
    return BSK_OK;
}

static bsk_err publish(emissary *self, const bsk_effect *effect) {
    outlet *to;
    bsk_header stable_key = {bsk_text("busker-intent"), bsk_text(effect->intent.stable_key)};
    bsk_err err = get_outlet(self, effect->intent.key, &to);
    return err ? err
               : bsk_publish_copy(to->producer, effect->meta, effect->intent.value,
                                  &(bsk_meta){.headers = &stable_key, .header_count = 1}, NULL);
}

/* It waits in steps, so that it can be stopped. */
static bsk_err await_acks(bsk_ctx *ctx, const bsk_mission *mission, bsk_producer *producer) {
    bsk_err err = bsk_producer_flush(producer, STEP_MS);
    for (int waited = 0; err == BSK_ETIMEOUT && waited < BUS_PATIENCE_MS; waited += STEP_MS)
        if (!(err = check_wanted(ctx, mission))) err = bsk_producer_flush(producer, STEP_MS);
    return err;
}

/* Publishes as many of the first effects as are for the bus and have room, and then waits. */
static void publish_some(bsk_ctx *ctx, emissary *self, bsk_mission *mission) {
    size_t count = 0;
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (bsk_effect, each, &mission->effects.list, item) {
        if (each->storage || self->outlets.count > MOST_PRODUCERS || (err = publish(self, each)))
            break;
        count++;
        if (mission->singly) break;
    }
    if (count) err = BSK_OK; /* the one that failed comes first in the next round */
    BSK_FOR_EACH (outlet, each, &self->outlets.entries, entry.order)
        if (!err) err = await_acks(ctx, mission, each->producer);
    if (err && (mission->singly || count == 0)) mission->failure = bsk_error_of(err);
    if (err) mission->singly = true;
    if (err || self->outlets.count > MOST_PRODUCERS) close_outlets(self);
    BSK_FOR_EACH (bsk_effect, each, &mission->effects.list, item) {
        if (err || count-- == 0) break;
        bsk_effects_remove(&mission->effects, each);
    }
}

static void apply_first(bsk_ctx *ctx, emissary *self, bsk_mission *mission) {
    bsk_effect *first = BSK_OWNER(mission->effects.list.first, bsk_effect, item);
    bsk_disown_detail();
    bsk_err err = check_wanted(ctx, mission);
    if (!err && !first->storage) {
        publish_some(ctx, self, mission);
        return;
    }
    if (!err) err = first->storage->apply(first->storage, &first->intent);
    if (err) mission->failure = bsk_error_of(err);
    else bsk_effects_remove(&mission->effects, first);
}

static bsk_err on_mission(bsk_ctx *ctx, emissary *self, const bsk_mission_mail *mail) {
    bsk_mission *mission = mail->mission;
    mission->failure.code = BSK_OK;
    while (mission->effects.count && !mission->failure.code) apply_first(ctx, self, mission);
    if (!mission->effects.count) mission->singly = false;
    if (bsk_send_exempt(ctx, bsk_self(ctx), bsk_sender(ctx), BSK_MSG(bsk_mission_mail, mail)))
        bsk_stop(ctx, bsk_sender(ctx));
    return BSK_OK;
}

BSK_ACTOR(bsk_emissary, emissary, (bsk_mission_mail, on_mission));

bsk_err bsk_emissaries_spawn(bsk_ctx *ctx, const bsk_plan *plan, bsk_projector_plan *projector) {
    bsk_err err = BSK_OK;
    for (uint32_t i = 0; !err && !projector->intake.sync && i < projector->intake.effect_threads;
         i++)
        err = bsk_spawn_blocking(ctx, BSK_POOL_EFFECTS,
                                 BSK_STATE(bsk_emissary, &(emissary){.plan = plan}),
                                 &projector->emissaries[i]);
    return err;
}
