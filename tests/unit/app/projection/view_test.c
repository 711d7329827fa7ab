/* Declared views: reading them, waiting for them and watching them. */
#include "support/bank.h"

#include <stdio.h>

static bsk_bytes amount_as_text(const bsk_event *event, char scratch[static 1024]) {
    return (bsk_bytes){scratch, (size_t)snprintf(scratch, 1024, "%d", (int)cents_of(event))};
}

static void rows_are_the_latest_a_count_or_a_sum_over_all_partitions(void **state) {
    test_bank *bank = bank_open(
        *state, .partitions = 4,
        .views = VIEWS(
            VIEW("last", .intake = SYNC, .key = key_all, .value = amount_as_text),
            VIEW("count", BSK_COUNT, .intake = SYNC), BALANCES("sum", .intake = SYNC),
            VIEW("none", BSK_COUNT, .intake = INTAKE(.sync = true, .events = BSK_TYPES(balance)))));
    const char *const ids[] = {"ada", "bob", "cy", "ada", "dee", "bob"};
    for (int i = 0; i < 6; i++) {
        char wanted[16];
        snprintf(wanted, sizeof wanted, "all=%d", i + 1);
        world_pass(bank->w, 1);
        deposit(bank, ids[i], i + 1);
        expect_rows(bank, "last", wanted);
    }
    deposit(bank, "ada", -5);
    expect_rows(bank, "count", "ada=3 bob=2 cy=1 dee=1");
    expect_rows(bank, "sum", "ada=0 bob=8 cy=3 dee=5");
    expect_rows(bank, "none", "");
    assert_string_equal(rows_of(bank, "sum", QUERY_WITH(.key = bsk_text("bob"))), "bob=8");
    assert_string_equal(rows_of(bank, "sum", QUERY_WITH(.key = bsk_text("bo"))), "");
    assert_string_equal(
        rows_of(bank, "sum", QUERY_WITH(.from = bsk_text("b"), .to = bsk_text("dee"))),
        "bob=8 cy=3");
}

static void a_sum_that_overflows_only_over_all_partitions_is_an_error(void **state) {
    test_bank *bank = bank_open(*state, .partitions = 2,
                                .views = VIEWS(BALANCES("sum", .intake = SYNC, .key = key_all)));
    deposit(bank, "ada", INT64_MAX);
    deposit(bank, "bob", 1);
    assert_refusal(bsk_read_view(bank->app, "sum", NULL, PATIENCE_MS, &(bsk_view_rows *){0}),
                   BSK_EFAILED, "row 'all' of sum is not a number, or overflows");
}

static const char zeros[1024];
static const bsk_bytes awkward_keys[] = {{"", 0},       {zeros, 1},     {zeros, 2}, {zeros, 1024},
                                         {"\0\xff", 2}, {"a", 1},       {"a\0", 2}, {"a\0b", 3},
                                         {"a\x01", 2},  {"\xff\xff", 2}};

static bsk_err add_to_each(void *user, const bsk_event *event, bsk_storages *from,
                           bsk_intents *to) {
    (void)user, (void)from;
    for (size_t i = COUNT_OF(awkward_keys); i-- > 0;)
        bsk_intend_add(to, "v", awkward_keys[i], cents_of(event));
    return BSK_OK;
}

static void pages_keep_the_order_of_any_bytes_and_split_no_row(void **state) {
    test_bank *bank =
        bank_open(*state, .partitions = 2, .views = VIEWS(VIEW("v", BSK_SUM, .projector = "p")),
                  .projectors = PROJECTORS(PROJECTOR("p", add_to_each, .intake = SYNC)));
    assert_int_not_equal(deposit(bank, "ada", 1).position.partition,
                         deposit(bank, "bob", 2).position.partition);
    bsk_view_rows *page = NULL, *single;
    size_t seen = 0;
    do {
        bsk_view_rows *before = page;
        assert_ok(bsk_read_view(bank->app, "v",
                                QUERY_WITH(.from = page ? page->next : bsk_text(""), .limit = 3),
                                PATIENCE_MS, &page));
        bsk_release(before);
        assert_in_range(page->count, 1, 3);
        for (size_t i = 0; i < page->count; i++) {
            assert_bytes_equal(page->rows[i].key, awkward_keys[seen++]);
            assert_int_equal(page->rows[i].number, 3);
            assert_ok(bsk_read_view(bank->app, "v", QUERY_WITH(.key = page->rows[i].key),
                                    PATIENCE_MS, &single));
            assert_int_equal(single->count, 1);
            bsk_release(single);
        }
    } while (page->next.size);
    bsk_release(page);
    assert_int_equal(seen, COUNT_OF(awkward_keys));
}

