/* A consumer's prefetch buffer: the batches and errors that have come from the channel and wait for
 * the application, and the Settle that reports on them. */
#include "bus/client/consumer.h"

#include <inttypes.h>
#include <stdio.h>

static void destroy_received(bsk_consumer *c, bsk_received_batch *received) {
    bsk_value_drop(BSK_TYPE(bsk_deliver_mail), &received->mail);
    bsk_free(c->core.mem, received);
}

void bsk_consumer_send_settle(bsk_consumer *c, bool confirm) {
    if (!bsk_handle_can_send(&c->core)) return;
    bsk_settle_mail settle = BUSKER__V1__SETTLE__INIT;
    settle.n_acked_ranges = bsk_ranges_to_wire(&c->acked, &settle.acked_ranges);
    settle.taken = c->taken;
    settle.freed = c->freed;
    settle.errors_read = c->errors_read;
    settle.serial = confirm ? ++c->serial : 0;
    c->unconfirmed = !confirm && (c->unconfirmed || settle.n_acked_ranges);
    bsk_handle_send(&c->core, BSK_MSG(bsk_settle_mail, &settle));
    bsk_ranges_clear(&c->acked);
    c->freed = c->errors_read = 0;
}

void bsk_consumer_free_received_batch(bsk_consumer *c, bsk_received_batch *received) {
    if (received->session == c->session) c->freed += received->mail.cost;
    bsk_list_remove(&c->in_use, &received->item);
    destroy_received(c, received);
    if (c->freed && c->freed >= c->core.window / 4) bsk_consumer_send_settle(c, false);
}

static bsk_err accept_received(bsk_consumer *c, const bsk_deliver_mail *mail) {
    if (mail->first_tag != c->next_tag) return bsk_fail(BSK_EPROTOCOL, "a delivery is missing");
    uint32_t count = mail->slice.count;
    bsk_received_batch *received =
        bsk_alloc(c->core.mem, sizeof *received + count * sizeof(bsk_delivery));
    if (!received) return bsk_no_memory();
    *received = (bsk_received_batch){
        .consumer = c, .session = c->session, .identity = c->identity, .unsettled = count};
    bsk_value_copy(BSK_MSG(bsk_deliver_mail, mail), &received->mail);
    bsk_list_append(&c->waiting, &received->item);
    c->next_tag += count;
    c->accepted += count;
    c->next_offset = BSK_MAX(c->next_offset, mail->offset + count);
    return BSK_OK;
}

static size_t unread_errors(const bsk_consumer *c) {
    size_t count = 0;
    for (const bsk_item *item = c->errors.first; item; item = item->next) count++;
    return count;
}

static void lose_messages(bsk_consumer *c, uint64_t count) {
    c->messages_lost += count;
    bsk_consumer_note_loss(c);
}

static void on_loss(bsk_consumer *c, uint64_t count) {
    lose_messages(c, count);
    if (c->core.kind == BSK_STREAM && !c->settles) c->lost_to = c->next_offset += count;
}

static void accept_error(bsk_consumer *c, const bsk_error_mail *mail) {
    bsk_channel_error_kind kind = (bsk_channel_error_kind)mail->kind;
    if (kind == BSK_MESSAGES_LOST) on_loss(c, mail->count);
    if (kind == BSK_ERRORS_LOST) c->errors_lost += mail->count;
    if (kind == BSK_GAP) {
        c->gap = true;
        bsk_copy_line(c->core.obstacle.text, BSK_TEXT_MAX, bsk_from_proto(mail->text));
    }
    bsk_consumer_note_loss(c);
    if (kind != BSK_PUBLISHED_ERROR) return;
    bsk_error_record *record =
        unread_errors(c) < BSK_UNREAD_ERRORS_MAX ? bsk_alloc(c->core.mem, sizeof *record) : NULL;
    if (!record) {
        c->errors_lost++;
        c->errors_read++;
        return;
    }
    record->error = (bsk_channel_error){.kind = kind, .count = 1};
    record->session = c->session;
    bsk_copy_line(record->address, sizeof record->address, bsk_from_proto(mail->address));
    bsk_copy_line(record->text, sizeof record->text, bsk_from_proto(mail->text));
    bsk_list_append(&c->errors, &record->item);
}

bsk_err bsk_consumer_receive(bsk_handle_core *core, bsk_msg mail) {
    bsk_consumer *c = (bsk_consumer *)core;
    if (BSK_AS(bsk_deliver_mail, mail)) return accept_received(c, mail.value);
    if (BSK_AS(bsk_error_mail, mail)) accept_error(c, mail.value);
    const bsk_opened_mail *made = BSK_AS(bsk_opened_mail, mail);
    if (made) c->identity = made->identity; /* the stream that it waited for now exists */
    const bsk_settled_mail *settled = BSK_AS(bsk_settled_mail, mail);
    if (settled) {
        c->confirmed = BSK_MAX(c->confirmed, BSK_MIN(settled->serial, c->serial));
        bsk_consumer_flush_if_idle(c);
    }
    return BSK_OK;
}

static void take_published_error(bsk_consumer *c) {
    bsk_error_record *record = BSK_OWNER(c->errors.first, bsk_error_record, item);
    bsk_list_remove(&c->errors, &record->item);
    c->last_taken = *record;
    c->errors_read += record->session == c->session;
    bsk_free(c->core.mem, record);
    bsk_consumer_send_settle(c, false);
}

