/* A Space at one version, and the rules that lead from one version to the next. */
#ifndef BSK_SPACE_SNAPSHOT_H
#define BSK_SPACE_SNAPSHOT_H

#include "base/buffer.h"
#include "space/tree.h"
#include <busker/space.h>

enum {
    /* More than an entry's encoding adds, so a Space's size bounds its encoding but for the
     * tombstones, of which two full generations take under 1 MiB. */
    BSK_SPACE_ENTRY_COST = 32,
    BSK_SPACE_GENERATION = 1024, /* tombstones */
};

/* The fields are those of Space in space.proto. */
struct bsk_snapshot {
    bsk_refs refs;
    bsk_allocator mem; /* a copy, which each version passes on to the next */
    uint64_t version;
    int64_t time_ns;
    uint64_t size;
    bsk_tree *things, *recently_deleted, *deleted_earlier;
    uint64_t earlier_until, forgotten_until;
};

/* Version 0. References to it are not counted. */
extern const bsk_snapshot bsk_empty_snapshot;

/* An empty one to fill in, or NULL. */
bsk_snapshot *bsk_snapshot_new(const bsk_allocator *mem);

/* What an entry adds to the size, with its properties. */
uint64_t bsk_snapshot_cost(const bsk_tree_entry *entry);

/* The next version. The changes have passed bsk_changes_check. */
bsk_err bsk_snapshot_edit(const bsk_snapshot *from, bsk_bytes changes, int64_t time_ns,
                          const bsk_snapshot **out);

/* BSK_ECONFLICT, with the Thing's version, if one that the changes touch may have changed after
 * the base. */
bsk_err bsk_snapshot_check_base(const bsk_snapshot *snapshot, bsk_bytes changes, uint64_t base,
                                uint64_t *thing_version);

/* Appends the changes that make `from` hold what `to` does. In diff.c. */
bsk_err bsk_snapshot_diff(const bsk_snapshot *from, const bsk_snapshot *to,
                          const bsk_allocator *mem, bsk_buffer *changes);

/* The entity's state, in state.c. Zeroed, it is the empty Space. */
typedef struct {
    const bsk_snapshot *snapshot;
} bsk_space_state;
BSK_EXTERN_MESSAGE(bsk_space_state);

/* The command to go back to a snapshot. Only its version and Things are sent. */
typedef bsk_space_state bsk_revert_space;
BSK_EXTERN_MESSAGE(bsk_revert_space);

static inline const bsk_snapshot *bsk_snapshot_of(const bsk_space_state *state) {
    return state->snapshot ? state->snapshot : &bsk_empty_snapshot;
}

#endif
