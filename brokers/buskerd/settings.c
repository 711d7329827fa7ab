#include "settings.h"

#include "program/program.h"

#include <busker/cluster.h>
#include <stdio.h>
#include <stdlib.h>

broker_settings settings = {
    .listen = DEFAULT_URL, .max_space = 16 * MIB, .max_payload = 16 * MIB, .drain_ms = 5000};

static const option network_options[] = {
    {"listen", "URL",
     "tcp://HOST:PORT or ipc://PATH; port 0 picks a free\none (default " DEFAULT_URL ")",
     .text = &settings.listen},
    {"name", "NAME", "what other nodes know this one by", .text = &settings.name},
    {"key", "FILE", "encrypt with this key from `busker keygen`", .text = &settings.key},
    {"allow", "FILE|DIR", "let these public keys in; may be repeated", .list = &settings.allow},
    {"insecure", NULL, "listen off loopback with no keys, open to anyone",
     .flag = &settings.insecure},
    {0},
};

static const option store_options[] = {
    {"data", "DIR", "where streams and Spaces are kept\n(default ./busker-data)",
     .text = &settings.data},
    {"store", "URL", "keep them in PostgreSQL instead:\npostgresql://USER@HOST/DATABASE",
     .text = &settings.store},
    {"schema", "NAME", "the store's place in that database (default busker)",
     .text = &settings.schema},
    {"max-store", "SIZE", "refuse publishes that would grow it past this",
     .size = &settings.max_store},
    {"max-space", "SIZE", "refuse edits that would grow a Space past this\n(default 16MiB)",
     .size = &settings.max_space, .max = MAX_MESSAGE_BYTES - ENVELOPE_BYTES},
    {"partitions", "N", "logs that Spaces are spread over; fixed at the\nfirst start (default 16)",
     .count = &settings.partitions, .max = 1024},
    {0},
};

static const option cluster_options[] = {
    {"advertise", "URL", "where the other nodes dial this one (default: where\nit listens)",
     .text = &settings.advertise},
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
    {"heartbeat", "DURATION", "between signs of life on a link (default 1s)",
     .ms = &settings.heartbeat_ms},
    {"link-timeout", "DURATION", "silence that ends a link (default 10s)",
     .ms = &settings.link_timeout_ms},
    {"drain", "DURATION", "how long to let work finish when told to stop\n(default 5s)",
     .ms = &settings.drain_ms, .zero = true},
    {"workers", "N", "threads (default: one for each core)", .count = &settings.workers,
     .max = 256},
    {"spin", "DURATION",
     "how long an idle thread polls before it sleeps;\n0 is off (default 100us)",
     .us = &settings.spin_us, .zero = true},
    {0},
};

static const option_group groups[] = {
    {"Network", network_options},
    {"Storage", store_options},
    {"Cluster: brokers with the same --store are one bus", cluster_options},
    {"Limits and tuning", tuning_options},
    {"Other options", program_options},
    {0},
};

static bsk_err check_store(void) {
    if (settings.store && settings.data)
        return bsk_fail(BSK_EINVAL, "--data cannot be used with --store");
    if (settings.store && settings.max_store)
        return bsk_fail(BSK_EINVAL, "--max-store cannot be used with --store");
    if (settings.lease_ms &&
        (settings.lease_ms < BSK_SHORTEST_LEASE_MS || settings.lease_ms > BSK_LONGEST_LEASE_MS))
        return bsk_fail(BSK_EINVAL, "--lease: a lease is from 100 ms to an hour");
    if (settings.store) return BSK_OK;
    if (settings.schema) return bsk_fail(BSK_EINVAL, "--schema needs --store");
    if (settings.lease_ms) return bsk_fail(BSK_EINVAL, "--lease needs --store");
    if (settings.data && strstr(settings.data, "://"))
        return bsk_fail(BSK_EINVAL, "--data takes a directory; a database's URL needs --store");
    if (!settings.data) settings.data = "./busker-data";
    return *settings.data ? BSK_OK : bsk_fail(BSK_EINVAL, "--data: the name is empty");
}

static bsk_err check(void) {
    bsk_err err = check_store();
    if (err) return err;
    if (settings.key && settings.insecure)
        return bsk_fail(BSK_EINVAL, "--insecure cannot be used with --key");
    if (settings.key && !settings.allow.count)
        return bsk_fail(BSK_EINVAL, "--key needs --allow, to say whose keys are let in");
    if (!settings.key && settings.allow.count)
        return bsk_fail(BSK_EINVAL, "--allow needs --key, the broker's own key");
    return bsk_url_check(settings.listen);
}

bsk_err settings_parse(int argc, char **argv) {
    text_list operands = {0};
    bsk_err err = options_parse(argc, argv, groups, OPTIONS_ANYWHERE, &operands);
    if (!err && operands.count && strncmp(operands.items[0], "postgres", 8) == 0)
        err = bsk_fail(BSK_EINVAL, "a database's URL needs --store"); /* it may hold a password */
    if (!err && operands.count)
        err = bsk_fail(BSK_EINVAL, "unexpected argument '%s'; see --help", operands.items[0]);
    free(operands.items);
    return err || program.help || program.version ? err : check();
}

void settings_free(void) {
    options_free(groups);
}

bsk_err settings_print_help(const command *const *commands) {
    puts("Usage: buskerd [OPTION...]\n"
         "       buskerd COMMAND [ARGUMENT...]\n\n"
         "Serves a message bus, Spaces and a directory of nodes. Prints `buskerd ready on\n"
         "URL` once it does, and logs to standard error. On SIGTERM or SIGINT it lets\n"
         "consumers finish what they hold, and exits 0.");
    commands_print(commands);
    options_print(groups);
    puts("\nExamples:\n"
         "  buskerd &\n"
         "  buskerd --data /var/lib/busker --max-store 50GB\n"
         "  buskerd --store postgresql://busker@db/busker --name one\n"
         "  buskerd --listen ipc:///run/busker.sock\n"
         "  buskerd --listen 'tcp://*:7460' --key broker --allow clients/");
    return program_flush();
}
