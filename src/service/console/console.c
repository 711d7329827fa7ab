#include "console.h"

#include "http.h"
#include "program/report.h"
#include "service/http/address.h"
#include "survey_cache.h"

#include <busker/runtime.h>
#include <stdlib.h>
#include <unistd.h>

struct console {
    int listener; /* until the server has it */
    url_text url;
    bool on_loopback;
    http_server server;
};

static bool is_off(const console_settings *given) {
    return given->address && strcmp(given->address, "off") == 0;
}

static bsk_err find_address(const console_settings *given, ip_address *out) {
    const char *text = given->address ? given->address : DEFAULT_HTTP;
    bsk_err err = ip_find(text, out);
    if (err || given->insecure || ip_is_loopback(out)) return err;
    return bsk_fail(
        BSK_EINVAL,
        "%s is not loopback, and the console is not encrypted, so it needs --http-insecure", text);
}

bsk_err console_check(const console_settings *given) {
    return is_off(given) ? BSK_OK : find_address(given, &(ip_address){0});
}

bsk_err console_open(bsk_runtime *rt, const console_settings *given, console **out) {
    *out = NULL;
    if (is_off(given)) return BSK_OK;
    ip_address address = {0};
    bsk_err err = find_address(given, &address);
    if (err) return err;
    console *self = malloc(sizeof *self);
    if (!self) return bsk_fail(BSK_ENOMEM, "out of memory");
    *self = (console){.url = ip_url(&address, false),
                      .on_loopback = ip_is_loopback(&address),
                      .server.given = given};
    self->listener = ip_listen(&address);
    if (self->listener >= 0 && ip_of_socket(self->listener, &address)) {
        self->url = ip_url(&address, false);
        *out = self;
        return BSK_OK;
    }
    err = fail_errno("cannot serve the console on %s", self->url.text);
    console_close(self);
    if (given->address) return err;
    bsk_log(rt, BSK_LOG_WARNING, "%s; going on without it (see --http)", bsk_detail());
    return BSK_OK;
}

/* Without a token, the console shows messages only if whoever reaches it could also read them from
 * the bus. */
static const char *reason_to_withhold(const console *self, console_broker broker) {
#define NOT_SHOWN "messages are not shown without a token, because "
    if (broker.keyed) return NOT_SHOWN "this broker requires keys";
    if (broker.only_ipc)
        return NOT_SHOWN "this broker listens on ipc://, which file permissions guard";
    return self->on_loopback ? NULL : NOT_SHOWN "the console is not on loopback";
}

bsk_err console_serve(console *self, console_broker broker) {
    http_request *common = &self->server.common;
    *common = (http_request){.broker = broker,
                             .started_ms = bsk_now_ms(broker.rt),
                             .withheld = reason_to_withhold(self, broker)};
    bsk_err err = health_actor_spawn(broker.rt, &common->health_actor);
    if (!err) err = survey_cache_open(broker.rt, broker.bus, &common->surveys);
    if (!err) err = http_start(&self->server, self->listener);
    if (!err) self->listener = -1;
    return err;
}

const char *console_url(const console *self) {
    return self->url.text;
}

void console_close(console *self) {
    if (!self) return;
    http_stop(&self->server);
    survey_cache_close(self->server.common.surveys);
    if (self->listener >= 0) close(self->listener);
    free(self);
}
