#include "bus/protocol/messages.h"

#include "base/options.h"
#include "base/wire.h"
#include "bus/protocol/address.h"

BSK_PROTO_MESSAGE(bsk_open_mail, busker__v1__open);
BSK_PROTO_MESSAGE(bsk_opened_mail, busker__v1__opened);
BSK_PROTO_MESSAGE(bsk_close_mail, busker__v1__close);
BSK_PROTO_MESSAGE(bsk_poll_mail, busker__v1__poll);
BSK_PROTO_MESSAGE(bsk_progress_mail, busker__v1__progress);
BSK_PROTO_MESSAGE(bsk_receipt_mail, busker__v1__receipt);
BSK_PROTO_MESSAGE(bsk_outcome_mail, busker__v1__outcome);
BSK_PROTO_MESSAGE(bsk_settle_mail, busker__v1__settle);
BSK_PROTO_MESSAGE(bsk_settled_mail, busker__v1__settled);
BSK_PROTO_MESSAGE(bsk_recall_mail, busker__v1__recall);
BSK_PROTO_MESSAGE(bsk_verdict_mail, busker__v1__verdict);
BSK_PROTO_MESSAGE(bsk_error_mail, busker__v1__channel_error);

enum { BATCH = 1 };
enum { FIRST = 2, FAILURES, EXPIRES, CALL, ERROR, POSITION, NO_RECEIPT, SENT };
enum { HAS_OPTIONS = SENT + 1, SETTLED_BELOW, PUBLISH_FIELDS };
enum { FIRST_TAG = 2, ADDRESS, ATTEMPT, COST, OFFSET, TIME, STAMP, SOURCE, LIFE };
enum { DELIVER_SENT = LIFE + 1, ADDRESSES, IS_LATEST, IDENTITY, DELIVER_FIELDS };
enum { RUNS = 2, SERIAL, BUNDLE_FIELDS };

/* Room for all of a Publish or a Deliver but its batch and its addresses. */
enum { HEAD_MAX = PUBLISH_FIELDS * BSK_FIELD_MAX + BSK_POSITION_MAX };

static size_t batch_field_size(bsk_slice slice) {
    return bsk_bytes_field_size(bsk_slice_encoded_size(slice));
}

static uint8_t *put_batch(uint8_t *out, bsk_slice slice) {
    return bsk_slice_encode(bsk_put_length(out, BATCH, bsk_slice_encoded_size(slice)), slice);
}

static bsk_err read_with_batch(bsk_bytes wire, const bsk_allocator *mem, bsk_field *fields,
                               size_t count, bsk_slice *slice) {
    if (!bsk_read_fields(wire, fields, count)) return bsk_fail(BSK_EBADMSG, "malformed");
    bsk_err err = bsk_batch_decode(mem, fields[BATCH].bytes, &slice->batch);
    if (!err) *slice = bsk_whole(slice->batch);
    return err;
}

static uint8_t *put_publish_head(uint8_t *out, const bsk_publish_mail *publish) {
    out = bsk_put_number(out, FIRST, publish->first);
    out = bsk_put_number(out, FAILURES, publish->failures);
    out = bsk_put_number(out, EXPIRES, publish->expires_ms);
    out = bsk_put_number(out, SENT, publish->sent_ms);
    out = bsk_put_number(out, CALL, publish->call);
    out = bsk_put_number(out, ERROR, publish->error);
    out = bsk_put_number(out, NO_RECEIPT, publish->no_receipt);
    out = bsk_put_number(out, HAS_OPTIONS, publish->has_options);
    out = bsk_put_number(out, SETTLED_BELOW, publish->settled_below);
    return publish->position ? bsk_put_bytes(out, POSITION, bsk_buf_bytes(publish->position)) : out;
}

static size_t publish_size(const void *value) {
    const bsk_publish_mail *publish = value;
    uint8_t head[HEAD_MAX];
    return batch_field_size(publish->slice) + (size_t)(put_publish_head(head, publish) - head);
}

static void publish_encode(const void *value, uint8_t *out) {
    const bsk_publish_mail *publish = value;
    put_publish_head(put_batch(out, publish->slice), publish);
}

static bsk_err publish_clone(void *copy) {
    bsk_publish_mail *publish = copy;
    bsk_batch_ref(publish->slice.batch);
    bsk_buf_ref(publish->position);
    return BSK_OK;
}

static void publish_drop(void *value) {
    bsk_publish_mail *publish = value;
    bsk_batch_unref(publish->slice.batch);
    bsk_buf_unref(publish->position);
}

