/* Trims, and the retention that calls for them. A trim that ends inside a record sends the store
 * the rest of that record, so that the messages before it leave the disk too. */
#include "actor/internal.h"
#include "bus/server/stream/group.h"
#include "bus/server/stream/record.h"

enum { RETENTION_EVERY_MS = 400, READ_RETRY_MS = 1000 };
#define LONGEST_SLEEP_NS (60 * BSK_SECOND_NS) /* the wall clock may be stepped */

static void set_ready(bsk_trim_state *trim, uint64_t offset, bsk_slice rest) {
    bsk_batch_unref(trim->rest.batch);
    bsk_batch_ref(rest.batch);
    trim->ready_to = offset;
    trim->rest = rest;
}

typedef struct {
    uint64_t offset;
    bsk_read_record record; /* the one that holds the offset */
} boundary_read;

static bsk_err read_boundary(const bsk_read_env *env, void *data) {
    boundary_read *read = data;
    return bsk_record_read(env->store, env->mem, env->log, read->offset, &read->record);
}

static void drop_boundary(const bsk_allocator *mem, void *data) {
    (void)mem;
    bsk_batch_unref(((boundary_read *)data)->record.batch);
}

/* A record that cannot be read does not hold up the trim. */
static void on_boundary(bsk_stream *stream, void *data, const bsk_error *error) {
    const boundary_read *read = data;
    const bsk_read_record *record = &read->record;
    bsk_trim_state *trim = &stream->trim;
    uint64_t skip = error->code ? 0 : read->offset - record->first;
    bsk_slice rest = {0};
    if (skip) rest = bsk_subslice(bsk_whole(record->batch), skip, record->batch->count - skip);
    set_ready(trim, read->offset, rest);
    trim->producer = record->producer;
    trim->time_ns = record->time_ns;
    if (error->code && error->code != BSK_EDAMAGED)
        trim->retry_ms = stream->base.now_ms + READ_RETRY_MS;
}

static const bsk_read_kind boundary_kind = {sizeof(boundary_read), read_boundary, on_boundary,
                                            .drop = drop_boundary};

/* After a load this looks at the log's start too, where a full disk may have left a record whole.
 */
void bsk_trim_prepare(bsk_stream *stream) {
    bsk_trim_state *trim = &stream->trim;
    uint64_t to = BSK_MAX(trim->wanted, stream->log.start);
    if (trim->ready_to > to) set_ready(trim, 0, (bsk_slice){0}); /* the rules have changed */
    if (trim->read || (trim->ready_to == to && !trim->retry_ms)) return;
    if (trim->ready_to == to && stream->base.now_ms < trim->retry_ms) {
        bsk_channel_wake_by(&stream->base, trim->retry_ms);
        return;
    }
    trim->retry_ms = 0;
    if (to == stream->log.end) set_ready(trim, to, (bsk_slice){0});
    else bsk_read_start(stream, &trim->read, &boundary_kind, &(boundary_read){.offset = to});
}

bool bsk_trim_is_ready(const bsk_stream *stream) {
    const bsk_trim_state *trim = &stream->trim;
    if (trim->ready_to <= stream->log.start) return trim->rest.count;
    const bsk_side_state *side = &stream->side.state;
    return trim->ready_to <= trim->wanted &&
           (!side->latest_generation || trim->ready_to <= side->latest_end);
}

void bsk_trim_add(bsk_stream *stream, bsk_change *change) {
    bsk_trim_state *trim = &stream->trim;
    bsk_op op = {.kind = BSK_OP_TRIM, .name = change->write.lease, .offset = trim->ready_to};
    if (trim->rest.count)
        op.record = (bsk_record){
            op.offset, trim->rest.count, trim->time_ns,
            bsk_record_encode(change, trim->rest, (bsk_record_head){.producer = trim->producer})};
    bsk_change_add(change, op);
    trim->writing_to = op.offset;
    /* The records that go, or are shortened, can no longer tell how far their producers got. */
    bsk_row_changed(stream, &stream->producers_row);
}

void bsk_trim_stored(bsk_stream *stream) {
    bsk_trim_state *trim = &stream->trim;
    if (!trim->writing_to) return;
    stream->log.start = BSK_MAX(stream->log.start, trim->writing_to);
    if (trim->ready_to <= trim->writing_to) set_ready(trim, trim->writing_to, (bsk_slice){0});
    trim->writing_to = 0;
    if (bsk_timeline_trim(&stream->timeline, stream->log.start))
        bsk_row_changed(stream, &stream->own_row);
}

/* Lowers a trim that retention by acks has decided on but not yet written. If another rule or an
 * operator wanted it too, they ask again after the next write. */
