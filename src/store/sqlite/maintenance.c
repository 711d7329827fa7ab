#include "store/sqlite/maintenance.h"

#include "base/clock.h"
#include "base/options.h"
#include "store/sqlite/files.h"
#include "store/sqlite/logs.h"
#include "store/sqlite/migration.h"
#include "store/sqlite/scrub.h"

enum {
    STEP_BYTES = BSK_SQL_WAL_MIN_BYTES / 2,
    SCRUB_STEP_PAGES = 512,
    MOST_SWEEPS_AT_ONCE = 64,
    /* A little free space waits for an erasure: under steady retention appends soon use it again.
     */
    IDLE_PAGES = (256 << 10) / BSK_SQL_PAGE_BYTES,
    IDLE_SHARE = 16,
};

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

typedef struct {
    bool has_garbage;
    bsk_sql_size size;
    bool should_shrink;
    bsk_sql_leftovers left;
} backlog;

static bsk_err measure_backlog(bsk_sql_writer *writer, backlog *now) {
    *now = (backlog){0};
    bsk_err err = bsk_sql_writer_open(writer);
    if (!err) err = bsk_sql_has_garbage(&writer->sql, &now->has_garbage);
    if (!err) err = bsk_sql_get_leftovers(&writer->sql, &now->left);
    if (err) return err;
    bsk_sql_size size = now->size = writer->room.size;
    if (size.free_pages > IDLE_PAGES && size.free_pages > size.pages / IDLE_SHARE)
        writer->vacuuming = true;
    /* A crash may have come between moving the pages and cutting the file. */
    uint64_t file_bytes = bsk_sql_file_bytes(bsk_sql_database_file(&writer->sql));
    if (file_bytes / BSK_SQL_PAGE_BYTES > size.pages + IDLE_PAGES) writer->vacuuming = true;
    /* While appends are using the free pages again, moving the rest waits for the erasure. */
    now->should_shrink = writer->vacuuming && !(writer->unswept_bytes && writer->erase_at_ns);
    writer->needs_maintenance =
        now->has_garbage || now->should_shrink || now->left.pages || now->left.next_slot;
    return BSK_OK;
}

/* Deletes garbage. It takes more steps the more has been appended or dropped, since a busy writer
 * could otherwise make garbage faster than it is deleted. */
static bsk_err sweep(bsk_sql_writer *writer, backlog *now) {
    uint64_t steps = BSK_MIN(1 + 2 * writer->unswept_bytes / STEP_BYTES, MOST_SWEEPS_AT_ONCE);
    writer->unswept_bytes = 0;
    bsk_err err = BSK_OK;
    for (; !err && now->has_garbage && steps; steps--) {
        err = take_step(writer, bsk_sql_sweep);
        if (!err) err = measure_backlog(writer, now);
    }
    return err;
}

/* Each stage's end is noticed in the same turn as its last step, before a commit can undo it. What
 * is removed after the sweep belongs to the next erasure. */
static bsk_err erase_some(bsk_sql_writer *writer, backlog *now) {
    if (writer->erasure == ERASE_SWEEP) {
        bsk_err err = sweep(writer, now);
        if (err || now->has_garbage) return err;
        writer->erasure = ERASE_VACUUM;
    }
    bsk_err err = now->size.free_pages ? take_step(writer, vacuum) : BSK_OK;
    if (err || writer->room.size.free_pages) return err;
    err = bsk_sql_wipe_wal(writer);
    if (err) return err;
    writer->erasure = NOT_ERASING;
    writer->needs_maintenance = true; /* other maintenance may have been put off */
    return BSK_OK;
}

/* From the end of the file down, since that is how vacuuming moves pages. */
static bsk_err scrub_some(bsk_sql_writer *writer, uint64_t *pages) {
    uint64_t last = BSK_MIN(*pages, writer->room.size.pages);
    *pages = last > SCRUB_STEP_PAGES ? last - SCRUB_STEP_PAGES : 0;
    bsk_err err = bsk_sql_checkpoint(writer);
    return err ? err : bsk_sql_scrub_pages(&writer->sql, (uint32_t)*pages + 1, (uint32_t)last);
}

