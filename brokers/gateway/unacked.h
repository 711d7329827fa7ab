/* Copies of the payloads that a stream has not acked, oldest first, for publishing them again. */
#ifndef GATEWAY_UNACKED_H
#define GATEWAY_UNACKED_H

#include "base/buffer.h"

/* Start from a zeroed one. */
typedef struct {
    bsk_buffer list;    /* as in frames.h */
    size_t oldest;      /* where the first unacked one begins */
    size_t unsent;      /* where the first that the present producer has not had begins */
    uint64_t count;     /* from `oldest` on */
    uint64_t in_flight; /* from `oldest` to `unsent` */
} unacked;

/* Adds an unsent one, or nothing. */
bsk_err unacked_add(unacked *self, bsk_bytes payload);

/* The first unsent one, valid until the next change. False if there is none. */
bool unacked_peek(const unacked *self, bsk_bytes *out);
void unacked_mark_sent(unacked *self);

/* Forgets the oldest, which must have been sent. */
void unacked_forget(unacked *self, uint64_t count);

/* Makes them all unsent. */
void unacked_rewind(unacked *self);

void unacked_free(unacked *self);

#endif
