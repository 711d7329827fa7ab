#include "store/sqlite/engine.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/options.h"
#include "store/sqlite/commit.h"
#include "store/sqlite/maintenance.h"
#include "store/sqlite/reads.h"
#include <signal.h>
#include <time.h>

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
    pthread_mutex_lock(&engine->lock);
    int64_t due_ns = bsk_sql_chores_due_ns(&engine->writer);
    if (due_ns < engine->chores_due_ns) pthread_cond_signal(&engine->collector_wanted);
    engine->chores_due_ns = due_ns;
    engine->room = engine->writer.room;
    engine->serving++;
    pthread_cond_broadcast(&engine->turn_ended);
    pthread_mutex_unlock(&engine->lock);
}

/* False once the store is closing. */
static bool await_chores(bsk_sql_engine *engine, bool after_failure) {
    int64_t earliest_ns = after_failure ? bsk_real_ns() + RETRY_SECONDS * BSK_SECOND_NS : 0;
    pthread_mutex_lock(&engine->lock);
    while (!engine->closing) {
        int64_t due_ns = BSK_MAX(engine->chores_due_ns, earliest_ns);
        if (due_ns <= bsk_real_ns()) break;
        struct timespec due = {due_ns / BSK_SECOND_NS, due_ns % BSK_SECOND_NS};
        if (due_ns == BSK_NEVER) pthread_cond_wait(&engine->collector_wanted, &engine->lock);
        else pthread_cond_timedwait(&engine->collector_wanted, &engine->lock, &due);
    }
    bool open = !engine->closing;
    pthread_mutex_unlock(&engine->lock);
    return open;
}

static void *do_chores(void *user) {
    bsk_sql_engine *engine = user;
    for (bool failing = false; await_chores(engine, failing);) {
        take_turn(engine);
        bool put_off = bsk_sql_is_being_copied(&engine->directory); /* chores end in a checkpoint */
        bsk_err err = put_off ? BSK_OK : bsk_sql_tidy(&engine->writer);
        if (err && !failing)
            bsk_sql_warn(&engine->writer, "cannot erase removed data and give its space back yet");
        failing = err || put_off;
        end_turn(engine);
    }
    return NULL;
}

static bsk_err start_collector(bsk_sql_engine *engine) {
    bsk_sql_look_for_chores(
        &engine->writer); /* after an error the garbage collector looks, and reports */
    engine->chores_due_ns = bsk_sql_chores_due_ns(&engine->writer);
    engine->room = engine->writer.room;
    sigset_t all, before; /* the host's signals are for its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    engine->has_collector = pthread_create(&engine->collector, NULL, do_chores, engine) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return engine->has_collector ? BSK_OK : bsk_fail(BSK_ESYSTEM, "cannot start a thread");
}

static void stop_collector(bsk_sql_engine *engine) {
    if (!engine->has_collector) return;
    pthread_mutex_lock(&engine->lock);
    engine->closing = true;
    pthread_cond_signal(&engine->collector_wanted);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->collector, NULL);
    engine->has_collector = false;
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
    bool did_chores = engine->has_collector;
    stop_collector(engine);
    if (did_chores && engine->writer.sql.db &&
        bsk_sql_finish_erasing(&engine->writer, bsk_real_ns() + CLOSING_SECONDS * BSK_SECOND_NS))
        bsk_sql_warn(&engine->writer, "removed data stays in the files until they are next opened");
    bsk_sql_writer_close(&engine->writer);
    bsk_sql_readers_destroy(&engine->readers);
    bsk_sql_directory_close(&engine->directory);
    pthread_cond_destroy(&engine->collector_wanted);
    pthread_cond_destroy(&engine->turn_ended);
    pthread_mutex_destroy(&engine->lock);
    bsk_allocator mem = engine->mem;
    bsk_sql_resize(&mem, engine, 0);
}

static void init(bsk_sql_engine *engine, const bsk_sqlite_options *options) {
    *engine = (bsk_sql_engine){
        .store = {sizeof engine->store, commit, bsk_sql_read_extent, bsk_sql_read_log,
                  bsk_sql_read_seek, bsk_sql_read_table, close_store,
                  .next_name = bsk_sql_read_name, .usage = get_usage},
        .mem = options->allocator,
        .writer = {.directory = &engine->directory,
                   .readers = &engine->readers,
                   .room = {options->max_bytes, .min_free_bytes = options->min_free_bytes},
                   .logger = options->logger},
    };
    bsk_default_logger(&engine->writer.logger);
    bsk_sql_readers_init(&engine->readers, &engine->directory.place);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&engine->collector_wanted, &monotonic);
    pthread_condattr_destroy(&monotonic);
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
    stop_collector(engine);
    take_turn(engine);
    bsk_err err = bsk_sql_erase_everything_removed(&engine->writer);
    end_turn(engine);
    return err == BSK_EDAMAGED ? BSK_OK : err;
}

bsk_err bsk_sql_empty_wal(bsk_sql_engine *engine) {
    stop_collector(engine);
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
    return start_collector(engine);
}

bsk_err bsk_sql_open_engine(const char *directory, const bsk_sqlite_options *options,
                            bsk_sql_purpose purpose, bsk_store **out) {
    *out = NULL;
    const char *vfs_name = options->vfs ? options->vfs : DEFAULT_VFS;
    sqlite3_vfs *vfs = sqlite3_vfs_find(vfs_name);
    if (!vfs) return bsk_fail(BSK_EINVAL, "SQLite has no VFS named %s", vfs_name);
    bsk_sql_engine *engine = bsk_sql_resize(&options->allocator, NULL, sizeof *engine);
    if (!engine) return bsk_fail(BSK_ENOMEM, "out of memory");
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
