/* busker space get, and busker space log. */
#include "cli/entity_terms.h"
#include "cli/output.h"
#include "cli/space.h"
#include "program/message_json.h"

static struct {
    const char *at;
    bool with_version;
    uint64_t after;
} settings;

static const option get_options[] = {
    {"at", "VERSION|TIME", "as it was then", .text = &settings.at},
    {"with-version", NULL, "wrap it in an object with the Space's version, for\nuse as a --base",
     .flag = &settings.with_version},
    {0},
};

static const option log_options[] = {
    {"after", "VERSION", "only the edits after this", .count = &settings.after, .zero = true},
    {0},
};

static bsk_err print_part(const bsk_snapshot *snapshot, const char *field, json_t *part) {
    return output_json(settings.with_version ? space_versioned_json(snapshot, field, part) : part);
}

static bsk_err print_chosen(const bsk_snapshot *snapshot, char **operands) {
    const char *space = operands[0], *thing_name = operands[1];
    if (!bsk_snapshot_version(snapshot) && !settings.at) return no_such_space(space);
    if (!thing_name) return print_part(snapshot, "things", space_json(snapshot));
    const bsk_thing *thing = bsk_snapshot_find(snapshot, thing_name);
    if (!thing) return bsk_fail(BSK_ENOTFOUND, "'%s' has no Thing '%s'", space, thing_name);
    const char *name = operands[2];
    if (!name) return print_part(snapshot, "properties", space_thing_json(thing));
    bsk_bytes value;
    if (!bsk_thing_get(thing, name, &value))
        return bsk_fail(BSK_ENOTFOUND, "'%s' has no property '%s'", thing_name, name);
    return settings.with_version ? print_part(snapshot, "value", json_of_bytes(value))
                                 : output_line(value);
}

static int get(char **operands) {
    space_client self = {0};
    bsk_as_of moment = {.size = sizeof moment};
    const bsk_snapshot *snapshot = NULL;
    bsk_err err = settings.at ? parse_moment("--at", settings.at, &moment) : BSK_OK;
    if (!err) err = space_open(&self);
    if (!err) err = bsk_read_space(self.spaces, operands[0], &moment, STORE_WAIT_MS, &snapshot);
    if (!err) err = print_chosen(snapshot, operands);
    bsk_snapshot_unref(snapshot);
    return space_close(&self, err);
}

typedef struct {
    space_client client;
    const char *space;
} space_log;

static bsk_err read_page(void *user, const bsk_history_options *options, bsk_history **out) {
    const space_log *log = user;
    return bsk_read_space_history(log->client.spaces, log->space, options, STORE_WAIT_MS, out);
}

static bsk_err try_history(space_log *log, uint64_t after) {
    bsk_history *page;
    bsk_err err =
        read_page(log, BSK_OPTIONS(bsk_history_options, .after = after, .limit = 1), &page);
    bsk_release(page);
    return err;
}

/* Bisects for the version before which the history was trimmed, or 0. */
static bsk_err find_oldest(space_log *log, uint64_t *out) {
    uint64_t low = 0, high = 0;
    bsk_err err = try_history(log, 0);
    if (err == BSK_ENOTFOUND) err = space_read_version(&log->client, log->space, &high);
    while (!err && low < high) {
        uint64_t middle = low + (high - low) / 2;
        err = try_history(log, middle);
        if (err) low = middle + 1;
        else high = middle;
        if (err == BSK_ENOTFOUND) err = BSK_OK;
    }
    *out = low;
    return err;
}

static int list_edits(char **operands) {
    space_log log = {.space = operands[0]};
    uint64_t end;
    bsk_err err = space_open(&log.client);
    if (!err && !option_was_given(&log_options[0])) err = find_oldest(&log, &settings.after);
    if (!err) err = print_history(read_page, &log, settings.after, space_edit_json, &end);
    return space_close(&log.client, err || end ? err : no_such_space(log.space));
}

const command space_get_command = {
    .name = "space get",
    .summary = "print a Space, a Thing or one value, now or as it was",
    .usage = "SPACE [THING [NAME]] [OPTION...]",
    .about = "Prints the Space as {THING: {NAME: VALUE}}, one Thing's object, or one value and\n"
             "a line end. Exits 1 if that is absent.",
    .examples = "  busker space get house\n"
                "  busker space get house door colour\n"
                "  busker space get house door --at 2\n"
                "  busker space get house --at 2024-06-01T12:00:00Z",
    .options = get_options,
    .needs = {"SPACE"},
    .max_operands = 3,
    .only_lists = true,
    .run = get,
};

const command space_log_command = {
    .name = "space log",
    .summary = "list the edits of a Space",
    .usage = "SPACE [OPTION...]",
    .about = "Prints each edit as a JSON object with its version, time and changes, oldest\n"
             "first. If the Space was trimmed, it begins with the oldest that is left.",
    .examples = "  busker space log house\n"
                "  busker space log house --after 100",
    .options = log_options,
    .needs = {"SPACE"},
    .max_operands = 1,
    .only_lists = true,
    .run = list_edits,
};
