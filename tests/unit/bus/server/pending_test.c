/* What an operator sees of a group's waiting messages, and can do about them. */
#include "support/bus_stream.h"
#include "support/store_ops.h"

#include "bus/server/stream/retry_rows.h"
#include "busker/v1/store.pb-c.h"
#include <busker/admin.h>
#include <busker/recovery.h>
#include <stdio.h>

#define WITH(...) BSK_OPTIONS(bsk_repair_options, .group = "g", __VA_ARGS__)
#define THE_GROUP BSK_OPTIONS(bsk_repair_options, .group = "g")
#define HOUR_NS (INT64_C(3600) * 1000000000)

enum { HOUR_MS = 3600 * 1000, MOST_LISTED = 1000 };

typedef struct {
    bsk_group_info info; /* its pointers are stale */
    char key[256], redriven[64];
} figures;

static void see_group(void *user, const bsk_group_info *group) {
    figures *out = user;
    out->info = *group;
    (void)snprintf(out->key, sizeof out->key, "%s", group->blocking_key);
    for (size_t i = 0, used = 0; i < group->redriven_count; i++)
        used += (size_t)snprintf(out->redriven + used, sizeof out->redriven - used, "%d-%d ",
                                 (int)group->redriven[2 * i], (int)group->redriven[2 * i + 1]);
}

static figures figures_of(test_bus *b) {
    figures out = {0};
    assert_ok(bsk_survey(
        b->bus,
        BSK_OPTIONS(bsk_survey_options, .address = STREAM, .user = &out, .group = see_group),
        PATIENCE_MS));
    return out;
}

static bool has_counts(test_bus *b, uint64_t held, uint64_t retrying, uint64_t blocked) {
    bsk_group_info group = figures_of(b).info;
    return group.held == held && group.retrying == retrying && group.blocked == blocked;
}

typedef struct {
    char text[512]; /* of the first few: state, offset, key, attempts and error */
    size_t count;
    uint64_t offsets[MOST_LISTED];
    bsk_pending_info last;
} list;

static void see_message(void *user, const bsk_pending_info *message) {
    static const char letters[] = " hrb";
    list *out = user;
    size_t used = strlen(out->text);
    (void)snprintf(out->text + used, sizeof out->text - used, "%c%d/%s/%d/%s ",
                   letters[message->state], (int)message->offset, message->key,
                   (int)message->attempts, message->error);
    assert_true(out->count < MOST_LISTED);
    out->offsets[out->count++] = message->offset;
    out->last = *message;
}

static list list_of(test_bus *b, bsk_pending_state only, uint64_t limit) {
    list out = {0};
    assert_ok(bsk_list_pending(b->bus, STREAM,
                               BSK_OPTIONS(bsk_pending_options, .group = "g", .only = only,
                                           .limit = limit, .visit = see_message, .user = &out),
                               PATIENCE_MS));
    return out;
}

static uint64_t repeated_by(test_bus *b, bsk_repair *call, const bsk_repair_options *options) {
    bsk_repair_result result = {.size = sizeof result};
    assert_ok(call(b->bus, STREAM, options, PATIENCE_MS, &result));
    return result.repeated;
}

static void store_keyed(test_bus *b, int first, int count, const char *key) {
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int i = first; i < first + count; i++)
        assert_ok(publish_number(out, i, MESSAGE_WITH(.key = bsk_text(key)), PATIENCE_MS));
    expect_acks(out, 0, (uint64_t)count);
    close_producer(b, out);
}

static void assert_due_in_hours(test_bus *b, int64_t due_ns, int hours) {
    int64_t wait_ns = due_ns - bsk_wall_ns(b->server->rt);
    assert_true(wait_ns > hours * HOUR_NS - HOUR_NS / 2 && wait_ns <= hours * HOUR_NS);
}

