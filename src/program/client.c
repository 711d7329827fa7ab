#include "program/client.h"

#include "program/program.h"
#include "program/report.h"

#include <stdlib.h>

enum { SHUTDOWN_MS = 3000 };

client_settings client_given;

const option client_options[] = {
    {"server", "URL[,URL]", "the broker (default: $BUSKER_URL, else\n" BSK_DEFAULT_URL ")",
     .text = &client_given.urls, .letter = 's'},
    {"identity", "FILE", "your key, from `busker keygen`", .text = &client_given.key},
    {"key", "FILE", "the same, except after `pub`", .text = &client_given.key},
    {"server-key", "FILE", "the broker's public key", .text = &client_given.server_key},
    {0},
};

bsk_err client_prepare(const client_settings *settings, client_target *out) {
    *out = (client_target){.urls = settings->urls ? settings->urls : bsk_default_urls(),
                           .encrypted = settings->key || settings->server_key};
    if (!out->encrypted) return BSK_OK;
    if (!settings->key)
        return bsk_fail(BSK_EINVAL, "--server-key needs your own key too: give --identity FILE");
    if (!settings->server_key)
        return bsk_fail(BSK_EINVAL, "--identity FILE needs --server-key, the broker's public key");
    bsk_err err = bsk_keypair_read(settings->key, &out->own);
    return err ? err : bsk_key_read(settings->server_key, &out->server);
}

bsk_err check_is_stream(const char *address, const char *what) {
    bsk_channel_kind kind;
    bsk_err err = bsk_address_check(address, false, &kind);
    if (err || kind == BSK_STREAM) return err;
    return bsk_fail(BSK_EINVAL, "only a stream has %s, and %s is not one", what, address);
}

static void complain_of_warnings(void *user, bsk_log_level level, const char *line) {
    (void)user;
    if (level >= BSK_LOG_WARNING) complain("%s", line);
}

static bsk_err start_runtime(client *self) {
    static bsk_log_level log_level = BSK_LOG_DEBUG;
    const bsk_runtime_options options = {
        .size = sizeof options,
        .workers = 1,                           /* the command has a thread of its own */
        .max_message_bytes = MAX_MESSAGE_BYTES, /* the broker sets the real limit */
        .logger =
            program.verbose ? report_logger(&log_level) : (bsk_logger){complain_of_warnings, NULL},
    };
    return bsk_start(&options, &self->rt);
}

static bsk_err start_net(client *self, const client_target *target, bsk_net **net) {
    *self = (client){.urls = target->urls};
    const bsk_net_options options = {
        .size = sizeof options,
        .keypair = target->encrypted ? &target->own : NULL,
        .server_key = target->encrypted ? &target->server : NULL,
    };
    bsk_err err = start_runtime(self);
    return err ? err : bsk_net_start(self->rt, &options, net);
}

bsk_err client_connect(client *self, const client_target *target, int64_t timeout_ms) {
    bsk_net *net = NULL;
    bsk_err err = start_net(self, target, &net);
    return err ? err : bsk_bus_connect(net, self->urls, timeout_ms, &self->bus);
}

bsk_err client_open(client *self) {
    *self = (client){0};
    client_target target;
    bsk_err err = client_prepare(&client_given, &target);
    return err ? err : client_connect(self, &target, BROKER_WAIT_MS);
}

bsk_err client_open_node(client *self, bsk_node *node) {
    *self = (client){0};
    client_target target;
    bsk_err err = client_prepare(&client_given, &target);
    if (err) return err;
    if (strchr(target.urls, ',')) return client_connect(self, &target, BROKER_WAIT_MS);
    bsk_net *net = NULL;
    err = start_net(self, &target, &net);
    if (!err) err = bsk_net_connect(net, target.urls, BROKER_WAIT_MS, node);
    if (err) return err;
    err = bsk_find(self->rt, *node, "busker.bus", BROKER_WAIT_MS, NULL);
    if (err) return err == BSK_ENOTFOUND ? BSK_OK : err;
    return bsk_bus_connect(net, self->urls, BROKER_WAIT_MS, &self->bus);
}

void client_close(client *self) {
    bsk_bus_close(self->bus);
    if (bsk_shutdown(self->rt, SHUTDOWN_MS)) complain("%s", bsk_detail());
}
