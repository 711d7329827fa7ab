/* Many ids: their runs are merged, searched and dropped, and no answer changes meanwhile. */
#include "actor/internal.h"
#include "bus/server/stream/id_index.h"
#include "bus/server/stream/pending_table.h"
#include "support/bus_stream.h"
#include "support/store_ops.h"
#include <busker/recovery.h>

enum { MOST_IDS = 100000, BATCH = 500, SOUGHT = 3000, HOUR_MS = 3600000 };

/* Id n is the number n. */
typedef struct {
    test_bus *b;
    bsk_producer *out;
    int64_t window_ms;
    uint64_t end;
    int count; /* of the ids that have been used */
    struct {
        uint64_t offset;
        int64_t since_ms;
    } ids[MOST_IDS];
    const bsk_allocator *mem;
} model;

static model *begin(world *w, int64_t window_ms) {
    model *m = world_alloc(w, sizeof *m, NULL);
    m->b = bus_start(w, NULL);
    m->mem = bsk_allocator_of(w->rt);
    m->window_ms = window_ms;
    assert_ok(bsk_retain_ids(m->b->bus, STREAM, window_ms, PATIENCE_MS));
    m->out = open_producer(m->b, STREAM, NULL);
    return m;
}

static void check_outcome(model *m, int id, bool duplicate, uint64_t offset) {
    int64_t now_ms = bsk_wall_ns(m->b->w->rt) / BSK_MS_NS;
    assert_int_equal(duplicate, now_ms < m->ids[id].since_ms + m->window_ms);
    if (!duplicate) {
        m->ids[id].offset = m->end++;
        m->ids[id].since_ms = now_ms;
    }
    assert_int_equal(offset, m->ids[id].offset);
}

static void publish_ids(model *m, int first, int count, int stride) {
    for (int i = 0, id = first; i < count; i++, id += stride)
        send_with(m->out, id, .id = BSK_KEY(id));
    for (int id = first; id < first + count * stride;) {
        const bsk_outcome *got;
        assert_ok(bsk_next_outcome(m->out, PATIENCE_MS, &got));
        assert_int_equal(got->kind, BSK_ACKED);
        for (uint64_t i = 0; i < got->count; i++, id += stride)
            check_outcome(m, id, got->duplicate, got->offset + i);
    }
}

static void publish_new(model *m, int count) {
    publish_ids(m, m->count, count, 1);
    m->count += count;
}

static void publish_old(model *m, int stride) {
    publish_ids(m, 0, m->count / stride, stride);
}

static bool note_generation(void *user, bsk_bytes key, bsk_bytes value) {
    (void)value;
    *(uint64_t *)user =
        bsk_pending_number((bsk_bytes){(const char *)key.data + sizeof STREAM, 8}, 0);
    return false;
}

static bsk_id_table table_of(model *m) {
    bsk_id_table table = {m->b->store, m->mem, B(STREAM), 0};
    assert_ok(table.store->scan(table.store, B("ids"), B(""), note_generation, &table.generation));
    return table;
}

typedef struct {
    size_t runs, inputs;
    uint64_t ids;
    bsk_id_run largest;
} summary;

static summary summary_of(model *m) {
    bsk_id_table table = table_of(m);
    bsk_buffer runs = {0};
    summary all = {0};
    assert_ok(bsk_id_runs_get(&table, &runs));
    BSK_EACH_ID_RUN (run, &runs)
        all = (summary){all.runs + 1, all.inputs + !!run->into, all.ids + run->count, *run};
    bsk_buffer_free(&runs, m->mem);
    return all;
}

/* Time passes by whole hours and the window ends on a half, so no id is close to its end. */
static void random_histories_agree_with_a_model(void **state) {
    world *w = *state;
    model *m = begin(w, 21 * HOUR_MS / 2);
    for (int step = 0; step < 600; step++) {
        uint32_t choice = dice_roll(&w->dice, 100);
        if (choice < 80) publish_new(m, 1 + (int)dice_roll(&w->dice, choice < 5 ? 1000 : 20));
        else if (choice < 88) publish_old(m, 20 + (int)dice_roll(&w->dice, 100));
        else if (choice < 92) bsk_sim_shift_wall_clock(w->sim, HOUR_MS);
        else if (choice < 95) bus_restart(m->b);
        else if (choice < 96) assert_ok(bsk_store_verify(m->b->store, NULL));
        else memory_store_fail(m->b->store, STORE_DOUBT_APPLIED + choice % 2, 0, 1);
        assert_in_range(summary_of(m).runs, 0, 40);
    }
    publish_old(m, 1);
    bsk_sim_shift_wall_clock(w->sim, 14 * (int64_t)HOUR_MS);
    publish_new(m, 1);
    WAIT_UNTIL(w, summary_of(m).ids == 1);
    assert_int_equal(rows_in(m->b, "ids"), 3);
}

static store_fault refuse_merges_alone(void *user, const bsk_write *write) {
    (void)user;
    bool has_messages =
        write_touches(write, BSK_OP_APPEND, NULL) || write_touches(write, BSK_OP_PUT, "results");
    return !has_messages && write_touches(write, BSK_OP_ERASE, "ids") ? STORE_FULL : STORE_WORKS;
}

