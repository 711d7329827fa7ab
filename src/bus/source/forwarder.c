/* The forwarder. Its place is kept only at the destination, in the same transaction as the
 * messages, so no crash can make the two disagree. It reads without a group, as redelivery would
 * break the order; the optional group only trails behind, to tell retention what may go.
 *
 * A copy of a store's files has the same streams, with the same identities, and then goes its own
 * way. So a place counts only if the message before it is the one that was forwarded.
 *
 * A message's id, delay and expectation have had their effect where it is read, so they are left
 * behind. Its expiry and its deletion go with it. */
#include "base/buffer.h"
#include "base/options.h"
#include "base/proto.h"
#include "base/text.h"
#include "bus/client/admin_request.h"
#include "bus/client/consumer.h"
#include "bus/source/source.h"
#include "busker/v1/forward.pb-c.h"
#include <busker/forwarder.h>
#include <busker/stream.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

enum { IDLE_MAX_MS = 1000, ASK_MS = 5000, LAST_ACKS_MS = 1000, LULL_MS = 50, POSITION_MAX = 48 };

enum { STEP_MESSAGES = 1024 }; /* the most that one step copies, or acks in the group */

typedef struct {
    bsk_bus *bus;
    char address[BSK_NAME_MAX + 1];
    uint64_t identity;
} stream_id;

/* A consumer of the forwarded stream. Zeroed, it is closed. */
typedef struct {
    bsk_consumer *consumer;
    bsk_delivery *next; /* peeked at, and not acked yet */
    uint64_t session;   /* the consumer's session that brought the last message */
    bool reconnected;   /* that session was a new one */
} stream_reader;

/* Expired messages that an emitted one follows. Its position covers them too. */
typedef struct {
    uint64_t number; /* of the emitted one */
    uint64_t count;
} skipped_run;

struct bsk_forwarder {
    bsk_forwarder_options options;
    char name[BSK_NAME_MAX + 1];
    stream_id from, to;
    uint64_t end; /* of `from`, at the start */
    stream_reader reader;
    stream_reader trailer; /* in the optional group */
    bsk_buffer headers;

    /* Of the present source. */
    uint64_t next;           /* the offset after the last message emitted or skipped */
    uint64_t unacked;        /* of those, how many the destination's position does not cover yet */
    uint64_t skipped;        /* of those, how many have expired since the last one emitted */
    bsk_buffer skipped_runs; /* that wait for an ack, oldest first */
    bool has_place;          /* `next` follows a message, so a jump from it is a loss */
    uint64_t check;          /* of that message, or 0 */
    uint32_t stamp;          /* likewise */
    bool checking;           /* the reader has gone back for that message */
    int64_t idle_ms;
};

static const bsk_allocator *memory_of(const bsk_forwarder *self) {
    return bsk_allocator_of(self->from.bus->rt);
}

static void close_reader(stream_reader *reader) {
    bsk_consumer_close(reader->consumer);
    *reader = (stream_reader){0};
}

static bsk_err replaced(const bsk_forwarder *self) {
    return bsk_fail(BSK_ENOTFOUND, "%s has been replaced, or restored from a copy",
                    self->from.address);
}

/* Only a gap matters: losses show in the offsets, and published errors are not stored. */
static bsk_err take_errors(const bsk_forwarder *self, stream_reader *reader) {
    const bsk_channel_error *error;
    bsk_err err;
    while (!(err = bsk_next_error(reader->consumer, 0, &error)))
        if (error->kind == BSK_GAP) return replaced(self);
    return err == BSK_ETIMEOUT ? BSK_OK : err;
}

/* Gives the next message without acking it, or NULL if none comes in time. It never gives one of
 * another stream that has taken the same address, whose offsets would mean something else. */
static bsk_err peek(const bsk_forwarder *self, stream_reader *reader, int64_t timeout_ms,
                    const bsk_delivery **out) {
    *out = NULL;
    bsk_err err = reader->next ? BSK_OK : bsk_next(reader->consumer, timeout_ms, &reader->next);
    if (err) return err == BSK_ETIMEOUT ? take_errors(self, reader) : err;
    const bsk_received_batch *batch = reader->next->received;
    if (batch->identity != self->from.identity) return replaced(self);
    reader->reconnected |= batch->session != reader->session;
    reader->session = batch->session;
    if (bsk_delivery_position(reader->next) == 0) err = take_errors(self, reader);
    if (!err) *out = reader->next;
    return err;
}

