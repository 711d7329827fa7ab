#include "net/zmtp.h"

#include "base/options.h"
#include <inttypes.h>
#include <strings.h>

enum { MORE = 1, LONG = 2, COMMAND = 4 }; /* a frame's flags */
enum { SIGNATURE_END_AT = 9, MAJOR_AT = 10, MINOR_AT = 11, MECHANISM_SIZE = 20 };
enum { GREETING_SIZE = 64, SHORT_HEADER_SIZE = 2, PING_TTL_SIZE = 2, IDENTITY_MAX = 255 };

#define ZEROS_8 "\0\0\0\0\0\0\0\0"
#define GREETING "\xff\0\0\0\0\0\0\0\1\x7f\3\1NULL" ZEROS_8 ZEROS_8 ZEROS_8 ZEROS_8 ZEROS_8 ZEROS_8
#define READY_AS(six_letters) \
    "\4\x29\5READY\13Socket-Type\0\0\0\6" six_letters "\10Identity\0\0\0\0"
#define BYTES_OF(literal) ((bsk_bytes){literal, sizeof(literal) - 1})

static const char dealer_handshake[] = GREETING READY_AS("DEALER");
static const char router_ready[] = READY_AS("ROUTER");
static const char wrong_type_error[] = "\4\x1a\5ERROR\23invalid socket type";
_Static_assert(sizeof GREETING - 1 == GREETING_SIZE, "a greeting has a fixed size");

const char *bsk_mismatch_text(bool we_encrypt) {
    return we_encrypt ? "the port is not encrypted, but a key was given"
                      : "the port is encrypted, and no key was given";
}

bsk_bytes bsk_zmtp_opening(bool dialled) {
    return (bsk_bytes){dealer_handshake, dialled ? MINOR_AT : GREETING_SIZE};
}

uint8_t *bsk_zmtp_put_header(uint8_t out[static BSK_ZMTP_HEADER_MAX], size_t size) {
    bool is_long = size > UINT8_MAX;
    *out++ = is_long ? LONG : 0;
    for (int shift = is_long ? 56 : 0; shift >= 0; shift -= 8)
        *out++ = (uint8_t)((uint64_t)size >> shift);
    return out;
}

void bsk_zmtp_free(bsk_zmtp *zmtp, const bsk_allocator *mem) {
    bsk_buffer_free(&zmtp->partial, mem);
    zmtp->partial_is_lent = false;
}

static bsk_bytes take(bsk_bytes *from, size_t size) {
    bsk_bytes front = {from->data, size};
    *from = (bsk_bytes){(const uint8_t *)from->data + size, from->size - size};
    return front;
}

static uint64_t big_endian(bsk_bytes bytes) {
    uint64_t number = 0;
    for (size_t i = 0; i < bytes.size; i++) number = number << 8 | ((const uint8_t *)bytes.data)[i];
    return number;
}

/* Takes a length of `width` bytes, and that many bytes. */
static bool take_counted(bsk_bytes *from, size_t width, bsk_bytes *out) {
    if (from->size < width) return false;
    uint64_t size = big_endian(take(from, width));
    if (size > from->size) return false;
    *out = take(from, (size_t)size);
    return true;
}

static bool is(bsk_bytes bytes, const char *text) {
    return bsk_bytes_equal(bytes, bsk_text(text));
}

static bsk_err violation(const bsk_zmtp *zmtp, const char *what) {
    if (zmtp->dialled && zmtp->state != BSK_ZMTP_OPEN)
        return bsk_fail(BSK_EPROTOCOL, BSK_NOT_A_NODE ": %s", what);
    return bsk_fail(BSK_EPROTOCOL, "%s", what);
}

/* Cutting the input into units: the greeting, and then frames. */

static size_t header_size(uint8_t flags) {
    return flags & LONG ? BSK_ZMTP_HEADER_MAX : SHORT_HEADER_SIZE;
}

/* The size of the unit that begins with `start`, or of its header if that is not all there. A bad
 * unit is refused at its first bad byte, so that nothing waits for the rest of it. */
