/* Streams against the clock, broken links and a failing store. */
#include "busker/v1/store.pb-c.h"
#include "support/bus_stream.h"
#include "support/store_ops.h"
#include <busker/admin.h>
#include <busker/recovery.h>
#include <stdio.h>

enum { MINUTE_MS = 60000 };

typedef struct {
    test_bus *b;
    bsk_producer *out;
    void (*meanwhile)(test_bus *b, bsk_producer *out);
    store_fault fault;
} stall;

static store_fault stall_an_append(void *user, const bsk_write *write) {
    const stall *plan = user;
    if (!write_touches(write, BSK_OP_APPEND, NULL)) return STORE_WORKS;
    memory_store_judge(plan->b->store, NULL, NULL);
    plan->meanwhile(plan->b, plan->out);
    return plan->fault;
}

/* Publishes the number, and acts while the store is writing it. */
static void publish_and_stall(stall plan, int number) {
    memory_store_judge(plan.b->store, stall_an_append, &plan);
    publish_numbers(plan.out, number, 1);
    world_settle(plan.b->w);
}

static void cut(test_bus *b, bsk_producer *out) {
    (void)out;
    bus_cut(b);
}

static void publish_6_and_cut(test_bus *b, bsk_producer *out) {
    publish_numbers(out, 6, 1);
    stats_of(out);
    bus_cut(b);
}

static void resends_are_stored_once_across_links_restarts_and_trims(void **state) {
    test_bus *b = bus_start(*state, NULL), *other = bus_add_client(b);
    open_producer(other, STREAM, NULL); /* keeps it loaded */
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int round = 0; round < 3; round++) {
        publish_and_stall((stall){b, out, cut, STORE_WORKS}, 2 * round);
        publish_numbers(out, 2 * round + 1, 1);
        if (round == 2) {
            expect_stream(other, 0, 1, 2, 3, 4);
            retain(other, .bytes = 1);
            WAIT_UNTIL(b->w, extent_of(b).start == 5);
            retain(other);
        }
        if (round > 0) bus_restart(b);
        expect_no_outcome(b, out);
        bus_heal(b);
        expect_acks(out, 2 * (uint64_t)round, 2);
    }
    expect_stream(b, 5);
    assert_int_equal(extent_of(b).end, 6);
}

static void a_refused_message_is_not_taken_for_a_duplicate(void **state) {
    test_bus *b = bus_start(*state, NULL);
    open_producer(bus_add_client(b), STREAM, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_numbers(out, 0, 5);
    expect_acks(out, 0, 5);
    publish_and_stall((stall){b, out, publish_6_and_cut, STORE_CAPPED}, 5);
    assert_int_equal(extent_of(b).end, 5);
    bus_heal(b);
    expect_acks(out, 5, 2);
    expect_stream(b, 0, 1, 2, 3, 4, 5, 6);
}

static void outlast_the_producers_patience(test_bus *b, bsk_producer *out) {
    bus_cut(b);
    world_settle(b->w);
    bus_heal(b);
    world_pass(b->w, 100); /* its Open now waits for this write */
    bus_cut(b);
    expect_outcomes(out, BSK_UNKNOWN, 0, 1, "");
    bus_heal(b);
    WAIT_UNTIL(b->w, local_stats_of(out).connected);
}

static void a_publish_that_lands_after_its_unknown_disturbs_nothing(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, PRODUCER_WITH(.unknown_after_ms = 1000));
    publish_and_stall((stall){b, out, outlast_the_producers_patience, STORE_WORKS}, 0);
    expect_no_outcome(b, out);
    publish_and_stall((stall){b, out, cut, STORE_WORKS}, 1);
    bus_heal(b);
    expect_acks(out, 1, 1);
    expect_stream(b, 0, 1);
}

static void a_forgotten_producers_resends_end_unknown(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .remembered_producers = 2));
    test_bus *other = bus_add_client(b);
    open_reader(other);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_and_stall((stall){b, out, cut, STORE_WORKS}, 0);
    for (int i = 1; i < 4; i++) store_numbers(other, i, 1);
    publish_numbers(out, 4, 1);
    bus_heal(b);
    expect_outcomes(out, BSK_UNKNOWN, 0, 1, "forgotten");
    expect_acks(out, 1, 1);
    /* One that never stored anything cannot have been forgotten. */
    publish_and_stall((stall){b, out = open_producer(b, STREAM, NULL), cut, STORE_CAPPED}, 5);
    bus_heal(b);
    expect_acks(out, 0, 1);
    expect_stream(b, 0, 1, 2, 3, 4, 5);
}