#define FELL_BEHIND "fell behind and lost %" PRIu64 " messages"
#define LOST_ERRORS "lost %" PRIu64 " published errors"
#define MET_A_GAP "messages may have been lost in a gap: %s"

static const char *cause_of_gap(const bsk_consumer *c) {
    return c->core.kind == BSK_STREAM
               ? "the stream has been replaced, or restored to an earlier state"
               : c->core.obstacle.text;
}

bsk_err bsk_consumer_unread_losses(bsk_handle_core *core) {
    const bsk_consumer *c = (bsk_consumer *)core;
    if (c->messages_lost)
        return bsk_fail(BSK_EFAILED, FELL_BEHIND "%s", c->messages_lost,
                        c->gap ? ", and perhaps more in a gap" : "");
    if (c->gap) return bsk_fail(BSK_EFAILED, MET_A_GAP, cause_of_gap(c));
    return c->errors_lost ? bsk_fail(BSK_EFAILED, LOST_ERRORS, c->errors_lost) : BSK_OK;
}

const bsk_channel_error *bsk_consumer_take_error(bsk_consumer *c) {
    if (!bsk_consumer_has_error(c)) return NULL;
    bsk_error_record *out = &c->last_taken;
    memcpy(out->address, c->core.address, sizeof out->address);
    if (c->errors.first) {
        take_published_error(c);
    } else if (c->messages_lost) {
        out->error = (bsk_channel_error){.kind = BSK_MESSAGES_LOST, .count = c->messages_lost};
        snprintf(out->text, sizeof out->text, FELL_BEHIND, c->messages_lost);
        c->messages_lost = 0;
    } else if (c->errors_lost) {
        out->error = (bsk_channel_error){.kind = BSK_ERRORS_LOST, .count = c->errors_lost};
        snprintf(out->text, sizeof out->text, LOST_ERRORS, c->errors_lost);
        c->errors_lost = 0;
    } else if (c->gap) {
        out->error = (bsk_channel_error){.kind = BSK_GAP};
        snprintf(out->text, sizeof out->text, MET_A_GAP, cause_of_gap(c));
        c->gap = false;
    } else if (c->denial_unread) {
        out->error = (bsk_channel_error){.kind = BSK_DENIED};
        snprintf(out->text, sizeof out->text, "%s", c->core.obstacle.text);
        c->denial_unread = false;
    } else {
        out->error = (bsk_channel_error){.kind = BSK_REFUSED};
        snprintf(out->text, sizeof out->text, "%s", c->core.refusal.text);
        c->refusal_unread = false;
    }
    c->empty_takes = 0;
    if (!bsk_consumer_has_error(c)) bsk_handle_losses_read(&c->core);
    out->error.consumer = c;
    out->error.address = out->address;
    out->error.text = out->text;
    return &out->error;
}

/* Returns how many messages it dropped. */
static uint32_t drop_untaken_of(bsk_consumer *c, bsk_received_batch *received) {
    uint32_t untaken = received->mail.slice.count - received->taken;
    c->accepted -= untaken;
    received->unsettled -= untaken;
    bsk_list_remove(&c->waiting, &received->item);
    if (received->unsettled) bsk_list_append(&c->in_use, &received->item);
    else destroy_received(c, received);
    return untaken;
}

/* What came before a loss has been trimmed too, and cannot be read again. */
void bsk_consumer_rewind(bsk_consumer *c) {
    BSK_FOR_EACH (bsk_received_batch, received, &c->waiting, item) {
        uint64_t offset = received->mail.offset + received->taken;
        uint32_t dropped = drop_untaken_of(c, received);
        if (offset < c->lost_to) lose_messages(c, dropped);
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
        lose_messages(c, drop_untaken_of(c, received));
    }
}

void bsk_consumer_disconnected(bsk_handle_core *core, const char *reason) {
    (void)reason;
    bsk_consumer *c = (bsk_consumer *)core;
    if (core->kind == BSK_TOPIC) {
        c->gap = true;
        bsk_consumer_note_loss(c);
        lose_what_old_sessions_left(c);
    } else if (c->settles) {
        c->in_doubt |= c->unconfirmed || c->confirmed < c->serial || bsk_ranges_count(&c->acked);
        /* They will be delivered again, here or elsewhere. */
        BSK_FOR_EACH (bsk_received_batch, received, &c->waiting, item) drop_untaken_of(c, received);
    }
    c->session++;
    c->confirmed = c->serial;
    c->unconfirmed = false;
    c->next_tag = c->taken = c->freed = c->errors_read = 0;
    bsk_ranges_clear(&c->acked);
}

void bsk_consumer_destroy(bsk_handle_core *core) {
    bsk_consumer *c = (bsk_consumer *)core;
    BSK_FOR_EACH (bsk_received_batch, received, &c->waiting, item) destroy_received(c, received);
    BSK_FOR_EACH (bsk_received_batch, received, &c->in_use, item) destroy_received(c, received);
    BSK_FOR_EACH (bsk_error_record, record, &c->errors, item) bsk_free(core->mem, record);
    bsk_ranges_free(&c->acked, core->mem);
}
