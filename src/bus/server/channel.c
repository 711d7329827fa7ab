#include "bus/server/channel.h"

#include "actor/internal.h"
#include "bus/server/placement.h"
#include "bus/server/published_errors.h"
#include "bus/server/stream/partition_log.h"
#include "store/writer.h"

/* How long a channel that moves to another node may take to finish its work. */
enum { HAND_OVER_MS = 250 };

void *bsk_channel_alloc(bsk_channel *channel, size_t size) {
    void *block = bsk_zalloc(channel->mem, size);
    if (!block) bsk_channel_ok(channel, bsk_no_memory());
    return block;
}

void bsk_channel_forget_counts(bsk_channel *channel) {
    bsk_counter_delta *counter_delta =
        bsk_counter_delta_find(&channel->counter_deltas, channel->mem, channel->address);
    if (counter_delta) counter_delta->removed = true;
    bsk_counter_deltas_flush(&channel->counter_deltas, channel->ctx, channel->config.metrics);
}

static void close_session(bsk_channel *channel, bsk_session *session,
                          const bsk_close_mail *close_mail) {
    bsk_table_remove(&channel->sessions, channel->mem, &session->entry);
    bsk_session_close_errors(channel, session);
    channel->ops->close(channel, session, close_mail);
    bsk_unwatch(channel->ctx, session->client);
    if (!session->consumes) {
        bsk_publisher *publisher = (bsk_publisher *)session;
        if (bsk_list_has(&channel->progress_due, &publisher->progress_due))
            bsk_list_remove(&channel->progress_due, &publisher->progress_due);
        bsk_ranges_free(&publisher->acked, channel->mem);
        bsk_buf_unref(publisher->name);
    }
    bsk_free(channel->mem, session);
}

/* NULL if nothing has been opened. */
static bsk_channel *begin(bsk_ctx *ctx, bsk_channel_state *state) {
    bsk_channel *channel = state->channel;
    if (!channel) return NULL;
    channel->ctx = ctx;
    channel->now_ms = bsk_now_ms(ctx);
    return channel;
}

static bsk_err finish(bsk_ctx *ctx, bsk_channel *channel) {
    if (!channel) return bsk_retire(ctx);
    if (channel->holding_errors.first) bsk_errors_release(channel);
    bool busy = channel->ops->advance(channel);
    bsk_publishers_send_progress(channel);
    if (channel->bus_closed) busy = channel->writing || channel->settling;
    if (channel->leave_ms) {
        busy &= channel->now_ms < channel->leave_ms;
        bsk_channel_wake_by(channel, channel->leave_ms);
    }
    bool idle = !busy && !channel->draining && !channel->sessions.count;
    size_t kept = idle && channel->ops->stay_loaded ? channel->ops->stay_loaded(channel) : 0;
    int64_t counter_delta_ms = bsk_counter_deltas_tick(&channel->counter_deltas, ctx,
                                                       channel->config.metrics, channel->now_ms);
    bsk_channel_ok(
        channel, bsk_alarm_set(ctx, &channel->alarm, BSK_MIN(channel->wake_ms, counter_delta_ms)));
    if (channel->err || busy) return channel->err;
    if (channel->draining) return bsk_stop(ctx, bsk_self(ctx));
    if (channel->sessions.count) return BSK_OK;
    /* Flush now: a statistics query skips an actor that is stopping. */
    bsk_counter_deltas_flush(&channel->counter_deltas, ctx, channel->config.metrics);
    return bsk_retire_when_needed(ctx, kept);
}

static bsk_session *session_of(bsk_channel *channel, bsk_pid client) {
    return channel ? BSK_TABLE_FIND(&channel->sessions, BSK_KEY(client), bsk_session) : NULL;
}

