/* What the app supervisor's children have in common: the command processors and the actualizers.
 *
 * The runtime restarts a child that fails. The child keeps its PID and mailbox, so it must ignore
 * the answers to what it sent before the restart. */
#ifndef BSK_APP_CHILD_H
#define BSK_APP_CHILD_H

#include "actor/internal.h"
#include "app/projection/rows.h"
#include "app/request.h"

/* From a child to the supervisor, when the child is ready for requests and when it has failed. */
typedef struct {
    const bsk_compiled_projector *projector; /* NULL for a processor */
    uint32_t partition;
    bsk_pid server; /* which takes its requests; BSK_NO_PID after a failure */
    char failure[BSK_TEXT_MAX];
} bsk_child_status;
BSK_EXTERN_MESSAGE(bsk_child_status);

/* With a `cycle` of 0, the child has the default. */
bsk_err bsk_child_spawn(bsk_ctx *ctx, bsk_pool_kind pool, uint32_t cycle, bsk_state state,
                        bsk_pid *out);

/* With BSK_NO_PID, it reports bsk_detail() as the failure. */
bsk_err bsk_child_report(bsk_ctx *ctx, const bsk_compiled_projector *projector, uint32_t partition,
                         bsk_pid server);

/* Gives a HISTORY or a VIEW whose wait is over back to the supervisor, to be read from the store.
 */
void bsk_child_end_wait(bsk_ctx *ctx, const bsk_request_mail *request, bsk_caller caller);

/* A request for a partition's processor or, with a projector, its actualizer. */
bsk_request_mail bsk_child_request(const bsk_compiled_schema *schema,
                                   Busker__V1__Request__Kind kind,
                                   const bsk_compiled_projector *projector, uint32_t partition);

/* Has the supervisor pass it on, to whichever node. It gets no answer, and may be lost. */
void bsk_child_tell(bsk_ctx *ctx, const bsk_request_mail *request);

/* Tells of the timers among the rows that were just stored. With `own_due_ns`, those of the rows'
 * own partition only lower that. */
void bsk_child_wake_timers(bsk_ctx *ctx, const bsk_rows *stored, int64_t *own_due_ns);

#endif
