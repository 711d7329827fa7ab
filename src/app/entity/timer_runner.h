/* The actor that gives a partition's timers to their entities, a batch at a time, as they fall due.
 * It keeps only the next due time in memory. It may give a timer more than once: the processor
 * accepts only a command whose timer is still stored, and deletes that in the same commit. */
#ifndef BSK_APP_ENTITY_TIMER_RUNNER_H
#define BSK_APP_ENTITY_TIMER_RUNNER_H

#include "app/hosted_app.h"

/* Whether the partition has timers, or a projector might write one. Blocks. */
bsk_err bsk_timer_runner_is_needed(const bsk_hosted_app *host, uint32_t partition, bool *out);

/* As a child of the calling processor, which fails if it does. */
bsk_err bsk_timer_runner_spawn(bsk_ctx *ctx, const bsk_hosted_app *host, uint32_t partition,
                               bsk_pid entities, bsk_pid batcher, bsk_pid *out);

/* A timer has been stored with that due time. */
bsk_err bsk_timer_runner_wake(bsk_ctx *ctx, bsk_pid runner, int64_t due_ns);

#endif
