#include "frames.h"

#include "size_filter.h"

#include <errno.h>

#define MARK       \
    "\x0a\x08\xff" \
    "Frames\x01"

enum { MARK_SIZE = sizeof MARK - 1, FRAME_TAG = 0x12, LENGTH_BYTES_MAX = 5, KEPT_BYTES = 1 << 20 };
enum { SHARED_BYTES = 1024 };

static const bsk_header via_gateway = {{"via", 3}, {"busker-gateway", 14}};

void reader_open(reader *self, void *socket) {
    *self = (reader){.socket = socket};
    zmq_msg_init(&self->frame);
}

void reader_close(reader *self) {
    if (self->socket) zmq_msg_close(&self->frame);
    bsk_buffer_free(&self->packed, NULL);
    self->socket = NULL;
}

static bool receive(reader *self) {
    while (zmq_msg_recv(&self->frame, self->socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR) return false;
    return true;
}

bool reader_next_frame(reader *self) {
    return zmq_msg_more(&self->frame) && receive(self);
}

bool reader_next_message(reader *self) {
    while (reader_next_frame(self)) continue;
    if (self->packed.capacity > KEPT_BYTES) bsk_buffer_free(&self->packed, NULL);
    return receive(self);
}

bsk_bytes reader_frame(reader *self) {
    return (bsk_bytes){zmq_msg_data(&self->frame), zmq_msg_size(&self->frame)};
}

bool reader_at(reader *self, const char *text) {
    return bsk_bytes_equal(reader_frame(self), bsk_text(text));
}

bsk_err list_append(bsk_buffer *list, bsk_bytes frame) {
    uint8_t head[1 + LENGTH_BYTES_MAX] = {FRAME_TAG};
    size_t size = 1, length = frame.size;
    for (; length > 0x7f; length >>= 7) head[size++] = (uint8_t)(length | 0x80);
    head[size++] = (uint8_t)length;
    bsk_err err = bsk_buffer_append(list, NULL, (bsk_bytes){head, size});
    return err ? err : bsk_buffer_append(list, NULL, frame);
}

bool list_take(bsk_bytes *list, bsk_bytes *frame) {
    const uint8_t *bytes = list->data;
    if (!list->size || bytes[0] != FRAME_TAG) return false;
    uint64_t length = 0;
    size_t at = 1;
    do {
        if (at == list->size || at > LENGTH_BYTES_MAX) return false;
        length |= (uint64_t)(bytes[at] & 0x7f) << 7 * (at - 1);
    } while (bytes[at++] & 0x80);
    if (length > list->size - at) return false;
    *frame = (bsk_bytes){bytes + at, (size_t)length};
    *list = (bsk_bytes){bytes + at + length, list->size - at - (size_t)length};
    return true;
}

static bool is_marked(bsk_bytes payload) {
    return payload.size > MARK_SIZE && memcmp(payload.data, MARK, MARK_SIZE) == 0;
}

bsk_err payload_begin(bsk_buffer *payload) {
    payload->size = 0;
    return bsk_buffer_append(payload, NULL, bsk_text(MARK));
}

/* A lone frame that begins with the mark is packed too, so that it comes out as it went in. */
bsk_err reader_payload(reader *self, bsk_bytes *out) {
    *out = reader_frame(self);
    if (!zmq_msg_more(&self->frame) && !is_marked(*out)) return size_filter_check(*out);
    bsk_err err = payload_begin(&self->packed);
    for (bool more = true; more && !err; more = reader_next_frame(self))
        err = list_append(&self->packed, reader_frame(self));
    *out = bsk_buffer_bytes(&self->packed);
    return err ? err : size_filter_check(reader_frame(self));
}

bsk_publish_options payload_options(bsk_bytes payload) {
    return (bsk_publish_options){.size = sizeof(bsk_publish_options),
                                 .type = is_marked(payload) ? "busker.v1.Frames" : NULL,
                                 .headers = &via_gateway,
                                 .header_count = 1};
}

bool came_through_gateway(const bsk_delivery *delivery) {
    bsk_header header;
    for (size_t cursor = 0; bsk_next_header(delivery, &cursor, &header);)
        if (bsk_bytes_equal(header.name, via_gateway.name) &&
            bsk_bytes_equal(header.value, via_gateway.value))
            return true;
    return false;
}

bool send_frame(void *socket, bsk_bytes frame, bool more) {
    while (zmq_send(socket, frame.data, frame.size, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)) < 0)
        if (errno != EINTR) return false;
    return true;
}

bool send_list(void *socket, bsk_bytes list, bool more) {
    for (bsk_bytes frame; list_take(&list, &frame);)
        if (!send_frame(socket, frame, more || list.size)) return false;
    return true;
}

outgoing outgoing_of(bsk_bytes payload) {
    outgoing plain = {.frames = payload, .footprint = payload.size + sizeof(zmq_msg_t)};
    if (!is_marked(payload)) return plain;
    bsk_bytes list = {(const char *)payload.data + MARK_SIZE, payload.size - MARK_SIZE};
    outgoing packed = {.frames = list, .is_list = true};
    for (bsk_bytes frame; list_take(&list, &frame);)
        packed.footprint += frame.size + sizeof(zmq_msg_t);
    return list.size ? plain : packed;
}

void outgoing_end(outgoing *self) {
    bsk_buf_unref(self->copy);
    self->copy = NULL;
}

bsk_bytes outgoing_first_frame(const outgoing *self) {
    bsk_bytes list = self->frames, first = list;
    if (self->is_list) list_take(&list, &first);
    return first;
}

static bool send_charged(const outgoing *self, void *socket, quota *payer) {
    bsk_bytes rest = bsk_buf_bytes(self->copy);
    if (!self->is_list) return quota_send(payer, self->footprint, socket, self->copy, rest, false);
    for (bsk_bytes frame; list_take(&rest, &frame);) {
        /* Small frames are copied, and charged with the last one, which libzmq frees last. */
        bool more = rest.size, sent;
        if (more && frame.size < SHARED_BYTES) sent = send_frame(socket, frame, more);
        else sent = quota_send(payer, more ? 1 : self->footprint, socket, self->copy, frame, more);
        if (!sent) return false;
    }
    return true;
}

bool outgoing_send(outgoing *self, void *socket, quota *payer) {
    if (payer && quota_applies(self->footprint) &&
        (self->copy || !bsk_buf_new(NULL, self->frames, &self->copy)))
        return send_charged(self, socket, payer);
    return (self->is_list ? send_list : send_frame)(socket, self->frames, false);
}

bool send_payload(void *socket, bsk_bytes payload, quota *payer) {
    outgoing message = outgoing_of(payload);
    bool sent = outgoing_send(&message, socket, payer);
    int cause = errno;
    outgoing_end(&message);
    errno = cause;
    return sent;
}
