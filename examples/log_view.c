/* Adds the lines on standard input to a stream, and prints a view that counts what they say after
 * their timestamps. The stream and the counts last from one run to the next.
 *
 *     log_view log-data < /var/log/dpkg.log
 *
 * prints the same as
 *
 *     cut -b 21-1044 /var/log/dpkg.log | LC_ALL=C sort | uniq -c */
#include <busker/busker.h>
#include <busker/sqlite.h>
#include <stdio.h>
#include <stdlib.h>

#define LOG "stream:log"

enum { TIMESTAMP = sizeof "2024-01-31 23:59:59", LONGEST_KEY = 1024, TIMEOUT_MS = 60000 };

static bsk_bytes what_it_says(const bsk_event *line, char scratch[static 1024]) {
    (void)scratch;
    if (line->payload.size <= TIMESTAMP) return bsk_text("");
    size_t size = line->payload.size - TIMESTAMP;
    return (bsk_bytes){(const char *)line->payload.data + TIMESTAMP,
                       size < LONGEST_KEY ? size : LONGEST_KEY};
}

static const bsk_view counts = {
    sizeof counts,       .name = "counts",  .intake = BSK_OPTIONS(bsk_intake, .stream = LOG),
    .key = what_it_says, .fold = BSK_COUNT,
};

static const bsk_schema logs = {sizeof logs, .name = "logs", .views = BSK_LIST(bsk_view, &counts)};

static bsk_err store_lines(bsk_bus *bus) {
    bsk_producer *log;
    bsk_producer_stats stats = {.size = sizeof stats};
    bsk_producer_options options = {sizeof options, .counts_only = true};
    bsk_err err = bsk_producer_open(bus, LOG, &options, TIMEOUT_MS, &log);
    char *line = NULL;
    size_t capacity;
    for (ssize_t size; !err && (size = getline(&line, &capacity, stdin)) > 0;) {
        if (line[size - 1] == '\n') size--;
        err = bsk_publish(log, (bsk_bytes){line, (size_t)size}, NULL, TIMEOUT_MS);
    }
    free(line);
    if (!err) err = bsk_producer_flush(log, TIMEOUT_MS);
    if (!err) err = bsk_producer_get_stats(log, TIMEOUT_MS, &stats);
    if (!err && (ferror(stdin) || stats.acked < stats.published))
        err = bsk_fail(BSK_EFAILED, "not every line was stored");
    bsk_producer_close(log);
    return err;
}

static void print_row(const bsk_view_row *row) {
    printf("%7jd ", (intmax_t)row->number);
    if (row->key.size) fwrite(row->key.data, 1, row->key.size, stdout);
    putchar('\n');
}

/* The view follows the stream at its own pace, so each read waits for it to reach `end`. */
static bsk_err print_counts(bsk_app *app, uint64_t end) {
    bsk_query query = {sizeof query, .after = &(bsk_position){.offset = end}};
    bsk_view_rows *page = NULL;
    bsk_err err;
    do {
        bsk_view_rows *previous = page; /* query.from points into it */
        err = bsk_read_view(app, "counts", &query, TIMEOUT_MS, &page);
        bsk_release(previous);
        if (err) return err;
        for (size_t i = 0; i < page->count; i++) print_row(&page->rows[i]);
        query.from = page->next;
    } while (query.from.size);
    bsk_release(page);
    return BSK_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: log_view DATA_FOLDER < LOG\n", stderr);
        return 2;
    }
    bsk_store *store;
    bsk_runtime *rt = NULL;
    bsk_bus *bus = NULL;
    bsk_app *app = NULL;
    bsk_stream_info log = {.size = sizeof log};
    bsk_err err = bsk_sqlite_open(argv[1], NULL, &store);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err) err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .store = store), &bus);
    if (!err) err = bsk_app_open(bus, &logs, &app);
    if (!err) err = store_lines(bus);
    if (!err) err = bsk_stream_get_info(bus, LOG, TIMEOUT_MS, &log);
    if (!err) err = print_counts(app, log.end);

    if (err) fprintf(stderr, "log_view: %s\n", bsk_detail());
    bsk_app_close(app);
    bsk_bus_close(bus);
    bsk_shutdown(rt, TIMEOUT_MS);
    bsk_store_close(store);
    return err != BSK_OK;
}