/* If the message came over a link that has ended, the ack fails harmlessly. */
static void ack_next(stream_reader *reader) {
    bsk_ack(reader->next, NULL);
    reader->next = NULL;
}

static bsk_err name_stream(stream_id *out, bsk_bus *bus, const char *address) {
    bsk_channel_kind kind;
    bsk_err err = bsk_address_check(address, false, &kind);
    if (err) return err;
    if (kind != BSK_STREAM)
        return bsk_fail(BSK_EINVAL, "only streams are forwarded, and %s is not one", address);
    *out = (stream_id){.bus = bus};
    bsk_put(out->address, bsk_text(address));
    return BSK_OK;
}

static bsk_err join_group(bsk_forwarder *self, int64_t timeout_ms) {
    /* However long the hub is away, and however often we die, nothing becomes a dead letter. */
    bsk_consumer_options patient = {sizeof patient, .group = self->options.group,
                                    .deadline_ms = BSK_FOREVER, .hold = STEP_MESSAGES,
                                    .retry = &(bsk_backoff){.attempts = BSK_UNBOUNDED}};
    bsk_bus bus = *self->from.bus;
    bus.hides_denials = true; /* the other reader reports them */
    bus.drops_claims = true;  /* in files that were put back, an offset is another message's */
    return bsk_consumer_open(&bus, self->from.address, &patient, timeout_ms,
                             &self->trailer.consumer);
}

/* This makes the stream if there is none, since only then has it an identity. */
static bsk_err identify(bsk_forwarder *self, int64_t timeout_ms) {
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.forwards = true;
    bsk_opened_mail *stream;
    bsk_err err = bsk_inspect_stream(self->from.bus, self->from.address, open, timeout_ms, &stream);
    if (err) return err;
    self->from.identity = stream->identity;
    self->end = stream->end;
    if (self->options.name) bsk_put(self->name, bsk_text(self->options.name));
    else
        snprintf(self->name, sizeof self->name, "forward-%016" PRIx64,
                 BSK_OR(stream->forward_id, stream->identity));
    bsk_release(stream);
    return BSK_OK;
}

bsk_err bsk_forwarder_open(bsk_bus *bus, const char *from, const bsk_forwarder_options *options,
                           int64_t timeout_ms, bsk_forwarder **out) {
    *out = NULL;
    bsk_forwarder *self = bsk_zalloc(bsk_allocator_of(bus->rt), sizeof *self);
    if (!self) return bsk_no_memory();
    self->from.bus = bus;
    bsk_err err = BSK_READ_OPTIONS(&self->options, options);
    const char *name = self->options.name;
    if (!err && name) err = bsk_check_name("forwarder's name", bsk_text(name));
    if (!err) err = name_stream(&self->from, bus, from);
    if (!err) err = identify(self, timeout_ms);
    if (!err && self->options.group) err = join_group(self, timeout_ms);
    if (err) bsk_forwarder_close(self);
    else *out = self;
    return err;
}

void bsk_forwarder_close(bsk_forwarder *forwarder) {
    if (!forwarder) return;
    close_reader(&forwarder->trailer);
    bsk_buffer_free(&forwarder->headers, memory_of(forwarder));
    bsk_buffer_free(&forwarder->skipped_runs, memory_of(forwarder));
    bsk_free(memory_of(forwarder), forwarder);
}

/* A position in an earlier stream at this address means nothing in this one. */
static bsk_err read_position(bsk_forwarder *self, bsk_bytes position) {
    bsk_arena arena;
    void *unpacked = NULL;
    bsk_arena_init(&arena, memory_of(self));
    bsk_err err =
        bsk_proto_unpack(&busker__v1__forward_position__descriptor, position, &arena, &unpacked);
    const Busker__V1__ForwardPosition *stored = unpacked;
    self->has_place = !err && stored->next && stored->identity == self->from.identity;
    self->next = self->has_place ? stored->next : 0;
    self->check = self->has_place ? stored->check : 0;
    self->stamp = self->has_place ? stored->stamp : 0;
    bsk_arena_free(&arena);
    return err ? bsk_wrap(err, "the position stored under '%s'", self->name) : BSK_OK;
}

static bool would_loop(const bsk_forwarder *self) {
    bsk_stream_info info = {.size = sizeof info};
    return strcmp(self->from.address, self->to.address) == 0 &&
           !bsk_stream_get_info(self->to.bus, self->to.address, ASK_MS, &info) &&
           info.identity == self->from.identity;
}

