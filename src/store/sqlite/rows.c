/* A damaged key could hide its row, or lead a search astray. Either way the search ends next to
 * that key, so the rows on both sides of an answer are checked too. */
#include "store/sqlite/rows.h"

#include <endian.h>

enum { KEY, KEY_SUM, VALUE_SUM, VALUE };

/* Valid until the next key is made. */
static bsk_err make_key(bsk_sql *sql, bsk_sql_key key, bsk_bytes *out) {
    uint8_t kind = key.kind;
    uint32_t length = htobe32((uint32_t)key.name.size);
    bsk_bytes parts[] = {{&kind, 1}, {&length, sizeof length}, key.name, key.key};
    sql->key.size = 0;
    bsk_err err = bsk_buffer_append_all(&sql->key, sql->mem, parts, 4);
    *out = (bsk_bytes){sql->key.data, sql->key.size};
    return err;
}

bsk_err bsk_sql_put(bsk_sql *sql, bsk_sql_key key, bsk_bytes value) {
    bsk_bytes stored;
    bsk_err err = make_key(sql, key, &stored);
    if (err) return err;
    uint64_t key_sum = bsk_sql_sum(stored, 0);
    uint64_t sums[] = {key_sum, bsk_sql_sum(value, key_sum)};
    sqlite3_stmt *put = bsk_sql_with(sql, SQL_ROW_PUT, sums, 2);
    err = bsk_sql_bind(sql, put, 3, stored);
    if (!err) err = bsk_sql_bind(sql, put, 4, value);
    return err ? err : bsk_sql_run(sql, SQL_ROW_PUT);
}

bsk_err bsk_sql_erase(bsk_sql *sql, bsk_sql_key key) {
    bsk_bytes stored;
    bsk_err err = make_key(sql, key, &stored);
    if (!err) err = bsk_sql_bind(sql, sql->statements[SQL_ROW_ERASE], 1, stored);
    return err ? err : bsk_sql_run(sql, SQL_ROW_ERASE);
}

static uint64_t sum_in(sqlite3_stmt *rows, int column) {
    return (uint64_t)sqlite3_column_int64(rows, column);
}

/* After the last row the key is empty. */
static bsk_err next_key(bsk_sql *sql, sqlite3_stmt *rows, bsk_bytes *key) {
    bool has_row;
    *key = (bsk_bytes){0};
    bsk_err err = bsk_sql_step(sql, rows, &has_row);
    if (!has_row) return err;
    bool is_blob = sqlite3_column_type(rows, KEY) == SQLITE_BLOB; /* text would sort elsewhere */
    *key = bsk_sql_column(rows, KEY);
    if (is_blob && bsk_sql_sum(*key, 0) == sum_in(rows, KEY_SUM)) return BSK_OK;
    return bsk_sql_damaged("a row's key fails its checksum");
}

static bsk_err check_is_first(bsk_sql *sql, bsk_bytes key) {
    sqlite3_stmt *rows = sql->statements[SQL_FIRST_ROW];
    bsk_bytes first;
    bsk_err err = next_key(sql, rows, &first);
    if (!err && !bsk_bytes_equal(first, key)) err = bsk_sql_damaged("a row's key is unreadable");
    sqlite3_reset(rows);
    return err;
}

/* A key that damage has made NULL ends a search backwards, as if no row came before. */
static bsk_err check_row_before(bsk_sql *sql, bsk_bytes sought, bsk_bytes found) {
    sqlite3_stmt *rows = sql->statements[SQL_ROW_BEFORE];
    bsk_bytes before = {0};
    bsk_err err = bsk_sql_bind(sql, rows, 1, sought);
    if (!err) err = next_key(sql, rows, &before);
    sqlite3_reset(rows);
    return err || before.data ? err : check_is_first(sql, found);
}

