#include "store/sqlite/migration.h"

#include "store/sqlite/logs.h"
#include "store/sqlite/rows.h"

/* Above any epoch of format 1, where each lease counted its own takings. */
#define FIRST_EPOCH (UINT64_C(1) << 40)

enum { TAIL_BYTES = 64 };

bsk_err bsk_sql_get_leftovers(bsk_sql *sql, bsk_sql_leftovers *out) {
    uint64_t row[2];
    bsk_err err = bsk_sql_get_numbers(sql, bsk_sql_counter("leftovers"), row, 2);
    *out = (bsk_sql_leftovers){row[0], row[1]};
    return err;
}

bsk_err bsk_sql_put_leftovers(bsk_sql *sql, bsk_sql_leftovers left) {
    bsk_sql_key key = bsk_sql_counter("leftovers");
    if (!left.next_slot && !left.pages) return bsk_sql_erase(sql, key);
    return bsk_sql_put_numbers(sql, key, (uint64_t[]){left.next_slot, left.pages}, 2);
}

bsk_err bsk_sql_start_migration(bsk_sql *sql) {
    bsk_sql_leftovers left = {.next_slot = 1};
    bsk_err err = bsk_sql_number(sql, SQL_PAGES, &left.pages);
    if (!err) err = bsk_sql_put_leftovers(sql, left);
    if (!err)
        err = bsk_sql_put_numbers(sql, bsk_sql_counter("epochs"), &(uint64_t){FIRST_EPOCH}, 1);
    return err ? err : bsk_sql_pragma(sql, "user_version", BSK_SQL_FORMAT);
}

/* Sets a bit for the slot of each log that has a name. */
static bsk_err find_live_slots(bsk_sql *sql, uint8_t *live) {
    bsk_buffer names[2] = {0};
    bsk_bytes name = {0};
    bsk_err err = BSK_OK;
    for (size_t count = 0; !err; count++) {
        bsk_buffer *next = &names[count % 2];
        bool found;
        next->size = 0;
        err = bsk_sql_next_name(sql, ROW_LOG, count ? &name : NULL, next, &found);
        if (err || !found) break;
        name = (bsk_bytes){next->data, next->size};
        bsk_sql_log log;
        err = bsk_sql_get_log(sql, name, &log);
        uint64_t slot = log.first_id / BSK_SQL_SLOT_IDS % BSK_SQL_SLOTS;
        live[slot / 8] |= (uint8_t)(1U << slot % 8);
    }
    bsk_buffer_free(&names[0], sql->mem);
    bsk_buffer_free(&names[1], sql->mem);
    return err;
}

/* A slot that holds live records stays, since damage may be hiding its log's name. */
static bsk_err delete_tail(bsk_sql *sql, uint64_t first_id) {
    bsk_sql_head tail;
    uint64_t garbage_end = 0;
    bsk_err err = bsk_sql_get_tail(sql, first_id, &tail);
    if (!err) err = bsk_sql_get_garbage(sql, first_id, &garbage_end);
    if (err || (tail.id != first_id && tail.id != garbage_end)) return err;
    return bsk_sql_erase_record(sql, tail.id);
}

static bsk_err delete_tails(bsk_sql *sql, const uint8_t *live, uint64_t *slot, int64_t budget) {
    while (*slot && budget > 0) {
        uint64_t id;
        bsk_err err = bsk_sql_next_id(sql, *slot * BSK_SQL_SLOT_IDS, &id);
        uint64_t found = id / BSK_SQL_SLOT_IDS % BSK_SQL_SLOTS;
        if (!err && found >= *slot && !(live[found / 8] >> found % 8 & 1)) {
            /* A tail record that follows a live log may have a page to itself. */
            budget -=
                live[(found - 1) / 8] >> (found - 1) % 8 & 1 ? BSK_SQL_PAGE_BYTES : TAIL_BYTES;
            err = delete_tail(sql, id);
        }
        if (err) return err;
        *slot = found >= *slot ? (found + 1) % BSK_SQL_SLOTS : 0;
    }
    return BSK_OK;
}

bsk_err bsk_sql_delete_old_tails(bsk_sql *sql, int64_t budget) {
    bsk_sql_leftovers left;
    bsk_err err = bsk_sql_get_leftovers(sql, &left);
    if (err) return err;
    uint8_t *live = bsk_zalloc(sql->mem, BSK_SQL_SLOTS / 8);
    if (!live) return bsk_no_memory();
    err = find_live_slots(sql, live);
    if (!err) err = delete_tails(sql, live, &left.next_slot, budget);
    bsk_free(sql->mem, live);
    if (err && err != BSK_EDAMAGED) return err;
    if (err) left.next_slot = 0; /* in a damaged store the rest stay */
    return bsk_sql_put_leftovers(sql, left);
}
