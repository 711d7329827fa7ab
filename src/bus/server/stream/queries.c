/* Query: reading a latest value, listing and cancelling delayed messages, and the rules of the side
 * tables. Each function is called again until it gives anything but BSK_WAIT. */
#include "bus/server/stream/admission.h"
#include "bus/server/stream/pending_table.h"
#include "bus/server/stream/plan.h"
#include "store/walk.h"

enum { PAGE_MESSAGES = 1024, PAGE_BYTES = 4 << 20, SHOWN_KEY_BYTES = 256 };

/* A read that makes the answer. */
typedef struct {
    bsk_pending_open *pending;
    bsk_side_key key; /* of the row, or of the page's first */
    uint64_t generation;
    bsk_range unindexed; /* the offsets that the latest values have yet to take in */
    char only_sender[BSK_SENDER_MAX + 1];
    bool every_sender;
    /* While it runs: */
    const bsk_allocator *mem;
    bsk_err err;
    bsk_arena *arena;
    bsk_buffer listed; /* pointers to the messages of the page */
    size_t messages, bytes;
    bool full;
    bsk_opened_mail *answer; /* the result; shared */
    int64_t expires_ms;      /* of the latest value in it */
} answer_read;

static bsk_err keep_answer(answer_read *read, const bsk_opened_mail *answer) {
    void *copy = NULL;
    bsk_err err = bsk_shared_new(read->mem, BSK_MSG(bsk_opened_mail, answer), &copy);
    read->answer = copy;
    return err;
}

static void drop_answer(const bsk_allocator *mem, void *data) {
    (void)mem;
    bsk_release(((answer_read *)data)->answer);
}

static void on_answer(bsk_stream *stream, void *data, const bsk_error *error) {
    answer_read *read = data;
    stream->retry_opens = true;
    if (error->code) {
        bsk_end_pending_open(stream, read->pending, bsk_fail(error->code, "%s", error->text));
        return;
    }
    Busker__V1__LatestValue *latest = read->answer->latest;
    if (latest) {
        latest->expires_ms = bsk_stored_life_ms(&stream->base, read->expires_ms);
        latest->identity = BSK_OR(
            bsk_identity_history_at(&stream->identity_history, latest->offset), stream->identity);
    }
    read->pending->page = read->answer;
    read->answer = NULL;
}

static bsk_err check_exists(const bsk_stream *stream) {
    return stream->existence == BSK_ABSENT ? bsk_fail(BSK_ENOTFOUND, "there is no such stream")
                                           : BSK_OK;
}

/* Latest values. */

bsk_err bsk_await_latest(bsk_stream *stream, bsk_pending_open *pending) {
    bsk_side *side = &stream->side;
    if (!side->state.latest_generation)
        return check_exists(stream)
                   ? BSK_ENOTFOUND
                   : bsk_fail(BSK_EINVAL, "it does not keep latest values; `busker "
                                          "retain --latest` turns that on");
    if (!pending->has_latest_wanted) pending->latest_wanted = stream->log.end;
    pending->has_latest_wanted = true;
    if (side->state.latest_end >= pending->latest_wanted) return BSK_OK;
    side->latest_wanted = BSK_MAX(side->latest_wanted, pending->latest_wanted);
    if (stream->base.now_ms < side->resume_ms[BSK_STEP_INDEX])
        return bsk_fail(side->index_failure.code, "%s", side->index_failure.text);
    return stream->refusal.code ? BSK_OK : BSK_WAIT;
}

static bsk_err keep_value(answer_read *read, bsk_record_head head) {
    Busker__V1__LatestValue value = BUSKER__V1__LATEST_VALUE__INIT;
    value.batch = bsk_to_proto(head.encoded_batch);
    value.offset = head.offset;
    value.time_ns = head.time_ns;
    read->expires_ms = head.expires_ms;
    bsk_opened_mail answer = BUSKER__V1__OPENED__INIT;
    answer.latest = &value;
    return keep_answer(read, &answer);
}

