#include "base/text.h"

#include "base/memory.h"
#include <errno.h>
#include <stdlib.h>
#include <unistr.h>

static bool is_control(ucs4_t c) {
    return c < 0x20 || (c >= 0x7f && c < 0xa0);
}

bool bsk_is_utf8(bsk_bytes text) {
    return text.size == 0 || !u8_check(text.data, text.size);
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

bsk_err bsk_check_name(const char *what, bsk_bytes name) {
    if (name.size == 0) return bsk_fail(BSK_EINVAL, "the %s is empty", what);
    if (name.size > BSK_NAME_MAX)
        return bsk_fail(BSK_EINVAL, "the %s has %zu bytes; the limit is %d", what, name.size,
                        BSK_NAME_MAX);
    if (!bsk_is_utf8(name)) return bsk_fail(BSK_EINVAL, "the %s is not UTF-8", what);
    char line[BSK_NAME_MAX + 1];
    size_t length = bsk_copy_line(line, sizeof line, name);
    if (!bsk_bytes_equal(name, (bsk_bytes){line, length}))
        return bsk_fail(BSK_EINVAL, "the %s has a control character", what);
    return BSK_OK;
}

bool bsk_read_integer(bsk_bytes text, int64_t *out) {
    char copy[24], *end;
    if (text.size == 0 || text.size >= sizeof copy) return false;
    *bsk_put(copy, text) = 0;
    errno = 0;
    *out = strtoll(copy, &end, 10);
    return !errno && end == copy + text.size && (*copy == '-' || (*copy >= '0' && *copy <= '9'));
}
