/* A stream's handling of Open. An Open is pending until the stream is loaded and everything that
 * its answer relies on is stored. Its handler is tried again whenever a write or a read comes
 * back. */
#include "bus/server/stream/admission.h"

#include "actor/internal.h"
#include "bus/server/stream/appends.h"
#include "bus/server/stream/group.h"
#include <inttypes.h>

enum { MOST_NAMES = 65536, MOST_GROUPS = 4096, RETENTION_LOAD_DELAY_MS = 200 };

void bsk_end_pending_open(bsk_stream *stream, bsk_pending_open *done, bsk_err refusal) {
    if (refusal && done->caller.ask) bsk_refuse(stream->base.ctx, done->caller, refusal);
    bsk_list_remove(&stream->pending_opens, &done->item);
    bsk_read_cancel(&done->read);
    bsk_release(done->open);
    bsk_release(done->page);
    bsk_free(stream->base.mem, done);
}

bsk_err bsk_stream_queue_open(bsk_channel *channel, const bsk_open_mail *open, bsk_caller caller) {
    bsk_stream *stream = (bsk_stream *)channel;
    /* The client has given up on its earlier Open, which must not be accepted later in place of
     * this one. */
    BSK_FOR_EACH (bsk_pending_open, each, &stream->pending_opens, item)
        if (!open->inspect && !each->open->inspect && bsk_pid_equal(each->caller.pid, caller.pid))
            bsk_end_pending_open(stream, each, bsk_fail(BSK_ECLOSED, "it opened again"));
    /* Delay a load that no client waits for, so that a failing stream cannot busy-loop. */
    if (stream->stage == BSK_STREAM_NEW && !caller.ask)
        stream->refused_until_ms = channel->now_ms + RETENTION_LOAD_DELAY_MS;
    else if (stream->stage == BSK_STREAM_NEW) stream->refused_until_ms = 0;
    stream->refusal.code = BSK_OK; /* the store may have room by now */
    bsk_pending_open *added = bsk_zalloc(channel->mem, sizeof *added);
    void *copy;
    if (!added || bsk_shared_new(channel->mem, BSK_MSG(bsk_open_mail, open), &copy)) {
        bsk_free(channel->mem, added);
        return bsk_no_memory();
    }
    stream->for_retention |= !caller.ask;
    *added = (bsk_pending_open){.open = copy,
                                .caller = caller,
                                .writes_before = stream->writer.begun,
                                .probes_before = stream->probes_begun};
    stream->unload_ms = 0;
    bsk_list_append(&stream->pending_opens, &added->item);
    stream->retry_opens = true;
    return BSK_OK;
}

