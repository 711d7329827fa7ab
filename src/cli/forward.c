/* busker forward: copies a stream to another broker, the hub, whenever that can be reached. */
#include "cli/command.h"
#include "program/client.h"
#include "program/report.h"
#include "program/signals.h"
#include "program/units.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <unistd.h>

#define SOURCE "forward"

enum { POLL_MS = 100, REPORT_MS = 10000, DRAIN_MS = 1000, STOP_MS = 3000 };

static bsk_forwarder_options settings = {.size = sizeof settings};
static const char *hub_key;

static const option options[] = {
    {"group", "NAME", "ack in this group what the hub has stored, for\n`busker retain --acked`",
     .text = &settings.group, .letter = 'g'},
    {"once", NULL, "copy what the stream holds now, and exit", .flag = &settings.once},
    {"name", "NAME",
     "what the hub keeps its place under (default: one\nthat is stored with the stream)",
     .text = &settings.name},
    {"hub-key", "FILE", "the hub's public key; needs --identity", .text = &hub_key},
    {0},
};

typedef struct {
    const char *from, *to;
    client device, hub;
    bsk_forwarder *forwarder;
    bsk_coordinator *sources;
    bool has_lost;
    _Atomic uint64_t expired; /* not reported yet; it orders nothing */
    int64_t report_ms;        /* when those may be reported next */
} forwarding;

static void note_loss(void *user, uint64_t count) {
    forwarding *self = user;
    self->has_lost = true;
    complain("lost %" PRIu64 " of the messages, which retention removed before they were forwarded",
             count);
}

static void note_expired(void *user, uint64_t count) {
    atomic_fetch_add_explicit(&((forwarding *)user)->expired, count, memory_order_relaxed);
}

static void report_expired(forwarding *self) {
    uint64_t count = atomic_exchange_explicit(&self->expired, 0, memory_order_relaxed);
    if (!count) return;
    say("skipped %" PRIu64 " of the messages, which had expired", count);
    self->report_ms = bsk_now_ms(self->hub.rt) + REPORT_MS;
}

static bsk_err check_stream(const char *address) {
    bsk_channel_kind kind;
    bsk_err err = bsk_address_check(address, false, &kind);
    if (err || kind == BSK_STREAM) return err;
    return bsk_fail(BSK_EINVAL, "only streams are forwarded, and %s is not one", address);
}

/* One --identity serves whichever of the two links has a key at its other end. */
static bsk_err read_keys(const char *hub_urls, client_target *device, client_target *hub) {
    if (hub_key && !client_given.key) return bsk_fail(BSK_EINVAL, "--hub-key needs --identity");
    client_settings near = client_given, far = {hub_urls, hub_key ? near.key : NULL, hub_key};
    if (hub_key && !near.server_key) near.key = NULL;
    bsk_err err = client_prepare(&near, device);
    return err ? err : client_prepare(&far, hub);
}

/* Waits a little for the first connection, so that a refused key is reported at once. */
static bsk_err connect_hub(client *hub, const client_target *target) {
    bsk_err err = client_connect(hub, target, BROKER_WAIT_MS);
    if (err != BSK_EUNREACHABLE || settings.once) return err;
    say("waiting for the hub: %s", bsk_detail());
    client_close(hub);
    return client_connect(hub, target, 0);
}

static bsk_err start(forwarding *self, const char *hub_urls) {
    client_target device, hub;
    settings.lost = note_loss;
    settings.expired = note_expired;
    settings.user = self;
    settings.drain_ms = settings.once ? 0 : DRAIN_MS;
    bsk_err err = check_stream(self->from);
    if (!err) err = check_stream(self->to);
    if (!err) err = read_keys(hub_urls, &device, &hub);
    if (!err) err = signals_catch();
    if (!err) err = client_connect(&self->device, &device, BROKER_WAIT_MS);
    if (!err)
        err = bsk_forwarder_open(self->device.bus, self->from, &settings, STORE_WAIT_MS,
                                 &self->forwarder);
    if (!err) err = connect_hub(&self->hub, &hub);
    return err ? err : bsk_coordinator_open(self->hub.bus, NULL, &self->sources);
}

