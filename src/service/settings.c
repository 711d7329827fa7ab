#include "settings.h"

#include "base/options.h"
#include "own_settings.h"
#include "program/program.h"
#include "service/http/address.h"

#include <busker/cluster.h>
#include <busker/net.h>
#include <stdio.h>
#include <stdlib.h>

broker_settings settings = {.api.hosts = &settings.http.hosts,
                            .max_space = 16 * MIB,
                            .max_payload = 16 * MIB,
                            .drain_ms = 5000,
                            .log_level = BSK_LOG_INFO};

enum { DAY_MS = 24 * 3600 * 1000 };

static bsk_err check_name(const char *name) {
    return bsk_net_check(BSK_OPTIONS(bsk_net_options, .name = name));
}

static bsk_err check_advertised(const char *url) {
    return bsk_net_check(BSK_OPTIONS(bsk_net_options, .advertise = url));
}

/* Gives 0 unless the text is a mode in octal. */
static uint32_t parse_mode(const char *text) {
    unsigned long mode = text[strspn(text, "01234567")] ? 0 : strtoul(text, NULL, 8);
    return mode <= 0777 ? (uint32_t)mode : 0;
}

static bsk_err check_mode(const char *text) {
    if (parse_mode(text)) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "expected an octal mode such as 660, not '%s'", text);
}

uint32_t settings_socket_mode(void) {
    return settings.socket_mode ? parse_mode(settings.socket_mode) : 0;
}

/* The patterns of --declared have the syntax of rights, so the library's check of rights serves. */
static bsk_err check_patterns(const char *patterns) {
    bsk_rights *rights;
    bsk_err err = bsk_rights_new(&rights);
    if (!err) err = bsk_rights_add(rights, BSK_OPTIONS(bsk_access, .publish = patterns));
    bsk_rights_free(rights);
    const char *cause = strstr(bsk_detail(), ": "); /* after the right's name */
    return err == BSK_EINVAL && cause ? bsk_fail(err, "%s", cause + 2) : err;
}

static const option file_options[] = {
    {"config", "FILE",
     "take settings from this INI file, as NAME = VALUE,\nand rights from its [access NAME] "
     "sections; flags\ntake precedence",
     .text = &settings.config, .letter = 'c'},
    {0},
};

static const option network_options[] = {
    {"listen", "URL",
     "tcp://HOST:PORT or ipc://PATH; port 0 picks a free\none; may be "
     "repeated\n(default " BSK_DEFAULT_URL ")",
     .list = &settings.listen, .check = bsk_url_check, .path = true},
    {"socket-mode", "MODE",
     "permissions of each ipc:// socket, such as 660\n(default: by the umask)",
     .text = &settings.socket_mode, .check = check_mode},
    {"name", "NAME", "what other nodes know this one by", .text = &settings.name,
     .check = check_name},
    {"key", "FILE", "encrypt with this key from `busker keygen`", .text = &settings.key,
     .path = true},
    {"allow", "FILE|DIR", "let these public keys in, with every right; may be\nrepeated",
     .list = &settings.allow, .path = true},
    {"insecure", NULL, "listen off loopback with no keys, open to anyone",
     .flag = &settings.insecure},
    {"declared", "PATTERNS",
     "refuse any channel but these, such as\n'topic:eu.> queue:a'; may be repeated",
     .list = &settings.declared, .check = check_patterns},
    {0},
};

static const option store_options[] = {
    {"data", "DIR", "where streams and entities are kept\n(default ./busker-data)",
     .text = &settings.data, .path = true},
    {"store", "URL", "keep them in PostgreSQL instead:\npostgresql://USER@HOST/DATABASE",
     .text = &settings.store},
    {"schema", "NAME", "the store's place in that database (default busker)",
     .text = &settings.schema},
    {"store-timeout", "DURATION", "how long that database may be silent (default 10s)",
     .ms = &settings.store_timeout_ms, .max = DAY_MS},
    {"store-readers", "N", "connections to it for reading (default 4)",
     .count = &settings.store_readers, .max = 64},
    {"max-store", "SIZE", "refuse publishes that would grow it past this",
     .size = &settings.max_store},
    {"min-free", "SIZE",
     "refuse publishes that would leave the disk less\n(default: the smaller of 1GiB and 5%)",
     .size = &settings.min_free},
    {0},
};