/* The session that sent this mail, if it is of that sort. NULL if it has ended. */
static void *sender_if(bsk_channel *channel, bool consumes) {
    bsk_session *session = channel ? session_of(channel, bsk_sender(channel->ctx)) : NULL;
    return session && session->consumes == consumes ? session : NULL;
}

static bsk_err make_channel(bsk_ctx *ctx, bsk_channel_state *state, bsk_bytes address) {
    bsk_parsed_address parsed;
    bsk_err err = bsk_address_parse(address, true, &parsed);
    if (err) return err;
    if (parsed.kind == BSK_STREAM && !state->config.store)
        return bsk_fail(BSK_EINVAL, "this bus has no store, so no streams");
    bsk_allow_inline(ctx);
    static const bsk_channel_ops *const kinds[] = {&bsk_topic_ops, &bsk_queue_ops, &bsk_stream_ops};
    const bsk_channel_ops *ops = kinds[parsed.kind];
    const bsk_allocator *mem = bsk_allocator_of(ctx->rt);
    bsk_channel *channel = bsk_zalloc(mem, ops->size);
    if (!channel) return bsk_no_memory();
    *channel = (bsk_channel){
        .refs = 1, .ops = ops, .mem = mem, .config = state->config, .wake_ms = BSK_NEVER};
    err = bsk_buf_new(mem, address, &channel->address);
    if (err) bsk_free(mem, channel);
    else state->channel = channel;
    if (!err &&
        bsk_report_presence(ctx, state->config.metrics, channel->address, true) == BSK_ENOMEM)
        bsk_channel_ok(channel, BSK_ENOMEM);
    bool movable = state->config.cluster && parsed.kind != BSK_TOPIC;
    if (!err && movable) bsk_channel_ok(channel, bsk_cluster_listen(ctx, state->config.cluster));
    return err;
}

void bsk_channel_close_session(bsk_channel *channel, bsk_session *session, bsk_err code,
                               const char *text) {
    bsk_close_mail close_mail = BUSKER__V1__CLOSE__INIT;
    close_mail.code = code;
    close_mail.text = bsk_to_proto(bsk_text(text));
    bsk_publishers_send_progress(channel);
    bsk_session_send(channel, session, BSK_MSG(bsk_close_mail, &close_mail));
    close_session(channel, session, NULL);
}

static bsk_err open_session(bsk_channel *channel, const bsk_open_mail *open, bsk_pid client,
                            bsk_opened_mail *answer, bsk_session **out) {
    const bsk_channel_ops *ops = channel->ops;
    bsk_session *session =
        bsk_zalloc(channel->mem, open->consume ? ops->subscriber_size : ops->publisher_size);
    if (!session) return bsk_no_memory();
    session->client = client;
    session->consumes = open->consume;
    bsk_put(session->sender, bsk_from_proto(open->sender));
    session->window =
        (size_t)BSK_MIN(BSK_OR(open->window_bytes, BSK_DEFAULT_WINDOW), channel->config.max_window);
    if (open->consume) {
        ((bsk_subscriber *)session)->messages_left = open->has_limit ? open->limit : UINT64_MAX;
        bsk_subscriber_open_errors((bsk_subscriber *)session, open);
    }
    bsk_buf *name = NULL;
    bsk_err err = open->consume
                      ? BSK_OK
                      : bsk_producer_name_new(channel->mem, bsk_from_proto(open->name), &name);
    if (name) ((bsk_publisher *)session)->name = name;
    if (!err) err = ops->open(channel, session, open, answer);
    if (err) {
        bsk_buf_unref(name);
        bsk_free(channel->mem, session);
        return err;
    }
    bsk_table_add(&channel->sessions, channel->mem, &session->entry, BSK_KEY(session->client));
    *out = session;
    return BSK_OK;
}

