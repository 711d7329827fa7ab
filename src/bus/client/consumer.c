/* The consumer as the application calls it. */
#include "bus/client/consumer.h"

/* How long a closed consumer waits for its acks to be confirmed: with a link, and with none. */
enum { LINGER_MS = 5000, LINGER_ALONE_MS = 30000 };

BSK_MESSAGE(bsk_delivered);
BSK_MESSAGE(bsk_channel_error);

static void fill_stream_open(bsk_consumer *c, bsk_open_mail *open) {
    bool has_place = c->identity && !c->settles;
    if (has_place) bsk_consumer_rewind(c);
    open->group = bsk_to_proto(bsk_text(c->group));
    open->from = has_place ? BSK_FROM_OFFSET : c->options.from;
    if (c->options.from == BSK_FROM_LATEST) open->from = BSK_FROM_LATEST;
    open->has_had_latest = c->has_had_latest;
    if (c->last_latest)
        open->after_key = bsk_to_proto(bsk_meta_key(bsk_batch_meta(c->last_latest, 0)));
    open->filter = c->filter;
    open->from_offset = has_place ? c->next_offset : c->options.from_offset;
    open->from_time_ns = c->options.from_time_ns;
    open->ordered = c->options.ordered;
    open->attempts = c->retry.attempts;
    open->backoff_ms = c->retry.first_ms;
    open->max_backoff_ms = c->retry.max_ms;
    open->resuming = c->identity != 0;
    open->generation = c->generation;
    open->load_id = c->load_id;
    open->identity = c->identity;
}

static bsk_err fill_open(bsk_handle_core *core, bsk_open_mail *open) {
    bsk_consumer *c = (bsk_consumer *)core;
    open->consume = true;
    open->takes_addresses = core->kind == BSK_TOPIC;
    open->window_bytes = core->window;
    open->patience_ms = c->options.patience_ms;
    open->hold = c->options.hold;
    open->deadline_ms = c->options.deadline_ms;
    if (core->kind == BSK_STREAM) fill_stream_open(c, open);
    open->has_limit = c->options.limit != 0;
    if (open->has_limit) open->limit = c->options.limit - BSK_MIN(c->accepted, c->options.limit);
    if (!c->settles) return BSK_OK;
    open->resuming |= core->was_connected;
    open->consumer_id = c->id;
    open->credit = c->credit_to = c->recalled || c->draining ? 0 : c->pace.prefetch;
    return bsk_consumer_fill_claims(c, open);
}

static void stream_opened(bsk_consumer *c, const bsk_opened_mail *mail) {
    bool same_past =
        c->identity == mail->identity || (mail->restored && c->next_offset <= mail->restored_end);
    if (c->identity && (!same_past || (!c->settles && c->next_offset != mail->offset))) {
        c->gap = true;
        bsk_consumer_note_loss(c);
    }
    c->replaced = c->identity && c->identity != mail->identity && !mail->restored;
    c->identity = mail->identity;
    if (c->replaced) bsk_consumer_note_latest(c, NULL, false);
    if (!c->settles) c->next_offset = mail->offset;
    else if (!same_past) c->next_offset = mail->restored_end;
    c->lost_to = 0;
    c->opened_end = mail->end;
}

static bsk_err opened(bsk_handle_core *core, const bsk_opened_mail *mail) {
    bsk_consumer *c = (bsk_consumer *)core;
    c->opened_ms = bsk_now_ms(core->rt);
    c->channel_is_old = mail->stream_version < BSK_STREAM_VERSION;
    if (core->kind == BSK_STREAM) stream_opened(c, mail);
    /* A program that has read the gap already would not know that it lasted until now. */
    if (core->kind == BSK_TOPIC && core->was_connected && !c->gap) {
        c->gap = true;
        bsk_consumer_note_loss(c);
    }
    return c->settles ? bsk_consumer_resume_claims(c, mail) : BSK_OK;
}