void bsk_stream_refuse_pending_opens(bsk_stream *stream, bsk_err code, const char *reason) {
    BSK_FOR_EACH (bsk_pending_open, each, &stream->pending_opens, item)
        bsk_end_pending_open(
            stream, each,
            bsk_fail(bsk_open_acts_once(each->open) && each->has_acted ? BSK_EUNKNOWN : code, "%s",
                     reason));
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

/* What a pending Open has to find in the store. */
typedef struct {
    bsk_pending_open *pending;
    int64_t time_ns;
    char dead_address[BSK_DEAD_ADDRESS_SIZE]; /* to measure; or empty, for the stream itself */
    /* The results: */
    uint64_t offset;
    bsk_stored_stream measured;
} open_read;

static bsk_err find_time(const bsk_read_env *env, void *data) {
    open_read *read = data;
    return bsk_stream_seek_time(env->store, env->mem, env->log, read->time_ns, &read->offset);
}

static bsk_err measure(const bsk_read_env *env, void *data) {
    open_read *read = data;
    bsk_bytes log = *read->dead_address ? bsk_text(read->dead_address) : env->log;
    return bsk_stored_stream_read(env->store, env->mem, log, &read->measured);
}

static void on_read(bsk_stream *stream, void *data, const bsk_error *error) {
    const open_read *read = data;
    bsk_pending_open *pending = read->pending;
    stream->retry_opens = true;
    pending->measured = read->measured;
    if (*read->dead_address) {
        pending->has_measured_dead = true;
    } else {
        if (stream->follows)
            stream->reported_end = BSK_MAX(stream->reported_end, read->measured.extent.end);
        pending->has_measured = true;
        pending->open->from = BSK_FROM_OFFSET;
        pending->open->from_offset = BSK_MIN(read->offset, stream->log.end);
    }
    if (error->code)
        bsk_end_pending_open(stream, pending, bsk_fail(error->code, "%s", error->text));
}

static const bsk_read_kind find_time_kind = {sizeof(open_read), find_time, .done = on_read};
static const bsk_read_kind measure_kind = {sizeof(open_read), measure, .done = on_read};

static bsk_err await_read(bsk_stream *stream, bsk_pending_open *pending, const bsk_read_kind *kind,
                          open_read read) {
    read.pending = pending;
    bsk_read_start(stream, &pending->read, kind, &read);
    return BSK_WAIT;
}

static bsk_err take_name(bsk_stream *stream, bsk_pending_open *pending, bsk_named_producer *named) {
    const bsk_open_mail *open = pending->open;
    if (named && (open->resuming || pending->has_acted))
        return bsk_fail(BSK_EFENCED, "a later producer has taken the name '%.*s'",
                        BSK_SHOW(bsk_from_proto(open->name)));
    if (!named && stream->names.count >= MOST_NAMES)
        return bsk_fail(BSK_EFULL, "a stream has at most %d named producers", MOST_NAMES);
    Busker__V1__NameRow blank = BUSKER__V1__NAME_ROW__INIT;
    bsk_err err =
        named ? BSK_OK : bsk_name_load(stream, bsk_from_proto(open->name), &blank, &named);
    if (err) return err;
    named->holder = open->holder;
    bsk_row_changed(stream, &named->row);
    pending->has_acted = true;
    BSK_FOR_EACH (bsk_session, session, &stream->base.sessions.entries, entry.order)
        if (!session->consumes && ((bsk_appender *)session)->named == named)
            bsk_channel_close_session(&stream->base, session, BSK_OK, "its name was taken");
    return BSK_WAIT;
}

static bsk_err prepare_name(bsk_stream *stream, bsk_pending_open *pending,
                            bsk_opened_mail *answer) {
    bsk_bytes name = bsk_from_proto(pending->open->name);
    bsk_err err = bsk_check_name("producer's name", name);
    if (err) return err;
    if (!pending->open->holder) return bsk_fail(BSK_EPROTOCOL, "a producer's name needs a holder");
    /* If the producer went on, its next position would skip the messages that the backup lacks. */
    if (pending->open->resuming &&
        bsk_identity_history_find(&stream->identity_history, pending->open->identity,
                                  &(uint64_t){0}))
        return bsk_fail(BSK_EFAILED,
                        "the stream has been restored from a backup, so the position of '%.*s' "
                        "must be read again",
                        BSK_SHOW(name));
    bsk_named_producer *named = BSK_TABLE_FIND(&stream->names, name, bsk_named_producer);
    if (!named || named->holder != pending->open->holder) return take_name(stream, pending, named);
    answer->position = bsk_to_proto(bsk_buf_bytes(named->position));
    return named->unwritten ? BSK_WAIT : bsk_await_row(stream, &named->row);
}

/* The producer's earlier session must have ended, and all that it sent be stored or refused. */
static bsk_err prepare_producer(bsk_stream *stream, bsk_pending_open *pending,
                                bsk_opened_mail *answer) {
    const bsk_open_mail *open = pending->open;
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
    return open->name.len ? prepare_name(stream, pending, answer) : BSK_OK;
}

bsk_err bsk_find_place(bsk_stream *stream, bsk_pending_open *pending, bsk_opened_mail *answer) {
    bsk_open_mail *open = pending->open;
    bool replaced = open->resuming && open->identity != stream->identity && !answer->restored;
    if (replaced || open->from == BSK_FROM_START) {
        open->from_offset = stream->log.start;
    } else if (open->from == BSK_FROM_END) {
        open->from_offset = stream->log.end;
    } else if (open->from == BSK_FROM_TIME) {
        return await_read(stream, pending, &find_time_kind,
                          (open_read){.time_ns = open->from_time_ns});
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

bsk_err bsk_measure_dead_letters(bsk_stream *stream, bsk_pending_open *pending) {
    if (pending->has_measured_dead) return BSK_OK;
    open_read read = {0};
    bsk_dead_letter_address(stream->address, bsk_from_proto(pending->open->group),
                            read.dead_address);
    return await_read(stream, pending, &measure_kind, read);
}

/* Dead letters that are there already belong to an earlier group of this name, so the new one
 * begins as if it had been given them back and had settled them. */
static bsk_err make_group(bsk_stream *stream, const bsk_pending_open *pending) {
    Busker__V1__GroupRow row = BUSKER__V1__GROUP_ROW__INIT;
    row.acked_ranges = (uint64_t[]){0, pending->open->from_offset};
    row.n_acked_ranges = 2;
    row.filter = pending->open->filter;
    row.dead_identity = pending->measured.identity;
    row.inherited_end = row.redriven_end = pending->measured.extent.end;
    row.redone_ranges = (uint64_t[]){0, row.redriven_end};
    row.n_redone_ranges = 2;
    bsk_group *group;
    bsk_err err = bsk_group_new(stream, bsk_from_proto(pending->open->group), &row, &group);
    if (err) return err;
    group->is_new = true;
    bsk_group_start(group);
    bsk_trim_hold_back(stream, pending->open->from_offset);
    bsk_row_changed(stream, &group->row);
    return BSK_WAIT;
}

/* A reader that comes back goes on where it was: among the latest values, or in the log. */
static bsk_err find_place_after_latest(bsk_stream *stream, bsk_pending_open *pending,
                                       bsk_opened_mail *answer) {
    bsk_open_mail *open = pending->open;
    bool resumes = open->resuming && (open->identity == stream->identity || answer->restored);
    if (resumes && open->has_had_latest) {
        open->from = BSK_FROM_OFFSET;
        return bsk_find_place(stream, pending, answer);
    }
    bsk_err err = bsk_await_latest(stream, pending);
    if (err) return err;
    uint64_t furthest = answer->restored ? answer->restored_end : stream->log.end;
    if (!resumes) open->after_key.len = 0;
    answer->offset = open->from_offset =
        resumes ? BSK_MIN(open->from_offset, furthest) : stream->side.state.latest_end;
    return BSK_OK;
}

static bsk_err prepare_consumer(bsk_stream *stream, bsk_pending_open *pending,
                                bsk_opened_mail *answer) {
    bsk_bytes name = bsk_from_proto(pending->open->group);
    answer->restored = bsk_identity_history_find(&stream->identity_history, pending->open->identity,
                                                 &answer->restored_end);
    if (pending->open->identity == BSK_NO_STREAM_YET) { /* it was waiting for this very stream */
        answer->restored = true;
        answer->restored_end = stream->log.end;
    }
    if (name.size == 0)
        return (pending->open->from == BSK_FROM_LATEST ? find_place_after_latest
                                                       : bsk_find_place)(stream, pending, answer);
    bsk_group *group = BSK_TABLE_FIND(&stream->groups, name, bsk_group);
    if (group && (group->is_new || group->removed) && !bsk_row_is_stored(stream, &group->row))
        return bsk_await_write(stream);
    if (group) return bsk_filter_check_same(group->filter, pending->open->filter);
    if (stream->groups.count >= MOST_GROUPS)
        return bsk_fail(BSK_EFULL, "a stream has at most %d groups", MOST_GROUPS);
    if (stream->trim.writing_to) return BSK_WAIT; /* the log's start is about to move */
    bsk_err err = bsk_group_check_name(stream, name);
    if (!err) err = bsk_find_place(stream, pending, answer);
    if (!err) err = bsk_measure_dead_letters(stream, pending);
    return err ? err : make_group(stream, pending);
}

/* In a cluster a later owner may have moved the log's end on. Only a write that began after the
 * Open came can show that this node is still the owner. */
static bsk_err await_ownership_check(bsk_stream *stream, const bsk_pending_open *pending) {
    if (!stream->base.config.cluster || stream->writer.stored > pending->writes_before)
        return BSK_OK;
    if (stream->refusal.code) return bsk_fail(stream->refusal.code, "%s", stream->refusal.text);
    stream->must_write |= !stream->writer.change || stream->writer.begun == pending->writes_before;
    return BSK_WAIT;
}

/* `creates`: the request makes the stream if it is absent. */
static bsk_err await_stream(bsk_stream *stream, const bsk_pending_open *pending, bool creates) {
    bsk_err err = bsk_await_existence(stream, pending, creates);
    return err || stream->existence == BSK_ABSENT ? err : await_ownership_check(stream, pending);
}

/* No answer may give a new stream's identity before that is stored. */
static bsk_err await_identity(const bsk_stream *stream) {
    return stream->existence == BSK_UNSTORED ? bsk_await_write(stream) : BSK_OK;
}

static bsk_err check_writable(const bsk_stream *stream) {
    return stream->follows
               ? bsk_fail(BSK_EDENIED, "a partition's log takes neither publishes nor retention")
               : BSK_OK;
}

static bsk_err accept_session(bsk_stream *stream, bsk_pending_open *pending,
                              bsk_opened_mail *answer) {
    bsk_err err = await_identity(stream);
    return err ? err : bsk_channel_accept(&stream->base, pending->open, pending->caller, answer);
}

/* The Open that loads a stream for its retention is not an ask, and gets no answer. */
static bsk_err answer_without_session(bsk_stream *stream, const bsk_pending_open *pending,
                                      bsk_opened_mail *answer) {
    if (!pending->caller.ask) return BSK_OK;
    if (stream->existence == BSK_ABSENT) answer->identity = 0;
    answer->retention = &stream->retention;
    answer->keeps_latest = stream->side.state.latest_generation;
    answer->id_window_ms = bsk_id_window_ms(&stream->side.state);
    answer->delayed = stream->side.state.delayed;
    return bsk_answer(stream->base.ctx, pending->caller, BSK_MSG(bsk_opened_mail, answer));
}

/* The six handlers. Each is called again, from its beginning, until it gives anything but
 * BSK_WAIT. */

static bsk_err handle_produce(bsk_stream *stream, bsk_pending_open *pending,
                              bsk_opened_mail *answer) {
    bsk_err err = check_writable(stream);
    if (!err) err = await_stream(stream, pending, true);
    if (!err) err = prepare_producer(stream, pending, answer);
    return err ? err : accept_session(stream, pending, answer);
}

/* A consumer that is bound to be refused must not create the stream. */
static bsk_err check_first_group(bsk_stream *stream, const bsk_open_mail *open) {
    if (stream->existence != BSK_ABSENT || stream->follows) return BSK_OK;
    bsk_err err = bsk_group_check_name(stream, bsk_from_proto(open->group));
    if (!err) err = bsk_filter_check(open->filter);
    if (err || open->from == BSK_FROM_TIME) return err;
    bsk_open_mail copy = *open;
    return bsk_find_place(stream, &(bsk_pending_open){.open = &copy}, &(bsk_opened_mail){0});
}

static bsk_err handle_consume(bsk_stream *stream, bsk_pending_open *pending,
                              bsk_opened_mail *answer) {
    bool in_group = pending->open->group.len;
    bsk_err err = in_group ? check_first_group(stream, pending->open) : BSK_OK;
    if (!err) err = await_stream(stream, pending, in_group);
    if (!err) err = prepare_consumer(stream, pending, answer);
    return err ? err : accept_session(stream, pending, answer);
}

static bsk_err describe_stream(bsk_stream *stream, bsk_pending_open *pending,
                               bsk_opened_mail *answer) {
    bsk_err err = BSK_OK;
    if (!pending->has_measured && stream->existence != BSK_ABSENT)
        err = pending->open->from == BSK_FROM_TIME
                  ? bsk_find_place(stream, pending, answer)
                  : await_read(stream, pending, &measure_kind, (open_read){0});
    if (!err) err = await_identity(stream);
    answer->bytes = pending->measured.extent.bytes;
    answer->offset = pending->has_measured ? pending->open->from_offset : 0;
    return err ? err : answer_without_session(stream, pending, answer);
}

/* A forwarder's inspection also creates the stream and its forward id. */
static bsk_err handle_inspect(bsk_stream *stream, bsk_pending_open *pending,
                              bsk_opened_mail *answer) {
    bsk_err err = await_stream(stream, pending, pending->open->forwards);
    if (!err && pending->open->forwards) {
        bsk_stream_fix_forward_id(stream);
        answer->forward_id = stream->forward_id;
        err = bsk_await_row(stream, &stream->own_row);
    }
    return err ? err : describe_stream(stream, pending, answer);
}

static bsk_err handle_set_retention(bsk_stream *stream, bsk_pending_open *pending,
                                    bsk_opened_mail *answer) {
    bsk_err err = check_writable(stream);
    if (!err) err = await_stream(stream, pending, true);
    if (err) return err;
    if (!pending->has_acted) {
        bsk_stream_set_retention(stream, pending->open->retention);
        bsk_row_changed(stream, &stream->own_row);
        pending->has_acted = true;
    }
    err = bsk_await_row(stream, &stream->own_row);
    return err ? err : describe_stream(stream, pending, answer);
}

static bsk_err handle_admin_command(bsk_stream *stream, bsk_pending_open *pending,
                                    bsk_opened_mail *answer) {
    bsk_err err = await_stream(stream, pending, false);
    if (err) return err;
    err = bsk_stream_run_admin_command(stream, pending);
    answer->lost = pending->lost;
    answer->repeated = pending->repeated;
    if (pending->page) *answer = *pending->page;
    /* The command has taken effect in memory, and the stream goes on trying to store that. */
    if (err && err != BSK_WAIT && pending->has_acted &&
        (!stream->removal || stream->removal_is_stored))
        return bsk_fail(BSK_EUNKNOWN, "it is not stored yet: %s", bsk_detail_of(err));
    return err ? err : answer_without_session(stream, pending, answer);
}

static bsk_err handle_query(bsk_stream *stream, bsk_pending_open *pending,
                            bsk_opened_mail *answer) {
    if ((uint32_t)pending->open->query->kind > BSK_QUERY(SET_ID_WINDOW))
        return bsk_fail(BSK_EINVAL, "there is no such query");
    bool sets_rules = bsk_query_sets_rules(pending->open->query);
    bsk_err err = sets_rules ? check_writable(stream) : BSK_OK;
    /* One that has acted must take its result even if the stream is being removed. */
    if (!err && !pending->has_acted) err = await_stream(stream, pending, sets_rules);
    if (!err) err = bsk_stream_answer_query(stream, pending, answer);
    return err ? err : answer_without_session(stream, pending, answer);
}

static bsk_err (*const handlers[])(bsk_stream *, bsk_pending_open *, bsk_opened_mail *) = {
    [BSK_OPEN_PRODUCE] = handle_produce,
    [BSK_OPEN_CONSUME] = handle_consume,
    [BSK_OPEN_INSPECT] = handle_inspect,
    [BSK_OPEN_SET_RETENTION] = handle_set_retention,
    [BSK_OPEN_ADMIN_COMMAND] = handle_admin_command,
    [BSK_OPEN_QUERY] = handle_query,
};

void bsk_stream_retry_pending_opens(bsk_stream *stream) {
    stream->retry_opens = false;
    BSK_FOR_EACH (bsk_pending_open, each, &stream->pending_opens, item) {
        if (each->read) continue;
        bsk_opened_mail answer = BUSKER__V1__OPENED__INIT;
        answer.stream_version = BSK_STREAM_VERSION;
        answer.identity = stream->identity;
        answer.start = stream->log.start;
        answer.end = stream->log.end;
        bsk_err err = handlers[bsk_open_kind_of(each->open)](stream, each, &answer);
        if (err != BSK_WAIT) bsk_end_pending_open(stream, each, err);
    }
}