/* The first id is overdue, so the large run that holds it is being merged. */
static model *stop_in_a_merge(world *w) {
    model *m = begin(w, 4 * (int64_t)HOUR_MS);
    publish_new(m, 1);
    bsk_sim_shift_wall_clock(w->sim, 3 * (int64_t)HOUR_MS);
    while (summary_of(m).largest.count < 20000) {
        assert_true(m->count + BATCH <= MOST_IDS);
        publish_new(m, BATCH);
    }
    world_settle(w);
    memory_store_judge(m->b->store, refuse_merges_alone, NULL);
    bsk_sim_shift_wall_clock(w->sim, 3 * (int64_t)HOUR_MS);
    publish_ids(m, 0, 1, 1);
    world_settle(w);
    assert_true(summary_of(m).inputs);
    return m;
}

static void ids_are_found_on_both_sides_of_an_unfinished_merge(void **state) {
    model *m = stop_in_a_merge(*state);
    publish_old(m, 1);
    assert_true(summary_of(m).inputs);
    assert_ok(bsk_store_verify(m->b->store, NULL));
    bus_restart(m->b);
    memory_store_heal(m->b->store);
    WAIT_UNTIL(m->b->w, !summary_of(m).inputs);
    assert_int_equal(summary_of(m).ids, m->count);
    publish_old(m, 3);
    assert_ok(bsk_store_verify(m->b->store, NULL));
}

static void a_step_of_a_merge_may_be_in_doubt(void **state) {
    for (int applied = 0; applied < 2; applied++, world_renew(*state)) {
        model *m = stop_in_a_merge(*state);
        memory_store_heal(m->b->store);
        memory_store_fail(m->b->store, applied ? STORE_DOUBT_APPLIED : STORE_DOUBT_LOST, 0, 1);
        WAIT_UNTIL(m->b->w, !summary_of(m).inputs);
        assert_int_equal(summary_of(m).ids, m->count);
        publish_old(m, 7);
        assert_ok(bsk_store_verify(m->b->store, NULL));
    }
}

static bsk_err count_own_ids(void *user, bsk_id_row row, const bsk_stored_id *id) {
    (void)row;
    int number;
    memcpy(&number, (const char *)id->key.data + 1, sizeof number);
    *(int *)user += number > 0 && number <= SOUGHT;
    return BSK_OK;
}

/* Looks for SOUGHT ids, and returns how many blocks the filters let through. */
static size_t search(model *m, bsk_id_index *index, size_t cache_bytes, int first) {
    bsk_id_table table = table_of(m);
    uint64_t hashes[SOUGHT];
    for (int id = first; id < first + SOUGHT; id++) {
        uint8_t key[1 + sizeof id] = {0};
        memcpy(key + 1, &id, sizeof id);
        hashes[id - first] = bsk_id_hash(table.generation, BSK_KEY(key));
    }
    bsk_buffer blocks = {0};
    assert_ok(bsk_id_index_load(index, &table));
    assert_ok(bsk_id_index_search(index, &table, cache_bytes, hashes, SOUGHT, &blocks));
    assert_in_range(index->cached_bytes, 0, cache_bytes);
    size_t count = blocks.size / sizeof(bsk_id_row);
    int found = 0;
    assert_ok(bsk_id_blocks_get(&table, &blocks, count_own_ids, &found));
    if (first == 1) assert_int_equal(found, SOUGHT);
    bsk_buffer_free(&blocks, m->mem);
    return count;
}

static void filters_spare_most_reads_and_keep_to_their_memory(void **state) {
    model *m = stop_in_a_merge(*state);
    bsk_id_index index = {0};
    assert_in_range(search(m, &index, BSK_ID_CACHE_BYTES, MOST_IDS), 0, SOUGHT / 20);
    static const size_t sizes[] = {BSK_ID_CACHE_BYTES, 20000, 0, 50000};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) search(m, &index, sizes[i], 1);
    bsk_id_index_free(&index, m->mem);
}

static void a_damaged_run_holds_up_no_other_merge(void **state) {
    model *m = begin(*state, HOUR_MS);
    publish_new(m, 1);
    bsk_side_key key;
    bsk_id_row_key(&key, B(STREAM), table_of(m).generation, BSK_ROW_ID_BLOCK,
                   summary_of(m).largest.number, 0);
    assert_ok(commit_ops(m->b->store, PUT(B("ids"), bsk_side_bytes(&key), B("\x05"))));
    for (int i = 0; i < 40; i++) {
        publish_new(m, 1);
        world_pass(m->b->w, 500);
    }
    assert_in_range(summary_of(m).runs, 2, 12);
    send_with(m->out, 0, .id = BSK_KEY((int){0}));
    expect_outcomes(m->out, BSK_FAILED, 41, 1, "malformed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_histories_agree_with_a_model),
        cmocka_unit_test(ids_are_found_on_both_sides_of_an_unfinished_merge),
        cmocka_unit_test(a_step_of_a_merge_may_be_in_doubt),
        cmocka_unit_test(filters_spare_most_reads_and_keep_to_their_memory),
        cmocka_unit_test(a_damaged_run_holds_up_no_other_merge),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
