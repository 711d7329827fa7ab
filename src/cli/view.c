/* busker view: the rows of an application's view. */
#include "cli/app_client.h"
#include "cli/command.h"
#include "cli/output.h"
#include "program/document.h"
#include "program/message_json.h"
#include "program/units.h"

#include <stdio.h>

#define UNSET UINT64_MAX

enum { PAGE_ROWS = 1000 };

static struct {
    const char *from, *to, *after;
    uint64_t limit, partition;
    message_format format;
} settings = {.limit = UNSET, .partition = UNSET};

static const option options[] = {
    {"from", "KEY", "only the rows from this key on", .text = &settings.from},
    {"to", "KEY", "only the rows below this key", .text = &settings.to},
    {"limit", "N", "at most this many rows", .count = &settings.limit, .max = INT64_MAX},
    {"partition", "N", "only this partition's rows, unmerged", .count = &settings.partition,
     .zero = true, .max = UINT32_MAX},
    {"after", "PARTITION:OFFSET", "first wait until it shows the command with that\nreceipt",
     .text = &settings.after},
    {"json", NULL, "print a JSON object for each row", .flag = &settings.format.json},
    {"raw", NULL, "with KEY: add no line end", .flag = &settings.format.raw},
    {0},
};

static bsk_err parse_position(const char *text, bsk_position *out) {
    char first[16];
    int length = 0;
    uint64_t partition;
    if (sscanf(text, "%15[0-9]:%n", first, &length) != 1 || !length ||
        parse_count(first, &partition) || partition > UINT32_MAX ||
        parse_count(text + length, &out->offset))
        return bsk_fail(BSK_EINVAL, "--after: '%s' is not PARTITION:OFFSET", text);
    out->partition = (uint32_t)partition;
    return BSK_OK;
}

static bsk_err check_settings(const char *key) {
    if (key && (settings.from || settings.to))
        return bsk_fail(BSK_EINVAL, "give a KEY or a range, not both");
    if (!key && settings.format.raw) return bsk_fail(BSK_EINVAL, "--raw needs a KEY");
    return message_format_check(settings.format);
}

static bsk_err append_json(const bsk_view_row *row, bsk_buffer *out) {
    document doc = {.root = json_object()};
    doc.incomplete =
        json_put_bytes(doc.root, "key", row->key) || json_put_bytes(doc.root, "value", row->value);
    put_text(&doc, doc.root, "time", print_time(row->time_ns).text);
    return document_finish(&doc, BSK_OK, out);
}

static bsk_err append_row(const bsk_view_row *row, bool with_key, bsk_buffer *out) {
    const bsk_bytes parts[] = {row->key, bsk_text("\t"), row->value};
    bsk_err err = settings.format.json ? append_json(row, out)
                  : with_key           ? bsk_buffer_append_all(out, NULL, parts, 3)
                                       : bsk_buffer_append(out, NULL, row->value);
    return err || settings.format.raw ? err : bsk_buffer_append(out, NULL, bsk_text("\n"));
}

static bsk_err print_page(const bsk_view_rows *page, bool with_keys) {
    bsk_buffer text = {0};
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < page->count; i++)
        err = append_row(&page->rows[i], with_keys, &text);
    if (!err) err = output_write(bsk_buffer_bytes(&text), &(size_t){0});
    bsk_buffer_free(&text, NULL);
    return err;
}

static bsk_err print_value(bsk_app *app, const char *view, bsk_query query, const char *key) {
    bsk_view_rows *page;
    query.key = bsk_text(key);
    bsk_err err = bsk_read_view(app, view, &query, app_timeout_ms, &page);
    if (err) return err;
    err = page->count ? print_page(page, false)
                      : bsk_fail(BSK_ENOTFOUND, "%s has no row '%s'", view, key);
    bsk_release(page);
    return err;
}

static bsk_err print_range(bsk_app *app, const char *view, bsk_query query) {
    bsk_view_rows *page = NULL;
    bsk_err err = BSK_OK;
    query.from = bsk_text(settings.from);
    query.to = bsk_text(settings.to);
    for (uint64_t left = settings.limit; !err && left;) {
        bsk_view_rows *previous = page; /* which holds `query.from` */
        query.limit = left < PAGE_ROWS ? (uint32_t)left : PAGE_ROWS;
        err = bsk_read_view(app, view, &query, app_timeout_ms, &page);
        bsk_release(previous);
        if (err) return err;
        err = print_page(page, true);
        left = page->next.size ? left - page->count : 0;
        query.from = page->next;
    }
    bsk_release(page);
    return err;
}

static int run(char **operands) {
    const char *view = operands[1], *key = operands[2];
    app_client self = {0};
    bsk_position after;
    bsk_query query = {.size = sizeof query,
                       .has_partition = settings.partition != UNSET,
                       .partition = settings.partition != UNSET ? (uint32_t)settings.partition : 0,
                       .after = settings.after ? &after : NULL};
    bsk_err err = check_settings(key);
    if (!err && settings.after) err = parse_position(settings.after, &after);
    if (!err) err = app_open(&self, operands[0]);
    if (!err)
        err = key ? print_value(self.app, view, query, key) : print_range(self.app, view, query);
    return app_close(&self, err);
}

const command view_command = {
    .name = "view",
    .summary = "print the rows of an application's view, or one value",
    .usage = "APP VIEW [KEY] [OPTION...]",
    .about = "Prints each row as its key, a tab and its value, in the order of the keys. With\n"
             "KEY it prints that row's value, or exits 1 if there is none. For keys and values\n"
             "that may hold any bytes, use --json.",
    .examples = "  busker view bank balances\n"
                "  busker view bank balances ada\n"
                "  busker view bank takings --from 2024-06 --to 2024-07 --json",
    .options = options,
    .shared_options = app_options,
    .needs = {"APP", "VIEW"},
    .max_operands = 3,
    .only_lists = true,
    .run = run,
};
