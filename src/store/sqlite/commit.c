/* A write that breaks a rule is refused alone, inside the group's transaction. After any other
 * error SQLite may have undone a statement or everything, so the whole group is rolled back and
 * each write is tried in a transaction of its own. */
#include "store/sqlite/commit.h"

#include "store/sqlite/changes.h"
#include "store/sqlite/logs.h"
#include "store/sqlite/maintenance.h"
#include "store/sqlite/rows.h"
#include <inttypes.h>
#include <stdio.h>

typedef struct {
    bsk_sql_writer *writer;
    bool keeps_records_whole; /* trims ignore their `record` */
    uint64_t tail_id, appended_bytes;
    uint64_t row_bytes; /* of messages in rows, which are stored only at the group's end */
    bool over_limit;    /* the error in hand is from a limit of room.h, not from the disk */
    bsk_buffer epochs;  /* one for each write that took its lease */
} group;

static void set_result(bsk_write *write, bsk_err err) {
    write->result = err;
    snprintf(write->reason, sizeof write->reason, "%s", err ? bsk_detail() : "");
}

static bsk_sql_known *known(group *g, bsk_bytes name) {
    return bsk_sql_cached(&g->writer->cache, name);
}

/* How many operations are applied together with the one at `first`. Appends to one log are, so that
 * its tail record is written once. Each in the reserve is checked against what the last has left.
 */
static size_t run_length(const bsk_write *write, size_t first) {
    const bsk_op *ops = write->ops + first;
    size_t count = 1;
    if (ops->kind != BSK_OP_APPEND || write->uses_reserve) return 1;
    while (first + count < write->op_count && ops[count].kind == BSK_OP_APPEND &&
           bsk_bytes_equal(ops[count].name, ops->name))
        count++;
    return count;
}

static bsk_err check_room(group *g, uint64_t bytes, bool uses_reserve) {
    bsk_err err = bsk_sql_room_check(&g->writer->room, &g->writer->sql, g->appended_bytes,
                                     g->row_bytes + bytes, uses_reserve);
    g->over_limit = err == BSK_EFULL;
    return err;
}

static bsk_err append(group *g, const bsk_op *ops, size_t count, bool uses_reserve,
                      uint64_t *tail_id) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) bytes += ops[i].record.data.size;
    bsk_err err = check_room(g, bytes, uses_reserve);
    if (err) return err;
    g->appended_bytes += bytes;
    bsk_sql_head *tail = &known(g, ops->name)->tail;
    err = bsk_sql_append(&g->writer->sql, ops, count, tail);
    *tail_id = tail->id;
    return err;
}

static bool removes(bsk_op_kind kind) {
    return kind == BSK_OP_TRIM || kind == BSK_OP_DROP || kind == BSK_OP_ERASE ||
           kind == BSK_OP_RELEASE || kind == BSK_OP_REWRITE;
}

static bsk_err apply_run(group *g, const bsk_op *op, size_t count, bool uses_reserve,
                         uint64_t *tail_id) {
    bsk_sql *sql = &g->writer->sql;
    if (removes(op->kind)) bsk_sql_plan_erasure(g->writer);
    if (op->kind == BSK_OP_DROP || op->kind == BSK_OP_BREAK) known(g, op->name)->tail.id = 0;
    switch (op->kind) {
    case BSK_OP_APPEND: return append(g, op, count, uses_reserve, tail_id);
    case BSK_OP_TRIM:
        return bsk_sql_trim(sql, op->name, op->offset, g->keeps_records_whole ? NULL : &op->record);
    case BSK_OP_DROP:
        g->writer->unswept_bytes += BSK_SQL_PAGE_BYTES; /* what a sweep counts for each log */
        return bsk_sql_drop(sql, op->name);
    case BSK_OP_BEGIN:
        return bsk_sql_begin_log(sql, op->name, op->offset, op->record.time_ns, tail_id);
    case BSK_OP_BREAK: return bsk_sql_break(sql, op->name, op->record.time_ns);
    case BSK_OP_REWRITE: return bsk_sql_rewrite(sql, op->name, &op->record);
    case BSK_OP_RELEASE: /* see apply_write */
    case BSK_OP_PUT:
    case BSK_OP_ERASE: return BSK_OK; /* see changes.h */
    default: break;
    }
    return bsk_fail(BSK_EINVAL, "there is no operation of kind %d", op->kind);
}

