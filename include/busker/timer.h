/* Mail that the runtime sends an actor when a time comes or a descriptor is ready.
 * It always has room. All of it is cancelled when the actor stops or restarts. */
#ifndef BUSKER_TIMER_H
#define BUSKER_TIMER_H

#include <busker/message.h>
#include <busker/runtime.h>

typedef uint64_t bsk_timer; /* never 0 */

/* The calling actor gets msg once, after delay_ms. `out` may be NULL. */
BSK_API bsk_err bsk_after(bsk_ctx *ctx, int64_t delay_ms, bsk_msg msg, bsk_timer *out);

/* The same, every period_ms. Ticks that come while one is still queued merge into it. */
BSK_API bsk_err bsk_every(bsk_ctx *ctx, int64_t period_ms, bsk_msg msg, bsk_timer *out);

/* The timer's message is not handled after this, even if it is already queued.
 * A timer that has ended, or 0, is ignored. */
BSK_API void bsk_cancel(bsk_ctx *ctx, bsk_timer timer);

enum { BSK_READABLE = 1, BSK_WRITABLE = 2 };

typedef struct {
    int fd;
} bsk_fd_ready;
BSK_API const bsk_type bsk_fd_ready_bsk_type;

/* The calling actor gets bsk_fd_ready, one at a time, for as long as fd is ready for `events` or
 * has failed. One actor can watch a descriptor; it must unwatch before closing it. */
BSK_API bsk_err bsk_watch_fd(bsk_ctx *ctx, int fd, unsigned events);
BSK_API void bsk_unwatch_fd(bsk_ctx *ctx, int fd);

#endif
