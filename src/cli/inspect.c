/* busker ls, info, actors and nodes: each prints a part of one survey. */
#include "cli/command.h"
#include "cli/table.h"
#include "program/client.h"
#include "program/listing.h"
#include "program/report.h"

#include <inttypes.h>
#include <stdio.h>

static bool show_all, show_dead;

static const option ls_options[] = {
    {"all", NULL, "with the channels of Spaces and applications,\nwhose names begin with @",
     .flag = &show_all, .letter = 'a'},
    {0},
};

static const option actors_options[] = {
    {"dead", NULL, "list the latest mail that no handler got", .flag = &show_dead},
    {0},
};

static const column channel_columns[] = {
    {"ADDRESS", "address", CELL_TEXT, false},
    {"PUBS", "producers", CELL_NUMBER, false},
    {"SUBS", "consumers", CELL_NUMBER, false},
    {"GROUPS", "groups", CELL_NUMBER, false},
    {"BACKLOG", "backlog", CELL_NUMBER, false},
    {"OLDEST", "oldest", CELL_AGE, false},
    {"DEAD", "dead", CELL_NUMBER, false},
    {"IN/S", "per_second.published", CELL_NUMBER, false},
    {"OUT/S", "per_second.delivered", CELL_NUMBER, false},
    {"FAILED", "totals.failed_publishes", CELL_COUNT_IF_ANY, true},
    {"STORED", "messages", CELL_NUMBER, false},
    {"SIZE", "bytes", CELL_BYTES, false},
    {"DELAYED", "delayed", CELL_COUNT_IF_ANY, true},
    {"LATEST", "keeps_latest", CELL_TEXT, true},
    {"FULL", "store_full", CELL_TEXT, true},
    {"PAUSED", "paused", CELL_TEXT, true},
    {"OWNER", "owner", CELL_TEXT, true},
    {0},
};

static const column channel_fields[] = {
    {"address", "address", CELL_TEXT, false},
    {"owner", "owner", CELL_TEXT, true},
    {"paused", "paused", CELL_TEXT, true},
    {"start", "start", CELL_NUMBER, true},
    {"end", "end", CELL_NUMBER, true},
    {"size", "bytes", CELL_BYTES, true},
    {"delayed", "delayed", CELL_COUNT_IF_ANY, true},
    {"keeps latest", "keeps_latest", CELL_TEXT, true},
    {"store full", "store_full", CELL_TEXT, true},
    {"backlog", "backlog", CELL_NUMBER, false},
    {"held", "held", CELL_NUMBER, false},
    {"retrying", "retrying", CELL_COUNT_IF_ANY, true},
    {"next retry", "next_retry", CELL_WAIT, true},
    {"oldest", "oldest", CELL_TEXT, true},
    {"dead", "dead", CELL_NUMBER, true},
    {"published", "totals.published", CELL_NUMBER, false},
    {"failed publishes", "totals.failed_publishes", CELL_COUNT_IF_ANY, true},
    {"duplicates", "totals.duplicates", CELL_COUNT_IF_ANY, true},
    {"delivered", "totals.delivered", CELL_NUMBER, false},
    {"acked", "totals.acked", CELL_NUMBER, false},
    {"failed", "totals.failed", CELL_NUMBER, false},
    {"lost", "totals.lost", CELL_NUMBER, false},
    {"in/s", "per_second.published", CELL_NUMBER, false},
    {"out/s", "per_second.delivered", CELL_NUMBER, false},
    {0},
};