/* Until the source ends or a signal comes. */
static bsk_err await_source_end(forwarding *self, bsk_source_status *status) {
    bsk_err err = bsk_forwarder_add(self->forwarder, self->sources, SOURCE, self->to);
    if (err) return err;
    for (bool announced = false; !stop_requests();) {
        err = bsk_source_wait(self->sources, SOURCE, POLL_MS, status);
        if (err != BSK_ETIMEOUT) return bsk_source_remove(self->sources, SOURCE, STOP_MS, status);
        if (announced && bsk_now_ms(self->hub.rt) >= self->report_ms) report_expired(self);
        if (announced || status->state != BSK_SOURCE_RUNNING) continue;
        say("forwarding %s to %s at %s", self->from, self->to, self->hub.urls);
        announced = true;
    }
    return settings.once ? bsk_fail(BSK_EFAILED, "stopped before all was forwarded") : BSK_OK;
}

static void pause_for(const forwarding *self, int64_t ms) {
    int64_t end_ms = bsk_now_ms(self->hub.rt) + ms;
    for (; ms > 0 && !stop_requests(); ms = end_ms - bsk_now_ms(self->hub.rt))
        signals_poll(&(struct pollfd){0}, 1, ms);
}

/* Starts the source again after it ends: a hub that was full or restored, or that lost an outcome,
 * then tells the new source where to go on. */
static bsk_err keep_forwarding(forwarding *self) {
    const bsk_backoff retry = {.attempts = BSK_UNBOUNDED};
    for (uint32_t failures = 0; !stop_requests() || settings.once;) {
        bsk_source_status status = {.size = sizeof status};
        bsk_err err = await_source_end(self, &status);
        if (!err || !status.code) return err;
        bool hub_refused = status.code == BSK_EFAILED || status.failed + status.unknown;
        if (settings.once || status.code == BSK_EFENCED || !hub_refused)
            return bsk_fail(BSK_EFAILED, "%s", status.text);
        failures = status.acked ? 1 : failures + 1;
        int64_t ms = bsk_backoff_ms(&retry, failures);
        complain("%s; trying again in %s", status.text, print_duration(ms).text);
        pause_for(self, ms);
    }
    return BSK_OK;
}

static int run(char **operands) {
    forwarding self = {.from = operands[0], .to = operands[2]};
    bsk_err err = start(&self, operands[1]);
    int status = exit_status(err ? err : keep_forwarding(&self));
    report_expired(&self);
    /* An absent hub is not worth waiting for: it has the position, so leaving loses nothing. */
    if (self.sources && bsk_coordinator_close(self.sources, STOP_MS)) _exit(status);
    bsk_forwarder_close(self.forwarder);
    client_close(&self.hub);
    client_close(&self.device);
    return !status && self.has_lost ? EXIT_FAILED : status;
}

const command forward_command = {
    .name = "forward",
    .summary = "copy a stream to another broker, once and in order",
    .usage = "stream:FROM URL stream:TO [OPTION...]",
    .about = "Copies a stream of this broker into one of the hub, the broker at URL, and follows\n"
             "it. Each message arrives once and in order, however long the hub is away and\n"
             "whichever of the three programs is killed. It keeps its expiry, and one that has\n"
             "expired is skipped. Deletions are copied too.",
    .examples = "  busker forward stream:readings tcp://hub:7460 stream:all\n"
                "  busker forward stream:readings tcp://hub:7460 stream:all --group hub --once\n"
                "  busker forward stream:a tcp://hub:7460 stream:a --identity me --hub-key hub",
    .options = options,
    .needs = {"stream:FROM", "URL", "stream:TO"},
    .max_operands = 3,
    .run = run,
};
