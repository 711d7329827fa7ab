/* The routes `pull` and `sub`: whatever comes from outside is published. */
#include "route.h"
#include "settings.h"

typedef struct {
    route base;
    bsk_producer *producer;
    bsk_bytes payload; /* the reader's, while it waits for room */
    bool waits;
    uint64_t unsettled;
} intake;

static bsk_err open_intake(route *base) {
    intake *self = (intake *)base;
    if (base->kind == &sub_kind) zmq_setsockopt(base->socket.zmq, ZMQ_SUBSCRIBE, "", 0);
    const bsk_producer_options options = {.size = sizeof options, .unknown_after_ms = BSK_FOREVER};
    int fd = -1;
    bsk_err err = bsk_producer_open(base->bus, base->address, &options, open_wait_ms(base->channel),
                                    &self->producer);
    if (!err) err = bsk_producer_fd(self->producer, &fd);
    return err ? err : task_watch(&base->task, fd, false);
}

static void hear_outcomes(intake *self) {
    for (const bsk_outcome *outcome; !bsk_next_outcome(self->producer, 0, &outcome);) {
        self->unsettled -= outcome->count;
        if (outcome->kind != BSK_ACKED)
            tally_note(&self->base.tally, LOST, outcome->count, "a publish ended %s: %s",
                       bsk_outcome_name(outcome->kind), outcome->reason);
    }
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

static void run_intake(void *owner) {
    intake *self = owner;
    hear_outcomes(self);
    while (!self->base.failed && take_message(self)) {
        bsk_publish_options options = payload_options(self->payload);
        bsk_err err = bsk_publish(self->producer, self->payload, &options, 0);
        if (err == BSK_EFULL) break;
        self->waits = false;
        self->unsettled += !err;
        if (err && err != BSK_ETOOBIG && err != BSK_ENOMEM) route_fail_if(&self->base, err);
        if (err) tally_note(&self->base.tally, LOST, 1, "%s", bsk_detail());
    }
    relay_hold(&self->base.relay, self->waits || self->base.failed);
    /* While it was readable for room, the descriptor gave no sign of new outcomes. */
    uint64_t before = self->unsettled;
    hear_outcomes(self);
    if (self->waits && self->unsettled != before) task_wake(&self->base.task);
}

static void stop_intake(route *base) {
    relay_end_input(&base->relay, loop_later(loop_now_ms(), settings.drain_ms / 2));
}

static bool is_done(route *base) {
    intake *self = (intake *)base;
    return !base->relay.count && !base->task.is_ready && !self->waits && !self->unsettled;
}

static void close_intake(route *base) {
    intake *self = (intake *)base;
    if (!self->producer) return;
    hear_outcomes(self);
    for (; take_message(self); self->waits = false) self->unsettled++;
    if (self->unsettled)
        tally_note(&base->tally, LOST, self->unsettled, "stopping before the bus has acked all");
    bsk_producer_close(self->producer);
}

#define INTAKE                                                                            \
    .size = sizeof(intake), .takes = ANY_ADDRESS, .open = open_intake, .run = run_intake, \
    .stop = stop_intake, .is_done = is_done, .close = close_intake

const route_kind pull_kind = {.name = "pull", .socket_type = ZMQ_PULL, INTAKE};
const route_kind sub_kind = {.name = "sub", .socket_type = ZMQ_SUB, INTAKE};
