/* Reads a whole store, as far as damage allows, and judges what streams have put in it. */
#include "base/options.h"
#include "base/text.h"
#include "bus/protocol/filter.h"
#include "bus/server/stream/identity_history.h"
#include "bus/server/stream/producers.h"
#include "bus/server/stream/record.h"
#include "bus/server/stream/retry_rows.h"
#include "bus/server/stream/timeline.h"
#include "bus/server/stream/verify_side.h"
#include "store/copy.h"
#include "store/walk.h"
#include <busker/recovery.h>
#include <inttypes.h>
#include <stdio.h>

typedef struct {
    bsk_store *store;
    bsk_verify_options options;
    bsk_copy_counts sound;
    uint64_t places;       /* that are damaged */
    bsk_bytes name;        /* of the log or table in hand */
    uint64_t next;         /* the offset or the row to check next */
    bsk_err err;           /* which stopped a visit */
    bsk_timeline timeline; /* of that log */
    bool checks_times;
    int64_t last_time_ns;
    uint64_t generation, log_end; /* of the last row of the table "pending" */
} verifier;

/* Reports bsk_detail() and gives BSK_OK if err is damage. Any other error ends the check. */
static bsk_err note(verifier *self, bsk_err err) {
    if (err != BSK_EDAMAGED && err != BSK_EBADMSG) return err;
    self->places++;
    char line[512];
    bsk_copy_line(line, sizeof line, bsk_text(bsk_detail()));
    if (self->options.damage) self->options.damage(self->options.user, line);
    return BSK_OK;
}

static bool is_stream(bsk_bytes name) {
    bsk_bytes prefix = bsk_text("stream:");
    return name.size > prefix.size && memcmp(name.data, prefix.data, prefix.size) == 0;
}

static bool check_record(void *user, const bsk_record *record) {
    verifier *self = user;
    bsk_batch *batch = NULL;
    if (record->first > self->next) self->err = bsk_fail(BSK_EDAMAGED, "records are missing");
    else if (self->checks_times && record->time_ns < self->last_time_ns &&
             !bsk_timeline_may_fall_at(&self->timeline, record->first))
        self->err = bsk_fail(BSK_EDAMAGED, "its time falls with no break");
    else if (is_stream(self->name))
        self->err = bsk_record_decode(&self->options.allocator, record, &batch);
    bsk_batch_unref(batch);
    self->last_time_ns = record->time_ns;
    if (self->err) return false;
    self->sound.entries += record->first + record->count - self->next;
    self->sound.bytes += record->data.size;
    self->next = record->first + record->count;
    return true;
}

static bool check_one_record(void *user, const bsk_record *record) {
    check_record(user, record);
    return false;
}

static bool is_sound_at(const verifier *self, uint64_t offset) {
    verifier probe = *self;
    probe.next = offset;
    probe.err = BSK_OK;
    return !self->store->read(self->store, self->name, offset, check_one_record, &probe) &&
           probe.next > offset;
}

/* A damaged record cannot say how long it is, and may hold thousands of entries. */
static uint64_t find_end_of_damage(const verifier *self, uint64_t end) {
    uint64_t bad = self->next, step = 1;
    for (; step < end - bad && !is_sound_at(self, bad + step); step *= 2) bad += step;
    uint64_t good = step < end - bad ? bad + step : end;
    while (good - bad > 1) {
        uint64_t middle = bad + (good - bad) / 2;
        *(is_sound_at(self, middle) ? &good : &bad) = middle;
    }
    return good;
}

/* Reads up to the next damage, and moves past it. */
static bsk_err check_run(verifier *self, uint64_t end) {
    self->err = BSK_OK;
    bsk_err err = self->store->read(self->store, self->name, self->next, check_record, self);
    if (!err) err = self->err;
    if (!err && self->next < end) err = bsk_fail(BSK_EDAMAGED, "records are missing");
    if (err != BSK_EDAMAGED) return err;
    char cause[256];
    snprintf(cause, sizeof cause, "%s", bsk_detail());
    uint64_t first = self->next;
    self->next = first < end ? find_end_of_damage(self, end) : first + 1;
    return note(self, bsk_fail(err, "%.*s, offsets %" PRIu64 " to %" PRIu64 ": %s",
                               BSK_SHOW(self->name), first, self->next - 1, cause));
}