static bsk_err open_reader(bsk_forwarder *self) {
    close_reader(&self->reader);
    self->checking = self->check != 0;
    bsk_consumer_options place = {sizeof place,
                                  .from = self->has_place ? BSK_FROM_OFFSET : BSK_FROM_START,
                                  .from_offset = self->next - self->checking};
    bsk_bus bus = *self->from.bus;
    bus.awaits_rights = true; /* the forwarder had the right when it began */
    return bsk_consumer_open(&bus, self->from.address, &place, 0, &self->reader.consumer);
}

static uint64_t check_of(const bsk_delivery *delivery) {
    bsk_bytes key = bsk_key(delivery), payload = bsk_payload(delivery);
    uint64_t seed = XXH3_64bits_withSeed(key.data, key.size, (uint64_t)bsk_time_ns(delivery));
    return XXH3_64bits_withSeed(payload.data, payload.size, seed) | 1;
}

/* Devices that boot with no clock may store the same payload at the same time, but not through the
 * same producer. A broker that sends no stamps leaves that unchecked. */
static bool is_last_forwarded(const bsk_forwarder *self, const bsk_delivery *delivery) {
    return check_of(delivery) == self->check &&
           (!self->stamp || delivery->received->mail.stamp == self->stamp);
}

static bsk_err refuse_place(const bsk_forwarder *self) {
    return bsk_fail(BSK_EINVAL,
                    "%s may have been restored by hand, or cloned: what the destination has under "
                    "the name '%s' is not in it; give this forwarder a new name",
                    self->from.address, self->name);
}

/* If retention has removed the message to check, the place skips nothing that is left. */
static bsk_err check_place(bsk_forwarder *self) {
    const bsk_delivery *first;
    bsk_err err = peek(self, &self->reader, 0, &first);
    if (err) return err == BSK_EINVAL ? refuse_place(self) : err;
    if (first && bsk_offset(first) < self->next) {
        if (!is_last_forwarded(self, first)) return refuse_place(self);
        ack_next(&self->reader);
    }
    self->checking = !first;
    bsk_stream_info info = {.size = sizeof info};
    if (first || !bsk_consumer_is_connected(self->reader.consumer) ||
        bsk_stream_get_info(self->from.bus, self->from.address, ASK_MS, &info) ||
        info.identity != self->from.identity)
        return BSK_OK;
    self->checking = info.start < self->next;
    return info.end < self->next ? refuse_place(self) : BSK_OK;
}

static bsk_err resume(void *user, bsk_bytes position) {
    bsk_forwarder *self = user;
    self->unacked = self->skipped = self->skipped_runs.size = 0;
    self->idle_ms = 1;
    if (would_loop(self))
        return bsk_fail(BSK_EINVAL, "%s cannot be forwarded into itself", self->from.address);
    bsk_err err = read_position(self, position);
    return err ? err : open_reader(self);
}

/* A client that does not use this library could mark a message with no key as one. */
static bool is_deletion(const bsk_delivery *delivery) {
    return bsk_is_deletion(delivery) && bsk_key(delivery).size;
}

static bsk_err gather_headers(bsk_forwarder *self, const bsk_delivery *delivery) {
    bsk_err err = BSK_OK;
    bsk_header header;
    self->headers.size = 0;
    for (size_t cursor = 0; !err && bsk_next_header(delivery, &cursor, &header);)
        err =
            bsk_buffer_append(&self->headers, memory_of(self), (bsk_bytes){&header, sizeof header});
    return err;
}

typedef struct {
    uint64_t next, check;
    uint32_t stamp;
} forward_place;

static bsk_bytes pack_position(const bsk_forwarder *self, forward_place at,
                               uint8_t out[POSITION_MAX]) {
    Busker__V1__ForwardPosition position = BUSKER__V1__FORWARD_POSITION__INIT;
    position.identity = self->from.identity;
    position.next = at.next;
    position.check = at.check;
    position.stamp = at.stamp;
    return (bsk_bytes){out, busker__v1__forward_position__pack(&position, out)};
}

/* Before emitting, so that what has been emitted can always be noted. */
static bsk_err reserve_skipped_run(bsk_forwarder *self) {
    return bsk_buffer_reserve(&self->skipped_runs, memory_of(self), sizeof(skipped_run))
               ? BSK_OK
               : bsk_no_memory();
}

