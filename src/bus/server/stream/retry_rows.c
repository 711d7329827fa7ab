#include "bus/server/stream/retry_rows.h"

#include "busker/v1/store.pb-c.h"

typedef struct {
    const bsk_allocator *mem;
    bsk_retry_rows *rows;
    bsk_retry_place end, next;
    size_t most;
    bool stop;
} finding;

static void copy_row(bsk_stored_retry *to, const Busker__V1__RetryRow *row) {
    to->key_hash = row->key_hash;
    to->attempts = row->attempts;
    to->deaths = row->deaths;
    to->isolate = row->isolate;
    to->next_for_key = row->next_for_key;
    bsk_copy_line(to->error, sizeof to->error, bsk_from_proto(row->error));
}

/* Adds the row, unless it is past the end or there are enough. */
static bsk_err add_unless(finding *find, bool past_end, const bsk_stored_retry *row) {
    find->stop = past_end || bsk_retry_rows_count(find->rows) == find->most;
    if (find->stop) find->next = row->place;
    return find->stop ? BSK_OK : bsk_buffer_append(&find->rows->found, find->mem, BSK_KEY(*row));
}

static bsk_err find_by_time(void *user, bsk_bytes name, const void *row) {
    finding *find = user;
    bsk_stored_retry found = {.place = {(uint32_t)bsk_pending_number(name, 0),
                                        (int64_t)bsk_pending_number(name, 1),
                                        bsk_pending_number(name, 2)}};
    copy_row(&found, row);
    bool past_end = found.place.round == find->end.round ? found.place.due_ms >= find->end.due_ms
                                                         : found.place.round > find->end.round;
    return add_unless(find, past_end, &found);
}

bsk_err bsk_retry_rows_by_time(const bsk_read_env *env, bsk_retry_rows *rows, bsk_retry_place *next,
                               bsk_retry_place end, size_t most) {
    finding find = {env->mem, rows, end, {.round = UINT32_MAX}, most, false};
    bsk_pending_key within = bsk_pending_key_of(&rows->prefix, BSK_ROW_RETRY, 0, NULL);
    bsk_pending_key from = bsk_retry_key(&rows->prefix, *next);
    bsk_err err = bsk_pending_scan(env, &within, &from,
                                   (bsk_table_scan){.type = &busker__v1__retry_row__descriptor,
                                                    .read = find_by_time,
                                                    .user = &find,
                                                    .stop = &find.stop});
    *next = find.next;
    return err;
}

static bsk_err find_by_id(void *user, bsk_bytes name, const void *row) {
    finding *find = user;
    const Busker__V1__RetryIndexRow *index = row;
    bsk_stored_retry found = {.place = {index->round, index->due_ms, bsk_pending_number(name, 0)},
                              .key_hash = index->key_hash};
    return add_unless(find, found.place.id >= find->end.id, &found);
}

static bsk_err read_retry(void *user, bsk_bytes name, const void *row) {
    (void)name;
    copy_row(user, row);
    return BSK_OK;
}

bsk_err bsk_retry_rows_by_id(const bsk_read_env *env, bsk_retry_rows *rows, uint64_t *next,
                             uint64_t end, size_t most) {
    finding find = {env->mem, rows, {.id = end}, {.id = UINT64_MAX}, most, false};
    bsk_pending_key within = bsk_pending_key_of(&rows->prefix, BSK_ROW_RETRY_INDEX, 0, NULL);
    bsk_pending_key from = bsk_pending_key_of(&rows->prefix, BSK_ROW_RETRY_INDEX, 1, next);
    bsk_err err =
        bsk_pending_scan(env, &within, &from,
                         (bsk_table_scan){.type = &busker__v1__retry_index_row__descriptor,
                                          .read = find_by_id,
                                          .user = &find,
                                          .stop = &find.stop});
    for (size_t i = 0; !err && i < bsk_retry_rows_count(rows); i++) {
        bsk_stored_retry *found = bsk_retry_rows_at(rows, i);
        bsk_pending_key key = bsk_retry_key(&rows->prefix, found->place);
        err = bsk_pending_scan(env, &key, NULL,
                               (bsk_table_scan){.type = &busker__v1__retry_row__descriptor,
                                                .limit = 1,
                                                .read = read_retry,
                                                .user = found});
    }
    *next = find.next.id;
    return err;
}

/* Neighbouring rows mostly share a record, so the last one read is kept. */
typedef struct {
    bsk_bytes address;
    bool measured;
    bsk_stored_stream stored;
    bsk_read_record record;
} log_in_use;

/* Gives false in *held if the log no longer has that offset. */
static bsk_err move_to(const bsk_read_env *env, log_in_use *log, uint64_t offset, bool *held) {
    bsk_err err = log->measured
                      ? BSK_OK
                      : bsk_stored_stream_read(env->store, env->mem, log->address, &log->stored);
    log->measured = true;
    *held = !err && offset >= log->stored.extent.start && offset < log->stored.extent.end;
    const bsk_batch *last = log->record.batch;
    if (!*held || (last && offset - log->record.first < last->count)) return err;
    bsk_batch_unref(log->record.batch);
    return bsk_record_read(env->store, env->mem, log->address, offset, &log->record);
}