static bsk_err publish_decode(bsk_bytes wire, const bsk_allocator *mem, void *value) {
    bsk_publish_mail *publish = value;
    bsk_field fields[PUBLISH_FIELDS];
    bsk_err err = read_with_batch(wire, mem, fields, PUBLISH_FIELDS, &publish->slice);
    bsk_bytes position = fields[POSITION].bytes;
    if (!err && position.size > BSK_POSITION_MAX)
        err = bsk_fail(BSK_EBADMSG, "a position is too long");
    if (!err && position.size) err = bsk_buf_new(mem, position, &publish->position);
    if (err) publish_drop(publish);
    /* Far enough from the top that no sum overflows. */
    publish->first = BSK_MIN(fields[FIRST].value, INT64_MAX);
    publish->failures = (uint32_t)BSK_MIN(fields[FAILURES].value, INT32_MAX);
    publish->expires_ms = BSK_MIN(fields[EXPIRES].value, INT64_MAX);
    publish->sent_ms = fields[SENT].value;
    publish->call = fields[CALL].value;
    publish->error = fields[ERROR].value;
    publish->no_receipt = fields[NO_RECEIPT].value;
    publish->has_options = fields[HAS_OPTIONS].value;
    publish->settled_below = BSK_MIN(fields[SETTLED_BELOW].value, INT64_MAX);
    return err;
}

static const bsk_codec publish_codec = {"busker.v1.Publish", publish_size, publish_encode,
                                        publish_decode};
BSK_MESSAGE(bsk_publish_mail, .clone = publish_clone, .drop = publish_drop,
            .codec = &publish_codec);

static size_t bundle_size(const void *value) {
    const bsk_bundle_mail *bundle = value;
    return batch_field_size(bundle->slice) +
           bsk_bytes_field_size(bsk_buf_bytes(bundle->runs).size) + bsk_number_size(bundle->serial);
}

static void bundle_encode(const void *value, uint8_t *out) {
    const bsk_bundle_mail *bundle = value;
    out = bsk_put_bytes(put_batch(out, bundle->slice), RUNS, bsk_buf_bytes(bundle->runs));
    bsk_put_number(out, SERIAL, bundle->serial);
}

static bsk_err bundle_clone(void *copy) {
    bsk_bundle_mail *bundle = copy;
    bsk_batch_ref(bundle->slice.batch);
    bsk_buf_ref(bundle->runs);
    return BSK_OK;
}

static void bundle_drop(void *value) {
    bsk_bundle_mail *bundle = value;
    bsk_batch_unref(bundle->slice.batch);
    bsk_buf_unref(bundle->runs);
}

static bool runs_cover(bsk_bytes wire, uint64_t messages) {
    bsk_reader runs = bsk_reader_of(wire);
    for (bsk_run run; bsk_read_run(&runs, &run); messages -= run.count)
        if (!run.count || run.count > messages || run.first > INT64_MAX) return false;
    return !runs.broken && !messages;
}

static bsk_err bundle_decode(bsk_bytes wire, const bsk_allocator *mem, void *value) {
    bsk_bundle_mail *bundle = value;
    bsk_field fields[BUNDLE_FIELDS];
    bsk_err err = read_with_batch(wire, mem, fields, BUNDLE_FIELDS, &bundle->slice);
    if (!err && !runs_cover(fields[RUNS].bytes, bundle->slice.count))
        err = bsk_fail(BSK_EBADMSG, "a bundle's runs do not match its batch");
    if (!err) err = bsk_buf_new(mem, fields[RUNS].bytes, &bundle->runs);
    if (err) bundle_drop(bundle);
    bundle->serial = fields[SERIAL].value;
    return err;
}

static const bsk_codec bundle_codec = {"busker.v1.Bundle", bundle_size, bundle_encode,
                                       bundle_decode};
BSK_MESSAGE(bsk_bundle_mail, .clone = bundle_clone, .drop = bundle_drop, .codec = &bundle_codec);

static uint8_t *put_deliver_head(uint8_t *out, const bsk_deliver_mail *deliver) {
    out = bsk_put_number(out, FIRST_TAG, deliver->first_tag);
    out = bsk_put_bytes(out, ADDRESS, bsk_buf_bytes(deliver->address));
    out = bsk_put_number(out, ATTEMPT, deliver->attempt);
    out = bsk_put_number(out, COST, deliver->cost);
    out = bsk_put_number(out, OFFSET, deliver->offset);
    out = bsk_put_number(out, TIME, (uint64_t)deliver->time_ns);
    out = bsk_put_number(out, SOURCE, deliver->source);
    out = bsk_put_number(out, LIFE, deliver->expires_ms);
    out = bsk_put_number(out, DELIVER_SENT, deliver->sent_ms);
    out = bsk_put_number(out, IS_LATEST, deliver->is_latest);
    out = bsk_put_number(out, IDENTITY, deliver->identity);
    return bsk_put_number(out, STAMP, deliver->stamp);
}

