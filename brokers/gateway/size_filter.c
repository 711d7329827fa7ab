#include "size_filter.h"

#include "program/report.h"
#include "settings.h"

#include <sys/random.h>

enum { GREETING_BYTES = 64, FLAG_MORE = 1, FLAG_LONG = 2, FLAG_COMMAND = 4 };

enum {
    HEADROOM_BYTES = 64 << 10, /* for an envelope, the handshake, and what CURVE adds */
    FRAMES_MAX = 1 << 18,      /* libzmq takes 64 bytes for each, even an empty one */
    PLACEHOLDER_BYTES = 16,
};

/* Random, so that no real frame is mistaken for it. Its first byte is not a subscription's. */
static uint8_t placeholder[PLACEHOLDER_BYTES] = {0xff};

/* A default, until the bus has told its limit. */
static size_t payload_limit = 64 << 20;

bsk_err size_filters_start(void) {
    bool drawn = getrandom(placeholder + 1, sizeof placeholder - 1, 0) > 0;
    return drawn ? BSK_OK : fail_errno("cannot draw random bytes");
}

void size_filters_learn(size_t max_payload) {
    if (max_payload) payload_limit = max_payload;
}

size_t size_filters_limit(void) {
    return payload_limit;
}

bsk_err size_filter_check(bsk_bytes last_frame) {
    if (!bsk_bytes_equal(last_frame, (bsk_bytes){placeholder, sizeof placeholder})) return BSK_OK;
    return bsk_fail(BSK_ETOOBIG, "a message is past the limit of %zu bytes, or of %d frames",
                    payload_limit, FRAMES_MAX);
}

size_filter size_filter_new(bool encrypted) {
    return (size_filter){.encrypted = encrypted, .rest = GREETING_BYTES};
}

static size_t size_of_header(uint8_t flags) {
    return flags & FLAG_LONG ? ZMTP_HEADER_MAX : 2;
}

typedef enum { PASS, REPLACE, DROP, END } action;

static action begin_frame(size_filter *self, const uint8_t *header) {
    uint64_t size = 0, limit = payload_limit + HEADROOM_BYTES;
    for (size_t i = 1; i < size_of_header(*header); i++) size = size << 8 | header[i];
    bool stands_alone = self->encrypted || *header & FLAG_COMMAND, more = *header & FLAG_MORE;
    self->rest = size;
    self->dropping = false;
    if (size > settings.max_frame) return END;
    if (stands_alone) return size > limit ? END : PASS;
    self->message_bytes += size;
    self->message_frames++;
    self->dropping =
        self->dropped_has_more || self->message_bytes > limit || self->message_frames > FRAMES_MAX;
    action chosen = !self->dropping ? PASS : self->dropped_has_more ? DROP : REPLACE;
    self->dropped_has_more = self->dropping && more;
    if (!more) self->message_bytes = self->message_frames = 0;
    return chosen;
}

static bsk_err append_placeholder(bsk_buffer *out) {
    const uint8_t header[] = {0, sizeof placeholder};
    bsk_err err = bsk_buffer_append(out, NULL, (bsk_bytes){header, sizeof header});
    return err ? err : bsk_buffer_append(out, NULL, (bsk_bytes){placeholder, sizeof placeholder});
}

static bsk_err take_header_byte(size_filter *self, uint8_t byte, bsk_buffer *out) {
    self->header[self->header_size++] = byte;
    bsk_bytes header = {self->header, size_of_header(*self->header)};
    if (self->header_size < header.size) return BSK_OK;
    self->header_size = 0;
    action chosen = begin_frame(self, self->header);
    self->fatal = chosen == END;
    return chosen == PASS      ? bsk_buffer_append(out, NULL, header)
           : chosen == REPLACE ? append_placeholder(out)
                               : BSK_OK;
}

/* The usual case, taken in one copy: short frames, each a whole message and all within the input.
 */
static size_t count_plain_bytes(const size_filter *self, const uint8_t *bytes, size_t size) {
    if (self->header_size || self->message_frames) return 0;
    size_t at = 0;
    while (at + 2 + UINT8_MAX <= size && !bytes[at] && bytes[at + 1] <= settings.max_frame)
        at += 2 + (size_t)bytes[at + 1];
    return at;
}

bsk_err size_filter_run(size_filter *self, bsk_bytes input, bsk_buffer *out) {
    bsk_err err = BSK_OK;
    for (size_t at = 0, step; !err && !self->fatal && at < input.size; at += step) {
        const uint8_t *next = (const uint8_t *)input.data + at;
        size_t left = input.size - at;
        if (self->rest) {
            step = self->rest < left ? (size_t)self->rest : left;
            self->rest -= step;
            if (!self->dropping) err = bsk_buffer_append(out, NULL, (bsk_bytes){next, step});
        } else if ((step = count_plain_bytes(self, next, left))) {
            err = bsk_buffer_append(out, NULL, (bsk_bytes){next, step});
        } else {
            step = 1;
            err = take_header_byte(self, *next, out);
        }
    }
    return err;
}