/* With `only_exact`, other rows are shown with no value, so that damage to it does not matter. */
static bsk_err visit_from(bsk_sql *sql, bsk_sql_key from, bool only_exact,
                          bsk_sql_row_visitor *visit, void *user) {
    sqlite3_stmt *rows = sql->statements[SQL_ROWS_FROM];
    bsk_bytes start, key = {0};
    bsk_err err = make_key(sql, from, &start);
    if (!err) err = bsk_sql_bind(sql, rows, 1, start);
    if (!err) err = next_key(sql, rows, &key);
    if (!err && !bsk_bytes_equal(key, start)) err = check_row_before(sql, start, key);
    size_t prefix = start.size - from.key.size;
    while (!err && key.data && key.size >= prefix && memcmp(key.data, start.data, prefix) == 0) {
        bool has_value = !only_exact || bsk_bytes_equal(key, start);
        bsk_bytes value = has_value ? bsk_sql_column(rows, VALUE) : (bsk_bytes){0};
        bsk_bytes own_key = {(const uint8_t *)key.data + prefix, key.size - prefix};
        if (has_value && bsk_sql_sum(value, sum_in(rows, KEY_SUM)) != sum_in(rows, VALUE_SUM))
            err = bsk_sql_damaged("a row's value fails its checksum");
        else if (visit(user, own_key, value)) err = next_key(sql, rows, &key);
        else break;
    }
    sqlite3_reset(rows);
    return err;
}

bsk_err bsk_sql_scan(bsk_sql *sql, bsk_sql_key from, bsk_sql_row_visitor *visit, void *user) {
    return visit_from(sql, from, false, visit, user);
}

bsk_err bsk_sql_look_up(bsk_sql *sql, bsk_sql_key key, bsk_sql_row_visitor *visit, void *user) {
    return visit_from(sql, key, true, visit, user);
}

/* The least key beyond all that begin with the one just made. Its kind is never 0xff. */
static bsk_bytes past_key(bsk_sql *sql) {
    while (sql->key.data[sql->key.size - 1] == UINT8_MAX) sql->key.size--;
    sql->key.data[sql->key.size - 1]++;
    return (bsk_bytes){sql->key.data, sql->key.size};
}

bsk_err bsk_sql_next_name(bsk_sql *sql, bsk_sql_row_kind kind, const bsk_bytes *after,
                          bsk_buffer *out, bool *found) {
    sqlite3_stmt *rows = sql->statements[SQL_ROWS_FROM];
    bsk_bytes start, key = {0};
    bsk_err err = make_key(sql, (bsk_sql_key){kind, .name = after ? *after : key}, &start);
    if (!err && after) start = past_key(sql);
    if (!err) err = bsk_sql_bind(sql, rows, 1, start);
    if (!err) err = next_key(sql, rows, &key);
    if (!err) err = check_row_before(sql, start, key);
    const uint8_t *stored = key.data;
    uint32_t length;
    *found = !err && key.size > sizeof length && stored[0] == kind;
    if (*found) {
        memcpy(&length, stored + 1, sizeof length);
        err = bsk_buffer_append(out, sql->mem,
                                (bsk_bytes){stored + 1 + sizeof length, be32toh(length)});
    }
    sqlite3_reset(rows);
    return err;
}

typedef struct {
    void *data;
    size_t least, size;
    bool fits;
} destination;

static bool copy_value(void *user, bsk_bytes key, bsk_bytes value) {
    (void)key;
    destination *to = user;
    to->fits = value.size >= to->least && value.size <= to->size;
    if (to->fits) memcpy(to->data, value.data, value.size);
    return false;
}

bsk_err bsk_sql_get_some_numbers(bsk_sql *sql, bsk_sql_key from, uint64_t *numbers, size_t least,
                                 size_t count) {
    destination to = {numbers, least * sizeof *numbers, count * sizeof *numbers, true};
    memset(numbers, 0, to.size);
    bsk_err err = bsk_sql_scan(sql, from, copy_value, &to);
    bsk_sql_swap(numbers, count);
    return err || to.fits ? err : bsk_sql_damaged("a row has the wrong size");
}

bsk_err bsk_sql_get_numbers(bsk_sql *sql, bsk_sql_key from, uint64_t *numbers, size_t count) {
    return bsk_sql_get_some_numbers(sql, from, numbers, count, count);
}

bsk_err bsk_sql_put_numbers(bsk_sql *sql, bsk_sql_key key, const uint64_t *numbers, size_t count) {
    uint64_t stored[BSK_SQL_NUMBERS_MAX];
    memcpy(stored, numbers, count * sizeof *numbers);
    bsk_sql_swap(stored, count);
    return bsk_sql_put(sql, key, (bsk_bytes){stored, count * sizeof *numbers});
}
