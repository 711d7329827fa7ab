/* Two sets that must be equal are compared by the sums of their members' hashes, so that neither is
 * held in memory. */
#include "bus/server/stream/verify_side.h"

#include "bus/server/stream/pending_table.h"
#include "bus/server/stream/row_cache.h"
#include <inttypes.h>
#include <xxhash.h>

#define flaw(...) bsk_fail(BSK_EBADMSG, __VA_ARGS__)

typedef struct {
    const bsk_read_env *env;
    const bsk_side_state *state;
    bsk_log_extent log;
    uint64_t messages;
    uint64_t balance; /* the hashes of one set, less those of the other */
} checker;

static bsk_err scan_rows(checker *self, const char *table, uint64_t generation,
                         bsk_err (*visit)(void *user, bsk_bytes key, bsk_bytes rest,
                                          bsk_bytes value)) {
    const bsk_read_env *env = self->env;
    bsk_side_key prefix;
    bsk_side_prefix(&prefix, env->log, generation);
    bsk_err err = env->store->extent(env->store, env->log, &self->log);
    if (err || !generation) return err;
    return bsk_scan_side_table(env->store, (bsk_side_scan){table, bsk_side_bytes(&prefix),
                                                           .visit = visit, self, &(bool){false}});
}

static uint64_t hash(bsk_bytes bytes, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

static bsk_err decode(const checker *self, bsk_bytes value, bsk_record_head *head,
                      bsk_batch **out) {
    bsk_err err = bsk_record_row_decode(self->env->mem, value, head, out);
    return err == BSK_EDAMAGED ? flaw("a stored message is malformed") : err;
}

/* Ids. */

typedef struct {
    checker check; /* first, since scan_rows gives its visitor that */
    bsk_buffer runs;
    const bsk_id_run *run;
    uint64_t count; /* of its ids so far */
    uint8_t page[BSK_ID_BLOCKS_PER_PAGE * BSK_ID_FILTER_BYTES];
} id_checker;

static bsk_err check_id_row(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes value) {
    (void)key;
    const id_checker *self = user;
    const char *letter = rest.data;
    if (rest.size != 1 + 2 * sizeof(uint64_t)) return flaw("a key is malformed");
    bsk_bytes numbers = {letter + 1, rest.size - 1};
    uint64_t number = bsk_pending_number(numbers, 0), index = bsk_pending_number(numbers, 1);
    if (*letter == BSK_ROW_ID_RUNS && !number && !index) return BSK_OK;
    const bsk_id_run *run = bsk_id_run_find(&self->runs, number);
    if (!run) return flaw("a row belongs to no run");
    uint64_t first = bsk_id_block_at(run, run->from), end = bsk_id_block_at(run, run->until);
    if (*letter == BSK_ROW_ID_BLOCK && first <= index && index < end) return BSK_OK;
    if (*letter != BSK_ROW_ID_FILTERS || index < first / BSK_ID_BLOCKS_PER_PAGE ||
        index >= bsk_id_pages(end))
        return flaw("a row lies outside its run");
    return value.size == bsk_id_page_bytes(run, index) ? BSK_OK : flaw("a filter is malformed");
}

static bsk_err copy_page(void *user, bsk_id_row row, bsk_bytes value) {
    (void)row;
    id_checker *self = user;
    bsk_put(self->page, (bsk_bytes){value.data, BSK_MIN(value.size, sizeof self->page)});
    return BSK_OK;
}

static bsk_err check_id(void *user, bsk_id_row block, const bsk_stored_id *id) {
    id_checker *self = user;
    self->count++;
    if (block.index != bsk_id_block_at(self->run, bsk_id_position(id->hash)))
        return flaw("an id is in the wrong block");
    if (!bsk_id_page_may_hold(self->page, block.index, id->hash))
        return flaw("an id is missing from its filter");
    if (id->end <= self->check.log.end) return BSK_OK;
    return flaw("an id has offset %" PRIu64 ", but the log ends at %" PRIu64, id->end - 1,
                self->check.log.end);
}

static bsk_err check_id_page(id_checker *self, const bsk_id_table *table, uint64_t page) {
    const bsk_id_run *run = self->run;
    bsk_buffer rows = {0};
    bsk_id_row row = {run->number, page};
    memset(self->page, 0, sizeof self->page);
    bsk_err err = bsk_buffer_append(&rows, table->mem, BSK_KEY(row));
    if (!err) err = bsk_id_rows_get(table, BSK_ROW_ID_FILTERS, &rows, copy_page, self);
    rows.size = 0;
    row.index = page * BSK_ID_BLOCKS_PER_PAGE;
    for (int left = BSK_ID_BLOCKS_PER_PAGE; !err && left > 0; left--, row.index++)
        err = bsk_buffer_append(&rows, table->mem, BSK_KEY(row));
    if (!err) err = bsk_id_blocks_get(table, &rows, check_id, self);
    bsk_buffer_free(&rows, table->mem);
    return err;
}

static bsk_err check_id_run(id_checker *self, const bsk_id_table *table, const bsk_id_run *run) {
    self->run = run;
    self->count = 0;
    bsk_err err = BSK_OK;
    for (uint64_t page = 0; !err && page < bsk_id_pages(run->blocks); page++)
        err = check_id_page(self, table, page);
    /* A run that is being merged has given up some of the ids that it counts. */
    if (err || run->into || self->count == run->count) return err;
    return flaw("a run has %" PRIu64 " ids, but counts %" PRIu64, self->count, run->count);
}

static bsk_err read_only(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes value) {
    (void)user, (void)key, (void)rest, (void)value;
    return BSK_OK;
}

bsk_err bsk_verify_ids(const bsk_read_env *env, const bsk_side_state *state) {
    if (!state->generation) return BSK_OK;
    id_checker self = {.check = {env, .state = state}};
    bsk_id_table table = {env->store, env->mem, env->log, state->generation};
    /* Once every row has proved readable, any damage that follows is in what a row says. */
    bsk_err err = scan_rows(&self.check, BSK_IDS_TABLE, state->generation, read_only);
    if (err) return err;
    err = bsk_id_runs_get(&table, &self.runs);
    if (!err) err = scan_rows(&self.check, BSK_IDS_TABLE, state->generation, check_id_row);
    BSK_EACH_ID_RUN (run, &self.runs)
        if (!err) err = check_id_run(&self, &table, run);
    bsk_buffer_free(&self.runs, env->mem);
    if (err != BSK_EDAMAGED) return err;
    bsk_error damage = bsk_error_of(err);
    return flaw("%s", damage.text);
}

/* Delayed messages. */

static uint64_t hash_schedule(bsk_bytes key, uint64_t due_ms, uint64_t serial) {
    return hash(key, hash(BSK_KEY(due_ms), serial));
}

static bsk_err check_waiting(checker *self, const bsk_batch *batch, bsk_bytes numbers) {
    uint64_t due_ms = bsk_pending_number(numbers, 0), serial = bsk_pending_number(numbers, 1);
    if (serial >= self->state->delayed_serial) return flaw("a row's serial is yet to be given");
    self->messages += batch->count;
    for (uint32_t i = 0; i < batch->count; i++) {
        bsk_append_options options = bsk_append_options_of(bsk_batch_meta(batch, i));
        if (bsk_append_options_check(&options)) return bsk_wrap(BSK_EBADMSG, "a delayed message");
        if (!options.schedule.size) continue;
        if (batch->count > 1) return flaw("a message with a name shares its row");
        bsk_side_key key;
        bsk_schedule_key(&key, self->env->log, self->state->generation, options.schedule,
                         bsk_text(batch->sender));
        self->balance += hash_schedule(bsk_side_bytes(&key), due_ms, serial);
    }
    return BSK_OK;
}

static bsk_err check_delayed(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes value) {
    enum { DUE = 1, SERIAL, FIELDS };
    checker *self = user;
    const char *letter = rest.data;
    if (rest.size && *letter == BSK_ROW_SCHEDULE) {
        bsk_field fields[FIELDS];
        if (!bsk_read_fields(value, fields, FIELDS)) return flaw("a ScheduleRow is malformed");
        self->balance -= hash_schedule(key, fields[DUE].value, fields[SERIAL].value);
        return BSK_OK;
    }
    if (rest.size != 1 + 2 * sizeof(uint64_t) || *letter != BSK_ROW_DELAYED)
        return flaw("a key is malformed");
    bsk_batch *batch;
    bsk_err err = decode(self, value, &(bsk_record_head){0}, &batch);
    if (!err) err = check_waiting(self, batch, (bsk_bytes){letter + 1, rest.size - 1});
    bsk_batch_unref(batch);
    return err;
}

bsk_err bsk_verify_delayed(const bsk_read_env *env, const bsk_side_state *state) {
    checker self = {env, .state = state};
    bsk_err err = scan_rows(&self, BSK_DELAYED_TABLE, state->generation, check_delayed);
    if (err) return err;
    if (self.messages != state->delayed)
        return flaw("%" PRIu64 " messages wait, but the stream counts %" PRIu64, self.messages,
                    state->delayed);
    return self.balance ? flaw("the schedules' names do not match the messages") : BSK_OK;
}

/* Latest values. */

static uint64_t hash_message(const bsk_read_record *record, uint32_t index) {
    const bsk_batch *batch = record->batch;
    uint64_t place = hash(BSK_KEY(record->time_ns), record->first + index);
    return hash(bsk_slice_data((bsk_slice){record->batch, index, 1}),
                hash(bsk_text(batch->sender), place));
}

static bsk_append_options message_at(const checker *self, const bsk_batch *batch, uint32_t index,
                                     bsk_side_key *row_key) {
    bsk_append_options message = bsk_append_options_of(bsk_batch_meta(batch, index));
    bsk_latest_key(row_key, self->env->log, self->state->latest_generation, message.key);
    return message;
}

static bsk_err check_value(checker *self, bsk_bytes key, const bsk_read_record *value) {
    if (value->batch->count != 1) return flaw("a row is not one message");
    bsk_side_key own;
    bsk_append_options message = message_at(self, value->batch, 0, &own);
    if (!message.key.size || message.deletes || !bsk_bytes_equal(key, bsk_side_bytes(&own)))
        return flaw("the message of offset %" PRIu64 " is no value of its row's key", value->first);
    if (value->first >= self->state->latest_end)
        return flaw("offset %" PRIu64 " is beyond what the table stands for", value->first);
    if (value->first >= self->log.start) self->balance += hash_message(value, 0);
    return BSK_OK;
}

static bsk_err check_latest(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes value) {
    (void)rest;
    bsk_record_head head;
    bsk_batch *batch;
    bsk_err err = decode(user, value, &head, &batch);
    if (!err)
        err =
            check_value(user, key, &(bsk_read_record){batch, head.offset, .time_ns = head.time_ns});
    bsk_batch_unref(batch);
    return err;
}

/* Going through the log. A key that has no row must be deleted further on, and until then its hash
 * is in `unmatched`. */
typedef struct {
    checker *check;
    uint64_t next;
    bsk_row_cache rows; /* of the keys in the records in hand */
    bsk_table unmatched;
} replay;

typedef struct {
    bsk_entry entry;
    uint64_t hash, offset;
} unmatched_key;

static void forget(replay *self, unmatched_key *key) {
    bsk_table_remove(&self->unmatched, self->check->env->mem, &key->entry);
    bsk_free(self->check->env->mem, key);
}

static bsk_err note_no_row(replay *self, uint64_t key_hash, uint64_t offset, bool deletes) {
    const bsk_allocator *mem = self->check->env->mem;
    unmatched_key *key = BSK_TABLE_FIND(&self->unmatched, BSK_KEY(key_hash), unmatched_key);
    if (key && deletes) forget(self, key);
    if (key || deletes) return BSK_OK;
    if (!(key = bsk_alloc(mem, sizeof *key))) return bsk_no_memory();
    *key = (unmatched_key){.hash = key_hash, offset};
    bsk_table_add(&self->unmatched, mem, &key->entry, BSK_KEY(key->hash));
    return BSK_OK;
}

/* With `judges` false it only lists the rows that are to be fetched. */
static bsk_err replay_record(replay *self, const bsk_read_record *record, bool judges) {
    uint64_t end = BSK_MIN(record->first + record->batch->count, self->check->state->latest_end);
    bsk_err err = BSK_OK;
    for (uint64_t offset = BSK_MAX(record->first, self->next); !err && offset < end; offset++) {
        uint32_t index = (uint32_t)(offset - record->first);
        bsk_side_key key;
        bsk_append_options message = message_at(self->check, record->batch, index, &key);
        if (!message.key.size) continue;
        const bsk_cached_row *row = bsk_row_cache_add(&self->rows, &key);
        if (!row) return bsk_no_memory();
        if (!judges) continue;
        if (!row->present)
            err = note_no_row(self, hash(row->entry.key, 0), offset, message.deletes);
        else if (row->numbers[0] == offset) self->check->balance -= hash_message(record, index);
        else if (row->numbers[0] < offset)
            err = flaw("the key of offset %" PRIu64 " has an older value", offset);
    }
    if (judges) self->next = BSK_MAX(self->next, end);
    return err;
}

static bsk_err replay_some(replay *self) {
    const bsk_read_env *env = self->check->env;
    bsk_change *scratch = bsk_change_new(env->mem, env->log, 0);
    if (!scratch) return bsk_no_memory();
    self->rows = (bsk_row_cache){BSK_LATEST_TABLE, BSK_RECORD_OFFSET, .change = scratch};
    bsk_records_read read = {.offset = self->next};
    bsk_err err = bsk_records_read_run(env, &read);
    size_t count = bsk_records_read_count(&read);
    for (size_t i = 0; !err && i < count; i++)
        err = replay_record(self, bsk_records_read_at(&read, i), false);
    if (!err) err = bsk_row_cache_fetch(&self->rows, env->store);
    for (size_t i = 0; !err && i < count; i++)
        err = replay_record(self, bsk_records_read_at(&read, i), true);
    if (!err && self->next == read.offset) err = bsk_fail(BSK_EDAMAGED, "records are missing");
    bsk_records_read_drop(env->mem, &read);
    bsk_row_cache_free(&self->rows);
    bsk_change_unref(scratch);
    return err;
}

bsk_err bsk_verify_latest(const bsk_read_env *env, const bsk_side_state *state) {
    if (!state->latest_generation) return BSK_OK;
    checker self = {env, .state = state};
    bsk_err err = scan_rows(&self, BSK_LATEST_TABLE, state->latest_generation, check_latest);
    if (!err && (state->latest_end < self.log.start || state->latest_end > self.log.end))
        err =
            flaw("it has reached offset %" PRIu64 ", which is outside the log", state->latest_end);
    replay log = {&self, .next = self.log.start};
    while (!err && log.next < state->latest_end) err = replay_some(&log);
    BSK_FOR_EACH (unmatched_key, key, &log.unmatched.entries, entry.order) {
        if (!err) err = flaw("the key of offset %" PRIu64 " has no value", key->offset);
        forget(&log, key);
    }
    return !err && self.balance ? flaw("a value differs from its message in the log") : err;
}

/* Generations. */

static bool keep_key(void *user, bsk_bytes key, bsk_bytes value) {
    (void)value;
    bsk_side_key *out = user;
    /* An empty key is kept as a NUL, which is as malformed. */
    key.size = BSK_MIN(key.size, sizeof out->bytes);
    bsk_side_key_copy(out, key.size ? key : (bsk_bytes){"", 1});
    return false;
}

/* Makes it the least key beyond all that begin with it. */
static void move_past(bsk_side_key *key) {
    uint8_t *bytes = (uint8_t *)key->bytes;
    while (key->size && bytes[key->size - 1] == UINT8_MAX) key->size--;
    if (key->size) bytes[key->size - 1]++;
}

typedef struct {
    uint64_t generation;
    bool is_of_latest, known;
} generation_search;

static bsk_err find_generation(void *user, bsk_bytes name, const void *stored) {
    (void)name;
    generation_search *search = user;
    const Busker__V1__StreamRow *row = stored;
    uint64_t current = search->is_of_latest ? row->latest_generation : row->side_generation;
    search->known = current && current == search->generation;
    for (size_t i = 0; i < row->n_old_generations; i++)
        search->known |= row->old_generations[i] == search->generation;
    return BSK_OK;
}

bsk_err bsk_verify_next_generation(bsk_store *store, const bsk_allocator *mem, const char *table,
                                   bsk_side_key *from) {
    bsk_side_key key = {0};
    bsk_err err = store->scan(store, bsk_text(table), bsk_side_bytes(from), keep_key, &key);
    *from = key;
    if (err || !key.size) return err;
    bsk_bytes address = {key.bytes, strnlen(key.bytes, key.size)};
    size_t prefix_size = address.size + 1 + sizeof(uint64_t);
    from->size = BSK_MIN(key.size, prefix_size);
    move_past(from);
    if (key.size < prefix_size) return flaw("a key is malformed");
    generation_search search = {
        bsk_pending_number((bsk_bytes){key.bytes + address.size + 1, sizeof(uint64_t)}, 0),
        .is_of_latest = strcmp(table, BSK_LATEST_TABLE) == 0};
    err = bsk_scan_table(store, mem,
                         (bsk_table_scan){"streams", &busker__v1__stream_row__descriptor, address,
                                          true, .read = find_generation, .user = &search});
    if (err || search.known) return err;
    return flaw("%.*s has rows of an unknown generation", BSK_SHOW(address));
}
