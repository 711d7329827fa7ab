/* busker sub: writes messages a batch at a time, and acks each once it is out: written to a
 * file or a terminal, or read from a pipe. */
#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/subscription.h"
#include "program/message_json.h"
#include "program/report.h"
#include "program/signals.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define ENDLESS UINT64_MAX

/* The rest of --count may have been lost in a gap, so after a gap `sub` waits only this long. */
enum { IDLE_AFTER_GAP_MS = 10000 };
enum { BATCH = 1024, WRITE_BYTES = 256 * 1024 };
/* A batch for a pipe is 1/BATCH_SHARE of the messages that its reader has taken since a batch last
 * took SLOW_BATCH_MS. */
enum { BATCH_SHARE = 8, SLOW_BATCH_MS = 250 };
enum { CONSUMER_SLOT = SIGNALS_SLOT + 1, OUTPUT_SLOT, SLOT_COUNT };

static struct {
    uint64_t count;
    int64_t idle_ms;
    message_format format;
} settings = {.count = ENDLESS, .idle_ms = BSK_FOREVER};

static const option options[] = {
    {"count", "N", "exit after N messages, and take no more than that", .count = &settings.count,
     .zero = true},
    {"idle", "DURATION", "exit when no message has come for this long", .ms = &settings.idle_ms,
     .forever = true},
    {"json", NULL, "print each message as a JSON object", .flag = &settings.format.json},
    {"raw", NULL, "print payloads with no line end", .flag = &settings.format.raw},
    {0},
};

typedef struct {
    subscription source;
    progress progress;
    bsk_buffer text;
    int64_t active_ms; /* when the idle time began */
    uint64_t retries_seen;
    bool acks_on_read;
    uint64_t read_quickly; /* messages; see BATCH_SHARE */
    bool done;
} sub;

/* Among bare payloads, a deletion would pass for an empty value. */
static bsk_err format(const sub *self, const bsk_delivery *delivery, bsk_buffer *text) {
    if (settings.format.json || self->source.kind != BSK_STREAM || !bsk_is_deletion(delivery))
        return message_print(delivery, settings.format, text);
    tell_of_deletion(delivery, "only --json prints that");
    return BSK_OK;
}

static bsk_err write_and_await_read(bsk_bytes text) {
    size_t written;
    bsk_err err = text.size ? output_write(text, &written) : BSK_OK;
    return err || !text.size ? err : output_await_read();
}

/* A reader such as `head` reads all that the pipe holds, and may leave without using it. So the
 * last message is written alone once the others have been read: a reader that comes back for it
 * is done with them. */
static bsk_err hand_to_reader(bsk_bytes text, const size_t *ends, size_t count) {
    while (count && ends[count - 1] == text.size) count--; /* raw messages may be empty */
    size_t last = count ? ends[count - 1] : 0;
    bsk_err err = write_and_await_read((bsk_bytes){text.data, last});
    return err ? err
               : write_and_await_read(
                     (bsk_bytes){(const char *)text.data + last, text.size - last});
}

/* Writes the first of the messages, as many as make one good write, and sets *count to that. Those
 * left unacked after a failure go back to their channel when the consumer closes. */
static bsk_err write_some(sub *self, bsk_delivery **batch, size_t *count) {
    size_t ends[BATCH];
    size_t taken = 0;
    self->text.size = 0;
    for (; taken < *count && self->text.size < WRITE_BYTES; taken++) {
        bsk_err err = format(self, batch[taken], &self->text);
        if (err) return err;
        ends[taken] = self->text.size;
    }
    *count = taken;
    size_t written = 0;
    bsk_bytes text = bsk_buffer_bytes(&self->text);
    bsk_err failure =
        self->acks_on_read ? hand_to_reader(text, ends, taken) : output_write(text, &written);
    if (!failure) written = text.size;
    char cause[BSK_TEXT_MAX] = "";
    if (failure) snprintf(cause, sizeof cause, "%s", bsk_detail());
    for (size_t i = 0; i < taken && ends[i] <= written; i++) {
        bsk_err err = subscription_settled(&self->source, bsk_ack(batch[i], NULL));
        if (err) return err;
    }
    return failure ? bsk_fail(failure, "%s", cause) : BSK_OK;
}

/* A batch that a reader leaves in the middle of is delivered again whole, so a reader that wants
 * only a few lines, or is slow, gets a message at a time. */
static size_t batch_size(const sub *self) {
    uint64_t most = self->acks_on_read ? self->read_quickly / BATCH_SHARE : BATCH;
    if (!most) most = 1;
    uint64_t wanted = settings.count - self->source.settled;
    if (wanted < most) most = wanted;
    return most < BATCH ? (size_t)most : BATCH;
}

/* BSK_ETIMEOUT if no message is at hand. */
static bsk_err write_batch(sub *self) {
    bsk_delivery *batch[BATCH];
    size_t count = 0;
    bsk_err err = bsk_next_batch(self->source.consumer, 0, batch, batch_size(self), &count);
    self->read_quickly += count;
    for (size_t at = 0; !err && at < count;) {
        size_t some = count - at;
        err = write_some(self, batch + at, &some);
        at += some;
    }
    return err;
}