bsk_err bsk_channel_accept(bsk_channel *channel, const bsk_open_mail *open, bsk_caller caller,
                           bsk_opened_mail *answer) {
    bsk_ctx *ctx = channel->ctx;
    bsk_session *earlier = session_of(channel, caller.pid);
    if (earlier) {
        earlier->replaced = true;
        close_session(channel, earlier, NULL);
    }
    bsk_err err = bsk_watch_client(ctx, caller.pid, open, channel->config.max_handles);
    if (err) return err;
    bsk_session *session = NULL;
    err = open_session(channel, open, caller.pid, answer, &session);
    if (err) {
        bsk_unwatch(ctx, caller.pid);
        return err;
    }
    answer->window_bytes = session->window;
    answer->max_payload = channel->config.max_payload;
    answer->stream_version = BSK_STREAM_VERSION;
    err = bsk_answer(ctx, caller, BSK_MSG(bsk_opened_mail, answer));
    if (err) close_session(channel, session, NULL);
    return err;
}

static bsk_err handle_session_open(bsk_channel *channel, const bsk_open_mail *open,
                                   bsk_caller caller) {
    bsk_opened_mail answer = BUSKER__V1__OPENED__INIT;
    answer.late = channel->config.cluster && channel->config.cluster->announced;
    return bsk_channel_accept(channel, open, caller, &answer);
}

static bsk_err handle_admin_command(bsk_channel *channel, const bsk_open_mail *open,
                                    bsk_caller caller) {
    bsk_opened_mail answer = BUSKER__V1__OPENED__INIT;
    bsk_err err = channel->ops->run_admin_command(channel, open, &answer);
    return err ? err : bsk_answer(channel->ctx, caller, BSK_MSG(bsk_opened_mail, &answer));
}

/* A stream has handlers of its own, in stream/admission.c. The router lets only the requests that
 * are handled here reach a queue or a topic. */
static bsk_err handle_open(bsk_channel *channel, const bsk_open_mail *open, bsk_caller caller) {
    if (channel->ops->queue_open) return channel->ops->queue_open(channel, open, caller);
    if (bsk_open_kind_of(open) == BSK_OPEN_ADMIN_COMMAND)
        return handle_admin_command(channel, open, caller);
    return handle_session_open(channel, open, caller);
}

static bsk_err on_open(bsk_ctx *ctx, bsk_channel_state *state, const bsk_open_mail *open) {
    if (!bsk_came_by_router(ctx)) {
        bsk_refuse(ctx, bsk_defer(ctx), bsk_fail(BSK_EPROTOCOL, "Open goes to " BSK_BUS_NAME));
        return BSK_OK;
    }
    if (state->config.cluster && bsk_open_passes_on(ctx, &state->config, open))
        return finish(ctx, begin(ctx, state));
    bsk_err err = state->channel ? BSK_OK : make_channel(ctx, state, bsk_from_proto(open->address));
    bsk_channel *channel = begin(ctx, state);
    bsk_caller caller = bsk_defer(ctx);
    if (channel) err = handle_open(channel, open, caller);
    if (err) bsk_refuse(ctx, caller, err);
    return finish(ctx, channel);
}

static bsk_err on_close(bsk_ctx *ctx, bsk_channel_state *state, const bsk_close_mail *close_mail) {
    bsk_channel *channel = begin(ctx, state);
    bsk_session *session = session_of(channel, bsk_sender(ctx));
    if (session) close_session(channel, session, close_mail);
    return finish(ctx, channel);
}

static bsk_err on_down(bsk_ctx *ctx, bsk_channel_state *state, const bsk_down *down) {
    bsk_channel *channel = begin(ctx, state);
    bsk_session *session = session_of(channel, down->pid);
    if (session) close_session(channel, session, NULL);
    return finish(ctx, channel);
}

/* A well-behaved producer can exceed its window by the batch that filled it, and this batch may
 * have been counted already: hence the margin of two. */
