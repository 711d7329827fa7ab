#include "store/sqlite/engine.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/options.h"
#include "store/sqlite/commit.h"
#include "store/sqlite/maintenance.h"
#include "store/sqlite/reads.h"

/* It keeps the WAL's index in memory: no third file, which a full disk could refuse, and no system
 * call for a lock. Other processes are shut out. */
#define DEFAULT_VFS "unix-excl"

enum { RETRY_SECONDS = 1, CLOSING_SECONDS = 5 };

static void take_turn(bsk_sql_engine *engine) {
    pthread_mutex_lock(&engine->lock);
    uint64_t ticket = engine->next_ticket++;
    while (engine->serving != ticket) pthread_cond_wait(&engine->turn_ended, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
}

static void end_turn(bsk_sql_engine *engine) {
    int64_t due_ns = BSK_MAX(bsk_sql_maintenance_due_ns(&engine->writer), engine->retry_at_ns);
    bsk_background_schedule(&engine->garbage_collector, due_ns);
    pthread_mutex_lock(&engine->lock);
    engine->room = engine->writer.room;
    engine->serving++;
    pthread_cond_broadcast(&engine->turn_ended);
    pthread_mutex_unlock(&engine->lock);
}

static void collect_garbage(void *user) {
    bsk_sql_engine *engine = user;
    take_turn(engine);
    /* Maintenance ends in a checkpoint, which would spoil a copy that is being made. */
    bool put_off = bsk_sql_is_being_copied(&engine->directory);
    bsk_err err = put_off ? BSK_OK : bsk_sql_maintain(&engine->writer);
    if (err && !engine->retry_at_ns)
        bsk_sql_warn(&engine->writer, "cannot erase removed data and give its space back yet");
    engine->retry_at_ns = err || put_off ? bsk_real_ns() + RETRY_SECONDS * BSK_SECOND_NS : 0;
    end_turn(engine);
}

static bsk_err start_garbage_collector(bsk_sql_engine *engine) {
    bsk_sql_plan_maintenance(
        &engine->writer); /* the first step meets any error again, and logs it */
    engine->room = engine->writer.room;
    return bsk_background_start(&engine->garbage_collector, "bsk-gc", collect_garbage, engine,
                                bsk_sql_maintenance_due_ns(&engine->writer));
}

bsk_err bsk_sql_start_reading(bsk_sql_engine *engine, bsk_sql **out) {
    bsk_err err;
    while ((err = bsk_sql_borrow(&engine->readers, out)) == BSK_ECLOSED) {
        take_turn(engine);
        err = bsk_sql_writer_open(&engine->writer);
        end_turn(engine);
        if (err) break;
    }
    return err;
}

static void commit(bsk_store *self, bsk_write *const *writes, size_t count) {
    bsk_sql_engine *engine = BSK_CONTAINER(self, bsk_sql_engine, store);
    take_turn(engine);
    bsk_sql_commit(&engine->writer, writes, count);
    end_turn(engine);
}

static bsk_err get_usage(bsk_store *self, bsk_store_usage *out) {
    bsk_sql_engine *engine = BSK_CONTAINER(self, bsk_sql_engine, store);
    pthread_mutex_lock(&engine->lock);
    bsk_sql_room room = engine->room;
    pthread_mutex_unlock(&engine->lock);
    *out = bsk_sql_room_usage(room);
    return BSK_OK;
}

static void close_store(bsk_store *self) {
    bsk_sql_engine *engine = BSK_CONTAINER(self, bsk_sql_engine, store);
    bool was_maintained = engine->garbage_collector.step;
    bsk_background_stop(&engine->garbage_collector);
    if (was_maintained && engine->writer.sql.db &&
        bsk_sql_finish_erasing(&engine->writer, bsk_real_ns() + CLOSING_SECONDS * BSK_SECOND_NS))
        bsk_sql_warn(&engine->writer, "removed data stays in the files until they are next opened");
    bsk_sql_writer_close(&engine->writer);
    bsk_sql_readers_destroy(&engine->readers);
    bsk_sql_directory_close(&engine->directory);
    pthread_cond_destroy(&engine->turn_ended);
    pthread_mutex_destroy(&engine->lock);
    bsk_allocator mem = engine->mem;
    bsk_free(&mem, engine);
}

static void init(bsk_sql_engine *engine, const bsk_sqlite_options *options) {
    *engine = (bsk_sql_engine){
        .store = {sizeof engine->store, commit, bsk_sql_read_extent, bsk_sql_read_log,
                  bsk_sql_read_seek, bsk_sql_read_table, close_store,
                  .next_name = bsk_sql_read_name, .usage = get_usage, .get = bsk_sql_read_rows},
        .mem = options->allocator,
        .writer = {.directory = &engine->directory,
                   .readers = &engine->readers,
                   .room = {options->max_bytes, .min_free_bytes = options->min_free_bytes},
                   .logger = options->logger},
    };
    bsk_default_logger(&engine->writer.logger);
    bsk_sql_readers_init(&engine->readers, &engine->directory.place);
    pthread_cond_init(&engine->turn_ended, NULL);
    pthread_mutex_init(&engine->lock, NULL);
}

bsk_err bsk_sql_check_pages(bsk_sql_engine *engine, void (*damage)(void *user, const char *line),
                            void *user) {
    bsk_sql *sql;
    bsk_err err = bsk_sql_start_reading(engine, &sql);
    if (err) return err;
    err = bsk_sql_check_integrity(sql, damage, user);
    bsk_sql_give_back(&engine->readers, sql);
    return err;
}

bsk_err bsk_sql_erase_removed(bsk_sql_engine *engine) {
    bsk_background_stop(&engine->garbage_collector);
    take_turn(engine);
    bsk_err err = bsk_sql_erase_everything_removed(&engine->writer);
    end_turn(engine);
    return err == BSK_EDAMAGED ? BSK_OK : err;
}

bsk_err bsk_sql_empty_wal(bsk_sql_engine *engine) {
    bsk_background_stop(&engine->garbage_collector);
    take_turn(engine);
    bsk_err err = bsk_sql_checkpoint(&engine->writer);
    end_turn(engine);
    return err;
}

static bsk_err put_to_use(bsk_sql_engine *engine) {
    bsk_err err = bsk_sql_migrate(&engine->writer);
    /* A store that is full or damaged can still be read, and each write tries the migration again.
     */
    if (err && err != BSK_EFULL && err != BSK_EDAMAGED) return err;
    if (bsk_sql_make_private(engine->directory.fd))
        bsk_sql_warn(&engine->writer, "other users may be able to read the store");
    return start_garbage_collector(engine);
}

bsk_err bsk_sql_open_engine(const char *directory, const bsk_sqlite_options *options,
                            bsk_sql_purpose purpose, bsk_store **out) {
    *out = NULL;
    const char *vfs_name = options->vfs ? options->vfs : DEFAULT_VFS;
    sqlite3_vfs *vfs = sqlite3_vfs_find(vfs_name);
    if (!vfs) return bsk_fail(BSK_EINVAL, "SQLite has no VFS named %s", vfs_name);
    bsk_sql_engine *engine = bsk_alloc(&options->allocator, sizeof *engine);
    if (!engine) return bsk_no_memory();
    init(engine, options);
    bsk_err err = bsk_sql_directory_open(&engine->directory, directory, vfs->zName, &engine->mem);
    engine->writer.room.directory_fd = engine->directory.fd;
    engine->writer.keeps_format = purpose == BSK_SQL_INSPECT;
    if (!err) err = bsk_sql_writer_open(&engine->writer);
    engine->room = engine->writer.room;
    if (!err && purpose == BSK_SQL_USE) err = put_to_use(engine);
    if (err) close_store(&engine->store);
    else *out = &engine->store;
    return err;
}

bsk_err bsk_sqlite_open(const char *directory, const bsk_sqlite_options *options, bsk_store **out) {
    *out = NULL;
    bsk_sqlite_options chosen;
    bsk_err err = BSK_READ_OPTIONS(&chosen, options);
    if (err) return err;
    if (!directory || !*directory) return bsk_fail(BSK_EINVAL, "a store needs a directory");
    err = bsk_sql_open_engine(directory, &chosen, BSK_SQL_USE, out);
    return err ? bsk_wrap(err, "%s", directory) : BSK_OK;
}