static const option space_options[] = {
    {"max-space", "SIZE", "refuse edits that would grow a Space past this\n(default 16MiB)",
     .size = &settings.max_space, .max = MAX_MESSAGE_BYTES - ENVELOPE_BYTES},
    {"partitions", "N", "logs that Spaces are spread over; fixed at the\nfirst start (default 16)",
     .count = &settings.partitions, .max = 1024},
    {"snapshot-every", "N", "edits between a Space's snapshots (default 100)",
     .count = &settings.snapshot_every, .max = INT32_MAX},
    {"max-loaded", "N", "Spaces in memory at once (default 100000)", .count = &settings.max_loaded,
     .max = INT32_MAX},
    {"unload-after", "DURATION", "how long an idle Space stays in memory (default 15m)",
     .ms = &settings.unload_after_ms, .forever = true},
    {0},
};

static const option cluster_options[] = {
    {"advertise", "URL", "where the other nodes dial this one (default: where\nit listens)",
     .text = &settings.advertise, .check = check_advertised, .path = true},
    {"lease", "DURATION", "how long they wait for it once it falls silent\n(default 5s)",
     .ms = &settings.lease_ms},
    {0},
};

static const option tuning_options[] = {
    {"max-payload", "SIZE", "the largest message (default 16MiB)", .size = &settings.max_payload,
     .max = MAX_MESSAGE_BYTES - ENVELOPE_BYTES},
    {"max-window", "SIZE", "in flight for each producer or consumer, at most\n(default 64MiB)",
     .size = &settings.max_window, .max = GIB},
    {"max-channels", "N", "queues and streams in use at once (default 100000)",
     .count = &settings.max_channels, .max = INT32_MAX},
    {"max-handles", "N",
     "producers and consumers open over one link\n(default: as many as --max-channels)",
     .count = &settings.max_handles, .max = INT32_MAX},
    {"counted-channels", "N", "the most recently used, whose counts are kept\n(default 10000)",
     .count = &settings.counted_channels, .max = INT32_MAX},
    {"max-unsettled", "SIZE",
     "bounds a group's memory for blocked messages\nand unwritten changes (default 16MiB)",
     .size = &settings.max_unsettled, .max = GIB},
    {"remembered-producers", "N",
     "whose resends each stream can recognise, besides\nthose connected (default 4096)",
     .count = &settings.remembered_producers, .max = 1000000},
    {"heartbeat", "DURATION", "between signs of life on a link (default 1s)",
     .ms = &settings.heartbeat_ms, .max = DAY_MS},
    {"link-timeout", "DURATION", "silence that ends a link (default 10s)",
     .ms = &settings.link_timeout_ms, .max = DAY_MS},
    {"drain", "DURATION", "how long to let work finish when told to stop\n(default 5s)",
     .ms = &settings.drain_ms, .zero = true},
    {"workers", "N", "threads (default: one for each core)", .count = &settings.workers,
     .max = 256},
    {"cycle", "N", "messages that an actor handles in one turn\n(default 64)",
     .count = &settings.cycle, .max = 1000000},
    {"mailbox", "N", "messages that may wait for an actor (default 65536)",
     .count = &settings.mailbox, .max = INT32_MAX},
    {"spin", "DURATION",
     "how long an idle thread polls before it sleeps;\n0 is off (default 100us)",
     .us = &settings.spin_us, .zero = true, .max = 1000},
    {"blocking-threads", "N", "threads that wait on the store, at most (default 16)",
     .count = &settings.blocking_threads, .max = 256},
    {0},
};

static const option http_options[] = {
    {"http", "HOST:PORT|off",
     "where the console, /metrics and /healthz are;\nport 0 picks one (default " DEFAULT_HTTP ")",
     .text = &settings.http.address, .check = http_check_address},
    {"http-insecure", NULL,
     "let that be off loopback, where anyone can see\nnames and figures, and tokens are sent "
     "unencrypted",
     .flag = &settings.http.insecure},
    {"http-host", "NAME",
     "answer requests that come by this name too, also\nat the API; may be repeated",
     .list = &settings.http.hosts, .check = http_check_host},
    {0},
};

static const option api_options[] = {
    {"api", "HOST:PORT|off", "serve the HTTP API there; port 0 picks one\n(default off)",
     .text = &settings.api.address, .check = http_check_address},
    {"api-cert", "FILE", "serve it over TLS, with this PEM certificate chain",
     .text = &settings.api.cert, .path = true},
    {"api-key", "FILE", "that certificate's private key", .text = &settings.api.key, .path = true},
    {"api-insecure", NULL, "let it be off loopback with no TLS, or no tokens",
     .flag = &settings.api.insecure},
    {0},
};

