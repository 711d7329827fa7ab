/* Which subscriber wants which byte prefix, as one sorted array. */
#ifndef GATEWAY_PREFIXES_H
#define GATEWAY_PREFIXES_H

#include "base/buffer.h"

/* Start from a zeroed one. */
typedef struct {
    bsk_buffer entries;
} prefixes;

bsk_err prefixes_add(prefixes *self, bsk_bytes prefix, void *subscriber);
void prefixes_remove(prefixes *self, bsk_bytes prefix, const void *subscriber);
void prefixes_remove_all(prefixes *self, const void *subscriber);

/* Calls `visit` once for each prefix of `text` that a subscriber has. It must change none. */
void prefixes_match(const prefixes *self, bsk_bytes text, void (*visit)(void *subscriber));

static inline bool prefixes_any(const prefixes *self) {
    return self->entries.size > 0;
}

#endif