static void keep_latest(void *user, size_t index, bsk_bytes row) {
    (void)index;
    answer_read *read = user;
    bsk_record_head head;
    read->err = bsk_record_head_of(row, &head) ? keep_value(read, head)
                                               : bsk_fail(BSK_EDAMAGED, "the value is damaged");
}

static void forget_answer(answer_read *read) {
    bsk_release(read->answer);
    read->answer = NULL;
}

static bsk_err keep_from_log(answer_read *read, const bsk_read_record *record, uint32_t index) {
    forget_answer(read);
    if (bsk_append_options_of(bsk_batch_meta(record->batch, index)).deletes)
        return keep_answer(read, &(bsk_opened_mail)BUSKER__V1__OPENED__INIT);
    bsk_slice one = bsk_subslice(bsk_whole(record->batch), index, 1);
    size_t size = bsk_slice_encoded_size(one);
    uint8_t *encoded = bsk_alloc(read->mem, size);
    if (!encoded) return bsk_no_memory();
    bsk_slice_encode(encoded, one);
    bsk_err err = keep_value(read, (bsk_record_head){.expires_ms = one.batch->expires_ms,
                                                     .offset = record->first + index,
                                                     .time_ns = record->time_ns,
                                                     .encoded_batch = {encoded, size}});
    bsk_free(read->mem, encoded);
    return err;
}

static bsk_err search_record(answer_read *read, bsk_bytes address, const bsk_read_record *record) {
    read->unindexed.first = record->first + record->batch->count;
    for (uint32_t i = record->batch->count; i-- > 0;) {
        bsk_side_key key;
        bsk_latest_key(&key, address, read->generation,
                       bsk_meta_key(bsk_batch_meta(record->batch, i)));
        if (bsk_bytes_equal(bsk_side_bytes(&key), bsk_side_bytes(&read->key)))
            return keep_from_log(read, record, i);
    }
    return BSK_OK;
}

/* If it meets a trim, the table has caught up that far, and outdates what was found before. */
static bsk_err search_unindexed(const bsk_read_env *env, answer_read *read) {
    bsk_range *left = &read->unindexed;
    bsk_err err = BSK_OK;
    while (!err && left->first < left->end) {
        bsk_records_read page = {.offset = left->first};
        err = bsk_records_read_run(env, &page);
        if (!bsk_records_read_count(&page)) {
            forget_answer(read);
            left->first = left->end;
        }
        for (size_t i = 0; !err && i < bsk_records_read_count(&page); i++) {
            const bsk_read_record *record = bsk_records_read_at(&page, i);
            if (record->first > left->first) forget_answer(read);
            if (record->first >= left->end) left->first = left->end;
            else err = search_record(read, env->log, record);
        }
        bsk_records_read_drop(env->mem, &page);
    }
    return err;
}

static bsk_err read_latest(const bsk_read_env *env, void *data) {
    answer_read *read = data;
    read->mem = env->mem;
    bsk_bytes key = bsk_side_bytes(&read->key);
    bsk_err err = search_unindexed(env, read);
    if (!err && !read->answer)
        err =
            bsk_store_get_rows(env->store, bsk_text(BSK_LATEST_TABLE), &key, 1, keep_latest, read);
    if (err || read->err || read->answer) return BSK_OR(err, read->err);
    return keep_answer(read, &(bsk_opened_mail)BUSKER__V1__OPENED__INIT);
}

static bsk_err get(bsk_stream *stream, bsk_pending_open *pending) {
    static const bsk_read_kind kind = {sizeof(answer_read), read_latest, on_answer,
                                       .drop = drop_answer};
    bsk_err err = bsk_await_latest(stream, pending);
    if (err) return err;
    const bsk_side_state *state = &stream->side.state;
    answer_read read = {pending, .generation = state->latest_generation,
                        .unindexed = {state->latest_end, pending->latest_wanted}};
    bsk_latest_key(&read.key, stream->address, read.generation,
                   bsk_from_proto(pending->open->query->name));
    bsk_read_start(stream, &pending->read, &kind, &read);
    return BSK_WAIT;
}

/* Delayed messages. */

