/* A consumer's prefetch buffer: the batches that have come from the channel and wait for the
 * application, and the Settle that reports on them. */
#include "bus/client/consumer.h"

enum { TICK_MS = 500 };

void bsk_consumer_free_batch(bsk_consumer *c, bsk_received_batch *received) {
    bsk_value_drop(BSK_TYPE(bsk_deliver_mail), &received->mail);
    bsk_free(c->core.mem, received->deadlines_ms);
    bsk_free(c->core.mem, received);
}

uint64_t bsk_consumer_next_credit(bsk_consumer *c) {
    if (!c->settles) return 0;
    bsk_pace_update_if_slow(&c->pace, bsk_now_ms(c->core.rt));
    c->reported_taken = c->taken;
    return c->credit_to = c->taken + (c->recalled || c->draining ? 0 : c->pace.prefetch);
}

static void send_settle(bsk_consumer *c, bsk_settle_mail *settle, bool confirm) {
    if (!bsk_handle_can_send(&c->core)) return;
    settle->n_acked_ranges = bsk_ranges_to_wire(&c->acked, &settle->acked_ranges);
    settle->taken = c->taken;
    settle->credit_to = bsk_consumer_next_credit(c);
    settle->freed = c->freed;
    settle->errors_read = c->errors_read;
    settle->serial = confirm ? ++c->serial : 0;
    c->unconfirmed = !confirm && (c->unconfirmed || settle->n_acked_ranges);
    if (confirm) c->verdict_bytes = 0;
    bsk_handle_send(&c->core, BSK_MSG(bsk_settle_mail, settle));
    bsk_ranges_clear(&c->acked);
    c->freed = c->errors_read = 0;
}

void bsk_consumer_send_settle(bsk_consumer *c, bool confirm) {
    send_settle(c, &(bsk_settle_mail)BUSKER__V1__SETTLE__INIT, confirm);
}

/* The batch is in no list. */
static void release_messages(bsk_consumer *c, bsk_received_batch *received) {
    bool current = received->session == c->session;
    if (current) c->freed += received->mail.cost;
    bool has_unconfirmed = received->serial > c->confirmed;
    if (!current || !has_unconfirmed) {
        bsk_consumer_free_batch(c, received);
        return;
    }
    bsk_batch_unref(received->mail.slice.batch);
    received->mail.slice.batch = NULL;
    bsk_list_append(&c->awaiting, &received->item);
}

static void begin_idle(bsk_consumer *c) {
    if (c->settles && !c->pace.idle) bsk_pace_begin_idle(&c->pace, bsk_now_ms(c->core.rt));
}

void bsk_consumer_finish_batch(bsk_consumer *c, bsk_received_batch *received) {
    bsk_list_remove(&c->in_use, &received->item);
    release_messages(c, received);
    if (!c->in_use.first && !c->waiting.first) begin_idle(c);
    if (c->freed && c->freed >= c->core.window / 4) bsk_consumer_send_settle(c, false);
}

/* Returns how many messages it dropped. */
static uint32_t drop_untaken_of(bsk_consumer *c, bsk_received_batch *received) {
    uint32_t untaken = received->mail.slice.count - received->taken;
    c->accepted -= untaken;
    received->unsettled -= untaken;
    bsk_list_remove(&c->waiting, &received->item);
    if (received->unsettled) bsk_list_append(&c->in_use, &received->item);
    else release_messages(c, received);
    return untaken;
}

/* Returns the leading batches that expire by `until_ms`; with BSK_NEVER, all of them. */
static void return_batches(bsk_consumer *c, int64_t until_ms, bool answers_recall) {
    bsk_settle_mail settle = BUSKER__V1__SETTLE__INIT;
    settle.returned_first = c->taken;
    BSK_FOR_EACH (bsk_received_batch, received, &c->waiting, item) {
        if (received->expires_ms > until_ms) break;
        c->taken += drop_untaken_of(c, received);
    }
    settle.returned_end = c->taken;
    settle.recalled = answers_recall;
    send_settle(c, &settle, false);
}

void bsk_consumer_return_untaken(bsk_consumer *c) {
    return_batches(c, BSK_NEVER, false);
}

/* The session actor is long overdue, so the process has been frozen, and the channel may have
 * given these messages to others. If it has not, they come again. */
static void return_if_stale(bsk_consumer *c, int64_t now_ms) {
    if (c->waiting.first && !c->core.bus.local && now_ms - BSK_GRACE_MS > c->tick_ms)
        bsk_consumer_return_untaken(c);
}

