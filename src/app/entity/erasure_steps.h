/* Removing what the store has of an entity, as much at a time as suits one write. Each adds to the
 * processor's change and rows, and blocks. */
#ifndef BSK_APP_ENTITY_ERASURE_STEPS_H
#define BSK_APP_ENTITY_ERASURE_STEPS_H

#include "app/entity/processor.h"

/* Rewrites its events from the one below *next_end back, and moves that on, at last to 0. */
bsk_err bsk_erase_some_events(bsk_processor *self, bsk_bytes entity, uint64_t *next_end);

/* With `up_to`, only its snapshots from before that version. It sets *done with the last. */
bsk_err bsk_erase_some_rows(bsk_processor *self, bsk_bytes entity, uint64_t up_to, bool *done);

#endif
