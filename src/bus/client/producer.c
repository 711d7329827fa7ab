/* The producer as the application calls it. */
#include "bus/client/producer.h"

#include "bus/client/sequencer.h"
#include "bus/protocol/append_options.h"

enum { DEFAULT_UNKNOWN_AFTER_MS = 30000, DEFAULT_CALL_TIMEOUT_MS = 30000 };
/* A call ends unknown this long after its timeout, so that the queue can say first that it failed.
 */
enum { CALL_MARGIN_MS = 100 };

BSK_MESSAGE(bsk_outcome);
BSK_MESSAGE(bsk_producer_room);

static bool has_room(const bsk_producer *p) {
    return p->used + p->unread.reply_bytes + bsk_open_batch_weight(&p->open_batch) < p->core.window;
}

static bool has_outcome(const bsk_producer *p) {
    return bsk_outcomes_any(&p->unread);
}

static bool has_events(const bsk_handle_core *core) {
    const bsk_producer *p = (const bsk_producer *)core;
    return has_outcome(p) || (p->wants_room && (has_room(p) || core->refusal.code)) ||
           (p->wants_opening && core->was_connected) || (p->wants_refusal && core->refusal.code);
}

static void told(bsk_handle_core *core, const bsk_bus_event *event) {
    bsk_producer *p = (bsk_producer *)core;
    if (event->kind == BSK_BUS_READY && (has_room(p) || core->refusal.code)) p->wants_room = false;
}

static void note_read(bsk_producer *p, const bsk_outcome *loss) {
    uint64_t end = loss->first + loss->count, *unreported = &p->unreported.counts[loss->kind];
    uint64_t count = end - BSK_MIN(BSK_MAX(loss->first, p->reported_below), end);
    *unreported -= BSK_MIN(count, *unreported);
    if (!bsk_losses_any(&p->unreported)) bsk_handle_losses_read(&p->core);
}

static const bsk_outcome *take_outcome(bsk_producer *p) {
    bsk_outcome *outcome = bsk_outcomes_take(&p->unread, p->core.mem);
    if (!outcome) return NULL;
    outcome->producer = p;
    if (outcome->reply.size) bsk_cond_wake(p->core.lock); /* there is room again */
    if (outcome->kind != BSK_ACKED && !p->core.ignores_losses) note_read(p, outcome);
    return outcome;
}

static bsk_err dispatch_event(bsk_handle_core *core, bsk_ctx *ctx, bool *any) {
    bsk_producer *p = (bsk_producer *)core;
    bsk_producer_room room = {p};
    bsk_msg event = BSK_MSG(bsk_producer_room, &room);
    bsk_handle_lock(core);
    *any = has_events(core);
    if (has_outcome(p)) {
        event = BSK_MSG(bsk_outcome, take_outcome(p));
    } else if (*any) {
        p->wants_room = p->wants_opening = false;
        p->wants_refusal &= !core->refusal.code;
    }
    bsk_handle_unlock(core);
    return *any ? bsk_attachment_dispatch(ctx, event) : BSK_OK;
}

/* If so, the bus has probably just started, and a queue's consumers are still on their way. */
static bool had_to_wait_for_bus(const bsk_handle_core *core) {
    if (core->bus.local) return false;
    int64_t came_up_ms = core->bus.came_up_ms;
    return core->obstacle.code || (came_up_ms && bsk_now_ms(core->rt) < came_up_ms + BSK_GRACE_MS);
}

static bsk_err fill_open(bsk_handle_core *core, bsk_open_mail *open) {
    bsk_producer *p = (bsk_producer *)core;
    open->window_bytes = core->window;
    open->name = bsk_to_proto(bsk_buf_bytes(p->name));
    open->sender = bsk_to_proto(bsk_text(p->sender));
    open->max_deliveries = p->max_deliveries;
    if (core->kind == BSK_TOPIC) return BSK_OK;
    p->resending = false;
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item) p->resending |= entry->sent;
    if (!p->id || (core->kind == BSK_STREAM && !p->resending))
        p->id = bsk_random_number(core->rt) | 1;
    if (!p->holder) p->holder = p->id;
    open->producer_id = p->id;
    open->resending = p->resending;
    open->wants_results = core->kind == BSK_STREAM;
    open->since = p->since;
    open->identity = p->identity;
    open->holder = p->holder;
    open->resuming = core->was_connected || (core->kind == BSK_QUEUE && had_to_wait_for_bus(core));
    open->consumers_digest = p->consumers_digest;
    return BSK_OK;
}