static void refused(bsk_handle_core *core) {
    bsk_consumer *c = (bsk_consumer *)core;
    c->refusal_unread = true;
    if (c->settles) bsk_consumer_drop_claims(c);
}

/* A link may have broken unnoticed, so only a confirmation shows that the acks have arrived. */
static bool has_acks_at_risk(const bsk_consumer *c) {
    return c->settles && (!c->core.bus.local || !bsk_handle_can_send(&c->core)) &&
           bsk_consumer_has_unconfirmed(c);
}

static bool must_linger(bsk_handle_core *core) {
    bsk_consumer *c = (bsk_consumer *)core;
    if (!has_acks_at_risk(c)) return false;
    int64_t now_ms = bsk_now_ms(core->rt);
    if (!core->lingering) {
        c->closed_ms = now_ms;
        c->draining = true;
        bsk_consumer_return_untaken(c);
        bsk_consumer_send_settle(c, true);
    }
    if (!core->connected) return now_ms - c->closed_ms < LINGER_ALONE_MS;
    return now_ms - BSK_MAX(c->closed_ms, c->opened_ms) < LINGER_MS;
}

static void denied(bsk_handle_core *core) {
    bsk_consumer *c = (bsk_consumer *)core;
    c->denial_unread = true;
    c->empty_takes = 0;
}

static void fill_close(bsk_handle_core *core, bsk_close_mail *close) {
    bsk_consumer *c = (bsk_consumer *)core;
    if (bsk_ranges_count(&c->acked)) bsk_consumer_send_settle(c, false);
    close->taken = c->taken;
    if (core->lingering && has_acks_at_risk(c))
        bsk_log(core->rt, BSK_LOG_WARNING,
                "%s: closed with acks that were not confirmed, so those jobs may run again: %s",
                core->address,
                core->connected ? "the channel did not answer" : core->obstacle.text);
}

static bool is_flushed(const bsk_consumer *c) {
    return c->in_doubt || (c->core.connected && !bsk_consumer_has_unconfirmed(c));
}

static bsk_place_in_stream place_of(const bsk_consumer *c) {
    const bsk_received_batch *next = BSK_OWNER(c->waiting.first, bsk_received_batch, item);
    bool awaits_latest = c->options.from == BSK_FROM_LATEST && !c->has_had_latest && c->opened_end;
    if (!c->core.was_connected || (next ? next->mail.is_latest : awaits_latest))
        return (bsk_place_in_stream){0};
    uint64_t offset = next ? next->mail.offset + next->taken : c->next_offset;
    return (bsk_place_in_stream){.identity = next ? next->identity : c->identity,
                                 .offset = offset,
                                 .caught_up = offset >= c->opened_end};
}

static bool has_what_loop_awaits(const bsk_consumer *c) {
    return (c->loop_awaits_flush && is_flushed(c)) || (c->loop_awaits_end && place_of(c).caught_up);
}

/* An unread error stops signalling after two takes that found no message, so that an event loop
 * which never reads errors does not spin. */
static bool has_events(const bsk_handle_core *core) {
    const bsk_consumer *c = (const bsk_consumer *)core;
    return c->waiting.first || c->recalled || c->refusal_unread ||
           (bsk_consumer_has_error(c) && c->empty_takes < 2) ||
           (core->loop_entry && has_what_loop_awaits(c));
}

static void told(bsk_handle_core *core, const bsk_bus_event *event) {
    bsk_consumer *c = (bsk_consumer *)core;
    if (event->kind == BSK_BUS_REFUSED && !event->retries) c->refusal_unread = false;
    if (event->kind != BSK_BUS_READY) return;
    c->loop_awaits_flush = c->loop_awaits_flush && !is_flushed(c);
    c->loop_awaits_end = c->loop_awaits_end && !place_of(c).caught_up;
}

