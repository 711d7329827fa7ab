/* The routes `pull` and `sub`: whatever comes from outside is published.
 *
 * A sender cannot be told to send a message again, so what a stream refuses, as when the store is
 * full, is kept and retried while the senders are held back. The producer halts at its first
 * failure, so nothing overtakes the refused messages, and each retry opens a new one. */
#include "route.h"
#include "settings.h"
#include "size_filter.h"
#include "unacked.h"

typedef struct {
    route base;
    bsk_producer *producer; /* NULL while the route waits to retry */
    bsk_bytes payload;      /* borrowed from the reader */
    bool waits;             /* `payload` has been read, and waits for room */
    uint64_t unsettled;     /* of a topic or a queue */
    unacked kept;           /* of a stream */
    /* How many may be in flight. After a refusal it starts at one and grows with each ack, as a
     * store that is nearly full would refuse a whole window every time. */
    uint64_t window;
    uint32_t refusals; /* since the last ack */
    int64_t retry_ms;
} inbound;

enum { RETRY_MS = 20 };

static const bsk_backoff retry_backoff = {BSK_UNBOUNDED, .first_ms = RETRY_MS, .max_ms = 1000};

static bool is_stream(const inbound *self) {
    return self->base.channel == BSK_STREAM;
}

static void close_producer(inbound *self) {
    bsk_producer_abandon(self->producer);
    self->producer = NULL;
}

static bsk_err open_producer(inbound *self, int64_t timeout_ms) {
    route *base = &self->base;
    const bsk_producer_options options = {
        .size = sizeof options, .unknown_after_ms = BSK_FOREVER, .halt_on_failure = true};
    int fd = -1;
    bsk_err err =
        bsk_producer_open(base->bus, base->address, &options, timeout_ms, &self->producer);
    if (!err) err = bsk_producer_fd(self->producer, &fd);
    if (!err) err = task_watch(&base->task, fd, false);
    if (err) close_producer(self);
    return err;
}

static bsk_err open_inbound(route *base) {
    inbound *self = (inbound *)base;
    if (base->kind == &sub_kind) zmq_setsockopt(base->socket.zmq, ZMQ_SUBSCRIBE, "", 0);
    self->window = UINT64_MAX / 2;
    bsk_err err = open_producer(self, open_wait_ms(base->channel));
    if (!err) route_learn_limit(base, self->producer);
    return err;
}

static void handle_stream_outcome(inbound *self, const bsk_outcome *outcome) {
    if (outcome->kind == BSK_ACKED) {
        unacked_forget(&self->kept, outcome->count);
        self->window += outcome->count;
        self->refusals = 0;
    } else if (outcome->kind == BSK_UNKNOWN) {
        counters_note(&self->base.counters, REPEATED, outcome->count,
                      "publishing again what may have been stored: %s", outcome->reason);
    }
}

/* Returns why the producer takes no more, if so. */
static bsk_err read_outcomes(inbound *self) {
    if (!self->producer) return BSK_OK;
    const bsk_outcome *outcome;
    bsk_err err;
    while (!(err = bsk_next_outcome(self->producer, 0, &outcome))) {
        if (is_stream(self)) {
            handle_stream_outcome(self, outcome);
            continue;
        }
        self->unsettled -= outcome->count;
        if (outcome->kind != BSK_ACKED)
            counters_note(&self->base.counters, LOST, outcome->count, "a publish ended %s: %s",
                          bsk_outcome_name(outcome->kind), outcome->reason);
    }
    return err == BSK_ETIMEOUT ? BSK_OK : err;
}

/* Errors worth a retry: the producer has halted, or the store could not open the stream. */
static bool is_retryable(bsk_err err) {
    return err == BSK_EFAILED || err == BSK_EUNKNOWN || err == BSK_ECLOSED || err == BSK_ESYSTEM ||
           err == BSK_ENOMEM;
}

static void retry_or_fail(inbound *self, bsk_err err) {
    route *base = &self->base;
    if (!is_stream(self) || !is_retryable(err)) {
        route_fail_if(base, err);
        return;
    }
    if (!self->refusals++)
        counters_note(&base->counters, NOTICE, 1, "holding senders back: %s", bsk_detail());
    bsk_producer_stats stats = {.size = sizeof stats};
    if (self->producer && !bsk_producer_get_stats(self->producer, 0, &stats) &&
        stats.max_payload_bytes < size_filters_limit())
        size_filters_learn(stats.max_payload_bytes); /* no retry could store a larger one */
    close_producer(self);
    unacked_rewind(&self->kept);
    self->window = 1;
    self->retry_ms = loop_now_ms() + bsk_backoff_ms(&retry_backoff, self->refusals);
}

