#include "store_commands.h"

#include "program/program.h"
#include "program/report.h"

#include <busker/postgres.h>
#include <busker/sqlite.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static struct {
    const char *data, *store, *schema;
    bool accept_damage;
} given;

static bsk_copy_counts counts;

typedef struct {
    char text[160];
} summary;

static summary summarise(const char *verb) {
    summary line;
    snprintf(
        line.text, sizeof line.text,
        "%s %.1f MiB: logs %" PRIu64 ", entries %" PRIu64 ", tables %" PRIu64 ", rows %" PRIu64,
        verb, (double)counts.bytes / MIB, counts.logs, counts.entries, counts.tables, counts.rows);
    return line;
}

static int conclude(bsk_err err, const char *verb) {
    if (!err) say("%s", summarise(verb).text);
    return exit_status(err);
}

static int misuse(const char *rule) {
    return exit_status(bsk_fail(BSK_EINVAL, "%s; see --help", rule));
}

static bsk_logger logger(void) {
    static bsk_log_level level = BSK_LOG_INFO;
    return report_logger(&level);
}

static bsk_err open_database(bsk_store **out) {
    return bsk_postgres_open(
        given.store, BSK_OPTIONS(bsk_postgres_options, .schema = given.schema, .logger = logger()),
        out);
}

static void show_damage(void *user, const char *line) {
    (void)user;
    complain("%s", line);
}

static const bsk_backup_options *backup_options(void) {
    static bsk_backup_options options = {
        .size = sizeof options, .damage = show_damage, .sound = &counts};
    options.accept_damage = given.accept_damage;
    return &options;
}

static bool has_directory(void) {
    return given.data && *given.data && !strstr(given.data, "://");
}

static int run_backup(char **operands) {
    if (!has_directory()) return misuse("backup takes --data DIR; for PostgreSQL, use pg_dump");
    return conclude(bsk_sqlite_backup(given.data, operands[0], backup_options()), "backed up");
}

static bsk_err check_database(bool restored) {
    bsk_store *store;
    bsk_err err = open_database(&store);
    if (!err)
        err = bsk_store_verify(
            store, BSK_OPTIONS(bsk_verify_options, .damage = show_damage, .sound = &counts));
    if (err == BSK_EDAMAGED && store && given.accept_damage) err = BSK_OK;
    if (!err && restored) err = bsk_store_mark_restored(store, NULL);
    bsk_store_close(store);
    return err;
}

static int run_restore(char **operands) {
    const char *file = operands ? operands[0] : NULL;
    if (given.store && !given.data && !file) return conclude(check_database(true), "restored");
    if (given.store || given.schema || !has_directory() || !file)
        return misuse("restore takes --data DIR and FILE, or else --store URL");
    return conclude(bsk_sqlite_restore(given.data, file, backup_options()), "restored");
}

static int run_verify(char **operands) {
    const char *file = operands ? operands[0] : NULL;
    if (!!file + !!given.data + !!given.store != 1 || (given.data && !has_directory()) ||
        (file && strstr(file, "://")) || (given.schema && !given.store))
        return misuse("verify takes one of --data DIR, --store URL and FILE");
    return conclude(given.store ? check_database(false)
                                : bsk_sqlite_verify(file ? file : given.data, backup_options()),
                    "verified");
}

static void show_progress(void *user, const bsk_copy_counts *so_far) {
    (void)user;
    counts = *so_far;
    if (isatty(STDERR_FILENO)) report_progress(summarise("copied").text);
}

/* Opening would make an empty store, and a mistyped name would then be copied with success. */
static bsk_err check_source(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/store.db", given.data);
    return access(path, F_OK) == 0 ? BSK_OK : fail_errno("no store in %s", given.data);
}