static bsk_err measure(const bsk_zmtp *zmtp, bsk_bytes start, size_t *out) {
    const uint8_t *in = start.data;
    if (zmtp->state == BSK_ZMTP_AWAITING_GREETING) {
        *out = GREETING_SIZE;
        bool bad = in[0] != 0xff ||
                   (start.size > SIGNATURE_END_AT && !(in[SIGNATURE_END_AT] & 1)) ||
                   (start.size > MAJOR_AT && in[MAJOR_AT] < 3);
        return bad ? violation(zmtp, "it does not speak ZMTP 3") : BSK_OK;
    }
    *out = header_size(in[0]);
    if (in[0] > (COMMAND | LONG)) return violation(zmtp, "a frame has unknown flags");
    if ((in[0] & COMMAND) && (in[0] & MORE)) return violation(zmtp, "a command has several parts");
    if (!(in[0] & COMMAND) && zmtp->state != BSK_ZMTP_OPEN)
        return violation(zmtp, "a message came before READY");
    if (start.size < *out) return BSK_OK;
    uint64_t size = big_endian((bsk_bytes){in + 1, *out - 1});
    int limit = in[0] & COMMAND ? BSK_ZMTP_COMMAND_MAX : BSK_FRAME_MAX;
    if (size > (uint64_t)limit)
        return bsk_fail(BSK_EPROTOCOL, "a frame of %" PRIu64 " bytes is over the limit of %d", size,
                        limit);
    *out += (size_t)size;
    return BSK_OK;
}

/* Gives an empty unit if the input ends first. A unit that lies whole in it is not copied. */
static bsk_err take_unit(bsk_zmtp *zmtp, const bsk_allocator *mem, bsk_bytes *input,
                         bsk_bytes *out) {
    *out = (bsk_bytes){0};
    if (zmtp->partial_is_lent) bsk_zmtp_free(zmtp, mem);
    bsk_buffer *partial = &zmtp->partial;
    while (partial->size || input->size) {
        size_t size;
        bsk_err err = measure(zmtp, partial->size ? bsk_buffer_bytes(partial) : *input, &size);
        if (err) return err;
        if (partial->size ? size == partial->size : size <= input->size) {
            zmtp->partial_is_lent = partial->size;
            *out = partial->size ? bsk_buffer_bytes(partial) : take(input, size);
            break;
        }
        if (!input->size) break;
        size_t more = BSK_MIN(size - partial->size, input->size);
        if ((err = bsk_buffer_append(partial, mem, take(input, more)))) return err;
    }
    return BSK_OK;
}

/* Acting on them. */

static bsk_err on_greeting(bsk_zmtp *zmtp, const uint8_t *greeting, bsk_zmtp_event *out) {
    const uint8_t *mechanism = greeting + BSK_ZMTP_MECHANISM_AT;
    if (memcmp(mechanism, dealer_handshake + BSK_ZMTP_MECHANISM_AT, MECHANISM_SIZE) != 0)
        return bsk_fail(BSK_EDENIED, "%s", bsk_mismatch_text(!zmtp->dialled));
    zmtp->state = BSK_ZMTP_AWAITING_READY;
    if (!zmtp->dialled) return BSK_OK;
    out->kind = BSK_ZMTP_HANDSHAKE;
    out->bytes = BYTES_OF(dealer_handshake);
    take(&out->bytes, bsk_zmtp_opening(true).size);
    return BSK_OK;
}

static bool is_property(bsk_bytes name, const char *wanted) {
    return name.size == strlen(wanted) && strncasecmp(name.data, wanted, name.size) == 0;
}

