/* A producer's session with a stream: what it may publish, and how it is answered. */
#include "bus/server/rights.h"
#include "bus/server/stream/appends.h"

enum { CHECKPOINT_WHEN_IDLE_BYTES = 1 << 20 };

bsk_err bsk_appender_open(bsk_stream *stream, bsk_appender *appender, const bsk_open_mail *open) {
    appender->producer_state = bsk_producer_state_of(stream, open->producer_id);
    if (!appender->producer_state) return bsk_no_memory();
    appender->producer_state->session = appender;
    appender->producer_state->sender = bsk_sender_hash(bsk_from_proto(open->sender));
    appender->named =
        BSK_TABLE_FIND(&stream->names, bsk_from_proto(open->name), bsk_named_producer);
    appender->resuming = open->resending;
    appender->uses_reserve = open->uses_reserve;
    appender->wants_results = open->wants_results;
    appender->own_keys_only = open->own_keys_only;
    stream->connected_producers++;
    return BSK_OK;
}

void bsk_appender_close(bsk_stream *stream, bsk_appender *appender,
                        const bsk_close_mail *close_mail) {
    bsk_producer_state *producer = appender->producer_state;
    producer->session = NULL;
    stream->connected_producers--;
    bsk_results_free(&appender->results, stream->base.mem);
    if (close_mail && close_mail->taken != UINT64_MAX) /* it will send nothing again */
        bsk_results_free(&producer->results, stream->base.mem);
    if (producer->unwritten) stream->orphaned += producer->orphaned = appender->base.unsettled;
    if (!producer->end_offset && !producer->unwritten) bsk_producer_forget(stream, producer);
    bsk_producers_forget_oldest(stream);
    /* The stream may be unloaded next. A checkpoint now leaves the next load little to replay. */
    if (!stream->connected_producers &&
        stream->bytes_since_checkpoint >= CHECKPOINT_WHEN_IDLE_BYTES && stream->writer.epoch)
        bsk_row_changed(stream, &stream->producers_row);
}

void bsk_appender_answer(bsk_stream *stream, bsk_appender *to, bsk_result result, bsk_slice slice) {
    bsk_channel *channel = &stream->base;
    if (!to) return;
    if (!to->wants_results) {
        bsk_publisher_complete(channel, &to->base, result.first, slice, BSK_PLAIN_ACK);
        return;
    }
    to->base.unsettled -= bsk_slice_weight(slice);
    bsk_channel_ok(channel, bsk_results_add(&to->results, channel->mem, result));
    bsk_publisher_progress_due(channel, &to->base);
}

/* Until the lease is taken, the last owner may still store the first copy of a resent message, so
 * its outcome is unknown. */
void bsk_appender_refuse(bsk_stream *stream, bsk_appender *to, uint64_t first, bsk_slice slice,
                         const char *reason) {
    if (!to) return;
    if (!*to->refusal) {
        to->refused_as = to->resuming && !stream->writer.epoch ? BSK_UNKNOWN : BSK_FAILED;
        bsk_copy_line(to->refusal, sizeof to->refusal, bsk_text(*reason ? reason : "refused"));
    }
    bsk_publishers_send_progress(&stream->base); /* the acks of earlier messages go first */
    bsk_publisher_complete(
        &stream->base, &to->base, first, slice,
        (bsk_publish_result){.kind = to->refused_as, .data = bsk_text(to->refusal)});
}

/* Answers the messages that the stream has dealt with before, and returns how many they are. */
static uint64_t answer_resent(bsk_stream *stream, bsk_appender *from,
                              const bsk_publish_mail *mail) {
    const bsk_producer_state *producer = from->producer_state;
    bsk_range rest = {mail->first, BSK_MIN(producer->stored_next, mail->first + mail->slice.count)};
    while (rest.first < rest.end) {
        bsk_result result = bsk_results_find(&producer->results, rest);
        bsk_appender_answer(stream, from, result,
                            bsk_subslice(mail->slice, rest.first - mail->first, result.count));
        rest.first += result.count;
    }
    return rest.first - mail->first;
}

static bsk_err check_messages(const bsk_appender *from, bsk_append *append) {
    const char *sender = from->base.session.sender;
    bsk_slice slice = append->slice;
    for (uint32_t i = 0; (append->has_options || from->own_keys_only) && i < slice.count; i++) {
        bsk_append_options options =
            bsk_append_options_of(bsk_batch_meta(slice.batch, slice.first + i));
        if (from->own_keys_only && bsk_check_own_key(sender, options.key)) return BSK_EDENIED;
        if (!append->has_options) continue;
        append->expects |= options.expect != 0;
        bsk_err err = bsk_append_options_check(&options);
        if (err) return err;
    }
    return BSK_OK;
}

static const char *flaw_in(const bsk_stream *stream, const bsk_appender *from,
                           const bsk_publish_mail *mail, bsk_append *append) {
    const bsk_producer_state *producer = from->producer_state;
    size_t most_results = stream->base.config.max_window / BSK_MESSAGE_COST + BSK_BATCH_MESSAGES;
    if (append->first < producer->accepted_next) return "the producer's numbers went back";
    if (mail->call) return "only a queue takes calls";
    if (mail->has_options && !from->wants_results)
        return "options need a producer that wants results";
    if (bsk_results_count(&producer->results) > most_results)
        return "the producer does not say which outcomes it has had";
    const char *invalid = bsk_publish_invalid_reason(&stream->base, &from->base, mail);
    return invalid || !check_messages(from, append) ? invalid : bsk_detail();
}

static int64_t expiry_of(const bsk_stream *stream, const bsk_publish_mail *mail) {
    bsk_ctx *ctx = stream->base.ctx;
    int64_t waited_ms = bsk_now_ms(ctx) - bsk_time_of_sender(ctx, mail->sent_ms);
    int64_t sent_ms = bsk_wall_ns(ctx->rt) / BSK_MS_NS - waited_ms;
    return BSK_MAX(bsk_later(sent_ms, (int64_t)mail->expires_ms, 1), 1);
}

void bsk_appender_publish(bsk_stream *stream, bsk_appender *from, const bsk_publish_mail *mail) {
    bsk_producer_state *producer = from->producer_state;
    bsk_results_drop_below(&producer->results, mail->settled_below);
    uint64_t known = answer_resent(stream, from, mail);
    bsk_append fresh = {.producer_state = producer,
                        .named = from->named,
                        .slice = bsk_subslice(mail->slice, known, mail->slice.count - known),
                        .producer = producer->id,
                        .first = mail->first + known,
                        .settled_end = from->wants_results ? mail->settled_below + 1 : 0,
                        .uses_reserve = from->uses_reserve,
                        .has_options = mail->has_options};
    if (fresh.slice.count == 0) return;
    const char *flaw = *from->refusal ? from->refusal : flaw_in(stream, from, mail, &fresh);
    if (flaw) bsk_appender_refuse(stream, from, fresh.first, fresh.slice, flaw);
    if (flaw || stream->base.draining) return; /* it will be sent again to the next broker */
    bsk_append *added = bsk_channel_alloc(&stream->base, sizeof *added);
    if (!added) return;
    *added = fresh;
    if (from->named) added->position = bsk_buf_ref(mail->position);
    bsk_batch *batch = bsk_batch_ref(fresh.slice.batch);
    if (mail->expires_ms && !batch->expires_ms) batch->expires_ms = expiry_of(stream, mail);
    producer->accepted_next = fresh.first + fresh.slice.count;
    producer->unwritten++;
    if (added->named) added->named->unwritten++;
    bsk_list_append(&stream->queued, &added->item);
}
