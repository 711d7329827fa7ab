#include "actor/remote/outbox.h"

enum { KIND = 1, TO, FROM, ASK, TYPE, CREDITED, CREDIT, BODIES };

enum {
    LENGTH_SIZE = 5,         /* a Mail's length is a padded varint, so that it can grow in place */
    LARGEST_BATCH = 32 << 10 /* credit comes back a Mail at a time */
};

static void put_padded_length(uint8_t *out, size_t length) {
    for (int i = 0; i < LENGTH_SIZE - 1; i++, length >>= 7) out[i] = (uint8_t)(length | 0x80);
    out[LENGTH_SIZE - 1] = (uint8_t)length;
}

static bool extends_last(const bsk_outbox *outbox, const bsk_mail_head *head) {
    const bsk_mail_head *last = &outbox->last;
    return outbox->last_at && head->kind == BSK_KIND(MESSAGE) && last->kind == head->kind &&
           last->to == head->to && last->from == head->from && last->type == head->type &&
           last->credited == head->credited && outbox->bytes.size - outbox->last_at < LARGEST_BATCH;
}

static uint8_t *put_head(uint8_t *out, const bsk_mail_head *head) {
    out = bsk_put_number(out, KIND, head->kind);
    out = bsk_put_number(out, TO, head->to);
    out = bsk_put_number(out, FROM, head->from);
    out = bsk_put_number(out, ASK, head->ask);
    if (head->type) out = bsk_put_bytes(out, TYPE, bsk_text(head->type));
    out = bsk_put_number(out, CREDITED, head->credited);
    return bsk_put_number(out, CREDIT, head->credit);
}

uint8_t *bsk_outbox_add(bsk_outbox *outbox, const bsk_allocator *mem, const bsk_mail_head *head,
                        size_t body_size) {
    bool extends = extends_last(outbox, head);
    size_t head_size = extends ? 0 : (size_t)BODIES * BSK_FIELD_MAX + bsk_text(head->type).size;
    uint8_t *out = bsk_buffer_reserve(&outbox->bytes, mem, head_size + BSK_FIELD_MAX + body_size);
    if (!out) return NULL;
    if (!extends) {
        *out = BSK_STREAM_MAIL << 3 | BSK_WIRE_BYTES;
        outbox->last = *head;
        outbox->last_at = outbox->bytes.size + 1 + LENGTH_SIZE;
        out = put_head(out + 1 + LENGTH_SIZE, head);
    }
    out = bsk_put_length(out, BODIES, body_size);
    bsk_buffer_end_at(&outbox->bytes, out + body_size);
    put_padded_length(outbox->bytes.data + outbox->last_at - LENGTH_SIZE,
                      outbox->bytes.size - outbox->last_at);
    return out;
}

bool bsk_mail_parse(bsk_bytes wire, bsk_mail *out) {
    *out = (bsk_mail){.bodies = bsk_reader_of(wire)};
    bsk_reader reader = out->bodies;
    for (bsk_field field; bsk_read_field(&reader, &field);) {
        switch (field.number) {
        case KIND: out->head.kind = (bsk_mail_kind)BSK_MIN(field.value, INT32_MAX); break;
        case TO: out->head.to = field.value; break;
        case FROM: out->head.from = field.value; break;
        case ASK: out->head.ask = field.value; break;
        case TYPE: out->type = field.bytes; break;
        case CREDITED: out->head.credited = field.value; break;
        case CREDIT: out->head.credit = field.value; break;
        case BODIES:
            out->body_count++;
            out->cost += field.bytes.size + BSK_CREDIT_PER_MESSAGE;
            break;
        default: break;
        }
    }
    return !reader.broken;
}

bsk_bytes bsk_mail_next_body(bsk_mail *mail) {
    for (bsk_field field; bsk_read_field(&mail->bodies, &field);) {
        if (field.number != BODIES) continue;
        mail->body_count--;
        return field.bytes;
    }
    return (bsk_bytes){0};
}

bsk_message bsk_mail_message(const bsk_mail *mail, bsk_node node) {
    bsk_message message = {.ask = mail->head.ask, .wire_name = mail->type};
    if (mail->head.from) message.sender = (bsk_pid){node, mail->head.from};
    if (mail->head.kind == BSK_KIND(ASK)) message.flags = BSK_MAIL_ASK;
    else if (mail->head.kind == BSK_KIND(ANSWER)) message.flags = BSK_MAIL_ANSWER;
    else if (!mail->head.credited) message.flags = BSK_MAIL_QUIET;
    return message;
}