/* A topic's losses count towards --count. A stream may have been trimmed long ago, and goes on. */
static uint64_t counted_as_lost(const subscription *source) {
    return source->kind == BSK_TOPIC ? source->lost : 0;
}

static bool may_fall_short(const subscription *source) {
    return source->gaps || source->lost > counted_as_lost(source);
}

static int64_t idle_limit_ms(const sub *self) {
    bool doubtful = may_fall_short(&self->source) && settings.count != ENDLESS;
    return doubtful && settings.idle_ms == BSK_FOREVER ? IDLE_AFTER_GAP_MS : settings.idle_ms;
}

static bsk_err await_message(sub *self, int64_t wait_ms, int64_t now_ms) {
    int64_t limit_ms = idle_limit_ms(self);
    int64_t idle_ms = now_ms - self->active_ms;
    self->done = self->source.settled + counted_as_lost(&self->source) >= settings.count ||
                 idle_ms >= limit_ms;
    if (self->done) return BSK_OK;
    wait_ms = sooner(wait_ms, limit_ms - idle_ms);
    struct pollfd fds[SLOT_COUNT] = {
        [CONSUMER_SLOT] = {.fd = self->source.fd, .events = POLLIN},
        [OUTPUT_SLOT] = {.fd = STDOUT_FILENO}, /* reports only that its reader has gone */
    };
    signals_poll(fds, SLOT_COUNT, wait_ms);
    return fds[OUTPUT_SLOT].revents ? output_check() : BSK_OK;
}

static bsk_err step(sub *self) {
    subscription *source = &self->source;
    int64_t now_ms = bsk_now_ms(source->broker.rt);
    int64_t wait_ms = progress_update(&self->progress, source->settled, now_ms);
    bsk_err err = subscription_poll(source, &wait_ms);
    if (err) return err;
    uint64_t retries = source->gaps + source->lost - counted_as_lost(source);
    if (retries != self->retries_seen) {
        self->retries_seen = retries;
        self->active_ms = now_ms;
    }
    err = write_batch(self);
    if (err == BSK_ETIMEOUT) return await_message(self, wait_ms, now_ms);
    self->active_ms = bsk_now_ms(source->broker.rt);
    if (self->active_ms - now_ms > SLOW_BATCH_MS) self->read_quickly = 0;
    return err;
}

static bsk_err receive(sub *self) {
    subscription *source = &self->source;
    self->active_ms = bsk_now_ms(source->broker.rt);
    self->acks_on_read = subscription_acks_count(source) && output_tracks_reads();
    self->progress = progress_begin("received", STDOUT_FILENO, self->active_ms);
    bsk_err err = BSK_OK;
    while (!err && !self->done && !stop_requests() && source->settled < settings.count)
        err = step(self);
    int64_t unused_ms = 0;
    if (!err) err = subscription_poll(source, &unused_ms); /* a loss just before the end */
    bool short_of_count = settings.count != ENDLESS && source->settled < settings.count;
    if (err || !short_of_count || !(stop_requests() || may_fall_short(source))) return err;
    return bsk_fail(BSK_ECLOSED, "stopped after %" PRIu64 " of %" PRIu64 " messages",
                    source->settled, settings.count);
}

static int run(char **operands) {
    sub self = {0};
    bsk_err err = subscription_init(&self.source, operands[0]);
    /* A slow reader is no reason to hand its messages out again, so there is no deadline. */
    self.source.options.deadline_ms = BSK_FOREVER;
    if (settings.count != ENDLESS) self.source.options.limit = settings.count ? settings.count : 1;
    if (!err) err = message_format_check(settings.format);
    if (!err) err = output_check();
    if (!err) err = subscription_open(&self.source);
    if (!err) err = receive(&self);
    bsk_buffer_free(&self.text, NULL);
    return subscription_close(&self.source, err);
}

const command sub_command = {
    .name = "sub",
    .summary = "print the messages of a topic, a queue or a stream",
    .usage = "ADDRESS [OPTION...]",
    .about = "Prints a message per line, and acks only what it has written, or on a pipe what\n"
             "has been read. Says `subscribed` on standard error once it is. In a topic's\n"
             "name, * matches one part and > the rest. A stream is read from its start, or\n"
             "from where the group stopped. Exits 0 at the count or after the idle time, and\n"
             "1 if it lost any. Without --json, a key's deletion goes to standard error.",
    .examples = "  busker sub 'topic:logs.>'\n"
                "  busker sub topic:logs.dpkg --count 100 --patience forever > copy\n"
                "  busker sub queue:orders --json --idle 2s\n"
                "  busker sub queue:resize --count 1 --raw > cat.png\n"
                "  busker sub stream:logs --from 2024-06-01T12:00:00Z --idle 1s\n"
                "  busker sub stream:readings --from latest --match-key 'pump.*' --json\n"
                "  busker sub stream:orders --group billing --count 100",
    .options = options,
    .shared_options = subscription_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run,
};
