/* Writes the messages that a group has given up on to its dead-letter stream. */
#ifndef BSK_BUS_SERVER_STREAM_DEAD_LETTERS_H
#define BSK_BUS_SERVER_STREAM_DEAD_LETTERS_H

#include "base/heap.h"
#include "bus/server/span.h"

struct bsk_group;

/* Zeroed, it is empty. Only `weight` and `producer` may be read from outside. */
typedef struct {
    size_t weight;          /* the memory that unconfirmed letters hold */
    bsk_producer *producer; /* NULL while there is nothing to write */
    bsk_heap queued;        /* yet to be published, by offset */
    bsk_list writing;       /* published and not yet confirmed, by number */
    size_t writing_count;
    size_t writing_limit; /* 0 for none */
    int64_t resume_ms;    /* nothing is published before this */
} bsk_dead_letters;

/* Takes a span that is in no list, and writes each of its messages as a dead letter, trying until
 * that is stored. Then it calls bsk_group_finish for the message. */
void bsk_dead_letters_add(struct bsk_group *group, bsk_span *span, bsk_bytes reason);

/* The stream calls these when its alarm rings, and with each outcome of `producer`. */
void bsk_dead_letters_wake(struct bsk_group *group);
void bsk_dead_letters_on_outcome(struct bsk_group *group, const bsk_outcome *outcome);

/* Frees the letters that are not confirmed yet, and leaves their messages unacked. */
void bsk_dead_letters_clear(struct bsk_group *group);

/* A message's place: its stream's identity when it was stored, and its offset there. */
typedef struct {
    uint64_t identity, offset;
} bsk_message_place;

/* Gives the message that the dead letter at `letter` was, as a new batch of one, and its original
 * place. A letter that does not name an identity gets one that no other message has. */
bsk_err bsk_dead_letter_restore(const bsk_allocator *mem, const bsk_batch *dead, uint32_t index,
                                bsk_message_place letter, bsk_batch **out,
                                bsk_message_place *original);

#endif
