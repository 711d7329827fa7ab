#include "settings.h"

#include "program/program.h"

#include <stdio.h>
#include <stdlib.h>

gateway_settings settings = {
    .patience_ms = 1000,
    .deadline_ms = 30 * 60 * 1000,
    .heartbeat_ms = 2500,
    .drain_ms = 5000,
    .hwm = 256,
    .hwm_bytes = 32 * MIB,
    .max_frame = GIB,
};

static const option network_options[] = {
    {"server", "URL[,URL]", "the broker (default: $BUSKER_URL, else\n" BSK_DEFAULT_URL ")",
     .text = &settings.broker.urls, .letter = 's'},
    {"key", "FILE", "the gateway's own key, from `busker keygen`", .text = &settings.key},
    {"server-key", "FILE", "encrypt the link to the broker, whose key this is",
     .text = &settings.broker.server_key},
    {"allow", "FILE|DIR", "encrypt the @ endpoints, and let these public\nkeys in; may be repeated",
     .list = &settings.allow},
    {"peer-key", "FILE", "encrypt the > endpoints, whose key this is", .text = &settings.peer_key},
    {"insecure", NULL, "bind off loopback with no keys, open to anyone",
     .flag = &settings.insecure},
    {0},
};

static const option route_options[] = {
    {"group", "NAME", "the group that reads a stream (default\ngateway-KIND)",
     .text = &settings.group},
    {"lossy", NULL,
     "let push and pub take from a queue or a stream,\nand ack what may reach nobody",
     .flag = &settings.lossy},
    {"patience", "DURATION",
     "how long a slow SUB, or PULL on a topic, holds\nothers back (default 1s)",
     .ms = &settings.patience_ms, .zero = true, .forever = true},
    {"wait", "DURATION",
     "how long a request waits while its queue has no\nconsumer (default forever; majordomo 10s)",
     .ms = &settings.wait_ms, .forever = true},
    {"error-reply", "TEXT",
     "answer a failed request with this frame and the\ncause (default: no answer)",
     .text = &settings.error_reply},
    {"deadline", "DURATION",
     "how long an outside worker may take before its job\nis offered to others too (default 30m)",
     .ms = &settings.deadline_ms, .forever = true},
    {"heartbeat", "DURATION", "Majordomo's interval (default 2500ms)",
     .ms = &settings.heartbeat_ms},
    {"hwm", "N", "messages queued for each peer (default 256)", .count = &settings.hwm,
     .max = INT32_MAX},
    {"hwm-bytes", "SIZE", "bytes queued for each peer (default 32MiB)", .size = &settings.hwm_bytes,
     .max = GIB},
    {"max-frame", "SIZE",
     "a larger frame ends its connection (default: only\nthe broker's payload limit applies)",
     .size = &settings.max_frame, .max = GIB},
    {"drain", "DURATION", "how long to flush when told to stop (default 5s)",
     .ms = &settings.drain_ms, .zero = true},
    {0},
};

static const option_group groups[] = {
    {"Network", network_options},
    {"Routes", route_options},
    {"Other options", program_options},
    {0},
};

static bsk_err check(void) {
    if (!settings.words.count) return bsk_fail(BSK_EINVAL, "missing ROUTE; see --help");
    if (settings.words.count % WORDS_PER_ROUTE)
        return bsk_fail(BSK_EINVAL, "a route is three words, KIND ENDPOINT ADDRESS; see --help");
    bool needs_key = settings.allow.count || settings.peer_key || settings.broker.server_key;
    if (needs_key && !settings.key)
        return bsk_fail(BSK_EINVAL, "--allow, --peer-key and --server-key need --key");
    if (settings.key && !needs_key)
        return bsk_fail(BSK_EINVAL, "--key needs --allow, --peer-key or --server-key");
    if (settings.allow.count && settings.insecure)
        return bsk_fail(BSK_EINVAL, "--insecure cannot be used with --allow");
    if (settings.broker.server_key) settings.broker.key = settings.key;
    return BSK_OK;
}

bsk_err settings_parse(int argc, char **argv) {
    bsk_err err = options_parse(argc, argv, groups, OPTIONS_ANYWHERE, &settings.words);
    return err || program.help || program.version ? err : check();
}

void settings_free(void) {
    options_free(groups);
    free(settings.words.items);
}

bsk_err settings_print_help(void) {
    puts("Usage: busker-gateway [OPTION...] ROUTE...\n\n"
         "Joins plain ZeroMQ programs to the bus. A route is KIND ENDPOINT ADDRESS; an\n"
         "endpoint that begins with @ binds, and one with > connects. Prints\n"
         "`busker-gateway ready` once it serves.\n\n"
         "  KIND       The program  Effect\n"
         "  pull, sub  PUSH, PUB    its messages are published\n"
         "  push, pub  PULL, SUB    it gets the topic's messages\n"
         "  rep        REQ          its requests become calls\n"
         "  req        REP          it serves the queue\n"
         "  majordomo  MDP 0.1      service NAME is the address followed by NAME");
    options_print(groups);
    puts("\nExamples:\n"
         "  busker-gateway pull @tcp://127.0.0.1:5557 stream:in\n"
         "  busker-gateway sub '>tcp://127.0.0.1:5556' topic:in pub @ipc://all 'topic:>'\n"
         "  busker-gateway --key gate --allow clients/ majordomo '@tcp://*:5555' queue:");
    return program_flush();
}
