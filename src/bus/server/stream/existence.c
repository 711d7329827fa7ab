/* Whether a stream exists, and making it. Only looking at a stream stores nothing, not even a
 * lease, so the channel first probes the store. If the stream is absent, its readers wait in
 * memory. When something makes it, the channel takes the lease, probes again in case another node
 * has been quicker, and stores the stream's row. */
#include "actor/internal.h"
#include "bus/server/stream/admission.h"
#include "bus/server/stream/group.h"

/* Any write checks ownership. A hand-over changes the members several times, so a delay saves
 * thousands of streams a write for each change. */
enum { CHECK_DELAY_MS = 2000 };

uint64_t bsk_stream_random_id(const bsk_stream *stream) {
    return bsk_random_number(stream->base.ctx->rt) | 1;
}

static void serve_as(bsk_stream *stream, bsk_existence existence) {
    stream->stage = BSK_STREAM_SERVING;
    stream->retry_opens = true;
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

typedef struct {
    uint64_t number;
    bool exists;
} probe;

static bsk_err run_probe(const bsk_read_env *env, void *data) {
    return bsk_stream_exists(env->store, env->mem, env->log, &((probe *)data)->exists);
}

static void on_probed(bsk_stream *stream, void *data, const bsk_error *error) {
    const probe *result = data;
    bsk_channel *channel = &stream->base;
    if (!result->exists && !error->code) stream->probes_done = result->number;
    stream->retry_opens = true;
    if (stream->stage == BSK_STREAM_PROBING) {
        /* After a failure, the claim or the load will say what is wrong. */
        if (result->exists || error->code) stream->stage = BSK_STREAM_CLAIMING;
        else serve_as(stream, BSK_ABSENT);
    } else if (error->code) {
        bsk_channel_ok(channel, bsk_fail(error->code, "%.*s must reload: %s",
                                         BSK_SHOW(stream->address), error->text));
    } else if (result->exists) {
        bsk_stop(channel->ctx, bsk_self(channel->ctx)); /* its successor loads what is there */
    } else if (stream->existence == BSK_CLAIMED && stream->probes_done == stream->probes_begun) {
        serve_as(stream, BSK_UNSTORED);
        bsk_row_changed(stream, &stream->own_row);
    }
}

void bsk_stream_probe(bsk_stream *stream) {
    static const bsk_read_kind kind = {sizeof(probe), run_probe, on_probed, .quiet = true};
    bsk_read_start(stream, NULL, &kind, &(probe){.number = ++stream->probes_begun});
}

void bsk_stream_check_ownership(bsk_stream *stream) {
    if (stream->stage <= BSK_STREAM_PROBING) return; /* its claim, or a probe, is still to come */
    if (stream->existence == BSK_ABSENT) bsk_stream_probe(stream);
    else stream->check_ms = BSK_OR(stream->check_ms, stream->base.now_ms + CHECK_DELAY_MS);
}

/* Consumers would miss what the other node stores, so they cannot wait. */
void bsk_stream_check_ownership_if_due(bsk_stream *stream) {
    if (!stream->check_ms) return;
    if (stream->consumers || stream->base.now_ms >= stream->check_ms) stream->must_write = true;
    else bsk_channel_wake_by(&stream->base, stream->check_ms);
}

void bsk_stream_own_row_stored(bsk_stream *stream) {
    if (stream->existence == BSK_EXISTS) return;
    stream->existence = BSK_EXISTS;
    bsk_opened_mail created = BUSKER__V1__OPENED__INIT;
    created.identity = stream->identity;
    BSK_FOR_EACH (bsk_session, reader, &stream->base.sessions.entries, entry.order)
        bsk_session_send(&stream->base, reader, BSK_MSG(bsk_opened_mail, &created));
}

static bool is_admin_command(const bsk_pending_open *pending) {
    return bsk_open_kind_of(pending->open) == BSK_OPEN_ADMIN_COMMAND;
}

static bsk_err await_while_absent(bsk_stream *stream, const bsk_pending_open *pending,
                                  bool creates) {
    if (creates && stream->follows)
        return bsk_fail(BSK_ENOTFOUND, "no application has such a partition");
    if (creates) {
        bsk_err err = bsk_await_write(stream);
        stream->must_write |=
            err == BSK_WAIT && !stream->writer.change; /* with no epoch, a claim */
        return err;
    }
    /* In a cluster, another node may have made it since the last probe. */
    if (stream->base.config.cluster && stream->probes_done <= pending->probes_before) {
        if (stream->probes_begun == pending->probes_before) bsk_stream_probe(stream);
        return BSK_WAIT;
    }
    bool needs_it = is_admin_command(pending) || !pending->caller.ask;
    return needs_it ? bsk_fail(BSK_ENOTFOUND, "there is no such stream") : BSK_OK;
}

bsk_err bsk_await_existence(bsk_stream *stream, const bsk_pending_open *pending, bool creates) {
    if (stream->resumes_removal) return bsk_await_write(stream);
    if (stream->removal) return is_admin_command(pending) && pending->has_acted ? BSK_OK : BSK_WAIT;
    switch (stream->existence) {
    case BSK_EXISTS: return BSK_OK;
    case BSK_ABSENT: return await_while_absent(stream, pending, creates);
    case BSK_CLAIMED:
    case BSK_RELEASING: return BSK_WAIT;
    case BSK_UNSTORED: break;
    }
    /* A partition's log gets a row for its first reader, and takes admin commands without one. */
    if (stream->follows && is_admin_command(pending)) return BSK_OK;
    if (bsk_row_is_stored(stream, &stream->own_row)) bsk_row_changed(stream, &stream->own_row);
    return creates ? BSK_OK : bsk_await_write(stream);
}
