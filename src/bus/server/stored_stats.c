/* What a survey reads from the store, with no stream being loaded for it. */
#include "bus/server/app_logs.h"
#include "bus/server/metrics.h"
#include "bus/server/stream/side_tables.h"
#include "bus/server/stream/waits.h"

/* A filter can take 32 KiB, and the whole reply must fit in one message. */
enum { MOST_FILTER_BYTES = 4 << 20 };

/* A visitor may not call the store, so rows are first collected. */
typedef struct {
    bsk_item item;
    bsk_bytes name;
    void *row;
    bool has_groups; /* of a stream */
} stored_row;

typedef struct {
    bsk_stats_reply *reply;
    bsk_list rows;
    size_t count;
} collection;

static bsk_err collect_row(void *user, bsk_bytes name, const void *row) {
    collection *into = user;
    const ProtobufCMessage *message = row;
    size_t size;
    bsk_err err = bsk_proto_measure(message->descriptor, message, &size);
    if (err) return err;
    stored_row *added = bsk_arena_alloc(&into->reply->arena, sizeof *added);
    void *copy = bsk_arena_alloc(&into->reply->arena, size);
    if (!added || !copy) return bsk_no_memory();
    bsk_proto_copy(message, copy);
    *added =
        (stored_row){.name = bsk_from_proto(bsk_stats_reply_keep(into->reply, name)), .row = copy};
    bsk_list_append(&into->rows, &added->item);
    into->count++;
    return BSK_OK;
}

static bsk_err collect(bsk_store *store, bsk_table_scan scan, collection *into) {
    scan.read = collect_row;
    scan.user = into;
    return bsk_scan_table(store, into->reply->arena.mem, scan);
}

static bsk_err read_done(const bsk_read_env *env, const Busker__V1__GroupRow *row, char kind,
                         bsk_done_set *set) {
    bsk_pending_key prefix = bsk_pending_prefix(env->log, row->generation);
    bsk_err err =
        kind == BSK_ROW_GAP
            ? bsk_ranges_from_wire(&set->offsets, env->mem, row->acked_ranges, row->n_acked_ranges)
            : bsk_ranges_from_wire(&set->offsets, env->mem, row->redone_ranges,
                                   row->n_redone_ranges);
    return err || !row->has_gap_rows ? err : bsk_done_set_read_gaps(set, env, &prefix, kind);
}

static bsk_err note_redriven(bsk_stats_reply *reply, const bsk_ranges *kept, bsk_range offsets,
                             bsk_group_stats_row *group) {
    size_t most = bsk_ranges_count(kept) + 1;
    group->redriven = bsk_arena_alloc(&reply->arena, 2 * most * sizeof *group->redriven);
    if (!group->redriven) return bsk_no_memory();
    while (offsets.first < offsets.end) {
        bsk_range run = bsk_ranges_first_gap(kept, offsets);
        if (run.first == run.end) break;
        group->redriven[group->n_redriven++] = run.first;
        group->redriven[group->n_redriven++] = offsets.first = run.end;
    }
    return BSK_OK;
}