static bool note_size(void *user, bsk_bytes key, bsk_bytes value) {
    (void)key;
    *(size_t *)user = value.size;
    return false;
}

static void endless_producers_leave_bounded_state_and_a_short_load(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .remembered_producers = 8));
    bsk_consumer *keeper = open_reader(b, .from = BSK_FROM_END, .limit = 1);
    long bytes = 0;
    for (int i = 0; i < 1100; i++) {
        store_numbers(b, i, 1);
        if (i == 100) bytes = b->w->heap.bytes;
    }
    assert_in_range(b->w->heap.bytes, 0, bytes + 20000);
    size_t row_size = 0;
    assert_ok(b->store->scan(b->store, bsk_text("producers"), bsk_text(""), note_size, &row_size));
    assert_in_range(row_size, 8 * 8, 16 * 12);
    close_consumer(b, keeper);
    bus_restart(b);
    uint64_t read = memory_store_counts(b->store).records_read;
    assert_int_equal(info_of(b, STREAM).end, 1100);
    assert_in_range(memory_store_counts(b->store).records_read - read, 1, 100);
}

static void flood_and_leave(test_bus *b, bsk_producer *out) {
    bsk_bytes payload = noise(b->w, 40000);
    int opened = 0;
    for (; opened < 10 && !bsk_producer_open(b->bus, STREAM, NULL, 100, &out); opened++) {
        assert_ok(bsk_publish(out, payload, NULL, 0));
        bsk_producer_abandon(out);
        world_settle(b->w);
    }
    assert_int_equal(opened, 3);
}

static void what_departed_producers_leave_for_a_slow_disk_is_bounded(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_window_bytes = 100000));
    publish_and_stall((stall){b, open_producer(b, STREAM, NULL), flood_and_leave, STORE_WORKS}, 0);
    store_numbers(b, 0, 1);
    assert_int_equal(extent_of(b).end, 5);
}

static void a_holder_that_was_cut_off_is_fenced_even_after_a_restart(void **state) {
    test_bus *b = bus_start(*state, NULL), *other = bus_add_client(b);
    bsk_producer *out = open_producer(b, STREAM, PRODUCER_WITH(.name = "n"));
    bus_restart(b);
    publish_numbers(out, 0, 1);
    expect_acks(out, 0, 1);
    bus_cut(b);
    world_settle(b->w);
    publish_numbers(out, 1, 1);
    close_producer(other, open_producer(other, STREAM, PRODUCER_WITH(.name = "n")));
    bus_restart(b);
    bus_heal(b);
    expect_outcomes(out, BSK_FAILED, 1, 1, "taken the name");
    assert_err(publish_number(out, 2, NULL, 0), BSK_EFENCED);
    expect_stream(b, 0);
}

static void a_stream_that_loses_its_lease_reloads_before_it_writes(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bsk_write usurper = {.lease = bsk_text(STREAM)};
    b->store->commit(b->store, (bsk_write *[]){&usurper}, 1);
    publish_numbers(out, 0, 2);
    expect_acks(out, 0, 2);
    expect_stream(b, 0, 1);
    b->store->commit(b->store, (bsk_write *[]){&usurper}, 1);
    assert_int_equal(usurper.result, BSK_EFENCED);
}

static void a_store_that_takes_nothing_still_reads_and_recovers(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_numbers(out, 0, 1);
    expect_acks(out, 0, 1);
    publish_and_stall((stall){b, out, cut, STORE_DOUBT_LOST}, 1);
    memory_store_fail(b->store, STORE_FULL, 0, BSK_UNBOUNDED);
    bus_heal(b);
    /* With no new epoch, the write in doubt has not been shut out. */
    expect_outcomes(out, BSK_UNKNOWN, 1, 1, STORE_FULL_REASON);
    bsk_consumer *in = open_reader(b), *refused;
    ack_numbers(in, 0, 1);
    assert_err(
        bsk_consumer_open(b->bus, "stream:new", CONSUMER_WITH(.group = "g"), PATIENCE_MS, &refused),
        BSK_EFULL);
    assert_contains(bsk_detail(), STORE_FULL_REASON);
    publish_numbers(out, 2, 1);
    expect_outcomes(out, BSK_FAILED, 2, 1, STORE_FULL_REASON);
    memory_store_heal(b->store);
    ack_numbers(join_group(b), 0, 1);
    publish_numbers(out, 3, 1);
    expect_acks(out, 3, 1);
    ack_numbers(in, 3, 1);
}

