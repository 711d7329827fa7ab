#include "outbound.h"

#include "program/client.h"
#include "program/report.h"

#include <poll.h>
#include <stdlib.h>

enum { CONFIRM_MS = 2000, ERRORS_POLL_MS = 100, LEAST_STALL_MS = 1000 };
enum { UNSENT_COUNTED_MAX = 1 << 20 }; /* as a busy topic never runs dry */

static bsk_err subscribe(outbound *self, int64_t timeout_ms) {
    route *base = &self->base;
    /* A message in hand waits only for room, which --patience or the peer's leaving ends. */
    bsk_consumer_options options = {.patience_ms = self->patience_ms, .deadline_ms = BSK_FOREVER};
    return route_consume(base, base->address, options, timeout_ms, &base->task, &self->consumer);
}

static void unsubscribe(outbound *self) {
    bsk_consumer_close(self->consumer);
    self->consumer = NULL;
    self->next = self->count = 0;
}

bsk_err outbound_open(outbound *self) {
    route *base = &self->base;
    return base->channel == BSK_TOPIC ? subscribe(self, BROKER_WAIT_MS) : route_try_consuming(base);
}

static void send_batch(outbound *self) {
    for (; self->next < self->count; self->next++) {
        bsk_delivery *delivery = self->batch[self->next];
        if (!self->send(self, delivery)) return;
        self->warn_ms = 0;
        self->has_warned = false;
        self->base.counters.out++;
        bsk_ack(delivery, NULL);
    }
    task_wake(&self->base.task);
}

static bool has_room(outbound *self) {
    return !self->has_room || self->has_room(self);
}

/* A topic's messages are not redelivered, so they are taken even during shutdown. */
static void send_topic(outbound *self) {
    if (self->next == self->count) {
        self->next = 0;
        bsk_next_batch(self->consumer, 0, self->batch, OUTBOUND_BATCH, &self->count);
    }
    if (self->next < self->count) send_batch(self);
}

/* The bus cannot recall a job that has been taken, so each is taken only when it can be sent. */
static void send_jobs(outbound *self) {
    if (self->next < self->count) send_batch(self);
    for (int i = 0; i < OUTBOUND_BATCH && self->next == self->count; i++) {
        if (self->base.stopping || !has_room(self)) return;
        self->next = 0;
        if (bsk_next_batch(self->consumer, 0, self->batch, 1, &self->count)) return;
        if (route_passes_over(&self->base, self->batch[0])) self->next++;
        send_batch(self);
    }
}

/* A topic says how many messages a consumer has lost only once that consumer has room again. */
static void warn_if_stalled(outbound *self) {
    int64_t patience_ms = self->patience_ms > LEAST_STALL_MS ? self->patience_ms : LEAST_STALL_MS;
    if (!self->warn_ms) self->warn_ms = loop_later(loop_now_ms(), patience_ms);
    if (self->has_warned || loop_now_ms() < self->warn_ms) return;
    self->has_warned = true;
    complain("%s: no peer has room, so messages may be lost", self->base.counters.name);
}

void outbound_run(outbound *self, bool has_peer) {
    route *base = &self->base;
    route_fail_if(base, route_read_errors(base, self->consumer));
    if (base->channel != BSK_TOPIC) {
        if (!has_peer) unsubscribe(self);
        else if (!self->consumer && !base->stopping && has_room(self))
            route_fail_if(base, subscribe(self, 0));
    }
    if (!self->consumer) return;
    if (base->channel == BSK_TOPIC) send_topic(self);
    else send_jobs(self);
    if (self->next < self->count && base->channel == BSK_TOPIC) warn_if_stalled(self);
    /* While messages wait, the consumer's descriptor stays readable and cannot signal an error. */
    if (self->next < self->count || !has_room(self))
        task_wake_by(&base->task, loop_now_ms() + ERRORS_POLL_MS);
}

void outbound_stop(route *base) {
    outbound *self = (outbound *)base;
    if (self->consumer && base->channel != BSK_TOPIC) bsk_consumer_drain(self->consumer);
}

/* A busy topic never runs dry, and then --drain ends it. */
bool outbound_is_done(route *base) {
    outbound *self = (outbound *)base;
    return !base->proxy.count || (self->next == self->count && !base->task.is_ready);
}

/* Acks what is left, because a topic reports its dropped messages only to a consumer with room. */
static void count_unsent(outbound *self) {
    uint64_t left = 0;
    do {
        for (; self->next < self->count; self->next++, left++)
            bsk_ack(self->batch[self->next], NULL);
        self->next = 0;
    } while (left < UNSENT_COUNTED_MAX &&
             !bsk_next_batch(self->consumer, 0, self->batch, OUTBOUND_BATCH, &self->count));
    if (left) counters_note(&self->base.counters, LOST, left, "stopping with messages unsent");
    struct pollfd report = {.events = POLLIN};
    if (self->has_warned && !bsk_consumer_fd(self->consumer, &report.fd))
        poll(&report, 1, CONFIRM_MS);
}

void outbound_close(route *base) {
    outbound *self = (outbound *)base;
    if (self->consumer && base->channel == BSK_TOPIC) {
        count_unsent(self);
    } else if (self->consumer && bsk_consumer_flush(self->consumer, CONFIRM_MS)) {
        counters_note(&base->counters, NOTICE, 1, "messages may be sent again: %s", bsk_detail());
    }
    route_fail_if(base, route_read_errors(base, self->consumer));
    unsubscribe(self);
    BSK_FOR_EACH (recipient, each, &self->recipients, link) {
        socket_flush_and_close(&each->socket);
        task_cancel(&each->task);
    }
}

bsk_err outbound_join(route *base, size_t size, int socket_type, void (*run)(void *peer),
                      const inner_socket **socket, void **peer) {
    recipient *added = *peer = calloc(1, size);
    if (!added) return bsk_fail(BSK_ENOMEM, "out of memory");
    added->outbound = (outbound *)base;
    added->task = (task){.run = run, .owner = added};
    bsk_list_insert(&added->outbound->recipients, NULL, &added->link);
    if (!(added->quota = quota_new())) return bsk_fail(BSK_ENOMEM, "out of memory");
    *socket = &added->socket;
    return socket_open(&added->socket, socket_type, base->proxy.endpoint.binds, &added->task);
}

void outbound_leave(recipient *gone) {
    if (!gone) return;
    socket_close(&gone->socket);
    task_cancel(&gone->task);
    quota_release(gone->quota);
    bsk_list_remove(&gone->outbound->recipients, &gone->link);
    free(gone);
}
