/* A message's key, type and headers, kept as the Meta of proto/busker/v1/bus.proto. */
#ifndef BSK_BUS_PROTOCOL_META_H
#define BSK_BUS_PROTOCOL_META_H

#include <busker/bus.h>

/* A dead letter has its original's meta, and a little more. */
enum { BSK_META_MAX = 64 << 10, BSK_COPIED_META_MAX = 2 * BSK_META_MAX };

enum { BSK_META_KEY = 1, BSK_META_TYPE };

typedef struct {
    bsk_bytes key, type;
    const bsk_header *headers;
    size_t header_count;
} bsk_meta;

/* Checks it, and gives its encoded size. */
bsk_err bsk_meta_measure(const bsk_meta *meta, size_t *size);
uint8_t *bsk_meta_put(uint8_t *out, const bsk_meta *measured);

bool bsk_meta_is_valid(bsk_bytes encoded);

/* These take only meta that has been checked. */
bsk_bytes bsk_meta_key(bsk_bytes encoded);
bsk_bytes bsk_meta_type(bsk_bytes encoded);
bool bsk_meta_next_header(bsk_bytes encoded, size_t *cursor, bsk_header *out);

/* All that comes before its last header of that name; or the whole, if it has none. */
bsk_bytes bsk_meta_before(bsk_bytes encoded, const char *header);

#endif
