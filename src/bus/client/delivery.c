/* Reading a delivery, and settling it. */
#include "bus/client/admin_request.h"
#include "bus/client/consumer.h"

#include "bus/protocol/append_options.h"
static uint32_t index_of(const bsk_delivery *delivery) {
    return delivery->received->mail.slice.first + bsk_delivery_position(delivery);
}

bsk_bytes bsk_delivery_meta(const bsk_delivery *delivery) {
    return bsk_batch_meta(delivery->received->mail.slice.batch, index_of(delivery));
}

static uint64_t tag_of(const bsk_delivery *delivery) {
    return delivery->received->mail.first_tag + bsk_delivery_position(delivery);
}

bsk_bytes bsk_payload(const bsk_delivery *delivery) {
    return bsk_batch_payload(delivery->received->mail.slice.batch, index_of(delivery));
}

bsk_bytes bsk_key(const bsk_delivery *delivery) {
    return bsk_meta_key(bsk_delivery_meta(delivery));
}

bsk_bytes bsk_type_name(const bsk_delivery *delivery) {
    return bsk_meta_type(bsk_delivery_meta(delivery));
}

bool bsk_next_header(const bsk_delivery *delivery, size_t *cursor, bsk_header *out) {
    return bsk_meta_next_header(bsk_delivery_meta(delivery), cursor, out);
}

const char *bsk_address(const bsk_delivery *delivery) {
    const bsk_received_batch *received = delivery->received;
    return received->addresses ? received->addresses[bsk_delivery_position(delivery)]
                               : bsk_buf_bytes(received->mail.address).data;
}

const char *bsk_sender_name(const bsk_delivery *delivery) {
    return delivery->received->mail.slice.batch->sender;
}

const char *bsk_producer_name(const bsk_delivery *delivery) {
    const bsk_buf *name = delivery->received->mail.slice.batch->producer;
    return name ? bsk_buf_bytes(name).data : "";
}

uint32_t bsk_attempt(const bsk_delivery *delivery) {
    return delivery->received->mail.attempt;
}

uint64_t bsk_offset(const bsk_delivery *delivery) {
    const bsk_deliver_mail *mail = &delivery->received->mail;
    return mail->time_ns ? mail->offset + bsk_delivery_position(delivery) : 0;
}

int64_t bsk_time_ns(const bsk_delivery *delivery) {
    return delivery->received->mail.time_ns;
}

uint64_t bsk_stream_identity(const bsk_delivery *delivery) {
    return BSK_OR(delivery->received->mail.identity, delivery->received->identity);
}

bsk_bytes bsk_id(const bsk_delivery *delivery) {
    bsk_bytes id = bsk_append_options_of(bsk_delivery_meta(delivery)).id;
    return id.size ? id : bsk_text("");
}

bool bsk_is_deletion(const bsk_delivery *delivery) {
    return bsk_append_options_of(bsk_delivery_meta(delivery)).deletes;
}

/* A Deliver gives one that has expired a millisecond, since 0 would mean never. */
int64_t bsk_expires_in_ms(const bsk_delivery *delivery) {
    const bsk_received_batch *received = delivery->received;
    if (received->expires_ms == BSK_NEVER) return BSK_FOREVER;
    if (received->mail.expires_ms <= 1) return 0;
    return BSK_MAX(received->expires_ms - bsk_now_ms(received->rt), 0);
}

bsk_err bsk_delivery_get_parts(const bsk_delivery *delivery, bsk_delivery_parts *out) {
    size_t cursor = 0;
    bsk_header first;
    bsk_delivery_parts parts = {
        .payload = bsk_payload(delivery),
        .key = bsk_key(delivery),
        .type = bsk_type_name(delivery),
        .address = bsk_address(delivery),
        .attempt = bsk_attempt(delivery),
        .has_headers = bsk_next_header(delivery, &cursor, &first),
        .offset = bsk_offset(delivery),
        .time_ns = bsk_time_ns(delivery),
        .sender_name = bsk_sender_name(delivery),
        .producer_name = bsk_producer_name(delivery),
        .id = bsk_id(delivery),
        .is_deletion = bsk_is_deletion(delivery),
        .expires_in_ms = bsk_expires_in_ms(delivery),
        .stream_identity = bsk_stream_identity(delivery),
    };
    return BSK_WRITE_SIZED(out, &parts);
}

static inline bsk_err check_current(const bsk_consumer *c, const bsk_delivery *delivery) {
    if (delivery->received->session == c->session) return BSK_OK;
    return bsk_fail(BSK_EUNREACHABLE, "%s: this settles nothing: %s", c->core.address,
                    c->core.refusal.code
                        ? c->core.refusal.text
                        : "the group has been moved, removed or restored since the message came");
}