static bsk_err read_message(const bsk_read_env *env, const bsk_retry_rows *rows, log_in_use *log,
                            bsk_stored_retry *row) {
    uint64_t id = row->place.id, offset = id & BSK_REDRIVEN ? bsk_dead_offset(id) : id;
    bool held;
    bsk_err err = move_to(env, log, offset, &held);
    if (id & BSK_REDRIVEN)
        held &= log->stored.identity == rows->dead_identity &&
                id == bsk_redriven_id(rows->redrive_round, offset);
    row->offset = offset;
    row->damaged = err == BSK_EDAMAGED;
    if (row->damaged) {
        bsk_copy_line(row->error, sizeof row->error, bsk_text(bsk_detail()));
        bsk_batch_unref(log->record.batch);
        log->record.batch = NULL;
        return BSK_OK;
    }
    if (err || !held) return err;
    uint32_t index = (uint32_t)(offset - log->record.first);
    row->time_ns = log->record.time_ns;
    if (id & BSK_REDRIVEN) {
        bsk_message_place letter = {rows->dead_identity, offset}, original;
        err = bsk_dead_letter_restore(env->mem, log->record.batch, index, letter, &row->message,
                                      &original);
        row->identity = original.identity;
        row->offset = original.offset;
        return err;
    }
    row->producer = log->record.producer;
    return bsk_slice_copy((bsk_slice){log->record.batch, index, 1}, &row->message);
}

bsk_err bsk_retry_rows_read_messages(const bsk_read_env *env, bsk_retry_rows *rows,
                                     size_t most_bytes, size_t *count) {
    log_in_use own = {.address = env->log}, dead = {.address = bsk_text(rows->dead_address)};
    bsk_err err = BSK_OK;
    size_t bytes = 0;
    for (*count = 0; !err && *count < bsk_retry_rows_count(rows) && bytes < most_bytes; ++*count) {
        bsk_stored_retry *row = bsk_retry_rows_at(rows, *count);
        err = read_message(env, rows, row->place.id & BSK_REDRIVEN ? &dead : &own, row);
        if (!err && row->message) bytes += bsk_slice_weight(bsk_whole(row->message));
    }
    bsk_batch_unref(own.record.batch);
    bsk_batch_unref(dead.record.batch);
    return err;
}

void bsk_retry_rows_free(bsk_retry_rows *rows, const bsk_allocator *mem) {
    for (size_t i = 0; i < bsk_retry_rows_count(rows); i++)
        bsk_batch_unref(bsk_retry_rows_at(rows, i)->message);
    bsk_buffer_free(&rows->found, mem);
}

static bsk_err read_blocked(void *user, bsk_bytes name, const void *stored) {
    bsk_blocked_row *row = user;
    const Busker__V1__BlockedRow *list = stored;
    if (!list->n_ids || list->n_ids > BSK_IDS_PER_ROW) return BSK_EBADMSG;
    row->serial = bsk_pending_number(name, 0);
    row->count = list->n_ids;
    memcpy(row->ids, list->ids, list->n_ids * sizeof *list->ids);
    return BSK_OK;
}

bsk_err bsk_blocked_row_read(const bsk_read_env *env, const bsk_pending_key *prefix,
                             bsk_blocked_row *row) {
    bsk_pending_key within = bsk_pending_key_of(prefix, BSK_ROW_BLOCKED, 1, &row->key_hash);
    row->count = 0;
    return bsk_pending_scan(env, &within, NULL,
                            (bsk_table_scan){.type = &busker__v1__blocked_row__descriptor,
                                             .limit = 1,
                                             .read = read_blocked,
                                             .user = row});
}

typedef struct {
    bsk_range ids;
    uint64_t count;
} counting;

static void count_id(counting *sum, uint64_t id) {
    sum->count += id >= sum->ids.first && id < sum->ids.end;
}

static bsk_err count_retry(void *user, bsk_bytes name, const void *row) {
    (void)row;
    count_id(user, bsk_pending_number(name, 0));
    return BSK_OK;
}

static bsk_err count_blocked(void *user, bsk_bytes name, const void *row) {
    (void)name;
    const Busker__V1__BlockedRow *list = row;
    for (size_t i = 0; i < list->n_ids; i++) count_id(user, list->ids[i]);
    return BSK_OK;
}

bsk_err bsk_count_waiting(const bsk_read_env *env, const bsk_pending_key *prefix, bsk_range ids,
                          uint64_t *count) {
    counting sum = {.ids = ids};
    bsk_pending_key retries = bsk_pending_key_of(prefix, BSK_ROW_RETRY_INDEX, 0, NULL);
    bsk_pending_key blocked = bsk_pending_key_of(prefix, BSK_ROW_BLOCKED, 0, NULL);
    bsk_err err = bsk_pending_scan(
        env, &retries, NULL,
        (bsk_table_scan){
            .type = &busker__v1__retry_index_row__descriptor, .read = count_retry, .user = &sum});
    if (!err)
        err = bsk_pending_scan(env, &blocked, NULL,
                               (bsk_table_scan){.type = &busker__v1__blocked_row__descriptor,
                                                .read = count_blocked,
                                                .user = &sum});
    *count = sum.count;
    return err;
}