static bool take_message(inbound *self) {
    reader *in = &self->base.socket.in;
    while (!self->waits && reader_next_message(in)) {
        self->base.counters.in++;
        self->waits = !reader_payload(in, &self->payload);
        if (!self->waits) counters_note(&self->base.counters, LOST, 1, "%s", bsk_detail());
    }
    return self->waits;
}

/* A producer that has yet to open does not know the limit. */
static bsk_err publish(inbound *self, bsk_bytes payload) {
    if (payload.size > size_filters_limit())
        return bsk_fail(BSK_ETOOBIG, "a payload of %zu bytes is past the limit of %zu",
                        payload.size, size_filters_limit());
    bsk_publish_options options = payload_options(payload);
    return bsk_publish(self->producer, payload, &options, 0);
}

/* The next three functions fail if input is left over; BSK_EFULL means that it waits for room. */

static bsk_err publish_directly(inbound *self) {
    for (; take_message(self); self->waits = false) {
        bsk_err err = publish(self, self->payload);
        if (err && err != BSK_ETOOBIG && err != BSK_ENOMEM) return err;
        if (err) counters_note(&self->base.counters, LOST, 1, "%s", bsk_detail());
        else self->unsettled++;
    }
    return BSK_OK;
}

static bsk_err publish_and_keep(inbound *self) {
    unacked *kept = &self->kept;
    for (;;) {
        bsk_bytes payload;
        bsk_err err;
        if (!unacked_peek(kept, &payload)) {
            if (!take_message(self)) return BSK_OK;
            if ((err = unacked_add(kept, payload = self->payload))) return err;
            self->waits = false;
        }
        if (kept->in_flight >= self->window) return BSK_EFULL;
        err = publish(self, payload);
        if (err && err != BSK_ETOOBIG) return err;
        if (err && kept->in_flight) return BSK_EFULL; /* only the oldest can be forgotten */
        unacked_mark_sent(kept);
        if (!err) continue;
        counters_note(&self->base.counters, LOST, 1, "%s", bsk_detail());
        unacked_forget(kept, 1);
    }
}

static bsk_err publish_input(inbound *self) {
    if (!self->producer) return BSK_EFULL;
    route_learn_limit(&self->base, self->producer);
    return is_stream(self) ? publish_and_keep(self) : publish_directly(self);
}

static uint64_t count_unsettled(const inbound *self) {
    return self->unsettled + self->kept.count;
}

static void run_inbound(void *owner) {
    inbound *self = owner;
    route *base = &self->base;
    if (base->failed) return;
    bool reopens = !self->producer && loop_now_ms() >= self->retry_ms;
    bsk_err ended = reopens ? open_producer(self, 0) : read_outcomes(self);
    bsk_err blocked = ended ? ended : publish_input(self);
    /* The producer's descriptor is edge-triggered. While it was readable because there was room, it
     * could not signal new outcomes, so read them again. */
    uint64_t before = count_unsettled(self);
    if (!ended) ended = read_outcomes(self);
    if (ended) retry_or_fail(self, ended);
    else if (blocked && count_unsettled(self) != before) task_wake(&base->task);
    else if (blocked && blocked != BSK_EFULL) task_wake_by(&base->task, loop_now_ms() + RETRY_MS);
    if (!self->producer) task_wake_by(&base->task, self->retry_ms);
    socket_proxy_pause(&base->proxy, blocked || ended);
}

static void stop_inbound(route *base) {
    socket_proxy_end_input(&base->proxy, loop_later(loop_now_ms(), settings.drain_ms / 2));
}

static bool is_done(route *base) {
    inbound *self = (inbound *)base;
    return !base->proxy.count && !base->task.is_ready && !self->waits && !count_unsettled(self);
}

static void close_inbound(route *base) {
    inbound *self = (inbound *)base;
    read_outcomes(self);
    uint64_t left = count_unsettled(self);
    for (; base->socket.zmq && take_message(self); self->waits = false) left++;
    if (left) counters_note(&base->counters, LOST, left, "stopping before the bus has acked all");
    bsk_producer_abandon(self->producer);
    unacked_free(&self->kept);
}

#define INBOUND                                                                              \
    .size = sizeof(inbound), .takes = ANY_ADDRESS, .open = open_inbound, .run = run_inbound, \
    .stop = stop_inbound, .is_done = is_done, .close = close_inbound

const route_kind pull_kind = {.name = "pull", .socket_type = ZMQ_PULL, INBOUND};
const route_kind sub_kind = {.name = "sub", .socket_type = ZMQ_SUB, INBOUND};
