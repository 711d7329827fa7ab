/* What a publisher can ask of a stream for one message: the later fields of Meta, in
 * proto/busker/v1/bus.proto. */
#ifndef BSK_BUS_PROTOCOL_APPEND_OPTIONS_H
#define BSK_BUS_PROTOCOL_APPEND_OPTIONS_H

#include "base/text.h"
#include "base/wire.h"
#include <busker/bus.h>

enum { BSK_ID_MAX = 255 };
enum { BSK_APPEND_OPTIONS_MAX = BSK_ID_MAX + BSK_NAME_MAX + 8 * BSK_FIELD_MAX }; /* encoded */

typedef struct {
    bsk_bytes key; /* the message's own, which is read and checked with these, but not written */
    bsk_bytes id, schedule;
    uint64_t delay_ms, at_ms, lifetime_ms;
    uint64_t expect; /* 0, or from bsk_expectation */
    bool deletes, position_only;
} bsk_append_options;

/* For an offset, or BSK_NO_OFFSET. */
static inline uint64_t bsk_expectation(uint64_t offset) {
    return offset + 2;
}

static inline bool bsk_is_delayed(const bsk_append_options *options) {
    return options->delay_ms || options->at_ms || options->schedule.size;
}

bsk_err bsk_append_options_check(const bsk_append_options *options);

/* Writes nothing if none is set. */
uint8_t *bsk_append_options_put(uint8_t *out, const bsk_append_options *checked);

/* Takes only meta that has been checked. The result borrows from it. */
bsk_append_options bsk_append_options_of(bsk_bytes meta);

#endif
