/* Carrying a consumer's jobs over to its next session. It keeps each ack and verdict until the
 * channel has confirmed it. In the next Open it claims, under new tags, all that it has taken and
 * has no confirmation for, and then it sends those acks and verdicts again. */
#include "bus/client/consumer.h"

/* Verdicts ask for no answer themselves, so one is asked for once they hold this much memory. */
enum { CONFIRM_AFTER_BYTES = 32 << 10 };

typedef struct {
    bsk_item item;
    bsk_received_batch *received;
    uint32_t position;
    Busker__V1__Verdict__Kind kind;
    uint64_t serial; /* of the Settle whose confirmation covers it */
    int64_t ms;
    size_t size;
    char data[];
} kept_verdict;

/* A verdict leaves at once, behind the acks that came before it. */
static void send_verdict(bsk_consumer *c, uint64_t tag, Busker__V1__Verdict__Kind kind,
                         bsk_bytes data, int64_t ms) {
    if (!bsk_handle_can_send(&c->core)) return;
    if (bsk_ranges_count(&c->acked)) bsk_consumer_send_settle(c, false);
    bsk_verdict_mail verdict = BUSKER__V1__VERDICT__INIT;
    verdict.kind = kind;
    verdict.tag = tag;
    verdict.data = bsk_to_proto(data);
    verdict.ms = ms;
    verdict.taken = c->taken;
    verdict.credit_to = bsk_consumer_next_credit(c);
    bsk_handle_send(&c->core, BSK_MSG(bsk_verdict_mail, &verdict));
}

static bool keep_deadline(bsk_consumer *c, const bsk_delivery *delivery, int64_t ms) {
    bsk_received_batch *received = delivery->received;
    if (!received->deadlines_ms)
        received->deadlines_ms =
            bsk_zalloc(c->core.mem, received->mail.slice.count * sizeof(int64_t));
    if (!received->deadlines_ms) return false;
    int64_t usual_ms =
        BSK_OR(bsk_time_or(c->options.deadline_ms, BSK_DEFAULT_DEADLINE_MS), BSK_FOREVER);
    received->deadlines_ms[bsk_delivery_position(delivery)] =
        bsk_later(bsk_now_ms(c->core.rt), BSK_OR(ms, usual_ms), 1);
    return true;
}

static bool keep_verdict(bsk_consumer *c, const bsk_delivery *delivery,
                         Busker__V1__Verdict__Kind kind, bsk_bytes data, int64_t ms) {
    bsk_received_batch *received = delivery->received;
    uint32_t position = bsk_delivery_position(delivery);
    kept_verdict *kept = bsk_alloc(c->core.mem, sizeof *kept + data.size);
    received->states[position] = kept ? BSK_VERDICT_GIVEN : BSK_VERDICT_CONFIRMED;
    received->serial = c->serial + 1;
    c->unconfirmed = true;
    c->verdict_unkept |= !kept;
    if (!kept) return false;
    *kept = (kept_verdict){{0}, received, position, kind, received->serial, ms, data.size};
    bsk_put(kept->data, data);
    bsk_list_append(&c->verdicts, &kept->item);
    c->postponements += kind == BSK_VERDICT(POSTPONE);
    c->verdict_bytes += sizeof *kept + sizeof *received + data.size;
    return true;
}

bsk_err bsk_consumer_give_verdict(bsk_consumer *c, const bsk_delivery *delivery,
                                  Busker__V1__Verdict__Kind kind, bsk_bytes data, int64_t ms) {
    bool kept = kind == BSK_VERDICT(EXTEND) ? keep_deadline(c, delivery, ms)
                                            : keep_verdict(c, delivery, kind, data, ms);
    uint64_t tag = delivery->received->mail.first_tag + bsk_delivery_position(delivery);
    send_verdict(c, tag, kind, data, ms);
    if (c->verdict_bytes >= CONFIRM_AFTER_BYTES) bsk_consumer_send_settle(c, true);
    return kept || bsk_handle_can_send(&c->core) ? BSK_OK : bsk_no_memory();
}

static void forget_verdict(bsk_consumer *c, kept_verdict *kept) {
    kept->received->states[kept->position] = BSK_VERDICT_CONFIRMED;
    c->postponements -= kept->kind == BSK_VERDICT(POSTPONE);
    bsk_list_remove(&c->verdicts, &kept->item);
    bsk_free(c->core.mem, kept);
}

/* A postponement spends no attempt, so if it were resent, the channel could not tell it from a
 * verdict on this new delivery. */
void bsk_consumer_forget_postponed(bsk_consumer *c, const bsk_deliver_mail *again) {
    if (!c->postponements) return;
    BSK_FOR_EACH (kept_verdict, kept, &c->verdicts, item) {
        const bsk_deliver_mail *earlier = &kept->received->mail;
        if (kept->kind == BSK_VERDICT(POSTPONE) && earlier->source == again->source &&
            earlier->offset + kept->position - again->offset < again->slice.count)
            forget_verdict(c, kept);
    }
}