static void damage_to_what_a_load_needs_refuses_that_stream_alone(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_singly(b, 0, 3);
    leave_group(b, join_group(b));
    bus_restart(b);
    bsk_producer *out;
    memory_store_damage_record(b->store, STREAM, 1);
    assert_err(bsk_producer_open(b->bus, STREAM, NULL, PATIENCE_MS, &out), BSK_EDAMAGED);
    open_producer(b, "stream:t", NULL);
    memory_store_heal(b->store);
    memory_store_damage_table(b->store, "groups");
    assert_err(bsk_producer_open(b->bus, STREAM, NULL, PATIENCE_MS, &out), BSK_EDAMAGED);
    assert_contains(bsk_detail(), STORE_DAMAGE_REASON);
    memory_store_heal(b->store);
    expect_stream(b, 0, 1, 2);
}

static void damage_to_what_a_group_has_acked_does_not_stop_it(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_singly(b, 0, 3);
    bsk_consumer *in = join_group(b);
    take(in, 0, 1);
    ack_numbers(in, 1, 1);
    leave_group(b, in);
    bus_restart(b);
    open_producer(b, STREAM, NULL);
    memory_store_damage_record(b->store, STREAM, 1);
    in = join_group(b);
    int sum = 0;
    for (int i = 0; i < 2; i++) {
        bsk_delivery *got;
        assert_ok(bsk_next(in, PATIENCE_MS, &got));
        sum += 1 << number_of(got);
        assert_ok(bsk_ack(got, NULL));
    }
    assert_int_equal(sum, 1 << 0 | 1 << 2);
}

static void a_reader_resumes_exactly_and_hears_of_a_replaced_stream(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_reader(b, .from = BSK_FROM_END, .limit = 12);
    store_numbers(b, 0, 10);
    ack_numbers(in, 0, 4);
    bus_restart(b);
    world_pass(b->w, 1000);
    ack_numbers(in, 4, 6);
    expect_no_error(b, in);
    b->store = b->server->options.store = world_adopt_store(b->w, memory_store_new());
    bus_restart(b);
    store_numbers(b, 100, 20);
    expect_error(in, BSK_GAP);
    ack_numbers(in, 100, 2);
    expect_no_message(b, in);
}

static bsk_store *backup_of(test_bus *b) {
    bsk_store *copy = world_adopt_store(b->w, memory_store_new());
    world_settle(b->w);
    assert_ok(bsk_store_copy(b->store, copy, NULL));
    return copy;
}

static void restore(test_bus *b, bsk_store *backup) {
    assert_ok(bsk_store_mark_restored(backup, NULL));
    b->store = b->server->options.store = backup;
    bus_restart(b);
}

static uint64_t redrive(test_bus *b) {
    bsk_repair_result result = {.size = sizeof result};
    assert_ok(bsk_redrive(b->bus, STREAM, BSK_OPTIONS(bsk_repair_options, .group = "g"),
                          PATIENCE_MS, &result));
    return result.repeated;
}

static void a_restore_neither_repeats_nor_drops_a_redrive(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 2);
    bsk_consumer *in = join_group(b);
    for (int i = 0; i < 2; i++) assert_ok(bsk_give_up(take(in, i, 1), "poison"));
    WAIT_UNTIL(b->w, info_of(b, DEAD_LETTERS).end == 2);
    assert_int_equal(redrive(b), 2);
    ack_numbers(in, 0, 1);
    leave_group(b, in);

    restore(b, backup_of(b));
    in = join_group(b);
    ack_numbers(in, 1, 1);
    assert_int_equal(redrive(b), 0);
    expect_no_message(b, in);
}

static void acks_from_beyond_a_copy_that_was_put_back_settle_nothing(void **state) {
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    bsk_consumer *in = join_group(far);
    bsk_store *copy = backup_of(b);
    store_numbers(b, 0, 2);
    bsk_delivery *acked = take(in, 0, 1), *in_hand = take(in, 1, 1);
    bus_cut(far);
    assert_ok(bsk_ack(acked, NULL));
    b->store = b->server->options.store = copy; /* it is not marked as restored */
    bus_restart(b);
    store_numbers(b, 100, 3);
    bus_heal(far);
    ack_numbers(in, 100, 3);
    assert_err(bsk_ack(in_hand, NULL), BSK_EUNREACHABLE);
}