static void retries_are_counted_listed_and_made_due(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 4);
    bsk_consumer *in = join_group(b);
    assert_ok(bsk_nack_after(take(in, 0, 1), "la\nter", 2 * HOUR_MS));
    assert_ok(bsk_postpone(take(in, 1, 1), HOUR_MS));
    bsk_delivery *failing = take(in, 2, 1);
    ack_numbers(in, 3, 1);
    assert_ok(bsk_nack_after(failing, "soon", 1));
    bsk_delivery *again = take(in, 2, 2);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    assert_true(has_counts(b, 1, 2, 0));
    assert_due_in_hours(b, figures_of(b).info.next_retry_ns, 1); /* not the held one's time */
    assert_string_equal(list_of(b, 0, 0).text,
                        "h2//1/soon r0//1/la ter r1//0/its consumer put it off ");
    assert_true(list_of(b, BSK_PENDING_HELD, 0).last.holder.node);
    assert_due_in_hours(b, list_of(b, BSK_PENDING_RETRYING, 1).last.due_ns, 2);

    assert_ok(bsk_ack(again, NULL));
    leave_group(b, in);
    bus_restart(b);
    assert_true(has_counts(b, 0, 2, 0));
    assert_due_in_hours(b, figures_of(b).info.next_retry_ns, 1);
    assert_int_equal(repeated_by(b, bsk_retry_now, WITH(.dry_run = true)), 2);
    assert_due_in_hours(b, figures_of(b).info.next_retry_ns, 1);
    assert_int_equal(repeated_by(b, bsk_retry_now, THE_GROUP), 2);
    assert_due_in_hours(b, figures_of(b).info.next_retry_ns, 0);
    in = join_group(b);
    ack_numbers(in, 1, 1);
    assert_ok(bsk_ack(take(in, 0, 2), NULL));
    WAIT_UNTIL(b->w, has_counts(b, 0, 0, 0));
    assert_int_equal(figures_of(b).info.next_retry_ns, 0);
}

static void blocked_messages_name_their_key_in_memory_and_in_the_store(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_keyed(b, 0, 2, "few");
    store_keyed(b, 2, 3, "many\xff");
    bsk_consumer *in = join_group(b, .ordered = true);
    bsk_delivery *few = take(in, 0, 1), *many = take(in, 2, 1);
    WAIT_UNTIL(b->w, has_counts(b, 2, 0, 3));
    assert_string_equal(figures_of(b).key, "many?");
    assert_string_equal(list_of(b, 0, 0).text,
                        "h0/few/0/ h2/many?/0/ b1/few/0/ b3/many?/0/ b4/many?/0/ ");

    assert_ok(bsk_nack_after(many, "no", HOUR_MS));
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    assert_true(has_counts(b, 1, 1, 3));
    assert_string_equal(figures_of(b).key, "many?");
    assert_ok(bsk_ack(few, NULL));
    ack_numbers(in, 1, 1);
    leave_group(b, in);
    bus_restart(b);
    assert_true(has_counts(b, 0, 1, 2));
    assert_string_equal(figures_of(b).key, "many?");
    assert_string_equal(list_of(b, 0, 0).text, "r2/many?/1/no b3/many?/0/ b4/many?/0/ ");
    assert_ok(bsk_store_verify(b->store, NULL));
}

static void a_message_that_is_only_next_for_its_key_is_no_retry(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_keyed(b, 0, 3, "a");
    store_keyed(b, 3, 1, "b");
    bsk_consumer *in = join_group(b, .ordered = true);
    bsk_delivery *first = take(in, 0, 1);
    assert_ok(bsk_nack_after(take(in, 3, 1), "no", HOUR_MS));
    assert_ok(bsk_nack_after(first, "no", 1));
    first = take(in, 0, 2);
    repeated_by(b, bsk_pause, THE_GROUP);
    assert_ok(bsk_ack(first, NULL));
    leave_group(b, in);
    for (int i = 0; i < 2; i++) {
        assert_true(has_counts(b, 0, 1, 1));
        assert_due_in_hours(b, figures_of(b).info.next_retry_ns, 1);
        assert_string_equal(list_of(b, 0, 0).text, "r3/b/1/no b2/a/0/ ");
        bus_restart(b);
    }
    repeated_by(b, bsk_resume, THE_GROUP);
    ack_numbers(join_group(b), 1, 2);
    WAIT_UNTIL(b->w, has_counts(b, 0, 1, 0));
}

