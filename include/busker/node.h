/* First contact with the actors of another node. Each call works on this node too. */
#ifndef BUSKER_NODE_H
#define BUSKER_NODE_H

#include <busker/actor.h>

/* How bsk_request_find and bsk_request_spawn end when they succeed. The asker declares it. */
typedef struct {
    bsk_pid pid;
} bsk_found;
BSK_API const bsk_type bsk_found_bsk_type;

/* The actor with that name on `node`, or BSK_ENOTFOUND.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_find(bsk_ctx *from, bsk_node node, const char *name, int64_t timeout_ms,
                         bsk_pid *out);
#define bsk_find(from, ...) bsk_find(BSK_CTX_(from), __VA_ARGS__)

/* Lets other nodes spawn actors of this type, by its name and with these options.
 * Its state must be bsk_none or a type that can cross between nodes. */
BSK_API bsk_err bsk_export(bsk_runtime *rt, const bsk_actor_type *type,
                           const bsk_spawn_options *options);

/* Spawns a child of the root of `node`, which must have exported the type, else BSK_EDENIED.
 * `name` may be NULL. After a timeout or a broken link the actor may exist all the same.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_spawn_on(bsk_ctx *from, bsk_node node, bsk_state state, bsk_msg start,
                             const char *name, int64_t timeout_ms, bsk_pid *out);
#define bsk_spawn_on(from, ...) bsk_spawn_on(BSK_CTX_(from), __VA_ARGS__)

/* The same two for handlers. They end as bsk_request does, in bsk_found or bsk_error. */
BSK_API bsk_err bsk_request_find(bsk_ctx *ctx, bsk_node node, const char *name, int64_t timeout_ms,
                                 uint64_t tag);
BSK_API bsk_err bsk_request_spawn(bsk_ctx *ctx, bsk_node node, bsk_state state, bsk_msg start,
                                  const char *name, int64_t timeout_ms, uint64_t tag);

typedef struct {
    size_t size;
    const char *name;                   /* unique on its node, else BSK_EEXISTS */
    const bsk_supervision *supervision; /* in place of the export's; default: it stops */
} bsk_child_options;

/* As bsk_spawn_on, but it is a child of the calling actor, or of this node's root. It is supervised
 * from here, and stops when its parent ends, restarts or goes out of reach; see
 * docs/guide/lifecycle.md. After a failure no child remains.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_spawn_child_on(bsk_ctx *from, bsk_node node, bsk_state state, bsk_msg start,
                                   const bsk_child_options *options, int64_t timeout_ms,
                                   bsk_pid *out);
#define bsk_spawn_child_on(from, ...) bsk_spawn_child_on(BSK_CTX_(from), __VA_ARGS__)

/* The same for handlers. Its bsk_found comes before any mail from the child. */
BSK_API bsk_err bsk_request_spawn_child(bsk_ctx *ctx, bsk_node node, bsk_state state, bsk_msg start,
                                        const bsk_child_options *options, int64_t timeout_ms,
                                        uint64_t tag);

#endif