static bsk_err clear_leftovers(bsk_sql_writer *writer, bsk_sql_leftovers left) {
    bsk_sql_plan_erasure(writer); /* the WAL may hold copies of pages that were not yet scrubbed */
    if (left.next_slot) return take_step(writer, bsk_sql_delete_old_tails);
    bsk_err err = scrub_some(writer, &left.pages);
    if (!err) err = bsk_sql_begin(writer);
    return err ? err : bsk_sql_end(writer, bsk_sql_put_leftovers(&writer->sql, left), 0);
}

static void begin_erasure(bsk_sql_writer *writer) {
    writer->erasure = ERASE_SWEEP;
    writer->erase_at_ns = 0;
}

int64_t bsk_sql_maintenance_due_ns(const bsk_sql_writer *writer) {
    if (writer->needs_maintenance || writer->erasure) return 0;
    return BSK_MIN(writer->erase_at_ns ? writer->erase_at_ns : BSK_NEVER, writer->checkpoint_at_ns);
}

bsk_err bsk_sql_maintain(bsk_sql_writer *writer) {
    bsk_sql_checkpoint_if_idle(writer);
    if (!writer->erasure && writer->erase_at_ns && writer->erase_at_ns <= bsk_real_ns())
        begin_erasure(writer);
    backlog now;
    bsk_err err = measure_backlog(writer, &now);
    if (err) return err;
    if (writer->erasure) return erase_some(writer, &now);
    if (now.has_garbage) return sweep(writer, &now);
    if (!now.should_shrink)
        return writer->needs_maintenance ? clear_leftovers(writer, now.left) : BSK_OK;
    if (now.size.free_pages) return take_step(writer, vacuum);
    err = bsk_sql_shrink(writer);
    if (!err) writer->vacuuming = false;
    return err;
}

bsk_err bsk_sql_plan_maintenance(bsk_sql_writer *writer) {
    backlog now;
    bsk_err err = measure_backlog(writer, &now);
    /* Format 1 may have used up every slot, and the first write may need one. */
    return err || !now.left.next_slot ? err : clear_leftovers(writer, now.left);
}

bsk_err bsk_sql_finish_erasing(bsk_sql_writer *writer, int64_t deadline_ns) {
    if (writer->erase_at_ns) begin_erasure(writer); /* first, since leftovers may take far longer */
    while (bsk_real_ns() < deadline_ns) {
        backlog now;
        bsk_err err = measure_backlog(writer, &now);
        bool has_leftovers = now.left.pages || now.left.next_slot;
        if (err || (!has_leftovers && !writer->erase_at_ns && !writer->erasure)) return err;
        if (!has_leftovers && !writer->erasure) begin_erasure(writer);
        err = writer->erasure ? erase_some(writer, &now) : clear_leftovers(writer, now.left);
        if (err) return err;
    }
    return BSK_OK;
}

bsk_err bsk_sql_erase_everything_removed(bsk_sql_writer *writer) {
    bsk_sql_plan_erasure(writer);
    bsk_err err = bsk_sql_finish_erasing(writer, BSK_NEVER);
    if (err || writer->sql.format == BSK_SQL_FORMAT) return err;
    for (uint64_t pages = UINT64_MAX; !err && pages;) err = scrub_some(writer, &pages);
    return err;
}

void bsk_sql_make_room(bsk_sql_writer *writer, uint64_t bytes) {
    backlog now;
    while (!measure_backlog(writer, &now) && now.has_garbage) {
        bool enough = now.size.free_pages * BSK_SQL_PAGE_BYTES >= bytes + STEP_BYTES &&
                      !bsk_sql_room_check(&writer->room, &writer->sql, 0, bytes, false);
        if (enough || take_step(writer, bsk_sql_sweep)) break;
    }
    bsk_sql_checkpoint(writer);
}
