#include "store/sqlite/writer.h"

#include "base/clock.h"
#include "store/sqlite/files.h"
#include "store/sqlite/gather.h"
#include "store/sqlite/migration.h"
#include "store/sqlite/records.h"
#include "store/sqlite/rows.h"
#include "store/sqlite/scrub.h"
#include <stdio.h>

enum {
    CHECKPOINT_BYTES = 4 << 20,
    WAL_KEPT_BYTES = 2 * CHECKPOINT_BYTES, /* a sync is cheaper if the file need not grow */
    WAL_STEP_BYTES = 512 << 10,
    IDLE_MS = 50,
    IDLE_CHECKPOINT_BYTES = CHECKPOINT_BYTES / 2,
    WAL_COPIED_BYTES = 1 << 30, /* see checkpoint_is_due */
    SPARE_PAGES = 16,           /* of the database, which appends leave to others */
    CACHE_KIB = 4096,
    ERASE_DELAY_MS = 2000, /* lets appends reuse freed pages, and removals share an erasure */
};

static const bsk_sql_key commit_counter_key = {.kind = ROW_COUNTER, .name = {"stamp", 5}};

void bsk_sql_warn(const bsk_sql_writer *writer, const char *text) {
    char line[512];
    snprintf(line, sizeof line, "%s: %s", text, bsk_detail());
    writer->logger.write(writer->logger.user, BSK_LOG_WARNING, line);
}

void bsk_sql_plan_erasure(bsk_sql_writer *writer) {
    writer->needs_maintenance = true;
    if (!writer->erase_at_ns) writer->erase_at_ns = bsk_real_ns() + ERASE_DELAY_MS * BSK_MS_NS;
}

static int on_commit(void *user, sqlite3 *db, const char *name, int wal_pages) {
    (void)db, (void)name;
    ((bsk_sql_writer *)user)->wal_pages = wal_pages;
    return SQLITE_OK;
}

/* Only a reader can be in the way, and rather than poll for a gap between them, make one. */
static int on_busy(void *user, int attempts) {
    (void)attempts;
    bsk_sql_writer *writer = user;
    if (writer->paused_readers) return 0;
    bsk_sql_readers_pause(writer->readers);
    writer->paused_readers = true;
    return 1;
}

static void resume_readers(bsk_sql_writer *writer) {
    if (writer->paused_readers) bsk_sql_readers_resume(writer->readers);
    writer->paused_readers = false;
}

/* SQLite reads the files afresh only once every connection has closed. */
static void abandon(bsk_sql_writer *writer) {
    bsk_sql_readers_shut(writer->readers);
    writer->paused_readers = false;
    bsk_sql_close(&writer->sql);
}

/* Sets room aside for the database, and for that many more pages, of which free ones are the first.
 */
static bsk_err reserve(bsk_sql_writer *writer, bsk_sql_size size, uint64_t spare_pages) {
    if (size.free_pages < spare_pages) size.pages += spare_pages - size.free_pages;
    uint64_t bytes = size.pages * BSK_SQL_PAGE_BYTES;
    if (bytes <= writer->reserved_bytes) return BSK_OK;
    bsk_err err = bsk_sql_reserve(bsk_sql_wal_file(&writer->sql), BSK_SQL_WAL_MIN_BYTES);
    if (!spare_pages) err = BSK_OK;
    if (!err) err = bsk_sql_reserve(bsk_sql_database_file(&writer->sql), bytes);
    if (!err && spare_pages) writer->reserved_bytes = bytes;
    return err;
}

static uint64_t wal_bytes(const bsk_sql_writer *writer) {
    return (uint64_t)writer->wal_pages * BSK_SQL_PAGE_BYTES;
}

/* The sync of a file that has grown takes twice as long, so the WAL grows in steps, ahead of the
 * commits. If there is no room for a step, the commit may still fit. */
static void grow_wal(bsk_sql_writer *writer) {
    uint64_t steps = (wal_bytes(writer) + BSK_SQL_BLOCK_BYTES) / WAL_STEP_BYTES + 1;
    if (steps * WAL_STEP_BYTES <= writer->wal_reserved_bytes) return;
    writer->wal_reserved_bytes = steps * WAL_STEP_BYTES;
    bsk_sql_reserve(bsk_sql_wal_file(&writer->sql), writer->wal_reserved_bytes);
}

static bsk_err check_mark(bsk_sql_writer *writer) {
    bsk_sql_mark mark = bsk_sql_read_mark(writer->directory);
    bsk_sql_head tail;
    bsk_err err =
        bsk_sql_get_numbers(&writer->sql, commit_counter_key, &writer->mark.commit_counter, 1);
    if (err) return err;
    /* A later commit, which raised the commit counter, may have deleted the tail record that an old
     * mark names. */
    if (writer->mark.commit_counter > mark.commit_counter) mark.tail_id = 0;
    if (mark.tail_id) err = bsk_sql_get_tail(&writer->sql, mark.tail_id, &tail);
    if (err == BSK_EDAMAGED || writer->mark.commit_counter < mark.commit_counter)
        return bsk_sql_damaged("commits that were confirmed are missing or unreadable");
    writer->mark.tail_id = mark.tail_id;
    return err;
}

