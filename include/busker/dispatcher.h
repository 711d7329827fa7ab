/* The remote dispatcher interface: how mail gets from node to node. net.h and hub.h implement it.
 *
 * A dispatcher is an actor that carries one ordered stream of bytes each way for each link. The
 * runtime does the rest: encoding, credit, watches and errors. The stream may be cut into pieces
 * anywhere, but if a byte is lost, both ends must call bsk_link_ended before carrying more.
 * Threads: only the dispatcher's own handlers may make the calls that take a context. */
#ifndef BUSKER_DISPATCHER_H
#define BUSKER_DISPATCHER_H

#include <busker/actor.h>

/* Mail to the dispatcher: bytes wait for `node`. It comes once, until they are taken or the link
 * is ended. A dispatcher with no link to the node makes one, or calls bsk_link_ended. */
typedef struct {
    bsk_node node;
} bsk_outgoing;
BSK_API const bsk_type bsk_outgoing_bsk_type;

/* Spawns the runtime's one dispatcher, else BSK_EEXISTS. At shutdown it outlives the root, so that
 * it can carry the last mail. When it ends, so does every link. */
BSK_API bsk_err bsk_spawn_dispatcher(bsk_runtime *rt, bsk_state state, bsk_pid *out);

/* Hands all that waits for `node`, if anything does, to `carry`, which borrows the bytes and must
 * not call the other functions here. After any failure, the dispatcher must end the link. */
BSK_API bsk_err bsk_link_take(bsk_ctx *ctx, bsk_node node,
                              bsk_err (*carry)(void *user, bsk_bytes bytes), void *user);

/* Delivers the next bytes from `node`. After any failure, the dispatcher must end the link. */
BSK_API bsk_err bsk_link_receive(bsk_ctx *ctx, bsk_node node, bsk_bytes bytes);

/* Fires the watches on the node's actors, fails the asks, and returns the mail not yet taken as
 * BSK_EUNREACHABLE, all with `reason`. The next link starts clean. */
BSK_API void bsk_link_ended(bsk_ctx *ctx, bsk_node node, const char *reason);

#endif