static bsk_err check_log(void *user, bsk_bytes name) {
    verifier *self = user;
    bsk_log_extent log;
    bsk_err err = self->store->extent(self->store, name, &log);
    if (err) return note(self, bsk_wrap(err, "%.*s", BSK_SHOW(name)));
    self->name = name;
    self->sound.logs++;
    self->last_time_ns = INT64_MIN;
    /* A damaged row is reported with its table. */
    self->checks_times =
        is_stream(name) &&
        !bsk_timeline_load(self->store, &self->options.allocator, name, &self->timeline);
    for (self->next = log.start; !err && self->next < log.end;) err = check_run(self, log.end);
    return err;
}

static bsk_err check_within(uint64_t offset, uint64_t end) {
    if (offset <= end) return BSK_OK;
    return bsk_fail(BSK_EDAMAGED, "it has reached offset %" PRIu64 ", but the log ends at %" PRIu64,
                    offset, end);
}

static bsk_err judge_stream(const void *row, uint64_t end) {
    bsk_identity_history identity_history;
    bsk_timeline timeline;
    bsk_err err = bsk_identity_history_read(&identity_history, row);
    if (!err) err = bsk_timeline_read(&timeline, row);
    if (err || !timeline.break_count) return err;
    return check_within(timeline.break_offsets[timeline.break_count - 1], end);
}

static bsk_err judge_producers(const void *row, uint64_t end) {
    const Busker__V1__ProducersRow *list = row;
    uint64_t results = 0;
    for (size_t i = 0; i < list->n_result_counts; i++)
        results += BSK_MIN(list->result_counts[i], list->n_results);
    if (list->n_next_numbers != list->n_ids || list->n_end_offsets != list->n_ids ||
        list->n_result_counts > list->n_ids || results * BSK_RESULT_NUMBERS != list->n_results)
        return bsk_fail(BSK_EDAMAGED, "its lists are out of step");
    return check_within(list->offset, end);
}

static bsk_err judge_results(const void *row, uint64_t end) {
    const Busker__V1__ResultsRow *results = row;
    if (!results->end_offset || results->n_runs % BSK_STORED_RESULT_NUMBERS)
        return bsk_fail(BSK_EDAMAGED, "it is incomplete");
    return check_within(results->end_offset - 1, end);
}

static bsk_err judge_group(const void *row, uint64_t end) {
    const Busker__V1__GroupRow *group = row;
    size_t count = group->n_acked_ranges;
    if (group->next_for_key > group->retry_rows || (group->blocked && !group->retry_rows))
        return bsk_fail(BSK_EDAMAGED, "its counts of waiting messages contradict each other");
    if (bsk_filter_check(group->filter)) return bsk_wrap(BSK_EDAMAGED, "its filter");
    if (count % 2) return bsk_fail(BSK_EDAMAGED, "a range of acks has no end");
    return count ? check_within(group->acked_ranges[count - 1], end) : BSK_OK;
}

/* The tables of streams. Each key is an address, and then perhaps a NUL and a name. */
static const struct stream_table {
    const char *name;
    const ProtobufCMessageDescriptor *type;
    bsk_err (*judge)(const void *row, uint64_t end_of_log);
} stream_tables[] = {
    {"streams", &busker__v1__stream_row__descriptor, judge_stream},
    {"producers", &busker__v1__producers_row__descriptor, judge_producers},
    {BSK_RESULTS_TABLE, &busker__v1__results_row__descriptor, judge_results},
    {"names", &busker__v1__name_row__descriptor, NULL},
    {"groups", &busker__v1__group_row__descriptor, judge_group},
};

static const struct stream_table *stream_table_named(bsk_bytes name) {
    for (size_t i = 0; i < BSK_COUNT_OF(stream_tables); i++)
        if (bsk_bytes_equal(name, bsk_text(stream_tables[i].name))) return &stream_tables[i];
    return NULL;
}

static bool count_row(void *user, bsk_bytes key, bsk_bytes value) {
    verifier *self = user;
    self->next++;
    self->sound.rows++;
    self->sound.bytes += key.size + value.size;
    return true;
}

static const struct {
    const char *name;
    bsk_side_check *check;
} side_tables[] = {
    {BSK_IDS_TABLE, bsk_verify_ids},
    {BSK_DELAYED_TABLE, bsk_verify_delayed},
    {BSK_LATEST_TABLE, bsk_verify_latest},
};