static const option log_options[] = {
    {"log-level", "debug|info|warning|error", "the least that is logged (default info)",
     .choice = &settings.log_level},
    {"log-format", "text|json", "of the lines on standard error (default text)",
     .choice = &settings.log_format},
    {"slow-handler", "DURATION",
     "log an actor that keeps a thread this long; 0 is\noff (default 1s)",
     .ms = &settings.slow_handler_ms, .zero = true},
    {0},
};

static option own_options[MAX_OWN_SETTINGS + 1];

static const option_group all_groups[] = {
    {"Options", own_options},
    {"Configuration", file_options},
    {"Network", network_options},
    {"Storage", store_options},
    {"Spaces", space_options},
    {"Cluster: brokers with the same --store are one bus", cluster_options},
    {"Limits and tuning", tuning_options},
    {"Console", http_options},
    {"HTTP API", api_options},
    {"Logs", log_options},
    {"Other options", program_options},
    {0},
};

/* Those that this service has. */
static option_group groups[sizeof all_groups / sizeof *all_groups];

bsk_err settings_define(const bsk_service *service) {
    bsk_err err = own_settings_add(service->settings, all_groups, own_options);
    option_group *next = groups;
    for (const option_group *group = all_groups; group->table; group++)
        if (group->table->name && (group->table != space_options || service->spaces))
            *next++ = *group;
    return err;
}

/* A row that a file may set, or NULL. */
static const option *setting_named(const char *name) {
    const option_group others[] = {{NULL, file_options}, {NULL, program_options}, {0}};
    return options_find(others, name) ? NULL : options_find(groups, name);
}

bool settings_has(const char *name) {
    return setting_named(name);
}

bool settings_on_command_line(const char *name) {
    return option_was_given(setting_named(name));
}

/* A flag takes the place of its own setting, and of those that it could not be used with. */
static bool is_overridden(const char *name) {
    static const char *const rivals[][2] = {
        {"store", "data"},         {"store", "max-store"}, {"data", "store"},
        {"data", "schema"},        {"data", "lease"},      {"data", "store-timeout"},
        {"data", "store-readers"}, {"key", "insecure"},    {"store", "min-free"},
    };
    for (size_t i = 0; i < sizeof rivals / sizeof *rivals; i++)
        if (strcmp(name, rivals[i][1]) == 0 && settings_on_command_line(rivals[i][0])) return true;
    return settings_on_command_line(name);
}

bsk_err settings_blame(const char *name, bsk_err err) {
    const config_entry *entry = is_overridden(name) ? NULL : config_find(&settings.file, "", name);
    return entry ? config_blame(&settings.file, entry->line, err) : err;
}

bsk_err settings_blame_value(const char *name, const char *value, bsk_err err) {
    if (is_overridden(name)) return err;
    CONFIG_EACH (entry, &settings.file)
        if (!*entry->section && !strcmp(entry->key, name) && !strcmp(entry->path, value))
            return config_blame(&settings.file, entry->line, err);
    return err;
}

bsk_err settings_check_repeat(const config_file *file, const config_entry *entry,
                              const option *row) {
    const config_entry *first = config_find(file, entry->section, entry->key);
    if (row->list || first == entry) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "%s is set at line %d already", entry->key, first->line);
}

static bsk_err take_entry(const config_file *file, const config_entry *entry, bool store) {
    const option *row = setting_named(entry->key);
    if (!row)
        return bsk_fail(BSK_EINVAL, "unknown setting '%s'; %s --help lists them", entry->key,
                        program.name);
    bsk_err err = settings_check_repeat(file, entry, row);
    if (err) return err;
    char *value = row->path ? entry->path : entry->value;
    err = (store && !is_overridden(row->name) ? option_set : option_try)(row, value);
    return err ? bsk_wrap(err, "%s", row->name) : BSK_OK;
}

static bsk_err take_file(const config_file *file, bool store) {
    bsk_err err = BSK_OK;
    CONFIG_EACH (entry, file)
        if (!err && !*entry->section)
            err = config_blame(file, entry->line, take_entry(file, entry, store));
    return err;
}

bsk_err settings_try(const config_file *file) {
    return take_file(file, false);
}

static bool has_entry(const config_file *file, const char *key, const char *value) {
    CONFIG_EACH (entry, file)
        if (!*entry->section && !strcmp(entry->key, key) && !strcmp(entry->value, value))
            return true;
    return false;
}

