/* Projectors that commit with their events. */
#include "support/bank.h"

#include <stdio.h>

#define REFUSAL "13 is unlucky"

/* Adds to the view that `user` names, and only then refuses 13 if that view is "picky". */
static bsk_err add_up(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)state;
    bsk_err err = bsk_intend_add(to, user, event->key, cents_of(event));
    if (!err) err = bsk_intend_add(to, user, bsk_text("~"), cents_of(event));
    bool refuses = strcmp(user, "picky") == 0 && cents_of(event) == 13;
    return refuses ? bsk_fail(BSK_EDENIED, REFUSAL) : err;
}

static char easy[] = "easy", picky[] = "picky", late[] = "late";
#define ADDER(name) PROJECTOR(name, add_up, SYNC, .user = (name))
#define SUMS(name) VIEW(name, BSK_SUM, .projector = (name))

static void a_refused_command_leaves_no_trace_and_spoils_no_other(void **state) {
    test_bank *bank =
        bank_open(*state, .snapshot_every = 1, .views = VIEWS(SUMS(easy), SUMS(picky), SUMS(late)),
                  .projectors = PROJECTORS(ADDER(easy), ADDER(picky), ADDER(late)));
    pending commands[] = {{.id = "ada", .command.cents = 2},
                          {.id = "bob", .command.cents = 13, .command_id = "b"},
                          {.id = "cy", .command = {4, 1}}};
    assert_int_equal(bank_send_together(bank, commands, COUNT_OF(commands), STORE_WORKS), 3);
    assert_ok(commands[0].receipt.refusal);
    assert_err(commands[1].receipt.refusal, BSK_EDENIED);
    assert_string_equal(commands[1].receipt.text, "picky: " REFUSAL);
    assert_int_equal(commands[1].receipt.version, 0);
    assert_int_equal(commands[2].receipt.position.offset, 4);
    expect_balance(bank, "bob", 0, 0);
    expect_rows(bank, easy, "ada=2 cy=8 pilot=1 ~=11");

    bsk_receipt next; /* which would build on whatever was left in memory */
    assert_ok(try_transfer(bank, "bob", (transfer){1, 0}, COMMAND_WITH(.id = "b"), &next));
    assert_int_equal(next.position.offset, 5);
    bank_restart(bank);
    expect_balance(bank, "bob", 1, 1);
    for (size_t i = 0; i < 3; i++)
        expect_rows(bank, bank->schema.views[i]->name, "ada=2 bob=1 cy=8 pilot=1 ~=12");
    bsk_consumer *log = open_consumer(bank->b, "stream:@bank.0", NULL);
    const char *const keys[] = {"pilot", "ada", "cy", "cy", "bob"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        bsk_delivery *got;
        assert_ok(bsk_next(log, PATIENCE_MS, &got));
        assert_text_equal(bsk_key(got), keys[i]);
    }
    expect_no_message(bank->b, log);
}

/* Notes what it sees of the view "easy" and of the entity's log, by version. */
static bsk_err look_around(void *user, const bsk_event *event, bsk_storages *state,
                           bsk_intents *to) {
    (void)user;
    bsk_bytes total;
    const bsk_event *earlier = NULL;
    bsk_get(state, easy, bsk_text("~"), &total);
    bsk_get_event(state, event->version - 1, &earlier);
    char key[24], seen[64];
    snprintf(key, sizeof key, "%d", (int)event->version);
    snprintf(seen, sizeof seen, "%s/%d", (const char *)total.data,
             earlier ? (int)cents_of(earlier) : 0);
    if (bsk_get_event(state, event->version + 1, &earlier) != BSK_ENOTFOUND) return BSK_EFAILED;
    return bsk_intend(to, BSK_CREATE, "seen", bsk_text(key), bsk_text(seen));
}

static void a_projector_sees_earlier_commands_but_no_others_intents(void **state) {
    test_bank *bank = bank_open(
        *state, .views = VIEWS(SUMS(easy), VIEW("seen", .projector = "looker")),
        .projectors = PROJECTORS(ADDER(easy), PROJECTOR("looker", look_around, .intake = SYNC)));
    deposit(bank, "ada", 5);
    assert_ok(try_transfer(bank, "ada", (transfer){2, 1}, NULL, NULL));
    expect_rows(bank, "seen", "1=/0 2=5/5 3=5/2");
    assert_err(try_transfer(bank, "bob", (transfer){1, 0}, NULL, NULL), BSK_EEXISTS);
    assert_string_equal(bsk_detail(), "looker: seen already has a row '1'");
}