/* After emitting. The ack of what was emitted counts for one offset, and for `more` besides. */
static void end_skipped_run(bsk_forwarder *self, const bsk_source *source, uint64_t more) {
    skipped_run run = {source->emitted - 1, more};
    (void)bsk_buffer_append(&self->skipped_runs, memory_of(self), BSK_KEY(run));
    if (self->options.expired) self->options.expired(self->options.user, self->skipped);
    self->skipped = 0;
}

static bsk_err emit(bsk_forwarder *self, bsk_source *source, const bsk_delivery *delivery,
                    forward_place after, int64_t life_ms) {
    uint8_t packed[POSITION_MAX];
    bsk_bytes type = bsk_type_name(delivery);
    char *type_text = type.size ? bsk_duplicate(memory_of(self), type) : NULL;
    bsk_err err = type.size && !type_text ? bsk_no_memory() : gather_headers(self, delivery);
    bsk_publish_options options = {
        .size = sizeof options,
        .key = bsk_key(delivery),
        .type = type_text,
        .headers = (const void *)self->headers.data,
        .header_count = self->headers.size / sizeof(bsk_header),
        .expires_ms = life_ms == BSK_FOREVER ? 0 : BSK_MAX(life_ms, 1),
        .position = pack_position(self, after, packed),
        .deletes = is_deletion(delivery),
    };
    if (!err && self->skipped) err = reserve_skipped_run(self);
    if (!err) err = bsk_emit(source, bsk_payload(delivery), &options);
    bsk_free(memory_of(self), type_text);
    if (!err && self->skipped) end_skipped_run(self, source, self->skipped);
    if (!err || err == BSK_EFULL) return err;
    return bsk_wrap(err, "offset %" PRIu64 " of %s", bsk_offset(delivery), self->from.address);
}

/* With no message to carry it, the place would stay before what has expired, and a later run would
 * take that for lost once retention had removed it. */
static bsk_err emit_place(bsk_forwarder *self, bsk_source *source) {
    uint8_t packed[POSITION_MAX];
    forward_place now = {self->next, self->check, self->stamp};
    bsk_err err = reserve_skipped_run(self);
    if (!err) err = bsk_emit_position(source, pack_position(self, now, packed));
    if (!err) end_skipped_run(self, source, self->skipped - 1);
    return err;
}

/* An expired deletion has removed its key all the same, so it must do that at the destination. */
static bsk_err copy_one(bsk_forwarder *self, bsk_source *source, const bsk_delivery *delivery,
                        int64_t life_ms) {
    forward_place after = {bsk_offset(delivery) + 1, check_of(delivery),
                           delivery->received->mail.stamp};
    bool skips = !life_ms && !is_deletion(delivery);
    bsk_err err = skips ? BSK_OK : emit(self, source, delivery, after, life_ms);
    if (err) return err;
    ack_next(&self->reader);
    self->next++, self->unacked++;
    self->skipped += skips;
    self->check = after.check, self->stamp = after.stamp;
    self->has_place = true;
    self->idle_ms = 0;
    return BSK_OK;
}

/* A place beyond the end counts only once the stream has accepted it. */
static bool has_copied_all(const bsk_forwarder *self) {
    if (!self->options.once || self->checking || self->next < self->end) return false;
    return self->next == self->end || bsk_consumer_is_connected(self->reader.consumer);
}

static void skip_to(bsk_forwarder *self, uint64_t offset) {
    if (offset <= self->next) return;
    if (self->has_place && self->options.lost)
        self->options.lost(self->options.user, offset - self->next);
    self->next = offset;
    self->check = 0;
}

static bsk_err copy_some(bsk_forwarder *self, bsk_source *source) {
    for (size_t i = 0; i < STEP_MESSAGES; i++) {
        const bsk_delivery *delivery;
        bsk_err err = peek(self, &self->reader, 0, &delivery);
        if (err == BSK_EINVAL) return refuse_place(self);
        if (err || !delivery) return err;
        if (self->reader.reconnected) return open_reader(self); /* the files may have changed */
        skip_to(self, bsk_offset(delivery));
        if (self->options.once && self->next >= self->end) return BSK_OK;
        int64_t life_ms = bsk_expires_in_ms(delivery);
        /* What has been emitted can no longer be skipped, however long it waits for the link. */
        if (life_ms != BSK_FOREVER && !bsk_source_is_connected(source)) return BSK_OK;
        err = copy_one(self, source, delivery, life_ms);
        if (err) return err;
    }
    return BSK_OK;
}