static bsk_err unread_losses(bsk_handle_core *core) {
    return bsk_losses_error(&((bsk_producer *)core)->unreported);
}

static const bsk_handle_ops ops = {
    .fill_open = fill_open,
    .opened = bsk_producer_opened,
    .receive = bsk_producer_receive,
    .disconnected = bsk_producer_disconnected,
    .refused = bsk_producer_refused,
    .tick = bsk_producer_tick,
    .must_linger = bsk_producer_must_linger,
    .fill_close = bsk_producer_fill_close,
    .unread_losses = unread_losses,
    .loss_type = BSK_TYPE(bsk_outcome),
    .has_events = has_events,
    .told = told,
    .dispatch_event = dispatch_event,
    .destroy = bsk_producer_destroy,
};

static bsk_err check_sender(const bsk_bus *bus, bsk_bytes sender) {
    if (!bsk_bus_is_in_runtime(bus))
        return bsk_fail(BSK_EINVAL, "a producer can name its sender only to a bus in its runtime");
    if (sender.size > BSK_SENDER_MAX)
        return bsk_fail(BSK_EINVAL, "a sender's name is at most %d bytes", BSK_SENDER_MAX);
    return bsk_check_name("sender's name", sender);
}

bsk_err bsk_producer_open(bsk_bus *bus, const char *address, const bsk_producer_options *options,
                          int64_t timeout_ms, bsk_producer **out) {
    *out = NULL;
    bsk_producer_options given;
    bsk_handle_core *core;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err && given.name) err = bsk_check_name("producer's name", bsk_text(given.name));
    if (!err && given.sender) err = check_sender(bus, bsk_text(given.sender));
    if (!err) err = bsk_handle_new(bus, address, false, &ops, sizeof(bsk_producer), &core);
    if (err) return err;
    bsk_producer *p = (bsk_producer *)core;
    core->window = BSK_MIN(BSK_OR(given.window_bytes, BSK_DEFAULT_WINDOW), SIZE_MAX / 2);
    p->counts_only = given.counts_only;
    p->halt_on_failure = (given.halt_on_failure || given.name) && core->kind == BSK_STREAM;
    p->unknown_after_ms = BSK_OR(bsk_time_or(given.unknown_after_ms, DEFAULT_UNKNOWN_AFTER_MS), 1);
    p->max_deliveries = given.max_deliveries;
    p->sweep_ms = BSK_NEVER;
    p->has_retry = given.retry && core->kind != BSK_TOPIC;
    if (given.retry) p->retry = *given.retry;
    err = bsk_producer_name_new(core->mem, bsk_text(given.name), &p->name);
    bsk_put(p->sender, bsk_text(given.sender));
    /* Producers with one sequencer share batches, and a batch has one sender. */
    if (!err && core->kind == BSK_TOPIC)
        err = bsk_sequencer_join(given.sender ? NULL : bus->sequencer, p);
    if (err) {
        bsk_handle_unref(core);
        return err;
    }
    err = bsk_handle_start(core, timeout_ms);
    if (err) return err;
    bsk_closing_list(bus->closing, &core->listed);
    *out = p;
    return BSK_OK;
}

void bsk_producer_close(bsk_producer *producer) {
    if (producer) bsk_handle_close(&producer->core);
}

void bsk_producer_abandon(bsk_producer *producer) {
    if (!producer || bsk_is_inherited(producer->core.rt)) return;
    bsk_handle_lock(&producer->core);
    producer->core.abandoned = true;
    bsk_handle_unlock(&producer->core);
    bsk_handle_close(&producer->core);
}

typedef struct {
    bsk_bytes payload;
    bsk_bytes copied_meta; /* already encoded; it goes first */
    bsk_meta meta;
    size_t meta_size;
    bsk_bytes position;
    bsk_batch_options options;
    uint64_t *number, *offset;
    bool *duplicate;
} message;

/* Where a message's options for a stream are encoded. It need not be zeroed. */
typedef struct {
    uint8_t bytes[BSK_APPEND_OPTIONS_MAX];
} options_space;

