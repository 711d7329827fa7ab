/* Removing what the store has of an entity, as much at a time as suits one write. Each adds to the
 * processor's change and rows, and blocks. */
#ifndef BSK_APP_ENTITY_ERASURE_STEPS_H
#define BSK_APP_ENTITY_ERASURE_STEPS_H

#include "app/entity/processor.h"

/* Rewrites its events from the one below *next_end back, and moves that on, at last to 0. */
bsk_err bsk_erase_some_events(bsk_processor *self, bsk_bytes entity, uint64_t *next_end);

/* With `up_to`, only its snapshots from before that version. It sets *done with the last. */
bsk_err bsk_erase_some_rows(bsk_processor *self, bsk_bytes entity, uint64_t up_to, bool *done);

/* Projectors' commands to an erased entity stay until it has refused them. If the first of them has
 * been put off, this makes it due. It gives BSK_EUNREACHABLE while that one is due already. */
bsk_err bsk_hasten_command(bsk_processor *self, bsk_bytes entity, bool *none_left);

/* Whether the event at that offset of the partition's log has been erased. */
bsk_err bsk_is_erased_at(const bsk_processor *self, uint64_t offset, bool *out);

#endif
