/* The errors that wait for a consumer's application: published ones, losses, gaps and refusals. */
#include "bus/client/consumer.h"

#include <inttypes.h>
#include <stdio.h>

/* A channel sends only BSK_UNREAD_ERRORS_MAX ahead of the application, but does so afresh in each
 * session, and on each node of a cluster. */
enum { KEPT_ERRORS_MAX = 32 * BSK_UNREAD_ERRORS_MAX };

void bsk_consumer_lose_messages(bsk_consumer *c, uint64_t count) {
    c->messages_lost += count;
    bsk_consumer_note_loss(c);
}

static void on_loss(bsk_consumer *c, uint64_t count) {
    bsk_consumer_lose_messages(c, count);
    if (c->core.kind == BSK_STREAM && !c->settles) c->lost_to = c->next_offset += count;
}

void bsk_consumer_accept_error(bsk_consumer *c, const bsk_error_mail *mail) {
    bsk_channel_error_kind kind = (bsk_channel_error_kind)mail->kind;
    if (kind == BSK_MESSAGES_LOST) on_loss(c, mail->count);
    if (kind == BSK_ERRORS_LOST) c->errors_lost += mail->count;
    if (kind == BSK_OVERDUE) {
        c->overdue += mail->count;
        c->overdue_below = BSK_MAX(c->overdue_below, mail->tag + mail->count);
    }
    if (kind == BSK_GAP) {
        c->gap = true;
        bsk_copy_line(c->core.obstacle.text, BSK_TEXT_MAX, bsk_from_proto(mail->text));
    }
    bsk_consumer_note_loss(c);
    if (kind != BSK_PUBLISHED_ERROR) return;
    bsk_error_record *record =
        c->error_count < KEPT_ERRORS_MAX ? bsk_alloc(c->core.mem, sizeof *record) : NULL;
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
    c->error_count++;
}

static void take_published_error(bsk_consumer *c) {
    bsk_error_record *record = BSK_OWNER(c->errors.first, bsk_error_record, item);
    bsk_list_remove(&c->errors, &record->item);
    c->error_count--;
    c->last_taken = *record;
    c->errors_read += record->session == c->session;
    bsk_free(c->core.mem, record);
    bsk_consumer_send_settle(c, false);
}

#define FELL_BEHIND "fell behind and lost %" PRIu64 " messages"
#define LOST_ERRORS "lost %" PRIu64 " published errors"
#define OVERDUE "%" PRIu64 " messages were not settled in time, and are offered again"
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
    if (c->overdue) return bsk_fail(BSK_EFAILED, OVERDUE, c->overdue);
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
    } else if (c->overdue) {
        out->error = (bsk_channel_error){.kind = BSK_OVERDUE, .count = c->overdue};
        snprintf(out->text, sizeof out->text, OVERDUE, c->overdue);
        c->overdue = 0;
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
