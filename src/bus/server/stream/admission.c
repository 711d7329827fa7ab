/* Opening on a stream. An Open waits here until the stream is loaded and all that the answer will
 * vouch for is stored, and is considered again whenever a write comes back. */
#include "bus/server/stream/admission.h"

#include "actor/internal.h"
#include "bus/server/stream/appends.h"
#include "bus/server/stream/group.h"
#include <inttypes.h>

enum { MOST_NAMES = 65536, MOST_GROUPS = 4096, ROUSING_PAUSE_MS = 200 };

static void remove_pending_open(bsk_stream *stream, bsk_pending_open *done, bsk_err refusal) {
    if (refusal && done->caller.ask) bsk_refuse(stream->base.ctx, done->caller, refusal);
    bsk_list_remove(&stream->pending_opens, &done->item);
    bsk_release(done->open);
    bsk_free(stream->base.mem, done);
}

void bsk_stream_queue_open(bsk_channel *channel, const bsk_open_mail *open, bsk_caller caller) {
    bsk_stream *stream = (bsk_stream *)channel;
    /* It has given up on an earlier Open, which must not come through later and replace this. */
    BSK_FOR_EACH (bsk_pending_open, each, &stream->pending_opens, item)
        if (!open->inspect && !each->open->inspect && bsk_pid_equal(each->caller.pid, caller.pid))
            remove_pending_open(stream, each, bsk_fail(BSK_ECLOSED, "it opened again"));
    /* A stream that was only roused is in no hurry, so that one which keeps failing cannot spin. */
    if (stream->stage == BSK_STREAM_NEW && !caller.ask)
        stream->refused_until_ms = channel->now_ms + ROUSING_PAUSE_MS;
    else if (stream->stage == BSK_STREAM_NEW) stream->refused_until_ms = 0;
    stream->refusal.code = BSK_OK; /* the store may have room by now */
    bsk_pending_open *added = bsk_zalloc(channel->mem, sizeof *added);
    void *copy;
    if (!added || bsk_shared_new(channel->mem, BSK_MSG(bsk_open_mail, open), &copy)) {
        bsk_free(channel->mem, added);
        bsk_refuse(channel->ctx, caller, bsk_no_memory());
        return;
    }
    stream->for_retention |= !caller.ask;
    *added = (bsk_pending_open){.open = copy,
                                .caller = caller,
                                .writes_before = stream->writer.begun,
                                .probes_before = stream->probes_begun};
    stream->unload_ms = 0;
    bsk_list_append(&stream->pending_opens, &added->item);
    stream->reconsider = true;
}

void bsk_stream_refuse_pending_opens(bsk_stream *stream, bsk_err code, const char *reason) {
    BSK_FOR_EACH (bsk_pending_open, each, &stream->pending_opens, item)
        remove_pending_open(
            stream, each,
            bsk_fail(each->open->order && each->has_acted ? BSK_EUNKNOWN : code, "%s", reason));
}

bsk_err bsk_stream_load_for_retention(bsk_ctx *from, bsk_pid router, bsk_bytes address) {
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.address = bsk_to_proto(address);
    open.inspect = true;
    return bsk_send_exempt(from, BSK_NO_PID, router, BSK_MSG(bsk_open_mail, &open));
}

bsk_err bsk_await_write(const bsk_stream *stream) {
    return stream->refusal.code ? bsk_fail(stream->refusal.code, "%s", stream->refusal.text)
                                : BSK_WAIT;
}

