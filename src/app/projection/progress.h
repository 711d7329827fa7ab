/* How far each projector has come in a partition. */
#ifndef BSK_APP_PROJECTION_PROGRESS_H
#define BSK_APP_PROJECTION_PROGRESS_H

#include "app/projection/rows.h"
#include "base/options.h"
#include "busker/v1/store.pb-c.h"

typedef Busker__V1__ProgressRow bsk_progress;

bsk_err bsk_progress_unpack(const bsk_compiled_schema *schema, bsk_bytes value, bsk_progress *out);

/* BSK_EINVAL if the projector has gone from sync to async, or back. Blocks. */
bsk_err bsk_progress_get(bsk_rows *rows, const bsk_compiled_projector *projector,
                         bsk_progress *out);
bsk_err bsk_progress_set(bsk_rows *rows, bsk_bytes projector, const bsk_progress *progress);

/* One for each of the projector's partitions; *any tells whether one of them is stored.
 * Owner: the caller, until bsk_free, after a failure too. Blocks. */
bsk_err bsk_progress_get_all(const bsk_compiled_schema *schema, bsk_bytes projector, uint32_t count,
                             bsk_progress **out, bool *any);

/* An async projector writes its progress and its rows under this lease. */
typedef struct {
    char text[BSK_ADDRESS_MAX + 1];
} bsk_lease_name;
bsk_lease_name bsk_projector_lease(const bsk_compiled_schema *schema,
                                   const bsk_compiled_projector *projector, uint32_t partition);

#define BSK_OTHER_SIDE(state) BUSKER__V1__PROGRESS_ROW__OTHER__##state

/* Whether the side that it writes is fit to be read. */
static inline bool bsk_progress_is_whole(const bsk_progress *progress) {
    bool reached = progress->offset >= BSK_MAX(progress->whole_at, progress->quiet_below);
    return !progress->clearing && (progress->sync ? progress->live : reached);
}

/* Whether, besides, that side is the only one. */
static inline bool bsk_progress_is_settled(const bsk_progress *progress) {
    return bsk_progress_is_whole(progress) && progress->other == BSK_OTHER_SIDE(EMPTY);
}

/* The side to read for one who cannot wait, and looks at this partition alone. */
static inline bool bsk_progress_best_side(const bsk_progress *progress) {
    bool other = !bsk_progress_is_whole(progress) && progress->other == BSK_OTHER_SIDE(IN_USE);
    return (bool)progress->side != other;
}

#endif
