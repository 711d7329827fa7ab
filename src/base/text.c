#include "base/text.h"

#include <unistr.h>

static bool is_control(ucs4_t c) {
    return c < 0x20 || (c >= 0x7f && c < 0xa0);
}

bool bsk_is_utf8(bsk_bytes text) {
    const uint8_t *bytes = text.data;
    size_t ascii = 0; /* as most names are, and they are too short to repay a call */
    while (ascii < text.size && bytes[ascii] < 0x80) ascii++;
    return ascii == text.size || !u8_check(bytes + ascii, text.size - ascii);
}

size_t bsk_copy_line(char *out, size_t capacity, bsk_bytes text) {
    const uint8_t *in = text.data;
    size_t length = 0;
    for (size_t at = 0; at < text.size && length + 1 < capacity;) {
        ucs4_t c = in[at];
        int width = c < 0x80 ? 1 : u8_mbtoucr(&c, in + at, text.size - at);
        if (width < 0) {
            out[length++] = '?';
            width = 1;
        } else if (is_control(c)) {
            out[length++] = ' ';
        } else if (length + (size_t)width < capacity) {
            for (int i = 0; i < width; i++) out[length++] = (char)in[at + (size_t)i];
        } else {
            break;
        }
        at += (size_t)width;
    }
    out[length] = '\0';
    return length;
}

static bool is_printable_ascii(bsk_bytes text) {
    for (size_t i = 0; i < text.size; i++) {
        uint8_t c = ((const uint8_t *)text.data)[i];
        if (c < ' ' || c > '~') return false;
    }
    return true;
}

bsk_err bsk_check_name(const char *what, bsk_bytes name) {
    if (name.size == 0) return bsk_fail(BSK_EINVAL, "the %s is empty", what);
    if (name.size > BSK_NAME_MAX)
        return bsk_fail(BSK_EINVAL, "the %s has %zu bytes; the limit is %d", what, name.size,
                        BSK_NAME_MAX);
    if (is_printable_ascii(name)) return BSK_OK;
    if (!bsk_is_utf8(name)) return bsk_fail(BSK_EINVAL, "the %s is not UTF-8", what);
    char line[BSK_NAME_MAX + 1];
    size_t length = bsk_copy_line(line, sizeof line, name);
    if (!bsk_bytes_equal(name, (bsk_bytes){line, length}))
        return bsk_fail(BSK_EINVAL, "the %s has a control character", what);
    return BSK_OK;
}

bool bsk_read_integer(bsk_bytes text, int64_t *out) {
    const uint8_t *chars = text.data;
    bool negative = text.size && chars[0] == '-';
    *out = 0;
    for (size_t i = negative; i < text.size; i++) {
        int digit = chars[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, negative ? -digit : digit, out))
            return false;
    }
    return text.size > negative;
}

bsk_bytes bsk_write_integer(int64_t value, bsk_digits *space) {
    char *end = space->text + sizeof space->text, *at = end;
    for (uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value; rest || at == end;
         rest /= 10)
        *--at = (char)('0' + rest % 10);
    if (value < 0) *--at = '-';
    return (bsk_bytes){at, (size_t)(end - at)};
}
