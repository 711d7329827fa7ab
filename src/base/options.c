#include "base/options.h"

#include <string.h>

enum { LARGEST_STRUCT = 4096 };

static bsk_err size_of(const void *sized, size_t *size) {
    memcpy(size, sized, sizeof *size);
    if (*size >= sizeof *size && *size <= LARGEST_STRUCT) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "a struct's size field is %zu: make it with BSK_OPTIONS", *size);
}

bsk_err bsk_read_options(void *to, size_t size, const void *from) {
    memset(to, 0, size);
    if (!from) return BSK_OK;
    size_t given;
    bsk_err err = size_of(from, &given);
    if (err) return err;
    for (size_t i = size; i < given; i++)
        if (((const uint8_t *)from)[i])
            return bsk_fail(BSK_EINVAL, "an option is newer than Busker %s", BSK_VERSION);
    memcpy(to, from, BSK_MIN(size, given));
    memcpy(to, &size, sizeof size);
    return BSK_OK;
}

bsk_err bsk_write_sized(void *to, const void *from, size_t size) {
    size_t given;
    bsk_err err = size_of(to, &given);
    if (err) return err;
    memset(to, 0, given);
    memcpy(to, from, BSK_MIN(size, given));
    memcpy(to, &given, sizeof given);
    return BSK_OK;
}