/* What cannot be read is reported with its own table or log. */
static bsk_err check_side_tables(verifier *self, bsk_bytes address, const bsk_side_state *state) {
    bsk_read_env env = {self->store, &self->options.allocator, address};
    for (size_t i = 0; i < BSK_COUNT_OF(side_tables); i++) {
        bsk_err err = side_tables[i].check(&env, state);
        if (err == BSK_EBADMSG)
            note(self, bsk_wrap(err, "table %s, %.*s", side_tables[i].name, BSK_SHOW(address)));
        else if (err && err != BSK_EDAMAGED) return err;
    }
    return BSK_OK;
}

static bsk_err check_generations(verifier *self, const char *table) {
    bsk_side_key from = {0};
    do {
        bsk_err err =
            bsk_verify_next_generation(self->store, &self->options.allocator, table, &from);
        if (err == BSK_EBADMSG) note(self, bsk_wrap(err, "table %s", table));
        else if (err && err != BSK_EDAMAGED) return err;
    } while (from.size);
    return BSK_OK;
}

static bsk_err check_stream_row(void *user, bsk_bytes key, bsk_bytes value) {
    verifier *self = user;
    const struct stream_table *table = stream_table_named(self->name);
    bsk_bytes address = {key.data, strnlen(key.data, key.size)};
    bsk_log_extent log;
    bsk_arena arena;
    void *row;
    bsk_arena_init(&arena, &self->options.allocator);
    bsk_err err = bsk_proto_unpack(table->type, value, &arena, &row);
    if (!err) err = self->store->extent(self->store, address, &log);
    if (!err && table->judge) err = table->judge(row, log.end);
    if (!err && table->judge == judge_stream) {
        bsk_side_state state = bsk_side_state_read(row);
        err = check_side_tables(self, address, &state);
    }
    bsk_arena_free(&arena);
    if (!err) return count_row(self, key, value), BSK_OK;
    char shown[2 * (BSK_NAME_MAX + 1)];
    bsk_copy_line(shown, sizeof shown, key);
    return note(self, bsk_wrap(err, "table %s, row %s", table->name, shown));
}

/* A redriven message's id is not an offset in the group's own stream. */
static bsk_err check_id(uint64_t id, uint64_t end) {
    return id & BSK_REDRIVEN ? BSK_OK : check_within(id + 1, end);
}

static bsk_err judge_pending(char kind, bsk_bytes numbers, const void *row, uint64_t end) {
    if (kind == BSK_ROW_RETRY) return check_id(bsk_pending_number(numbers, 2), end);
    if (kind == BSK_ROW_RETRY_INDEX) return check_id(bsk_pending_number(numbers, 0), end);
    if (kind == BSK_ROW_PARKED_KEYS) return BSK_OK;
    if (kind == BSK_ROW_CONSUMERS) {
        const Busker__V1__ConsumersRow *list = row;
        return list->n_ids == list->n_nodes ? BSK_OK
                                            : bsk_fail(BSK_EDAMAGED, "its lists are out of step");
    }
    if (kind == BSK_ROW_BLOCKED) {
        const Busker__V1__BlockedRow *list = row;
        bsk_err err = list->n_ids && list->n_ids <= BSK_IDS_PER_ROW
                          ? BSK_OK
                          : bsk_fail(BSK_EDAMAGED, "it lists %zu messages", list->n_ids);
        for (size_t i = 0; !err && i < list->n_ids; i++) err = check_id(list->ids[i], end);
        return err;
    }
    uint64_t gap_end = bsk_pending_number(numbers, 0);
    if (((const Busker__V1__GapRow *)row)->first >= gap_end)
        return bsk_fail(BSK_EDAMAGED, "its gap is empty");
    return kind == BSK_ROW_GAP ? check_within(gap_end, end) : BSK_OK;
}

static const struct pending_kind {
    char letter;
    size_t numbers; /* in its key, after the letter */
    const ProtobufCMessageDescriptor *type;
} pending_kinds[] = {
    {BSK_ROW_BLOCKED, 2, &busker__v1__blocked_row__descriptor},
    {BSK_ROW_CONSUMERS, 0, &busker__v1__consumers_row__descriptor},
    {BSK_ROW_GAP, 1, &busker__v1__gap_row__descriptor},
    {BSK_ROW_REDRIVEN_GAP, 1, &busker__v1__gap_row__descriptor},
    {BSK_ROW_RETRY_INDEX, 1, &busker__v1__retry_index_row__descriptor},
    {BSK_ROW_PARKED_KEYS, 1, &busker__v1__parked_keys_row__descriptor},
    {BSK_ROW_RETRY, 3, &busker__v1__retry_row__descriptor},
};

