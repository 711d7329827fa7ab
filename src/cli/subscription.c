#include "cli/subscription.h"

#include "cli/progress.h"
#include "program/message_json.h"
#include "program/place.h"
#include "program/report.h"
#include "program/signals.h"
#include "program/units.h"

#include <busker/stream.h>
#include <inttypes.h>

enum { POLL_MS = 100 };

static struct {
    int64_t patience_ms;
    const char *group;
    const char *from;
    text_list match_keys, match_types;
    bool ordered;
    uint64_t attempts;
    int64_t backoff_ms;
} settings;

const option subscription_options[] = {
    {"group", "NAME",
     "stream: share the messages with this group, and go\non from where it stopped",
     .text = &settings.group, .letter = 'g'},
    {"from", "PLACE",
     "stream: start (the default), end, an offset or an\nRFC 3339 time; for a group, only when it "
     "is new;\nor, with no group, latest: each key's latest\nvalue, and then all that follows",
     .text = &settings.from},
    {"match-key", "PATTERN",
     "stream: only messages whose key matches, with *\nand > as in a topic; may be repeated",
     .list = &settings.match_keys},
    {"match-type", "PATTERN",
     "stream: likewise for the type; a group keeps its\npatterns, and refuses others",
     .list = &settings.match_types},
    {"ordered", NULL, "group: one message of each key at a time, in order",
     .flag = &settings.ordered},
    {"attempts", "N",
     "group: tries before a message goes to\nstream:NAME.dead.GROUP; the group keeps this\n"
     "(at first 25, or no limit if ordered)",
     .count = &settings.attempts, .max = INT32_MAX},
    {"backoff", "DURATION",
     "group: the wait after a first failure, which\ndoubles up to 1h; the group keeps this (at "
     "first 1s)",
     .ms = &settings.backoff_ms, .zero = true},
    {"patience", "DURATION",
     "topic: how long to hold publishers back when\nbehind, before losing messages (default 1s);\n"
     "0 never holds them, `forever` loses nothing",
     .ms = &settings.patience_ms, .zero = true, .forever = true},
    {0},
};

static bsk_err check_settings(const subscription *self) {
    const char *for_groups = settings.ordered      ? "--ordered"
                             : settings.attempts   ? "--attempts"
                             : settings.backoff_ms ? "--backoff"
                                                   : NULL;
    const char *for_streams = settings.group               ? "--group"
                              : settings.from              ? "--from"
                              : settings.match_keys.count  ? "--match-key"
                              : settings.match_types.count ? "--match-type"
                                                           : for_groups;
    if (settings.patience_ms && self->kind != BSK_TOPIC)
        return bsk_fail(BSK_EINVAL, "--patience is for topics, and %s is not one", self->address);
    if (for_streams && self->kind != BSK_STREAM)
        return bsk_fail(BSK_EINVAL, "%s is for streams, and %s is not one", for_streams,
                        self->address);
    if (for_groups && !settings.group) return bsk_fail(BSK_EINVAL, "%s needs --group", for_groups);
    if (settings.group && !*settings.group)
        return bsk_fail(BSK_EINVAL, "--group: the name is empty");
    return BSK_OK;
}

bsk_err subscription_init(subscription *self, const char *address) {
    *self =
        (subscription){.address = address,
                       .options = {.size = sizeof self->options,
                                   .patience_ms = settings.patience_ms,
                                   .group = settings.group,
                                   .ordered = settings.ordered,
                                   .match_keys = (const char *const *)settings.match_keys.items,
                                   .match_key_count = settings.match_keys.count,
                                   .match_types = (const char *const *)settings.match_types.items,
                                   .match_type_count = settings.match_types.count}};
    bsk_err err = bsk_address_check(address, true, &self->kind);
    if (!err) err = check_settings(self);
    return err || !settings.from ? err : parse_start("--from", settings.from, &self->options);
}

bsk_err subscription_open(subscription *self) {
    const bsk_backoff retry = {(uint32_t)settings.attempts, settings.backoff_ms, 0};
    bsk_consumer_options options = self->options;
    if (retry.attempts || retry.first_ms) options.retry = &retry;
    bsk_err err = client_open(&self->broker);
    if (!err) err = signals_catch();
    if (!err)
        err = bsk_consumer_open(self->broker.bus, self->address, &options, open_wait_ms(self->kind),
                                &self->consumer);
    if (!err) err = bsk_consumer_fd(self->consumer, &self->fd);
    if (!err) say("subscribed to %s", self->address);
    return err;
}

static void note_gap(subscription *self, const bsk_channel_error *error) {
    self->gaps++;
    self->cut_off = self->kind == BSK_TOPIC;
    complain("%s: %s", self->address, error->text);
}

static void note_loss(subscription *self, uint64_t count) {
    self->lost += count;
    if (self->kind == BSK_STREAM)
        complain("lost %" PRIu64 " of the messages, which retention removed before they were read",
                 count);
    else complain("lost %" PRIu64 " of the messages by falling behind", count);
}

