/* How an actor writes under a lease: a stream, a partition's processor or an actualizer.
 *
 * The owner has one write with the store's writer at a time. Its first write takes the lease, which
 * shuts out every earlier owner, and only then does it load its state. If it loses the lease, or
 * cannot tell whether a write happened, it ends; its successor takes the lease and loads afresh. */
#ifndef BSK_STORE_FENCED_WRITER_H
#define BSK_STORE_FENCED_WRITER_H

#include "store/writer.h"

/* Starts zeroed. */
typedef struct {
    uint64_t epoch;         /* 0 while it holds no lease */
    bsk_change *change;     /* the write in progress, or NULL */
    uint64_t begun, stored; /* the numbers of the last write begun, and of the last one stored */
} bsk_fenced_writer;

typedef enum {
    BSK_WRITE_TOOK_LEASE, /* stored, under a new epoch: what was read before may be stale */
    BSK_WRITE_STORED,
    BSK_WRITE_REFUSED,     /* it has not happened and never will; the owner may write again */
    BSK_WRITE_MUST_RELOAD, /* the owner must end */
} bsk_write_outcome;

/* Makes `change`, for the owner to fill and pass to bsk_change_submit. */
bsk_err bsk_fenced_begin(bsk_fenced_writer *writer, const bsk_allocator *mem, bsk_bytes lease);

/* For the handler of bsk_change_mail. The mail keeps the change alive until the handler returns. */
bsk_write_outcome bsk_fenced_finish(bsk_fenced_writer *writer);

/* The error with which the owner of `name` ends after `write`. */
bsk_err bsk_fenced_reload_error(bsk_bytes name, const bsk_write *write);

void bsk_fenced_free(bsk_fenced_writer *writer);

#endif
