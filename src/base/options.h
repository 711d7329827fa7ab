/* Structs that begin with their size, so that a program and the library may differ in version. */
#ifndef BSK_BASE_OPTIONS_H
#define BSK_BASE_OPTIONS_H

#include <busker/error.h>

/* Copies the caller's options, which may be NULL, leaving fields that they lack at zero. */
#define BSK_READ_OPTIONS(to, from) bsk_read_options(to, sizeof *(1 ? (to) : (from)), from)
bsk_err bsk_read_options(void *to, size_t size, const void *from);

/* Fills as much of the caller's struct as both sides know. */
#define BSK_WRITE_SIZED(to, from) bsk_write_sized(to, from, sizeof *(1 ? (to) : (from)))
bsk_err bsk_write_sized(void *to, const void *from, size_t size);

#define BSK_OR(value, fallback) ((value) ? (value) : (fallback))
#define BSK_MIN(a, b) ((a) < (b) ? (a) : (b))
#define BSK_MAX(a, b) ((a) > (b) ? (a) : (b))

/* A time option as a number: 0 for BSK_NONE, or any other that is negative. */
static inline int64_t bsk_time_or(int64_t value, int64_t fallback) {
    return value < 0 ? 0 : BSK_OR(value, fallback);
}

#endif