/* A peer's Identity is not kept: each connection is a peer of its own, whatever it calls itself. */
static bsk_err on_ready(bsk_zmtp *zmtp, bsk_bytes metadata, bsk_zmtp_event *out) {
    bsk_bytes type = {0};
    for (bsk_bytes name, value; metadata.size;) {
        if (!take_counted(&metadata, 1, &name) || !take_counted(&metadata, 4, &value) ||
            (is_property(name, "Identity") && value.size > IDENTITY_MAX))
            return violation(zmtp, "its READY is malformed");
        if (is_property(name, "Socket-Type")) type = value;
    }
    if (!is(type, "ROUTER") && !is(type, "DEALER") && !is(type, zmtp->dialled ? "REP" : "REQ")) {
        out->bytes = BYTES_OF(wrong_type_error);
        return violation(zmtp, "its socket is of the wrong type");
    }
    zmtp->state = BSK_ZMTP_OPEN;
    out->kind = BSK_ZMTP_HANDSHAKE;
    if (!zmtp->dialled) out->bytes = BYTES_OF(router_ready);
    return BSK_OK;
}

static bsk_err on_error(const bsk_zmtp *zmtp, bsk_bytes body) {
    bsk_bytes reason;
    if (!take_counted(&body, 1, &reason)) return violation(zmtp, "its ERROR is malformed");
    char line[UINT8_MAX + 1];
    bsk_copy_line(line, sizeof line, reason);
    return bsk_fail(BSK_EDENIED, "the peer refused the connection: %s", line);
}

/* The time to live is ignored, since the link has a timeout of its own. */
static bsk_err on_ping(const bsk_zmtp *zmtp, bsk_bytes body, bsk_zmtp_event *out) {
    if (body.size < PING_TTL_SIZE) return violation(zmtp, "a PING is malformed");
    take(&body, PING_TTL_SIZE);
    body.size = BSK_MIN(body.size, BSK_ZMTP_PING_CONTEXT_MAX);
    uint8_t *end = bsk_put(bsk_put(out->pong + SHORT_HEADER_SIZE, BYTES_OF("\4PONG")), body);
    out->kind = BSK_ZMTP_PONG;
    out->bytes = (bsk_bytes){out->pong, (size_t)(end - out->pong)};
    out->pong[0] = COMMAND;
    out->pong[1] = (uint8_t)(out->bytes.size - SHORT_HEADER_SIZE);
    return BSK_OK;
}

static bsk_err on_command(bsk_zmtp *zmtp, bsk_bytes body, bsk_zmtp_event *out) {
    bsk_bytes name;
    if (!take_counted(&body, 1, &name)) return violation(zmtp, "a command is malformed");
    if (is(name, "ERROR")) return on_error(zmtp, body);
    if (zmtp->state == BSK_ZMTP_OPEN) return is(name, "PING") ? on_ping(zmtp, body, out) : BSK_OK;
    return is(name, "READY") ? on_ready(zmtp, body, out) : violation(zmtp, "expected READY");
}

static bsk_err on_unit(bsk_zmtp *zmtp, bsk_bytes unit, bsk_zmtp_event *out) {
    if (zmtp->state == BSK_ZMTP_AWAITING_GREETING) return on_greeting(zmtp, unit.data, out);
    uint8_t flags = *(const uint8_t *)unit.data;
    take(&unit, header_size(flags));
    if (flags & COMMAND) return on_command(zmtp, unit, out);
    if (!zmtp->skips_parts) {
        out->kind = flags & MORE ? BSK_ZMTP_MULTIPART : BSK_ZMTP_FRAME;
        out->bytes = unit;
    }
    zmtp->skips_parts = flags & MORE;
    return BSK_OK;
}

bsk_err bsk_zmtp_read(bsk_zmtp *zmtp, const bsk_allocator *mem, bsk_bytes *input,
                      bsk_zmtp_event *out) {
    out->kind = BSK_ZMTP_NOTHING;
    out->bytes = (bsk_bytes){0};
    bsk_err err = BSK_OK;
    for (bsk_bytes unit; !err && out->kind == BSK_ZMTP_NOTHING;) {
        err = take_unit(zmtp, mem, input, &unit);
        if (err || !unit.size) break;
        err = on_unit(zmtp, unit, out);
    }
    return err;
}