static bool has_op(const bsk_write *write, bsk_op_kind kind) {
    for (size_t i = 0; i < write->op_count; i++)
        if (write->ops[i].kind == kind) return true;
    return false;
}

static bsk_err take_lease(group *g, bsk_sql_key lease) {
    bsk_sql *sql = &g->writer->sql;
    bsk_sql_key counter = bsk_sql_counter("epochs");
    uint64_t epoch;
    bsk_err err = bsk_sql_get_numbers(sql, counter, &epoch, 1);
    epoch++;
    if (!err) err = bsk_sql_put_numbers(sql, counter, &epoch, 1);
    if (!err) err = bsk_sql_put_numbers(sql, lease, &epoch, 1);
    return err ? err : bsk_buffer_append(&g->epochs, sql->mem, (bsk_bytes){&epoch, sizeof epoch});
}

static bsk_err get_epoch(group *g, bsk_sql_key lease, uint64_t *out) {
    uint64_t *epoch = &known(g, lease.name)->epoch;
    *out = *epoch;
    bsk_err err = *out ? BSK_OK : bsk_sql_get_numbers(&g->writer->sql, lease, out, 1);
    if (!err) *epoch = *out;
    return err;
}

static bsk_err apply_write(group *g, const bsk_write *write) {
    bsk_sql *sql = &g->writer->sql;
    bsk_sql_key lease = {.kind = ROW_LEASE, .name = write->lease};
    uint64_t epoch, tail_id = g->tail_id;
    bsk_err err = get_epoch(g, lease, &epoch);
    if (err) return err;
    if (write->epoch && write->epoch != epoch)
        return bsk_fail(BSK_EFENCED, "the lease is at epoch %" PRIu64 ", not %" PRIu64, epoch,
                        write->epoch);
    g->row_bytes += write->message_bytes;
    if (write->message_bytes) err = check_room(g, 0, write->uses_reserve);
    for (size_t i = 0, count; !err && i < write->op_count; i += count) {
        count = run_length(write, i);
        err = apply_run(g, &write->ops[i], count, write->uses_reserve, &tail_id);
    }
    bool releases = has_op(write, BSK_OP_RELEASE);
    if (releases || !write->epoch) known(g, lease.name)->epoch = 0;
    if (!err && !write->epoch) err = take_lease(g, lease);
    if (!err && releases) err = bsk_sql_erase(sql, lease);
    if (err) g->row_bytes -= write->message_bytes;
    else g->tail_id = tail_id;
    return err;
}

static size_t count_log_runs(const bsk_write *write) {
    size_t count = 0;
    for (size_t i = 0; i < write->op_count; i += run_length(write, i))
        count += !bsk_sql_changes_row(&write->ops[i]);
    return count;
}

/* Sets the write's result, unless the whole transaction has failed. */
static bsk_err try_write(group *g, bsk_write *write) {
    bsk_sql *sql = &g->writer->sql;
    bool can_half_happen = count_log_runs(write) > 1;
    bsk_err err = can_half_happen ? bsk_sql_run(sql, SQL_SAVE) : BSK_OK;
    if (err) return err;
    g->over_limit = false;
    err = apply_write(g, write);
    if (err && err != BSK_EINVAL && err != BSK_EFENCED && !g->over_limit) return err;
    set_result(write, err);
    if (!can_half_happen) return BSK_OK;
    if (err) {
        bsk_sql_cache_clear(&g->writer->cache);
        err = bsk_sql_run(sql, SQL_UNDO);
    }
    return err ? err : bsk_sql_run(sql, SQL_RELEASE);
}

