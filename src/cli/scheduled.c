/* busker scheduled and cancel: a stream's delayed messages. */
#include "cli/command.h"
#include "cli/table.h"
#include "program/client.h"
#include "program/document.h"
#include "program/message_json.h"
#include "program/report.h"
#include "program/times.h"

#include <busker/stream.h>
#include <inttypes.h>

static struct {
    uint64_t limit;
    const char *sender;
} settings = {.limit = UINT64_MAX};

enum { TABLE_ROWS = 1000 }; /* by default, since a table is held in memory to be aligned */

static const option scheduled_options[] = {
    {"limit", "N", "the most to list, or 0 for all; default 1000,\nor all with --json",
     .count = &settings.limit, .zero = true, .max = INT64_MAX},
    {0},
};

static const option cancel_options[] = {
    {"sender", "NAME", "whose it is, if not yours; needs the right admin",
     .text = &settings.sender},
    {0},
};

static const column columns[] = {
    {"DUE", "due", CELL_TEXT, false},    {"IN", "due", CELL_WAIT, false},
    {"NAME", "name", CELL_TEXT, false},  {"SENDER", "sender", CELL_TEXT, true},
    {"ID", "id", CELL_TEXT, true},       {"KEY", "key", CELL_TEXT, true},
    {"SIZE", "size", CELL_BYTES, false}, {0},
};

typedef struct {
    table rows;
    uint64_t count;
    bool has_more;
    bsk_err err;
} scheduled_table;

static void put_part(document *row, const char *name, bsk_bytes bytes) {
    if (!bytes.size) return;
    if (table_as_json) row->incomplete |= json_put_bytes(row->root, name, bytes) != 0;
    else put(row, row->root, name, json_string(print_label(bytes).text));
}

static bool add_row(void *user, const bsk_scheduled_info *message) {
    scheduled_table *self = user;
    self->has_more = settings.limit && self->count++ == settings.limit;
    if (self->has_more) return false;
    document row = {.root = json_object()};
    put_text(&row, row.root, "due", print_time(message->due_ns).text);
    put_part(&row, "name", message->name);
    put_part(&row, "sender", message->sender);
    put_part(&row, "id", message->id);
    put_part(&row, "key", message->key);
    put_count(&row, row.root, "size", message->size);
    self->err = row.incomplete ? bsk_no_memory() : table_add(&self->rows, row.root);
    json_decref(row.root);
    return !self->err;
}

static int run_scheduled(char **operands) {
    client broker = {0};
    scheduled_table found = {.rows.columns = columns};
    if (settings.limit == UINT64_MAX) settings.limit = table_as_json ? 0 : TABLE_ROWS;
    bsk_err err = check_is_stream(operands[0], "delayed messages");
    if (!err) err = client_open(&broker);
    if (!err) err = bsk_list_scheduled(broker.bus, operands[0], STORE_WAIT_MS, add_row, &found);
    err = table_finish(&found.rows, err ? err : found.err);
    if (!err && found.has_more)
        complain("there are more than these %" PRIu64 "; use --limit", settings.limit);
    int status = exit_status(err);
    client_close(&broker);
    return status;
}

static int run_cancel(char **operands) {
    client broker = {0};
    bsk_err err = check_is_stream(operands[0], "delayed messages");
    if (!err) err = client_open(&broker);
    if (!err) {
        err = bsk_cancel_scheduled(broker.bus, operands[0], operands[1], settings.sender,
                                   STORE_WAIT_MS);
        if (err == BSK_ETIMEOUT) err = bsk_wrap(err, "it may have been done");
    }
    int status = exit_status(err);
    client_close(&broker);
    return status;
}

const command scheduled_command = {
    .name = "scheduled",
    .summary = "list a stream's delayed messages",
    .usage = "ADDRESS [OPTION...]",
    .about = "Lists the messages that wait to be appended, the soonest first. NAME is from\n"
             "`pub --schedule`. A client that may only publish is shown its own.",
    .examples = "  busker scheduled stream:mail\n"
                "  busker scheduled stream:mail --json",
    .options = scheduled_options,
    .shared_options = table_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .only_lists = true,
    .run = run_scheduled,
};

const command cancel_command = {
    .name = "cancel",
    .summary = "withdraw a delayed message",
    .usage = "ADDRESS NAME [OPTION...]",
    .about = "Withdraws the message that you published with `--schedule NAME`. After status 0\n"
             "it is never appended. Exits 1 if none waits under that name, as when it is too\n"
             "late. With the right admin you may cancel anyone's.",
    .examples = "  busker cancel stream:mail remind-17\n"
                "  busker cancel stream:commands reboot --sender pump-4",
    .options = cancel_options,
    .needs = {"ADDRESS", "NAME"},
    .max_operands = 2,
    .run = run_cancel,
};
