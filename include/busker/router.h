/* A supervisor that routes by key, to children that it starts on demand. */
#ifndef BUSKER_ROUTER_H
#define BUSKER_ROUTER_H

#include <busker/actor.h>

typedef struct {
    size_t size;
    /* Finds a message's key, which may point into it. A failure goes to the sender as a bsk_error.
     * It runs in the router, so bsk_sender(ctx) works. */
    bsk_err (*key_of)(bsk_ctx *ctx, void *user, bsk_msg msg, bsk_bytes *key);
    /* If set, calls bsk_spawn(ctx, …) for a new key; this lets children differ. By default each is
     * spawned from `child` and `child_options`. */
    bsk_err (*spawn_child)(bsk_ctx *ctx, void *user, bsk_bytes key, bsk_pid *out);
    void *user;                             /* must outlive the router */
    const bsk_spawn_options *child_options; /* without a name */
    uint32_t max_children; /* a new key past this gets BSK_EFULL; default BSK_UNBOUNDED */
    /* Past this, the least recently used gets bsk_unwanted; by default none does. */
    uint32_t keep_children;
} bsk_router_options;

/* Spawns a router that accepts what child's type declares, and forwards each message, in order,
 * to the child for its key. A child that has ended is replaced at the key's next message. A key
 * never has two children: while one is ending, a mailbox's worth of its mail waits in the router.
 * If there is no room, there or in the child, the sender gets a bsk_error with BSK_EFULL.
 * `own_options` are the router's, such as its name and strategy. */
BSK_API bsk_err bsk_spawn_router(bsk_ctx *from, bsk_state child, const bsk_router_options *routing,
                                 const bsk_spawn_options *own_options, bsk_pid *out);
#define bsk_spawn_router(from, ...) bsk_spawn_router(BSK_CTX_(from), __VA_ARGS__)

/* A child with nothing to keep asks its router to stop it. If routed mail is on its way, nothing
 * happens, so none is lost; the child may ask again after handling that. */
BSK_API bsk_err bsk_retire(bsk_ctx *ctx);

/* A child that declares this should retire when it can. */
typedef struct {
    char unused;
} bsk_unwanted;
BSK_API const bsk_type bsk_unwanted_bsk_type;

/* Mail from bsk_drain_router, to the children that declare it. */
typedef struct {
    char unused;
} bsk_drain;
BSK_API const bsk_type bsk_drain_bsk_type;

/* Winds a local router down. It refuses later mail with BSK_ECLOSED, and stops after its last
 * child. Children that handle bsk_drain get one, and end when they choose; the rest finish. */
BSK_API bsk_err bsk_drain_router(bsk_ctx *from, bsk_pid router);
#define bsk_drain_router(from, ...) bsk_drain_router(BSK_CTX_(from), __VA_ARGS__)

#endif
