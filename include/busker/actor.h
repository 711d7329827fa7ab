/* Actor types, and spawning actors of them. */
#ifndef BUSKER_ACTOR_H
#define BUSKER_ACTOR_H

#include <busker/each.h>
#include <busker/message.h>
#include <busker/runtime.h>
#include <busker/supervision.h>

typedef struct {
    const bsk_type *type;
    bsk_err (*handle)(bsk_ctx *ctx, void *state, const void *msg);
} bsk_handler;

/* Made by BSK_ACTOR. It must outlive the runtime. */
typedef struct {
    size_t size;
    const char *name;
    const bsk_type *state;
    const bsk_handler *handlers;
    size_t handler_count;
} bsk_actor_type;

/* Defines an actor type from a state, itself a message type, and up to 24 pairs:
 *
 *     static bsk_err on_deposit(bsk_ctx *ctx, balance *state, const deposit *msg);
 *     BSK_ACTOR(account, balance, (deposit, on_deposit), (audit, NULL));
 *
 * A handler borrows its message until it returns. Any result but BSK_OK is a failure, for
 * supervision to deal with. A NULL handler declares a type and leaves it to the catch-all. Hooks
 * are pairs too: see bsk_any below, and bsk_started and bsk_stopping in lifecycle.h.
 * Other files see the type through BSK_EXTERN_ACTOR(name, State). */
#define BSK_ACTOR(name, S, ...)                                                          \
    typedef S name##_bsk_state;                                                          \
    BSK_EACH_PAIR_(BSK_THUNK_, name, __VA_ARGS__)                                        \
    static const bsk_handler name##_bsk_handlers[] = {                                   \
        BSK_EACH_PAIR_(BSK_ROW_, name, __VA_ARGS__)};                                    \
    const bsk_actor_type name##_bsk_actor = {sizeof(bsk_actor_type), #name, BSK_TYPE(S), \
                                             name##_bsk_handlers,                        \
                                             sizeof name##_bsk_handlers / sizeof(bsk_handler)}
#define BSK_EXTERN_ACTOR(name, S) \
    typedef S name##_bsk_state;   \
    extern const bsk_actor_type name##_bsk_actor

#define BSK_ACTOR_TYPE(name) (&name##_bsk_actor)

/* The catch-all, (bsk_any, fn), gets errors, notices and declared types that have no handler.
 * BSK_AS(T, *msg) tells them apart. Without one, they are dead letters. */
typedef bsk_msg bsk_any;
BSK_API const bsk_type bsk_any_bsk_type;

/* An actor type with the state to begin from. */
typedef struct {
    const bsk_actor_type *type;
    const void *value;
} bsk_state;

#define BSK_STATE(name, ...) \
    ((bsk_state){BSK_ACTOR_TYPE(name), BSK_CHECKED_(name##_bsk_state, __VA_ARGS__)})
#define BSK_ZERO_STATE(name) ((bsk_state){BSK_ACTOR_TYPE(name), NULL})

/* What other nodes may do to an actor. */
typedef enum {
    BSK_REACH_ALL,    /* mail it, watch it and end it */
    BSK_REACH_MAIL,   /* mail it and watch it */
    BSK_REACH_NONE,   /* only answer its asks; otherwise it does not exist for them */
    BSK_REACH_GUESTS, /* as BSK_REACH_MAIL, even if their key lacks the right to actors */
} bsk_reach;

typedef struct {
    size_t size;
    const char *name; /* unique in the runtime, else BSK_EEXISTS; at most 255 bytes */
    uint32_t mailbox; /* default: the runtime's; or BSK_UNBOUNDED */
    uint32_t cycle;   /* default: the runtime's */
    bool blocking;    /* runs on the blocking pool, where its handlers may wait */
    bsk_reach reach;
    const bsk_supervision *supervision; /* what its own failures lead to; default: it stops */
    bsk_strategy strategy;              /* who restarts with a child of its that fails */
} bsk_spawn_options;

/* Starts a child of the calling actor, or of the root. The state and the start message are
 * copied; the start message, if not BSK_NO_MSG, is handled first. `out` may be NULL. */
BSK_API bsk_err bsk_spawn(bsk_ctx *from, bsk_state state, bsk_msg start,
                          const bsk_spawn_options *options, bsk_pid *out);
#define bsk_spawn(from, ...) bsk_spawn(BSK_CTX_(from), __VA_ARGS__)

/* The local actor with that name, or BSK_ENOTFOUND. */
BSK_API bsk_err bsk_lookup(bsk_ctx *from, const char *name, bsk_pid *out);
#define bsk_lookup(from, ...) bsk_lookup(BSK_CTX_(from), __VA_ARGS__)

/* Both give BSK_NO_PID to a plain thread. */
BSK_API bsk_pid bsk_self(bsk_ctx *ctx);
BSK_API bsk_pid bsk_parent(bsk_ctx *ctx);

/* The machinery of BSK_ACTOR. A thunk for each pair means that no function pointer is cast. */
/* clang-format off */
#define BSK_THUNK_(name, T, fn)                                                            \
    typedef bsk_err (*name##_bsk_fn_##T)(bsk_ctx *, name##_bsk_state *, const T *);        \
    static inline bsk_err name##_bsk_on_##T(bsk_ctx *ctx_, void *state_, const void *msg_) { \
        name##_bsk_fn_##T fn_ = _Generic((fn), name##_bsk_fn_##T: (fn), void *: NULL);     \
        return fn_ ? fn_(ctx_, state_, msg_) : BSK_OK;                                     \
    }
#define BSK_ROW_(name, T, fn) {BSK_TYPE(T), _Generic((fn), void *: NULL, default: name##_bsk_on_##T)},
/* clang-format on */

#endif
