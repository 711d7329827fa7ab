#include "cli/client.h"

#include "program/keyfile.h"
#include "program/program.h"
#include "program/report.h"

#include <stdlib.h>

enum { SHUTDOWN_MS = 3000 };

static struct {
    const char *urls;
    const char *key;
    const char *server_key;
} settings;

const option client_options[] = {
    {"server", "URL[,URL]", "the broker (default: $BUSKER_URL, else\n" DEFAULT_URL ")",
     .text = &settings.urls, .letter = 's'},
    {"key", "FILE", "your key, from `busker keygen`; with `pub` it must\ncome before the command",
     .text = &settings.key},
    {"server-key", "FILE", "the broker's public key", .text = &settings.server_key},
    {0},
};

static const char *broker_urls(void) {
    if (settings.urls) return settings.urls;
    const char *urls = getenv("BUSKER_URL");
    return urls && *urls ? urls : DEFAULT_URL;
}

static bsk_err read_keys(bsk_keypair *own, bsk_curve_key *server) {
    if (!settings.key)
        return bsk_fail(BSK_EINVAL, "--server-key needs your own key too: "
                                    "put --key FILE before the command");
    if (!settings.server_key)
        return bsk_fail(BSK_EINVAL, "--key FILE needs --server-key, the broker's public key");
    bsk_err err = keyfile_read_pair(settings.key, own);
    return err ? err : keyfile_read_public(settings.server_key, server);
}

static bsk_err start_runtime(client *self) {
    static bsk_log_level log_level = BSK_LOG_DEBUG;
    const bsk_runtime_options options = {
        .size = sizeof options,
        .workers = 1,                           /* the command has a thread of its own */
        .max_message_bytes = MAX_MESSAGE_BYTES, /* the broker sets the real limit */
        .logger = program.verbose ? report_logger(&log_level) : (bsk_logger){0},
    };
    return bsk_start(&options, &self->rt);
}

bsk_err client_open(client *self) {
    *self = (client){.urls = broker_urls()};
    bsk_keypair own;
    bsk_curve_key server;
    bsk_net_options options = {.size = sizeof options};
    bsk_err err = BSK_OK;
    if (settings.key || settings.server_key) {
        err = read_keys(&own, &server);
        options.keypair = &own;
        options.server_key = &server;
    }
    bsk_net *net = NULL;
    if (!err) err = start_runtime(self);
    if (!err) err = bsk_net_start(self->rt, &options, &net);
    if (!err) err = bsk_bus_connect(net, self->urls, BROKER_WAIT_MS, &self->bus);
    return err;
}

void client_close(client *self) {
    bsk_bus_close(self->bus);
    if (bsk_shutdown(self->rt, SHUTDOWN_MS)) complain("%s", bsk_detail());
}