static bool has_value_beyond(const config_file *file, const config_file *other, const char *key) {
    CONFIG_EACH (entry, file)
        if (!*entry->section && !strcmp(entry->key, key) && !has_entry(other, key, entry->value))
            return true;
    return false;
}

void settings_compare(const config_file *file, void (*tell)(void *user, const char *name),
                      void *user) {
    for (const option_group *group = groups; group->table; group++)
        for (const option *row = group->table; row->name; row++)
            if ((has_value_beyond(file, &settings.file, row->name) ||
                 has_value_beyond(&settings.file, file, row->name)) &&
                !is_overridden(row->name))
                tell(user, row->name);
}

static bsk_err refuse(const char *name, const char *why) {
    return settings_blame(name, bsk_fail(BSK_EINVAL, "--%s%s", name, why));
}

static bsk_err check_store(void) {
    if (settings.store && settings.data) return refuse("data", " cannot be used with --store");
    if (settings.store && settings.max_store)
        return refuse("max-store", " cannot be used with --store");
    if (settings.store && settings.min_free)
        return refuse("min-free", " cannot be used with --store");
    if (settings.lease_ms &&
        (settings.lease_ms < BSK_SHORTEST_LEASE_MS || settings.lease_ms > BSK_LONGEST_LEASE_MS))
        return refuse("lease", ": a lease is from 100 ms to an hour");
    if (settings.store) return BSK_OK;
    if (settings.schema) return refuse("schema", " needs --store");
    if (settings.lease_ms) return refuse("lease", " needs --store");
    if (settings.store_timeout_ms) return refuse("store-timeout", " needs --store");
    if (settings.store_readers) return refuse("store-readers", " needs --store");
    if (settings.data && strstr(settings.data, "://"))
        return refuse("data", " takes a directory; a database's URL needs --store");
    if (!settings.data) settings.data = "./busker-data";
    return *settings.data ? BSK_OK : refuse("data", ": the name is empty");
}

static bsk_err check_keys(void) {
    const config_file *file = &settings.file;
    bool has_sections = file->count && *file->entries[file->count - 1].section;
    if (settings.key && settings.insecure) return refuse("insecure", " cannot be used with --key");
    if (settings.key && !settings.allow.count && !has_sections)
        return refuse("key", " needs --allow or an [access] section, to say whose keys are let in");
    if (!settings.key && settings.allow.count)
        return refuse("allow", " needs --key, the broker's own key");
    return BSK_OK;
}

bsk_err settings_complete(void) {
    bsk_err err = settings.config ? config_read(settings.config, &settings.file) : BSK_OK;
    if (!err) err = take_file(&settings.file, true);
    if (program.verbose) settings.log_level = BSK_LOG_DEBUG;
    if (!err) err = check_store();
    return err ? err : check_keys();
}

bsk_err settings_parse(int argc, char **argv) {
    text_list operands = {0};
    bsk_err err = options_parse(argc, argv, groups, OPTIONS_ANYWHERE, &operands);
    if (!err && operands.count && strncmp(operands.items[0], "postgres", 8) == 0)
        err = bsk_fail(BSK_EINVAL, "a database's URL needs --store"); /* it may hold a password */
    if (!err && operands.count)
        err = bsk_fail(BSK_EINVAL, "unexpected argument '%s'; see --help", operands.items[0]);
    free(operands.items);
    return err;
}

void settings_free(void) {
    options_free(groups);
    config_free(&settings.file);
}

bsk_err settings_print_help(const char *about, const command *const *commands) {
    program_print("Usage: $PROGRAM [OPTION...]\n"
                  "       $PROGRAM COMMAND [ARGUMENT...]\n");
    puts(BSK_OR(about, "Serves its applications, a message bus and a directory of nodes."));
    program_print("Prints `$PROGRAM ready on URL` once it serves, and logs to standard error. On\n"
                  "SIGTERM or SIGINT it lets consumers finish what they hold, and exits 0. SIGHUP\n"
                  "reloads keys, tokens and rights.");
    commands_print(commands);
    options_print(groups);
    program_print("\nExamples:\n"
                  "  $PROGRAM &\n"
                  "  $PROGRAM --config /etc/busker/$PROGRAM.ini\n"
                  "  $PROGRAM --data /var/lib/busker --max-store 50GB\n"
                  "  $PROGRAM --store postgresql://busker@db/busker --name one\n"
                  "  $PROGRAM --listen tcp://127.0.0.1:7460 --listen ipc:///run/busker.sock\n"
                  "  $PROGRAM --listen 'tcp://*:7460' --key broker --allow clients/");
    return program_flush();
}
