/* Building a projector's rows beside those in use.
 *
 * Each version or rebuild makes a new edition. A partition builds it on its free side, and keeps
 * the old one whole on the other. Readers use an edition only if every partition has it whole, so
 * the last partition to finish replaces all the rows in one step, with no row that partitions
 * share. A partition deletes its old side once it sees that readers have left it. An erasure builds
 * one partition again under the same edition, which is then replaced alone. */
#ifndef BSK_APP_PROJECTION_EDITIONS_H
#define BSK_APP_PROJECTION_EDITIONS_H

#include "app/projection/progress.h"

static inline uint64_t bsk_edition(uint32_t version, uint32_t rebuilds) {
    return (uint64_t)version << 32 | rebuilds;
}

static inline uint32_t bsk_edition_version(uint64_t edition) {
    return (uint32_t)(edition >> 32);
}

/* What a projector's partitions have stored. */
typedef struct {
    bool whole;      /* some edition can be read; if none, `sides` has each partition's best */
    uint64_t served; /* that edition */
    uint64_t newest; /* of those that have the schema's version */
    bool sides[BSK_MOST_PARTITIONS];
    bool behind[BSK_MOST_PARTITIONS]; /* it has the schema's version, and has not begun `newest` */
} bsk_editions;

/* Blocks. */
bsk_err bsk_editions_read(const bsk_compiled_schema *schema,
                          const bsk_compiled_projector *projector, bsk_editions *out);

/* Whether the stored rows were made by another declaration than the schema's. */
bool bsk_is_outdated(const bsk_progress *progress, const bsk_compiled_projector *projector);

/* Changes `progress` so that it builds that edition, of rows that lack the erasures so far. With
 * `keeps_side` the side that it has been writing stays in use. Blocks. */
bsk_err bsk_edition_begin(bsk_rows *rows, const bsk_compiled_projector *projector, uint64_t edition,
                          bool keeps_side, bsk_progress *progress);

/* How far the deletion of a side has come. Zeroed, it is at the start. */
typedef struct {
    size_t table;
    bsk_buffer key;
} bsk_sweep;

static inline bool bsk_has_rows_to_sweep(const bsk_progress *progress) {
    return progress->clearing || progress->other == BSK_OTHER_SIDE(GARBAGE);
}

/* Adds to `change` the deletion of some of those rows. After the last of a side, it says so in
 * `progress`. If the write is refused, the sweep must be reset. Blocks. */
bsk_err bsk_sweep_some(bsk_sweep *sweep, const bsk_rows *rows,
                       const bsk_compiled_projector *projector, bsk_progress *progress,
                       bsk_change *change);
void bsk_sweep_reset(bsk_sweep *sweep, const bsk_allocator *mem);

#endif
