/* What `pub --print-offsets` prints: a line for each message, in the order of the input, although
 * outcomes come in any order. */
#ifndef CLI_OFFSET_LINES_H
#define CLI_OFFSET_LINES_H

#include <busker/producer.h>

enum { MOST_OFFSET_LINES = 16384 }; /* that may wait to be printed */

/* Zeroed, it prints nothing. */
typedef struct {
    struct offset_line *ring; /* by the message's number */
    uint64_t printed, added;
} offset_lines;

bsk_err offset_lines_open(offset_lines *self);

static inline bool offset_lines_are_full(const offset_lines *self) {
    return self->added - self->printed == MOST_OFFSET_LINES;
}

/* For the producer's next message. */
void offset_lines_add(offset_lines *self, bool delayed);

/* For a message that was left out, as it had expired. */
void offset_lines_add_expired(offset_lines *self);

/* Prints each line that no longer waits for an earlier one. */
void offset_lines_settle(offset_lines *self, const bsk_outcome *outcome);

/* Prints the rest, as unknown if they have no outcome, and then `failed` if the message after them
 * was refused. Fails if any line could not be written. */
bsk_err offset_lines_close(offset_lines *self, bool refused);

#endif