void bsk_trim_hold_back(bsk_stream *stream, uint64_t offset) {
    if (stream->retention.acked) stream->trim.wanted = BSK_MIN(stream->trim.wanted, offset);
}

void bsk_stream_set_retention(bsk_stream *stream, const Busker__V1__Retention *rules) {
    stream->retention.age_ms = BSK_MAX(rules->age_ms, 0);
    stream->retention.bytes = rules->bytes;
    stream->retention.acked = rules->acked;
    stream->retention_due = true;
    bsk_read_cancel(&stream->retention_read); /* an answer by the old rules is not to be acted on */
    stream->trim.wanted = 0;
}

/* Finds how much the rules of age and bytes let go. */
typedef struct {
    uint64_t max_bytes;
    int64_t cutoff_ns; /* earlier messages are too old; INT64_MIN if there is no rule of age */
    /* The results: */
    uint64_t offset;
    int64_t sleep_ns; /* until the oldest message that stays is too old */
} retention_read;

static bsk_err find_trim(const bsk_read_env *env, void *data) {
    retention_read *read = data;
    bsk_store *store = env->store;
    uint64_t by_age = 0, by_size = 0;
    bsk_log_extent extent = {0};
    bsk_err err = store->extent(store, env->log, &extent);
    if (!err && read->cutoff_ns > 0)
        err = bsk_stream_seek_time(store, env->mem, env->log, read->cutoff_ns, &by_age);
    if (!err && read->max_bytes && read->max_bytes < extent.bytes)
        err = store->seek(store, env->log, BSK_SEEK_BYTES, (int64_t)read->max_bytes, &by_size);
    read->offset = BSK_MAX(by_age, by_size);
    if (err || read->cutoff_ns == INT64_MIN) return err;
    int64_t oldest_ns = read->cutoff_ns; /* if it cannot be read, the next look comes soon */
    bsk_stream_time_at(store, env->mem, env->log, read->offset, &oldest_ns);
    read->sleep_ns = read->cutoff_ns < oldest_ns - LONGEST_SLEEP_NS ? LONGEST_SLEEP_NS
                                                                    : oldest_ns - read->cutoff_ns;
    return BSK_OK;
}

static void on_trim_found(bsk_stream *stream, void *data, const bsk_error *error) {
    const retention_read *read = data;
    uint64_t found = error->code ? 0 : BSK_MIN(read->offset, stream->log.end);
    uint64_t allowed = bsk_groups_release_below(stream, found);
    stream->trim.wanted = BSK_MAX(stream->trim.wanted, allowed);
    stream->expiry_ms = stream->base.now_ms + read->sleep_ns / BSK_MS_NS;
}

static void start_retention_read(bsk_stream *stream) {
    static const bsk_read_kind kind = {sizeof(retention_read), find_trim, .done = on_trim_found};
    int64_t age_ns = bsk_later(0, stream->retention.age_ms, BSK_MS_NS);
    int64_t now_ns = bsk_wall_ns(stream->base.ctx->rt);
    retention_read read = {.max_bytes = stream->retention.bytes};
    read.cutoff_ns = age_ns == 0 ? INT64_MIN : now_ns > age_ns ? now_ns - age_ns : 0;
    bsk_read_start(stream, &stream->retention_read, &kind, &read);
}

void bsk_stream_enforce_retention(bsk_stream *stream) {
    bsk_channel *channel = &stream->base;
    const Busker__V1__Retention *rules = &stream->retention;
    if (stream->log.start == stream->log.end || !bsk_retention_is_set(rules))
        stream->retention_due = false;
    else if (rules->age_ms && channel->now_ms < stream->expiry_ms)
        bsk_channel_wake_by(channel, stream->expiry_ms);
    else if (rules->age_ms && !stream->retention_read) stream->retention_due = true;
    if (!stream->retention_due || stream->retention_read || channel->draining) return;
    if (channel->now_ms < stream->retention_ms) {
        bsk_channel_wake_by(channel, stream->retention_ms);
        return;
    }
    stream->retention_due = false;
    stream->retention_ms = channel->now_ms + RETENTION_EVERY_MS;
    uint64_t acked = rules->acked ? bsk_groups_stored_floor(stream) : 0;
    stream->trim.wanted = BSK_MAX(stream->trim.wanted, acked);
    /* After the clock has stepped back, a write must record that step, or the messages that were
     * stamped too late would never expire. */
    if (rules->age_ms && bsk_timeline_needs_break(&stream->timeline, stream->log.last_time_ns,
                                                  bsk_wall_ns(channel->ctx->rt)))
        stream->must_write = true;
    if (rules->age_ms || rules->bytes) start_retention_read(stream);
}
