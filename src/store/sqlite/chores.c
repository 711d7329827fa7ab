#include "store/sqlite/chores.h"

#include "store/sqlite/files.h"
#include "store/sqlite/logs.h"
#include <inttypes.h>

enum {
    STEP_BYTES = BSK_SQL_WAL_MIN_BYTES / 2,
    /* A little free space is left alone: under steady retention appends soon use it again. */
    IDLE_PAGES = (256 << 10) / BSK_SQL_PAGE_BYTES,
    IDLE_SHARE = 16,
};

typedef struct {
    uint64_t pages, free_pages;
} usage;

static bsk_err get_usage(bsk_sql *sql, usage *out) {
    *out = (usage){0};
    bsk_err err = bsk_sql_number(sql, SQL_PAGES, &out->pages);
    return err ? err : bsk_sql_number(sql, SQL_FREE_PAGES, &out->free_pages);
}

bsk_err bsk_sql_check_limit(bsk_sql_writer *writer, uint64_t bytes) {
    if (!writer->max_bytes) return BSK_OK;
    usage now;
    bsk_err err = get_usage(&writer->sql, &now);
    if (err || (now.pages - now.free_pages) * BSK_SQL_PAGE_BYTES + bytes <= writer->max_bytes)
        return err;
    return bsk_fail(BSK_EFULL, "the store is full: its limit is %" PRIu64 " bytes",
                    writer->max_bytes);
}

static bsk_err vacuum(bsk_sql *sql, int64_t budget) {
    return bsk_sql_pragma(sql, "incremental_vacuum", budget / BSK_SQL_PAGE_BYTES);
}

/* On a full disk a step must fit in the WAL as it is. */
static bsk_err take_step(bsk_sql_writer *writer, bsk_err (*work)(bsk_sql *sql, int64_t budget)) {
    for (int64_t budget = STEP_BYTES;; budget /= 4) {
        bsk_err err = bsk_sql_begin(writer);
        if (!err) err = bsk_sql_end(writer, work(&writer->sql, budget), 0);
        if (err != BSK_EFULL || budget / 4 < BSK_SQL_PAGE_BYTES) return err;
        err = bsk_sql_checkpoint(writer);
        if (err) return err;
    }
}

static bsk_err survey(bsk_sql_writer *writer, bool *has_garbage, usage *now) {
    bsk_err err = bsk_sql_writer_open(writer);
    if (!err) err = bsk_sql_has_garbage(&writer->sql, has_garbage);
    if (!err) err = get_usage(&writer->sql, now);
    if (err) return err;
    if (now->free_pages > IDLE_PAGES && now->free_pages > now->pages / IDLE_SHARE)
        writer->vacuuming = true;
    /* A crash may have come between moving the pages and cutting the file. */
    uint64_t file_bytes = bsk_sql_file_bytes(bsk_sql_database_file(&writer->sql));
    if (file_bytes / BSK_SQL_PAGE_BYTES > now->pages + IDLE_PAGES) writer->vacuuming = true;
    writer->untidy = *has_garbage || writer->vacuuming;
    return BSK_OK;
}

bsk_err bsk_sql_look_for_chores(bsk_sql_writer *writer) {
    bool has_garbage;
    usage now;
    return survey(writer, &has_garbage, &now);
}

bsk_err bsk_sql_tidy(bsk_sql_writer *writer) {
    bool has_garbage;
    usage now;
    bsk_err err = survey(writer, &has_garbage, &now);
    if (err || !writer->untidy) return err;
    if (has_garbage) return take_step(writer, bsk_sql_sweep);
    if (now.free_pages) return take_step(writer, vacuum);
    err = bsk_sql_shrink(writer);
    if (!err) writer->vacuuming = false;
    return err;
}

void bsk_sql_make_room(bsk_sql_writer *writer, uint64_t bytes) {
    bool has_garbage;
    usage now;
    while (!survey(writer, &has_garbage, &now) && has_garbage) {
        bool enough = now.free_pages * BSK_SQL_PAGE_BYTES >= bytes + STEP_BYTES;
        if ((enough && !bsk_sql_check_limit(writer, bytes)) || take_step(writer, bsk_sql_sweep))
            break;
    }
    bsk_sql_checkpoint(writer);
}
