/* The MailStream of proto/busker/v1/mail.proto: writing it, and reading one Mail of it. */
#ifndef BSK_ACTOR_REMOTE_OUTBOX_H
#define BSK_ACTOR_REMOTE_OUTBOX_H

#include "actor/remote/remote.h"
#include "base/buffer.h"
#include "base/wire.h"

enum {
    BSK_STREAM_MAIL = 1,
    BSK_CREDIT_PER_MESSAGE = 16,
    BSK_MAIL_OVERHEAD = 64 << 10, /* the most that a Mail holds besides one largest message */
};

typedef struct {
    bsk_mail_kind kind;
    bool credited;
    uint64_t to, from, ask, credit;
    const char *type; /* may be NULL */
} bsk_mail_head;

typedef struct {
    bsk_buffer bytes;
    /* Messages with the same head in a row share one Mail. */
    bsk_mail_head last;
    size_t last_at; /* where that Mail's content begins, or 0 if none can be extended */
} bsk_outbox;

/* Adds a Mail with one body, and returns where to write that, or NULL if there is no memory. */
uint8_t *bsk_outbox_add(bsk_outbox *outbox, const bsk_allocator *mem, const bsk_mail_head *head,
                        size_t body_size);

typedef struct {
    bsk_mail_head head; /* but for its type */
    bsk_bytes type;
    size_t body_count;
    uint64_t cost;     /* in credit */
    bsk_reader bodies; /* for bsk_mail_next_body */
} bsk_mail;

bool bsk_mail_parse(bsk_bytes wire, bsk_mail *out);

/* Empty if there are no more. */
bsk_bytes bsk_mail_next_body(bsk_mail *mail);

/* One of its messages, as from `node`, but with no value. */
bsk_message bsk_mail_message(const bsk_mail *mail, bsk_node node);

#endif