static void return_what_must_not_run(bsk_consumer *c) {
    const bsk_received_batch *next = BSK_OWNER(c->waiting.first, bsk_received_batch, item);
    bool has_sample = bsk_pace_has_sample(&c->pace);
    if (has_sample || next->expires_ms != BSK_NEVER) {
        int64_t now_ms = bsk_now_ms(c->core.rt);
        if (has_sample) bsk_pace_update(&c->pace, now_ms);
        if (next->expires_ms <= now_ms) return_batches(c, now_ms, false);
    }
    /* This is at every take, where the exact time would cost a quarter of a fast consumer's CPU. */
    if (!c->core.bus.local)
        return_if_stale(c, bsk_coarse_ns(&bsk_options_of(c->core.rt)->clock) / BSK_MS_NS);
}

bool bsk_consumer_prepare_take(bsk_consumer *c) {
    if (c->settles && c->waiting.first) return_what_must_not_run(c);
    bool was_recalled = c->recalled;
    c->recalled = false;
    if (c->waiting.first) return true;
    begin_idle(c);
    if (was_recalled) bsk_consumer_send_settle(c, false);
    return false;
}

static void index_addresses(bsk_received_batch *received, const char **out) {
    const char *address = bsk_buf_bytes(received->mail.address).data;
    const char *next = bsk_buf_bytes(received->mail.addresses).data;
    for (uint32_t i = 0; i < received->mail.slice.count; i++, next += strlen(next) + 1)
        out[i] = address = *next ? next : address;
    received->addresses = out;
}

static void advance_to(bsk_consumer *c, uint64_t offset) {
    c->next_offset = BSK_MAX(c->next_offset, offset);
    if (!c->has_had_latest) bsk_consumer_note_latest(c, NULL, true);
}

static bsk_err accept_batch(bsk_consumer *c, const bsk_deliver_mail *mail) {
    if (mail->first_tag != c->next_tag) return bsk_fail(BSK_EPROTOCOL, "a delivery is missing");
    uint32_t count = mail->slice.count;
    size_t index_size = mail->addresses ? count * sizeof(const char *) : 0;
    bsk_received_batch *received =
        bsk_alloc(c->core.mem, sizeof *received + count * (sizeof(bsk_delivery) + 1) + index_size);
    if (!received) return bsk_no_memory();
    *received =
        (bsk_received_batch){.consumer = c,
                             .rt = c->core.rt,
                             .session = c->session,
                             .identity = c->identity,
                             .expires_ms = BSK_NEVER,
                             .states = (uint8_t *)(received->deliveries + count) + index_size,
                             .unsettled = count};
    bsk_value_copy(BSK_MSG(bsk_deliver_mail, mail), &received->mail);
    if (mail->addresses) index_addresses(received, (void *)(received->deliveries + count));
    bsk_list_append(&c->waiting, &received->item);
    c->next_tag += count;
    c->accepted += count;
    if (mail->is_latest) bsk_consumer_note_latest(c, mail->slice.batch, false);
    else advance_to(c, mail->offset + count);
    if (mail->expires_ms)
        received->expires_ms = bsk_later((int64_t)mail->sent_ms, (int64_t)mail->expires_ms, 1);
    if (!c->settles) return BSK_OK;
    int64_t now_ms = bsk_now_ms(c->core.rt);
    bsk_pace_end_idle(&c->pace, now_ms);
    bsk_consumer_forget_postponed(c, mail);
    if (c->draining) bsk_consumer_return_untaken(c);
    return BSK_OK;
}

bsk_err bsk_consumer_receive(bsk_handle_core *core, bsk_msg mail) {
    bsk_consumer *c = (bsk_consumer *)core;
    if (BSK_AS(bsk_deliver_mail, mail)) return accept_batch(c, mail.value);
    if (BSK_AS(bsk_error_mail, mail)) bsk_consumer_accept_error(c, mail.value);
    if (BSK_AS(bsk_recall_mail, mail) && c->settles) {
        c->recalled |= c->waiting.first != NULL;
        return_batches(c, BSK_NEVER, true);
    }
    const bsk_opened_mail *made = BSK_AS(bsk_opened_mail, mail);
    if (made) c->identity = made->identity; /* the stream that it waited for now exists */
    const bsk_settled_mail *settled = BSK_AS(bsk_settled_mail, mail);
    if (settled && settled->position) advance_to(c, settled->position);
    if (settled) {
        c->confirmed = BSK_MAX(c->confirmed, BSK_MIN(settled->serial, c->serial));
        bsk_consumer_forget_confirmed(c, c->confirmed);
        bsk_consumer_flush_if_idle(c);
    }
    return BSK_OK;
}

/* Takes start deadlines, and acks that wait behind a slow commit must not miss theirs, so neither
 * stays unreported for long. */