static void only_consumers_that_were_ahead_hear_of_a_restore(void **state) {
    test_bus *b = bus_start(*state, NULL), *early = bus_add_client(b), *late = bus_add_client(b);
    bsk_consumer *level[] = {open_reader(early), open_reader(early, .group = "level")};
    bsk_consumer *ahead[] = {open_reader(late), open_reader(late, .group = "ahead")};
    store_numbers(b, 0, 5);
    for (int i = 0; i < 2; i++) ack_numbers(level[i], 0, 5), ack_numbers(ahead[i], 0, 5);
    bsk_store *backup = backup_of(b);
    bus_cut(early);
    store_numbers(b, 5, 3);
    for (int i = 0; i < 2; i++) ack_numbers(ahead[i], 5, 3);
    bus_cut(late);

    restore(b, backup);
    store_numbers(b, 100, 10);             /* past where they were */
    retain(b, .age_ms = 1000 * MINUTE_MS); /* which writes its row again */
    restore(b, backup_of(b));
    bus_heal(early);
    bus_heal(late);
    for (int i = 0; i < 2; i++) {
        expect_error(ahead[i], BSK_GAP);
        ack_numbers(ahead[i], 100, 10);
        ack_numbers(level[i], 100, 10);
        expect_no_error(b, level[i]);
    }
    bus_restart(b);
    world_pass(b->w, 1000);
    for (int i = 0; i < 2; i++) expect_no_error(b, ahead[i]);
}

static void a_reader_that_slept_through_more_than_eight_restores_hears_of_a_gap(void **state) {
    test_bus *b = bus_start(*state, NULL), *sleepers[] = {bus_add_client(b), bus_add_client(b)};
    bsk_consumer *readers[2];
    store_numbers(b, 0, 3);
    for (int i = 0; i < 9; i++) {
        if (i < 2) {
            ack_numbers(readers[i] = open_reader(sleepers[i]), 0, 3);
            bus_cut(sleepers[i]);
        }
        restore(b, backup_of(b));
    }
    store_numbers(b, 3, 1);
    for (int i = 0; i < 2; i++) bus_heal(sleepers[i]);
    expect_error(readers[0], BSK_GAP);
    ack_numbers(readers[0], 0, 4);
    ack_numbers(readers[1], 3, 1);
    expect_no_error(b, readers[1]);
}

static store_fault cut_during_a_trim(void *user, const bsk_write *write) {
    test_bus *b = user;
    if (!write_touches(write, BSK_OP_TRIM, STREAM)) return STORE_WORKS;
    bus_cut(b);
    world_pass(b->w, 1);
    bus_heal(b);
    return STORE_WORKS;
}

static void a_repair_whose_answer_is_lost_ends_unknown(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    memory_store_judge(b->store, cut_during_a_trim, b);
    const bsk_repair_options *all = BSK_OPTIONS(bsk_repair_options, .to = BSK_FROM_END);
    assert_refusal(bsk_trim(b->bus, STREAM, all, PATIENCE_MS, NULL), BSK_EUNKNOWN,
                   "it may have been done");
    WAIT_UNTIL(b->w, extent_of(b).start == 3);
}

static void a_row_whose_lists_are_out_of_step_is_damage(void **state) {
    Busker__V1__ProducersRow producers = BUSKER__V1__PRODUCERS_ROW__INIT;
    Busker__V1__StreamRow stream = BUSKER__V1__STREAM_ROW__INIT;
    producers.ids = stream.former_ends = (uint64_t[]){7};
    producers.n_ids = stream.n_former_ends = stream.identity = 1;
    const struct {
        const char *table, *cause;
        const ProtobufCMessage *row;
    } cases[] = {{"producers", "a ProducersRow is damaged", &producers.base},
                 {"streams", "a StreamRow is damaged", &stream.base}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_bus *b = bus_start(*state, NULL);
        store_numbers(b, 0, 1);
        bsk_store *copy = b->server->options.store = backup_of(b);
        uint8_t packed[64];
        bsk_bytes row = {packed, protobuf_c_message_pack(cases[i].row, packed)};
        assert_ok(commit_ops(copy, PUT(bsk_text(cases[i].table), B(STREAM), row)));
        assert_refusal(bsk_store_verify(copy, NULL), BSK_EDAMAGED, "in 1 place");
        bus_restart(b);
        assert_refusal(bsk_producer_open(b->bus, STREAM, NULL, PATIENCE_MS, &(bsk_producer *){0}),
                       BSK_EDAMAGED, cases[i].cause);
    }
}

