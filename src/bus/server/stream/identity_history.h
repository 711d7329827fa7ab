/* The identities that a stream had before its store was restored, and how much it shares
 * with each. */
#ifndef BSK_BUS_SERVER_STREAM_IDENTITY_HISTORY_H
#define BSK_BUS_SERVER_STREAM_IDENTITY_HISTORY_H

#include "busker/v1/store.pb-c.h"
#include <busker/error.h>

enum { BSK_IDENTITY_HISTORY_MAX = 8 }; /* a consumer that slept through more is told of a gap */

typedef struct {
    size_t count;
    uint64_t identities[BSK_IDENTITY_HISTORY_MAX],
        ends[BSK_IDENTITY_HISTORY_MAX]; /* oldest first */
} bsk_identity_history;

/* BSK_EBADMSG if the row's lists make no sense. */
bsk_err bsk_identity_history_read(bsk_identity_history *out, const Busker__V1__StreamRow *row);

/* Drops the oldest if the history is full. */
void bsk_identity_history_add(bsk_identity_history *history, uint64_t identity, uint64_t end);

/* The row borrows the lists. */
void bsk_identity_history_lend(bsk_identity_history *history, Busker__V1__StreamRow *row);

/* If the stream had that identity, gives the offset below which its messages are the same. */
bool bsk_identity_history_find(const bsk_identity_history *history, uint64_t identity,
                               uint64_t *end);

/* The identity under which that offset was stored, or 0 for the present one. If the history has
 * dropped it, this gives the oldest that is left, under which the offset meant the same message. */
static inline uint64_t bsk_identity_history_at(const bsk_identity_history *history,
                                               uint64_t offset) {
    for (size_t i = 0; i < history->count; i++)
        if (offset < history->ends[i]) return history->identities[i];
    return 0;
}

#endif