static bsk_err count_dead_letters(bsk_stats_reply *reply, const bsk_read_env *env,
                                  const Busker__V1__GroupRow *row, bsk_group_stats_row *group) {
    char address[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address(env->log, bsk_from_proto(group->name), address);
    bsk_stored_stream dead;
    bsk_redrive_state redrive = {.identity = row->dead_identity, .end = row->redriven_end};
    bsk_err err = bsk_stored_stream_read(env->store, env->mem, bsk_text(address), &dead);
    if (!err) err = read_done(env, row, BSK_ROW_REDRIVEN_GAP, &redrive.done);
    if (!err)
        err = bsk_ranges_from_wire(&redrive.kept, env->mem, row->kept_ranges, row->n_kept_ranges);
    group->dead = bsk_not_redriven(&redrive, &dead, (bsk_range){0, UINT64_MAX});
    if (redrive.identity == dead.identity)
        group->backlog +=
            bsk_ranges_missing(&redrive.done.offsets, (bsk_range){dead.extent.start, redrive.end});
    bsk_range own = {BSK_MAX(dead.extent.start, row->inherited_end), redrive.end};
    if (!err && redrive.identity == dead.identity && reply->wanted->address.len)
        err = note_redriven(reply, &redrive.kept, own, group);
    bsk_redrive_free(&redrive, env->mem);
    return err;
}

static void note_filter(bsk_stats_reply *reply, Busker__V1__Filter *filter,
                        bsk_group_stats_row *group) {
    group->filtered = filter && (filter->n_keys || filter->n_types);
    if (!group->filtered) return;
    reply->filter_bytes += busker__v1__filter__get_packed_size(filter);
    if (reply->filter_bytes <= MOST_FILTER_BYTES) group->filter = filter;
}

static bsk_err describe_group(bsk_stats_reply *reply, bsk_store *store,
                              const Busker__V1__GroupRow *row, bsk_group_stats_row *group) {
    const bsk_allocator *mem = reply->arena.mem;
    bsk_read_env env = {store, mem, bsk_from_proto(group->address)};
    bsk_log_extent log; /* read after the row, so that no ack lies beyond it */
    bsk_done_set done = {0};
    bsk_err err = store->extent(store, env.log, &log);
    if (err) return err;
    err = read_done(&env, row, BSK_ROW_GAP, &done);
    bsk_range held = {log.start, log.end};
    uint64_t lowest_waiting = BSK_MAX(bsk_lowest_waiting(row), log.start);
    group->paused = row->paused;
    group->expired = row->expired;
    note_filter(reply, row->filter, group);
    group->backlog = bsk_ranges_missing(&done.offsets, held) + row->retry_rows + row->blocked;
    group->offset = BSK_MIN(bsk_ranges_first_gap(&done.offsets, held).first, lowest_waiting);
    bsk_done_set_free(&done, mem);
    if (!err && group->offset < log.end)
        err = bsk_stream_time_at(store, mem, env.log, group->offset, &group->oldest_ns);
    if (!err) err = bsk_stored_group_note_waits(&env, row, reply->wall_ms, reply, group);
    return err ? err : count_dead_letters(reply, &env, row, group);
}

static void sum_up(bsk_channel_stats_row *stream, const bsk_group_stats_row *group) {
    stream->groups++;
    if (group->backlog > stream->backlog) stream->backlog_is_bound = group->filtered;
    else if (group->backlog == stream->backlog) stream->backlog_is_bound &= group->filtered;
    stream->backlog = BSK_MAX(stream->backlog, group->backlog);
    stream->dead += group->dead;
    stream->paused |= group->paused;
    if (group->oldest_ns)
        stream->oldest_ns = BSK_MIN(BSK_OR(stream->oldest_ns, INT64_MAX), group->oldest_ns);
}

static void note_own_row(bsk_channel_stats_row *stream, const Busker__V1__StreamRow *row) {
    const Busker__V1__Retention *rules = row->retention;
    bsk_side_state side = bsk_side_state_read(row);
    stream->identity = row->identity;
    stream->retain_age_ms = rules ? rules->age_ms : 0;
    stream->retain_bytes = rules ? rules->bytes : 0;
    stream->retain_acked = rules && rules->acked;
    stream->delayed = side.delayed;
    stream->id_window_ms = bsk_id_window_ms(&side);
    stream->keeps_latest = side.latest_generation != 0;
}

/* `row` is NULL for an application's log that has none. */
static bsk_err note_stream(bsk_stats_reply *reply, bsk_store *store, bsk_bytes address,
                           const Busker__V1__StreamRow *row, bool has_groups) {
    if (!bsk_stats_reply_want(reply, address)) return BSK_OK;
    bsk_log_extent log;
    bsk_row_key key = bsk_row_key_of(address, (bsk_bytes){0});
    collection groups = {.reply = reply};
    bsk_err err = store->extent(store, address, &log);
    if (!err && has_groups)
        err = collect(store,
                      (bsk_table_scan){"groups", &busker__v1__group_row__descriptor,
                                       .prefix = {key.bytes, key.size}},
                      &groups);
    if (err) return err;
    bsk_channel_stats_row *stream = bsk_note_channel(reply, address);
    stream->stored = true;
    stream->start = log.start;
    stream->end = log.end;
    stream->bytes = log.bytes;
    if (row) note_own_row(stream, row);
    BSK_FOR_EACH (stored_row, each, &groups.rows, item) {
        bsk_group_stats_row *group = bsk_note_group(reply, address, each->name);
        if (reply->incomplete) break;
        if ((err = describe_group(reply, store, each->row, group))) return err;
        sum_up(stream, group);
    }
    return BSK_OK;
}

/* Both tables are in the order of their streams' addresses. `user` points to the current stream. */
static bool mark_stream_of_group(void *user, bsk_bytes key, bsk_bytes value) {
    (void)value;
    stored_row **stream = user;
    bsk_bytes address = {key.data, key.size ? strnlen(key.data, key.size) : 0};
    while (*stream && bsk_bytes_compare((*stream)->name, address) < 0)
        *stream = BSK_OWNER((*stream)->item.next, stored_row, item);
    if (*stream && bsk_bytes_equal((*stream)->name, address)) (*stream)->has_groups = true;
    return *stream != NULL;
}

/* One scan of the groups for the whole page saves a scan for each stream that has no group. */
static bsk_err mark_streams_with_groups(bsk_store *store, const collection *streams) {
    stored_row *stream = BSK_OWNER(streams->rows.first, stored_row, item);
    if (!stream) return BSK_OK;
    return store->scan(store, bsk_text("groups"), stream->name, mark_stream_of_group, &stream);
}

/* The first row may be the last of the page before. */
static bsk_err note_streams(bsk_stats_reply *reply, bsk_store *store) {
    const bsk_survey_mail *wanted = reply->wanted;
    bsk_table_scan scan = {
        "streams", &busker__v1__stream_row__descriptor,
        .from = bsk_from_proto(wanted->address.len ? wanted->address : wanted->after),
        .limit = wanted->address.len ? 1 : BSK_CHANNELS_PER_PAGE + 1};
    collection streams = {.reply = reply};
    bsk_err err = collect(store, scan, &streams);
    if (!err && !wanted->address.len && streams.count == scan.limit)
        bsk_stats_reply_end_at(reply, BSK_OWNER(streams.rows.last, stored_row, item)->name);
    if (!err) err = mark_streams_with_groups(store, &streams);
    BSK_FOR_EACH (stored_row, each, &streams.rows, item)
        if (!err) err = note_stream(reply, store, each->name, each->row, each->has_groups);
    return err;
}

typedef struct {
    bsk_stats_reply *reply;
    bsk_store *store;
} app_visit;

static void note_app(void *user, bsk_bytes name, uint32_t log_count) {
    bsk_stats_reply *reply = ((app_visit *)user)->reply;
    if (!reply->wanted->apps) return;
    bsk_app_stats_row *app = bsk_note(reply, BSK_APP_STATS_ROW);
    app->name = bsk_to_proto(name);
    app->partitions = log_count;
}

/* An application's log has a row among the streams only once it has had a reader. */
static bsk_err note_app_log(void *user, bsk_bytes address) {
    const app_visit *visit = user;
    if (!bsk_stats_reply_want(visit->reply, address)) return BSK_OK;
    bsk_stored_stream log;
    bsk_err err = bsk_stored_stream_read(visit->store, visit->reply->arena.mem, address, &log);
    return err || log.identity ? err : note_stream(visit->reply, visit->store, address, NULL, true);
}

static bsk_err note_usage(bsk_stats_reply *reply, bsk_store *store) {
    if (store->size < offsetof(bsk_store, usage) + sizeof store->usage || !store->usage)
        return BSK_OK;
    bsk_store_usage usage;
    bsk_err err = store->usage(store, &usage);
    if (err) return err;
    Busker__V1__StoreFacts *row = bsk_arena_alloc(&reply->arena, sizeof *row);
    if (!row) return bsk_no_memory();
    busker__v1__store_facts__init(row);
    row->bytes = usage.bytes;
    row->limit = usage.limit;
    row->full = usage.full;
    reply->store = row;
    return BSK_OK;
}

bsk_err bsk_survey_store(bsk_stats_reply *reply, bsk_store *store) {
    const bsk_survey_mail *wanted = reply->wanted;
    bsk_err err = wanted->store ? note_usage(reply, store) : BSK_OK;
    if (!err && wanted->channels) err = note_streams(reply, store);
    if (err || !(wanted->channels || wanted->apps)) return err;
    return bsk_app_logs_visit(
        store, &reply->arena,
        (bsk_app_log_visitor){note_app, note_app_log, &(app_visit){reply, store}});
}
