#include "bus/server/stream/producers.h"

#include "bus/server/stream/pending_table.h"
#include <xxhash.h>

uint64_t bsk_sender_hash(bsk_bytes sender) {
    return sender.size ? XXH3_64bits(sender.data, sender.size) : 0;
}

bsk_producer_state *bsk_producer_state_of(bsk_stream *stream, uint64_t id) {
    bsk_producer_state *producer =
        BSK_TABLE_FIND(&stream->producers, BSK_KEY(id), bsk_producer_state);
    if (producer || !(producer = bsk_zalloc(stream->base.mem, sizeof *producer))) return producer;
    producer->id = id;
    bsk_table_add(&stream->producers, stream->base.mem, &producer->entry, BSK_KEY(producer->id));
    return producer;
}

bsk_err bsk_producer_note(bsk_stream *stream, bsk_producer_state *producer, bsk_result result,
                          uint64_t settled_end, uint64_t end_offset) {
    producer->stored_next = BSK_MAX(producer->stored_next, result.first + result.count);
    producer->accepted_next = BSK_MAX(producer->accepted_next, producer->stored_next);
    producer->end_offset = BSK_MAX(producer->end_offset, end_offset);
    producer->settled_end = BSK_MAX(producer->settled_end, settled_end);
    bsk_list_remove(&stream->producers.entries, &producer->entry.order);
    bsk_list_append(&stream->producers.entries, &producer->entry.order);
    return settled_end ? bsk_results_add(&producer->results, stream->base.mem, result) : BSK_OK;
}

void bsk_producer_forget(bsk_stream *stream, bsk_producer_state *producer) {
    stream->forgotten_below = BSK_MAX(stream->forgotten_below, producer->end_offset);
    bsk_table_remove(&stream->producers, stream->base.mem, &producer->entry);
    bsk_results_free(&producer->results, stream->base.mem);
    bsk_free(stream->base.mem, producer);
}

void bsk_producers_forget_oldest(bsk_stream *stream) {
    size_t limit = stream->connected_producers + stream->base.config.remembered_producers;
    BSK_FOR_EACH (bsk_producer_state, producer, &stream->producers.entries, entry.order) {
        if (stream->producers.count <= limit) return;
        if (!producer->session && !producer->unwritten) bsk_producer_forget(stream, producer);
    }
}

/* Storing. */

void bsk_results_row_put(bsk_stream *stream, bsk_bytes runs, uint64_t end_offset) {
    Busker__V1__ResultsRow row = BUSKER__V1__RESULTS_ROW__INIT;
    row.end_offset = end_offset;
    row.runs = (void *)runs.data;
    row.n_runs = runs.size / sizeof *row.runs;
    bsk_pending_key key = bsk_pending_prefix(stream->address, stream->results_rows.end);
    bsk_change_put(stream->writer.change, BSK_RESULTS_TABLE, bsk_pending_bytes(&key), &row.base);
}

void bsk_results_rows_erase(bsk_stream *stream, bsk_change *change) {
    for (uint64_t serial = stream->results_rows.first; serial < stream->results_rows.end;
         serial++) {
        bsk_pending_key key = bsk_pending_prefix(stream->address, serial);
        bsk_change_erase(change, BSK_RESULTS_TABLE, bsk_pending_bytes(&key));
    }
    stream->results_rows_erased = stream->results_rows.end;
}

static void list_producer(Busker__V1__ProducersRow *list, const bsk_producer_state *producer) {
    size_t at = list->n_ids++;
    list->ids[at] = producer->id;
    list->next_numbers[at] = producer->stored_next;
    list->end_offsets[at] = producer->end_offset;
    list->senders[at] = producer->sender;
    list->result_counts[at] = bsk_results_count(&producer->results);
    bsk_put(list->results + list->n_results, bsk_buffer_bytes(&producer->results.storage));
    list->n_results += bsk_results_count(&producer->results) * BSK_RESULT_NUMBERS;
}

void bsk_producers_put(bsk_stream *stream, bsk_row *row, bsk_change *change) {
    (void)row;
    size_t most = stream->producers.count, result_bytes = 0;
    bool named = false;
    BSK_FOR_EACH (bsk_producer_state, producer, &stream->producers.entries, entry.order) {
        result_bytes += producer->results.storage.size;
        named |= producer->end_offset && producer->sender;
    }
    uint64_t *columns = (void *)bsk_change_alloc(change, 5 * most * sizeof *columns + result_bytes);
    if (!columns) return;
    Busker__V1__ProducersRow list = BUSKER__V1__PRODUCERS_ROW__INIT;
    list.offset = stream->log.end;
    list.forgotten_below = stream->forgotten_below;
    list.ids = columns;
    list.next_numbers = columns + most;
    list.end_offsets = columns + 2 * most;
    list.senders = columns + 3 * most;
    list.result_counts = columns + 4 * most;
    list.results = columns + 5 * most;
    BSK_FOR_EACH (bsk_producer_state, producer, &stream->producers.entries, entry.order)
        if (producer->end_offset) list_producer(&list, producer);
    list.n_next_numbers = list.n_end_offsets = list.n_ids;
    list.n_senders = named ? list.n_ids : 0;
    list.n_result_counts = list.n_results ? list.n_ids : 0;
    bsk_change_put(change, "producers", stream->address, &list.base);
    bsk_results_rows_erase(stream, change);
    stream->records_since_checkpoint = stream->bytes_since_checkpoint = 0;
}

