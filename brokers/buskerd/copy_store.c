#include "copy_store.h"

#include "libpq_loader.h"
#include "program/program.h"
#include "program/report.h"

#include <busker/copy.h>
#include <busker/sqlite.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct { const char *from, *to, *schema; } given;

static const option copy_options[] = {
    {"from", "DIR", "the --data of a broker that has stopped", .text = &given.from},
    {"to", "URL", "postgresql://USER@HOST/DATABASE", .text = &given.to},
    {"schema", "NAME", "the store's place in that database, which must be\nempty (default busker)",
     .text = &given.schema},
    {0},
};

static const option_group groups[] = {
    {"Options", copy_options},
    {"Other options", program_options},
    {0},
};

static bsk_err print_help(void) {
    puts("Usage: buskerd copy-store --from DIR --to URL\n\n"
         "Copies every message, offset and view into PostgreSQL, for `buskerd --store`.\n"
         "DIR keeps its data. No broker will serve a copy that was interrupted.");
    options_print(groups);
    puts("\nExample:\n"
         "  buskerd copy-store --from ./busker-data --to postgresql://busker@db/shop");
    return program_flush();
}

typedef struct {
    char text[160];
} summary;

static void show_progress(void *user, const bsk_copy_counts *so_far) {
    summary *line = user;
    snprintf(
        line->text, sizeof line->text,
        "copied %.1f MiB: logs %" PRIu64 ", entries %" PRIu64 ", tables %" PRIu64 ", rows %" PRIu64,
        (double)so_far->bytes / MIB, so_far->logs, so_far->entries, so_far->tables, so_far->rows);
    if (isatty(STDERR_FILENO)) report_progress(line->text);
}

/* Opening would make an empty store, and a mistyped name would then be copied with success. */
static bsk_err check_source(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/store.db", given.from);
    return access(path, F_OK) == 0 ? BSK_OK : fail_errno("no store in %s", given.from);
}

static bsk_err copy(void) {
    static bsk_log_level level = BSK_LOG_INFO;
    bsk_logger logger = report_logger(&level);
    bsk_store *from = NULL, *to = NULL;
    summary line = {""};
    bsk_err err = check_source();
    if (!err)
        err = bsk_sqlite_open(given.from, BSK_OPTIONS(bsk_sqlite_options, .logger = logger), &from);
    if (!err)
        err = open_postgres(
            given.to, BSK_OPTIONS(bsk_postgres_options, .schema = given.schema, .logger = logger),
            &to);
    if (!err)
        err = bsk_store_copy(
            from, to, BSK_OPTIONS(bsk_copy_options, .progress = show_progress, .user = &line));
    if (!err) say("%s", line.text);
    bsk_store_close(to);
    bsk_store_close(from);
    return err;
}

bsk_err copy_store(int argc, char **argv) {
    text_list operands = {0};
    bsk_err err = options_parse(argc, argv, groups, OPTIONS_ANYWHERE, &operands);
    free(operands.items);
    if (err) return err;
    if (program.help) return print_help();
    if (program.version) return program_print_version();
    if (operands.count || !given.from || !*given.from || strstr(given.from, "://") || !given.to)
        return bsk_fail(BSK_EINVAL, "copy-store takes --from DIR and --to URL; see --help");
    return copy();
}