static int run_copy(char **operands) {
    if (operands || !has_directory() || !given.store)
        return misuse("copy-store takes --from DIR and --to URL");
    bsk_store *from = NULL, *to = NULL;
    bsk_err err = check_source();
    if (!err)
        err =
            bsk_sqlite_open(given.data, BSK_OPTIONS(bsk_sqlite_options, .logger = logger()), &from);
    if (!err) err = open_database(&to);
    if (!err)
        err = bsk_store_copy(from, to, BSK_OPTIONS(bsk_copy_options, .progress = show_progress));
    int status = conclude(err, "copied");
    bsk_store_close(to);
    bsk_store_close(from);
    return status;
}

#define SCHEMA_OPTION                                                            \
    {                                                                            \
        "schema", "NAME", "the store's place in that database (default busker)", \
            .text = &given.schema                                                \
    }

static const option damage_options[] = {
    {"accept-damage", NULL, "go on though the store is damaged, and keep the\ndamage as it is",
     .flag = &given.accept_damage},
    {0},
};

static const option backup_flags[] = {
    {"data", "DIR", "the broker's --data", .text = &given.data},
    {0},
};

const command backup_command = {
    .name = "backup",
    .summary = "copy a store into one file, beside a running broker",
    .usage = "--data DIR FILE",
    .about = "Writes the store as it is at one moment, with everything acked before now, and\n"
             "checks the copy. The broker may be running. FILE must be new, and appears only\n"
             "once it is whole.",
    .examples = "  $PROGRAM backup --data /var/lib/busker /backups/busker-$(date +%F).db",
    .options = backup_flags,
    .shared_options = damage_options,
    .needs = {"FILE"},
    .max_operands = 1,
    .run = run_backup,
};

static const option restore_flags[] = {
    {"data", "DIR", "where to make the store", .text = &given.data},
    {"store", "URL", "a database that PostgreSQL's own tools have restored", .text = &given.store},
    SCHEMA_OPTION,
    {0},
};

const command restore_command = {
    .name = "restore",
    .summary = "make a new store from a backup",
    .usage = "--data DIR FILE | --store URL",
    .about = "Checks the backup and makes a store of it; one that is there is never\n"
             "overwritten. Consumers that had read beyond the backup are told of a gap. With\n"
             "--store it prepares a restored database in the same way, before any broker\n"
             "starts on it.",
    .examples = "  $PROGRAM restore --data /var/lib/busker /backups/busker-2026-03-01.db\n"
                "  $PROGRAM restore --store postgresql://busker@db/shop",
    .options = restore_flags,
    .shared_options = damage_options,
    .max_operands = 1,
    .run = run_restore,
};

static const option verify_flags[] = {
    {"data", "DIR", "a broker's --data", .text = &given.data},
    {"store", "URL", "or its --store, while no broker is running", .text = &given.store},
    SCHEMA_OPTION,
    {0},
};

const command verify_command = {
    .name = "verify",
    .summary = "look for damage in a store or a backup",
    .usage = "--data DIR | --store URL | FILE",
    .about = "Reads every message and row, and names each damaged place; then it exits 1.\n"
             "A backup, or the store of a running broker, is first copied to $TMPDIR, or else\n"
             "/var/tmp.",
    .examples = "  $PROGRAM verify --data /var/lib/busker\n"
                "  $PROGRAM verify /backups/busker-2026-03-01.db",
    .options = verify_flags,
    .max_operands = 1,
    .run = run_verify,
};

static const option copy_flags[] = {
    {"from", "DIR", "the --data of a broker that has stopped", .text = &given.data},
    {"to", "URL", "postgresql://USER@HOST/DATABASE, with no store yet", .text = &given.store},
    SCHEMA_OPTION,
    {0},
};

const command copy_store_command = {
    .name = "copy-store",
    .summary = "move a store from its directory to PostgreSQL",
    .usage = "--from DIR --to URL",
    .about = "Copies every message, offset and view into PostgreSQL, for `$PROGRAM --store`.\n"
             "DIR keeps its data. No broker will serve a copy that was interrupted.",
    .examples = "  $PROGRAM copy-store --from ./busker-data --to postgresql://busker@db/shop",
    .options = copy_flags,
    .max_operands = SIZE_MAX, /* refused unquoted, since a stray URL may hold a password */
    .run = run_copy,
};
