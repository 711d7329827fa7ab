#include "cli/publisher.h"

#include "cli/consent.h"
#include "program/report.h"
#include "program/signals.h"
#include "program/units.h"

#include <inttypes.h>
#include <stdio.h>

enum { POLL_MS = 250, MAX_COMPLAINTS = 10 };
enum { PRODUCER_SLOT = SIGNALS_SLOT + 1, SOURCE_SLOT, SLOT_COUNT };

static uint64_t unsettled(const publisher *self) {
    return self->published - self->outcomes[BSK_ACKED] - self->outcomes[BSK_FAILED] -
           self->outcomes[BSK_UNKNOWN];
}

/* A stream's producer halts at its first failure, so the stream holds a prefix of the input.
 * A conflict fails alone. */
static bool has_halted(const publisher *self) {
    return self->kind == BSK_STREAM &&
           (self->outcomes[BSK_FAILED] > self->conflicts || self->outcomes[BSK_UNKNOWN]);
}

bsk_err publisher_open(publisher *self) {
    bsk_producer_stats stats = {.size = sizeof stats};
    const bsk_producer_options options = {
        .size = sizeof options, .max_deliveries = self->max_deliveries, .halt_on_failure = true};
    bsk_err err = client_open(&self->broker);
    if (!err)
        err = bsk_producer_open(self->broker.bus, self->address, &options, open_wait_ms(self->kind),
                                &self->producer);
    if (!err) err = bsk_producer_get_stats(self->producer, BROKER_WAIT_MS, &stats);
    if (!err && self->prints_offsets && !stats.has_offsets)
        err = bsk_fail(BSK_EPROTOCOL,
                       "--print-offsets: the broker is too old to tell offsets: upgrade it");
    if (!err && self->prints_offsets) err = offset_lines_open(&self->lines);
    if (!err) err = bsk_producer_fd(self->producer, &self->fd);
    if (!err) err = signals_catch();
    if (err) return err;
    self->max_payload = stats.max_payload_bytes;
    self->progress = progress_begin("acked", self->source_fd, bsk_now_ms(self->broker.rt));
    return BSK_OK;
}

void publisher_close(publisher *self) {
    progress_end();
    bsk_producer_abandon(self->producer); /* publisher_finish has reported the rest */
    client_close(&self->broker);
}

/* People count messages, like lines, from 1. */
static void complain_of(publisher *self, const bsk_outcome *outcome) {
    bool halts = self->kind == BSK_STREAM && !outcome->conflict && !has_halted(self);
    if (++self->complaints > MAX_COMPLAINTS && !halts) return;
    const char *end = outcome->kind == BSK_FAILED ? "failed" : "ended unknown";
    if (outcome->count == 1)
        complain("message %" PRIu64 " %s: %s", outcome->first + 1, end, outcome->reason);
    else
        complain("messages %" PRIu64 " to %" PRIu64 " %s: %s", outcome->first + 1,
                 outcome->first + outcome->count, end, outcome->reason);
}

static bsk_err read_outcomes(publisher *self) {
    const bsk_outcome *outcome = NULL;
    bool broker_is_gone = false;
    bsk_err err;
    while (!(err = bsk_next_outcome(self->producer, 0, &outcome))) {
        if (outcome->kind != BSK_ACKED) complain_of(self, outcome);
        self->outcomes[outcome->kind] += outcome->count;
        if (outcome->duplicate) self->duplicates += outcome->count;
        if (outcome->conflict) self->conflicts += outcome->count;
        offset_lines_settle(&self->lines, outcome);
        self->moved_ms = bsk_now_ms(self->broker.rt);
        if (outcome->kind != BSK_UNKNOWN) self->waiting_for = STALL_NONE;
        else if (self->waiting_for == STALL_NO_BROKER) broker_is_gone = true;
    }
    /* The rest of the input would only wait and be lost in its turn. */
    if (broker_is_gone)
        return bsk_fail(BSK_EUNREACHABLE, "no broker came back at %s", self->broker.urls);
    return err == BSK_ETIMEOUT || has_halted(self) ? BSK_OK : err;
}

static void find_stall_cause(publisher *self, int64_t stalled_ms) {
    bsk_producer_stats stats = {.size = sizeof stats};
    bsk_err err = bsk_producer_get_stats(self->producer, POLL_MS, &stats);
    stall_cause found = STALL_NONE;
    if (!stats.connected) found = stalled_ms >= BROKER_WAIT_MS ? STALL_NO_BROKER : found;
    else if (err) return;
    else if (self->kind == BSK_QUEUE && !stats.consumers && stats.backlog)
        found = STALL_NO_CONSUMER;
    if (found == self->waiting_for) return;
    self->waiting_for = found;
    if (found == STALL_NO_CONSUMER) say("waiting for a consumer on %s", self->address);
    if (found == STALL_NO_BROKER) say("waiting for a broker at %s", self->broker.urls);
}

