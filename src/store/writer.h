/* The one actor that writes to a store. It commits all that has gathered with one sync. */
#ifndef BSK_STORE_WRITER_H
#define BSK_STORE_WRITER_H

#include "base/buffer.h"
#include "base/proto.h"
#include "base/sync.h"
#include <busker/message.h>
#include <busker/runtime.h>
#include <busker/store.h>

/* A write, with the bytes that it points to. The sender must not touch it while the writer has it.
 */
typedef struct {
    bsk_refs refs;
    bsk_write write;
    bsk_buffer ops;
    bool incomplete; /* something found no memory */
    bsk_arena arena;
} bsk_change;

/* NULL if there is no memory. */
bsk_change *bsk_change_new(const bsk_allocator *mem, bsk_bytes lease, uint64_t epoch);
void bsk_change_unref(bsk_change *change);

/* These note a lack of memory for bsk_change_submit to report. */
uint8_t *bsk_change_alloc(bsk_change *change, size_t size);
bsk_bytes bsk_change_copy(bsk_change *change, bsk_bytes bytes);

/* What the op points to must be static, or come from bsk_change_alloc or bsk_change_copy. */
void bsk_change_add(bsk_change *change, bsk_op op);
void bsk_change_put(bsk_change *change, const char *table, bsk_bytes key,
                    const ProtobufCMessage *row);

void bsk_change_erase(bsk_change *change, const char *table, bsk_bytes key);

/* To the writer, and back to the sender once write.result is set. If that cannot be sent, the
 * sender is stopped. Its mailbox must be unbounded. */
typedef struct {
    bsk_change *change;
} bsk_change_mail;
BSK_EXTERN_MESSAGE(bsk_change_mail);

bsk_err bsk_change_submit(bsk_ctx *ctx, bsk_pid writer, bsk_change *change);

/* Submits from a plain thread, and gives the result of the write. Blocks. */
bsk_err bsk_change_commit(bsk_runtime *rt, bsk_pid writer, bsk_change *change);

/* Commits with no writer, for a store that nothing else is using. Blocks. */
bsk_err bsk_change_commit_directly(bsk_store *store, bsk_change *change);

static inline bsk_err bsk_write_error(const bsk_write *write) {
    return write->result ? bsk_fail(write->result, "%s", write->reason) : BSK_OK;
}

/* After such a result, a write's owner cannot trust what it holds in memory to be the latest. */
static inline bool bsk_calls_for_reload(bsk_err result) {
    return result == BSK_EUNKNOWN || result == BSK_EFENCED || result == BSK_EUNREACHABLE;
}

/* The store's writer, which is started at first use and lasts as long as the runtime. */
bsk_err bsk_writer_of(bsk_runtime *rt, bsk_store *store, bsk_pid *out);

/* Returns once the store's writer has committed all that it had been sent. Blocks. */
bsk_err bsk_writer_await(bsk_runtime *rt, bsk_store *store);

#endif
