/* How actors end, and how others learn of it. docs/guide/lifecycle.md has the state diagram. */
#ifndef BUSKER_LIFECYCLE_H
#define BUSKER_LIFECYCLE_H

#include <busker/send.h>

/* The numbers cross the wire, so they never change. */
typedef enum {
    BSK_END_STOPPED = 0,     /* by bsk_stop */
    BSK_END_POISONED = 1,    /* by bsk_poison */
    BSK_END_FINISHED = 2,    /* by bsk_finish */
    BSK_END_PARENT = 3,      /* its parent ended or restarted */
    BSK_END_FAILED = 4,      /* a handler failed, or a child escalated */
    BSK_END_ABSENT = 5,      /* it was gone before the watch began */
    BSK_END_UNREACHABLE = 6, /* its link ended; it may be alive, and may have got its mail */
} bsk_end;

/* "stopped", "poisoned" and so on. The text is static. */
BSK_API const char *bsk_end_name(bsk_end reason);

/* The start hook, (bsk_started, fn), runs before the start message, also after each restart. */
typedef struct {
    uint32_t restarts;
} bsk_started;
BSK_API const bsk_type bsk_started_bsk_type;

/* The stop hook, (bsk_stopping, fn), runs once for each start, while the children still live.
 * It may send. Its result is ignored. */
typedef struct {
    bsk_end reason;
    bool restarting;
} bsk_stopping;
BSK_API const bsk_type bsk_stopping_bsk_type;

/* The three ways to end an actor, here or on another node. None waits or needs room, and ending
 * an actor that is gone does nothing. See docs/guide/lifecycle.md. */

/* Ends it after the message in hand. Queued mail becomes dead letters; new mail is refused. */
BSK_API bsk_err bsk_stop(bsk_ctx *from, bsk_pid pid);
#define bsk_stop(from, ...) bsk_stop(BSK_CTX_(from), __VA_ARGS__)

/* Queues a pill. Mail before it is handled; mail after it becomes dead letters. */
BSK_API bsk_err bsk_poison(bsk_ctx *from, bsk_pid pid);
#define bsk_poison(from, ...) bsk_poison(BSK_CTX_(from), __VA_ARGS__)

/* Refuses new mail, and ends it once all queued mail is handled. */
BSK_API bsk_err bsk_finish(bsk_ctx *from, bsk_pid pid);
#define bsk_finish(from, ...) bsk_finish(BSK_CTX_(from), __VA_ARGS__)

typedef struct {
    bsk_pid pid;
    bsk_end reason;
    bsk_err code; /* the failure, if it failed or is unreachable */
    char text[BSK_TEXT_MAX];
} bsk_down;
BSK_API const bsk_type bsk_down_bsk_type;

/* The calling actor gets one bsk_down when pid has ended, after all of pid's mail to it, however
 * often it watches. By then pid's name is free. See docs/guide/lifecycle.md. */
BSK_API bsk_err bsk_watch(bsk_ctx *ctx, bsk_pid pid);

/* No bsk_down for pid is handled after this, not even one already queued. */
BSK_API void bsk_unwatch(bsk_ctx *ctx, bsk_pid pid);

/* Waits for pid to end: a watch for plain threads. `out` may be NULL. See docs/guide/lifecycle.md.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_join(bsk_ctx *from, bsk_pid pid, int64_t timeout_ms, bsk_down *out);
#define bsk_join(from, ...) bsk_join(BSK_CTX_(from), __VA_ARGS__)

#endif
