#include "store/sqlite/logs.h"

#include "store/sqlite/rows.h"
#include <endian.h>
#include <inttypes.h>

bsk_err bsk_sql_get_log(bsk_sql *sql, bsk_bytes name, bsk_sql_log *out) {
    uint64_t row[4];
    bsk_err err =
        bsk_sql_get_some_numbers(sql, (bsk_sql_key){.kind = ROW_LOG, .name = name}, row, 3, 4);
    *out = (bsk_sql_log){row[0], row[1], row[2], .serial = row[3]};
    return err || !out->first_id ? err : bsk_sql_get_tail(sql, out->first_id, &out->tail);
}

static bsk_err put_log(bsk_sql *sql, bsk_bytes name, const bsk_sql_log *log) {
    uint64_t row[] = {log->start, log->first_id, log->bytes_before, log->serial};
    return bsk_sql_put_numbers(sql, (bsk_sql_key){.kind = ROW_LOG, .name = name}, row, 4);
}

/* A log has at most one row of garbage: the id below which its records can go. */
static bsk_sql_key garbage_key(uint64_t id, uint32_t *slot) {
    *slot = htobe32((uint32_t)(id / BSK_SQL_SLOT_IDS));
    return (bsk_sql_key){.kind = ROW_GARBAGE, .key = {slot, sizeof *slot}};
}

bsk_err bsk_sql_get_garbage(bsk_sql *sql, uint64_t id, uint64_t *end) {
    uint32_t slot;
    bsk_err err = bsk_sql_get_numbers(sql, garbage_key(id, &slot), end, 1);
    if (*end / BSK_SQL_SLOT_IDS != id / BSK_SQL_SLOT_IDS) *end = 0; /* a later slot's row */
    return err;
}

/* Whether a record is the one wanted, or comes after it. */
typedef bool reached_fn(const bsk_sql_head *head, uint64_t goal);

static bool reached_offset(const bsk_sql_head *head, uint64_t goal) {
    return head->first + head->count > goal;
}

static bool reached_time(const bsk_sql_head *head, uint64_t goal) {
    return head->time_ns >= (int64_t)goal;
}

static bool reached_bytes(const bsk_sql_head *head, uint64_t goal) {
    return head->bytes_before >= goal;
}

static bsk_err bisect(bsk_sql *sql, const bsk_sql_log *log, reached_fn *reached, uint64_t goal,
                      bsk_sql_head *out) {
    *out = log->tail;
    for (uint64_t low = log->first_id; low < out->id;) {
        bsk_sql_head head;
        bsk_err err = bsk_sql_get_head(sql, low + (out->id - low) / 2, &head);
        if (err) return err;
        if (reached(&head, goal)) *out = head;
        else low = head.id + 1;
    }
    return BSK_OK;
}

bsk_err bsk_sql_find_offset(bsk_sql *sql, const bsk_sql_log *log, uint64_t offset,
                            bsk_sql_head *out) {
    /* Every record has an entry, so a reader near the end has only a few to search. */
    uint64_t behind = offset < log->tail.first ? log->tail.first - offset : 0;
    bsk_sql_log tail = *log;
    if (behind < log->tail.id - log->first_id) tail.first_id = log->tail.id - behind;
    return bisect(sql, &tail, reached_offset, offset, out);
}

bsk_err bsk_sql_find(bsk_sql *sql, const bsk_sql_log *log, bsk_seek by, int64_t value,
                     bsk_sql_head *out) {
    if (by == BSK_SEEK_TIME) return bisect(sql, log, reached_time, (uint64_t)value, out);
    if (by != BSK_SEEK_BYTES) return bsk_fail(BSK_EINVAL, "there is no seek of kind %d", by);
    uint64_t total = log->tail.bytes_before;
    uint64_t goal = value < 0 ? UINT64_MAX : total > (uint64_t)value ? total - (uint64_t)value : 0;
    return bisect(sql, log, reached_bytes, goal, out);
}

static bsk_err slot_is_free(bsk_sql *sql, uint64_t first_id, bool *out) {
    uint64_t next_id, garbage = 0;
    bsk_err err = bsk_sql_next_id(sql, first_id, &next_id);
    *out = next_id / BSK_SQL_SLOT_IDS != first_id / BSK_SQL_SLOT_IDS;
    if (!err && *out) err = bsk_sql_get_garbage(sql, first_id, &garbage);
    *out &= !garbage;
    return err;
}