static void set_call_timeout(bsk_batch_options *call, const bsk_publish_options *given,
                             int64_t now_ms) {
    int64_t default_ms = given->expires_ms > 0
                             ? bsk_later(DEFAULT_CALL_TIMEOUT_MS, given->expires_ms, 1)
                             : DEFAULT_CALL_TIMEOUT_MS;
    int64_t timeout_ms = bsk_later(now_ms, BSK_OR(given->call_timeout_ms, default_ms), 1);
    call->expires_ms = BSK_MIN(call->expires_ms, timeout_ms);
    call->timeout_ms = bsk_later(timeout_ms, CALL_MARGIN_MS, 1);
}

static bsk_err read_append_options(const bsk_producer *p, const bsk_publish_options *given,
                                   options_space *space, message *out) {
    if (p->core.kind != BSK_STREAM)
        return bsk_fail(BSK_EINVAL,
                        "%s: ids, delays, expectations and deletions are only for streams",
                        p->core.address);
    if (given->schedule && !*given->schedule)
        return bsk_fail(BSK_EINVAL, "a schedule's name is empty");
    if (given->expect && *given->expect > INT64_MAX && *given->expect != BSK_NO_OFFSET)
        return bsk_fail(BSK_EINVAL, "no message has the offset %ju", (uintmax_t)*given->expect);
    bsk_append_options options = {.key = given->key,
                                  .id = given->id,
                                  .schedule = bsk_text(given->schedule),
                                  .delay_ms = (uint64_t)BSK_MAX(given->delay_ms, 0),
                                  .expect = given->expect ? bsk_expectation(*given->expect) : 0,
                                  .deletes = given->deletes};
    if (given->at_ns) options.at_ms = (uint64_t)((BSK_MAX(given->at_ns, 1) - 1) / BSK_MS_NS + 1);
    if (bsk_is_delayed(&options)) {
        options.lifetime_ms = (uint64_t)BSK_MAX(given->expires_ms, 0);
        out->options.expires_ms = BSK_NEVER;
    }
    bsk_err err = bsk_append_options_check(&options);
    if (err) return err;
    uint8_t *end = bsk_append_options_put(space->bytes, &options);
    out->copied_meta = (bsk_bytes){space->bytes, (size_t)(end - space->bytes)};
    out->options.has_options = true;
    return BSK_OK;
}

static bsk_err read_options(const bsk_producer *p, const bsk_publish_options *options,
                            options_space *space, message *out) {
    bsk_publish_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (err) return err;
    out->meta = (bsk_meta){given.key, bsk_text(given.type), given.headers, given.header_count};
    out->number = given.number;
    out->offset = given.offset;
    out->duplicate = given.duplicate;
    bool blocks = out->options.call;
    out->options.call |= given.call;
    out->position = given.position;
    if (given.position.size && (p->core.kind != BSK_STREAM || !p->name))
        return bsk_fail(BSK_EINVAL, "a position needs a stream, and a producer with a name");
    if (given.position.size > BSK_POSITION_MAX)
        return bsk_fail(BSK_ETOOBIG, "a position is at most 4 KiB");
    if (out->options.call && p->core.kind != BSK_QUEUE)
        return bsk_fail(BSK_EINVAL, "%s: calls are only for queues", p->core.address);
    if (given.expires_ms > 0 && p->core.kind == BSK_TOPIC)
        return bsk_fail(BSK_EINVAL, "%s: expiry is only for queues and streams", p->core.address);
    if (given.expires_ms > 0)
        out->options.expires_ms = bsk_later(bsk_now_ms(p->core.rt), given.expires_ms, 1);
    if (given.call && !blocks) set_call_timeout(&out->options, &given, bsk_now_ms(p->core.rt));
    if (given.id.size || given.delay_ms > 0 || given.at_ns || given.schedule || given.expect ||
        given.deletes)
        err = read_append_options(p, &given, space, out);
    return err ? err : bsk_meta_measure(&out->meta, &out->meta_size);
}

static void warn_of_unread(bsk_producer *p, const char *consequence) {
    if (!p->warned_of_unread)
        bsk_log(p->core.rt, BSK_LOG_WARNING, "%s: %s: read the outcomes, or set counts_only",
                p->core.address, consequence);
    p->warned_of_unread = true;
}