static ProtobufCBinaryData kept_bytes(answer_read *read, bsk_bytes bytes) {
    char *copy = bsk_arena_text(read->arena, bytes);
    return bsk_to_proto((bsk_bytes){copy, copy ? bytes.size : 0});
}

static bsk_err list_message(answer_read *read, const bsk_batch *batch, uint32_t index,
                            int64_t due_ms) {
    Busker__V1__ScheduledMessage *listed = bsk_arena_alloc(read->arena, sizeof *listed);
    if (!listed) return bsk_no_memory();
    bsk_append_options options = bsk_append_options_of(bsk_batch_meta(batch, index));
    options.key.size = BSK_MIN(options.key.size, SHOWN_KEY_BYTES);
    busker__v1__scheduled_message__init(listed);
    listed->due_ms = due_ms;
    listed->name = kept_bytes(read, options.schedule);
    listed->sender = kept_bytes(read, bsk_text(batch->sender));
    listed->id = kept_bytes(read, options.id);
    listed->key = kept_bytes(read, options.key);
    listed->size = bsk_batch_payload(batch, index).size;
    if (read->arena->exhausted) return bsk_no_memory();
    return bsk_buffer_append(&read->listed, read->mem, (bsk_bytes){&listed, sizeof(void *)});
}

static bsk_err list_row(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes row) {
    (void)key;
    answer_read *read = user;
    read->full = read->messages >= PAGE_MESSAGES || read->bytes >= PAGE_BYTES;
    if (read->full) return bsk_side_key_copy(&read->key, rest);
    bsk_batch *batch;
    bsk_err err = bsk_record_row_decode(read->mem, row, &(bsk_record_head){0}, &batch);
    if (err) return err;
    read->messages += batch->count;
    read->bytes += row.size;
    bool shown = read->every_sender || strcmp(batch->sender, read->only_sender) == 0;
    for (uint32_t i = 0; !err && shown && i < batch->count; i++)
        err = list_message(read, batch, i, (int64_t)bsk_pending_number(rest, 0));
    bsk_batch_unref(batch);
    return err;
}

static bsk_err read_scheduled(const bsk_read_env *env, void *data) {
    answer_read *read = data;
    bsk_arena arena;
    bsk_arena_init(&arena, env->mem);
    read->mem = env->mem;
    read->arena = &arena;
    bsk_side_key prefix, from = read->key;
    bsk_delayed_prefix(&prefix, env->log, read->generation);
    bsk_err err = bsk_scan_side_table(
        env->store, (bsk_side_scan){BSK_DELAYED_TABLE, bsk_side_bytes(&prefix),
                                    bsk_side_bytes(&from), list_row, read, &read->full});
    bsk_opened_mail answer = BUSKER__V1__OPENED__INIT;
    answer.scheduled = (void *)read->listed.data;
    answer.n_scheduled = read->listed.size / sizeof(void *);
    if (read->full) answer.next_scheduled = bsk_to_proto(bsk_side_bytes(&read->key));
    if (!err) err = keep_answer(read, &answer);
    bsk_buffer_free(&read->listed, env->mem);
    bsk_arena_free(&arena);
    read->arena = NULL;
    return err;
}

static bsk_err list_scheduled(bsk_stream *stream, bsk_pending_open *pending) {
    static const bsk_read_kind kind = {sizeof(answer_read), read_scheduled, on_answer,
                                       .drop = drop_answer};
    const bsk_open_mail *open = pending->open;
    if (check_exists(stream)) return BSK_ENOTFOUND;
    answer_read read = {pending, .generation = stream->side.state.generation,
                        .every_sender = open->any_sender};
    bsk_put(read.only_sender, bsk_from_proto(open->sender));
    bsk_bytes place = bsk_from_proto(open->query->name);
    bsk_delayed_key(&read.key, stream->address, read.generation,
                    (int64_t)bsk_pending_number(place, 0), bsk_pending_number(place, 1));
    bsk_read_start(stream, &pending->read, &kind, &read);
    return BSK_WAIT;
}

