#include "route.h"

#include "descriptors.h"
#include "program/report.h"
#include "settings.h"
#include "size_filter.h"

#include <stdio.h>
#include <stdlib.h>

enum { RELEARN_MS = 1000 };

static const route_kind *const kinds[] = {
    &pull_kind, &sub_kind, &push_kind, &pub_kind, &rep_kind, &req_kind, &majordomo_kind, NULL,
};

static bsk_err check_lossy(const route *self) {
    if (self->channel == BSK_TOPIC || settings.lossy) return BSK_OK;
    return bsk_fail(BSK_EINVAL,
                    "a %s route would ack messages of %s that no peer may ever get; use req, whose "
                    "peers ack by replying, or accept the loss with --lossy",
                    self->kind->name, self->address);
}

static bsk_err check_address(route *self) {
    address_rule rule = self->kind->takes;
    char whole[512];
    snprintf(whole, sizeof whole, rule == A_QUEUE_PREFIX ? "%sNAME" : "%s", self->address);
    bsk_err err = bsk_address_check(whole, rule == A_TOPIC_UNLESS_LOSSY, &self->channel);
    if (!err && rule == A_TOPIC_UNLESS_LOSSY) return check_lossy(self);
    if (err || rule == ANY_ADDRESS || self->channel == BSK_QUEUE) return err;
    if (rule == A_QUEUE_OR_STREAM && self->channel == BSK_STREAM) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "a %s route needs a queue, and %s is not one", self->kind->name,
                    self->address);
}

static void name_counters(route *self) {
    snprintf(self->counters.name, sizeof self->counters.name, "%s %s %s", self->kind->name,
             self->proxy.endpoint.text, self->address);
}

bsk_err route_parse(char **words, route **out) {
    const route_kind *const *kind = kinds;
    while (*kind && strcmp((*kind)->name, words[0]) != 0) kind++;
    if (!*kind) return bsk_fail(BSK_EINVAL, "unknown kind of route '%s'; see --help", words[0]);
    route *self = *out = calloc(1, (*kind)->size);
    if (!self) return bsk_fail(BSK_ENOMEM, "out of memory");
    self->kind = *kind;
    self->address = words[2];
    self->task = (task){.run = self->kind->run, .owner = self};
    endpoint *where = &self->proxy.endpoint;
    bsk_err err = check_address(self);
    if (!err) err = endpoint_parse(words[1], where);
    if (err) return err;
    name_counters(self);
    if (!where->binds || endpoint_is_local(where) || settings.allow.count || settings.insecure)
        return BSK_OK;
    return bsk_fail(BSK_EINVAL, "%s is not loopback, so it needs --key and --allow, or --insecure",
                    where->text);
}

bsk_err route_open(route *self, bsk_bus *bus) {
    const route_kind *kind = self->kind;
    self->bus = bus;
    bsk_err err = descriptors_claim(DESCRIPTORS_PER_ROUTE);
    if (!err) err = socket_proxy_open(&self->proxy, self);
    if (!err && kind->socket_type != SOCKET_PER_PEER)
        err =
            socket_open(&self->socket, kind->socket_type, self->proxy.endpoint.binds, &self->task);
    if (!err && kind->open) err = kind->open(self);
    name_counters(self);
    return err ? bsk_wrap(err, "%s", self->counters.name) : BSK_OK;
}

static void wake(route *self) {
    if (self->kind->run && !self->closed) task_wake(&self->task);
}

void route_stop(route *self) {
    self->stopping = true;
    socket_proxy_stop(&self->proxy);
    if (self->kind->stop) self->kind->stop(self);
    wake(self);
}

bool route_is_done(route *self) {
    return self->failed || !self->kind->is_done || self->kind->is_done(self);
}

void route_give_up(route *self) {
    if (self->kind->give_up) self->kind->give_up(self);
    wake(self);
}

bool route_has_told_clients(route *self) {
    return !self->kind->give_up || route_is_done(self);
}

void route_close(route *self) {
    if (self->closed) return;
    self->closed = true;
    self->kind->close(self);
    socket_flush_and_close(&self->socket);
    task_cancel(&self->task);
    socket_proxy_pause(&self->proxy, false);
}

void route_free(route *self) {
    if (!self) return;
    route_close(self);
    socket_proxy_close(&self->proxy);
    free(self);
}

void route_fail_if(route *self, bsk_err err) {
    if (!err || self->failed) return;
    complain("%s: %s", self->counters.name, bsk_detail());
    self->failed = true;
}

void route_learn_limit(route *self, bsk_producer *producer) {
    bsk_producer_stats stats = {.size = sizeof stats};
    if (loop_now_ms() < self->relearn_ms || bsk_producer_get_stats(producer, 0, &stats) ||
        !stats.connected)
        return;
    size_filters_learn(stats.max_payload_bytes);
    self->relearn_ms = loop_now_ms() + RELEARN_MS;
}

static bsk_err open_consumer(route *self, const char *address, bsk_consumer_options options,
                             int64_t timeout_ms, bsk_consumer **out) {
    char group[32];
    snprintf(group, sizeof group, "gateway-%s", self->kind->name);
    if (self->channel == BSK_STREAM) options.group = settings.group ? settings.group : group;
    options.size = sizeof options;
    bsk_err err = bsk_consumer_open(self->bus, address, &options, timeout_ms, out);
    if (!err) size_filters_learn(bsk_consumer_max_payload(*out));
    return err;
}

bsk_err route_consume(route *self, const char *address, bsk_consumer_options options,
                      int64_t timeout_ms, task *watcher, bsk_consumer **out) {
    int fd = -1;
    bsk_err err = open_consumer(self, address, options, timeout_ms, out);
    if (!err) err = bsk_consumer_fd(*out, &fd);
    return err ? err : task_watch(watcher, fd, false);
}

bsk_err route_try_consuming(route *self) {
    bsk_consumer *consumer = NULL;
    bsk_err err = open_consumer(self, self->address, (bsk_consumer_options){.hold = 1},
                                open_wait_ms(self->channel), &consumer);
    bsk_consumer_close(consumer);
    return err;
}

bsk_err route_read_errors(route *self, bsk_consumer *consumer) {
    for (const bsk_channel_error *error; consumer && !bsk_next_error(consumer, 0, &error);) {
        if (error->kind == BSK_REFUSED) return bsk_fail(BSK_EFAILED, "%s", error->text);
        if (error->kind == BSK_GAP) counters_note(&self->counters, LOST, 1, "%s", error->text);
        else
            counters_note(&self->counters, error->kind == BSK_MESSAGES_LOST ? LOST : NOTICE,
                          error->count, "%s", error->text);
    }
    return BSK_OK;
}

bool route_passes_over(route *self, bsk_delivery *delivery) {
    if (self->channel != BSK_STREAM || !bsk_is_deletion(delivery)) return false;
    counters_note(&self->counters, NOTICE, 1, "passed over a deletion, since peers see no keys");
    bsk_ack(delivery, NULL);
    return true;
}

bsk_err route_join(route *self, const inner_socket **socket, void **peer) {
    *socket = &self->socket;
    return self->kind->join ? self->kind->join(self, socket, peer) : BSK_OK;
}

void route_leave(route *self, void *peer) {
    if (self->kind->leave) self->kind->leave(self, peer);
    wake(self);
}
