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
    bsk_producer *producer; /* NULL while it waits to retry */
    bsk_bytes payload;      /* the reader's, while it waits for room */
    bool waits;
    uint64_t unsettled; /* of a topic or a queue */
    unacked kept;       /* of a stream */
    /* How many may be in flight. After a refusal it starts at one and grows with each ack, as a
     * store that is nearly full would refuse a whole window every time. */
    uint64_t allowance;
    uint32_t refusals; /* since the last ack */
    int64_t retry_ms;
} intake;

enum { RETRY_MS = 20 };

static const bsk_backoff retry_pace = {BSK_UNBOUNDED, .first_ms = RETRY_MS, .max_ms = 1000};

static bool is_stream(const intake *self) {
    return self->base.channel == BSK_STREAM;
}

static void close_producer(intake *self) {
    bsk_producer_abandon(self->producer);
    self->producer = NULL;
}

static bsk_err open_producer(intake *self, int64_t timeout_ms) {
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

static bsk_err open_intake(route *base) {
    intake *self = (intake *)base;
    if (base->kind == &sub_kind) zmq_setsockopt(base->socket.zmq, ZMQ_SUBSCRIBE, "", 0);
    self->allowance = UINT64_MAX / 2;
    bsk_err err = open_producer(self, open_wait_ms(base->channel));
    if (!err) route_learn_limit(base, self->producer);
    return err;
}

static void hear_stream(intake *self, const bsk_outcome *outcome) {
    if (outcome->kind == BSK_ACKED) {
        unacked_forget(&self->kept, outcome->count);
        self->allowance += outcome->count;
        self->refusals = 0;
    } else if (outcome->kind == BSK_UNKNOWN) {
        tally_note(&self->base.tally, REPEATED, outcome->count,
                   "publishing again what may have been stored: %s", outcome->reason);
    }
}

/* Returns why the producer takes no more, if so. */
static bsk_err hear_outcomes(intake *self) {
    if (!self->producer) return BSK_OK;
    const bsk_outcome *outcome;
    bsk_err err;
    while (!(err = bsk_next_outcome(self->producer, 0, &outcome))) {
        if (is_stream(self)) {
            hear_stream(self, outcome);
            continue;
        }
        self->unsettled -= outcome->count;
        if (outcome->kind != BSK_ACKED)
            tally_note(&self->base.tally, LOST, outcome->count, "a publish ended %s: %s",
                       bsk_outcome_name(outcome->kind), outcome->reason);
    }
    return err == BSK_ETIMEOUT ? BSK_OK : err;
}

/* A halt, or a store's refusal to open the stream. */
static bool may_pass(bsk_err err) {
    return err == BSK_EFAILED || err == BSK_EUNKNOWN || err == BSK_ECLOSED || err == BSK_ESYSTEM ||
           err == BSK_ENOMEM;
}

static void retry_or_fail(intake *self, bsk_err err) {
    route *base = &self->base;
    if (!is_stream(self) || !may_pass(err)) {
        route_fail_if(base, err);
        return;
    }
    if (!self->refusals++)
        tally_note(&base->tally, NOTICE, 1, "holding senders back: %s", bsk_detail());
    bsk_producer_stats stats = {.size = sizeof stats};
    if (self->producer && !bsk_producer_get_stats(self->producer, 0, &stats) &&
        stats.max_payload_bytes < size_filters_limit())
        size_filters_learn(stats.max_payload_bytes); /* no retry could store a larger one */
    close_producer(self);
    unacked_rewind(&self->kept);
    self->allowance = 1;
    self->retry_ms = loop_now_ms() + bsk_backoff_ms(&retry_pace, self->refusals);
}

static bool take_message(intake *self) {
    reader *in = &self->base.socket.in;
    while (!self->waits && reader_next_message(in)) {
        self->base.tally.in++;
        self->waits = !reader_payload(in, &self->payload);
        if (!self->waits) tally_note(&self->base.tally, LOST, 1, "%s", bsk_detail());
    }
    return self->waits;
}

/* A producer that has yet to open does not know the limit. */
static bsk_err publish(intake *self, bsk_bytes payload) {
    if (payload.size > size_filters_limit())
        return bsk_fail(BSK_ETOOBIG, "a payload of %zu bytes is past the limit of %zu",
                        payload.size, size_filters_limit());
    bsk_publish_options options = payload_options(payload);
    return bsk_publish(self->producer, payload, &options, 0);
}

/* These three fail if input is left over: with BSK_EFULL if it only waits for room. */

static bsk_err publish_directly(intake *self) {
    for (; take_message(self); self->waits = false) {
        bsk_err err = publish(self, self->payload);
        if (err && err != BSK_ETOOBIG && err != BSK_ENOMEM) return err;
        if (err) tally_note(&self->base.tally, LOST, 1, "%s", bsk_detail());
        else self->unsettled++;
    }
    return BSK_OK;
}

static bsk_err publish_and_keep(intake *self) {
    unacked *kept = &self->kept;
    for (;;) {
        bsk_bytes payload;
        bsk_err err;
        if (!unacked_peek(kept, &payload)) {
            if (!take_message(self)) return BSK_OK;
            if ((err = unacked_add(kept, payload = self->payload))) return err;
            self->waits = false;
        }
        if (kept->in_flight >= self->allowance) return BSK_EFULL;
        err = publish(self, payload);
        if (err && err != BSK_ETOOBIG) return err;
        if (err && kept->in_flight) return BSK_EFULL; /* only the oldest can be forgotten */
        unacked_mark_sent(kept);
        if (!err) continue;
        tally_note(&self->base.tally, LOST, 1, "%s", bsk_detail());
        unacked_forget(kept, 1);
    }
}

static bsk_err publish_input(intake *self) {
    if (!self->producer) return BSK_EFULL;
    route_learn_limit(&self->base, self->producer);
    return is_stream(self) ? publish_and_keep(self) : publish_directly(self);
}

static uint64_t count_unsettled(const intake *self) {
    return self->unsettled + self->kept.count;
}

static void run_intake(void *owner) {
    intake *self = owner;
    route *base = &self->base;
    if (base->failed) return;
    bool reopens = !self->producer && loop_now_ms() >= self->retry_ms;
    bsk_err ended = reopens ? open_producer(self, 0) : hear_outcomes(self);
    bsk_err obstacle = ended ? ended : publish_input(self);
    /* While it was readable for room, the descriptor gave no sign of new outcomes. */
    uint64_t before = count_unsettled(self);
    if (!ended) ended = hear_outcomes(self);
    if (ended) retry_or_fail(self, ended);
    else if (obstacle && count_unsettled(self) != before) task_wake(&base->task);
    else if (obstacle && obstacle != BSK_EFULL) task_wake_by(&base->task, loop_now_ms() + RETRY_MS);
    if (!self->producer) task_wake_by(&base->task, self->retry_ms);
    relay_hold(&base->relay, obstacle || ended);
}

static void stop_intake(route *base) {
    relay_end_input(&base->relay, loop_later(loop_now_ms(), settings.drain_ms / 2));
}

static bool is_done(route *base) {
    intake *self = (intake *)base;
    return !base->relay.count && !base->task.is_ready && !self->waits && !count_unsettled(self);
}

static void close_intake(route *base) {
    intake *self = (intake *)base;
    hear_outcomes(self);
    uint64_t left = count_unsettled(self);
    for (; base->socket.zmq && take_message(self); self->waits = false) left++;
    if (left) tally_note(&base->tally, LOST, left, "stopping before the bus has acked all");
    bsk_producer_abandon(self->producer);
    unacked_free(&self->kept);
}

#define INTAKE                                                                            \
    .size = sizeof(intake), .takes = ANY_ADDRESS, .open = open_intake, .run = run_intake, \
    .stop = stop_intake, .is_done = is_done, .close = close_intake

const route_kind pull_kind = {.name = "pull", .socket_type = ZMQ_PULL, INTAKE};
const route_kind sub_kind = {.name = "sub", .socket_type = ZMQ_SUB, INTAKE};
