#include "bus/admin/steward.h"

#include "actor/post.h"
#include "actor/spawn.h"
#include "bus/admin/tally.h"

enum { RATE_WINDOW_MS = 5000, DEFAULT_METERS = 10000 };

/* Surveyors wait on the blocking pool, which the store needs too. Those that other nodes' wait for
 * have places of their own. */
enum { MOST_SURVEYORS = 3 };

typedef struct {
    bsk_entry entry; /* least recently used first */
    bsk_buf *address;
    int64_t window; /* the number of the one that `recent` is for */
    uint64_t totals[BSK_COUNTS], recent[BSK_COUNTS], earlier[BSK_COUNTS];
} meter;

typedef struct {
    bsk_bus bus;
    meter whole;
    bsk_table meters;
    uint32_t most_meters;
    bsk_pid surveyors[2][MOST_SURVEYORS];
} steward;

static void forget(steward *self, meter *old) {
    if (!old) return;
    bsk_table_remove(&self->meters, &self->bus.rt->mem, &old->entry);
    bsk_buf_unref(old->address);
    bsk_free(&self->bus.rt->mem, old);
}

static void drop_steward(void *state) {
    steward *self = state;
    BSK_FOR_EACH (meter, each, &self->meters.entries, entry.order) forget(self, each);
}
static BSK_MESSAGE(steward, .drop = drop_steward);

static void wind_on(meter *m, int64_t now_ms) {
    int64_t window = now_ms / RATE_WINDOW_MS;
    for (int i = 0; window != m->window && i < BSK_COUNTS; i++) {
        m->earlier[i] = window == m->window + 1 ? m->recent[i] : 0;
        m->recent[i] = 0;
    }
    m->window = window;
}

static void add(meter *m, const bsk_tally *tally, int64_t now_ms) {
    wind_on(m, now_ms);
    for (int i = 0; i < BSK_COUNTS; i++) {
        m->totals[i] += tally->counts[i];
        m->recent[i] += tally->counts[i];
    }
}

static meter *use_meter(steward *self, bsk_buf *address) {
    const bsk_allocator *mem = &self->bus.rt->mem;
    meter *found = BSK_TABLE_FIND(&self->meters, bsk_buf_bytes(address), meter);
    if (found) {
        bsk_list_remove(&self->meters.entries, &found->entry.order);
        bsk_list_append(&self->meters.entries, &found->entry.order);
        return found;
    }
    if (self->meters.count == self->most_meters)
        forget(self, BSK_OWNER(self->meters.entries.first, meter, entry.order));
    if (!(found = bsk_zalloc(mem, sizeof *found))) return NULL;
    found->address = bsk_buf_ref(address);
    bsk_table_add(&self->meters, mem, &found->entry, bsk_buf_bytes(address));
    return found;
}

static bsk_err on_tally(bsk_ctx *ctx, steward *self, const bsk_tally *tally) {
    meter *own = use_meter(self, tally->address);
    add(&self->whole, tally, bsk_now_ms(ctx));
    if (tally->removed) forget(self, own);
    else if (own) add(own, tally, bsk_now_ms(ctx));
    return BSK_OK;
}

/* The earlier window counts for as much of it as lies within one window of now. */
static double *rates_of(bsk_findings *found, meter *m, int64_t now_ms, size_t *count) {
    wind_on(m, now_ms);
    double rates[BSK_COUNTS], share = 1 - (double)(now_ms % RATE_WINDOW_MS) / RATE_WINDOW_MS;
    for (int i = 0; i < BSK_COUNTS; i++)
        rates[i] = ((double)m->recent[i] + share * (double)m->earlier[i]) * 1000 / RATE_WINDOW_MS;
    ProtobufCBinaryData copy = bsk_findings_keep(found, (bsk_bytes){rates, sizeof rates});
    *count = copy.len / sizeof *rates;
    return (void *)copy.data;
}

static void answer_with_counts(bsk_ctx *ctx, steward *self, const bsk_survey_mail *survey) {
    int64_t now_ms = bsk_now_ms(ctx);
    bsk_findings found;
    bsk_findings_init(&found, &ctx->rt->mem, survey);
    bsk_node_facts *node = bsk_note(&found, BSK_NODE_FACTS);
    node->n_totals = BSK_COUNTS;
    node->totals = self->whole.totals;
    node->rates = rates_of(&found, &self->whole, now_ms, &node->n_rates);
    BSK_FOR_EACH (meter, each, &self->meters.entries, entry.order) {
        if (!bsk_findings_want(&found, each->entry.key)) continue;
        bsk_channel_facts *channel = bsk_note_channel(&found, each->entry.key);
        channel->n_totals = BSK_COUNTS;
        channel->totals = each->totals;
        channel->rates = rates_of(&found, each, now_ms, &channel->n_rates);
    }
    bsk_findings_answer(ctx, &found, BSK_OK);
}

static bsk_err hire_surveyor(bsk_ctx *ctx, steward *self, bool routed) {
    for (bsk_pid *place = self->surveyors[routed]; place < self->surveyors[routed] + MOST_SURVEYORS;
         place++)
        if (!place->node || !bsk_find_actor(ctx->rt, place->id))
            return bsk_surveyor_spawn(ctx, &self->bus, place);
    return bsk_fail(BSK_ECLOSED, "too many surveys are under way");
}

static bsk_err on_survey(bsk_ctx *ctx, steward *self, const bsk_survey_mail *survey) {
    bsk_err err = bsk_grant_check(ctx->letter->grant, BSK_RIGHT_ADMIN);
    if (!err) err = hire_surveyor(ctx, self, survey->routed);
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
    return BSK_OK;
}

static bsk_err on_census(bsk_ctx *ctx, steward *self, const bsk_census *census) {
    answer_with_counts(ctx, self, census->wanted);
    return BSK_OK;
}

static bsk_err on_down(bsk_ctx *ctx, steward *self, const bsk_down *down) {
    (void)self, (void)down;
    return bsk_stop(ctx, bsk_self(ctx));
}

BSK_ACTOR(bsk_steward, steward, (bsk_tally, on_tally), (bsk_survey_mail, on_survey),
          (bsk_census, on_census), (bsk_down, on_down));

bsk_err bsk_steward_hold(const bsk_bus *bus, uint32_t counted_channels, bsk_actor **out) {
    bsk_birth birth = {
        .parent = bus->rt->system,
        .state = BSK_STATE(
            bsk_steward,
            &(steward){.bus = *bus, .most_meters = BSK_OR(counted_channels, DEFAULT_METERS)}),
        .options = BSK_OPTIONS(bsk_spawn_options, .mailbox = BSK_UNBOUNDED,
                               .name = bus->served ? BSK_STEWARD_NAME : NULL,
                               .reach = bus->served ? BSK_REACH_GUESTS : BSK_REACH_NONE)};
    return bsk_spawn_held(&bus->rt->outside, &birth, out);
}

bsk_err bsk_steward_let_go(bsk_actor *held, const bsk_bus *bus) {
    bsk_ctx ctx = bsk_ctx_of(held);
    ((steward *)held->state)->bus = *bus;
    bsk_err err = bus->pid.node ? bsk_watch(&ctx, bus->pid) : BSK_OK;
    if (err || !bus->pid.node) bsk_stop(bus->rt, ctx.self);
    bsk_let_go(held);
    return err;
}