static const column group_columns[] = {
    {"GROUP", "name", CELL_TEXT, false},
    {"SUBS", "consumers", CELL_NUMBER, false},
    {"OFFSET", "offset", CELL_NUMBER, false},
    {"BACKLOG", "backlog", CELL_NUMBER, false},
    {"HELD", "held", CELL_NUMBER, false},
    {"RETRYING", "retrying", CELL_NUMBER, false},
    {"NEXT", "next_retry", CELL_WAIT, true},
    {"BLOCKED", "blocked", CELL_COUNT_IF_ANY, true},
    {"OLDEST", "oldest", CELL_AGE, false},
    {"DEAD", "dead", CELL_NUMBER, false},
    {"EXPIRED", "expired", CELL_COUNT_IF_ANY, true},
    {"PAUSED", "paused", CELL_TEXT, true},
    {"BLOCKED-BY", "blocking_key", CELL_TEXT, true},
    {"MATCH-KEY", "match_keys", CELL_TEXT, true},
    {"MATCH-TYPE", "match_types", CELL_TEXT, true},
    {0},
};

static const column client_columns[] = {
    {"CLIENT", "pid", CELL_TEXT, false},  {"ROLE", "role", CELL_TEXT, false},
    {"GROUP", "group", CELL_TEXT, true},  {"SENDER", "sender", CELL_TEXT, true},
    {"HELD", "held", CELL_NUMBER, false}, {0},
};

static const column actor_columns[] = {
    {"PID", "pid", CELL_TEXT, false},         {"PARENT", "parent", CELL_TEXT, false},
    {"QUEUED", "queued", CELL_NUMBER, false}, {"TYPE", "type", CELL_TEXT, false},
    {"NAME", "name", CELL_TEXT, false},       {0},
};

static const column dead_letter_columns[] = {
    {"TIME", "time", CELL_TEXT, false},     {"FROM", "from", CELL_TEXT, false},
    {"TO", "to", CELL_TEXT, false},         {"TYPE", "type", CELL_TEXT, false},
    {"REASON", "reason", CELL_TEXT, false}, {0},
};

static const column node_columns[] = {
    {"NAME", "name", CELL_TEXT, true},
    {"ID", "id", CELL_TEXT, false},
    {"URL", "url", CELL_TEXT, true},
    {"ACTORS", "actors", CELL_NUMBER, false},
    {"IN/S", "per_second.published", CELL_NUMBER, false},
    {"OUT/S", "per_second.delivered", CELL_NUMBER, false},
    {"ERROR", "error", CELL_TEXT, true},
    {0},
};

static void warn_if_silent(void *user, const bsk_node_info *node) {
    (void)user;
    if (*node->error)
        complain("what node %s holds in memory is missing: %s", node->name, node->error);
}

static void warn_if_full(void *user, const bsk_store_usage *usage) {
    list_store(user, usage);
    if (usage->full)
        complain("the store is full at %" PRIu64 " bytes, so publishes to streams fail",
                 usage->bytes);
}

/* Lapsed nodes are read from the database, and a broker of 0.1.0 does not know them. The members
 * are worth listing without them. */
static bsk_err survey(bsk_bus *bus, bsk_survey_options wanted) {
    bsk_err err = bsk_survey(bus, &wanted, STORE_WAIT_MS);
    if (!err || err == BSK_ETIMEOUT || !wanted.lapsed_nodes) return err;
    char cause[512];
    snprintf(cause, sizeof cause, "%s", bsk_detail());
    wanted.lapsed_nodes = false;
    err = bsk_survey(bus, &wanted, STORE_WAIT_MS);
    if (!err) complain("any nodes that are down are missing: %s", cause);
    return err;
}

/* Surveys the broker, and has `print` show the listing. */
static int inspect(bsk_survey_options wanted, bsk_err (*print)(listing *found)) {
    client broker = {0};
    listing found = {0};
    wanted.size = sizeof wanted;
    wanted.user = &found;
    if (!wanted.node) wanted.node = warn_if_silent;
    bsk_err err = wanted.address ? bsk_address_check(wanted.address, true, NULL) : BSK_OK;
    if (!err) err = client_open(&broker);
    if (!err) err = listing_check(&found, survey(broker.bus, wanted));
    int status = exit_status(err ? err : print(&found));
    listing_free(&found);
    client_close(&broker);
    return status;
}