static bsk_err await_room(bsk_producer *p, size_t size, bsk_wait *wait) {
    bsk_handle_core *core = &p->core;
    if (p->unread.reply_bytes >= core->window && wait->timeout_ms > 0 && !p->reads_outcomes)
        warn_of_unread(p, "a publish waits, because unread replies fill the window");
    while (size <= core->max_payload && !has_room(p) && bsk_handle_wait(core, wait)) continue;
    if (size > core->max_payload)
        return bsk_fail(BSK_ETOOBIG, "a payload of %zu bytes is past the limit of %zu", size,
                        core->max_payload);
    if (has_room(p) && !core->refusal.code) return BSK_OK;
    p->wants_room = !core->refusal.code;
    return bsk_handle_gave_up(core, BSK_EFULL,
                              p->unread.reply_bytes
                                  ? "the window is full, in part with unread replies"
                                  : "the window is full");
}

/* With no session, the stream may yet turn out to be too old for just the messages with options. */
static bool joins_open_batch(const bsk_producer *p, bsk_batch_options next) {
    bsk_batch_options open = p->open_batch_options;
    return !open.call && !next.call && open.error == next.error &&
           open.expires_ms == next.expires_ms &&
           (open.has_options == next.has_options || p->core.connected);
}

static inline bsk_err add_to_open_batch(bsk_producer *p, const message *m) {
    const bsk_allocator *mem = p->core.mem;
    if (m->position.size && !bsk_buffer_reserve(&p->open_batch_position, mem, m->position.size))
        return bsk_no_memory();
    size_t meta_size = m->copied_meta.size + m->meta_size;
    uint8_t *meta = bsk_open_batch_add(&p->open_batch, mem, meta_size, m->payload);
    if (!meta) return bsk_no_memory();
    if (meta_size) bsk_meta_put(bsk_put(meta, m->copied_meta), &m->meta);
    if (m->position.size)
        bsk_buffer_end_at(&p->open_batch_position,
                          bsk_put(p->open_batch_position.data, m->position));
    return BSK_OK;
}

static inline bsk_err add(bsk_producer *p, const message *m, bsk_wait *wait) {
    bsk_handle_core *core = &p->core;
    bsk_err err = BSK_OK;
    if (!has_room(p) || m->payload.size > core->max_payload || core->refusal.code)
        err = await_room(p, m->payload.size, wait);
    if (!err && p->stream_is_old && core->connected && bsk_needs_new_stream(&m->options))
        err = bsk_fail(BSK_EPROTOCOL, "%s: " BSK_BROKER_TOO_OLD, core->address);
    if (!err && p->sequencer && p->sequencer->latest != p) err = bsk_sequencer_switch_to(p);
    if (!err && !core->connected) err = bsk_producer_note_publish(p);
    if (!p->open_batch.count && bsk_outcomes_trim(&p->unread, core->mem, core->window))
        warn_of_unread(p, "so many outcomes were unread that they have been dropped");
    size_t full = BSK_MIN(BSK_BATCH_BYTES, core->window / 4);
    if (!err && p->open_batch.count &&
        (!joins_open_batch(p, m->options) || bsk_open_batch_weight(&p->open_batch) >= full ||
         m->payload.size > full))
        err = bsk_producer_seal(p);
    if (err) return err;
    err = add_to_open_batch(p, m);
    if (err) return err;
    if (m->number) *m->number = p->stats.published;
    p->stats.published++;
    bool has_options = p->open_batch.count > 1 && p->open_batch_options.has_options;
    p->open_batch_options = m->options;
    p->open_batch_options.has_options |= has_options;
    p->wants_room = false;
    if (m->options.expires_ms < p->sweep_ms && core->kind == BSK_QUEUE) {
        p->sweep_ms = m->options.expires_ms;
        if (core->wakeup) bsk_actor_event_signal(core->rt, core->wakeup);
    }
    /* If this finds no memory, the message has been taken all the same, and leaves later. */
    bool urgent = m->options.call || bsk_open_batch_weight(&p->open_batch) >= full;
    if (!urgent || bsk_producer_seal(p)) bsk_producer_flush_if_idle(p);
    return BSK_OK;
}

