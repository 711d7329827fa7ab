/* Erasing the rows that a group had before a seek or its removal, a few thousand to a write. The
 * stream's own row lists those generations until their last row has gone. */
#include "bus/server/stream/pending_table.h"

enum { KEYS_PER_WRITE = 2048, RETRY_MS = 1000 };

typedef struct {
    const bsk_allocator *mem;
    bsk_pending_key prefix;
    bsk_buffer keys; /* the result, of bsk_pending_key */
    bsk_err err;
} keys_read;

static bool keep_key(void *user, bsk_bytes key, bsk_bytes value) {
    (void)value;
    keys_read *read = user;
    bsk_pending_key kept = {.size = key.size};
    if (key.size < read->prefix.size || key.size > sizeof kept.bytes ||
        memcmp(key.data, read->prefix.bytes, read->prefix.size) != 0)
        return false;
    bsk_put(kept.bytes, key);
    read->err = bsk_buffer_append(&read->keys, read->mem, BSK_KEY(kept));
    return !read->err && read->keys.size < KEYS_PER_WRITE * sizeof kept;
}

static bsk_err read_keys(const bsk_read_env *env, void *data) {
    keys_read *read = data;
    bsk_err err = env->store->scan(env->store, bsk_text(BSK_PENDING_TABLE),
                                   bsk_pending_bytes(&read->prefix), keep_key, read);
    return BSK_OR(err, read->err);
}

static void drop_keys(const bsk_allocator *mem, void *data) {
    bsk_buffer_free(&((keys_read *)data)->keys, mem);
}

static void put_erasures(bsk_stream *stream, bsk_row *row, bsk_change *change) {
    (void)row;
    const bsk_pending_key *keys = (void *)stream->old.keys.data;
    for (size_t i = 0; i < stream->old.keys.size / sizeof *keys; i++)
        bsk_change_erase(change, BSK_PENDING_TABLE, bsk_pending_bytes(&keys[i]));
}

static void erasures_stored(bsk_stream *stream, bsk_row *row) {
    (void)row;
    bsk_buffer_free(&stream->old.keys, stream->base.mem);
}

static void on_keys(bsk_stream *stream, void *data, const bsk_error *error) {
    keys_read *read = data;
    bsk_old_generations *old = &stream->old;
    if (error->code) {
        old->resume_ms = stream->base.now_ms + RETRY_MS;
    } else if (read->keys.size) {
        old->keys = read->keys;
        read->keys = (bsk_buffer){0};
        old->erasures = (bsk_row){.put = put_erasures, .stored = erasures_stored};
        bsk_row_changed(stream, &old->erasures);
    } else {
        old->generations.size -= sizeof(uint64_t);
        memmove(old->generations.data, old->generations.data + sizeof(uint64_t),
                old->generations.size);
        bsk_row_changed(stream, &stream->own_row);
    }
}

void bsk_stream_retire_generation(bsk_stream *stream, uint64_t generation) {
    bsk_channel_ok(&stream->base, bsk_buffer_append(&stream->old.generations, stream->base.mem,
                                                    BSK_KEY(generation)));
    bsk_row_changed(stream, &stream->own_row);
}

/* It waits for the stream's row, since until that is stored the generation is still in use. */
void bsk_stream_erase_old_generations(bsk_stream *stream) {
    static const bsk_read_kind kind = {sizeof(keys_read), read_keys, on_keys, .drop = drop_keys};
    bsk_old_generations *old = &stream->old;
    if (!old->generations.size || old->read || old->keys.size || stream->base.draining ||
        !bsk_row_is_stored(stream, &stream->own_row))
        return;
    if (stream->base.now_ms < old->resume_ms) {
        bsk_channel_wake_by(&stream->base, old->resume_ms);
        return;
    }
    uint64_t generation;
    memcpy(&generation, old->generations.data, sizeof generation);
    bsk_read_start(
        stream, &old->read, &kind,
        &(keys_read){stream->base.mem, .prefix = bsk_pending_prefix(stream->address, generation)});
}
