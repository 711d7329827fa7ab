/* A producer's outcomes, from when they are known until the program has read them. */
#ifndef BSK_BUS_CLIENT_OUTCOMES_H
#define BSK_BUS_CLIENT_OUTCOMES_H

#include "base/list.h"
#include "base/ranges.h"
#include <busker/producer.h>
#include <busker/send.h>

enum { BSK_OUTCOME_KINDS = BSK_UNKNOWN + 1 };

/* How many messages were not acked, and why the first was not. Both are by bsk_outcome_kind. */
typedef struct {
    uint64_t counts[BSK_OUTCOME_KINDS];
    char reasons[BSK_OUTCOME_KINDS][BSK_TEXT_MAX];
} bsk_losses;

static inline bool bsk_losses_any(const bsk_losses *losses) {
    return losses->counts[BSK_FAILED] || losses->counts[BSK_UNKNOWN];
}

void bsk_losses_add(bsk_losses *losses, bsk_outcome_kind kind, uint64_t count, bsk_bytes reason);

/* Puts the address, unless it is NULL, before the reasons of `more`. */
void bsk_losses_merge(bsk_losses *losses, const char *address, const bsk_losses *more);

/* BSK_EUNKNOWN or BSK_EFAILED, with the counts and reasons as its detail; BSK_OK if there are none.
 */
bsk_err bsk_losses_error(const bsk_losses *losses);

/* How a run of messages ended. */
typedef struct {
    bsk_outcome_kind kind;
    bsk_bytes data; /* the reply or the reason */
    uint64_t offset;
    bool duplicate, conflict;
} bsk_ending;

static inline bsk_ending bsk_ending_of(bsk_outcome_kind kind, bsk_bytes data) {
    return (bsk_ending){kind, data, .offset = BSK_NO_OFFSET};
}

/* Zeroed, it is empty. */
typedef struct {
    /* Plain acks, and outcomes whose reasons or offsets had to go; by bsk_outcome_kind. */
    bsk_ranges bare[BSK_OUTCOME_KINDS];
    bsk_list records; /* those with a reason, a reply or an offset, oldest first */
    size_t reply_bytes, other_bytes;
    struct bsk_outcome_record *record_in_hand;
    bsk_outcome bare_in_hand;
} bsk_outcomes;

static inline bool bsk_outcomes_any(const bsk_outcomes *unread) {
    return unread->records.first || bsk_ranges_count(&unread->bare[BSK_ACKED]) ||
           bsk_ranges_count(&unread->bare[BSK_FAILED]) ||
           bsk_ranges_count(&unread->bare[BSK_UNKNOWN]);
}

bsk_err bsk_outcomes_add(bsk_outcomes *unread, const bsk_allocator *mem, bsk_range numbers,
                         bsk_ending how);

/* The lowest number first, so that outcomes which came in order are read in order. It is valid
 * until the next call; NULL if there is none. */
bsk_outcome *bsk_outcomes_take(bsk_outcomes *unread, const bsk_allocator *mem);

/* Bounds what a program that reads no outcomes leaves here, replies apart. First the oldest lose
 * their reasons and offsets. If that is not enough the outcomes go, and this returns true. */
bool bsk_outcomes_trim(bsk_outcomes *unread, const bsk_allocator *mem, size_t window);

void bsk_outcomes_free(bsk_outcomes *unread, const bsk_allocator *mem);

#endif