static bsk_err read_errors(subscription *self) {
    const bsk_channel_error *error = NULL;
    bsk_err err;
    while (!(err = bsk_next_error(self->consumer, 0, &error))) {
        switch (error->kind) {
        case BSK_REFUSED: return bsk_fail(BSK_EDENIED, "%s", error->text);
        case BSK_DENIED: break; /* the library has logged it */
        case BSK_OVERDUE: complain("%s: %s", self->address, error->text); break;
        case BSK_GAP: note_gap(self, error); break;
        case BSK_MESSAGES_LOST: note_loss(self, error->count); break;
        default: complain("error on %s: %s", error->address, error->text);
        }
    }
    return err == BSK_ETIMEOUT ? BSK_OK : err;
}

bool subscription_acks_count(const subscription *self) {
    return self->kind == BSK_QUEUE || self->options.group;
}

static bool awaits_broker(const subscription *self) {
    return self->cut_off || (subscription_acks_count(self) && self->confirmed != self->settled);
}

static void note_doubt(subscription *self) {
    if (!subscription_acks_count(self) || self->in_doubt) return;
    self->in_doubt = true;
    complain("some acks were not confirmed, so their messages may be delivered again");
}

/* Nothing announces a new subscription or a confirmation, so they are polled. */
static void poll_broker(subscription *self) {
    int64_t now_ms = bsk_now_ms(self->broker.rt);
    if (now_ms - self->polled_ms < POLL_MS) return;
    self->polled_ms = now_ms;
    bsk_err err = bsk_consumer_flush(self->consumer, 0);
    if (err == BSK_EUNKNOWN) note_doubt(self);
    if (err) return;
    if (self->cut_off) say("subscribed again to %s", self->address);
    self->cut_off = self->in_doubt = false;
    self->confirmed = self->settled;
}

bsk_err subscription_poll(subscription *self, int64_t *wait_ms) {
    bsk_err err = read_errors(self);
    if (err || !awaits_broker(self)) return err;
    poll_broker(self);
    if (awaits_broker(self)) *wait_ms = sooner(*wait_ms, POLL_MS);
    return BSK_OK;
}

bsk_err subscription_settled(subscription *self, bsk_err result) {
    self->settled++;
    if (result == BSK_EUNREACHABLE) note_doubt(self);
    else self->in_doubt = false;
    return result == BSK_EUNREACHABLE ? BSK_OK : result;
}

void tell_of_deletion(const bsk_delivery *deletion, const char *remark) {
    say("offset %" PRIu64 " deletes the key '%s'; %s", bsk_offset(deletion),
        print_label(bsk_key(deletion)).text, remark);
}

/* Waits in short steps, so that a second signal can end the wait. */
static bsk_err await_acks(subscription *self) {
    int64_t deadline_ms = bsk_now_ms(self->broker.rt) + open_wait_ms(self->kind);
    for (bool announced = false;;) {
        bsk_err err = bsk_consumer_flush(self->consumer, POLL_MS);
        if (err == BSK_ETIMEOUT && bsk_consumer_is_confirmed(self->consumer)) return BSK_OK;
        if (err != BSK_ETIMEOUT || stop_requests() > 1) return err;
        if (bsk_now_ms(self->broker.rt) >= deadline_ms) return err;
        if (announced || bsk_consumer_is_connected(self->consumer)) continue;
        say("waiting for a broker to confirm the last acks");
        announced = true;
    }
}

static bsk_err confirm_acks(subscription *self) {
    bsk_err err = self->in_doubt ? BSK_EUNKNOWN : await_acks(self);
    bool may_be_full =
        err == BSK_ETIMEOUT && self->options.group && bsk_consumer_is_connected(self->consumer);
    if (err != BSK_ETIMEOUT && err != BSK_EUNKNOWN) return err;
    return bsk_fail(err, "no broker at %s confirmed the last acks%s", self->broker.urls,
                    may_be_full ? "; its disk may be full" : "");
}

static bsk_err confirm(subscription *self) {
    if (self->kind == BSK_TOPIC) return BSK_OK;
    if (subscription_acks_count(self)) bsk_consumer_drain(self->consumer);
    bsk_err err = awaits_broker(self) ? confirm_acks(self) : BSK_OK;
    bool has_all = self->options.limit && self->settled == self->options.limit;
    if (err || has_all || stop_requests()) return err;
    /* An idle time without a broker does not show that nothing is left. */
    err = bsk_consumer_flush(self->consumer, BROKER_WAIT_MS);
    if (err != BSK_ETIMEOUT) return err == BSK_EUNKNOWN ? BSK_OK : err;
    return bsk_fail(err, "no broker answers at %s, so more messages may be waiting",
                    self->broker.urls);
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
