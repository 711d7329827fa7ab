#include "bus/server/stream/log_reader.h"

#include "actor/internal.h"
#include "bus/server/stream/record.h"

enum { READ_BYTES = 384 << 10 };
#define LONGEST_SLEEP_NS (60 * BSK_SECOND_NS) /* the wall clock may be stepped */

static bsk_err share_report(void *copy) {
    bsk_batch_ref(((bsk_log_reader_report *)copy)->batch);
    return BSK_OK;
}

static void drop_report(void *report) {
    bsk_batch_unref(((bsk_log_reader_report *)report)->batch);
}
BSK_MESSAGE(bsk_log_reader_report, .clone = share_report, .drop = drop_report);

typedef struct {
    bsk_log_reader_job job;
    uint64_t request_id;
    uint64_t offset, bytes, identity;
    int64_t time_ns;
    char address[BSK_ADDRESS_MAX + 1]; /* for MEASURE_DEAD and READ_DEAD */
} order;
static BSK_MESSAGE(order);

/* The stream outlives its child. Once it is loaded, only what never changes is read here. */
typedef struct {
    bsk_stream *stream;
} log_reader;
static BSK_MESSAGE(log_reader);

static bsk_err report_to_stream(bsk_ctx *ctx, const bsk_log_reader_report *report) {
    return bsk_send_exempt(ctx, bsk_self(ctx), bsk_parent(ctx),
                           BSK_MSG(bsk_log_reader_report, report));
}

typedef struct {
    bsk_ctx *ctx;
    const order *what;
    bsk_buffer reports;
    size_t weight;
    bsk_err err;
} reading;

static bool keep_record(void *user, const bsk_record *record) {
    reading *read = user;
    const bsk_allocator *mem = bsk_allocator_of(read->ctx->rt);
    bsk_log_reader_report report = {.job = read->what->job,
                                    .request_id = read->what->request_id,
                                    .offset = record->first,
                                    .producer = bsk_record_producer(record),
                                    .time_ns = record->time_ns};
    read->err = bsk_record_decode(mem, record, &report.batch);
    if (!read->err) read->err = bsk_buffer_append(&read->reports, mem, BSK_KEY(report));
    if (read->err) bsk_batch_unref(report.batch);
    read->weight += record->data.size + (size_t)record->count * BSK_MESSAGE_COST + BSK_SLICE_COST;
    return !read->err && read->weight < READ_BYTES;
}

static bsk_err check_identity(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                              uint64_t wanted) {
    uint64_t found;
    bsk_err err = bsk_stored_identity(store, mem, address, &found);
    return err || found == wanted ? err : bsk_fail(BSK_EFENCED, "it has been removed");
}

/* A stream may be removed and made again at any moment, so its identity, if the order gives one, is
 * checked after the read and before any record is passed on. */
static bsk_err read_records(bsk_ctx *ctx, bsk_store *store, bsk_bytes log, const order *what) {
    reading read = {.ctx = ctx, .what = what};
    bsk_err read_err = store->read(store, log, what->offset, keep_record, &read);
    bsk_err err = what->identity
                      ? check_identity(store, bsk_allocator_of(ctx->rt), log, what->identity)
                      : BSK_OK;
    const bsk_log_reader_report *reports = (const void *)read.reports.data;
    for (size_t i = 0; i < read.reports.size / sizeof *reports; i++) {
        if (!err) err = report_to_stream(ctx, &reports[i]);
        bsk_batch_unref(reports[i].batch);
    }
    bsk_buffer_free(&read.reports, bsk_allocator_of(ctx->rt));
    return err ? err : BSK_OR(read_err, read.err);
}

static bsk_err read_one(bsk_store *store, const bsk_allocator *mem, bsk_bytes log, uint64_t offset,
                        bsk_log_reader_report *out) {
    bsk_read_record record;
    bsk_err err = bsk_record_read(store, mem, log, offset, &record);
    out->batch = record.batch;
    out->offset = record.first;
    out->producer = record.producer;
    out->time_ns = record.time_ns;
    return err;
}

/* Messages from before what->time_ns are too old, unless that is INT64_MIN. */
static bsk_err find_trim(bsk_store *store, const bsk_allocator *mem, bsk_bytes log,
                         const order *what, bsk_log_reader_report *out) {
    uint64_t by_age = 0, by_size = 0;
    bsk_log_extent extent = {0};
    bsk_err err = store->extent(store, log, &extent);
    if (!err && what->time_ns > 0)
        err = bsk_stream_seek_time(store, mem, log, what->time_ns, &by_age);
    if (!err && what->bytes && what->bytes < extent.bytes)
        err = store->seek(store, log, BSK_SEEK_BYTES, (int64_t)what->bytes, &by_size);
    out->offset = BSK_MAX(by_age, by_size);
    if (err || what->time_ns == INT64_MIN) return err;
    int64_t oldest_ns = what->time_ns; /* if it cannot be read, the next look comes soon */
    bsk_stream_time_at(store, mem, log, out->offset, &oldest_ns);
    out->time_ns =
        what->time_ns < oldest_ns - LONGEST_SLEEP_NS ? LONGEST_SLEEP_NS : oldest_ns - what->time_ns;
    return BSK_OK;
}