static size_t deliver_size(const void *value) {
    const bsk_deliver_mail *deliver = value;
    uint8_t head[HEAD_MAX];
    return batch_field_size(deliver->slice) + (size_t)(put_deliver_head(head, deliver) - head) +
           (deliver->addresses ? bsk_bytes_field_size(bsk_buf_bytes(deliver->addresses).size) : 0);
}

static void deliver_encode(const void *value, uint8_t *out) {
    const bsk_deliver_mail *deliver = value;
    out = put_deliver_head(put_batch(out, deliver->slice), deliver);
    if (deliver->addresses) bsk_put_bytes(out, ADDRESSES, bsk_buf_bytes(deliver->addresses));
}

static bsk_err deliver_clone(void *copy) {
    bsk_deliver_mail *deliver = copy;
    bsk_batch_ref(deliver->slice.batch);
    bsk_buf_ref(deliver->address);
    bsk_buf_ref(deliver->addresses);
    return BSK_OK;
}

static void deliver_drop(void *value) {
    bsk_deliver_mail *deliver = value;
    bsk_batch_unref(deliver->slice.batch);
    bsk_buf_unref(deliver->address);
    bsk_buf_unref(deliver->addresses);
}

static bsk_err read_addresses(bsk_bytes wire, const bsk_allocator *mem, bsk_deliver_mail *deliver) {
    const char *next = wire.data, *end = next + wire.size;
    for (uint32_t i = 0; i < deliver->slice.count; i++) {
        size_t size = strnlen(next, (size_t)(end - next));
        if (next + size == end) return bsk_fail(BSK_EBADMSG, "a delivery has too few addresses");
        bsk_err err = size ? bsk_check_name("address", (bsk_bytes){next, size}) : BSK_OK;
        if (err) return err;
        next += size + 1;
    }
    return bsk_buf_new(mem, wire, &deliver->addresses);
}

static bsk_err deliver_decode(bsk_bytes wire, const bsk_allocator *mem, void *value) {
    bsk_deliver_mail *deliver = value;
    bsk_field fields[DELIVER_FIELDS];
    bsk_err err = read_with_batch(wire, mem, fields, DELIVER_FIELDS, &deliver->slice);
    if (!err) err = bsk_check_name("address", fields[ADDRESS].bytes);
    if (!err) err = bsk_buf_new(mem, fields[ADDRESS].bytes, &deliver->address);
    if (!err && fields[ADDRESSES].bytes.size)
        err = read_addresses(fields[ADDRESSES].bytes, mem, deliver);
    if (err) deliver_drop(deliver);
    deliver->first_tag = fields[FIRST_TAG].value;
    deliver->attempt = (uint32_t)fields[ATTEMPT].value;
    deliver->cost = fields[COST].value;
    deliver->offset = fields[OFFSET].value;
    deliver->time_ns = (int64_t)fields[TIME].value;
    deliver->stamp = (uint32_t)fields[STAMP].value;
    deliver->source = fields[SOURCE].value;
    deliver->expires_ms = BSK_MIN(fields[LIFE].value, INT64_MAX);
    deliver->sent_ms = fields[DELIVER_SENT].value;
    deliver->is_latest = fields[IS_LATEST].value;
    deliver->identity = fields[IDENTITY].value;
    return err;
}

static const bsk_codec deliver_codec = {"busker.v1.Deliver", deliver_size, deliver_encode,
                                        deliver_decode};
BSK_MESSAGE(bsk_deliver_mail, .clone = deliver_clone, .drop = deliver_drop,
            .codec = &deliver_codec);

bsk_msg bsk_on_own_clock(bsk_ctx *ctx, bsk_msg mail, bsk_expiring_mail *space) {
    const bsk_publish_mail *publish = BSK_AS(bsk_publish_mail, mail);
    const bsk_deliver_mail *deliver = BSK_AS(bsk_deliver_mail, mail);
    if (publish && publish->expires_ms) {
        space->publish = *publish;
        space->publish.sent_ms = (uint64_t)bsk_time_of_sender(ctx, publish->sent_ms);
        return BSK_MSG(bsk_publish_mail, &space->publish);
    }
    if (!deliver || !deliver->expires_ms) return mail;
    space->deliver = *deliver;
    space->deliver.sent_ms = (uint64_t)bsk_time_of_sender(ctx, deliver->sent_ms);
    return BSK_MSG(bsk_deliver_mail, &space->deliver);
}
