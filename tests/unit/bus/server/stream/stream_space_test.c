/* Dead letters on a full store, and what a trim leaves in the store. */
#include "bus/server/stream/record.h"
#include "support/bus_stream.h"
#include "support/store_ops.h"

#include <busker/admin.h>
#include <busker/recovery.h>

static uint64_t dead_letters(test_bus *b) {
    return extent_in(b->store, B(DEAD_LETTERS)).end;
}

static void dead_letters_and_redrives_go_on_while_the_store_is_full(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    retain(b, .acked = true);
    memory_store_fail(b->store, STORE_CAPPED, 0, BSK_UNBOUNDED);
    bus_restart(b);
    bsk_consumer *in = join_group(b);
    assert_ok(bsk_give_up(take(in, 0, 1), "no"));
    ack_numbers(in, 1, 2);
    WAIT_UNTIL(b->w, extent_of(b).start == 3);
    assert_ok(bsk_redrive(b->bus, STREAM, BSK_OPTIONS(bsk_repair_options, .group = "g"),
                          PATIENCE_MS, NULL));
    assert_ok(bsk_give_up(take(in, 0, 1), "no again"));
    WAIT_UNTIL(b->w, dead_letters(b) == 2);
}

typedef struct {
    world *w;
    bsk_producer *intruder;
    bsk_delivery *doomed[2];
    bool staged;
} crowd;

/* Behind the first dead letter's write wait another, an ordinary message, and a third. */
static store_fault queue_up_both_kinds(void *user, const bsk_write *write) {
    crowd *all = user;
    if (all->staged || !write->uses_reserve) return STORE_CAPPED;
    all->staged = true;
    assert_ok(bsk_give_up(all->doomed[0], "no"));
    world_settle(all->w);
    publish_numbers(all->intruder, 9, 1);
    world_settle(all->w);
    assert_ok(bsk_give_up(all->doomed[1], "no"));
    world_settle(all->w);
    return STORE_CAPPED;
}

static void ordinary_publishers_get_none_of_the_reserve(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    bsk_consumer *in = join_group(b);
    bsk_delivery *first = take(in, 0, 1);
    crowd *all = world_alloc(b->w, sizeof *all, NULL);
    *all = (crowd){b->w, .intruder = open_producer(b, DEAD_LETTERS, NULL)};
    for (int i = 0; i < 2; i++) all->doomed[i] = take(in, i + 1, 1);
    memory_store_judge(b->store, queue_up_both_kinds, all);
    assert_ok(bsk_give_up(first, "no"));
    world_pass(b->w, 500); /* less than a refused dead letter would wait */
    expect_outcomes(all->intruder, BSK_FAILED, 0, 1, STORE_FULL_REASON);
    assert_int_equal(dead_letters(b), 3);
}

typedef struct {
    bsk_store *store;
    uint64_t limit;
} disk;

static store_fault refuse_beyond_the_reserve(void *user, const bsk_write *write) {
    const disk *room = user;
    uint64_t bytes = 0;
    for (size_t i = 0; i < write->op_count; i++)
        if (write->ops[i].kind == BSK_OP_APPEND) bytes += write->ops[i].record.data.size;
    uint64_t used =
        extent_in(room->store, B(STREAM)).bytes + extent_in(room->store, B(DEAD_LETTERS)).bytes;
    return bytes && used + bytes > room->limit ? STORE_FULL : STORE_WORKS;
}

static void more_dead_letters_than_the_reserve_holds_go_in_turn(void **state) {
    enum { COUNT = 12, SIZE = 10000 };
    test_bus *b = bus_start(*state, NULL);
    retain(b, .acked = true);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int i = 0; i < COUNT; i++) assert_ok(bsk_publish(out, filler(0, SIZE), NULL, PATIENCE_MS));
    expect_acks(out, 0, COUNT);
    disk *room = world_alloc(b->w, sizeof *room, NULL);
    *room = (disk){b->store, extent_of(b).bytes};
    memory_store_judge(b->store, refuse_beyond_the_reserve, room);
    bsk_consumer *in = join_group(b);
    bsk_delivery *taken[COUNT];
    for (int i = 0; i < COUNT; i++) assert_ok(bsk_next(in, PATIENCE_MS, &taken[i]));
    for (int i = COUNT; i-- > 0;) assert_ok(bsk_give_up(taken[i], "no"));
    world_pass(b->w, 500);
    room->limit += 5 * SIZE / 2;
    WAIT_UNTIL(b->w, extent_of(b).start == COUNT);
    assert_int_equal(dead_letters(b), COUNT);
}

static uint64_t start_of_record_at(test_bus *b, uint64_t offset) {
    bsk_read_record record;
    assert_ok(bsk_record_read(b->store, NULL, B(STREAM), offset, &record));
    bsk_batch_unref(record.batch);
    return record.first;
}

/* The first few leave alone, and the rest together. */
static void store_one_record(test_bus *b) {
    store_numbers(b, 0, 11);
    assert_true(start_of_record_at(b, 10) < 8);
}

static void expect_stored_from(test_bus *b, int number) {
    assert_int_equal(start_of_record_at(b, 10), number);
    assert_ok(bsk_store_verify(b->store, NULL));
    bus_restart(b);
    ack_numbers(open_reader(b), number, 11 - number);
}

static void a_trim_inside_a_record_erases_the_messages_before_it(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_one_record(b);
    assert_ok(bsk_trim(b->bus, STREAM,
                       BSK_OPTIONS(bsk_repair_options, .to = BSK_FROM_OFFSET, .to_offset = 8),
                       PATIENCE_MS, NULL));
    expect_stored_from(b, 8);
}

static void retention_by_acks_erases_part_of_a_record_too(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_one_record(b);
    retain(b, .acked = true);
    ack_numbers(join_group(b), 0, 9);
    WAIT_UNTIL(b->w, extent_of(b).start == 9);
    expect_stored_from(b, 9);
}

static void a_record_that_an_earlier_trim_left_whole_is_shortened_at_a_load(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_one_record(b);
    assert_ok(commit_ops(b->store, TRIM(B(STREAM), 8)));
    bus_restart(b);
    info_of(b, STREAM);
    world_settle(b->w);
    expect_stored_from(b, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dead_letters_and_redrives_go_on_while_the_store_is_full),
        cmocka_unit_test(ordinary_publishers_get_none_of_the_reserve),
        cmocka_unit_test(more_dead_letters_than_the_reserve_holds_go_in_turn),
        cmocka_unit_test(a_trim_inside_a_record_erases_the_messages_before_it),
        cmocka_unit_test(retention_by_acks_erases_part_of_a_record_too),
        cmocka_unit_test(a_record_that_an_earlier_trim_left_whole_is_shortened_at_a_load),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
