#include "support/store_model.h"

#include "base/options.h"
#include "support/check.h"

/* Logs, tables and leases share these. Joined to a key, one name can look like another. */
static const bsk_bytes names[MODEL_NAMES] = {{"", 0}, {"a", 1}, {"a\0", 2}};
static const bsk_bytes keys[MODEL_KEYS] = {{"", 0},    {"\0", 1}, {"\0\0", 2}, {"a", 1},
                                           {"a\0", 2}, {"ab", 2}, {"\x80", 1}, {"\xff\xff", 2}};
static const bsk_bytes receipts = {"receipts", 8};

static size_t index_in(const bsk_bytes *choices, bsk_bytes wanted) {
    size_t i = 0;
    while (!bsk_bytes_equal(choices[i], wanted)) i++;
    return i;
}

static int64_t last_time(const model_log *log) {
    return log->count ? log->records[log->count - 1].time_ns : 0;
}

static bsk_err apply_op(model_state *state, const bsk_op *op) {
    if (bsk_bytes_equal(op->name, receipts)) return BSK_OK;
    size_t name = index_in(names, op->name);
    model_log *log = &state->logs[name];
    if (op->kind == BSK_OP_APPEND) {
        if (op->record.first != log->end || (log->count && op->record.time_ns < last_time(log)))
            return BSK_EINVAL;
        log->records[log->count++] = op->record;
        log->end += op->record.count;
    } else if (op->kind == BSK_OP_TRIM) {
        log->start = BSK_MAX(log->start, BSK_MIN(op->offset, log->end));
    } else if (op->kind == BSK_OP_DROP) {
        log->start = log->end = log->count = 0;
    } else {
        state->rows[name][index_in(keys, op->key)] = op->value;
    }
    return BSK_OK;
}

static bsk_err apply(model_state *state, const bsk_write *write, uint64_t epoch) {
    size_t lease = index_in(names, write->lease);
    uint64_t latest = state->leases[lease].latest;
    if (epoch && epoch != latest) return BSK_EFENCED;
    model_state after = *state;
    for (size_t i = 0; i < write->op_count; i++)
        if (apply_op(&after, &write->ops[i])) return BSK_EINVAL;
    if (!epoch && latest) after.leases[lease].earlier = latest;
    if (!epoch) after.leases[lease].latest = write->result == BSK_OK ? write->epoch : 0;
    *state = after;
    return BSK_OK;
}

static bsk_bytes random_bytes(dice *d) {
    static const uint32_t sizes[] = {1, 9, 200, 200, 3000, 30000};
    return filler(dice_roll(d, 1 << 20), dice_roll(d, sizes[dice_roll(d, COUNT_OF(sizes))]));
}

static bsk_op random_op(dice *d, const model_state *state) {
    uint32_t name = dice_roll(d, MODEL_NAMES), kind = dice_roll(d, 10);
    const model_log *log = &state->logs[name];
    if (kind < 4 && log->count < MODEL_RECORDS - MODEL_WRITES * MODEL_OPS) {
        bsk_op op = APPEND(names[name], log->end, 1, last_time(log), {0});
        op.record.count += dice_roll(d, 4);
        op.record.time_ns += dice_roll(d, 3);
        op.record.data = random_bytes(d);
        op.record.first += !dice_roll(d, 20);
        op.record.time_ns -= dice_roll(d, 20) ? 0 : 3;
        return op;
    }
    if (kind == 4 && !dice_roll(d, 8)) return DROP(names[name]);
    if (kind == 4) return TRIM(names[name], log->start / 2 + dice_roll(d, log->end * 3 / 4 + 2));
    bsk_bytes key = keys[dice_roll(d, MODEL_KEYS)];
    return kind < 8 ? PUT(names[name], key, random_bytes(d)) : ERASE(names[name], key);
}

static bsk_op receipt(const store_model *model, size_t write) {
    return PUT(receipts, keys[write], ((bsk_bytes){&model->serial, sizeof model->serial}));
}

static void plan_write(store_model *model, model_state *expected, size_t i) {
    dice *d = &model->luck;
    uint32_t lease = dice_roll(d, MODEL_NAMES), roll = dice_roll(d, 10);
    model->epochs[i] = roll == 0   ? 0
                       : roll == 1 ? model->state.leases[lease].earlier
                                   : model->state.leases[lease].latest;
    bsk_write *write = &model->writes[i];
    *write = (bsk_write){names[lease], model->epochs[i], model->ops[i], .result = BSK_EPROTOCOL};
    if (model->faulty) model->ops[i][write->op_count++] = receipt(model, i);
    model_state open_batch = *expected;
    for (uint32_t left = dice_roll(d, MODEL_OPS + 1); left; left--) {
        model->ops[i][write->op_count] = random_op(d, &open_batch);
        apply_op(&open_batch, &model->ops[i][write->op_count++]);
    }
    apply(expected, write, write->epoch);
}

static bool has_receipt(const store_model *model, bsk_store *store, size_t write) {
    bsk_op op = receipt(model, write);
    listing wanted = {0}, got = {.visits_left = 1};
    list_row(&wanted, op.key, op.value);
    assert_ok(store->scan(store, receipts, op.key, list_row, &got));
    return strcmp(wanted.text, got.text) == 0;
}

