#include "store/postgres/group.h"

#include "base/options.h"
#include "store/postgres/sums.h"

typedef enum {
    LEASE,
    EPOCH,
    CHANGES,
    RELEASES,
    LOG_WRITE, /* which write the operation belongs to, from 1 */
    LOG_KIND,
    LOG_NAME,
    LOG_OFFSET,
    LOG_COUNT,
    LOG_TIME,
    LOG_SUM,
    LOG_DATA,
    ROW_WRITE,
    ROW_TABLE,
    ROW_KEY,
    ROW_VALUE,
    ROW_SUM,
    COLUMN_COUNT
} column;

enum { OP_OVERHEAD_BYTES = 96 };

static uint32_t type_of(column c) {
    if (c == CHANGES || c == RELEASES) return BSK_PG_BOOLEAN;
    bool is_bytes = c == LEASE || c == LOG_KIND || c == LOG_NAME || c == LOG_DATA ||
                    c == ROW_TABLE || c == ROW_KEY || c == ROW_VALUE;
    return is_bytes ? BSK_PG_BYTEA : BSK_PG_BIGINT;
}

static void add_item(bsk_pg_group *group, column c, uint32_t length, bsk_bytes item) {
    bsk_buffer *bytes = &group->columns[c].bytes;
    uint8_t *end = bsk_buffer_reserve(bytes, group->mem, sizeof length + item.size);
    group->out_of_memory |= !end;
    if (!end) return;
    length = htobe32(length);
    bsk_buffer_end_at(bytes, bsk_put(bsk_put(end, (bsk_bytes){&length, sizeof length}), item));
    group->columns[c].count++;
}

static void add(bsk_pg_group *group, column c, bsk_bytes item) {
    add_item(group, c, (uint32_t)item.size, item);
}

static void add_null(bsk_pg_group *group, column c) {
    add_item(group, c, UINT32_MAX, (bsk_bytes){0});
}

static bsk_err add_log_op(bsk_pg_group *group, size_t write, const char *kind, bsk_bytes name,
                          const bsk_record *record) {
    if (record->first > (uint64_t)INT64_MAX - record->count)
        return bsk_fail(BSK_EINVAL, "the log has run out of numbers");
    add(group, LOG_WRITE, PG_NUMBER(write));
    add(group, LOG_KIND, bsk_text(kind));
    add(group, LOG_NAME, name);
    add(group, LOG_OFFSET, PG_NUMBER(record->first));
    add(group, LOG_COUNT, PG_NUMBER(record->count));
    add(group, LOG_TIME, PG_NUMBER(record->time_ns));
    add(group, LOG_SUM, PG_NUMBER(bsk_pg_record_sum(name, record)));
    add(group, LOG_DATA, record->data);
    return BSK_OK;
}

static bsk_err add_row_op(bsk_pg_group *group, size_t write, const bsk_op *op) {
    bool is_put = op->kind == BSK_OP_PUT;
    add(group, ROW_WRITE, PG_NUMBER(write));
    add(group, ROW_TABLE, op->name);
    add(group, ROW_KEY, op->key);
    if (is_put) add(group, ROW_VALUE, op->value);
    else add_null(group, ROW_VALUE);
    add(group, ROW_SUM, PG_NUMBER(is_put ? bsk_pg_row_sum(op->name, op->key, op->value) : 0));
    return BSK_OK;
}

static bsk_err add_trim(bsk_pg_group *group, size_t write, const bsk_op *op) {
    const bsk_record *rest = &op->record;
    bsk_err err = add_log_op(group, write, "trim", op->name,
                             &(bsk_record){.first = BSK_MIN(op->offset, INT64_MAX)});
    bool has_rest = rest->count && rest->first == op->offset &&
                    rest->first <= (uint64_t)INT64_MAX - rest->count;
    return err || !has_rest ? err : add_log_op(group, write, "shorten", op->name, rest);
}