static void dead_letters_are_redriven_by_place(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 5);
    bsk_consumer *in = join_group(b);
    assert_ok(bsk_give_up(take(in, 0, 1), "no"));
    WAIT_UNTIL(b->w, figures_of(b).info.dead == 1);
    close_consumer(b, in);
    repeated_by(b, bsk_remove, THE_GROUP);
    in = join_group(b, .from = BSK_FROM_OFFSET, .from_offset = 1);
    for (int i = 1; i < 5; i++) assert_ok(bsk_give_up(take(in, i, 1), "no"));
    WAIT_UNTIL(b->w, figures_of(b).info.dead == 4);
    assert_string_equal(figures_of(b).redriven, ""); /* the earlier group's letter never was */

    assert_int_equal(repeated_by(b, bsk_redrive, WITH(.to = BSK_FROM_OFFSET)), 0);
    assert_int_equal(repeated_by(b, bsk_redrive, WITH(.from = BSK_FROM_END)), 0);
    assert_int_equal(repeated_by(b, bsk_redrive, WITH(.to = BSK_FROM_TIME, .to_time_ns = 1)), 0);
    assert_refusal(bsk_redrive(b->bus, STREAM, WITH(.from = BSK_FROM_END, .to = BSK_FROM_OFFSET),
                               PATIENCE_MS, NULL),
                   BSK_EINVAL, "is after");
    assert_int_equal(repeated_by(b, bsk_redrive, WITH(.from = BSK_FROM_OFFSET, .from_offset = 4)),
                     1);
    assert_int_equal(repeated_by(b, bsk_redrive, WITH(.to = BSK_FROM_OFFSET, .to_offset = 2)), 1);
    assert_string_equal(figures_of(b).redriven, "1-2 4-5 ");
    assert_ok(bsk_nack_after(take(in, 4, 1), "again", HOUR_MS));
    ack_numbers(in, 1, 1);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    assert_string_equal(list_of(b, 0, 0).text, "r4//1/again ");
    assert_true(list_of(b, 0, 0).last.redriven);
    assert_int_equal(repeated_by(b, bsk_redrive, WITH(.from = BSK_FROM_TIME, .from_time_ns = 1)),
                     2);
    assert_string_equal(figures_of(b).redriven, "1-5 ");
}

static void assert_lists(test_bus *b, bsk_pending_state only, uint64_t first, size_t count) {
    list all = list_of(b, only, 0);
    assert_int_equal(all.count, count);
    for (size_t i = 0; i < count; i++) assert_int_equal(all.offsets[i], first + i);
    assert_int_equal(list_of(b, only, 260).count, 260);
}

static void long_lists_come_in_pages_with_nothing_missed(void **state) {
    enum { COUNT = 300 };
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, COUNT);
    store_keyed(b, COUNT, COUNT, "k");
    bsk_consumer *in = join_group(b, .ordered = true, .hold = 2 * COUNT);
    bsk_delivery *held[COUNT + 1];
    for (int i = 0; i <= COUNT; i++) held[i] = take(in, i, 1);
    WAIT_UNTIL(b->w, has_counts(b, COUNT + 1, 0, COUNT - 1));
    assert_lists(b, BSK_PENDING_HELD, 0, COUNT + 1);
    assert_lists(b, BSK_PENDING_BLOCKED, COUNT + 1, COUNT - 1);
    for (int i = 0; i <= COUNT; i++) assert_ok(bsk_nack_after(held[i], "no", HOUR_MS));
    leave_group(b, in);
    assert_lists(b, BSK_PENDING_RETRYING, 0, COUNT + 1);
    assert_lists(b, BSK_PENDING_BLOCKED, COUNT + 1, COUNT - 1);
    assert_lists(b, 0, 0, 2 * COUNT);
}

static void what_an_absent_consumer_has_is_held(void **state) {
    test_bus *b = bus_start(*state, NULL), *admin = bus_add_client(b);
    store_numbers(b, 0, 1);
    take(join_group(b), 0, 1);
    bus_cut(b);
    world_settle(b->w);
    assert_int_equal(figures_of(admin).info.consumers, 0);
    assert_true(has_counts(admin, 1, 0, 0));
    assert_string_equal(list_of(admin, 0, 0).text, "h0//0/ ");
    bus_heal(b);
}