static bsk_err on_order(bsk_ctx *ctx, log_reader *self, const order *what) {
    bsk_store *store = self->stream->base.config.store;
    bsk_bytes log = self->stream->address;
    const bsk_allocator *mem = bsk_allocator_of(ctx->rt);
    bsk_log_reader_report report = {.job = what->job, .request_id = what->request_id};
    bsk_err err = BSK_OK;
    switch (what->job) {
    case BSK_LOG_READER_PROBE: err = bsk_stream_exists(store, mem, log, &report.exists); break;
    case BSK_LOG_READER_LOAD: err = bsk_stream_load(self->stream, store); break;
    case BSK_LOG_READER_READ: err = read_records(ctx, store, log, what); break;
    case BSK_LOG_READER_READ_ONE: err = read_one(store, mem, log, what->offset, &report); break;
    case BSK_LOG_READER_READ_DEAD:
        err = read_records(ctx, store, bsk_text(what->address), what);
        if (err == BSK_EFENCED) err = BSK_OK; /* those letters are gone */
        break;
    case BSK_LOG_READER_FIND_TIME:
        err = bsk_stream_seek_time(store, mem, log, what->time_ns, &report.offset);
        break;
    case BSK_LOG_READER_FIND_TRIM: err = find_trim(store, mem, log, what, &report); break;
    case BSK_LOG_READER_MEASURE:
        err = bsk_stored_stream_read(store, mem, log, &report.measured);
        break;
    case BSK_LOG_READER_MEASURE_DEAD:
        err = bsk_stored_stream_read(store, mem, bsk_text(what->address), &report.measured);
        break;
    }
    report.error.code = err;
    if (err) bsk_copy_line(report.error.text, BSK_TEXT_MAX, bsk_text(bsk_detail_of(err)));
    err = report_to_stream(ctx, &report);
    bsk_batch_unref(report.batch);
    return err;
}

BSK_ACTOR(bsk_log_reader, log_reader, (order, on_order));

static void send_order(bsk_stream *stream, order what) {
    bsk_channel_ok(&stream->base,
                   bsk_send(stream->base.ctx, stream->log_reader, BSK_MSG(order, &what)));
}

void bsk_log_reader_probe(bsk_stream *stream, uint64_t request_id) {
    order what = {.job = BSK_LOG_READER_PROBE, .request_id = request_id};
    if (stream->log_reader.node) {
        send_order(stream, what);
        return;
    }
    const bsk_spawn_options *options = BSK_OPTIONS(
        bsk_spawn_options, .blocking = true, .reach = BSK_REACH_NONE, .mailbox = BSK_UNBOUNDED,
        .supervision = BSK_OPTIONS(bsk_supervision, .directive = BSK_ESCALATE));
    bsk_ctx *ctx = stream->base.ctx;
    bsk_spawn_args args = {ctx->actor, BSK_STATE(bsk_log_reader, &(log_reader){stream}),
                           BSK_MSG(order, &what), options, .pool = BSK_POOL_STORE_READS};
    bsk_channel_ok(&stream->base, bsk_spawn_with(ctx, &args, &stream->log_reader));
}

void bsk_log_reader_load(bsk_stream *stream) {
    send_order(stream, (order){.job = BSK_LOG_READER_LOAD});
}

void bsk_log_reader_read(bsk_stream *stream, uint64_t request_id, uint64_t offset) {
    bool others_may_remove = stream->base.config.cluster && !stream->follows;
    send_order(stream, (order){BSK_LOG_READER_READ, request_id, offset,
                               .identity = others_may_remove ? stream->identity : 0});
}

void bsk_log_reader_read_one(bsk_stream *stream, uint64_t request_id, uint64_t offset) {
    send_order(stream,
               (order){.job = BSK_LOG_READER_READ_ONE, .request_id = request_id, .offset = offset});
}

void bsk_log_reader_find_time(bsk_stream *stream, uint64_t request_id, int64_t time_ns) {
    send_order(
        stream,
        (order){.job = BSK_LOG_READER_FIND_TIME, .request_id = request_id, .time_ns = time_ns});
}

void bsk_log_reader_measure(bsk_stream *stream, uint64_t request_id) {
    send_order(stream, (order){.job = BSK_LOG_READER_MEASURE, .request_id = request_id});
}

void bsk_log_reader_measure_dead(bsk_stream *stream, uint64_t request_id, bsk_bytes address) {
    order what = {.job = BSK_LOG_READER_MEASURE_DEAD, .request_id = request_id};
    bsk_copy_line(what.address, sizeof what.address, address);
    send_order(stream, what);
}

void bsk_log_reader_read_dead(bsk_stream *stream, uint64_t request_id, bsk_bytes address,
                              uint64_t identity, uint64_t offset) {
    order what = {BSK_LOG_READER_READ_DEAD, request_id, offset, .identity = identity};
    bsk_copy_line(what.address, sizeof what.address, address);
    send_order(stream, what);
}

void bsk_log_reader_find_trim(bsk_stream *stream, uint64_t request_id) {
    order what = {.job = BSK_LOG_READER_FIND_TRIM,
                  .request_id = request_id,
                  .bytes = stream->retention.bytes};
    int64_t age_ns = bsk_later(0, stream->retention.age_ms, BSK_MS_NS);
    int64_t now_ns = bsk_wall_ns(stream->base.ctx->rt);
    what.time_ns = age_ns == 0 ? INT64_MIN : now_ns > age_ns ? now_ns - age_ns : 0;
    send_order(stream, what);
}
