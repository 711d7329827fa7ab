#include "bus/server/stream/appends.h"

#include "base/wire.h"
#include "bus/server/stream/cursor.h"
#include <xxhash.h>

enum {
    LARGEST_WRITE = 8 << 20,
    CHECKPOINT_EVERY_RECORDS = 1024,
    CHECKPOINT_EVERY_BYTES = 16 << 20
};
enum { CHECKPOINT_WHEN_IDLE_BYTES = 1 << 20 };

typedef struct {
    bsk_item item;
    bsk_producer_state *producer_state;
    bsk_named_producer *named;
    bsk_buf *position;
    bsk_slice slice;
    uint64_t first;
    bool uses_reserve;
    bsk_record record; /* once it is being written */
} append;

static void free_append(bsk_stream *stream, append *done) {
    if (--done->producer_state->unwritten == 0) {
        stream->orphaned -= done->producer_state->orphaned;
        done->producer_state->orphaned = 0;
    }
    if (done->named) done->named->unwritten--;
    bsk_batch_unref(done->slice.batch);
    bsk_buf_unref(done->position);
    bsk_free(stream->base.mem, done);
}

static bsk_producer_state *get_producer_state(bsk_stream *stream, uint64_t id) {
    bsk_producer_state *producer_state =
        BSK_TABLE_FIND(&stream->producers, BSK_KEY(id), bsk_producer_state);
    if (producer_state || !(producer_state = bsk_zalloc(stream->base.mem, sizeof *producer_state)))
        return producer_state;
    producer_state->id = id;
    bsk_table_add(&stream->producers, stream->base.mem, &producer_state->entry,
                  BSK_KEY(producer_state->id));
    return producer_state;
}

static void note_stored(bsk_stream *stream, bsk_producer_state *producer_state, uint64_t next,
                        uint64_t end_offset) {
    producer_state->stored_next = next;
    producer_state->accepted_next = BSK_MAX(producer_state->accepted_next, next);
    producer_state->end_offset = end_offset;
    bsk_list_remove(&stream->producers.entries, &producer_state->entry.order);
    bsk_list_append(&stream->producers.entries, &producer_state->entry.order);
}

uint64_t bsk_sender_hash(bsk_bytes sender) {
    return sender.size ? XXH3_64bits(sender.data, sender.size) : 0;
}

bsk_err bsk_producer_state_load(bsk_stream *stream, uint64_t id, uint64_t next, uint64_t end_offset,
                                uint64_t sender) {
    bsk_producer_state *producer_state = get_producer_state(stream, id);
    if (!producer_state) return bsk_no_memory();
    producer_state->sender = sender;
    note_stored(stream, producer_state, next, end_offset);
    return BSK_OK;
}

static void forget(bsk_stream *stream, bsk_producer_state *producer_state) {
    stream->forgotten_below = BSK_MAX(stream->forgotten_below, producer_state->end_offset);
    bsk_table_remove(&stream->producers, stream->base.mem, &producer_state->entry);
    bsk_free(stream->base.mem, producer_state);
}

static void forget_the_oldest(bsk_stream *stream) {
    size_t limit = stream->connected_producers + stream->base.config.remembered_producers;
    BSK_FOR_EACH (bsk_producer_state, producer_state, &stream->producers.entries, entry.order) {
        if (stream->producers.count <= limit) return;
        if (!producer_state->session && !producer_state->unwritten) forget(stream, producer_state);
    }
}

void bsk_producer_states_put(bsk_stream *stream, bsk_row *row, bsk_change *change) {
    (void)row;
    size_t most = stream->producers.count, count = 0;
    uint64_t *columns = (void *)bsk_change_alloc(change, 4 * most * sizeof *columns);
    if (!columns) return;
    Busker__V1__ProducersRow list = BUSKER__V1__PRODUCERS_ROW__INIT;
    list.offset = stream->log.end;
    list.forgotten_below = stream->forgotten_below;
    list.ids = columns;
    list.next_numbers = columns + most;
    list.end_offsets = columns + 2 * most;
    list.senders = columns + 3 * most;
    bool named = false;
    BSK_FOR_EACH (bsk_producer_state, producer_state, &stream->producers.entries, entry.order) {
        if (!producer_state->end_offset) continue;
        named |= producer_state->sender != 0;
        list.senders[count] = producer_state->sender;
        list.ids[count] = producer_state->id;
        list.next_numbers[count] = producer_state->stored_next;
        list.end_offsets[count++] = producer_state->end_offset;
    }
    list.n_ids = list.n_next_numbers = list.n_end_offsets = count;
    list.n_senders = named ? count : 0;
    bsk_change_put(change, "producers", stream->address, &list.base);
    stream->records_since_checkpoint = stream->bytes_since_checkpoint = 0;
}