bsk_err bsk_sql_writer_open(bsk_sql_writer *writer) {
    bsk_sql *sql = &writer->sql;
    if (sql->db) return BSK_OK;
    bsk_err err = bsk_sql_open(sql, &writer->directory->place);
    if (!err) err = check_mark(writer);
    if (!err) err = bsk_sql_sync_files(sql);
    if (!err) err = bsk_sql_directory_sync(writer->directory);
    if (!err) err = bsk_sql_get_size(sql, &writer->room.size);
    if (!err) err = bsk_sql_pragma(sql, "cache_size", -CACHE_KIB);
    if (!err) err = bsk_sql_pragma(sql, "journal_size_limit", WAL_KEPT_BYTES);
    if (err) {
        bsk_sql_close(sql);
        return err;
    }
    sqlite3_wal_hook(sql->db, on_commit, writer); /* in place of automatic checkpoints */
    sqlite3_busy_handler(sql->db, on_busy, writer);
    writer->wal_pages = 1; /* unknown until a commit */
    writer->checkpoint_at_ns = BSK_NEVER;
    writer->reserved_bytes = writer->wal_reserved_bytes = 0;
    writer->must_raise_counter = writer->needs_maintenance = true;
    if (!bsk_sql_wal_is_empty(sql)) bsk_sql_plan_erasure(writer); /* one may have been cut short */
    bsk_sql_readers_resume(writer->readers);
    return BSK_OK;
}

static bsk_err commit(bsk_sql_writer *writer, uint64_t tail_id, bool *tried) {
    bsk_sql_mark mark = writer->mark;
    bsk_err err = BSK_OK;
    bsk_sql_size size;
    mark.tail_id = tail_id;
    if (!tail_id || writer->must_raise_counter) {
        mark.commit_counter++;
        err = bsk_sql_put_numbers(&writer->sql, commit_counter_key, &mark.commit_counter, 1);
    }
    if (!err) err = bsk_sql_get_size(&writer->sql, &size);
    bool adds_messages = tail_id || writer->puts_messages;
    if (!err) err = reserve(writer, size, adds_messages ? SPARE_PAGES : 0);
    if (err) return err;
    if (adds_messages) grow_wal(writer);
    *tried = true;
    err = bsk_sql_commit_gathered(&writer->sql);
    if (err) return err;
    writer->mark = mark;
    bsk_sql_room_set_size(&writer->room, size);
    writer->must_raise_counter = false;
    bsk_sql_write_mark(writer->directory, mark);
    if (wal_bytes(writer) >= IDLE_CHECKPOINT_BYTES)
        writer->checkpoint_at_ns = bsk_real_ns() + IDLE_MS * BSK_MS_NS;
    return BSK_OK;
}

/* Deals with the result of a transaction or a checkpoint. */
static bsk_err handle_result(bsk_sql_writer *writer, bsk_err err, bool tried_commit) {
    if (err) bsk_sql_cache_clear(&writer->cache);
    bool in_doubt = tried_commit && err && err != BSK_EFULL;
    if (in_doubt || err == BSK_ESYSTEM) {
        bsk_sql_warn(writer, "the store will be opened again");
        abandon(writer);
        return in_doubt ? bsk_fail(BSK_EUNKNOWN, "the commit is in doubt: %s", bsk_detail()) : err;
    }
    bsk_sql_rollback(&writer->sql);
    resume_readers(writer);
    return err;
}

/* A commit of nothing else. */
static bsk_err raise_commit_counter(bsk_sql_writer *writer) {
    bool tried = false;
    bsk_err err = bsk_sql_run(&writer->sql, SQL_BEGIN_WRITE);
    if (!err) err = commit(writer, 0, &tried);
    if (tried && err && err != BSK_EFULL) err = BSK_ESYSTEM; /* no caller's write is in doubt */
    return handle_result(writer, err, false);
}

bsk_err bsk_sql_end(bsk_sql_writer *writer, bsk_err err, uint64_t tail_id) {
    bool tried = false;
    if (!err) err = commit(writer, tail_id, &tried);
    writer->puts_messages = false;
    err = handle_result(writer, err, tried);
    if (err != BSK_EFULL || !tried) return err;
    /* A last page that was cut short may yet match the old bytes behind it: write over them. */
    raise_commit_counter(writer);
    return bsk_sql_disk_full();
}

