/* Text that came from users or peers. */
#ifndef BSK_BASE_TEXT_H
#define BSK_BASE_TEXT_H

#include <busker/bytes.h>

enum { BSK_NAME_MAX = 255 };

/* For "%.*s". */
#define BSK_SHOW(bytes) \
    (int)((bytes).size < 1024 ? (bytes).size : 1024), (bytes).size ? (const char *)(bytes).data : ""

/* In the order of memcmp, with a prefix first. */
int bsk_bytes_compare(bsk_bytes a, bsk_bytes b);

bool bsk_is_utf8(bsk_bytes text);

/* Copies as many whole characters as fit before a NUL, as one line of UTF-8: control characters
 * become spaces and invalid bytes become '?'. Returns the length. */
size_t bsk_copy_line(char *out, size_t capacity, bsk_bytes text);

/* BSK_EINVAL unless name is 1 to BSK_NAME_MAX bytes of UTF-8 with no control characters. */
bsk_err bsk_check_name(const char *what, bsk_bytes name);

/* False unless it is all one decimal number that fits. */
bool bsk_read_integer(bsk_bytes text, int64_t *out);

typedef struct {
    char text[20];
} bsk_digits;

/* In decimal, somewhere in `space` and with no NUL. It takes a tenth of snprintf's time. */
bsk_bytes bsk_write_integer(int64_t value, bsk_digits *space);

#endif