static inline bsk_err publish(bsk_producer *p, const message *m, int64_t timeout_ms) {
    bsk_err err = bsk_may_call(p->core.rt, timeout_ms);
    if (err) return err;
    bsk_handle_lock(&p->core);
    err = add(p, m, &(bsk_wait){.rt = p->core.rt, .timeout_ms = timeout_ms});
    bsk_handle_unlock(&p->core);
    return err;
}

bsk_err bsk_publish(bsk_producer *producer, bsk_bytes payload, const bsk_publish_options *options,
                    int64_t timeout_ms) {
    message m = {.payload = payload, .options.expires_ms = BSK_NEVER};
    options_space space;
    bsk_err err = options ? read_options(producer, options, &space, &m) : BSK_OK;
    return err ? err : publish(producer, &m, timeout_ms);
}

bsk_err bsk_publish_copy(bsk_producer *producer, bsk_bytes meta, bsk_bytes payload,
                         const bsk_meta *more, uint64_t *number) {
    message m = {
        .payload = payload, .copied_meta = meta, .meta = *more, .options.expires_ms = BSK_NEVER};
    m.number = number;
    bsk_err err = bsk_meta_measure(more, &m.meta_size);
    if (m.copied_meta.size + m.meta_size > BSK_COPIED_META_MAX) { /* a copy of a copy of a copy */
        m.meta = (bsk_meta){0};
        m.meta_size = 0;
    }
    return err ? err : publish(producer, &m, 0);
}

bsk_err bsk_publish_position(bsk_producer *producer, bsk_bytes position) {
    options_space space;
    uint8_t *end =
        bsk_append_options_put(space.bytes, &(bsk_append_options){.position_only = true});
    message m = {.copied_meta = {space.bytes, (size_t)(end - space.bytes)},
                 .position = position,
                 .options = {.has_options = true, .expires_ms = BSK_NEVER}};
    return publish(producer, &m, 0);
}

bsk_err bsk_publish_error(bsk_producer *producer, const char *text, int64_t timeout_ms) {
    message m = {.payload = bsk_text(text), .options = {.error = true, .expires_ms = BSK_NEVER}};
    if (m.payload.size > BSK_REASON_MAX)
        return bsk_fail(BSK_ETOOBIG, "an error's text is at most 1 KiB");
    if (!bsk_is_utf8(m.payload)) return bsk_fail(BSK_EINVAL, "an error's text must be UTF-8");
    return publish(producer, &m, timeout_ms);
}

static bsk_err await_answer(bsk_producer *p, bsk_call_waiter *waiter, bsk_wait *wait) {
    if (p->open_batch.count) { /* it could not be sealed, so it is taken back */
        bsk_open_batch_free(&p->open_batch, p->core.mem);
        p->stats.published--;
        return bsk_no_memory();
    }
    bsk_in_flight *entry = BSK_OWNER(p->in_flight.last, bsk_in_flight, item);
    entry->quiet = true;
    entry->waiter = waiter;
    while (!waiter->answered && bsk_handle_wait(&p->core, wait)) continue;
    if (!waiter->answered) {
        entry->waiter = NULL;
        entry->quiet = entry->options.call; /* a flush reports a message that is lost later */
        return bsk_handle_gave_up(&p->core, BSK_ETIMEOUT,
                                  entry->quiet ? "no reply in time" : "no outcome in time");
    }
    if (!waiter->result || !waiter->data) return waiter->result;
    return bsk_fail(waiter->result, "%.*s", BSK_SHOW(bsk_buf_bytes(waiter->data)));
}

bsk_err bsk_call(bsk_producer *producer, bsk_bytes payload, const bsk_publish_options *options,
                 int64_t timeout_ms, bsk_buf **reply) {
    if (reply) *reply = NULL;
    bsk_runtime *rt = producer->core.rt;
    message m = {.payload = payload, .options = {.call = true, .expires_ms = BSK_NEVER}};
    bsk_err err = bsk_may_call(rt, timeout_ms);
    options_space space;
    if (!err) err = read_options(producer, options, &space, &m);
    if (err) return err;
    /* It expires just after its caller stops waiting, so that it is not started in vain. */
    int64_t unwanted_ms = bsk_later(bsk_now_ms(rt), timeout_ms, 1);
    m.options.expires_ms = BSK_MIN(m.options.expires_ms, bsk_later(unwanted_ms, 2, 1));
    bsk_wait wait = {.rt = rt, .timeout_ms = timeout_ms};
    bsk_call_waiter waiter = {0};
    bsk_handle_lock(&producer->core);
    err = add(producer, &m, &wait);
    if (!err) err = await_answer(producer, &waiter, &wait);
    if (err == BSK_EFAILED && bsk_now_ms(rt) >= unwanted_ms) /* this thread woke after the expiry */
        err = bsk_handle_gave_up(&producer->core, BSK_ETIMEOUT, "no reply in time");
    bsk_handle_unlock(&producer->core);
    if (!err && reply) *reply = waiter.data;
    else bsk_buf_unref(waiter.data);
    return err;
}