static void a_read_can_wait_for_a_command_to_show(void **state) {
    test_bank *bank =
        bank_open(*state, .partitions = 2,
                  .views = VIEWS(BALANCES("sums", .intake = INTAKE(.flush_ms = BSK_FOREVER))));
    bsk_position position = deposit(bank, "ada", 5).position;
    expect_rows(bank, "sums", "");
    assert_string_equal(rows_of(bank, "sums", QUERY_WITH(.after = &position)), "ada=5");
    bsk_view_rows *page;
    position.offset++;
    assert_err(bsk_read_view(bank->app, "sums", QUERY_WITH(.after = &position), 30, &page),
               BSK_ETIMEOUT);
    position.partition = 2;
    assert_err(bsk_read_view(bank->app, "sums", QUERY_WITH(.after = &position), PATIENCE_MS, &page),
               BSK_EINVAL);
    assert_err(bsk_read_view(bank->app, "sums", QUERY_WITH(.has_partition = true, .partition = 2),
                             PATIENCE_MS, &page),
               BSK_EINVAL);
    assert_string_equal(bsk_detail(), "sums has no partition 2");
}

static void expect_change(bsk_consumer *watcher, const char *kind, const char *value) {
    bsk_delivery *got;
    assert_ok(bsk_next(watcher, PATIENCE_MS, &got));
    assert_text_equal(bsk_type_name(got), kind);
    assert_text_equal(bsk_key(got), "ada");
    assert_text_equal(bsk_payload(got), value);
    assert_ok(bsk_ack(got, NULL));
}

static void watchers_hear_of_each_stored_change(void **state) {
    test_bank *bank =
        bank_open(*state, .views = VIEWS(BALANCES("now", .intake = SYNC),
                                         BALANCES("soon", .intake = INTAKE(.flush_ms = BSK_NONE))));
    bsk_consumer *now = open_consumer(bank->b, "topic:@bank.now", NULL);
    bsk_consumer *soon = open_consumer(bank->b, "topic:@bank.soon", NULL);
    deposit(bank, "ada", 5);
    memory_store_fail(bank->store, STORE_CAPPED, 0, BSK_UNBOUNDED);
    assert_err(try_transfer(bank, "ada", (transfer){100, 0}, NULL, NULL), BSK_EFULL);
    memory_store_heal(bank->store);
    deposit(bank, "ada", 1);
    for (int i = 0; i < 4; i++) expect_change(i < 2 ? now : soon, "put", i % 2 ? "6" : "5");
    assert_ok(bsk_projection_rebuild(bank->app, "soon", PATIENCE_MS));
    assert_contains(expect_error(soon, BSK_PUBLISHED_ERROR)->text, "read the view again");
    deposit(bank, "ada", 1);
    expect_change(soon, "put", "7");
}

static void watchers_are_warned_of_changes_that_they_may_have_missed(void **state) {
    test_bank *bank = bank_open(*state, .views = VIEWS(BALANCES("now", .intake = SYNC)));
    bsk_consumer *watcher = open_consumer(bank->b, "topic:@bank.now", NULL);
    for (int round = 0; round < 30; round++) {
        memory_store_heal(bank->store);
        deposit(bank, "ada", 1);
        memory_store_fail(bank->store, STORE_DOUBT_APPLIED, 0, 1);
        assert_err(try_transfer(bank, "ada", (transfer){1, 0}, NULL, NULL), BSK_EUNKNOWN);
        assert_contains(expect_error(watcher, BSK_PUBLISHED_ERROR)->text, "read the view again");
        world_pass(bank->w, 1);
        while (!bsk_next_error(watcher, 0, &(const bsk_channel_error *){NULL})) continue;
    }
}

static bsk_err put_large_rows(void *user, const bsk_event *event, bsk_storages *from,
                              bsk_intents *to) {
    (void)user, (void)event, (void)from;
    static const char value[1 << 20];
    for (char key = 0; key < 8; key++)
        bsk_intend(to, BSK_PUT, "v", (bsk_bytes){&key, 1}, (bsk_bytes){value, sizeof value});
    return BSK_OK;
}

static void a_watcher_holds_up_no_commit_and_is_warned_with_no_further_one(void **state) {
    for (int sync = 0; sync < 2; sync++) {
        test_bank *bank = bank_open(*state, .views = VIEWS(VIEW("v", .projector = "p")),
                                    .projectors = PROJECTORS(PROJECTOR(
                                        "p", put_large_rows, .intake = INTAKE(.sync = sync))));
        bsk_consumer *watcher =
            open_consumer(bank->b, "topic:@bank.v", CONSUMER_WITH(.patience_ms = BSK_FOREVER));
        deposit(bank, "ada", 1);
        world_pass(bank->w, 5000);
        assert_int_equal(stored_rows(bank, "@bank.view.p.v"), 8);
        int heard = 0;
        for (bsk_delivery *got; !bsk_next(watcher, 1000, &got); heard++) bsk_ack(got, NULL);
        assert_in_range(heard, 1, 7);
        expect_error(watcher, BSK_PUBLISHED_ERROR);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_the_latest_a_count_or_a_sum_over_all_partitions),
        cmocka_unit_test(a_sum_that_overflows_only_over_all_partitions_is_an_error),
        cmocka_unit_test(pages_keep_the_order_of_any_bytes_and_split_no_row),
        cmocka_unit_test(a_read_can_wait_for_a_command_to_show),
        cmocka_unit_test(watchers_hear_of_each_stored_change),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(watchers_are_warned_of_changes_that_they_may_have_missed),
        cmocka_unit_test(a_watcher_holds_up_no_commit_and_is_warned_with_no_further_one),
    };
    return RUN_IN_EVERY_SETTING(tests) + RUN_IN(THROUGH_HUB, simulated);
}
