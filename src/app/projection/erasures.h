/* The rows that record a partition's erasures, and what a projector does about them. The erasing
 * itself is in entity/erasure.c. All of these block. */
#ifndef BSK_APP_PROJECTION_ERASURES_H
#define BSK_APP_PROJECTION_ERASURES_H

#include "app/projection/progress.h"

typedef Busker__V1__ErasureCounts bsk_erasure_counts;
typedef Busker__V1__ErasureRow bsk_erasure;

bsk_err bsk_erasure_counts_get(bsk_rows *rows, bsk_erasure_counts *out);
bsk_err bsk_erasure_counts_set(bsk_rows *rows, const bsk_erasure_counts *counts);

/* The erasure with that number, or NULL once it has finished. NULL deletes it. */
bsk_err bsk_erasure_get(bsk_rows *rows, uint64_t number, bsk_arena *arena, bsk_erasure **out);
bsk_err bsk_erasure_set(bsk_rows *rows, uint64_t number, const bsk_erasure *erasure);

bsk_err bsk_tombstone_get(bsk_rows *rows, bsk_bytes entity, bool *out);
bsk_err bsk_tombstone_set(bsk_rows *rows, bsk_bytes entity, int64_t time_ns);

/* Such an event may have been read before it was rewritten. A projector that fails on it must pass
 * it over, since the erasure waits for the projector. False too if the store cannot tell. */
bool bsk_entity_of_event_is_erased(const bsk_rows *rows, const bsk_stored_event *event);

/* For a settled projector: deletes the rows of entities that have been erased since it last looked,
 * and notes that in `progress`. If deleting rows is not enough, it sets *must_rebuild. */
bsk_err bsk_erasures_apply(bsk_rows *rows, const bsk_compiled_projector *projector,
                           bsk_progress *progress, bool *must_rebuild);

#endif