static void hand_out_epochs(const group *g, bsk_write *const *writes, size_t count) {
    for (size_t i = 0, at = 0; i < count && at < g->epochs.size; i++) {
        if (writes[i]->result || writes[i]->epoch) continue;
        memcpy(&writes[i]->epoch, g->epochs.data + at, sizeof writes[i]->epoch);
        at += sizeof writes[i]->epoch;
    }
}

/* Sets every result, and returns the transaction's. */
static bsk_err transact(bsk_sql_writer *writer, bsk_write *const *writes, size_t count,
                        bool keeps_records_whole) {
    group g = {.writer = writer, .keeps_records_whole = keeps_records_whole};
    bool accepted = false;
    bsk_err err = bsk_sql_begin(writer);
    if (!err) {
        for (size_t i = 0; !err && i < count; i++) {
            err = try_write(&g, writes[i]);
            accepted |= !err && !writes[i]->result && (writes[i]->op_count || !writes[i]->epoch);
        }
        if (!err) err = bsk_sql_change_rows(&writer->sql, writes, count);
        writer->puts_messages = g.row_bytes;
        if (err || accepted) err = bsk_sql_end(writer, err, g.tail_id);
        else bsk_sql_end(writer, BSK_EINVAL, 0); /* all were refused: there is nothing to sync */
    }
    if (!err) hand_out_epochs(&g, writes, count);
    for (size_t i = 0; err && i < count; i++) set_result(writes[i], err);
    bsk_buffer_free(&g.epochs, writer->directory->place.mem);
    return err;
}

static uint64_t bytes_of_messages(bsk_write *const *writes, size_t count) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += writes[i]->message_bytes;
        for (size_t k = 0; k < writes[i]->op_count; k++)
            if (writes[i]->ops[k].kind == BSK_OP_APPEND)
                bytes += writes[i]->ops[k].record.data.size;
    }
    return bytes;
}

/* Garbage counts against the limits until it is deleted, which must not refuse a write. */
static void sweep_if_near_limit(bsk_sql_writer *writer, uint64_t bytes) {
    if (writer->needs_maintenance && bytes && writer->sql.db &&
        bsk_sql_room_check(&writer->room, &writer->sql, 0, bytes, false))
        bsk_sql_make_room(writer, bytes);
}

/* Remembers for usage() what became of the latest ordinary append. */
static void note_refusals(bsk_sql_room *room, bsk_write *const *writes, size_t count, bsk_err err) {
    for (size_t i = 0; i < count; i++) {
        bsk_err result = writes[i]->result;
        if (writes[i]->uses_reserve || (result && result != BSK_EFULL) ||
            !(writes[i]->message_bytes || has_op(writes[i], BSK_OP_APPEND)))
            continue;
        room->disk_refused = err == BSK_EFULL;
        room->refused_bytes = result && !err ? bytes_of_messages(&writes[i], 1) : 0;
    }
}

static bool shortens_a_record(const bsk_write *write) {
    for (size_t i = 0; i < write->op_count; i++)
        if (write->ops[i].kind == BSK_OP_TRIM && write->ops[i].record.count) return true;
    return false;
}

void bsk_sql_commit(bsk_sql_writer *writer, bsk_write *const *writes, size_t count) {
    uint64_t bytes = bytes_of_messages(writes, count);
    writer->unswept_bytes += bytes;
    bsk_sql_room_expect(&writer->room, bytes);
    sweep_if_near_limit(writer, bytes);
    bsk_err err = transact(writer, writes, count, false);
    if (err == BSK_EFULL) {
        bsk_sql_make_room(writer, bytes);
        err = transact(writer, writes, count, false);
    }
    if (err == BSK_EFULL && count == 1 && shortens_a_record(*writes)) {
        bsk_sql_warn(writer, "trimmed entries stay on disk with the rest of their record");
        err = transact(writer, writes, count, true);
    }
    note_refusals(&writer->room, writes, count, err);
    if (!err || count == 1 || !writer->sql.db) return;
    for (size_t i = 0; i < count; i++) bsk_sql_commit(writer, &writes[i], 1);
}
