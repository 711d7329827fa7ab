/* Erasing the rows that a group had before a seek or its removal, and those of side tables that
 * have been dropped, a few thousand to a write. The stream's own row lists those generations until
 * their last row has gone. */
#include "bus/server/stream/pending_table.h"

enum { KEYS_PER_WRITE = 2048, RETRY_MS = 1000 };

static const char *const tables[] = {BSK_PENDING_TABLE, BSK_IDS_TABLE, BSK_DELAYED_TABLE,
                                     BSK_LATEST_TABLE};

typedef struct {
    const bsk_allocator *mem;
    bsk_pending_key prefix;
    size_t table;    /* the first to look in; and then the one that the keys are from */
    bsk_buffer keys; /* the result: each key's size, and then its bytes */
    size_t count;
    bool full;
} keys_read;

static bsk_err keep_key(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes value) {
    (void)rest, (void)value;
    keys_read *read = user;
    read->full = ++read->count == KEYS_PER_WRITE;
    return bsk_buffer_append_all(&read->keys, read->mem, (bsk_bytes[]){BSK_KEY(key.size), key}, 2);
}

static bsk_err read_keys(const bsk_read_env *env, void *data) {
    keys_read *read = data;
    for (; read->table < BSK_COUNT_OF(tables); read->table++) {
        bsk_err err = bsk_scan_side_table(
            env->store, (bsk_side_scan){tables[read->table], bsk_pending_bytes(&read->prefix),
                                        .visit = keep_key, read, &read->full});
        if (err || read->count) return err;
    }
    return BSK_OK;
}

static void drop_keys(const bsk_allocator *mem, void *data) {
    bsk_buffer_free(&((keys_read *)data)->keys, mem);
}

static void put_erasures(bsk_stream *stream, bsk_row *row, bsk_change *change) {
    (void)row;
    const bsk_buffer *keys = &stream->old.keys;
    for (size_t at = 0, size; at < keys->size; at += sizeof size + size) {
        memcpy(&size, keys->data + at, sizeof size);
        bsk_change_erase(change, tables[stream->old.table],
                         (bsk_bytes){keys->data + at + sizeof size, size});
    }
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
        old->table = read->table;
        old->keys = read->keys;
        read->keys = (bsk_buffer){0};
        old->erasures = (bsk_row){.put = put_erasures, .stored = erasures_stored};
        bsk_row_changed(stream, &old->erasures);
    } else {
        old->table = 0;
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
    bsk_read_start(stream, &old->read, &kind,
                   &(keys_read){stream->base.mem,
                                .prefix = bsk_pending_prefix(stream->address, generation),
                                old->table});
}