const char *bsk_publish_invalid_reason(const bsk_channel *channel, const bsk_publisher *from,
                                       const bsk_publish_mail *publish) {
    size_t largest = publish->error ? BSK_REASON_MAX : channel->config.max_payload;
    if (publish->slice.batch->largest_payload > largest)
        return "it is past the bus's payload limit";
    if (from->unsettled >
        from->session.window + 2 * (channel->config.max_payload + BSK_PAYLOAD_HEADROOM))
        return "the producer overran its window";
    return NULL;
}

static bsk_err on_publish(bsk_ctx *ctx, bsk_channel_state *state, const bsk_publish_mail *publish) {
    bsk_channel *channel = begin(ctx, state);
    bsk_publisher *from = sender_if(channel, false);
    if (!from) return BSK_OK;
    const char *invalid =
        channel->ops->queue_open ? NULL : bsk_publish_invalid_reason(channel, from, publish);
    from->unsettled += bsk_slice_weight(publish->slice);
    /* A batch from another node was decoded for this handler, so nobody shares it yet. */
    if (from->session.client.node != ctx->self.node) {
        memcpy(publish->slice.batch->sender, from->session.sender, sizeof from->session.sender);
        bsk_batch_set_producer(publish->slice.batch, from->name);
    }
    from->received += bsk_wants_receipt(publish);
    if (bsk_wants_receipt(publish)) bsk_publisher_progress_due(channel, from);
    if (invalid)
        bsk_publisher_complete(channel, from, publish->first, publish->slice, BSK_FAILURE(invalid));
    else channel->ops->publish(channel, from, publish);
    return finish(ctx, channel);
}

static bsk_err on_poll(bsk_ctx *ctx, bsk_channel_state *state, const bsk_poll_mail *poll) {
    bsk_channel *channel = begin(ctx, state);
    bsk_publisher *from = sender_if(channel, false);
    if (!from) return BSK_OK;
    from->polled = BSK_MAX(from->polled, poll->serial);
    if (channel->ops->poll) channel->ops->poll(channel, from, poll);
    bsk_publisher_progress_due(channel, from);
    return finish(ctx, channel);
}

static bsk_err on_settle(bsk_ctx *ctx, bsk_channel_state *state, const bsk_settle_mail *settle) {
    bsk_channel *channel = begin(ctx, state);
    bsk_subscriber *from = sender_if(channel, true);
    if (!from) return BSK_OK;
    bsk_subscriber_refill(channel, from, settle);
    channel->ops->settle(channel, from, settle);
    return finish(ctx, channel);
}

static bsk_err on_verdict(bsk_ctx *ctx, bsk_channel_state *state, const bsk_verdict_mail *verdict) {
    bsk_channel *channel = begin(ctx, state);
    bsk_subscriber *from = sender_if(channel, true);
    if (!from || !channel->ops->apply_verdict) return BSK_OK;
    channel->ops->apply_verdict(channel, from, verdict);
    return finish(ctx, channel);
}

static bsk_err on_alarm(bsk_ctx *ctx, bsk_channel_state *state, const bsk_alarm_rang *rang) {
    (void)rang;
    bsk_channel *channel = begin(ctx, state);
    bsk_alarm_heard(&channel->alarm);
    channel->wake_ms = BSK_NEVER;
    channel->ops->wake(channel);
    return finish(ctx, channel);
}

static bsk_err on_drain(bsk_ctx *ctx, bsk_channel_state *state, const bsk_drain *drain) {
    (void)drain;
    bsk_channel *channel = begin(ctx, state);
    if (!channel) return bsk_stop(ctx, bsk_self(ctx));
    channel->draining = true;
    channel->ops->wake(channel);
    return finish(ctx, channel);
}

static bsk_err on_final_drain(bsk_ctx *ctx, bsk_channel_state *state, const bsk_drain *drain) {
    if (state->channel) state->channel->bus_closed = true;
    return on_drain(ctx, state, drain);
}

/* Hands the channel over if another node now owns it. With no owner at all, as when the last node
 * drains, the channel stays to finish its work. */