void bsk_producers_stored(bsk_stream *stream, bsk_row *row) {
    (void)row;
    stream->results_rows.first = stream->results_rows_erased;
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

/* Loading. */

static bsk_err load_result(bsk_stream *stream, bsk_stored_result stored, uint64_t end_offset) {
    bsk_producer_state *producer = bsk_producer_state_of(stream, stored.producer);
    if (!producer) return bsk_no_memory();
    producer->sender = stored.sender;
    return bsk_producer_note(stream, producer, stored.result, stored.settled_end, end_offset);
}

static bsk_err read_list(void *user, bsk_bytes name, const void *row) {
    (void)name;
    bsk_stream *stream = user;
    const Busker__V1__ProducersRow *list = row;
    if (list->n_next_numbers != list->n_ids || list->n_end_offsets != list->n_ids)
        return BSK_EBADMSG;
    stream->loaded_checkpoint = list->offset;
    stream->forgotten_below = list->forgotten_below;
    bsk_err err = BSK_OK;
    for (size_t i = 0, at = 0; !err && i < list->n_ids; i++) {
        bsk_stored_result each = {list->ids[i], i < list->n_senders ? list->senders[i] : 0,
                                  .result.first = list->next_numbers[i]};
        err = load_result(stream, each, list->end_offsets[i]);
        each.settled_end = 1;
        uint64_t count = i < list->n_result_counts ? list->result_counts[i] : 0;
        if (count > (list->n_results - at) / BSK_RESULT_NUMBERS) return BSK_EBADMSG;
        for (; !err && count--; at += BSK_RESULT_NUMBERS) {
            memcpy(&each.result, list->results + at, sizeof each.result);
            err = load_result(stream, each, 0);
        }
    }
    return err;
}

static bsk_err read_results(void *user, bsk_bytes name, const void *stored) {
    bsk_stream *stream = user;
    const Busker__V1__ResultsRow *row = stored;
    bsk_range *serials = &stream->results_rows;
    uint64_t serial = bsk_pending_number(name, 0);
    if (serials->first == serials->end) *serials = (bsk_range){serial, serial};
    if (serial != serials->end++ || row->n_runs % BSK_STORED_RESULT_NUMBERS) return BSK_EBADMSG;
    bsk_err err = BSK_OK;
    for (size_t at = 0; !err && at < row->n_runs; at += BSK_STORED_RESULT_NUMBERS) {
        bsk_stored_result each;
        memcpy(&each, row->runs + at, sizeof each);
        err = load_result(stream, each, row->end_offset);
        stream->records_since_checkpoint++;
    }
    return err;
}

typedef struct {
    bsk_stream *stream;
    bsk_err err;
} replay;

static bool replay_record(void *user, const bsk_record *record) {
    replay *load = user;
    bsk_record_head head;
    load->stream->records_since_checkpoint++;
    load->stream->bytes_since_checkpoint += record->data.size;
    if (!bsk_record_head_of(record->data, &head)) {
        load->err =
            bsk_fail(BSK_EDAMAGED, "the record at offset %ju is damaged", (uintmax_t)record->first);
    } else if (!head.was_delayed) {
        bsk_stored_result stored = {head.producer,
                                    bsk_sender_hash(bsk_batch_sender_in(head.encoded_batch)),
                                    head.settled_end,
                                    {head.first, record->count, BSK_RESULT(STORED), record->first}};
        load->err = load_result(load->stream, stored, record->first + record->count);
    }
    return !load->err;
}

bsk_table_scan bsk_producers_list_scan(bsk_stream *stream) {
    return (bsk_table_scan){"producers", &busker__v1__producers_row__descriptor, .exact = true,
                            .read = read_list, .user = stream};
}

bsk_table_scan bsk_producers_results_scan(bsk_stream *stream) {
    return (bsk_table_scan){BSK_RESULTS_TABLE, &busker__v1__results_row__descriptor,
                            .read = read_results, .user = stream};
}

bool bsk_producers_need_replay(const bsk_stream *stream) {
    return !stream->follows && stream->loaded_checkpoint < stream->log.end;
}

bsk_err bsk_producers_replay(bsk_stream *stream, bsk_store *store) {
    replay load = {.stream = stream};
    bsk_err err =
        store->read(store, stream->address, stream->loaded_checkpoint, replay_record, &load);
    return BSK_OR(err, load.err);
}

void bsk_producers_loaded(bsk_stream *stream) {
    BSK_FOR_EACH (bsk_producer_state, producer, &stream->producers.entries, entry.order) {
        bsk_results_sort(&producer->results);
        if (producer->settled_end)
            bsk_results_drop_below(&producer->results, producer->settled_end - 1);
    }
}

void bsk_producers_free(bsk_stream *stream) {
    BSK_FOR_EACH (bsk_producer_state, producer, &stream->producers.entries, entry.order)
        bsk_producer_forget(stream, producer);
    BSK_FOR_EACH (bsk_named_producer, named, &stream->names.entries, entry.order) {
        bsk_table_remove(&stream->names, stream->base.mem, &named->entry);
        bsk_buf_unref(named->position);
        bsk_buf_unref(named->unstored_position);
        bsk_free(stream->base.mem, named);
    }
}