static bsk_err dispatch_event(bsk_handle_core *core, bsk_ctx *ctx, bool *any) {
    bsk_consumer *c = (bsk_consumer *)core;
    bsk_handle_lock(core);
    const bsk_channel_error *error = bsk_consumer_take_error(c);
    bsk_delivered delivered = {c, NULL};
    if (!error && bsk_consumer_prepare_take(c)) {
        delivered.delivery = bsk_consumer_take(c);
        bsk_consumer_renew_credit(c);
    }
    bsk_handle_unlock(core);
    if (error && core->ignores_losses && error->kind != BSK_DENIED) /* that is logged already */
        bsk_log(ctx, BSK_LOG_WARNING, "%s: %s", error->address, error->text);
    *any = error || delivered.delivery;
    bsk_msg event = error ? BSK_MSG(bsk_channel_error, error) : BSK_MSG(bsk_delivered, &delivered);
    return *any ? bsk_attachment_dispatch(ctx, event) : BSK_OK;
}

static const bsk_handle_ops ops = {
    .fill_open = fill_open,
    .opened = opened,
    .receive = bsk_consumer_receive,
    .disconnected = bsk_consumer_disconnected,
    .refused = refused,
    .denied = denied,
    .tick = bsk_consumer_tick,
    .must_linger = must_linger,
    .fill_close = fill_close,
    .unread_losses = bsk_consumer_unread_losses,
    .loss_type = BSK_TYPE(bsk_channel_error),
    .has_events = has_events,
    .told = told,
    .dispatch_event = dispatch_event,
    .destroy = bsk_consumer_destroy,
};

static bsk_err check_options(const char *address, const bsk_consumer_options *given) {
    bsk_channel_kind kind;
    bsk_err err = bsk_address_check(address, true, &kind);
    if (err) return err;
    if (kind != BSK_STREAM && (given->group || given->from))
        return bsk_fail(BSK_EINVAL, "%s: only a stream has groups, and places to read from",
                        address);
    if (kind != BSK_STREAM && (given->match_key_count || given->match_type_count))
        return bsk_fail(BSK_EINVAL, "%s: only a stream's consumers have filters", address);
    if (given->group && given->from == BSK_FROM_LATEST)
        return bsk_fail(BSK_EINVAL, "%s: a group cannot begin with the latest values", address);
    if (given->from_identity && (given->group || given->from != BSK_FROM_OFFSET))
        return bsk_fail(BSK_EINVAL, "%s: from_identity needs BSK_FROM_OFFSET and no group",
                        address);
    if (!given->group && (given->ordered || given->retry))
        return bsk_fail(BSK_EINVAL, "%s: order by key and retries need a group", address);
    return given->group ? bsk_check_name("group's name", bsk_text(given->group)) : BSK_OK;
}

/* Lists that are too long are cut just past the limit, for bsk_filter_copy to refuse. */
static size_t list_patterns(const char *const *patterns, size_t count, ProtobufCBinaryData *out) {
    count = BSK_MIN(count, BSK_FILTER_PATTERNS_MAX + 1);
    for (size_t i = 0; i < count; i++) out[i] = bsk_to_proto(bsk_text(patterns[i]));
    return count;
}

static bsk_err copy_filter(bsk_consumer *c, const bsk_consumer_options *given) {
    ProtobufCBinaryData keys[BSK_FILTER_PATTERNS_MAX + 1], types[BSK_FILTER_PATTERNS_MAX + 1];
    bsk_filter filter = BUSKER__V1__FILTER__INIT;
    filter.keys = keys;
    filter.n_keys = list_patterns(given->match_keys, given->match_key_count, keys);
    filter.types = types;
    filter.n_types = list_patterns(given->match_types, given->match_type_count, types);
    return bsk_filter_copy(c->core.mem, &filter, &c->filter);
}