static bsk_err on_member_list(bsk_ctx *ctx, bsk_channel_state *state,
                              const bsk_member_list_changed *changed) {
    bsk_channel *channel = begin(ctx, state);
    if (!bsk_cluster_in_touch(state->config.cluster)) return bsk_stop(ctx, bsk_self(ctx));
    bsk_pid owner = bsk_channel_owner(state->config.cluster, bsk_buf_bytes(channel->address));
    if (owner.node && !bsk_pid_equal(owner, bsk_parent(ctx))) {
        channel->leave_ms = BSK_OR(channel->leave_ms, channel->now_ms + HAND_OVER_MS);
        return on_drain(ctx, state, NULL);
    }
    if (channel->ops->receive)
        channel->ops->receive(channel, BSK_MSG(bsk_member_list_changed, changed));
    return finish(ctx, channel);
}

static bsk_err on_stats_query(bsk_ctx *ctx, bsk_channel_state *state,
                              const bsk_stats_query *stats_query) {
    bsk_channel *channel = begin(ctx, state);
    bsk_stats_reply found;
    bsk_stats_reply_init(&found, bsk_allocator_of(ctx->rt), stats_query->wanted);
    if (channel) bsk_counter_deltas_flush(&channel->counter_deltas, ctx, channel->config.metrics);
    if (channel && stats_query->wanted->channels) channel->ops->stats_query(channel, &found);
    bsk_stats_reply_answer(ctx, &found, BSK_OK);
    return BSK_OK;
}

static bsk_err on_other(bsk_ctx *ctx, bsk_channel_state *state, const bsk_any *mail) {
    bsk_channel *channel = begin(ctx, state);
    if (!channel) return finish(ctx, channel);
    if (!channel->ops->receive) return BSK_OK;
    channel->ops->receive(channel, *mail);
    return finish(ctx, channel);
}

/* Clients get no outcomes from here: they watch the channel, and act on its Down. */
static bsk_err on_stopping(bsk_ctx *ctx, bsk_channel_state *state, const bsk_stopping *stopping) {
    (void)stopping;
    bsk_channel *channel = begin(ctx, state);
    if (!channel) return BSK_OK;
    channel->stopping = true;
    BSK_FOR_EACH (bsk_session, session, &channel->sessions.entries, entry.order)
        close_session(channel, session, NULL);
    if (channel->ops->stop) channel->ops->stop(channel);
    bsk_report_presence(ctx, channel->config.metrics, channel->address, false);
    bsk_counter_deltas_flush(&channel->counter_deltas, ctx, channel->config.metrics);
    return BSK_OK;
}

void bsk_channel_unref(bsk_channel *channel) {
    if (!channel || !bsk_refs_drop(&channel->refs)) return;
    if (channel->ops->clear) channel->ops->clear(channel);
    bsk_buf_unref(channel->address);
    bsk_free(channel->mem, channel);
}

static void drop_channel(void *state) {
    bsk_channel_unref(((bsk_channel_state *)state)->channel);
}

static BSK_MESSAGE(bsk_channel_state, .drop = drop_channel);
BSK_ACTOR(bsk_channel_actor, bsk_channel_state, (bsk_publish_mail, on_publish),
          (bsk_settle_mail, on_settle), (bsk_verdict_mail, on_verdict), (bsk_poll_mail, on_poll),
          (bsk_open_mail, on_open), (bsk_close_mail, on_close), (bsk_down, on_down),
          (bsk_alarm_rang, on_alarm), (bsk_drain, on_drain), (bsk_final_drain, on_final_drain),
          (bsk_stopping, on_stopping), (bsk_member_list_changed, on_member_list),
          (bsk_stats_query, on_stats_query), (bsk_log_grew, NULL), (bsk_change_mail, NULL),
          (bsk_work_done, NULL), (bsk_bundle_mail, NULL), (bsk_any, on_other));