/* Slots are given out in rotation, by a counter that skips those in use. Slot 0 is never used. */
static bsk_err create_log(bsk_sql *sql, bsk_bytes name, bsk_sql_log *log) {
    bsk_err err = bsk_sql_get_numbers(sql, bsk_sql_counter("logs"), &log->serial, 1);
    bool found = false;
    for (uint64_t tried = 0; !err && !found; tried++) {
        if (tried == BSK_SQL_SLOTS)
            return bsk_fail(BSK_ETOOBIG, "the store holds its limit of %" PRIu64 " logs",
                            tried - 1);
        log->first_id = log->tail.id = ++log->serial % BSK_SQL_SLOTS * BSK_SQL_SLOT_IDS;
        if (log->first_id) err = slot_is_free(sql, log->first_id, &found);
    }
    if (!err) err = bsk_sql_put_numbers(sql, bsk_sql_counter("logs"), &log->serial, 1);
    return err ? err : put_log(sql, name, log);
}

static bsk_err check_record(const bsk_sql_head *tail, const bsk_record *record) {
    if (record->count == 0) return bsk_fail(BSK_EINVAL, "a record needs at least one entry");
    if (record->first != tail->first)
        return bsk_fail(BSK_EINVAL, "a record begins at %" PRIu64 ", but its log ends at %" PRIu64,
                        record->first, tail->first);
    if (tail->id && record->time_ns < tail->time_ns)
        return bsk_fail(BSK_EINVAL, "a record's time is earlier than the last one's");
    if (record->count > UINT64_MAX - record->first || (tail->id + 2) % BSK_SQL_SLOT_IDS == 0)
        return bsk_fail(BSK_EINVAL, "the log has run out of numbers");
    return BSK_OK;
}

static bsk_sql_head tail_after(const bsk_sql_head *tail, const bsk_record *record) {
    return (bsk_sql_head){tail->id + 1, record->first + record->count, 0, record->time_ns,
                          tail->bytes_before + record->data.size};
}

static bsk_err check_records(bsk_sql_head tail, const bsk_op *ops, size_t count) {
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++) {
        err = check_record(&tail, &ops[i].record);
        tail = tail_after(&tail, &ops[i].record);
    }
    return err;
}

bsk_err bsk_sql_append(bsk_sql *sql, const bsk_op *ops, size_t count, bsk_sql_head *tail) {
    bsk_sql_log log = {.tail = *tail};
    bsk_err err = tail->id ? BSK_OK : bsk_sql_get_log(sql, ops->name, &log);
    if (!err) err = check_records(log.tail, ops, count);
    if (!err && !log.tail.id) err = create_log(sql, ops->name, &log);
    for (size_t i = 0; !err && i < count; i++) {
        const bsk_record *record = &ops[i].record;
        bsk_sql_head head = {log.tail.id, record->first, record->count, record->time_ns,
                             log.tail.bytes_before};
        err = bsk_sql_put_record(sql, &head, record->data);
        log.tail = tail_after(&log.tail, record);
    }
    if (!err) err = bsk_sql_put_record(sql, &log.tail, (bsk_bytes){0});
    if (!err) *tail = log.tail;
    return err;
}

bsk_err bsk_sql_begin_log(bsk_sql *sql, bsk_bytes name, uint64_t offset, int64_t time_ns,
                          uint64_t *tail_id) {
    bsk_sql_log log;
    bsk_err err = bsk_sql_get_log(sql, name, &log);
    if (!err && log.first_id) err = bsk_fail(BSK_EINVAL, "a log cannot begin twice");
    if (err || !offset) return err;
    log = (bsk_sql_log){.start = offset, .tail = {.first = offset, .time_ns = time_ns}};
    err = create_log(sql, name, &log);
    if (err) return err;
    *tail_id = log.tail.id;
    return bsk_sql_put_record(sql, &log.tail, (bsk_bytes){0});
}

bsk_err bsk_sql_break(bsk_sql *sql, bsk_bytes name, int64_t time_ns) {
    bsk_sql_log log;
    bsk_err err = bsk_sql_get_log(sql, name, &log);
    if (err || !log.first_id) return err;
    log.tail.time_ns = time_ns;
    return bsk_sql_put_record(sql, &log.tail, (bsk_bytes){0});
}

