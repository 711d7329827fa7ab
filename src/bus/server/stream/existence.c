/* Whether a stream exists, and making it. Only looking at a stream stores nothing, not even a
 * lease, so the channel first probes the store. If the stream is absent, its readers wait in
 * memory. When something makes it, the channel takes the lease, probes again in case another node
 * has been quicker, and stores the stream's row. */
#include "actor/internal.h"
#include "bus/server/stream/admission.h"
#include "bus/server/stream/group.h"

void bsk_stream_probe(bsk_stream *stream) {
    bsk_log_reader_probe(stream, ++stream->probes_begun);
}

uint64_t bsk_stream_random_id(const bsk_stream *stream) {
    return bsk_random_number(stream->base.ctx->rt) | 1;
}

static void serve_as(bsk_stream *stream, bsk_existence existence) {
    stream->stage = BSK_STREAM_SERVING;
    stream->reconsider = true;
    stream->existence = existence;
    stream->identity = existence == BSK_UNSTORED ? bsk_stream_random_id(stream) : BSK_NO_STREAM_YET;
    stream->awaits_forward_id = true;
}

void bsk_stream_found_no_row(bsk_stream *stream) {
    if (stream->follows || stream->log.end) {
        serve_as(stream, BSK_UNSTORED);
        return;
    }
    /* It was removed after the probe, or the probe failed. */
    serve_as(stream, stream->writer.epoch ? BSK_RELEASING : BSK_ABSENT);
    stream->must_write = stream->writer.epoch != 0;
}

void bsk_stream_hear_probe(bsk_stream *stream, const bsk_log_reader_report *report) {
    bsk_channel *channel = &stream->base;
    if (!report->exists && !report->error.code) stream->probes_done = report->request_id;
    stream->reconsider = true;
    if (stream->stage == BSK_STREAM_PROBING) {
        /* After a failure, the claim or the load will say what is wrong. */
        if (report->exists || report->error.code) stream->stage = BSK_STREAM_CLAIMING;
        else serve_as(stream, BSK_ABSENT);
    } else if (report->error.code) {
        bsk_channel_ok(channel, bsk_fail(report->error.code, "%.*s must reload: %s",
                                         BSK_SHOW(stream->address), report->error.text));
    } else if (report->exists) {
        bsk_stop(channel->ctx, bsk_self(channel->ctx)); /* its successor loads what is there */
    } else if (stream->existence == BSK_CLAIMED && stream->probes_done == stream->probes_begun) {
        serve_as(stream, BSK_UNSTORED);
        bsk_row_changed(stream, &stream->own_row);
    }
}

void bsk_stream_check_ownership(bsk_stream *stream) {
    if (stream->stage <= BSK_STREAM_PROBING) return; /* its claim, or a probe, is still to come */
    if (stream->existence == BSK_ABSENT) bsk_stream_probe(stream);
    else stream->must_write = true;
}

void bsk_stream_own_row_stored(bsk_stream *stream) {
    if (stream->existence == BSK_EXISTS) return;
    stream->existence = BSK_EXISTS;
    bsk_opened_mail news = BUSKER__V1__OPENED__INIT;
    news.identity = stream->identity;
    BSK_FOR_EACH (bsk_session, reader, &stream->base.sessions.entries, entry.order)
        bsk_session_send(&stream->base, reader, BSK_MSG(bsk_opened_mail, &news));
}

static bool makes_stream(const bsk_open_mail *open) {
    if (open->order) return false;
    if (open->inspect) return open->retention || open->forwards;
    return !open->consume || open->group.len;
}

/* An Open that is bound to be refused must make nothing. */
static bsk_err check_maker(bsk_stream *stream, bsk_pending_open *asker) {
    const bsk_open_mail *open = asker->open;
    if (stream->follows) return bsk_fail(BSK_ENOTFOUND, "no application has such a partition");
    if (open->inspect || !open->consume) return BSK_OK;
    bsk_err err = bsk_group_check_name(stream, bsk_from_proto(open->group));
    if (err || open->from == BSK_FROM_TIME) return err;
    bsk_open_mail copy = *open;
    return bsk_find_place(stream, &(bsk_pending_open){.open = &copy}, &(bsk_opened_mail){0});
}

static bsk_err consider_while_absent(bsk_stream *stream, bsk_pending_open *asker) {
    if (makes_stream(asker->open)) {
        bsk_err err = check_maker(stream, asker);
        if (!err) err = bsk_await_write(stream);
        stream->must_write |=
            err == BSK_WAIT && !stream->writer.change; /* with no epoch, a claim */
        return err;
    }
    /* In a cluster, another node may have made it since the last probe. */
    if (stream->base.config.cluster && stream->probes_done <= asker->probes_before) {
        if (stream->probes_begun == asker->probes_before) bsk_stream_probe(stream);
        return BSK_WAIT;
    }
    bool needs_it = asker->open->order || !asker->caller.ask;
    return needs_it ? bsk_fail(BSK_ENOTFOUND, "there is no such stream") : BSK_OK;
}

bsk_err bsk_await_existence(bsk_stream *stream, bsk_pending_open *asker) {
    if (stream->removal) return asker->open->order && asker->has_acted ? BSK_OK : BSK_WAIT;
    switch (stream->existence) {
    case BSK_EXISTS: return BSK_OK;
    case BSK_ABSENT: return consider_while_absent(stream, asker);
    case BSK_CLAIMED:
    case BSK_RELEASING: return BSK_WAIT;
    case BSK_UNSTORED: break;
    }
    /* A partition's log gets a row for its first reader, and takes orders without one. */
    if (stream->follows && asker->open->order) return BSK_OK;
    if (bsk_row_is_stored(stream, &stream->own_row)) bsk_row_changed(stream, &stream->own_row);
    return makes_stream(asker->open) ? BSK_OK : bsk_await_write(stream);
}