static void settle_write(store_model *model, bsk_store *store, size_t i) {
    const bsk_write *write = &model->writes[i];
    bsk_err result = write->result;
    if (result) assert_true(write->reason[0]);
    if (!result && !model->epochs[i])
        assert_true(write->epoch > model->state.leases[index_in(names, write->lease)].latest);
    else assert_int_equal(write->epoch, model->epochs[i]);

    if (!model->faulty || !result || result == BSK_EINVAL || result == BSK_EFENCED) {
        bsk_fail(result, "%s", write->reason);
        assert_err(result, apply(&model->state, write, model->epochs[i]));
        ++*(result ? &model->refused : &model->accepted);
    } else if (result != BSK_EUNKNOWN) {
        model->failed++;
    } else if (has_receipt(model, store, i)) {
        assert_ok(apply(&model->state, write, model->epochs[i]));
        model->doubts_kept++;
    } else {
        model->doubts_lost++;
    }
}

void model_settle(store_model *model, bsk_store *store) {
    for (size_t i = 0; i < model->count; i++) settle_write(model, store, i);
    model->count = 0;
}

bool model_commit(store_model *model, bsk_store *store) {
    model_state expected = model->state;
    bsk_write *writes[MODEL_WRITES];
    model->serial++;
    model->count = 1 + dice_roll(&model->luck, MODEL_WRITES);
    for (size_t i = 0; i < model->count; i++) {
        plan_write(model, &expected, i);
        writes[i] = &model->writes[i];
    }
    store->commit(store, writes, model->count);
    for (size_t i = 0; model->faulty && i < model->count; i++)
        if (model->writes[i].result == BSK_EUNKNOWN) return false;
    model_settle(model, store);
    return true;
}

/* What was shown before an error must be right too. */
static bsk_err compare_listings(bsk_err err, const listing *got, listing *wanted) {
    if (err && got->length < wanted->length) wanted->text[got->length] = 0;
    assert_string_equal(got->text, wanted->text);
    return err;
}

static bsk_err compare_table(const model_state *state, bsk_store *store, size_t name, size_t from) {
    listing got = {0}, wanted = {0};
    for (size_t key = from; key < MODEL_KEYS; key++)
        if (state->rows[name][key].data) list_row(&wanted, keys[key], state->rows[name][key]);
    bsk_err err = store->scan(store, names[name], keys[from], list_row, &got);
    return compare_listings(err, &got, &wanted);
}

static bool ends_after(const bsk_record *record, uint64_t offset) {
    return record->first + record->count > offset;
}

static bsk_err compare_log(const model_log *log, bsk_store *store, bsk_bytes name, uint64_t from) {
    listing got = {0}, wanted = {0};
    for (size_t i = 0; i < log->count; i++)
        if (ends_after(&log->records[i], BSK_MAX(from, log->start)))
            list_record(&wanted, &log->records[i]);
    return compare_listings(store->read(store, name, from, list_record, &got), &got, &wanted);
}

static bsk_err compare_places(const model_log *log, bsk_store *store, bsk_bytes name, dice *d) {
    int64_t time = last_time(log) + 1 - dice_roll(d, 12), bytes = (int64_t)random_bytes(d).size * 4;
    bsk_log_extent got, wanted = {log->start, log->end, 0, last_time(log)};
    uint64_t by_time = log->end, by_bytes = log->end, found[2];
    for (size_t i = log->count; i-- && ends_after(&log->records[i], log->start);) {
        uint64_t first = BSK_MAX(log->records[i].first, log->start);
        wanted.bytes += log->records[i].data.size;
        if (log->records[i].time_ns >= time) by_time = first;
        if (wanted.bytes <= (uint64_t)bytes) by_bytes = first;
    }
    bsk_err err = store->extent(store, name, &got);
    if (!err) err = store->seek(store, name, BSK_SEEK_TIME, time, &found[0]);
    if (!err) err = store->seek(store, name, BSK_SEEK_BYTES, bytes, &found[1]);
    if (err) return err;
    assert_memory_equal(&got, &wanted, sizeof got);
    assert_int_equal(found[0], by_time);
    assert_int_equal(found[1], by_bytes);
    return BSK_OK;
}

bsk_err model_compare(store_model *model, bsk_store *store) {
    dice *d = &model->luck;
    bsk_err err = BSK_OK;
    for (size_t name = 0; !err && name < MODEL_NAMES; name++) {
        const model_log *log = &model->state.logs[name];
        err = compare_table(&model->state, store, name, 0);
        if (!err) err = compare_table(&model->state, store, name, dice_roll(d, MODEL_KEYS));
        if (!err) err = compare_log(log, store, names[name], 0);
        if (!err) err = compare_log(log, store, names[name], dice_roll(d, log->end + 2));
        if (!err) err = compare_places(log, store, names[name], d);
    }
    return err;
}

void model_check(store_model *model, bsk_store *store) {
    assert_ok(model_compare(model, store));
}