bsk_err bsk_consumer_open(bsk_bus *bus, const char *address, const bsk_consumer_options *options,
                          int64_t timeout_ms, bsk_consumer **out) {
    *out = NULL;
    bsk_consumer_options given;
    bsk_handle_core *core;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err) err = check_options(address, &given);
    if (!err) err = bsk_handle_new(bus, address, true, &ops, sizeof(bsk_consumer), &core);
    if (err) return err;
    bsk_consumer *c = (bsk_consumer *)core;
    c->options = given;
    c->identity = given.from_identity;
    if (c->identity) c->next_offset = given.from_offset;
    bsk_put(c->group, bsk_text(given.group));
    if (given.retry) c->retry = *given.retry;
    c->settles = core->kind == BSK_QUEUE || given.group;
    if (c->settles) c->id = bsk_random_number(core->rt) | 1;
    c->pace = bsk_pace_new(BSK_OR(given.hold, BSK_DEFAULT_HOLD));
    c->tick_ms = BSK_NEVER;
    core->window = BSK_OR(given.window_bytes, BSK_DEFAULT_WINDOW);
    err = copy_filter(c, &given);
    if (c->filter || given.from == BSK_FROM_LATEST) core->needs = "filters and latest values";
    if (err) bsk_handle_unref(core);
    else err = bsk_handle_start(core, timeout_ms);
    if (!err) *out = c;
    return err;
}

bool bsk_consumer_found_new_stream(bsk_consumer *consumer) {
    bsk_handle_lock(&consumer->core);
    bool replaced = consumer->replaced;
    bsk_handle_unlock(&consumer->core);
    return replaced;
}

void bsk_consumer_close(bsk_consumer *consumer) {
    if (consumer) bsk_handle_close(&consumer->core);
}

void bsk_consumer_drain(bsk_consumer *consumer) {
    if (bsk_is_inherited(consumer->core.rt)) return;
    bsk_handle_lock(&consumer->core);
    consumer->draining = true;
    if (consumer->settles) bsk_consumer_return_untaken(consumer);
    bsk_handle_unlock(&consumer->core);
}

void bsk_consumer_end_drain(bsk_consumer *consumer) {
    if (bsk_is_inherited(consumer->core.rt)) return;
    bsk_handle_lock(&consumer->core);
    consumer->draining = false;
    if (consumer->settles) bsk_consumer_send_settle(consumer, false); /* it has the credit */
    bsk_handle_unlock(&consumer->core);
}

static inline bsk_err take_some(bsk_consumer *c, int64_t timeout_ms, bsk_delivery **out,
                                size_t capacity, size_t *count) {
    bsk_err err = bsk_may_call(c->core.rt, timeout_ms);
    if (err) return err;
    bsk_handle_core *core = &c->core;
    bsk_wait wait = {.rt = core->rt, .timeout_ms = timeout_ms};
    bsk_handle_lock(core);
    bool any = bsk_consumer_prepare_take(c);
    for (bool in_time = true; !any && in_time; any = bsk_consumer_prepare_take(c))
        in_time = bsk_handle_wait(core, &wait);
    for (; any && *count < capacity; any = bsk_consumer_can_take_more(c))
        out[(*count)++] = bsk_consumer_take(c);
    if (*count) bsk_consumer_renew_credit(c);
    c->empty_takes += *count == 0 && c->empty_takes < 2;
    if (*count == 0) err = bsk_handle_gave_up(core, BSK_ETIMEOUT, "no message in time");
    bsk_handle_unlock(core);
    return err;
}

bsk_err bsk_next(bsk_consumer *consumer, int64_t timeout_ms, bsk_delivery **out) {
    *out = NULL;
    return take_some(consumer, timeout_ms, out, 1, &(size_t){0});
}

bsk_err bsk_next_batch(bsk_consumer *consumer, int64_t timeout_ms, bsk_delivery **out,
                       size_t capacity, size_t *count) {
    *count = 0;
    if (capacity == 0) return bsk_fail(BSK_EINVAL, "a batch needs room for at least one message");
    return take_some(consumer, timeout_ms, out, capacity, count);
}