static bsk_err ready_inspection(bsk_stream *stream, bsk_pending_open *asker,
                                bsk_opened_mail *answer) {
    if (asker->open->retention && !asker->has_acted) {
        bsk_stream_set_retention(stream, asker->open->retention);
        bsk_row_changed(stream, &stream->own_row);
        asker->has_acted = true;
    }
    if (asker->open->forwards) bsk_stream_fix_forward_id(stream);
    bool vouches = asker->has_acted || asker->open->forwards;
    bsk_err err = vouches ? bsk_await_row(stream, &stream->own_row) : BSK_OK;
    if (asker->open->forwards) answer->forward_id = stream->forward_id;
    answer->bytes = asker->measured.extent.bytes;
    answer->offset = asker->has_measured ? asker->open->from_offset : 0;
    if (err || asker->has_measured || stream->existence == BSK_ABSENT) return err;
    if (asker->open->from == BSK_FROM_TIME) return bsk_find_place(stream, asker, answer);
    bsk_log_reader_measure(stream, asker->request_id = ++stream->request_ids);
    return BSK_WAIT;
}

static bsk_err take_name(bsk_stream *stream, bsk_pending_open *asker, bsk_named *named) {
    const bsk_open_mail *open = asker->open;
    if (named && (open->resuming || asker->has_acted))
        return bsk_fail(BSK_EFENCED, "a later producer has taken the name '%.*s'",
                        BSK_SHOW(bsk_from_proto(open->name)));
    if (!named && stream->names.count >= MOST_NAMES)
        return bsk_fail(BSK_EFULL, "a stream has at most %d named producers", MOST_NAMES);
    Busker__V1__NameRow blank = BUSKER__V1__NAME_ROW__INIT;
    bsk_err err =
        named ? BSK_OK : bsk_name_recall(stream, bsk_from_proto(open->name), &blank, &named);
    if (err) return err;
    named->holder = open->holder;
    bsk_row_changed(stream, &named->row);
    asker->has_acted = true;
    BSK_FOR_EACH (bsk_session, session, &stream->base.sessions.entries, entry.order)
        if (!session->consumes && ((bsk_appender *)session)->named == named)
            bsk_channel_close_session(&stream->base, session, BSK_OK, "its name was taken");
    return BSK_WAIT;
}

static bsk_err ready_name(bsk_stream *stream, bsk_pending_open *asker, bsk_opened_mail *answer) {
    bsk_bytes name = bsk_from_proto(asker->open->name);
    bsk_err err = bsk_check_name("producer's name", name);
    if (err) return err;
    if (!asker->open->holder) return bsk_fail(BSK_EPROTOCOL, "a producer's name needs a holder");
    /* Were it to go on, its next position would pass the messages that the backup lacks. */
    if (asker->open->resuming &&
        bsk_identity_history_find(&stream->identity_history, asker->open->identity, &(uint64_t){0}))
        return bsk_fail(BSK_EFAILED,
                        "the stream has been restored from a backup, so the position of '%.*s' "
                        "must be read again",
                        BSK_SHOW(name));
    bsk_named *named = BSK_TABLE_FIND(&stream->names, name, bsk_named);
    if (!named || named->holder != asker->open->holder) return take_name(stream, asker, named);
    answer->position = bsk_to_proto(bsk_buf_bytes(named->position));
    return named->unwritten ? BSK_WAIT : bsk_await_row(stream, &named->row);
}

/* Its earlier session must have ended, and all that it sent be stored or refused. */
static bsk_err ready_producer(bsk_stream *stream, bsk_pending_open *asker,
                              bsk_opened_mail *answer) {
    const bsk_open_mail *open = asker->open;
    if (!open->producer_id) return bsk_fail(BSK_EPROTOCOL, "a stream's producer needs an id");
    bsk_producer_state *producer_state =
        BSK_TABLE_FIND(&stream->producers, BSK_KEY(open->producer_id), bsk_producer_state);
    if (producer_state && producer_state->sender != bsk_sender_hash(bsk_from_proto(open->sender)))
        return bsk_fail(BSK_EDENIED, "that producer's id belongs to another sender");
    if (producer_state && producer_state->session) {
        bsk_channel_close_session(&stream->base, &producer_state->session->base.session, BSK_OK,
                                  "it opened again");
        producer_state =
            BSK_TABLE_FIND(&stream->producers, BSK_KEY(open->producer_id), bsk_producer_state);
    }
    if ((producer_state && producer_state->unwritten) ||
        stream->orphaned > stream->base.config.max_window)
        return BSK_WAIT;
    bool stored_none = open->identity == stream->identity && open->since >= stream->forgotten_below;
    answer->forgotten =
        open->resending && !(producer_state && producer_state->end_offset) && !stored_none;
    return open->name.len ? ready_name(stream, asker, answer) : BSK_OK;
}

