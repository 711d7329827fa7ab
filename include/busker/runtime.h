/* A runtime: actors, the threads that run them, and their timers. Several can share a process. */
#ifndef BUSKER_RUNTIME_H
#define BUSKER_RUNTIME_H

#include <busker/host.h>
#include <busker/pid.h>

typedef struct bsk_runtime bsk_runtime;
typedef struct bsk_scheduler bsk_scheduler;

/* Who is acting: an actor, while its handler runs, or else the plain threads of a runtime. */
typedef struct bsk_ctx bsk_ctx;

typedef struct {
    size_t size;
    uint32_t workers;          /* default: one for each core that the process may use */
    uint32_t blocking_threads; /* in each blocking pool, started as needed; default 16 */
    int64_t spin_us;           /* an idle thread polls before it parks; default 100, or BSK_NONE */
    int64_t slow_handler_ms;   /* a handler that runs longer is logged; default 1 s, or BSK_NONE */
    uint32_t mailbox;          /* messages for each actor; default 65,536, or BSK_UNBOUNDED */
    uint32_t cycle;            /* messages handled before others get a turn; default 64 */
    size_t credit_bytes;       /* unhandled mail for each remote actor; default 4 MiB */
    size_t max_message_bytes;  /* encoded, to or from another node; default 17 MiB, at most 1 GiB */
    bsk_scheduler *scheduler;  /* default: work stealing; must outlive the runtime */
    bsk_allocator allocator;   /* is asked for every block; the default pools small ones */
    bsk_clock clock;
    bsk_random random;
    bsk_logger logger;
    size_t dead_letters_kept; /* for bsk_list_dead_letters; default 256, at most 10,000 */
} bsk_runtime_options;

/* Starts a runtime and its threads.
 * Owner: the caller, until bsk_shutdown succeeds. A forked child must start its own: there, calls
 *   on this one, its buses and their handles give BSK_ECLOSED, and closing them does nothing. */
BSK_API bsk_err bsk_start(const bsk_runtime_options *options, bsk_runtime **out);

/* Stops the root, and with it every actor (see docs/guide/lifecycle.md), then frees the runtime. If
 * actors are still running at the timeout, it gives BSK_ETIMEOUT with their names and frees
 * nothing; it may be called again.
 * Threads: no other thread may be using the runtime. Close its buses and their handles first.
 * Blocks: up to timeout_ms, not counting the time in which closed producers finish sending (see
 *   bsk_bus_close), and up to a second more for mail still on its way to other nodes. */
BSK_API bsk_err bsk_shutdown(bsk_runtime *rt, int64_t timeout_ms);

/* As bsk_shutdown, but it frees nothing, so that bsk_list_dead_letters can show what the ending
 * actors left unhandled. Call bsk_shutdown afterwards. */
BSK_API bsk_err bsk_stop_all(bsk_runtime *rt, int64_t timeout_ms);

/* Gives the system the free memory that the runtime and malloc keep for the next burst of work.
 * A broker does this by itself. With an allocator of your own, it does nothing.
 * Threads: any; the actors go on meanwhile.
 * Blocks: for a time in proportion to the free memory, so do not call it from a worker. */
BSK_API void bsk_trim_memory(bsk_runtime *rt);

/* The context of plain threads, which may share it. Calls that take `from` accept either a
 * context or the runtime itself, so this is seldom written. */
BSK_API bsk_ctx *bsk_outside(bsk_runtime *rt);

static inline bsk_ctx *bsk_ctx_itself_(bsk_ctx *ctx) {
    return ctx;
}
#ifdef __cplusplus
extern "C++" inline bsk_ctx *bsk_ctx_from_(bsk_ctx *ctx) {
    return ctx;
}
extern "C++" inline bsk_ctx *bsk_ctx_from_(bsk_runtime *rt) {
    return bsk_outside(rt);
}
#define BSK_CTX_(from) bsk_ctx_from_(from)
#else
/* clang-format off */
#define BSK_CTX_(from) _Generic((from), bsk_runtime *: bsk_outside, bsk_ctx *: bsk_ctx_itself_)(from)
/* clang-format on */
#endif

/* The runtime that the context belongs to. */
BSK_API bsk_runtime *bsk_runtime_of(bsk_ctx *ctx);

BSK_API bsk_node bsk_this_node(bsk_ctx *from);
#define bsk_this_node(from) bsk_this_node(BSK_CTX_(from))

/* The parent of the actors that plain threads spawn. Stopping it stops every actor. */
BSK_API bsk_pid bsk_root(bsk_ctx *from);
#define bsk_root(from) bsk_root(BSK_CTX_(from))

/* The runtime's monotonic clock. */
BSK_API int64_t bsk_now_ms(bsk_ctx *from);
#define bsk_now_ms(from) bsk_now_ms(BSK_CTX_(from))

/* Writes a line to the runtime's logger. */
BSK_API void bsk_log(bsk_ctx *from, bsk_log_level level, const char *format, ...) BSK_PRINTF(3, 4);
#define bsk_log(from, ...) bsk_log(BSK_CTX_(from), __VA_ARGS__)

#endif
