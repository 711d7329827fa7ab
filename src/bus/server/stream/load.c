/* Reading a stream's state back from the store. The loader reads the rows of streams, producers and
 * groups, for many streams at once. Each stream then reads any pending rows and records itself. */
#include "bus/server/app_logs.h"
#include "bus/server/stream/appends.h"
#include "bus/server/stream/group.h"
#include "bus/server/stream/loader.h"
#include "bus/server/stream/log_reader.h"
#include "store/walk.h"

static bsk_err read_own_row(void *user, bsk_bytes name, const void *row) {
    (void)name;
    bsk_stream *stream = user;
    const Busker__V1__StreamRow *own = row;
    stream->identity = own->identity;
    if (own->retention) bsk_stream_set_retention(stream, own->retention);
    stream->side.state = bsk_side_state_read(own);
    stream->removal_is_stored = stream->resumes_removal = own->removing;
    stream->forward_id = own->forward_id;
    stream->awaits_forward_id = own->awaits_forward_id;
    bsk_err err = bsk_timeline_read(&stream->timeline, own);
    if (!err)
        err = bsk_buffer_append(
            &stream->old.generations, stream->base.mem,
            (bsk_bytes){own->old_generations, own->n_old_generations * sizeof(uint64_t)});
    return err ? err : bsk_identity_history_read(&stream->identity_history, own);
}

static bsk_err read_name(void *user, bsk_bytes name, const void *row) {
    return bsk_name_load(user, name, row, &(bsk_named_producer *){NULL});
}

static bsk_err read_group(void *user, bsk_bytes name, const void *row) {
    return bsk_group_new(user, name, row, &(bsk_group *){NULL});
}

/* A row's key is the stream's address if the scan is exact, and otherwise a bsk_row_key. */
static void scan_rows(bsk_stream *stream, bsk_scan_batch *batch) {
    bsk_table_scan tables[] = {
        {"streams", &busker__v1__stream_row__descriptor, .exact = true, .read = read_own_row,
         stream},
        {"names", &busker__v1__name_row__descriptor, .read = read_name, stream},
        {"groups", &busker__v1__group_row__descriptor, .read = read_group, stream},
        bsk_producers_list_scan(stream),
        bsk_producers_results_scan(stream),
    };
    bsk_row_key prefix = bsk_row_key_of(stream->address, (bsk_bytes){0});
    for (size_t i = 0; i < BSK_COUNT_OF(tables); i++) {
        tables[i].prefix =
            tables[i].exact ? stream->address : (bsk_bytes){prefix.bytes, prefix.size};
        bsk_scan_batch_add(batch, tables[i]);
    }
}

static void scan_consumers(bsk_stream *stream, bsk_scan_batch *batch) {
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
        bsk_group_scan_consumers(group, batch);
}

static bsk_err scan_together(bsk_stream *const *streams, size_t count,
                             void (*add_scans)(bsk_stream *stream, bsk_scan_batch *batch)) {
    bsk_scan_batch batch;
    bsk_scan_batch_init(&batch, streams[0]->base.mem);
    for (size_t i = 0; i < count; i++) add_scans(streams[i], &batch);
    return bsk_scan_batch_finish(&batch, streams[0]->base.config.store);
}

static bsk_err read_extents(bsk_stream *const *streams, size_t count) {
    bsk_bytes logs[BSK_STREAMS_PER_LOAD] = {0};
    bsk_log_extent extents[BSK_STREAMS_PER_LOAD];
    for (size_t i = 0; i < count; i++) logs[i] = streams[i]->address;
    bsk_err err = bsk_store_extents(streams[0]->base.config.store, logs, count, extents);
    for (size_t i = 0; !err && i < count; i++) streams[i]->log = extents[i];
    return err;
}

bsk_err bsk_streams_read_together(bsk_stream *const *streams, size_t count) {
    bsk_err err = read_extents(streams, count);
    if (!err) err = scan_together(streams, count, scan_rows);
    return err ? err : scan_together(streams, count, scan_consumers);
}

static bool has_more_to_read(const bsk_stream *stream) {
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
        if (bsk_group_has_more_rows(group)) return true;
    return bsk_producers_need_replay(stream);
}

static bsk_err read_more(const bsk_read_env *env, void *data) {
    bsk_stream *stream = *(bsk_stream **)data;
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
        if (!err && bsk_group_has_more_rows(group)) err = bsk_group_load_more_rows(group, env);
    return err || !bsk_producers_need_replay(stream) ? err
                                                     : bsk_producers_replay(stream, env->store);
}

static void on_loaded(bsk_stream *stream, void *data, const bsk_error *error) {
    (void)data;
    if (error->code) {
        stream->for_retention &= error->code != BSK_EDAMAGED; /* it would only fail again */
        bsk_stream_refuse_pending_opens(stream, error->code, error->text);
        bsk_channel_ok(&stream->base,
                       bsk_fail(error->code, "%.*s: %s", BSK_SHOW(stream->address), error->text));
        return;
    }
    bsk_producers_loaded(stream);
    stream->stage = BSK_STREAM_SERVING;
    stream->retry_opens = true;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) bsk_group_start(group);
    if (stream->resumes_removal) bsk_stream_begin_removal(stream);
    if (!stream->identity) bsk_stream_found_no_row(stream);
}

void bsk_stream_load(bsk_stream *stream) {
    bsk_channel_ok(&stream->base, bsk_loader_request(stream, BSK_LOAD_TAG));
}

void bsk_stream_on_loader_answer(bsk_stream *stream, bsk_msg answer) {
    static const bsk_read_kind more = {sizeof(bsk_stream *), read_more, on_loaded, .quiet = true};
    const bsk_error *error = BSK_AS(bsk_error, answer);
    /* Clients open the stream again after a reload, but may give up on BSK_EUNKNOWN. */
    if (error && error->code == BSK_EUNKNOWN)
        bsk_channel_ok(&stream->base, bsk_fail(error->code, "%.*s must reload: %s",
                                               BSK_SHOW(stream->address), error->text));
    else if (!error && has_more_to_read(stream)) bsk_read_start(stream, NULL, &more, &stream);
    else on_loaded(stream, NULL, error ? error : &(bsk_error){0});
}

bsk_err bsk_stream_exists(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                          bool *out) {
    bsk_stored_stream stored = {0};
    bsk_err err = bsk_stored_identity(store, mem, address, &stored.identity);
    if (!err && !stored.identity) err = store->extent(store, address, &stored.extent);
    *out = stored.identity || stored.extent.end;
    return err || *out ? err : bsk_app_log_exists(store, mem, address, out);
}

typedef struct {
    bsk_err (*visit)(void *user, bsk_bytes address);
    void *user;
} visitor;

static bsk_err visit_if_retaining(void *user, bsk_bytes address, const void *row) {
    const visitor *asked = user;
    const Busker__V1__StreamRow *own = row;
    bool has_work = own->delayed || own->sweep_ms || own->removing ||
                    (own->retention && bsk_retention_is_set(own->retention));
    return has_work ? asked->visit(asked->user, address) : BSK_OK;
}

bsk_err bsk_streams_with_retention(bsk_store *store, const bsk_allocator *mem,
                                   bsk_err (*visit)(void *user, bsk_bytes address), void *user) {
    return bsk_scan_table(store, mem,
                          (bsk_table_scan){.table = "streams",
                                           .type = &busker__v1__stream_row__descriptor,
                                           .read = visit_if_retaining,
                                           .user = &(visitor){visit, user}});
}