bsk_err bsk_find_place(bsk_stream *stream, bsk_pending_open *asker, bsk_opened_mail *answer) {
    bsk_open_mail *open = asker->open;
    bool replaced = open->resuming && open->identity != stream->identity && !answer->restored;
    if (replaced || open->from == BSK_FROM_START) {
        open->from_offset = stream->log.start;
    } else if (open->from == BSK_FROM_END) {
        open->from_offset = stream->log.end;
    } else if (open->from == BSK_FROM_TIME) {
        bsk_log_reader_find_time(stream, asker->request_id = ++stream->request_ids,
                                 open->from_time_ns);
        return BSK_WAIT;
    } else if (open->from != BSK_FROM_OFFSET) {
        return bsk_fail(BSK_EINVAL, "there is no such place to read from");
    } else if (open->from_offset > stream->log.end && !open->resuming) {
        return bsk_fail(BSK_EINVAL, "offset %" PRIu64 " is past the end, %" PRIu64,
                        open->from_offset, stream->log.end);
    }
    uint64_t furthest = answer->restored ? answer->restored_end : stream->log.end;
    answer->offset = open->from_offset = BSK_MIN(open->from_offset, furthest);
    return BSK_OK;
}

bsk_err bsk_measure_dead_letters(bsk_stream *stream, bsk_pending_open *asker) {
    if (asker->has_measured_dead) return BSK_OK;
    char address[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address(stream->address, bsk_from_proto(asker->open->group), address);
    bsk_log_reader_measure_dead(stream, asker->request_id = ++stream->request_ids,
                                bsk_text(address));
    return BSK_WAIT;
}

/* Dead letters that are there already belong to an earlier group of this name, so the new one
 * begins as if it had been given them back and had settled them. */
static bsk_err make_group(bsk_stream *stream, const bsk_pending_open *asker) {
    Busker__V1__GroupRow row = BUSKER__V1__GROUP_ROW__INIT;
    row.acked_ranges = (uint64_t[]){0, asker->open->from_offset};
    row.n_acked_ranges = 2;
    row.dead_identity = asker->measured.identity;
    row.redriven_end = asker->measured.extent.end;
    row.redone_ranges = (uint64_t[]){0, row.redriven_end};
    row.n_redone_ranges = 2;
    bsk_group *group;
    bsk_err err = bsk_group_new(stream, bsk_from_proto(asker->open->group), &row, &group);
    if (err) return err;
    group->is_new = true;
    bsk_row_changed(stream, &group->row);
    return BSK_WAIT;
}

static bsk_err ready_consumer(bsk_stream *stream, bsk_pending_open *asker,
                              bsk_opened_mail *answer) {
    bsk_bytes name = bsk_from_proto(asker->open->group);
    answer->restored = bsk_identity_history_find(&stream->identity_history, asker->open->identity,
                                                 &answer->restored_end);
    if (asker->open->identity == BSK_NO_STREAM_YET) { /* it was waiting for this very stream */
        answer->restored = true;
        answer->restored_end = stream->log.end;
    }
    if (name.size == 0) return bsk_find_place(stream, asker, answer);
    bsk_group *group = BSK_TABLE_FIND(&stream->groups, name, bsk_group);
    if (group) return group->is_new || group->removed ? bsk_await_row(stream, &group->row) : BSK_OK;
    if (stream->groups.count >= MOST_GROUPS)
        return bsk_fail(BSK_EFULL, "a stream has at most %d groups", MOST_GROUPS);
    bsk_err err = bsk_group_check_name(stream, name);
    if (!err) err = bsk_find_place(stream, asker, answer);
    if (!err) err = bsk_measure_dead_letters(stream, asker);
    return err ? err : make_group(stream, asker);
}

/* In a cluster a later owner may have moved the end on, and only a write can show that none has. */
static bsk_err await_proof(bsk_stream *stream, const bsk_pending_open *asker) {
    if (!stream->base.config.cluster || stream->writer.stored > asker->writes_before) return BSK_OK;
    if (stream->refusal.code) return bsk_fail(stream->refusal.code, "%s", stream->refusal.text);
    stream->must_write |= !stream->writer.change || stream->writer.begun == asker->writes_before;
    return BSK_WAIT;
}

static bsk_err ready_order(bsk_stream *stream, bsk_pending_open *asker, bsk_opened_mail *answer) {
    bsk_err err = bsk_stream_run_admin_command(stream, asker);
    answer->lost = asker->lost;
    answer->repeated = asker->repeated;
    /* It has taken effect in memory, and the stream goes on trying to store that. */
    if (err && err != BSK_WAIT && asker->has_acted && !stream->removal)
        return bsk_fail(BSK_EUNKNOWN, "it is not stored yet: %s", bsk_detail_of(err));
    return err;
}

static bsk_err consider(bsk_stream *stream, bsk_pending_open *asker) {
    const bsk_open_mail *open = asker->open;
    bsk_opened_mail answer = BUSKER__V1__OPENED__INIT;
    if (stream->follows && (open->inspect ? open->retention != NULL : !open->consume))
        return bsk_fail(BSK_EDENIED, "a partition's log takes neither publishes nor retention");
    bsk_err err = bsk_await_existence(stream, asker);
    if (!err && stream->existence != BSK_ABSENT) err = await_proof(stream, asker);
    if (!err)
        err = (open->order     ? ready_order
               : open->inspect ? ready_inspection
               : open->consume ? ready_consumer
                               : ready_producer)(stream, asker, &answer);
    if (!err && stream->existence == BSK_UNSTORED && !open->order) err = bsk_await_write(stream);
    if (err) return err;
    answer.identity = stream->identity;
    answer.start = stream->log.start;
    answer.end = stream->log.end;
    if (!open->inspect) return bsk_channel_accept(&stream->base, open, asker->caller, &answer);
    if (stream->existence == BSK_ABSENT) answer.identity = 0;
    answer.retention = &stream->retention;
    return asker->caller.ask
               ? bsk_answer(stream->base.ctx, asker->caller, BSK_MSG(bsk_opened_mail, &answer))
               : BSK_OK;
}

void bsk_stream_retry_pending_opens(bsk_stream *stream) {
    stream->reconsider = false;
    BSK_FOR_EACH (bsk_pending_open, each, &stream->pending_opens, item) {
        bsk_err err = each->request_id ? BSK_WAIT : consider(stream, each);
        if (err != BSK_WAIT) remove_pending_open(stream, each, err);
    }
}

void bsk_stream_resume_pending_open(bsk_stream *stream, const bsk_log_reader_report *report) {
    stream->reconsider = true;
    BSK_FOR_EACH (bsk_pending_open, each, &stream->pending_opens, item) {
        if (each->request_id != report->request_id) continue;
        each->request_id = 0;
        each->measured = report->measured;
        if (report->job == BSK_LOG_READER_MEASURE_DEAD) {
            each->has_measured_dead = true;
        } else {
            each->has_measured = true;
            each->open->from = BSK_FROM_OFFSET;
            each->open->from_offset = BSK_MIN(report->offset, stream->log.end);
        }
        if (report->error.code)
            remove_pending_open(stream, each,
                                bsk_fail(report->error.code, "%s", report->error.text));
    }
}