bsk_err bsk_sql_rewrite(bsk_sql *sql, bsk_bytes name, const bsk_record *record) {
    bsk_sql_log log;
    bsk_sql_head old = {0}, next = {0};
    bsk_err err = bsk_sql_get_log(sql, name, &log);
    if (!err && log.first_id) err = bsk_sql_find_offset(sql, &log, record->first, &old);
    if (!err && old.count) err = bsk_sql_get_head(sql, old.id + 1, &next);
    if (err) return err;
    if (!old.count || old.first != record->first || old.count != record->count ||
        old.time_ns != record->time_ns || next.bytes_before - old.bytes_before < record->data.size)
        return bsk_fail(BSK_EINVAL, "the log has no such record to rewrite");
    /* SQLite merges pages that have emptied only when a row is deleted. */
    err = bsk_sql_erase_record(sql, old.id);
    return err ? err : bsk_sql_put_record(sql, &old, record->data);
}

/* Replaces `first` if `rest` is a shorter record with the same end and time. */
static bsk_err shorten(bsk_sql *sql, bsk_sql_head *first, const bsk_record *rest) {
    if (rest->time_ns != first->time_ns || rest->first <= first->first ||
        rest->first + rest->count != first->first + first->count)
        return BSK_OK;
    bsk_sql_head next;
    bsk_err err = bsk_sql_get_head(sql, first->id + 1, &next);
    if (err || rest->data.size > next.bytes_before - first->bytes_before) return err;
    *first = (bsk_sql_head){first->id, rest->first, rest->count, first->time_ns,
                            next.bytes_before - rest->data.size};
    err = bsk_sql_erase_record(sql, first->id); /* first, so that the database need not grow */
    return err ? err : bsk_sql_put_record(sql, first, rest->data);
}

bsk_err bsk_sql_trim(bsk_sql *sql, bsk_bytes name, uint64_t offset, const bsk_record *rest) {
    bsk_sql_log log;
    bsk_err err = bsk_sql_get_log(sql, name, &log);
    if (offset > log.tail.first) offset = log.tail.first;
    bool has_rest = rest && rest->count && rest->first == offset && offset < log.tail.first;
    if (err || offset < log.start || (offset == log.start && !has_rest)) return err;
    bsk_sql_head kept;
    uint32_t slot;
    err = bsk_sql_find_offset(sql, &log, offset, &kept);
    if (!err && kept.id > log.first_id)
        err = bsk_sql_put_numbers(sql, garbage_key(kept.id, &slot), &kept.id, 1);
    if (!err && has_rest) err = shorten(sql, &kept, rest);
    log = (bsk_sql_log){offset, kept.id, kept.bytes_before, .serial = log.serial};
    return err ? err : put_log(sql, name, &log);
}

bsk_err bsk_sql_drop(bsk_sql *sql, bsk_bytes name) {
    bsk_sql_log log;
    bsk_err err = bsk_sql_get_log(sql, name, &log);
    if (err || !log.first_id) return err;
    uint32_t slot;
    uint64_t end = log.tail.id + 1;
    err = bsk_sql_put_numbers(sql, garbage_key(end, &slot), &end, 1);
    return err ? err : bsk_sql_erase(sql, (bsk_sql_key){.kind = ROW_LOG, .name = name});
}

static bsk_err first_garbage(bsk_sql *sql, uint64_t *end) {
    return bsk_sql_get_numbers(sql, (bsk_sql_key){.kind = ROW_GARBAGE}, end, 1);
}

bsk_err bsk_sql_has_garbage(bsk_sql *sql, bool *out) {
    uint64_t end;
    bsk_err err = first_garbage(sql, &end);
    *out = end != 0;
    return err;
}

bsk_err bsk_sql_sweep(bsk_sql *sql, int64_t budget) {
    bsk_err err = BSK_OK;
    for (uint64_t end; !err && budget > 0; budget -= BSK_SQL_PAGE_BYTES) {
        err = first_garbage(sql, &end);
        if (err || !end) break;
        uint64_t id = end - end % BSK_SQL_SLOT_IDS;
        uint32_t slot;
        err = bsk_sql_erase_records(sql, &id, end, &budget);
        if (!err && id == end) err = bsk_sql_erase(sql, garbage_key(end, &slot));
    }
    return err;
}
