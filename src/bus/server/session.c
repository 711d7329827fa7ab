#include "actor/internal.h"
#include "bus/server/published_errors.h"

bsk_err bsk_send_to_client(bsk_ctx *ctx, bsk_pid client, bsk_msg msg, bool *overflowed) {
    bsk_err err = *overflowed ? BSK_OK : bsk_send_exempt(ctx, bsk_self(ctx), client, msg);
    if (err != BSK_ETOOBIG) return err;
    const bsk_outcome_mail *reply = BSK_AS(bsk_outcome_mail, msg);
    bsk_error why = bsk_error_of(
        bsk_wrap(err, "%s is too large for this client", reply ? "the reply" : "a message"));
    if (reply) {
        bsk_outcome_mail instead = *reply;
        instead.kind = (Busker__V1__Outcome__Kind)BSK_UNKNOWN;
        instead.data = bsk_to_proto(bsk_text(why.text));
        return bsk_send_exempt(ctx, bsk_self(ctx), client, BSK_MSG(bsk_outcome_mail, &instead));
    }
    *overflowed = true;
    bsk_close_mail close_mail = BUSKER__V1__CLOSE__INIT;
    close_mail.code = err;
    close_mail.text = bsk_to_proto(bsk_text(why.text));
    return bsk_send_exempt(ctx, bsk_self(ctx), client, BSK_MSG(bsk_close_mail, &close_mail));
}

void bsk_session_send(bsk_channel *channel, bsk_session *to, bsk_msg msg) {
    /* After one failed send nothing more may go out, or a client would see a gap in its mail. */
    if (channel->err || channel->stopping) return;
    bsk_channel_ok(channel, bsk_send_to_client(channel->ctx, to->client, msg, &to->overflowed));
}

/* Each handle is an actor that its session watches, so the link's count of watched actors is its
 * count of handles. Another node of the cluster speaks for many links, and has counted them. */
bsk_err bsk_watch_client(bsk_ctx *ctx, bsk_pid client, const bsk_open_mail *open, uint64_t most) {
    bsk_err err = bsk_watch(ctx, client);
    if (err || open->routed || bsk_remote_watched(ctx->rt, client.node) <= most) return err;
    bsk_unwatch(ctx, client);
    return bsk_fail(BSK_EFULL, "this link has its limit of %ju producers and consumers open",
                    (uintmax_t)most);
}

bool bsk_session_may_come_back(const bsk_channel *channel, const bsk_session *session,
                               const bsk_close_mail *close_mail) {
    if (close_mail) return close_mail->taken == UINT64_MAX;
    return session->replaced || session->client.node != channel->ctx->self.node;
}

bsk_client_stats_row *bsk_note_session(bsk_stats_reply *found, const bsk_buf *address,
                                       const bsk_session *session) {
    bsk_channel_stats_row *channel = bsk_note_channel(found, bsk_buf_bytes(address));
    channel->consumers = session->consumes;
    channel->producers = !session->consumes;
    bsk_client_stats_row *client = bsk_note_client(found, bsk_buf_bytes(address));
    client->consumes = session->consumes;
    client->sender = bsk_to_proto(bsk_text(session->sender));
    client->node = session->client.node;
    client->actor = session->client.id;
    return client;
}

void bsk_publisher_progress_due(bsk_channel *channel, bsk_publisher *publisher) {
    if (!bsk_list_has(&channel->progress_due, &publisher->progress_due))
        bsk_list_append(&channel->progress_due, &publisher->progress_due);
}

void bsk_publishers_send_progress(bsk_channel *channel) {
    BSK_FOR_EACH (bsk_publisher, publisher, &channel->progress_due, progress_due) {
        bsk_progress_mail progress = BUSKER__V1__PROGRESS__INIT;
        progress.received = publisher->received;
        progress.polled = publisher->polled;
        progress.n_acked_ranges = bsk_ranges_to_wire(&publisher->acked, &progress.acked_ranges);
        channel->ops->fill_progress(channel, publisher, &progress);
        bsk_session_send(channel, &publisher->session, BSK_MSG(bsk_progress_mail, &progress));
        bsk_ranges_clear(&publisher->acked);
        bsk_list_remove(&channel->progress_due, &publisher->progress_due);
    }
}

void bsk_publisher_complete(bsk_channel *channel, bsk_publisher *publisher, uint64_t first,
                            bsk_slice slice, bsk_publish_result result) {
    publisher->unsettled -= bsk_slice_weight(slice);
    if (result.kind == BSK_ACKED && result.data.size == 0) {
        bsk_range range = {first, first + slice.count};
        bsk_channel_ok(channel, bsk_ranges_add(&publisher->acked, channel->mem, range));
        bsk_publisher_progress_due(channel, publisher);
        return;
    }
    if (result.kind == BSK_FAILED && !result.by_consumer)
        bsk_channel_count(channel, BSK_OR(publisher->topic, channel->address),
                          BSK_COUNT_FAILED_PUBLISHES, slice.count);
    bsk_outcome_mail outcome = BUSKER__V1__OUTCOME__INIT;
    outcome.kind = (Busker__V1__Outcome__Kind)result.kind;
    outcome.first = first;
    outcome.count = slice.count;
    outcome.data = bsk_to_proto(result.data);
    outcome.attempt = result.attempt;
    outcome.retry_ms = result.retry_ms;
    publisher->outcomes_sent++;
    bsk_session_send(channel, &publisher->session, BSK_MSG(bsk_outcome_mail, &outcome));
}

void bsk_subscriber_deliver(bsk_channel *channel, bsk_subscriber *to, bsk_deliver_mail deliver) {
    deliver.first_tag = to->next_tag;
    deliver.cost = bsk_slice_weight(deliver.slice) + BSK_SLICE_COST;
    if (deliver.addresses) deliver.cost += bsk_buf_bytes(deliver.addresses).size;
    else bsk_channel_count(channel, deliver.address, BSK_COUNT_DELIVERED, deliver.slice.count);
    if (deliver.expires_ms) deliver.sent_ms = (uint64_t)channel->now_ms;
    to->next_tag += deliver.slice.count;
    to->messages_left -= deliver.slice.count;
    to->window_used += deliver.cost;
    bsk_session_send(channel, &to->session, BSK_MSG(bsk_deliver_mail, &deliver));
}

void bsk_subscriber_send_error(bsk_channel *channel, bsk_subscriber *to,
                               bsk_channel_error_kind kind, uint64_t count, bsk_bytes address,
                               bsk_bytes text) {
    bsk_error_mail error = BUSKER__V1__CHANNEL_ERROR__INIT;
    error.kind = (Busker__V1__ChannelError__Kind)kind;
    error.count = count;
    error.address = bsk_to_proto(address);
    error.text = bsk_to_proto(text);
    bsk_session_send(channel, &to->session, BSK_MSG(bsk_error_mail, &error));
}

void bsk_subscriber_refill(bsk_channel *channel, bsk_subscriber *from,
                           const bsk_settle_mail *settle) {
    from->window_used -= BSK_MIN(settle->freed, from->window_used);
    if (settle->errors_read) bsk_subscriber_read_errors(channel, from, settle->errors_read);
}

void bsk_subscriber_confirm(bsk_channel *channel, bsk_subscriber *to, uint64_t serial) {
    bsk_settled_mail settled = BUSKER__V1__SETTLED__INIT;
    settled.serial = serial;
    if (serial) bsk_session_send(channel, &to->session, BSK_MSG(bsk_settled_mail, &settled));
}