static bsk_err add_op(bsk_pg_group *group, size_t write, const bsk_op *op) {
    switch (op->kind) {
    case BSK_OP_APPEND:
        if (!op->record.count) return bsk_fail(BSK_EINVAL, "a record needs at least one entry");
        return add_log_op(group, write, "append", op->name, &op->record);
    case BSK_OP_TRIM: group->has_trim = true; return add_trim(group, write, op);
    case BSK_OP_DROP:
        group->has_trim = true;
        return add_log_op(group, write, "drop", op->name, &(bsk_record){0});
    case BSK_OP_BEGIN:
        return add_log_op(group, write, "begin", op->name,
                          &(bsk_record){.first = op->offset, .time_ns = op->record.time_ns});
    case BSK_OP_BREAK:
        return add_log_op(group, write, "break", op->name,
                          &(bsk_record){.time_ns = op->record.time_ns});
    case BSK_OP_REWRITE: return add_log_op(group, write, "rewrite", op->name, &op->record);
    case BSK_OP_RELEASE: return BSK_OK; /* it is in the write's own columns */
    case BSK_OP_PUT:
    case BSK_OP_ERASE: return add_row_op(group, write, op);
    default: break;
    }
    return bsk_fail(BSK_EINVAL, "there is no operation of kind %d", op->kind);
}

size_t bsk_pg_write_size(const bsk_write *write) {
    size_t size = write->lease.size + OP_OVERHEAD_BYTES;
    for (const bsk_op *op = write->ops; op != write->ops + write->op_count; op++)
        size += op->name.size + op->record.data.size + op->key.size + op->value.size +
                OP_OVERHEAD_BYTES;
    return size;
}

bool bsk_pg_write_has(const bsk_write *write, bsk_op_kind kind) {
    for (size_t i = 0; i < write->op_count; i++)
        if (write->ops[i].kind == kind) return true;
    return false;
}

void bsk_pg_group_clear(bsk_pg_group *group, size_t keep_bytes) {
    for (column c = 0; c < COLUMN_COUNT; c++) {
        bsk_buffer_clear(&group->columns[c].bytes, group->mem, keep_bytes);
        group->columns[c].count = 0;
    }
    group->out_of_memory = group->has_claim = group->has_trim = false;
}

static bsk_err add_write(bsk_pg_group *group, size_t number, const bsk_write *write) {
    group->has_claim |= !write->epoch;
    add(group, LEASE, write->lease);
    add(group, EPOCH, PG_NUMBER(write->epoch));
    add(group, CHANGES, PG_FLAG(write->op_count > 0));
    add(group, RELEASES, PG_FLAG(bsk_pg_write_has(write, BSK_OP_RELEASE)));
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < write->op_count; i++)
        err = add_op(group, number, &write->ops[i]);
    return err || !group->out_of_memory ? err : bsk_no_memory();
}

bsk_err bsk_pg_group_encode(bsk_pg_group *group, bsk_write *const *writes, size_t count,
                            bsk_pg_query *out) {
    bsk_pg_group_clear(group, SIZE_MAX);
    bsk_err err = BSK_OK;
    bsk_pg_array_head head = {0};
    for (column c = 0; !err && c < COLUMN_COUNT; c++)
        err = bsk_buffer_append(&group->columns[c].bytes, group->mem,
                                (bsk_bytes){&head, sizeof head});
    for (size_t i = 0; !err && i < count; i++) err = add_write(group, i + 1, writes[i]);
    if (err) return err;
    *out = (bsk_pg_query){.statement = PG_APPLY, .count = COLUMN_COUNT};
    for (column c = 0; c < COLUMN_COUNT; c++) {
        head = bsk_pg_array_of(type_of(c), group->columns[c].count, c == ROW_VALUE);
        memcpy(group->columns[c].bytes.data, &head, sizeof head);
        out->parameters[c] = bsk_buffer_bytes(&group->columns[c].bytes);
    }
    return BSK_OK;
}
