/* The offsets that a group need not read from a log again: those that are settled, and those that
 * have a row of their own. A few ranges are stored in the group's row. With more, each gap between
 * them is a row, and a commit writes only the gaps that have changed. */
#ifndef BSK_BUS_SERVER_STREAM_DONE_SET_H
#define BSK_BUS_SERVER_STREAM_DONE_SET_H

#include "bus/server/stream/pending_table.h"

typedef struct {
    bsk_ranges offsets;
    bsk_ranges gap_rows; /* as written so far */
    uint64_t outline[2]; /* lent to the group's row */
} bsk_done_set;

/* Writes the gaps that have changed, and lends the rest to a `ranges` field. `kind` is the letter
 * of the gaps' rows. */
bsk_err bsk_done_set_write(bsk_done_set *set, const bsk_allocator *mem, bsk_pending_writes *writes,
                           const bsk_pending_key *prefix, char kind, uint64_t **field,
                           size_t *count);

/* For a set that holds its field's ranges: takes out the stored gaps. Blocks. */
bsk_err bsk_done_set_read_gaps(bsk_done_set *set, const bsk_read_env *env,
                               const bsk_pending_key *prefix, char kind);

void bsk_done_set_free(bsk_done_set *set, const bsk_allocator *mem);

#endif
