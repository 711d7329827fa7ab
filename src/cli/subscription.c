#include "cli/subscription.h"

#include "cli/progress.h"
#include "program/report.h"
#include "program/signals.h"

#include <inttypes.h>

enum { LOOK_MS = 100 };

static int64_t patience_ms;

const option subscription_options[] = {
    {"patience", "DURATION",
     "topic: how long to hold publishers back when\nbehind, before losing messages (default 1s);\n"
     "0 never holds them, `forever` loses nothing",
     .ms = &patience_ms, .zero = true, .forever = true},
    {0},
};

bsk_err subscription_init(subscription *self, const char *address) {
    *self = (subscription){.address = address};
    bsk_err err = bsk_address_check(address, true, &self->kind);
    if (err || !patience_ms || self->kind == BSK_TOPIC) return err;
    return bsk_fail(BSK_EINVAL, "--patience is for topics, and %s is not one", address);
}

bsk_err subscription_open(subscription *self, bsk_consumer_options options) {
    options.size = sizeof options;
    options.patience_ms = patience_ms;
    bsk_err err = client_open(&self->broker);
    if (!err) err = signals_catch();
    if (!err)
        err = bsk_consumer_open(self->broker.bus, self->address, &options, BROKER_WAIT_MS,
                                &self->consumer);
    if (!err) err = bsk_consumer_fd(self->consumer, &self->fd);
    if (!err) say("subscribed to %s", self->address);
    return err;
}

static void note_gap(subscription *self) {
    self->gaps++;
    self->cut_off = true;
    complain("the link to the broker ended, so there may be a gap in the messages");
}

static bsk_err read_errors(subscription *self) {
    const bsk_channel_error *error = NULL;
    bsk_err err;
    while (!(err = bsk_next_error(self->consumer, 0, &error))) {
        switch (error->kind) {
        case BSK_REFUSED: return bsk_fail(BSK_EDENIED, "%s", error->text);
        case BSK_GAP: note_gap(self); break;
        case BSK_MESSAGES_LOST:
            self->lost += error->count;
            complain("lost %" PRIu64 " of the messages by falling behind", error->count);
            break;
        default: complain("error on %s: %s", error->address, error->text);
        }
    }
    return err == BSK_ETIMEOUT ? BSK_OK : err;
}

static bsk_err flush(subscription *self, int64_t timeout_ms) {
    bsk_err err = bsk_consumer_flush(self->consumer, timeout_ms);
    if (err != BSK_EUNKNOWN) return err;
    if (self->kind != BSK_TOPIC)
        complain("some acks were not confirmed, so their messages may be delivered again");
    return bsk_consumer_flush(self->consumer, timeout_ms);
}

static bool awaits_broker(const subscription *self) {
    return self->cut_off || (self->kind != BSK_TOPIC && self->confirmed != self->settled);
}

/* Nothing announces a new subscription or a confirmation, so it looks now and then. */
static void look_at_broker(subscription *self) {
    int64_t now_ms = bsk_now_ms(self->broker.rt);
    if (now_ms - self->looked_ms < LOOK_MS) return;
    self->looked_ms = now_ms;
    if (flush(self, 0)) return;
    if (self->cut_off) say("subscribed again to %s", self->address);
    self->cut_off = false;
    self->confirmed = self->settled;
}

bsk_err subscription_attend(subscription *self, int64_t *wait_ms) {
    bsk_err err = read_errors(self);
    if (err || !awaits_broker(self)) return err;
    look_at_broker(self);
    if (awaits_broker(self)) *wait_ms = sooner(*wait_ms, LOOK_MS);
    return BSK_OK;
}

static bsk_err count_settled(subscription *self, bsk_err err) {
    self->settled++;
    return err == BSK_EUNREACHABLE ? BSK_OK : err;
}

bsk_err subscription_ack(subscription *self, bsk_delivery *delivery, const bsk_bytes *reply) {
    return count_settled(self, bsk_ack(delivery, reply));
}

bsk_err subscription_nack(subscription *self, bsk_delivery *delivery, const char *reason) {
    return count_settled(self, bsk_nack(delivery, reason));
}

/* Also when nothing came: an idle time without a broker does not show that a queue is empty. */
static bsk_err confirm(subscription *self) {
    if (self->kind == BSK_TOPIC || (stop_requests() && !awaits_broker(self))) return BSK_OK;
    bsk_err err = flush(self, BROKER_WAIT_MS);
    if (err != BSK_ETIMEOUT) return err;
    return bsk_fail(err, "no broker at %s confirmed the last acks", self->broker.urls);
}

int subscription_close(subscription *self, bsk_err err) {
    progress_end();
    int status = exit_status(err);
    if (self->consumer) {
        err = confirm(self);
        if (!status) status = exit_status(err);
    }
    bsk_consumer_close(self->consumer);
    client_close(&self->broker);
    return !status && (self->lost || self->gaps) ? EXIT_FAILED : status;
}
