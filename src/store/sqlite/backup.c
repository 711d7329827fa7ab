/* Backup, restore and verification. Each opens a copy as a store, so SQLite recovers it and the
 * mark is checked just as after a crash. */
#include "base/options.h"
#include "store/sqlite/engine.h"
#include "store/sqlite/snapshot.h"
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static bsk_err open_at(const char *directory, const bsk_backup_options *options,
                       bsk_sql_purpose purpose, bsk_store **out) {
    return bsk_sql_open_engine(
        directory,
        BSK_OPTIONS(bsk_sqlite_options, .vfs = options->vfs, .allocator = options->allocator),
        purpose, out);
}

static bsk_err begin(bsk_backup_options *chosen, const bsk_backup_options *options,
                     const char *path, const char *other_path) {
    bsk_err err = BSK_READ_OPTIONS(chosen, options);
    if (!err && (!path || !*path || !other_path || !*other_path))
        err = bsk_fail(BSK_EINVAL, "a path is empty");
    return err;
}

/* Opening would make an empty store under a mistyped name. */
static bsk_err find_store(const char *directory) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" BSK_SQL_DATABASE, directory);
    if (access(path, F_OK) == 0) return BSK_OK;
    if (errno == ENOENT || errno == ENOTDIR) return bsk_fail(BSK_ENOTFOUND, "it holds no store");
    return bsk_sql_failed_to("look for a store");
}

typedef struct {
    const bsk_backup_options *options;
    uint64_t places;
} damage_count;

static void report_damage(void *user, const char *line) {
    damage_count *found = user;
    found->places++;
    if (found->options->damage) found->options->damage(found->options->user, line);
}

static bsk_err verify(bsk_store *store, const bsk_backup_options *options) {
    damage_count found = {options, 0};
    bsk_err err =
        bsk_sql_check_pages(BSK_CONTAINER(store, bsk_sql_engine, store), report_damage, &found);
    if (!err)
        err = bsk_store_verify(store, BSK_OPTIONS(bsk_verify_options, .damage = report_damage,
                                                  .user = &found, .sound = options->sound,
                                                  .allocator = options->allocator));
    if (!found.places || (err && err != BSK_EDAMAGED)) return err;
    return bsk_fail(BSK_EDAMAGED, "it is damaged in %ju place%s", (uintmax_t)found.places,
                    found.places == 1 ? "" : "s");
}

/* Erases what was removed, checks the copy, and leaves it all in the database. A backup keeps its
 * store's format, so that the version which wrote the store can restore it. */
static bsk_err finish_copy(const bsk_sql_scratch *copy, const bsk_backup_options *options,
                           bool restoring) {
    bsk_store *store;
    bsk_err err = open_at(copy->path, options, restoring ? BSK_SQL_USE : BSK_SQL_INSPECT, &store);
    if (err) return err;
    err = bsk_sql_erase_removed(BSK_CONTAINER(store, bsk_sql_engine, store));
    if (!err) err = verify(store, options);
    if (err == BSK_EDAMAGED && options->accept_damage) err = BSK_OK;
    if (!err && restoring)
        err = bsk_store_mark_restored(
            store, BSK_OPTIONS(bsk_restored_options, .allocator = options->allocator));
    if (!err) err = bsk_sql_empty_wal(BSK_CONTAINER(store, bsk_sql_engine, store));
    bsk_store_close(store);
    return err;
}

static bsk_err check_absent(const char *file) {
    struct stat status;
    return lstat(file, &status) == 0 ? bsk_fail(BSK_EEXISTS, "%s exists already", file) : BSK_OK;
}

bsk_err bsk_sqlite_backup(const char *directory, const char *file,
                          const bsk_backup_options *options) {
    bsk_backup_options chosen;
    bsk_err err = begin(&chosen, options, directory, file);
    if (err) return err;
    bsk_sql_scratch copy = BSK_SQL_NO_SCRATCH;
    err = find_store(directory);
    if (!err) err = check_absent(file);
    if (!err) err = bsk_sql_scratch_open(&copy, file, ".partial");
    if (!err) err = bsk_sql_snapshot(directory, chosen.vfs, &copy);
    if (!err) err = finish_copy(&copy, &chosen, false);
    if (!err) err = check_absent(file);
    if (!err) err = bsk_sql_scratch_deliver(&copy, file);
    bsk_sql_scratch_close(&copy);
    return err ? bsk_wrap(err, "cannot back up %s", directory) : BSK_OK;
}

static bsk_err restore_into(const char *directory, const char *file,
                            const bsk_backup_options *options) {
    char database[PATH_MAX];
    snprintf(database, sizeof database, "%s/" BSK_SQL_DATABASE, directory);
    bsk_sql_scratch copy;
    bsk_err err = bsk_sql_scratch_open(&copy, directory, "/" BSK_SQL_RESTORING);
    if (!err) err = bsk_sql_copy_backup(file, &copy);
    if (!err) err = finish_copy(&copy, options, true);
    if (!err) err = bsk_sql_scratch_deliver(&copy, database);
    bsk_sql_scratch_close(&copy);
    return err;
}

bsk_err bsk_sqlite_restore(const char *directory, const char *file,
                           const bsk_backup_options *options) {
    bsk_backup_options chosen;
    bsk_err err = begin(&chosen, options, directory, file);
    if (err) return err;
    int lock = -1;
    err = access(file, R_OK) == 0 ? BSK_OK : bsk_sql_failed_to("read it");
    if (!err && (err = bsk_sql_lock_vacant(directory, &lock))) bsk_wrap(err, "%s", directory);
    if (!err) err = restore_into(directory, file, &chosen);
    if (!err) bsk_sql_make_private(lock); /* opening it warns if this cannot be done */
    if (lock >= 0) close(lock);
    return err ? bsk_wrap(err, "cannot restore %s", file) : BSK_OK;
}

bsk_err bsk_sqlite_verify(const char *path, const bsk_backup_options *options) {
    bsk_backup_options chosen;
    bsk_err err = begin(&chosen, options, path, path);
    if (err) return err;
    struct stat status;
    bool is_backup = stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
    bsk_sql_scratch copy = BSK_SQL_NO_SCRATCH;
    bsk_store *store = NULL;
    if (!is_backup) err = find_store(path);
    if (!is_backup && !err) err = open_at(path, &chosen, BSK_SQL_INSPECT, &store);
    if (is_backup || err == BSK_EEXISTS) {
        err = bsk_sql_scratch_open_temporary(&copy);
        if (!err)
            err = is_backup ? bsk_sql_copy_backup(path, &copy)
                            : bsk_sql_snapshot(path, chosen.vfs, &copy);
        if (!err) err = open_at(copy.path, &chosen, BSK_SQL_INSPECT, &store);
    }
    if (!err) err = verify(store, &chosen);
    bsk_store_close(store);
    bsk_sql_scratch_close(&copy);
    return err ? bsk_wrap(err, "%s", path) : BSK_OK;
}