bsk_err bsk_publish_and_wait(bsk_producer *p, bsk_bytes payload, const bsk_publish_options *options,
                             int64_t timeout_ms) {
    message m = {.payload = payload, .options.expires_ms = BSK_NEVER};
    options_space space;
    bsk_err err = read_options(p, options, &space, &m);
    if (err) return err;
    bsk_handle_core *core = &p->core;
    bsk_wait wait = {.rt = core->rt, .timeout_ms = timeout_ms};
    bsk_call_waiter waiter = {0};
    bsk_handle_lock(core);
    /* Opening first brings the bus's refusal, and its limit on payloads, as errors of their own. */
    while (!core->was_connected && bsk_handle_wait(core, &wait)) continue;
    if (!core->was_connected)
        err = bsk_handle_gave_up(core, BSK_EUNREACHABLE, "not opened in time");
    /* A waiter needs a batch to itself, and other threads may begin one while it waits for room. */
    while (!err && (p->open_batch.count || !has_room(p))) {
        err = bsk_producer_seal(p);
        if (!err) err = await_room(p, payload.size, &wait);
    }
    if (!err) err = add(p, &m, &(bsk_wait){.rt = core->rt});
    if (!err) {
        bsk_producer_seal(p); /* await_answer deals with a failure */
        err = await_answer(p, &waiter, &wait);
    }
    bsk_handle_unlock(core);
    bsk_buf_unref(waiter.data);
    if (m.offset) *m.offset = waiter.answered ? waiter.offset : BSK_NO_OFFSET;
    if (m.duplicate) *m.duplicate = waiter.duplicate;
    return err && waiter.answered ? bsk_wrap(err, "%s", core->address) : err;
}

bsk_err bsk_next_outcome(bsk_producer *producer, int64_t timeout_ms, const bsk_outcome **out) {
    *out = NULL;
    bsk_err err = bsk_may_call(producer->core.rt, timeout_ms);
    if (err) return err;
    bsk_handle_core *core = &producer->core;
    bsk_wait wait = {.rt = core->rt, .timeout_ms = timeout_ms};
    bsk_handle_lock(core);
    core->reads_losses = producer->reads_outcomes = true;
    while (!has_outcome(producer) && bsk_handle_wait(core, &wait)) continue;
    *out = take_outcome(producer);
    if (!*out) err = bsk_handle_gave_up(core, BSK_ETIMEOUT, "no outcome in time");
    bsk_handle_unlock(core);
    return err;
}

static bool settled_below(const bsk_producer *p, uint64_t end) {
    return bsk_ranges_first_gap(&p->settled, (bsk_range){0, end}).first >= end;
}

bool bsk_producer_is_pending(const bsk_producer *p, uint64_t end) {
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item)
        if (!entry->options.call || !entry->quiet) return entry->first < end;
    return p->open_batch.count && p->sealed < end;
}

static void forget_losses(bsk_producer *p) {
    memset(p->unreported.counts, 0, sizeof p->unreported.counts);
    p->reported_below = p->sealed;
    bsk_handle_losses_read(&p->core);
}

void bsk_producer_take_losses(bsk_producer *p, bsk_losses *out) {
    bsk_handle_lock(&p->core);
    if (!p->core.closed && bsk_losses_any(&p->unreported)) { /* a closed one's are the bus's */
        bsk_losses_merge(out, p->core.address, &p->unreported);
        forget_losses(p);
    }
    bsk_handle_unlock(&p->core);
}