static void put_name(bsk_stream *stream, bsk_row *row, bsk_change *change) {
    const bsk_named_producer *named = BSK_CONTAINER(row, bsk_named_producer, row);
    Busker__V1__NameRow stored = BUSKER__V1__NAME_ROW__INIT;
    stored.holder = named->holder;
    stored.position =
        bsk_to_proto(bsk_buf_bytes(BSK_OR(named->unstored_position, named->position)));
    bsk_row_key key = bsk_row_key_of(stream->address, named->entry.key);
    bsk_change_put(change, "names", (bsk_bytes){key.bytes, key.size}, &stored.base);
}

static void name_stored(bsk_stream *stream, bsk_row *row) {
    (void)stream;
    bsk_named_producer *named = BSK_CONTAINER(row, bsk_named_producer, row);
    if (!named->unstored_position) return;
    bsk_buf_unref(named->position);
    named->position = named->unstored_position;
    named->unstored_position = NULL;
}

bsk_err bsk_name_load(bsk_stream *stream, bsk_bytes name, const Busker__V1__NameRow *row,
                      bsk_named_producer **out) {
    const bsk_allocator *mem = stream->base.mem;
    bsk_named_producer *named = *out = bsk_zalloc(mem, sizeof *named + name.size);
    if (!named) return bsk_no_memory();
    named->row = (bsk_row){.put = put_name, .stored = name_stored};
    named->holder = row->holder;
    bsk_put(named->name, name);
    bsk_table_add(&stream->names, mem, &named->entry, (bsk_bytes){named->name, name.size});
    return row->position.len ? bsk_buf_new(mem, bsk_from_proto(row->position), &named->position)
                             : BSK_OK;
}

bsk_err bsk_appender_open(bsk_stream *stream, bsk_appender *appender, const bsk_open_mail *open) {
    appender->producer_state = get_producer_state(stream, open->producer_id);
    if (!appender->producer_state) return bsk_no_memory();
    appender->producer_state->session = appender;
    appender->producer_state->sender = bsk_sender_hash(bsk_from_proto(open->sender));
    appender->named =
        BSK_TABLE_FIND(&stream->names, bsk_from_proto(open->name), bsk_named_producer);
    appender->resuming = open->resending;
    appender->uses_reserve = open->uses_reserve;
    stream->connected_producers++;
    return BSK_OK;
}

void bsk_appender_close(bsk_stream *stream, bsk_appender *appender) {
    bsk_producer_state *producer_state = appender->producer_state;
    producer_state->session = NULL;
    stream->connected_producers--;
    if (producer_state->unwritten)
        stream->orphaned += producer_state->orphaned = appender->base.unsettled;
    if (!producer_state->end_offset && !producer_state->unwritten) forget(stream, producer_state);
    forget_the_oldest(stream);
    /* The stream may be unloaded next. A checkpoint now leaves the next load little to replay. */
    if (!stream->connected_producers &&
        stream->bytes_since_checkpoint >= CHECKPOINT_WHEN_IDLE_BYTES && stream->writer.epoch)
        bsk_row_changed(stream, &stream->producers_row);
}

static void complete(bsk_stream *stream, bsk_appender *to, uint64_t first, bsk_slice slice,
                     bool acked) {
    if (!to || slice.count == 0) return;
    if (!acked)
        bsk_publishers_send_progress(&stream->base); /* the acks of earlier messages go first */
    bsk_publish_result result = {.kind = to->refused_as, .data = bsk_text(to->refusal)};
    bsk_publisher_complete(&stream->base, &to->base, first, slice, acked ? BSK_PLAIN_ACK : result);
}

/* Until the lease is taken, the last owner may still store the first copy of a resent message, so
 * its outcome is unknown. */
static void refuse_from_now(const bsk_stream *stream, bsk_appender *appender, const char *reason) {
    if (!appender || *appender->refusal) return;
    appender->refused_as = appender->resuming && !stream->writer.epoch ? BSK_UNKNOWN : BSK_FAILED;
    bsk_copy_line(appender->refusal, sizeof appender->refusal,
                  bsk_text(*reason ? reason : "refused"));
}

