/* How far each projector has come in a partition. */
#ifndef BSK_APP_PROJECTION_PROGRESS_H
#define BSK_APP_PROJECTION_PROGRESS_H

#include "app/projection/rows.h"
#include "busker/v1/store.pb-c.h"

typedef Busker__V1__ProgressRow bsk_progress;

bsk_err bsk_progress_unpack(const bsk_compiled_schema *schema, bsk_bytes value, bsk_progress *out);

/* BSK_EINVAL if the projector has gone from sync to async, or back. Blocks. */
bsk_err bsk_progress_get(bsk_rows *rows, const bsk_compiled_projector *projector,
                         bsk_progress *out);
bsk_err bsk_progress_set(bsk_rows *rows, bsk_bytes projector, const bsk_progress *progress);

#endif