bsk_err bsk_sql_checkpoint(bsk_sql_writer *writer) {
    bsk_err err = bsk_sql_writer_open(writer);
    if (err || !writer->wal_pages) return err;
    err = raise_commit_counter(writer);
    if (err && (err != BSK_EFULL || !writer->sql.db)) return err;
    int frames, code = sqlite3_wal_checkpoint_v2(writer->sql.db, "main", SQLITE_CHECKPOINT_RESTART,
                                                 &frames, NULL);
    resume_readers(writer);
    err = bsk_sql_check(&writer->sql, code);
    if (!err) err = bsk_sql_scrub_checkpointed(&writer->sql, frames);
    err = handle_result(writer, err, false);
    if (err) return err;
    writer->wal_pages = 0;
    writer->must_raise_counter = true;
    writer->checkpoint_at_ns = BSK_NEVER;
    writer->reserved_bytes = 0;
    /* The checkpoint cut the spare pages off. Failing this, the next append sets them aside. */
    reserve(writer, writer->room.size, SPARE_PAGES);
    return BSK_OK;
}

void bsk_sql_checkpoint_if_idle(bsk_sql_writer *writer) {
    if (writer->checkpoint_at_ns > bsk_real_ns()) return;
    bsk_sql_checkpoint(writer); /* an error comes back to the commit that finds one due */
    writer->checkpoint_at_ns = BSK_NEVER;
}

/* A copy is waited for, but one that has frozen must not let the WAL grow for ever. */
static bool checkpoint_is_due(bsk_sql_writer *writer) {
    uint64_t bytes = wal_bytes(writer);
    if (bytes < CHECKPOINT_BYTES) return false;
    if (!bsk_sql_is_being_copied(writer->directory)) return true;
    return bytes > WAL_COPIED_BYTES + bsk_sql_file_bytes(bsk_sql_database_file(&writer->sql));
}

static bsk_err try_to_migrate(bsk_sql_writer *writer) {
    bsk_err err = bsk_sql_run(&writer->sql, SQL_BEGIN_WRITE);
    if (!err) err = bsk_sql_start_migration(&writer->sql);
    err = bsk_sql_end(writer, err, 0);
    if (err) return err == BSK_EUNKNOWN ? BSK_ESYSTEM : err; /* no caller's write is in doubt */
    writer->sql.format = BSK_SQL_FORMAT;
    bsk_sql_plan_erasure(writer);
    return BSK_OK;
}

bsk_err bsk_sql_migrate(bsk_sql_writer *writer) {
    if (writer->sql.format == BSK_SQL_FORMAT || writer->keeps_format) return BSK_OK;
    bsk_err err = try_to_migrate(writer);
    if (err != BSK_EFULL || !writer->sql.db) return err;
    err = bsk_sql_checkpoint(writer);
    return err ? err : try_to_migrate(writer);
}

bsk_err bsk_sql_begin(bsk_sql_writer *writer) {
    bsk_err err = bsk_sql_writer_open(writer);
    if (!err) err = bsk_sql_migrate(writer);
    if (err) return err;
    if (checkpoint_is_due(writer)) err = bsk_sql_checkpoint(writer);
    /* If the room set aside was lost, appends are refused, and a trim may be what mends it. */
    if (err && (err != BSK_EFULL || !writer->sql.db)) return err;
    err = bsk_sql_run(&writer->sql, SQL_BEGIN_WRITE);
    return err ? handle_result(writer, err, false) : BSK_OK;
}

bsk_err bsk_sql_shrink(bsk_sql_writer *writer) {
    bsk_err err = bsk_sql_checkpoint(writer);
    if (!err) err = bsk_sql_pragma(&writer->sql, "journal_size_limit", BSK_SQL_WAL_MIN_BYTES);
    if (err) return err;
    err = raise_commit_counter(writer); /* the limit is applied by a WAL's first commit */
    writer->wal_reserved_bytes = 0;
    if (writer->sql.db) bsk_sql_pragma(&writer->sql, "journal_size_limit", WAL_KEPT_BYTES);
    return err;
}

bsk_err bsk_sql_wipe_wal(bsk_sql_writer *writer) {
    bsk_err err = bsk_sql_checkpoint(writer);
    if (err) return err;
    /* A read that began during the checkpoint may lock the old WAL only after it, and SQLite would
     * then go on with that WAL in silence. Reads that begin from now on do not use it. */
    bsk_sql_readers_pause(writer->readers);
    bsk_sql_readers_resume(writer->readers);
    err = raise_commit_counter(writer); /* begins a new WAL, after which the old frames are dead */
    return err ? err
               : handle_result(writer, bsk_sql_scrub_wal(&writer->sql, writer->wal_pages), false);
}

void bsk_sql_writer_close(bsk_sql_writer *writer) {
    if (!writer->sql.db) return;
    /* A WAL that is not retired tells the next opening to erase. */
    bool erased = !writer->erase_at_ns && !writer->erasure;
    if (bsk_sql_checkpoint(writer))
        bsk_sql_warn(writer, "the store's last commits stay in its WAL");
    else if (erased) bsk_sql_retire_wal(&writer->sql);
    abandon(writer);
}