void bsk_consumer_forget_confirmed(bsk_consumer *c, uint64_t serial) {
    BSK_FOR_EACH (kept_verdict, kept, &c->verdicts, item) {
        if (kept->serial > serial) break;
        forget_verdict(c, kept);
    }
    BSK_FOR_EACH (bsk_received_batch, received, &c->awaiting, item) {
        if (received->serial > serial) continue;
        bsk_list_remove(&c->awaiting, &received->item);
        bsk_consumer_free_batch(c, received);
    }
}

void bsk_consumer_drop_claims(bsk_consumer *c) {
    c->in_doubt |= bsk_consumer_has_unconfirmed(c);
    bsk_consumer_forget_confirmed(c, UINT64_MAX);
    bsk_ranges_clear(&c->acked);
    c->session++;
    c->confirmed = c->serial;
    c->unconfirmed = false;
}

static bool needs_claim(const bsk_consumer *c, const bsk_received_batch *received, uint32_t at) {
    uint8_t state = received->states[at];
    return state == BSK_ACK_GIVEN ? received->serial > c->confirmed
                                  : state != BSK_VERDICT_CONFIRMED;
}

/* Gives each batch of the list the tags from *tag on. */
static bsk_err claim_batches(bsk_consumer *c, const bsk_list *batches, uint64_t *tag) {
    BSK_FOR_EACH (bsk_received_batch, received, batches, item) {
        if (received->session != c->session) continue;
        bsk_deliver_mail *mail = &received->mail;
        mail->first_tag = *tag;
        *tag += received->taken;
        for (uint32_t first = 0, end; first < received->taken; first = end + 1) {
            for (end = first; end < received->taken && needs_claim(c, received, end);) end++;
            bsk_claim claim = {mail->first_tag + first, mail->source, mail->offset + first,
                               end - first, mail->attempt};
            bsk_err err =
                claim.count ? bsk_buffer_append(&c->claims, c->core.mem, BSK_KEY(claim)) : BSK_OK;
            if (err) return err;
        }
    }
    return BSK_OK;
}

bsk_err bsk_consumer_fill_claims(bsk_consumer *c, bsk_open_mail *open) {
    uint64_t tag = 0;
    c->claims.size = 0;
    bsk_err err = claim_batches(c, &c->awaiting, &tag);
    if (!err) err = claim_batches(c, &c->in_use, &tag);
    open->claims = (void *)c->claims.data;
    open->n_claims = c->claims.size / sizeof(uint64_t);
    return err;
}

static bsk_err gather_acks(bsk_consumer *c, const bsk_list *batches) {
    BSK_FOR_EACH (bsk_received_batch, received, batches, item) {
        if (received->session != c->session || received->serial <= c->confirmed) continue;
        for (uint32_t i = 0; i < received->taken; i++) {
            uint64_t tag = received->mail.first_tag + i;
            /* An ack that was confirmed, and so not claimed, may lie past the last claim. */
            bsk_err err = received->states[i] == BSK_ACK_GIVEN && tag < c->next_tag
                              ? bsk_ranges_add(&c->acked, c->core.mem, (bsk_range){tag, tag + 1})
                              : BSK_OK;
            if (err) return err;
        }
    }
    return BSK_OK;
}

static void resend_deadlines(bsk_consumer *c) {
    int64_t now_ms = bsk_now_ms(c->core.rt);
    BSK_FOR_EACH (bsk_received_batch, received, &c->in_use, item) {
        if (received->session != c->session || !received->deadlines_ms) continue;
        for (uint32_t i = 0; i < received->taken; i++)
            if (received->deadlines_ms[i] && received->states[i] == BSK_IN_HAND)
                send_verdict(c, received->mail.first_tag + i, BSK_VERDICT(EXTEND), (bsk_bytes){0},
                             BSK_MAX(received->deadlines_ms[i] - now_ms, 1));
    }
}

bsk_err bsk_consumer_resume_claims(bsk_consumer *c, const bsk_opened_mail *opened) {
    if (!opened->claimed) bsk_consumer_drop_claims(c);
    if (opened->claimed && c->claims.size) {
        const bsk_claim *last = (const bsk_claim *)(void *)(c->claims.data + c->claims.size) - 1;
        c->next_tag = c->taken = c->reported_taken = last->tag + last->count;
    }
    bsk_buffer_free(&c->claims, c->core.mem);
    c->generation = opened->generation;
    c->load_id = opened->load_id;
    c->credit_to += c->taken;
    c->unconfirmed = bsk_consumer_has_unconfirmed(c);
    bsk_ranges_clear(&c->acked);
    bsk_err err = gather_acks(c, &c->awaiting);
    if (!err) err = gather_acks(c, &c->in_use);
    if (err) return err;
    BSK_FOR_EACH (kept_verdict, kept, &c->verdicts, item)
        send_verdict(c, kept->received->mail.first_tag + kept->position, kept->kind,
                     (bsk_bytes){kept->data, kept->size}, kept->ms);
    resend_deadlines(c);
    /* The application may also have asked for messages, or drained, since the Open left. */
    bool credit_changed = (c->credit_to == c->taken) != (c->recalled || c->draining);
    if (c->unconfirmed || credit_changed) bsk_consumer_send_settle(c, c->unconfirmed);
    return BSK_OK;
}