static void a_stream_with_all_its_groups_takes_no_new_one(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_store *copy = b->server->options.store = backup_of(b);
    for (int i = 0; i < 4096; i++) {
        char text[32];
        bsk_bytes key = {text, (size_t)snprintf(text, sizeof text, STREAM "%cg%d", 0, i)};
        assert_ok(commit_ops(copy, PUT(B("groups"), key, B(""))));
    }
    bus_restart(b);
    ack_numbers(open_reader(b, .group = "g4095"), 0, 1);
    assert_refusal(bsk_consumer_open(b->bus, STREAM, CONSUMER_WITH(.group = "new"), PATIENCE_MS,
                                     &(bsk_consumer *){0}),
                   BSK_EFULL, "at most 4096 groups");
}

static void a_resend_to_a_restored_stream_is_stored_once_or_ends_unknown(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *known = open_producer(b, STREAM, NULL),
                 *stranger = open_producer(b, STREAM, NULL);
    assert_ok(publish_number(known, 0, NULL, 0));
    while (extent_of(b).end == 0) assert_true(bsk_sim_step(b->w->sim));
    assert_ok(publish_number(stranger, 50, NULL, 0));
    bus_cut(b); /* before the ack */
    publish_numbers(known, 1, 1);
    restore(b, backup_of(b));
    bus_heal(b);
    expect_acks(known, 0, 2);
    expect_outcomes(stranger, BSK_UNKNOWN, 0, 1, "forgotten");
    expect_stream(b, 0, 1);
}

static void a_reader_overtaken_with_messages_in_its_buffer_can_account_for_all(void **state) {
    enum { MANY = 3000 };
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_reader(b, .window_bytes = 50000);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bsk_publish_options *heavy = MESSAGE_WITH(.key = noise(b->w, 1500));
    for (int i = 0; i < MANY; i++) assert_ok(publish_number(out, i, heavy, PATIENCE_MS));
    retain(b, .bytes = 1);
    WAIT_UNTIL(b->w, extent_of(b).start == MANY);
    int got = 0;
    const bsk_channel_error *loss;
    while (bsk_next_error(in, 1, &loss)) ack_numbers(in, got++, 1);
    uint64_t lost = loss->count;
    bus_restart(b);
    lost += expect_error(in, BSK_MESSAGES_LOST)->count;
    expect_no_message(b, in);
    expect_no_error(b, in);
    assert_int_equal((uint64_t)got + lost, MANY);
}

static void times_never_fall(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_sim_shift_wall_clock(b->w->sim, -MINUTE_MS);
    bus_restart(b);
    store_numbers(b, 1, 1);
    bsk_consumer *in = open_reader(b);
    int64_t first_ns = bsk_time_ns(take(in, 0, 1));
    assert_true(first_ns > 0 && bsk_time_ns(take(in, 1, 1)) == first_ns);
}

static void retention_by_age_needs_no_client_and_may_empty_the_log(void **state) {
    test_bus *b = bus_start(*state, NULL);
    retain(b, .age_ms = 10 * MINUTE_MS);
    store_numbers(b, 0, 3);
    world_pass(b->w, 5 * MINUTE_MS);
    store_numbers(b, 3, 2);
    bus_restart(b);
    world_pass(b->w, 2000);
    long calls = b->w->heap.calls;
    world_pass(b->w, 5 * MINUTE_MS - 2100);
    assert_in_range(b->w->heap.calls - calls, 0, 100); /* it sleeps meanwhile */
    assert_int_equal(extent_of(b).start, 0);
    world_pass(b->w, 1100);
    assert_int_equal(extent_of(b).start, 3);
    memory_store_fail(b->store, STORE_DOUBT_LOST, 0, 3);
    world_pass(b->w, 5 * MINUTE_MS + 5000);
    assert_true(extent_of(b).start == 5 && extent_of(b).bytes == 0);
    bus_restart(b);
    store_numbers(b, 5, 1);
    assert_int_equal(bsk_offset(take(open_reader(b), 5, 1)), 5);
    retain(b);
    world_pass(b->w, 20 * MINUTE_MS);
    expect_stream(b, 5);
}

