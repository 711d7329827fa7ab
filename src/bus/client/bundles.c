/* Sends a sequencer's bundles, and has the actor that applies their receipts. A bundle speaks for
 * several producers, any of which may close, so its receipt cannot go to one of their actors. */
#include "bus/client/sequencer.h"

typedef struct {
    bsk_sequencer *sequencer;
} receipt_actor;

static bsk_err share_sequencer(void *copy) {
    bsk_refs_take(&((receipt_actor *)copy)->sequencer->refs);
    return BSK_OK;
}

static void unshare_sequencer(void *value) {
    bsk_sequencer_unref(((receipt_actor *)value)->sequencer);
}
static BSK_MESSAGE(receipt_actor, .clone = share_sequencer, .drop = unshare_sequencer);

static void wake_session_actor(bsk_handle_core *core) {
    if (core->wakeup) bsk_actor_event_signal(core->rt, core->wakeup);
}

/* Its session actor gives it the outcome. */
static void give_up(bsk_in_flight *entry) {
    bsk_sequencer_place(entry, NULL);
    entry->giving_up = entry->producer->any_giving_up = true;
    wake_session_actor(&entry->producer->core);
}

static void settle_run(bsk_in_flight *entry, bool acked) {
    bsk_producer *p = entry->producer;
    bsk_sequencer_place(entry, NULL);
    if (acked ? bsk_in_flight_ack(entry) : entry->cut_off) give_up(entry);
    p->core.progress++;
    if (p->core.lingering || p->set_aside.first) wake_session_actor(&p->core);
    bsk_handle_signal_if_heard(&p->core);
}

static bsk_err on_receipt(bsk_ctx *ctx, receipt_actor *self, const bsk_receipt_mail *receipt) {
    bsk_sequencer *s = self->sequencer;
    const uint32_t *unsettled = receipt->unsettled_runs;
    size_t next = 0, count = receipt->n_unsettled_runs;
    bsk_cond_acquire(&s->lock);
    BSK_FOR_EACH (bsk_in_flight, entry, &s->bundled, turn) {
        if (entry->bundle > receipt->serial) break;
        bool ours = entry->cut_off || bsk_pid_equal(bsk_sender(ctx), entry->producer->core.channel);
        if (entry->bundle < receipt->serial || !ours) continue;
        while (next < count && unsettled[next] < entry->run) next++;
        settle_run(entry, next == count || unsettled[next] != entry->run);
    }
    bsk_sequencer_advance(s);
    bsk_cond_wake_and_release(&s->lock);
    return BSK_OK;
}

static bsk_err on_wakeup(bsk_ctx *ctx, receipt_actor *self, const bsk_none *none) {
    (void)ctx, (void)none;
    bsk_sequencer *s = self->sequencer;
    bsk_cond_acquire(&s->lock);
    BSK_FOR_EACH (bsk_in_flight, entry, &s->bundled, turn)
        if (entry->cut_off) give_up(entry);
    bsk_sequencer_advance(s);
    bsk_cond_release(&s->lock);
    return BSK_OK;
}

/* Unless it was told to stop, the runtime is ending or memory ran out. */
static bsk_err on_stopping(bsk_ctx *ctx, receipt_actor *self, const bsk_stopping *stopping) {
    (void)stopping;
    bsk_sequencer *s = self->sequencer;
    bsk_cond_acquire(&s->lock);
    if (bsk_pid_equal(s->actor, bsk_self(ctx))) {
        s->actor = BSK_NO_PID;
        s->wakeup = NULL;
        BSK_FOR_EACH (bsk_in_flight, entry, &s->bundled, turn) {
            if (!entry->cut_off) bsk_handle_fault(&entry->producer->core);
            give_up(entry);
        }
    }
    bsk_cond_release(&s->lock);
    return BSK_OK;
}

/* The session actors deal with mail that could not be delivered, when they get Down. */
static bsk_err ignore(bsk_ctx *ctx, receipt_actor *self, const bsk_any *mail) {
    (void)ctx, (void)self, (void)mail;
    return BSK_OK;
}

BSK_ACTOR(bsk_bundle_receipts, receipt_actor, (bsk_receipt_mail, on_receipt), (bsk_none, on_wakeup),
          (bsk_stopping, on_stopping), (bsk_any, ignore));

static bsk_err start_actor(bsk_sequencer *s, bool local) {
    bsk_reach reach = local ? BSK_REACH_NONE : BSK_REACH_GUESTS;
    bsk_spawn_args args = {
        .parent = bsk_system_actor(s->rt),
        .state = BSK_STATE(bsk_bundle_receipts, &(receipt_actor){s}),
        .options = BSK_OPTIONS(bsk_spawn_options, .reach = reach, .mailbox = BSK_UNBOUNDED)};
    bsk_actor *actor;
    bsk_err err = bsk_spawn_held(bsk_outside(s->rt), &args, &actor);
    if (err) return err;
    bsk_ctx ctx = bsk_ctx_of(actor);
    s->actor = ctx.self;
    bsk_allow_inline(&ctx);
    err = bsk_wakeup_new(&ctx, &s->wakeup);
    bsk_start_held(actor);
    if (err) bsk_sequencer_stop_actor(s);
    return err;
}

void bsk_sequencer_stop_actor(bsk_sequencer *s) {
    if (s->actor.node) bsk_stop(s->rt, s->actor);
    s->actor = BSK_NO_PID;
    s->wakeup = NULL;
}

void bsk_sequencer_cut_off(bsk_in_flight *entry) {
    bsk_sequencer *s = entry->producer->sequencer;
    entry->cut_off = true;
    bsk_actor_event_signal(s->rt, s->wakeup);
}

static bsk_err encode_runs(const bsk_sequencer *s, size_t count, bsk_buf **out) {
    uint8_t *runs = bsk_alloc(s->mem, count * BSK_RUN_BYTES_MAX), *end = runs;
    if (!runs) return bsk_no_memory();
    for (const bsk_item *turn = s->queue.first; count--; turn = turn->next) {
        const bsk_in_flight *entry = BSK_OWNER(turn, bsk_in_flight, turn);
        bsk_run run = {entry->producer->core.session_actor.id, entry->first, entry->slice.count};
        end = bsk_put_run(end, run);
    }
    bsk_err err = bsk_buf_new(s->mem, (bsk_bytes){runs, (size_t)(end - runs)}, out);
    bsk_free(s->mem, runs);
    return err;
}

bsk_err bsk_sequencer_send_bundle(bsk_sequencer *s, const bsk_in_flight *last, size_t entries) {
    const bsk_handle_core *core = &last->producer->core;
    bsk_bundle_mail mail = {BSK_OWNER(s->queue.first, bsk_in_flight, turn)->slice,
                            .serial = s->serial + 1};
    mail.slice.count = last->slice.first + last->slice.count - mail.slice.first;
    bsk_err err = s->actor.node ? BSK_OK : start_actor(s, core->bus.local);
    if (!err) err = encode_runs(s, entries, &mail.runs);
    if (!err)
        err = bsk_cond_send(&s->lock, s->rt, s->actor, core->channel,
                            BSK_MSG(bsk_bundle_mail, &mail));
    bsk_buf_unref(mail.runs);
    if (!err) s->serial++;
    return err;
}