/* Replaces a list of patterns by one line, with as many as fit in a cell. */
static void join_patterns(document *doc, json_t *row, const char *field) {
    enum { MOST_BYTES = 256 }; /* any one pattern fits */
    const json_t *patterns = json_object_get(row, field);
    char line[MOST_BYTES + sizeof " and 64 more"];
    size_t length = 0, i = 0, count = json_array_size(patterns);
    for (; i < count; i++) {
        const char *pattern = json_string_value(json_array_get(patterns, i));
        if (length + 1 + strlen(pattern) > MOST_BYTES) break;
        length += (size_t)sprintf(line + length, "%s%s", i ? " " : "", pattern);
    }
    if (i < count) snprintf(line + length, sizeof line - length, " and %zu more", count - i);
    if (count) put_text(doc, row, field, line);
}

/* Rewrites the fields of a channel or a group that a table cannot show as they are. */
static void prepare_for_table(document *doc, json_t *row) {
    if (table_as_json) return;
    join_patterns(doc, row, "match_keys");
    join_patterns(doc, row, "match_types");
    if (!json_is_true(json_object_get(row, "backlog_is_bound"))) return;
    json_int_t backlog = json_integer_value(json_object_get(row, "backlog"));
    put(doc, row, "backlog", json_sprintf("<=%" JSON_INTEGER_FORMAT, backlog));
}

/* A channel takes kilobytes as JSON, so `ls` moves each into this table before the next comes. */
static table channel_table = {.columns = channel_columns};

static void move_to_table(listing *found) {
    json_t *row = json_array_get(found->doc.root, 0);
    prepare_for_table(&found->doc, row);
    const char *address = json_string_value(json_object_get(row, "address"));
    if (address && (show_all || strncmp(strchrnul(address, ':'), ":@", 2) != 0))
        found->doc.incomplete |= table_add(&channel_table, row) != BSK_OK;
    json_array_clear(found->doc.root);
}

static void list_next_channel(void *user, const bsk_channel_info *channel) {
    move_to_table(user);
    list_channel(user, channel);
}

static bsk_err print_channels(listing *found) {
    move_to_table(found);
    return table_finish(&channel_table, listing_check(found, BSK_OK));
}

static bsk_err print_part(const column *columns, const json_t *rows) {
    if (table_as_json || !json_array_size(rows)) return BSK_OK;
    putchar('\n');
    return table_print(columns, rows);
}

static bsk_err print_channel(listing *found) {
    json_t *channel = json_array_get(found->doc.root, 0);
    if (!json_object_get(channel, "clients")) json_object_set_new(channel, "clients", json_array());
    json_t *groups = json_object_get(channel, "groups");
    prepare_for_table(&found->doc, channel);
    for (size_t i = 0; i < json_array_size(groups); i++)
        prepare_for_table(&found->doc, json_array_get(groups, i));
    bsk_err err = listing_check(found, BSK_OK);
    if (!err) err = table_print_record(channel_fields, channel);
    if (!err) err = print_part(group_columns, groups);
    return err ? err : print_part(client_columns, json_object_get(channel, "clients"));
}

static bsk_err print_actors(listing *found) {
    if (show_dead) return table_print(dead_letter_columns, found->doc.root);
    listing_sort(found, "pid");
    return table_print(actor_columns, found->doc.root);
}

static bsk_err print_nodes(listing *found) {
    listing_sort(found, "name");
    return table_print(node_columns, found->doc.root);
}

static int ls(char **operands) {
    (void)operands;
    int status = inspect((bsk_survey_options){.channel = list_next_channel,
                                              .group = list_group,
                                              .store = warn_if_full},
                         print_channels);
    bsk_buffer_free(&channel_table.cells, NULL);
    return status;
}

static int info(char **operands) {
    return inspect((bsk_survey_options){.address = operands[0],
                                        .channel = list_channel,
                                        .store = warn_if_full,
                                        .group = list_group,
                                        .client = list_client},
                   print_channel);
}

