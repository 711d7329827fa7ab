/* Asking: a send that ends exactly once, in a reply, an error or a timeout.
 * A reply that comes after the end is a dead letter. */
#ifndef BUSKER_ASK_H
#define BUSKER_ASK_H

#include <busker/send.h>

/* Asks and waits. An error in answer becomes the result; a reply of another type is BSK_EBADMSG.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_ask(bsk_ctx *from, bsk_pid to, bsk_msg msg, int64_t timeout_ms, bsk_out reply);
#define bsk_ask(from, ...) bsk_ask(BSK_CTX_(from), __VA_ARGS__)

/* Asks from a handler. If this returns BSK_OK, the actor later gets either the reply or a
 * bsk_error, however full its mailbox is, and bsk_tag then gives `tag`. */
BSK_API bsk_err bsk_request(bsk_ctx *ctx, bsk_pid to, bsk_msg msg, int64_t timeout_ms,
                            uint64_t tag);

/* The tag of the request that the message in hand ends, or 0. */
BSK_API uint64_t bsk_tag(bsk_ctx *ctx);

/* Someone who awaits an answer: a plain value to keep, or to hand to another local actor. */
typedef struct {
    bsk_pid pid;
    uint64_t ask;
} bsk_caller;

/* Takes over the duty to answer the message in hand, so that the answer can come later. */
BSK_API bsk_caller bsk_defer(bsk_ctx *ctx);

/* As bsk_reply, to a caller from bsk_defer. */
BSK_API bsk_err bsk_answer(bsk_ctx *from, bsk_caller caller, bsk_msg msg);
#define bsk_answer(from, ...) bsk_answer(BSK_CTX_(from), __VA_ARGS__)

/* Answers with a bsk_error made of `code` and bsk_detail(), without failing the actor:
 *     return bsk_refuse(ctx, bsk_defer(ctx), bsk_fail(BSK_EFAILED, "out of stock")); */
BSK_API bsk_err bsk_refuse(bsk_ctx *from, bsk_caller caller, bsk_err code);
#define bsk_refuse(from, ...) bsk_refuse(BSK_CTX_(from), __VA_ARGS__)

#endif