static bsk_err begin_cancellation(bsk_stream *stream, bsk_pending_open *pending) {
    const bsk_open_mail *open = pending->open;
    const Busker__V1__Query *query = open->query;
    bsk_bytes own = bsk_from_proto(open->sender);
    bsk_bytes sender = query->has_sender ? bsk_from_proto(query->sender) : own;
    bsk_err err = bsk_check_name("schedule's name", bsk_from_proto(query->name));
    if (!err && sender.size > BSK_SENDER_MAX)
        err = bsk_fail(BSK_EINVAL, "a sender's name is at most %d bytes", BSK_SENDER_MAX);
    if (!err && !open->any_sender && !bsk_bytes_equal(sender, own))
        err = bsk_fail(BSK_EDENIED, "cancelling another sender's message needs the right 'admin'");
    if (!err) err = check_exists(stream);
    if (err || stream->side.cancellation) return BSK_OR(err, BSK_WAIT);
    bsk_cancellation *asked = stream->side.cancellation =
        bsk_zalloc(stream->base.mem, sizeof *asked);
    if (!asked) return bsk_no_memory();
    bsk_put(asked->name, bsk_from_proto(query->name));
    bsk_put(asked->sender, sender);
    asked->or_any_sender = open->any_sender && !query->has_sender;
    pending->has_acted = true;
    return BSK_WAIT;
}

static bsk_err cancel(bsk_stream *stream, bsk_pending_open *pending) {
    if (!pending->has_acted) return begin_cancellation(stream, pending);
    bsk_side *side = &stream->side;
    bsk_error result = side->cancellation->result;
    /* Unless a plan has it, it can still be called off. */
    bool in_vain =
        !side->cancellation->done && !side->plan && (stream->removal || stream->refusal.code);
    if (in_vain && stream->removal)
        result = (bsk_error){BSK_ENOTFOUND, .text = "it is being removed"};
    else if (in_vain) result = stream->refusal;
    else if (!side->cancellation->done) return BSK_WAIT;
    bsk_free(stream->base.mem, side->cancellation);
    side->cancellation = NULL;
    return result.code ? bsk_fail(result.code, "%s", result.text) : BSK_OK;
}

/* Rules. */

static void change_rules(bsk_stream *stream, const Busker__V1__Query *query) {
    bsk_side_state *state = &stream->side.state;
    if (query->kind == BSK_QUERY(DROP_LATEST)) {
        bsk_stream_drop_latest(stream);
    } else if (query->kind == BSK_QUERY(SET_ID_WINDOW)) {
        state->id_window_ms = BSK_MAX(query->id_window_ms, 0);
        if (state->sweep_ms) state->sweep_ms = BSK_SWEEP_AT_ONCE;
    } else if (!state->latest_generation) {
        state->latest_generation = bsk_stream_random_id(stream);
        state->latest_end = stream->log.start;
    }
}

/* It waits until no write is under way whose plan or trim rests on the old rules. */
static bsk_err set_rules(bsk_stream *stream, bsk_pending_open *pending) {
    if (!pending->has_acted) {
        if (stream->side.plan || stream->trim.writing_to) return BSK_WAIT;
        change_rules(stream, pending->open->query);
        bsk_row_changed(stream, &stream->own_row);
        pending->has_acted = true;
        pending->writes_before = stream->writer.begun;
    }
    return stream->writer.stored > pending->writes_before ? BSK_OK : bsk_await_write(stream);
}

bsk_err bsk_stream_answer_query(bsk_stream *stream, bsk_pending_open *pending,
                                bsk_opened_mail *answer) {
    if (pending->page) {
        answer->latest = pending->page->latest;
        answer->scheduled = pending->page->scheduled;
        answer->n_scheduled = pending->page->n_scheduled;
        answer->next_scheduled = pending->page->next_scheduled;
        return BSK_OK;
    }
    switch (pending->open->query->kind) {
    case BSK_QUERY(GET): return get(stream, pending);
    case BSK_QUERY(CANCEL): return cancel(stream, pending);
    case BSK_QUERY(SCHEDULED): return list_scheduled(stream, pending);
    default: return set_rules(stream, pending);
    }
}
