/* URLs, parsed by libcurl. No error quotes one, since it may hold a password or a token. */
#ifndef BSK_EFFECTS_URL_H
#define BSK_EFFECTS_URL_H

#include <busker/bytes.h>

enum { BSK_URL_MAX = 8192 };

typedef struct {
    char text[BSK_URL_MAX + 1];
    char server[300]; /* HOST:PORT, which errors may show */
} bsk_target;

/* Joins `url` to `base`, which may be NULL, so that it cannot lead out from under it. The scheme
 * must be among `schemes`, which commas separate. */
bsk_err bsk_target_of(const char *base, bsk_bytes url, const char *schemes, bsk_target *out);

#endif