static void report(bsk_consumer *c) {
    bool has_acks = bsk_ranges_count(&c->acked);
    bool confirm = c->confirmed == c->serial && (c->unconfirmed || has_acks);
    if (confirm || has_acks || c->reported_taken != c->taken) bsk_consumer_send_settle(c, confirm);
}

/* So that its producer hears of an expiry while the application is busy. Returns when the first
 * batch that is left expires. */
static int64_t return_expired(bsk_consumer *c, int64_t now_ms) {
    const bsk_received_batch *next = BSK_OWNER(c->waiting.first, bsk_received_batch, item);
    if (next && next->expires_ms <= now_ms) return_batches(c, now_ms, false);
    next = BSK_OWNER(c->waiting.first, bsk_received_batch, item);
    return next ? next->expires_ms : BSK_NEVER;
}

int64_t bsk_consumer_tick(bsk_handle_core *core, int64_t now_ms) {
    bsk_consumer *c = (bsk_consumer *)core;
    if (!c->settles) return BSK_NEVER;
    int64_t expires_ms = return_expired(c, now_ms);
    if (now_ms >= c->tick_ms) {
        return_if_stale(c, now_ms);
        report(c);
        c->tick_ms = BSK_NEVER;
    }
    bool has_work = c->waiting.first || c->in_use.first || c->awaiting.first;
    int64_t deadline_ms = c->options.deadline_ms > 0 ? c->options.deadline_ms : BSK_FOREVER;
    if (c->tick_ms == BSK_NEVER && has_work && core->connected)
        c->tick_ms = now_ms + BSK_MAX(BSK_MIN(TICK_MS, deadline_ms / 4), 1);
    return BSK_MIN(c->tick_ms, expires_ms);
}

/* What came before a loss has been trimmed too, and cannot be read again. */
void bsk_consumer_rewind(bsk_consumer *c) {
    BSK_FOR_EACH (bsk_received_batch, received, &c->waiting, item) {
        if (received->mail.is_latest) continue; /* those go on from the last that came */
        uint64_t offset = received->mail.offset + received->taken;
        uint32_t dropped = drop_untaken_of(c, received);
        if (offset < c->lost_to) bsk_consumer_lose_messages(c, dropped);
        else c->next_offset = BSK_MIN(c->next_offset, offset);
    }
}

/* Each session has a fresh window, so a subscriber that takes nothing would buffer one more window
 * after every reconnection. Keep at most two. */
static void lose_what_old_sessions_left(bsk_consumer *c) {
    uint64_t kept = 0;
    BSK_FOR_EACH (bsk_received_batch, received, &c->waiting, item) kept += received->mail.cost;
    BSK_FOR_EACH (bsk_received_batch, received, &c->waiting, item) {
        if (received->session == c->session || kept / 2 <= c->core.window) return;
        kept -= received->mail.cost;
        bsk_consumer_lose_messages(c, drop_untaken_of(c, received));
    }
}

void bsk_consumer_disconnected(bsk_handle_core *core, const char *reason) {
    (void)reason;
    bsk_consumer *c = (bsk_consumer *)core;
    if (core->kind == BSK_TOPIC) {
        c->gap = true;
        bsk_consumer_note_loss(c);
        lose_what_old_sessions_left(c);
    }
    if (c->settles) {
        /* They will be delivered again, here or elsewhere. The rest is claimed in the next Open. */
        BSK_FOR_EACH (bsk_received_batch, received, &c->waiting, item) drop_untaken_of(c, received);
        BSK_FOR_EACH (bsk_received_batch, received, &c->in_use, item) received->mail.cost = 0;
        c->in_doubt |= c->verdict_unkept && bsk_consumer_has_unconfirmed(c);
        if (core->bus.drops_claims) bsk_consumer_drop_claims(c);
    } else {
        c->session++;
        c->confirmed = c->serial;
    }
    c->next_tag = c->taken = c->reported_taken = c->overdue_below = 0;
    c->freed = c->errors_read = 0;
}

void bsk_consumer_destroy(bsk_handle_core *core) {
    bsk_consumer *c = (bsk_consumer *)core;
    bsk_consumer_forget_confirmed(c, UINT64_MAX);
    BSK_FOR_EACH (bsk_received_batch, each, &c->waiting, item) bsk_consumer_free_batch(c, each);
    BSK_FOR_EACH (bsk_received_batch, each, &c->in_use, item) bsk_consumer_free_batch(c, each);
    BSK_FOR_EACH (bsk_error_record, record, &c->errors, item) bsk_free(core->mem, record);
    bsk_ranges_free(&c->acked, core->mem);
    bsk_buffer_free(&c->claims, core->mem);
    bsk_release(c->filter);
    bsk_batch_unref(c->last_latest);
}