static void see_channel(void *user, const bsk_channel_info *channel) {
    *(bsk_channel_info *)user = *channel;
}

static void a_queue_counts_what_has_been_put_off(void **state) {
    test_bus *b = bus_start(*state, NULL);
    publish_numbers(open_producer(b, "queue:q", NULL), 0, 1);
    assert_ok(bsk_postpone(take(open_consumer(b, "queue:q", NULL), 0, 1), HOUR_MS));
    world_settle(b->w);
    bsk_channel_info queue;
    assert_ok(bsk_survey(b->bus,
                         BSK_OPTIONS(bsk_survey_options, .user = &queue, .channel = see_channel),
                         PATIENCE_MS));
    assert_int_equal(queue.retrying, 1);
    assert_due_in_hours(b, queue.next_retry_ns, 1);
}

static void a_list_needs_a_group_that_exists(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_pending_options options = {sizeof options, .group = "g", .visit = see_message};
    assert_err(bsk_list_pending(b->bus, STREAM, &options, PATIENCE_MS), BSK_ENOTFOUND);
    store_numbers(b, 0, 1);
    assert_refusal(bsk_list_pending(b->bus, STREAM, &options, PATIENCE_MS), BSK_ENOTFOUND,
                   "no group 'g'");
    assert_err(bsk_list_pending(b->bus, "queue:q", &options, PATIENCE_MS), BSK_EINVAL);
    assert_err(bsk_list_pending(b->bus, STREAM, NULL, PATIENCE_MS), BSK_EINVAL);
}

static void verification_finds_damage_among_the_pending_rows(void **state) {
    Busker__V1__BlockedRow blocked = BUSKER__V1__BLOCKED_ROW__INIT;
    blocked.ids = (uint64_t[]){1};
    blocked.n_ids = 1;
    uint8_t packed[16];
    const struct {
        char kind;
        size_t numbers;
        bsk_bytes row;
    } cases[] = {
        {BSK_ROW_BLOCKED, 2, {packed, protobuf_c_message_pack(&blocked.base, packed)}},
        {BSK_ROW_BLOCKED, 2, B("")},
        {BSK_ROW_RETRY, 3, B("")}, /* for offset 1, which the log lacks */
        {BSK_ROW_RETRY, 2, B("")},
        {BSK_ROW_RETRY_INDEX, 1, B("\xff")},
        {BSK_ROW_GAP, 1, B("")},
        {'?', 0, B("")},
    };
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_pending_key prefix = bsk_pending_prefix(B(STREAM), 7);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bsk_pending_key key =
            bsk_pending_key_of(&prefix, cases[i].kind, cases[i].numbers, (uint64_t[]){0, 0, 1});
        assert_ok(commit_ops(b->store, PUT(B("pending"), bsk_pending_bytes(&key), cases[i].row)));
        assert_refusal(bsk_store_verify(b->store, NULL), BSK_EDAMAGED, "in 1 place");
        assert_ok(commit_ops(b->store, ERASE(B("pending"), bsk_pending_bytes(&key))));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(retries_are_counted_listed_and_made_due),
        cmocka_unit_test(blocked_messages_name_their_key_in_memory_and_in_the_store),
        cmocka_unit_test(a_message_that_is_only_next_for_its_key_is_no_retry),
        cmocka_unit_test(dead_letters_are_redriven_by_place),
    };
    const struct CMUnitTest hub_tests[] = {
        cmocka_unit_test(long_lists_come_in_pages_with_nothing_missed),
        cmocka_unit_test(what_an_absent_consumer_has_is_held),
        cmocka_unit_test(a_queue_counts_what_has_been_put_off),
        cmocka_unit_test(a_list_needs_a_group_that_exists),
        cmocka_unit_test(verification_finds_damage_among_the_pending_rows),
    };
    return RUN_IN(IN_PROCESS | THROUGH_HUB, tests) + RUN_IN(THROUGH_HUB, hub_tests);
}
