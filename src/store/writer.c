#include "store/writer.h"

#include "actor/internal.h"
#include <stdio.h>

enum { WRITES_PER_COMMIT = 256 };

bsk_change *bsk_change_new(const bsk_allocator *mem, bsk_bytes lease, uint64_t epoch) {
    bsk_change *change = bsk_zalloc(mem, sizeof *change);
    if (!change) return NULL;
    atomic_init(&change->refs, 1);
    bsk_arena_init(&change->arena, mem);
    change->write.lease = bsk_change_copy(change, lease);
    change->write.epoch = epoch;
    return change;
}

void bsk_change_unref(bsk_change *change) {
    if (!change || !bsk_refs_drop(&change->refs)) return;
    const bsk_allocator *mem = change->arena.mem;
    bsk_arena_free(&change->arena);
    bsk_buffer_free(&change->ops, mem);
    bsk_free(mem, change);
}

uint8_t *bsk_change_alloc(bsk_change *change, size_t size) {
    uint8_t *block = bsk_arena_alloc(&change->arena, size);
    change->incomplete |= !block;
    return block;
}

bsk_bytes bsk_change_copy(bsk_change *change, bsk_bytes bytes) {
    uint8_t *copy = bsk_change_alloc(change, bytes.size);
    if (copy) bsk_put(copy, bytes);
    return (bsk_bytes){copy, bytes.size};
}

void bsk_change_add(bsk_change *change, bsk_op op) {
    change->incomplete |= bsk_buffer_append(&change->ops, change->arena.mem, BSK_KEY(op)) != BSK_OK;
}

void bsk_change_put(bsk_change *change, const char *table, bsk_bytes key,
                    const ProtobufCMessage *row) {
    uint8_t *packed = bsk_change_alloc(change, protobuf_c_message_get_packed_size(row));
    if (!packed) return;
    bsk_change_add(change, (bsk_op){.kind = BSK_OP_PUT,
                                    .name = bsk_text(table),
                                    .key = bsk_change_copy(change, key),
                                    .value = {packed, protobuf_c_message_pack(row, packed)}});
}

static bsk_err share_change(void *copy) {
    bsk_refs_take(&((bsk_change_mail *)copy)->change->refs);
    return BSK_OK;
}

static void drop_change(void *mail) {
    bsk_change_unref(((bsk_change_mail *)mail)->change);
}
BSK_MESSAGE(bsk_change_mail, .clone = share_change, .drop = drop_change);

static bsk_err seal(bsk_change *change) {
    change->write.ops = (const void *)change->ops.data;
    change->write.op_count = change->ops.size / sizeof(bsk_op);
    return change->incomplete ? bsk_no_memory() : BSK_OK;
}

void bsk_change_erase(bsk_change *change, const char *table, bsk_bytes key) {
    bsk_change_add(change,
                   (bsk_op){BSK_OP_ERASE, bsk_text(table), .key = bsk_change_copy(change, key)});
}

bsk_err bsk_change_submit(bsk_ctx *ctx, bsk_pid writer, bsk_change *change) {
    bsk_err err = seal(change);
    return err ? err
               : bsk_send_exempt(ctx, bsk_self(ctx), writer,
                                 BSK_MSG(bsk_change_mail, &(bsk_change_mail){change}));
}

bsk_err bsk_change_commit(bsk_runtime *rt, bsk_pid writer, bsk_change *change) {
    bsk_err err = seal(change);
    if (!err)
        err = bsk_ask(rt, writer, BSK_MSG(bsk_change_mail, &(bsk_change_mail){change}), BSK_FOREVER,
                      BSK_NO_OUT);
    return err ? err : bsk_write_error(&change->write);
}

bsk_err bsk_change_commit_directly(bsk_store *store, bsk_change *change) {
    bsk_write *write = &change->write;
    bsk_err err = seal(change);
    if (!err) store->commit(store, &write, 1);
    return err ? err : bsk_write_error(write);
}

