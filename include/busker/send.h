/* Sending mail: at most once, and in order for each pair of sender and receiver. */
#ifndef BUSKER_SEND_H
#define BUSKER_SEND_H

#include <busker/message.h>
#include <busker/runtime.h>

enum { BSK_TEXT_MAX = 232 };

/* Mail that tells a sender why its message was not handled. The code is BSK_ENOACTOR, BSK_EBADMSG
 * or BSK_EUNREACHABLE; an ask can also end in BSK_ETIMEOUT or in its handler's failure.
 * An error never causes another. */
typedef struct {
    bsk_err code;
    bsk_pid target;
    char text[BSK_TEXT_MAX];
} bsk_error;
BSK_API const bsk_type bsk_error_bsk_type;

/* Copies msg for the actor `to`, here or on another node. BSK_OK means accepted: if no handler
 * gets it, it becomes a dead letter, and a bsk_error may come back. BSK_EFULL means that the
 * mailbox is full or the remote actor's credit is spent, and nothing was sent. */
BSK_API bsk_err bsk_send(bsk_ctx *from, bsk_pid to, bsk_msg msg);
#define bsk_send(from, ...) bsk_send(BSK_CTX_(from), __VA_ARGS__)

/* Who sent the message in hand; BSK_NO_PID if no actor did. */
BSK_API bsk_pid bsk_sender(bsk_ctx *ctx);

/* Sends to the sender of the message in hand. The first reply to an ask always has room. */
BSK_API bsk_err bsk_reply(bsk_ctx *ctx, bsk_msg msg);

/* Passes the message in hand on as its sender's, with the duty to answer it. Mail that came from
 * another node can go only to a local actor. */
BSK_API bsk_err bsk_forward(bsk_ctx *ctx, bsk_pid to);

typedef struct {
    bsk_pid pid;
} bsk_room;
BSK_API const bsk_type bsk_room_bsk_type;

/* After BSK_EFULL: the calling actor gets one bsk_room when half of pid's mailbox or credit is
 * free, or pid is gone. Other senders may take the room first. */
BSK_API bsk_err bsk_notify_room(bsk_ctx *ctx, bsk_pid pid);

#endif