/* Acks messages in the group, as far as the destination has stored them. After a loss this acks too
 * far, but only over messages that retention has removed already. */
static bsk_err trail(bsk_forwarder *self, int64_t timeout_ms, bool *moved) {
    *moved = false;
    for (size_t i = 0; self->trailer.consumer && !self->checking && i < STEP_MESSAGES; i++) {
        const bsk_delivery *delivery;
        bsk_err err = peek(self, &self->trailer, *moved ? 0 : timeout_ms, &delivery);
        if (delivery && self->trailer.reconnected) {
            self->trailer.reconnected = false;
            return open_reader(self);
        }
        if (!delivery || bsk_offset(delivery) >= self->next - self->unacked) return err;
        ack_next(&self->trailer);
        *moved = true;
    }
    return BSK_OK;
}

/* Retention may have removed every message that was to be copied, so that none shows the loss. */
static void look_for_loss(bsk_forwarder *self) {
    bsk_stream_info info = {.size = sizeof info};
    if (bsk_consumer_is_connected(self->reader.consumer) &&
        !bsk_stream_get_info(self->from.bus, self->from.address, ASK_MS, &info) &&
        info.identity == self->from.identity && info.start >= self->end)
        skip_to(self, self->end);
}

/* A new message ends the wait through the reader's descriptor. The group and the acks are polled,
 * less and less often. */
static bsk_err wait_for_more(bsk_forwarder *self, bsk_source *source) {
    int fd = -1;
    bsk_err err = self->reader.next ? BSK_OK : bsk_consumer_fd(self->reader.consumer, &fd);
    int64_t ms = self->idle_ms;
    self->idle_ms = BSK_MIN(2 * ms + 1, IDLE_MAX_MS);
    return err || !ms ? err : bsk_source_idle(source, ms, fd);
}

static bsk_err step(void *user, bsk_source *source) {
    bsk_forwarder *self = user;
    bool moved = false;
    bsk_err err = self->checking ? check_place(self) : BSK_OK;
    if (!err) err = trail(self, 0, &moved);
    if (moved) self->idle_ms = 0;
    if (!err && !self->checking) err = copy_some(self, source);
    if (!err && self->skipped) err = emit_place(self, source);
    if (err) return err;
    if (self->options.once && !self->checking && self->idle_ms > LULL_MS) look_for_loss(self);
    return has_copied_all(self) ? bsk_source_complete(source) : wait_for_more(self, source);
}

static bsk_err count_acks(void *user, uint64_t first, uint64_t count) {
    bsk_forwarder *self = user;
    skipped_run *runs = (void *)self->skipped_runs.data;
    size_t all = self->skipped_runs.size / sizeof *runs, acked = 0;
    self->unacked -= count;
    while (acked < all && runs[acked].number < first + count) self->unacked -= runs[acked++].count;
    self->skipped_runs.size -= acked * sizeof *runs;
    if (acked) memmove(runs, runs + acked, self->skipped_runs.size);
    return BSK_OK;
}

/* What the group has no time to ack now, it acks at the next run. */
static bsk_err finish_trailing(void *user) {
    bsk_forwarder *self = user;
    if (!self->trailer.consumer) return BSK_OK;
    bsk_runtime *rt = self->from.bus->rt;
    int64_t deadline_ms = bsk_now_ms(rt) + LAST_ACKS_MS;
    bsk_err err = BSK_OK;
    for (bool moved = true; !err && moved && bsk_now_ms(rt) < deadline_ms;)
        err = trail(self, LULL_MS, &moved);
    if (!err) bsk_consumer_flush(self->trailer.consumer, LAST_ACKS_MS);
    return err;
}

static void stop_reading(void *user) {
    close_reader(&((bsk_forwarder *)user)->reader);
}

bsk_err bsk_forwarder_add(bsk_forwarder *forwarder, bsk_coordinator *coordinator, const char *name,
                          const char *to) {
    static const bsk_source_type type = {
        sizeof type,         .open = resume,           .next = step,
        .acked = count_acks, .flush = finish_trailing, .close = stop_reading};
    bsk_producer_options named = {sizeof named, .name = forwarder->name,
                                  .unknown_after_ms = BSK_FOREVER};
    bsk_source_options options = {sizeof options, &named, forwarder->options.drain_ms,
                                  .flush_ms = BSK_FOREVER};
    bsk_err err = name_stream(&forwarder->to, coordinator->bus, to);
    return err ? err : bsk_source_add(coordinator, name, to, &type, forwarder, &options);
}
