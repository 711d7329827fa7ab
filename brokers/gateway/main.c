/* busker-gateway: serves its routes until it is told to stop, and then flushes them. */
#include "descriptors.h"
#include "program/program.h"
#include "program/report.h"
#include "program/signals.h"
#include "route.h"
#include "settings.h"
#include "size_filter.h"

#include <stdio.h>
#include <stdlib.h>

/* Messages that are queued for peers get this long, even if --drain has been used up. */
enum { LAST_WRITES_MS = 500, STOPPING_TICK_MS = 20 };

typedef struct {
    client broker;
    route **routes;
    size_t count;
} gateway;

static bsk_err parse_routes(gateway *self) {
    size_t count = settings.words.count / WORDS_PER_ROUTE;
    self->routes = calloc(count, sizeof *self->routes);
    if (!self->routes) return bsk_fail(BSK_ENOMEM, "out of memory");
    bsk_err err = BSK_OK;
    for (; !err && self->count < count; self->count++)
        err = route_parse(settings.words.items + self->count * WORDS_PER_ROUTE,
                          &self->routes[self->count]);
    return err;
}

static bsk_err start(gateway *self) {
    client_target target;
    descriptors_count();
    bsk_err err = parse_routes(self);
    if (!err) err = sockets_read_keys();
    if (!err) err = client_prepare(&settings.broker, &target);
    if (!err) err = signals_catch();
    if (!err) err = client_connect(&self->broker, &target, BROKER_WAIT_MS);
    if (!err) err = loop_open();
    if (!err) err = size_filters_start();
    if (!err) err = sockets_open();
    for (size_t i = 0; !err && i < self->count; i++)
        err = route_open(self->routes[i], self->broker.bus);
    if (err) return err;
    for (size_t i = 0; i < self->count; i++) say("serving %s", self->routes[i]->counters.name);
    puts("busker-gateway ready");
    return program_flush();
}

static bool all(const gateway *self, bool (*holds)(route *)) {
    for (size_t i = 0; i < self->count; i++)
        if (!holds(self->routes[i])) return false;
    return true;
}

static bool is_healthy(route *each) {
    return !each->failed;
}

static bool has_lost_nothing(route *each) {
    return each->counters.problems[LOST] == 0;
}

static bool has_no_connections(route *each) {
    return each->proxy.count == 0;
}

/* A second signal ends the wait. */
static void run_until(const gateway *self, bool (*holds)(route *), int64_t deadline_ms) {
    while (!all(self, holds) && loop_now_ms() < deadline_ms && stop_requests() < 2)
        loop_run_once(loop_now_ms() + STOPPING_TICK_MS);
}

static void run_last_writes(const gateway *self, bool (*holds)(route *), int64_t deadline_ms) {
    loop_run_once(0);
    int64_t least_ms = loop_now_ms() + LAST_WRITES_MS;
    run_until(self, holds, deadline_ms > least_ms ? deadline_ms : least_ms);
}

static void report(route *each) {
    size_t stalled = socket_proxy_count_stalled(&each->proxy);
    if (stalled)
        counters_note(&each->counters, LOST, stalled, "stopping with messages queued for a peer");
    if (!has_no_connections(each))
        complain("%s: stopping with %zu of its connections unfinished", each->counters.name,
                 each->proxy.count);
    counters_report(&each->counters);
}

static void for_each(const gateway *self, void (*act)(route *)) {
    for (size_t i = 0; i < self->count; i++) act(self->routes[i]);
}

static void flush(const gateway *self) {
    int64_t deadline_ms = loop_later(loop_now_ms(), settings.drain_ms);
    for_each(self, route_stop);
    run_until(self, route_is_done, deadline_ms);
    for_each(self, route_give_up);
    run_last_writes(self, route_has_told_clients, deadline_ms);
    for_each(self, route_close);
    run_last_writes(self, has_no_connections, deadline_ms);
    for_each(self, report);
}

static int run(void) {
    gateway self = {0};
    int status = exit_status(start(&self));
    if (status == EXIT_DONE) {
        while (!stop_requests() && all(&self, is_healthy)) loop_run_once(BSK_FOREVER);
        flush(&self);
        if (!all(&self, is_healthy) || !all(&self, has_lost_nothing)) status = EXIT_FAILED;
    }
    for_each(&self, route_free);
    free(self.routes);
    sockets_close();
    client_close(&self.broker);
    return status;
}

int main(int argc, char **argv) {
    program_begin("busker-gateway");
    int status = exit_status(settings_parse(argc, argv));
    if (status == EXIT_DONE) {
        if (program.help) status = exit_status(settings_print_help());
        else if (program.version) status = exit_status(program_print_version());
        else status = run();
    }
    settings_free();
    return status;
}