bsk_err bsk_producer_flush(bsk_producer *producer, int64_t timeout_ms) {
    bsk_err err = bsk_may_call(producer->core.rt, timeout_ms);
    if (err) return err;
    bsk_handle_core *core = &producer->core;
    bsk_wait wait = {.rt = core->rt, .timeout_ms = timeout_ms};
    bsk_handle_lock(core);
    uint64_t end = producer->stats.published;
    if (timeout_ms > 0) bsk_producer_seal(producer); /* nothing more is coming to join it */
    while (!settled_below(producer, end) && bsk_handle_wait(core, &wait)) continue;
    core->reads_losses = true;
    if (!settled_below(producer, end)) {
        err = bsk_handle_gave_up(core, BSK_ETIMEOUT, "some messages have no outcome yet");
    } else if ((err = unread_losses(core))) {
        bsk_wrap(err, "%s", core->address);
        forget_losses(producer);
    }
    bsk_handle_unlock(core);
    return err;
}

bsk_err bsk_producer_get_stats(bsk_producer *producer, int64_t timeout_ms,
                               bsk_producer_stats *out) {
    bsk_err err = bsk_may_call(producer->core.rt, timeout_ms);
    if (err) return err;
    bsk_handle_core *core = &producer->core;
    bsk_wait wait = {.rt = core->rt, .timeout_ms = timeout_ms};
    bsk_handle_lock(core);
    bsk_poll_mail poll = BUSKER__V1__POLL__INIT;
    if (timeout_ms > 0 || producer->polled == producer->polls) {
        if (timeout_ms > 0) bsk_producer_seal(producer); /* so that the backlog includes it */
        poll.serial = ++producer->polls;
        bsk_handle_send(core, BSK_MSG(bsk_poll_mail, &poll));
    }
    while (producer->polled < poll.serial && bsk_handle_wait(core, &wait)) continue;
    if (timeout_ms > 0 && producer->polled < poll.serial)
        err = bsk_handle_gave_up(core, BSK_ETIMEOUT, "the channel did not answer in time");
    if (producer->counts_only) { /* the counts are all that it can read */
        core->reads_losses = true;
        bsk_handle_losses_read(core);
    }
    bsk_producer_stats stats = producer->stats;
    stats.connected = core->connected;
    stats.has_offsets = core->kind == BSK_STREAM && core->was_connected && !producer->stream_is_old;
    stats.max_payload_bytes = core->max_payload;
    bsk_handle_unlock(core);
    bsk_err unwritten = BSK_WRITE_SIZED(out, &stats);
    return BSK_OR(unwritten, err);
}

bsk_err bsk_producer_position(bsk_producer *producer, int64_t timeout_ms, bsk_bytes *out) {
    *out = bsk_text("");
    bsk_err err = bsk_may_call(producer->core.rt, timeout_ms);
    if (!err) err = bsk_handle_await_open(&producer->core, timeout_ms);
    if (!err) *out = bsk_buf_bytes(producer->first_position);
    return err;
}

bsk_err bsk_producer_fd(bsk_producer *producer, int *out) {
    return bsk_handle_fd(&producer->core, out);
}

bsk_err bsk_producer_attach(bsk_producer *producer, bsk_ctx *ctx) {
    return bsk_handle_attach(&producer->core, ctx);
}

void bsk_producer_notify_on_open(bsk_producer *producer) {
    bsk_handle_lock(&producer->core);
    producer->wants_opening = producer->wants_refusal = true;
    bsk_handle_unlock(&producer->core);
}

bool bsk_producer_lacks_consumers(bsk_producer *producer) {
    bsk_handle_lock(&producer->core);
    bool lacks = producer->core.connected && producer->received &&
                 producer->received == producer->sent && !producer->stats.consumers;
    bsk_handle_unlock(&producer->core);
    return lacks;
}

bsk_err bsk_producer_refusal(bsk_producer *producer) {
    bsk_handle_core *core = &producer->core;
    bsk_handle_lock(core);
    bsk_err err = core->refusal.code ? bsk_handle_gave_up(core, BSK_OK, "") : BSK_OK;
    bsk_handle_unlock(core);
    return err;
}

void bsk_producer_give_up(bsk_producer *producer, const char *reason) {
    bsk_handle_core *core = &producer->core;
    bsk_handle_lock(core);
    bsk_copy_line(core->obstacle.text, sizeof core->obstacle.text, bsk_text(reason));
    bsk_producer_refused(core);
    bsk_handle_unlock(core);
}