typedef struct {
    bsk_store *store;
    bsk_flush_marker marker;
    size_t count;
    bsk_write *writes[WRITES_PER_COMMIT];
    bsk_caller senders[WRITES_PER_COMMIT];
} writer_state;

static bsk_change *change_at(const writer_state *writer, size_t index) {
    return BSK_CONTAINER(writer->writes[index], bsk_change, write);
}

static void drop_writer(void *state) {
    writer_state *writer = state;
    for (size_t i = 0; i < writer->count; i++) bsk_change_unref(change_at(writer, i));
    writer->count = 0;
}
static BSK_MESSAGE(writer_state, .drop = drop_writer);

static void commit_batch(bsk_ctx *ctx, writer_state *writer) {
    bsk_inline_queue *paused = bsk_begin_delay();
    if (writer->count) writer->store->commit(writer->store, writer->writes, writer->count);
    bsk_end_delay(paused);
    for (size_t i = 0; i < writer->count; i++) {
        bsk_change_mail done = {change_at(writer, i)};
        bsk_caller sender = writer->senders[i];
        if (bsk_answer(ctx, sender, BSK_MSG(bsk_change_mail, &done)) && !sender.ask)
            bsk_stop(ctx, sender.pid);
    }
    drop_writer(writer);
}

static bsk_err on_flush(bsk_ctx *ctx, writer_state *writer, const bsk_flush_due *due) {
    (void)due;
    bsk_flush_arrived(&writer->marker);
    commit_batch(ctx, writer);
    return BSK_OK;
}

static bsk_err on_change(bsk_ctx *ctx, writer_state *writer, const bsk_change_mail *mail) {
    bsk_refs_take(&mail->change->refs);
    writer->writes[writer->count] = &mail->change->write;
    writer->senders[writer->count++] = bsk_defer(ctx);
    if (writer->count == WRITES_PER_COMMIT || bsk_flush_schedule(ctx, &writer->marker))
        commit_batch(ctx, writer);
    return BSK_OK;
}

typedef struct {
    char unused;
} barrier;
static BSK_MESSAGE(barrier);

static bsk_err on_barrier(bsk_ctx *ctx, writer_state *writer, const barrier *ask) {
    commit_batch(ctx, writer);
    if (bsk_reply(ctx, BSK_MSG(barrier, ask))) bsk_stop(ctx, bsk_sender(ctx));
    return BSK_OK;
}

BSK_ACTOR(bsk_writer, writer_state, (bsk_change_mail, on_change), (bsk_flush_due, on_flush),
          (barrier, on_barrier));

bsk_err bsk_writer_of(bsk_runtime *rt, bsk_store *store, bsk_pid *out) {
    if (store->size < offsetof(bsk_store, attend))
        return bsk_fail(BSK_EINVAL, "the store's size field is wrong");
    char name[48];
    snprintf(name, sizeof name, "busker.writer.%p", (void *)store);
    bsk_spawn_options options = *BSK_PRIVATE_BLOCKING_ACTOR;
    options.name = name;
    bsk_spawn_args args = {bsk_system_actor(rt),
                           BSK_STATE(bsk_writer, &(writer_state){.store = store}),
                           .options = &options, .secret_name = true, .pool = BSK_POOL_STORE_WRITES};
    bsk_err err = bsk_spawn_with(bsk_outside(rt), &args, out);
    return err == BSK_EEXISTS ? bsk_lookup(rt, name, out) : err;
}

bsk_err bsk_writer_await(bsk_runtime *rt, bsk_store *store) {
    bsk_pid writer = BSK_NO_PID;
    bsk_err err = bsk_writer_of(rt, store, &writer);
    return err ? err
               : bsk_ask(rt, writer, BSK_MSG(barrier, &(barrier){0}), BSK_FOREVER, BSK_NO_OUT);
}
