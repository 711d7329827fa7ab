/* Lazy projectors, which have rows only for the ids that have been read. An id's rows are built
 * from its entities' own logs, up to the projector's offset, and marked in the table `built`. From
 * then on its events are projected as they come. All of these block. */
#ifndef BSK_APP_PROJECTION_LAZY_H
#define BSK_APP_PROJECTION_LAZY_H

#include "app/projection/projection.h"
#include "app/request.h"

bsk_err bsk_lazy_is_built(bsk_rows *rows, const bsk_compiled_projector *projector, bsk_bytes id,
                          bool *out);

/* Projects the events below `end` of this partition's entities with that id, unless their rows are
 * built. After a failure the projection's intents must be discarded. */
bsk_err bsk_lazy_build(bsk_projection *projection, bsk_bytes id, uint64_t end);

/* For a read of a lazy view, which is refused unless it is of one key: sets *found, and *partition,
 * if a partition has yet to build rows for it. */
bsk_err bsk_lazy_find_unbuilt(const bsk_compiled_schema *schema, const bsk_compiled_view *view,
                              const bsk_request_mail *request, bool *found, uint32_t *partition);

#endif