/* `rest` is what follows the address and its NUL. NULL if no row has such a key. */
static const struct pending_kind *pending_kind_of(bsk_bytes rest) {
    if (rest.size <= sizeof(uint64_t)) return NULL;
    for (size_t i = 0; i < BSK_COUNT_OF(pending_kinds); i++)
        if (rest.size == 1 + (1 + pending_kinds[i].numbers) * sizeof(uint64_t) &&
            ((const char *)rest.data)[sizeof(uint64_t)] == pending_kinds[i].letter)
            return &pending_kinds[i];
    return NULL;
}

/* A group may have a million rows, so its log is measured again only if a row seems to lie past the
 * end, which may have moved meanwhile. */
static bsk_err read_pending_row(verifier *self, bsk_bytes address, bsk_bytes rest,
                                const struct pending_kind *kind, bsk_bytes value) {
    size_t size = kind->numbers * sizeof(uint64_t);
    bsk_bytes numbers = {(const char *)rest.data + rest.size - size, size};
    if (self->generation != bsk_pending_number(rest, 0)) self->log_end = 0;
    self->generation = bsk_pending_number(rest, 0);
    bsk_arena arena;
    void *row;
    bsk_arena_init(&arena, &self->options.allocator);
    bsk_err err = bsk_proto_unpack(kind->type, value, &arena, &row);
    if (!err && judge_pending(kind->letter, numbers, row, self->log_end)) {
        bsk_log_extent log = {0};
        err = self->store->extent(self->store, address, &log);
        self->log_end = log.end;
        if (!err) err = judge_pending(kind->letter, numbers, row, log.end);
    }
    bsk_arena_free(&arena);
    return err;
}

static bsk_err check_pending_row(void *user, bsk_bytes key, bsk_bytes value) {
    verifier *self = user;
    bsk_bytes address = {key.data, key.size ? strnlen(key.data, key.size) : 0}, rest = {0};
    if (address.size < key.size)
        rest = (bsk_bytes){(const char *)key.data + address.size + 1, key.size - address.size - 1};
    const struct pending_kind *kind = pending_kind_of(rest);
    bsk_err err = kind ? read_pending_row(self, address, rest, kind, value)
                       : bsk_fail(BSK_EDAMAGED, "its key is malformed");
    if (!err) return count_row(self, key, value), BSK_OK;
    return note(self, bsk_wrap(err, "table " BSK_PENDING_TABLE ", a %s of %.*s",
                               kind ? kind->type->short_name : "row", BSK_SHOW(address)));
}

static bsk_err check_table(void *user, bsk_bytes name) {
    verifier *self = user;
    self->name = name;
    self->next = 0;
    self->sound.tables++;
    bool is_pending = bsk_bytes_equal(name, bsk_text(BSK_PENDING_TABLE));
    bsk_err err = is_pending || stream_table_named(name)
                      ? bsk_store_each_row(self->store, name, &self->options.allocator,
                                           is_pending ? check_pending_row : check_stream_row, self)
                      : self->store->scan(self->store, name, (bsk_bytes){0}, count_row, self);
    if (!err) return BSK_OK;
    return note(self, bsk_wrap(err, "table %.*s, after %" PRIu64 " sound rows", BSK_SHOW(name),
                               self->next));
}

static bsk_err check_each(verifier *self, bsk_name_kind kind) {
    bool logs = kind == BSK_LOG_NAMES;
    bsk_err err = bsk_store_each_name(self->store, kind, &self->options.allocator,
                                      logs ? check_log : check_table, self);
    if (err != BSK_EDAMAGED) return err;
    return note(self, bsk_wrap(err, "the list of %s", logs ? "logs" : "tables"));
}

bsk_err bsk_store_verify(bsk_store *store, const bsk_verify_options *options) {
    verifier self = {.store = store};
    bsk_err err = BSK_READ_OPTIONS(&self.options, options);
    if (err) return err;
    if (!store || !bsk_store_can_list(store))
        return bsk_fail(BSK_EINVAL, "a check needs a store that can list its names");
    err = note(&self, bsk_store_check_whole(store));
    if (!err) err = check_each(&self, BSK_LOG_NAMES);
    if (!err) err = check_each(&self, BSK_TABLE_NAMES);
    for (size_t i = 0; !err && i < BSK_COUNT_OF(side_tables); i++)
        err = check_generations(&self, side_tables[i].name);
    if (self.options.sound) *self.options.sound = self.sound;
    if (err || !self.places) return err;
    return bsk_fail(BSK_EDAMAGED, "the store is damaged in %" PRIu64 " place%s", self.places,
                    self.places == 1 ? "" : "s");
}