bsk_err bsk_next_error(bsk_consumer *consumer, int64_t timeout_ms, const bsk_channel_error **out) {
    *out = NULL;
    bsk_err err = bsk_may_call(consumer->core.rt, timeout_ms);
    if (err) return err;
    bsk_handle_core *core = &consumer->core;
    bsk_wait wait = {.rt = core->rt, .timeout_ms = timeout_ms};
    bsk_handle_lock(core);
    core->reads_losses = true;
    while (!bsk_consumer_has_error(consumer) && bsk_handle_wait(core, &wait)) continue;
    *out = bsk_consumer_take_error(consumer);
    if (!*out) err = bsk_handle_gave_up(core, BSK_ETIMEOUT, "no error in time");
    bsk_handle_unlock(core);
    return err;
}

static bsk_err await_confirmation(bsk_consumer *c, bsk_wait *wait) {
    bsk_handle_core *core = &c->core;
    if (c->unconfirmed || bsk_ranges_count(&c->acked)) bsk_consumer_send_settle(c, true);
    bool unsent = c->unconfirmed || bsk_ranges_count(&c->acked); /* the next session sends it */
    uint64_t serial = c->serial + unsent, session = c->session;
    while (!c->in_doubt &&
           !(bsk_handle_can_send(core) && (c->confirmed >= serial || c->session != session)))
        if (!bsk_handle_wait(core, wait))
            return bsk_handle_gave_up(core, BSK_ETIMEOUT, "the channel did not confirm in time");
    if (!c->in_doubt) return BSK_OK;
    c->in_doubt = false;
    return bsk_fail(BSK_EUNKNOWN, "%s: some acks can no longer be confirmed: %s", core->address,
                    core->refusal.code ? core->refusal.text
                                       : "the group has been moved, removed or restored");
}

bsk_err bsk_consumer_flush(bsk_consumer *consumer, int64_t timeout_ms) {
    bsk_err err = bsk_may_call(consumer->core.rt, timeout_ms);
    if (err) return err;
    bsk_handle_lock(&consumer->core);
    err = await_confirmation(consumer,
                             &(bsk_wait){.rt = consumer->core.rt, .timeout_ms = timeout_ms});
    consumer->loop_awaits_flush = err == BSK_ETIMEOUT;
    bsk_handle_unlock(&consumer->core);
    return err;
}

bsk_err bsk_consumer_get_place(bsk_consumer *consumer, bsk_place_in_stream *out) {
    bsk_handle_core *core = &consumer->core;
    if (bsk_is_inherited(core->rt)) return bsk_check_not_inherited(core->rt);
    if (core->kind != BSK_STREAM || consumer->settles)
        return bsk_fail(BSK_EINVAL, "%s: only a stream's consumer with no group has a place",
                        core->address);
    bsk_handle_lock(core);
    bsk_place_in_stream place = place_of(consumer);
    consumer->loop_awaits_end = !place.caught_up;
    bsk_handle_unlock(core);
    return BSK_WRITE_SIZED(out, &place);
}

bool bsk_consumer_is_connected(bsk_consumer *consumer) {
    if (bsk_is_inherited(consumer->core.rt)) return false;
    bsk_handle_lock(&consumer->core);
    bool connected = consumer->core.connected;
    bsk_handle_unlock(&consumer->core);
    return connected;
}

bool bsk_consumer_is_confirmed(bsk_consumer *consumer) {
    if (bsk_is_inherited(consumer->core.rt)) return false;
    bsk_handle_lock(&consumer->core);
    bool confirmed = !consumer->in_doubt && !bsk_consumer_has_unconfirmed(consumer);
    bsk_handle_unlock(&consumer->core);
    return confirmed;
}

size_t bsk_consumer_max_payload(bsk_consumer *consumer) {
    if (bsk_is_inherited(consumer->core.rt)) return 0;
    bsk_handle_lock(&consumer->core);
    size_t limit = consumer->core.was_connected ? consumer->core.max_payload : 0;
    bsk_handle_unlock(&consumer->core);
    return limit;
}

bsk_err bsk_consumer_fd(bsk_consumer *consumer, int *out) {
    return bsk_handle_fd(&consumer->core, out);
}

bsk_err bsk_consumer_attach(bsk_consumer *consumer, bsk_ctx *ctx) {
    return bsk_handle_attach(&consumer->core, ctx);
}
