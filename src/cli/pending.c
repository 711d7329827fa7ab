/* busker pending. */
#include "cli/command.h"
#include "cli/table.h"
#include "program/client.h"
#include "program/listing.h"
#include "program/report.h"

#include <inttypes.h>

static struct {
    const char *group;
    unsigned only;
    uint64_t limit;
} settings = {.limit = 100};

static const option pending_options[] = {
    {"group", "NAME", "the group whose messages they are", .text = &settings.group, .letter = 'g'},
    {"state", "any|held|retrying|blocked", "list only these", .choice = &settings.only},
    {"limit", "N", "the most to list, or 0 for all; default 100", .count = &settings.limit,
     .zero = true, .max = INT64_MAX},
    {0},
};

static const column columns[] = {
    {"OFFSET", "offset", CELL_NUMBER, false},
    {"STATE", "state", CELL_TEXT, false},
    {"ATTEMPTS", "attempts", CELL_NUMBER, false},
    {"DUE", "due", CELL_WAIT, true},
    {"REDRIVEN", "redriven", CELL_TEXT, true},
    {"CLIENT", "client", CELL_TEXT, true},
    {"KEY", "key", CELL_TEXT, true},
    {"ERROR", "error", CELL_TEXT, true},
    {0},
};

typedef struct {
    table rows;
    uint64_t count;
    bsk_err err;
} pending_table;

static void add_row(void *user, const bsk_pending_info *message) {
    pending_table *self = user;
    if ((++self->count > settings.limit && settings.limit) || self->err) return;
    listing row = {.doc.root = json_object()};
    stats_of_pending(message, listing_fill(&row, row.doc.root));
    self->err = listing_check(&row, BSK_OK);
    if (!self->err) self->err = table_add(&self->rows, row.doc.root);
    listing_free(&row);
}

static bsk_err check_usage(const char *address) {
    bsk_err err = check_is_stream(address, "groups");
    return err || settings.group ? err : bsk_fail(BSK_EINVAL, "missing --group");
}

/* It asks for one more than the limit, to know whether there are more. */
static int run_pending(char **operands) {
    client broker = {0};
    pending_table found = {.rows.columns = columns};
    bsk_err err = check_usage(operands[0]);
    if (!err) err = client_open(&broker);
    if (!err)
        err = bsk_list_pending(broker.bus, operands[0],
                               BSK_OPTIONS(bsk_pending_options, .group = settings.group,
                                           .only = (bsk_pending_state)settings.only,
                                           .limit = settings.limit ? settings.limit + 1 : 0,
                                           .visit = add_row, .user = &found),
                               STORE_WAIT_MS);
    err = table_finish(&found.rows, err ? err : found.err);
    if (!err && settings.limit && found.count > settings.limit)
        complain("there are more than these %" PRIu64 "; use --limit or --state", settings.limit);
    int status = exit_status(err);
    client_close(&broker);
    return status;
}

const command pending_command = {
    .name = "pending",
    .summary = "list a group's held, retrying and blocked messages",
    .usage = "ADDRESS --group NAME [OPTION...]",
    .about = "Lists the messages that consumers hold, then those that wait for a retry, then\n"
             "those that are blocked by an earlier one with their key. ATTEMPTS counts those\n"
             "that failed, and ERROR is the last. A retry with no DUE awaits `busker retry`.",
    .examples = "  busker pending stream:orders --group billing\n"
                "  busker pending stream:orders -g billing --state retrying --limit 0 --json",
    .options = pending_options,
    .shared_options = table_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .only_lists = true,
    .run = run_pending,
};
