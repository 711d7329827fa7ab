#include "store/sqlite/records.h"

enum { ID, FIRST, COUNT, TIME_NS, BYTES_BEFORE, DATA_SUM, HEAD_SUM, DATA };
enum { ROW_OVERHEAD_BYTES = 64 };

/* A head has a checksum of its own, so that a search need not read any data. */
static uint64_t sum_of_head(const uint64_t *columns) {
    uint64_t stored[HEAD_SUM];
    memcpy(stored, columns, sizeof stored);
    bsk_sql_swap(stored, HEAD_SUM);
    return bsk_sql_sum((bsk_bytes){stored, sizeof stored}, 0);
}

bsk_err bsk_sql_put_record(bsk_sql *sql, const bsk_sql_head *head, bsk_bytes data) {
    uint64_t columns[DATA] = {head->id,           head->first,
                              head->count,        (uint64_t)head->time_ns,
                              head->bytes_before, bsk_sql_sum(data, 0)};
    columns[HEAD_SUM] = sum_of_head(columns);
    sqlite3_stmt *put = bsk_sql_with(sql, SQL_RECORD_PUT, columns, DATA);
    bsk_err err = bsk_sql_bind(sql, put, DATA + 1, data);
    return err ? err : bsk_sql_run(sql, SQL_RECORD_PUT);
}

static bsk_err missing(void) {
    return bsk_sql_damaged("records are missing from a log");
}

/* Steps to a record whose id must lie between the two. */
static bsk_err next_head(bsk_sql *sql, sqlite3_stmt *records, uint64_t lowest, uint64_t highest,
                         bsk_sql_head *out) {
    bool has_row;
    *out = (bsk_sql_head){0};
    bsk_err err = bsk_sql_step(sql, records, &has_row);
    if (!has_row) return err ? err : missing();
    uint64_t columns[DATA];
    for (int i = 0; i < DATA; i++) columns[i] = (uint64_t)sqlite3_column_int64(records, i);
    if (columns[HEAD_SUM] != sum_of_head(columns))
        return bsk_sql_damaged("a record's head fails its checksum");
    *out = (bsk_sql_head){columns[ID], columns[FIRST], columns[COUNT], (int64_t)columns[TIME_NS],
                          columns[BYTES_BEFORE]};
    return out->id >= lowest && out->id <= highest ? BSK_OK : missing();
}

bsk_err bsk_sql_get_head(bsk_sql *sql, uint64_t id, bsk_sql_head *out) {
    sqlite3_stmt *records = bsk_sql_with(sql, SQL_RECORD_HEADS, &id, 1);
    bsk_err err = next_head(sql, records, id, id, out);
    sqlite3_reset(records);
    return err;
}

bsk_err bsk_sql_get_tail(bsk_sql *sql, uint64_t id, bsk_sql_head *out) {
    uint64_t highest = id | (BSK_SQL_SLOT_IDS - 1);
    sqlite3_stmt *records = bsk_sql_with(sql, SQL_LAST_HEAD, &highest, 1);
    bsk_err err = next_head(sql, records, id, highest, out);
    sqlite3_reset(records);
    return err || out->count == 0 ? err : missing();
}

bsk_err bsk_sql_next_id(bsk_sql *sql, uint64_t from, uint64_t *out) {
    sqlite3_stmt *records = bsk_sql_with(sql, SQL_RECORD_HEADS, &from, 1);
    bool has_row;
    bsk_err err = bsk_sql_step(sql, records, &has_row);
    *out = has_row ? (uint64_t)sqlite3_column_int64(records, ID) : 0;
    sqlite3_reset(records);
    return err;
}

bsk_err bsk_sql_visit_records(bsk_sql *sql, uint64_t id, bsk_sql_record_visitor *visit,
                              void *user) {
    sqlite3_stmt *records = bsk_sql_with(sql, SQL_RECORDS_FROM, &id, 1);
    bsk_sql_head head;
    bsk_err err;
    for (; !(err = next_head(sql, records, id, id, &head)) && head.count; id++) {
        bsk_record record = {head.first, (uint32_t)head.count, head.time_ns,
                             bsk_sql_column(records, DATA)};
        if (bsk_sql_sum(record.data, 0) != (uint64_t)sqlite3_column_int64(records, DATA_SUM))
            err = bsk_sql_damaged("a record's data fails its checksum");
        if (err || !visit(user, &record)) break;
    }
    sqlite3_reset(records);
    return err;
}

bsk_err bsk_sql_erase_record(bsk_sql *sql, uint64_t id) {
    bsk_sql_with(sql, SQL_RECORDS_ERASE, (uint64_t[]){id, id + 1}, 2);
    return bsk_sql_run(sql, SQL_RECORDS_ERASE);
}

bsk_err bsk_sql_erase_records(bsk_sql *sql, uint64_t *id, uint64_t end, int64_t *budget) {
    uint64_t range[] = {*id, end};
    sqlite3_stmt *records = bsk_sql_with(sql, SQL_RECORD_HEADS, id, 1);
    bsk_err err = BSK_OK;
    while (*budget > 0 && *id < end) {
        bool has_row;
        err = bsk_sql_step(sql, records, &has_row);
        uint64_t found = has_row ? (uint64_t)sqlite3_column_int64(records, ID) : end;
        *id = found < end ? found + 1 : end;
        if (found >= end) break;
        /* A leaf is written as it empties. Overflow pages are only listed as free. */
        int64_t size = sqlite3_column_int64(records, DATA) + ROW_OVERHEAD_BYTES;
        *budget -= size < BSK_SQL_PAGE_BYTES ? size : BSK_SQL_PAGE_BYTES + size / 64;
    }
    sqlite3_reset(records);
    if (err) return err;
    range[1] = *id;
    bsk_sql_with(sql, SQL_RECORDS_ERASE, range, 2);
    return bsk_sql_run(sql, SQL_RECORDS_ERASE);
}