static bsk_err give_verdict(bsk_consumer *c, const bsk_delivery *delivery,
                            Busker__V1__Verdict__Kind kind, bsk_bytes data, int64_t ms) {
    bsk_err err = check_current(c, delivery);
    return err ? err : bsk_consumer_give_verdict(c, delivery, kind, data, ms);
}

static inline bsk_err acknowledge(bsk_consumer *c, const bsk_delivery *delivery,
                                  const bsk_bytes *reply) {
    if (reply && reply->size > c->core.max_payload) {
        give_verdict(c, delivery, BSK_VERDICT(FAIL), bsk_text("the reply is too big"), 0);
        return bsk_fail(BSK_ETOOBIG, "a reply of %zu bytes is past the limit of %zu", reply->size,
                        c->core.max_payload);
    }
    if (reply && reply->size) return give_verdict(c, delivery, BSK_VERDICT(REPLY), *reply, 0);
    bsk_err err = check_current(c, delivery);
    if (err) return err;
    delivery->received->states[bsk_delivery_position(delivery)] = BSK_ACK_GIVEN;
    delivery->received->serial = c->serial + 1;
    uint64_t tag = tag_of(delivery);
    if (bsk_ranges_add(&c->acked, c->core.mem, (bsk_range){tag, tag + 1})) {
        c->unconfirmed = true;
        if (c->core.connected) bsk_handle_fault(&c->core); /* the next session sends it */
    }
    bsk_consumer_flush_if_idle(c);
    return BSK_OK;
}

static inline void release_and_unlock(bsk_consumer *c, bsk_delivery *delivery) {
    bool was_overdue = tag_of(delivery) < c->overdue_below;
    if (--delivery->received->unsettled == 0) bsk_consumer_finish_batch(c, delivery->received);
    /* Its copy may be in the buffer, and would be taken before the channel could recall it. */
    if (was_overdue && c->waiting.first) bsk_consumer_return_untaken(c);
    bsk_handle_unlock(&c->core);
}

bsk_err bsk_ack(bsk_delivery *delivery, const bsk_bytes *reply) {
    bsk_consumer *c = delivery->received->consumer;
    if (bsk_is_inherited(c->core.rt)) return bsk_check_not_inherited(c->core.rt);
    bsk_handle_lock(&c->core);
    bsk_err err =
        c->settles ? acknowledge(c, delivery, c->core.kind == BSK_QUEUE ? reply : NULL) : BSK_OK;
    release_and_unlock(c, delivery);
    return err;
}

static bsk_err fail(bsk_delivery *delivery, Busker__V1__Verdict__Kind kind, const char *reason,
                    int64_t ms) {
    bsk_consumer *c = delivery->received->consumer;
    if (bsk_is_inherited(c->core.rt)) return bsk_check_not_inherited(c->core.rt);
    char line[BSK_REASON_MAX + 1];
    bsk_copy_line(line, sizeof line,
                  bsk_text(reason && *reason ? reason : "the consumer failed it"));
    bsk_handle_lock(&c->core);
    bsk_err err = c->settles ? give_verdict(c, delivery, kind, bsk_text(line), ms) : BSK_OK;
    if (!err && c->settles && kind == BSK_VERDICT(POSTPONE) && c->channel_is_old)
        err =
            bsk_wrap(bsk_broker_too_old("postponing"), "%s: an attempt was spent", c->core.address);
    release_and_unlock(c, delivery);
    return err;
}

bsk_err bsk_nack(bsk_delivery *delivery, const char *reason) {
    return fail(delivery, BSK_VERDICT(FAIL), reason, 0);
}

bsk_err bsk_nack_after(bsk_delivery *delivery, const char *reason, int64_t delay_ms) {
    if (delay_ms == BSK_FOREVER) return bsk_give_up(delivery, reason);
    return fail(delivery, BSK_VERDICT(FAIL), reason, delay_ms > 0 ? delay_ms : BSK_NONE);
}

bsk_err bsk_give_up(bsk_delivery *delivery, const char *reason) {
    return fail(delivery, BSK_VERDICT(GIVE_UP), reason, 0);
}

bsk_err bsk_postpone(bsk_delivery *delivery, int64_t delay_ms) {
    return fail(delivery, BSK_VERDICT(POSTPONE), "its consumer put it off", BSK_MAX(delay_ms, 0));
}

bsk_err bsk_extend(bsk_delivery *delivery, int64_t ms) {
    bsk_consumer *c = delivery->received->consumer;
    if (bsk_is_inherited(c->core.rt)) return bsk_check_not_inherited(c->core.rt);
    if (!c->settles) return BSK_OK;
    bsk_handle_lock(&c->core);
    bsk_err err = give_verdict(c, delivery, BSK_VERDICT(EXTEND), (bsk_bytes){0}, ms);
    bsk_handle_unlock(&c->core);
    return err;
}
