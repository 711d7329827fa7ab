/* Reading a stream's state back from the store. */
#include "bus/server/app_logs.h"
#include "bus/server/stream/appends.h"
#include "bus/server/stream/group.h"
#include "bus/server/stream/log_reader.h"

typedef struct {
    bsk_stream *stream;
} loading;

static bsk_err read_own_row(void *user, bsk_bytes name, const void *row) {
    (void)name;
    bsk_stream *stream = ((loading *)user)->stream;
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
    return bsk_name_load(((loading *)user)->stream, name, row, &(bsk_named_producer *){NULL});
}

static bsk_err read_group(void *user, bsk_bytes name, const void *row) {
    return bsk_group_new(((loading *)user)->stream, name, row, &(bsk_group *){NULL});
}

static bsk_err read_stream(const bsk_read_env *env, void *data) {
    bsk_stream *stream = ((loading *)data)->stream;
    bsk_store *store = env->store;
    bsk_producers_loading producers = {.stream = stream};
    const bsk_table_scan tables[] = {
        {"streams", &busker__v1__stream_row__descriptor, .exact = true, .read = read_own_row, data},
        {"names", &busker__v1__name_row__descriptor, .read = read_name, data},
        {"groups", &busker__v1__group_row__descriptor, .read = read_group, data},
        bsk_producers_list_scan(&producers),
        bsk_producers_results_scan(&producers),
    };
    bsk_err err = store->extent(store, stream->address, &stream->log);
    if (!err)
        err = bsk_scan_stream_tables(store, stream->base.mem, stream->address, tables,
                                     BSK_COUNT_OF(tables));
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
        if (!err) err = bsk_group_load_rows(group, env);
    return err ? err : bsk_producers_replay(&producers, store);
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
    stream->stage = BSK_STREAM_SERVING;
    stream->retry_opens = true;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) bsk_group_start(group);
    if (stream->resumes_removal) bsk_stream_begin_removal(stream);
    if (!stream->identity) bsk_stream_found_no_row(stream);
}

void bsk_stream_load(bsk_stream *stream) {
    static const bsk_read_kind kind = {sizeof(loading), read_stream, on_loaded, .quiet = true};
    bsk_read_start(stream, NULL, &kind, &(loading){.stream = stream});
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