static void retention_by_acks_waits_for_every_group_and_frees_a_full_store(void **state) {
    test_bus *b = bus_start(*state, NULL);
    retain(b, .acked = true);
    store_numbers(b, 0, 10);
    world_pass(b->w, 2000);
    assert_int_equal(extent_of(b).start, 0);
    bsk_consumer *quick = join_group(b), *slow = open_reader(b, .group = "slow");
    open_reader(b, .group = "late", .from = BSK_FROM_END);
    memory_store_fail(b->store, STORE_CAPPED, 0, BSK_UNBOUNDED);
    ack_numbers(quick, 0, 10);
    ack_numbers(slow, 0, 4);
    take(slow, 4, 1);
    ack_numbers(slow, 5, 5);
    leave_group(b, slow);
    bsk_producer *out = open_producer(b, STREAM, PRODUCER_WITH(.counts_only = true));
    for (int i = 0; i < 100; i++) {
        publish_numbers(out, 10, 1);
        world_pass(b->w, 10);
    }
    assert_int_equal(extent_of(b).start, 4);
    expect_stream(b, 4, 5, 6, 7, 8, 9);
}

static void start_draining(test_bus *b, bsk_producer *out) {
    assert_err(bsk_bus_drain(b->server->bus, 10), BSK_ETIMEOUT);
    publish_numbers(out, 1, 1);
    world_settle(b->w);
}

static void a_drain_confirms_what_is_being_written_and_leaves_the_rest(void **state) {
    test_bus *b = bus_start(*state, NULL);
    retain(b, .age_ms = MINUTE_MS);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_and_stall((stall){b, out, start_draining, STORE_WORKS}, 0);
    assert_ok(bsk_bus_drain(b->server->bus, 100));
    expect_acks(out, 0, 1);
    expect_no_outcome(b, out);
    bus_restart(b);
    expect_acks(out, 1, 1);
    expect_stream(b, 0, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resends_are_stored_once_across_links_restarts_and_trims),
        cmocka_unit_test(a_refused_message_is_not_taken_for_a_duplicate),
        cmocka_unit_test(a_publish_that_lands_after_its_unknown_disturbs_nothing),
        cmocka_unit_test(a_forgotten_producers_resends_end_unknown),
        cmocka_unit_test(endless_producers_leave_bounded_state_and_a_short_load),
        cmocka_unit_test(what_departed_producers_leave_for_a_slow_disk_is_bounded),
        cmocka_unit_test(a_holder_that_was_cut_off_is_fenced_even_after_a_restart),
        cmocka_unit_test(a_stream_that_loses_its_lease_reloads_before_it_writes),
        cmocka_unit_test(a_store_that_takes_nothing_still_reads_and_recovers),
        cmocka_unit_test(damage_to_what_a_load_needs_refuses_that_stream_alone),
        cmocka_unit_test(damage_to_what_a_group_has_acked_does_not_stop_it),
        cmocka_unit_test(a_reader_resumes_exactly_and_hears_of_a_replaced_stream),
        cmocka_unit_test(a_restore_neither_repeats_nor_drops_a_redrive),
        cmocka_unit_test(acks_from_beyond_a_copy_that_was_put_back_settle_nothing),
        cmocka_unit_test(only_consumers_that_were_ahead_hear_of_a_restore),
        cmocka_unit_test(a_reader_that_slept_through_more_than_eight_restores_hears_of_a_gap),
        cmocka_unit_test(a_repair_whose_answer_is_lost_ends_unknown),
        cmocka_unit_test(a_row_whose_lists_are_out_of_step_is_damage),
        cmocka_unit_test(a_stream_with_all_its_groups_takes_no_new_one),
        cmocka_unit_test(a_resend_to_a_restored_stream_is_stored_once_or_ends_unknown),
        cmocka_unit_test(a_reader_overtaken_with_messages_in_its_buffer_can_account_for_all),
        cmocka_unit_test(times_never_fall),
        cmocka_unit_test(retention_by_age_needs_no_client_and_may_empty_the_log),
        cmocka_unit_test(retention_by_acks_waits_for_every_group_and_frees_a_full_store),
        cmocka_unit_test(a_drain_confirms_what_is_being_written_and_leaves_the_rest),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