/* A bus answers for its whole cluster, and any other node for itself. */
static bsk_err ask_for_actors(const client *asker, bsk_node node, listing *found) {
    const bsk_inspect_options wanted = {.size = sizeof wanted,
                                        .user = found,
                                        .actor = show_dead ? NULL : list_actor,
                                        .dead_letter = show_dead ? list_dead_letter : NULL};
    if (!asker->bus) return bsk_inspect_node(asker->rt, node, &wanted, STORE_WAIT_MS);
    return bsk_survey(asker->bus,
                      BSK_OPTIONS(bsk_survey_options, .user = found, .node = warn_if_silent,
                                  .actor = wanted.actor, .dead_letter = wanted.dead_letter),
                      STORE_WAIT_MS);
}

static int actors(char **operands) {
    (void)operands;
    client asker;
    bsk_node node = 0;
    listing found = {0};
    bsk_err err = client_open_node(&asker, &node);
    if (!err) err = listing_check(&found, ask_for_actors(&asker, node, &found));
    int status = exit_status(err ? err : print_actors(&found));
    listing_free(&found);
    client_close(&asker);
    return status;
}

static int nodes(char **operands) {
    (void)operands;
    return inspect((bsk_survey_options){.node = list_node, .lapsed_nodes = true}, print_nodes);
}

const command ls_command = {
    .name = "ls",
    .summary = "list the channels, with their backlogs and rates",
    .usage = "[OPTION...]",
    .about = "Lists every stream, and the topics and queues that have clients or recent\n"
             "traffic. BACKLOG is what is not acked yet, in a stream by the group furthest\n"
             "behind, and OLDEST is its age. DEAD counts dead letters that await a redrive,\n"
             "and FAILED the publishes that the bus failed. DELAYED messages wait to be\n"
             "appended, and LATEST says whether a stream keeps each key's latest value. It\n"
             "says if the store is full.",
    .examples = "  busker ls\n"
                "  busker ls --json | jq -r 'select(.dead > 0).address'",
    .options = ls_options,
    .shared_options = table_options,
    .only_lists = true,
    .run = ls,
};

const command info_command = {
    .name = "info",
    .summary = "show one channel, with its groups and clients",
    .usage = "ADDRESS [OPTION...]",
    .about = "Shows a channel's backlog and counts, where each of its groups is, and who is\n"
             "connected. Of a group's backlog, HELD are with consumers, RETRYING wait for a\n"
             "retry, of which the first is due in NEXT, and BLOCKED wait for their keys, most\n"
             "of all BLOCKED-BY. A group with a filter has <= before its backlog, which then\n"
             "includes messages that may not match. It skipped the EXPIRED ones.\n"
             "It creates nothing, and exits 1 if there is no such channel.",
    .examples = "  busker info stream:orders\n"
                "  busker info queue:resize --json | jq .backlog",
    .options = table_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .only_lists = true,
    .run = info,
};

const command actors_command = {
    .name = "actors",
    .summary = "list the actors of each node, or their dead letters",
    .usage = "[OPTION...]",
    .about = "Lists the first 10,000 actors of each node, the library's own included. QUEUED\n"
             "is the mail that waits for each. The server may be any node that listens, even\n"
             "one with no bus. With --dead it lists each node's latest dead letters instead,\n"
             "oldest first.",
    .examples = "  busker actors\n"
                "  busker actors --json | jq 'select(.queued > 1000)'\n"
                "  busker actors --dead --server tcp://127.0.0.1:40213",
    .options = actors_options,
    .shared_options = table_options,
    .only_lists = true,
    .run = actors,
};

const command nodes_command = {
    .name = "nodes",
    .summary = "list the nodes of the cluster",
    .usage = "[OPTION...]",
    .about = "Lists the members of the broker's cluster, or the broker alone. One that does\n"
             "not answer has an ERROR. So has one whose lease ran out in the last hour, until\n"
             "it is started again. `busker ls` shows which node owns what.",
    .examples = "  busker nodes\n"
                "  busker nodes --json | jq -r 'select(.error).name'",
    .options = table_options,
    .only_lists = true,
    .run = nodes,
};