void bsk_appender_publish(bsk_stream *stream, bsk_appender *from, const bsk_publish_mail *mail) {
    bsk_producer_state *producer_state = from->producer_state;
    uint64_t known =
        producer_state->stored_next > mail->first ? producer_state->stored_next - mail->first : 0;
    known = BSK_MIN(known, mail->slice.count);
    complete(stream, from, mail->first, bsk_subslice(mail->slice, 0, known), true);
    bsk_slice fresh = bsk_subslice(mail->slice, known, mail->slice.count - known);
    if (fresh.count == 0) return;
    const char *invalid = bsk_publish_invalid_reason(&stream->base, &from->base, mail);
    if (mail->call) invalid = "only a queue takes calls";
    if (mail->first + known < producer_state->accepted_next)
        invalid = "the producer's numbers went back";
    if (invalid) refuse_from_now(stream, from, invalid);
    if (*from->refusal) {
        complete(stream, from, mail->first + known, fresh, false);
        return;
    }
    if (stream->base.draining) return; /* it will be sent again to the next broker */
    append *added = bsk_channel_alloc(&stream->base, sizeof *added);
    if (!added) return;
    *added = (append){.producer_state = producer_state,
                      .named = from->named,
                      .slice = fresh,
                      .first = mail->first + known};
    added->uses_reserve = from->uses_reserve;
    if (from->named) added->position = bsk_buf_ref(mail->position);
    bsk_batch_ref(fresh.batch);
    producer_state->accepted_next = added->first + fresh.count;
    producer_state->unwritten++;
    if (added->named) added->named->unwritten++;
    bsk_list_append(&stream->queued, &added->item);
}

void bsk_appends_add(bsk_stream *stream, bsk_change *change, int64_t time_ns) {
    /* Ordinary messages must not get into the reserve in a dead letter's write. */
    change->write.uses_reserve = BSK_OWNER(stream->queued.first, append, item)->uses_reserve;
    uint64_t offset = stream->log.end;
    size_t size = 0;
    BSK_FOR_EACH (append, each, &stream->queued, item) {
        if (size >= LARGEST_WRITE || each->uses_reserve != change->write.uses_reserve) break;
        bsk_list_remove(&stream->queued, &each->item);
        bsk_list_append(&stream->writing, &each->item);
        each->record = (bsk_record){
            offset, each->slice.count, time_ns,
            bsk_record_encode(change, each->slice, each->producer_state->id, each->first)};
        bsk_change_add(
            change,
            (bsk_op){.kind = BSK_OP_APPEND, .name = change->write.lease, .record = each->record});
        offset += each->slice.count;
        size += each->record.data.size;
        if (!each->position) continue;
        bsk_buf_unref(each->named->unstored_position);
        each->named->unstored_position = bsk_buf_ref(each->position);
        bsk_row_changed(stream, &each->named->row);
    }
}

void bsk_appends_stored(bsk_stream *stream) {
    BSK_FOR_EACH (append, each, &stream->writing, item) {
        stream->log.end += each->slice.count;
        stream->log.last_time_ns = each->record.time_ns;
        bsk_channel_count_published(&stream->base, stream->base.address, each->slice);
        stream->records_since_checkpoint++;
        stream->bytes_since_checkpoint += each->record.data.size;
        note_stored(stream, each->producer_state, each->first + each->slice.count, stream->log.end);
        complete(stream, each->producer_state->session, each->first, each->slice, true);
        bsk_cursors_offer(stream, each->slice, each->record.first, each->record.time_ns,
                          each->producer_state->id);
        free_append(stream, each);
    }
    stream->writing = (bsk_list){0};
    if (stream->records_since_checkpoint >= CHECKPOINT_EVERY_RECORDS ||
        stream->bytes_since_checkpoint >= CHECKPOINT_EVERY_BYTES)
        bsk_row_changed(stream, &stream->producers_row);
}

static void refuse_all(bsk_stream *stream, bsk_list *appends, const char *reason,
                       bool spares_dead_letters) {
    BSK_FOR_EACH (append, each, appends, item) {
        if (spares_dead_letters && each->uses_reserve) continue;
        bsk_list_remove(appends, &each->item);
        each->producer_state->accepted_next = each->producer_state->stored_next;
        if (each->named) {
            bsk_buf_unref(each->named->unstored_position);
            each->named->unstored_position = NULL;
        }
        refuse_from_now(stream, each->producer_state->session, reason);
        complete(stream, each->producer_state->session, each->first, each->slice, false);
        free_append(stream, each);
    }
}

void bsk_appends_refused(bsk_stream *stream, const bsk_write *write) {
    bool reserve_untried = stream->writing.first && !write->uses_reserve;
    refuse_all(stream, &stream->writing, write->reason, false);
    refuse_all(stream, &stream->queued, write->reason, reserve_untried);
    forget_the_oldest(stream);
}

void bsk_appends_free(bsk_stream *stream) {
    BSK_FOR_EACH (append, each, &stream->writing, item) free_append(stream, each);
    BSK_FOR_EACH (append, each, &stream->queued, item) free_append(stream, each);
    BSK_FOR_EACH (bsk_producer_state, producer_state, &stream->producers.entries, entry.order)
        forget(stream, producer_state);
    BSK_FOR_EACH (bsk_named_producer, named, &stream->names.entries, entry.order) {
        bsk_table_remove(&stream->names, stream->base.mem, &named->entry);
        bsk_buf_unref(named->position);
        bsk_buf_unref(named->unstored_position);
        bsk_free(stream->base.mem, named);
    }
}