static bsk_err check_stall(publisher *self, int64_t now_ms) {
    static const char *const missing[] = {"outcome", "consumer", "broker"};
    int64_t stalled_ms = now_ms - self->moved_ms;
    bool late = stalled_ms >= self->timeout_ms;
    if (late || (stalled_ms >= POLL_MS && now_ms - self->polled_ms >= POLL_MS)) {
        self->polled_ms = now_ms;
        find_stall_cause(self, stalled_ms);
    }
    if (!late) return BSK_OK;
    return bsk_fail(BSK_ETIMEOUT, "timed out: no %s for %s within %s", missing[self->waiting_for],
                    self->address, print_duration(self->timeout_ms).text);
}

/* Waits a while for an outcome, room or, if `readable` is given, the source. */
static bsk_err wait_once(publisher *self, bool *readable) {
    struct pollfd fds[SLOT_COUNT] = {
        [PRODUCER_SLOT] = {.fd = self->fd, .events = POLLIN},
        [SOURCE_SLOT] = {.fd = readable ? self->source_fd : -1, .events = POLLIN},
    };
    int64_t wait_ms =
        progress_update(&self->progress, self->outcomes[BSK_ACKED], bsk_now_ms(self->broker.rt));
    if (unsettled(self)) wait_ms = sooner(wait_ms, sooner(POLL_MS, self->timeout_ms));
    if (self->prints_offsets) (void)fflush(stdout); /* offset_lines_close reports a failure */
    if (!stop_requests()) signals_poll(fds, SLOT_COUNT, wait_ms);
    if (readable) *readable = fds[SOURCE_SLOT].revents != 0;

    bsk_err err = read_outcomes(self);
    if (!err && stop_requests()) err = bsk_fail(BSK_ECLOSED, "stopped by a signal");
    if (!err && unsettled(self)) err = check_stall(self, bsk_now_ms(self->broker.rt));
    self->gave_up = err != BSK_OK;
    if (!err) return BSK_OK;
    return bsk_wrap(err, "%" PRIu64 " of %" PRIu64 " acked", self->outcomes[BSK_ACKED],
                    self->published);
}

static bsk_err leave_the_rest(const publisher *self) {
    return bsk_fail(BSK_EFAILED, "sent nothing after message %" PRIu64 ", to leave no hole in %s",
                    self->published, self->address);
}

/* The library drops the details of outcomes when too many are unread. */
static bsk_err await_room_for_details(publisher *self, const bsk_publish_options *next) {
    self->needs_details |= next->id.size || next->expect;
    bsk_err err = BSK_OK;
    while (!err && (offset_lines_are_full(&self->lines) ||
                    (self->needs_details && unsettled(self) >= MOST_OFFSET_LINES)))
        err = wait_once(self, NULL);
    return err;
}

bsk_err publisher_send(publisher *self, bsk_bytes payload, const bsk_publish_options *options) {
    if (!unsettled(self)) self->moved_ms = bsk_now_ms(self->broker.rt);
    bsk_err err = await_room_for_details(self, options);
    if (err) return err;
    while ((err = bsk_publish(self->producer, payload, options, 0)) == BSK_EFULL) {
        err = wait_once(self, NULL);
        if (err) return err;
    }
    if ((err == BSK_EFAILED || err == BSK_EUNKNOWN) && !read_outcomes(self) && has_halted(self))
        return leave_the_rest(self);
    if (err) return bsk_wrap(err, "message %" PRIu64, self->published + 1);
    self->published++;
    offset_lines_add(&self->lines, options->delay_ms > 0 || options->at_ns || options->schedule);
    return BSK_OK;
}

void publisher_skip_expired(publisher *self) {
    self->expired++;
    offset_lines_add_expired(&self->lines);
}

bsk_err publisher_await_source(publisher *self) {
    bool readable = false;
    bsk_err err = BSK_OK;
    while (!err && !readable && !has_halted(self)) err = wait_once(self, &readable);
    return err || readable ? err : leave_the_rest(self);
}

static int await_outcomes(publisher *self) {
    if (self->gave_up) return EXIT_FAILED;
    while (unsettled(self)) {
        bsk_err err = wait_once(self, NULL);
        if (err) return exit_status(err);
    }
    if (self->outcomes[BSK_ACKED] == self->published) return EXIT_DONE;
    if (self->published > 1)
        complain("%" PRIu64 " of %" PRIu64 " acked, %" PRIu64 " failed, %" PRIu64 " unknown",
                 self->outcomes[BSK_ACKED], self->published, self->outcomes[BSK_FAILED],
                 self->outcomes[BSK_UNKNOWN]);
    return EXIT_FAILED;
}

int publisher_finish(publisher *self, bool refused) {
    int status = await_outcomes(self);
    if (self->duplicates && !self->prints_offsets)
        say("%" PRIu64 " duplicate%s acked, and not stored again", self->duplicates,
            plural(self->duplicates));
    if (self->expired && !self->prints_offsets)
        say("left out %" PRIu64 " message%s that had expired", self->expired,
            plural(self->expired));
    int printed = exit_status(offset_lines_close(&self->lines, refused));
    return status ? status : printed;
}