static void partitions_that_add_to_one_key_lose_nothing(void **state) {
    enum { COMMANDS = 60 };
    test_bank *bank = bank_open(*state, .partitions = 4,
                                .views = VIEWS(BALANCES("now", .intake = SYNC, .key = key_all),
                                               BALANCES("soon", .key = key_all)));
    pending commands[COMMANDS];
    char ids[COMMANDS][8];
    for (int i = 0; i < COMMANDS; i++) {
        snprintf(ids[i], sizeof ids[i], "%d", i % 20);
        commands[i] = (pending){.id = ids[i], .command.cents = i + 1};
        bank_send(bank, &commands[i]);
    }
    bank_await(bank, commands, COMMANDS);
    expect_rows(bank, "now", "all=1830");
    await_rows(bank, "soon", "all=1830");
    int shares[4] = {0};
    for (int i = 0; i < COMMANDS; i++) shares[commands[i].receipt.position.partition] += i + 1;
    for (uint32_t i = 0; i < 4; i++) {
        char wanted[24];
        snprintf(wanted, sizeof wanted, "all=%d", shares[i]);
        assert_string_equal(rows_of(bank, "now", QUERY_WITH(.has_partition = true, .partition = i)),
                            wanted);
    }
}

static void a_new_or_returning_projector_is_never_seen_behind(void **state) {
    test_bank *bank = bank_open(*state, .partitions = 2);
    const bsk_view *const *views = VIEWS(BALANCES("sums", .intake = SYNC));
    assert_ok(try_transfer(bank, "ada", (transfer){1, 19999}, NULL, NULL)); /* several commits */
    deposit(bank, "bob", 3);
    bank->schema.views = views;
    bank_restart(bank);
    expect_rows(bank, "sums", "ada=20000 bob=3");
    deposit(bank, "bob", 1);
    bank->schema.views = NULL;
    bank_restart(bank);
    deposit(bank, "bob", 2);
    bank->schema.views = views;
    bank_restart(bank);
    expect_rows(bank, "sums", "ada=20000 bob=6");
}

static void one_that_cannot_catch_up_stops_its_partition_and_says_why(void **state) {
    test_bank *bank = plain_bank(*state);
    deposit(bank, "ada", 13);
    bank->schema.views = VIEWS(SUMS(picky));
    bank->schema.projectors = PROJECTORS(ADDER(picky));
    bank_restart(bank);
    assert_err(try_transfer(bank, "bob", (transfer){1, 0}, NULL, NULL), BSK_EUNREACHABLE);
    assert_contains(bsk_detail(), "projector picky cannot catch up past offset 0: " REFUSAL);
}

static void a_projector_cannot_turn_from_async_to_sync(void **state) {
    test_bank *bank = bank_open(*state, .views = VIEWS(BALANCES("sums")));
    deposit(bank, "ada", 1);
    await_rows(bank, "sums", "ada=1");
    bank->schema.views = VIEWS(BALANCES("sums", .intake = SYNC));
    bank_restart(bank);
    assert_err(try_transfer(bank, "ada", (transfer){1, 0}, NULL, NULL), BSK_EUNREACHABLE);
    assert_contains(bsk_detail(), "was async: give it a new name");
    assert_err(bsk_projection_rebuild(bank->app, "sums", PATIENCE_MS), BSK_EINVAL);
}

int main(void) {
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_refused_command_leaves_no_trace_and_spoils_no_other),
        cmocka_unit_test(one_that_cannot_catch_up_stops_its_partition_and_says_why),
        cmocka_unit_test(a_projector_cannot_turn_from_async_to_sync),
    };
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(a_projector_sees_earlier_commands_but_no_others_intents),
        cmocka_unit_test(partitions_that_add_to_one_key_lose_nothing),
        cmocka_unit_test(a_new_or_returning_projector_is_never_seen_behind),
    };
    return RUN_IN(THROUGH_HUB, simulated) + RUN_IN(THROUGH_HUB | IN_PROCESS, anywhere);
}
