#include "store/copy.h"

#include "base/options.h"
#include "store/walk.h"
#include "store/writer.h"
#include <busker/copy.h>

#define MARK bsk_text("busker.unfinished-copy") /* the lease, and a table of one row */

enum { BATCH_BYTES = 4 << 20, BATCH_OPS = 8192 };

typedef struct {
    bsk_store *from, *to;
    bsk_copy_options options;
    bsk_copy_counts counts;
    uint64_t epoch;
    bsk_change *batch;
    size_t batch_bytes;
    bsk_bytes name;  /* of the log or table in hand */
    bool begun;      /* that log has its first offset */
    int64_t time_ns; /* that log's last time, so far */
    bsk_err err;     /* which stopped a visit */
} copier;

static bool note_row(void *found, bsk_bytes key, bsk_bytes value) {
    (void)key, (void)value;
    *(bool *)found = true;
    return false;
}

static bool note_member(void *found, uint64_t node, bsk_bytes card) {
    (void)node;
    return note_row(found, card, card);
}

static void note_name(void *found, bsk_bytes name) {
    note_row(found, name, name);
}

bsk_err bsk_store_check_whole(bsk_store *store) {
    bool marked = false;
    bsk_err err = store->scan(store, MARK, (bsk_bytes){0}, note_row, &marked);
    if (err || !marked) return err;
    return bsk_fail(BSK_EDAMAGED, "the store holds an unfinished copy; if the copying has stopped, "
                                  "discard this store and copy again");
}

bsk_err bsk_store_check_unused(bsk_store *store) {
    bool has_members = false;
    bsk_err err = store->attend
                      ? store->attend(store, 0, (bsk_bytes){0}, 0, note_member, &has_members)
                      : BSK_OK;
    return err || !has_members ? err : bsk_fail(BSK_EEXISTS, "the store is in use by a cluster");
}

static bsk_err check_empty(bsk_store *store) {
    bool has_data = false;
    bsk_err err = bsk_store_check_whole(store);
    if (!err) err = store->next_name(store, BSK_LOG_NAMES, NULL, note_name, &has_data);
    if (!err) err = store->next_name(store, BSK_TABLE_NAMES, NULL, note_name, &has_data);
    if (!err && !has_data) err = bsk_store_check_unused(store);
    if (err) return bsk_wrap(err, "the target");
    return has_data ? bsk_fail(BSK_EEXISTS, "the target is not empty") : BSK_OK;
}

static bsk_err flush(copier *c) {
    bsk_err err = bsk_change_commit_directly(c->to, c->batch);
    if (err) return bsk_wrap(err, "writing the copy");
    c->epoch = c->batch->write.epoch;
    bsk_change_unref(c->batch);
    c->batch = NULL;
    c->batch_bytes = 0;
    if (c->options.progress) c->options.progress(c->options.user, &c->counts);
    return BSK_OK;
}

static bsk_err add(copier *c, bsk_op op) {
    bool is_full =
        c->batch && (c->batch_bytes >= BATCH_BYTES || c->batch->ops.size >= BATCH_OPS * sizeof op);
    bsk_err err = is_full ? flush(c) : BSK_OK;
    if (err) return err;
    if (!c->batch) c->batch = bsk_change_new(&c->options.allocator, MARK, c->epoch);
    if (!c->batch) return bsk_no_memory();
    bsk_bytes *parts[] = {&op.name, &op.record.data, &op.key, &op.value};
    for (size_t i = 0; i < BSK_COUNT_OF(parts); i++) {
        if (parts[i]->size) *parts[i] = bsk_change_copy(c->batch, *parts[i]);
        c->batch_bytes += parts[i]->size;
    }
    bsk_change_add(c->batch, op);
    c->counts.bytes += op.record.data.size + op.key.size + op.value.size;
    return c->batch->incomplete ? bsk_no_memory() : BSK_OK;
}

static bsk_err begin_log(copier *c, uint64_t offset, int64_t time_ns) {
    c->begun = true;
    c->time_ns = time_ns;
    return add(c, (bsk_op){BSK_OP_BEGIN, c->name, .record.time_ns = time_ns, .offset = offset});
}

static bsk_err break_time(copier *c, int64_t time_ns) {
    return add(c, (bsk_op){BSK_OP_BREAK, c->name, .record.time_ns = time_ns});
}

static bool copy_record(void *user, const bsk_record *record) {
    copier *c = user;
    if (!c->begun) c->err = begin_log(c, record->first, record->time_ns);
    if (!c->err && record->time_ns < c->time_ns) c->err = break_time(c, record->time_ns);
    c->time_ns = record->time_ns;
    if (!c->err) c->err = add(c, (bsk_op){BSK_OP_APPEND, c->name, .record = *record});
    c->counts.entries += record->count;
    return !c->err;
}

/* The first record may begin below the log's start, which the trim then restores. */
static bsk_err copy_log(void *user, bsk_bytes name) {
    copier *c = user;
    c->name = name;
    bsk_log_extent extent;
    c->begun = false;
    bsk_err err = c->from->extent(c->from, c->name, &extent);
    if (!err) err = c->from->read(c->from, c->name, 0, copy_record, c);
    if (err || c->err) return BSK_OR(err, c->err);
    c->counts.logs++;
    if (!c->begun) return begin_log(c, extent.end, extent.last_time_ns);
    if (extent.last_time_ns != c->time_ns) err = break_time(c, extent.last_time_ns);
    if (err || !extent.start) return err;
    return add(c, (bsk_op){BSK_OP_TRIM, c->name, .offset = extent.start});
}

static bool copy_row(void *user, bsk_bytes key, bsk_bytes value) {
    copier *c = user;
    c->err = add(c, (bsk_op){BSK_OP_PUT, c->name, .key = key, .value = value});
    c->counts.rows++;
    return !c->err;
}

static bsk_err copy_table(void *user, bsk_bytes name) {
    copier *c = user;
    c->name = name;
    bsk_err err = c->from->scan(c->from, c->name, (bsk_bytes){0}, copy_row, c);
    c->counts.tables++;
    return BSK_OR(err, c->err);
}

bsk_err bsk_store_copy(bsk_store *from, bsk_store *to, const bsk_copy_options *options) {
    copier c = {.from = from, .to = to};
    bsk_err err = BSK_READ_OPTIONS(&c.options, options);
    if (err) return err;
    if (!from || !to || from == to) return bsk_fail(BSK_EINVAL, "a copy needs two stores");
    if (!bsk_store_can_list(from) || !bsk_store_can_list(to))
        return bsk_fail(BSK_EINVAL, "a copy needs stores that can list their names");
    err = bsk_store_check_whole(from);
    if (err) return bsk_wrap(err, "the source");
    err = check_empty(to);
    if (!err) err = add(&c, (bsk_op){BSK_OP_PUT, .name = MARK});
    if (!err) err = flush(&c);
    if (!err) err = bsk_store_each_name(from, BSK_LOG_NAMES, &c.options.allocator, copy_log, &c);
    if (!err)
        err = bsk_store_each_name(from, BSK_TABLE_NAMES, &c.options.allocator, copy_table, &c);
    if (!err) err = add(&c, (bsk_op){BSK_OP_ERASE, .name = MARK});
    if (!err) err = flush(&c);
    bsk_change_unref(c.batch);
    return err;
}
