#include "bus/server/stream/log_reader.h"

#include <stdalign.h>

enum { READ_BYTES = 384 << 10 };
enum { SCANNED_BYTES = 4 << 20 }; /* with a filter; the stream's other reads wait meanwhile */

/* The first in the stream's list is running. It stays there until its result is back, or until the
 * stream is freed, which waits for the work to return. */
struct bsk_read {
    bsk_item item;
    const bsk_read_kind *kind;
    bsk_read **handle;
    bool cancelled;
    bsk_read_env env;
    bsk_error error;
    alignas(uint64_t) char data[];
};

typedef struct {
    bsk_read *read;
} read_args;
static BSK_MESSAGE(read_args);

static bsk_err run_read(bsk_ctx *ctx, const void *args) {
    (void)ctx;
    bsk_read *read = ((const read_args *)args)->read;
    bsk_err err = read->kind->run(&read->env, read->data);
    if (err) read->error = bsk_error_of(err);
    return BSK_OK;
}

static void free_read(bsk_read *read) {
    if (read->kind->drop) read->kind->drop(read->env.mem, read->data);
    bsk_free(read->env.mem, read);
}

static void run_first(bsk_stream *stream) {
    BSK_FOR_EACH (bsk_read, read, &stream->reads, item) {
        if (!read->cancelled) {
            bsk_channel_ok(&stream->base,
                           bsk_run_blocking(stream->base.ctx, BSK_POOL_STORE_READS, run_read,
                                            BSK_MSG(read_args, &(read_args){read}), BSK_FOREVER,
                                            BSK_READ_TAG));
            return;
        }
        bsk_list_remove(&stream->reads, &read->item);
        free_read(read);
    }
}

void bsk_read_start(bsk_stream *stream, bsk_read **handle, const bsk_read_kind *kind,
                    const void *data) {
    bsk_read *read = bsk_channel_alloc(&stream->base, sizeof *read + kind->size);
    if (!read) return;
    read->kind = kind;
    read->handle = handle;
    read->env = (bsk_read_env){stream->base.config.store, stream->base.mem, stream->address};
    memcpy(read->data, data, kind->size);
    if (handle) *handle = read;
    bsk_list_append(&stream->reads, &read->item);
    if (stream->reads.first == &read->item) run_first(stream);
}

void bsk_read_cancel(bsk_read **handle) {
    if (*handle) (*handle)->cancelled = true;
    *handle = NULL;
}

void bsk_reads_on_result(bsk_stream *stream, bsk_msg result) {
    const bsk_error *not_run = BSK_AS(bsk_error, result);
    bsk_read *read = BSK_OWNER(stream->reads.first, bsk_read, item);
    const bsk_error *error = BSK_OR(not_run, &read->error);
    if (not_run || error->code == BSK_EFENCED) {
        bsk_channel_ok(&stream->base, bsk_fail(error->code, "%.*s must reload: %s",
                                               BSK_SHOW(stream->address), error->text));
        return;
    }
    if (error->code && !read->kind->quiet)
        bsk_log(stream->base.ctx, BSK_LOG_ERROR, "%.*s: %s", BSK_SHOW(stream->address),
                error->text);
    bsk_list_remove(&stream->reads, &read->item);
    run_first(stream);
    if (!read->cancelled) {
        if (read->handle) *read->handle = NULL;
        read->kind->done(stream, read->data, error);
    }
    free_read(read);
}

void bsk_reads_free(bsk_stream *stream) {
    BSK_FOR_EACH (bsk_read, read, &stream->reads, item) free_read(read);
}

typedef struct {
    const bsk_allocator *mem;
    bsk_records_read *out;
    size_t weight, most_weight, scanned_bytes;
    bsk_err err;
} reading;

/* Cuts off the messages at each end that do not pass, if that saves much. If none passes, the batch
 * becomes NULL. */
static bsk_err narrow(bsk_read_record *record, const bsk_filter *filter) {
    bsk_batch *whole = record->batch;
    uint32_t first = 0, end = whole->count;
    while (first < end && !bsk_filter_passes(filter, bsk_batch_meta(whole, first))) first++;
    while (first < end && !bsk_filter_passes(filter, bsk_batch_meta(whole, end - 1))) end--;
    if (2 * (end - first) > whole->count) return BSK_OK;
    record->batch = NULL;
    record->first += first;
    bsk_err err = first < end
                      ? bsk_slice_copy((bsk_slice){whole, first, end - first}, &record->batch)
                      : BSK_OK;
    bsk_batch_unref(whole);
    return err;
}

static bool keep_record(void *user, const bsk_record *record) {
    reading *read = user;
    bsk_records_read *out = read->out;
    if (out->filter && record->first >= out->until) return false;
    bsk_read_record kept = {NULL, record->first, bsk_record_producer(record), record->time_ns};
    read->err = bsk_record_decode(read->mem, record, &kept.batch);
    if (!read->err && out->filter) read->err = narrow(&kept, out->filter);
    if (!read->err && kept.batch)
        read->err = bsk_buffer_append(&out->records, read->mem, BSK_KEY(kept));
    if (read->err) {
        bsk_batch_unref(kept.batch);
        return false;
    }
    if (!out->scanned.end) out->scanned.first = record->first;
    out->scanned.end = record->first + record->count;
    size_t weight = record->data.size + (size_t)record->count * BSK_MESSAGE_COST + BSK_SLICE_COST;
    if (!out->filter) return (read->weight += weight) < read->most_weight;
    if (kept.batch) read->weight += bsk_slice_weight(bsk_whole(kept.batch)) + BSK_SLICE_COST;
    return read->weight < read->most_weight && (read->scanned_bytes += weight) < SCANNED_BYTES;
}

/* A stream may be removed and made again at any moment, so its identity is checked after the read.
 */
bsk_err bsk_records_read_run(const bsk_read_env *env, void *data) {
    bsk_records_read *read = data;
    bsk_bytes log = *read->address ? bsk_text(read->address) : env->log;
    reading state = {
        .mem = env->mem, .out = read, .most_weight = BSK_OR(read->most_weight, READ_BYTES)};
    bsk_err read_err = env->store->read(env->store, log, read->offset, keep_record, &state);
    if (read->identity && !read_err && (!read->scanned.end || read->scanned.first > read->offset)) {
        bsk_log_extent extent = {0};
        read_err = env->store->extent(env->store, log, &extent);
        read->log_start = extent.start;
    }
    uint64_t found = 0;
    bsk_err err = read->identity ? bsk_stored_identity(env->store, env->mem, log, &found) : BSK_OK;
    if (!err && found != read->identity) err = bsk_fail(BSK_EFENCED, "it has been removed");
    if (err) bsk_records_read_drop(env->mem, read);
    return err ? err : BSK_OR(read_err, state.err);
}

void bsk_records_read_drop(const bsk_allocator *mem, void *data) {
    bsk_records_read *read = data;
    for (size_t i = 0; i < bsk_records_read_count(read); i++)
        bsk_batch_unref(bsk_records_read_at(read, i)->batch);
    bsk_buffer_free(&read->records, mem);
    bsk_release(read->filter);
    read->filter = NULL;
    read->scanned = (bsk_range){0};
}
