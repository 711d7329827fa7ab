/* Entities under a failing store, a broken link, a bad event and a stepping clock. */
#include "support/bank.h"

#include <busker/busker.h>

#define LOG "stream:@bank.0"

/* The second withdrawal is possible only if the deposit before it happened. */
static void check_a_failed_commit(world *w, store_fault fate) {
    test_bank *bank =
        bank_open(w, .snapshot_every = 1, .views = VIEWS(BALANCES("sums", .intake = SYNC)));
    pending commands[] = {{.id = "ada", .command.cents = 10},
                          {.id = "bob", .command.cents = 5, .command_id = "b"},
                          {.id = "ada", .command.cents = -10}};
    assert_int_equal(bank_send_together(bank, commands, COUNT_OF(commands), fate), 2);
    bool refused = fate == STORE_FULL, happened = fate == STORE_DOUBT_APPLIED;
    assert_err(commands[0].receipt.refusal, refused ? BSK_EFULL : BSK_EUNKNOWN);
    assert_err(commands[1].receipt.refusal, refused ? BSK_EFULL : BSK_OK);
    assert_int_equal(commands[1].receipt.duplicate, happened);
    assert_err(commands[2].receipt.refusal, happened ? BSK_OK : BSK_EFAILED);
    deposit(bank, "ada", 1);
    for (int restarts = 0; restarts < 2; restarts++) {
        expect_balance(bank, "ada", 1, happened ? 3 : 1);
        expect_balance(bank, "bob", refused ? 0 : 5, !refused);
        expect_rows(bank, "sums", refused ? "ada=1 pilot=1" : "ada=1 bob=5 pilot=1");
        bank_restart(bank);
    }
    world_renew(w);
}

static void nothing_shows_a_commit_that_failed(void **state) {
    check_a_failed_commit(*state, STORE_FULL);
    check_a_failed_commit(*state, STORE_DOUBT_LOST);
    check_a_failed_commit(*state, STORE_DOUBT_APPLIED);
}

static void a_full_store_still_answers_what_needs_no_room(void **state) {
    test_bank *bank = plain_bank(*state);
    assert_ok(try_transfer(bank, "ada", (transfer){5, 0}, COMMAND_WITH(.id = "a"), NULL));
    pending commands[] = {{.id = "ada", .command.cents = 5, .command_id = "a"},
                          {.id = "bob", .command.cents = -1},
                          {.id = "cy", .command.cents = 1}};
    bank_send_together(bank, commands, COUNT_OF(commands), STORE_FULL);
    assert_ok(commands[0].receipt.refusal);
    assert_true(commands[0].receipt.duplicate);
    assert_string_equal(commands[1].receipt.text, OVERDRAFT);
    assert_string_equal(commands[2].receipt.text, STORE_FULL_REASON);

    memory_store_fail(bank->store, STORE_CAPPED, 0, BSK_UNBOUNDED);
    bank_restart(bank);
    expect_balance(bank, "ada", 5, 1);
    assert_err(try_transfer(bank, "ada", (transfer){1, 0}, NULL, NULL), BSK_EFULL);
    memory_store_heal(bank->store);
    assert_int_equal(deposit(bank, "ada", 1).version, 2);
}

/* A second host of one store stands for a node that has taken over unnoticed. */
static void a_deposed_entity_gives_no_stale_answer(void **state) {
    test_bank *old = plain_bank(*state);
    deposit(old, "ada", 1);
    test_bank *rival = bank_open_on(
        bus_start(old->w, BSK_OPTIONS(bsk_bus_options, .store = old->store)), &old->schema);
    deposit(rival, "ada", 9);
    expect_balance(old, "ada", 10, 2);
    deposit(rival, "ada", 10);
    assert_int_equal(deposit(old, "ada", -20).version, 4);
}

static store_fault cut_the_link(void *user, const bsk_write *write) {
    test_bank *bank = user;
    if (!write_touches(write, BSK_OP_APPEND, LOG)) return STORE_WORKS;
    bus_cut(bank->b);
    world_pass(bank->w, 1);
    bus_heal(bank->b);
    return STORE_WORKS;
}

static void after_a_lost_reply_only_a_command_with_an_id_is_sent_again(void **state) {
    test_bank *bank = plain_bank(*state);
    bsk_receipt receipt;
    deposit(bank, "ada", 1);
    memory_store_judge(bank->store, cut_the_link, bank);
    assert_err(try_transfer(bank, "ada", (transfer){10, 0}, NULL, NULL), BSK_EUNKNOWN);
    assert_ok(try_transfer(bank, "ada", (transfer){100, 0}, COMMAND_WITH(.id = "x"), &receipt));
    assert_true(receipt.duplicate);
    assert_int_equal(receipt.version, 3);
    expect_balance(bank, "ada", 111, 3);
}

static void a_command_that_never_left_is_not_in_doubt(void **state) {
    test_bank *bank = plain_bank(*state);
    deposit(bank, "ada", 1);
    bus_cut(bank->b);
    world_settle(bank->w);
    assert_err(try_transfer(bank, "ada", (transfer){1, 0}, NULL, NULL), BSK_EUNREACHABLE);
    bus_heal(bank->b);
    assert_int_equal(deposit(bank, "ada", 1).version, 2);
}

static store_fault leave_in_doubt_and_unreadable(void *store, const bsk_write *write) {
    if (!write_touches(write, BSK_OP_APPEND, LOG)) return STORE_WORKS;
    memory_store_damage_record(store, LOG, 0);
    return STORE_DOUBT_APPLIED;
}

static void a_retry_that_fails_before_its_id_is_looked_up_stays_in_doubt(void **state) {
    test_bank *bank = plain_bank(*state);
    const bsk_command_options *once = COMMAND_WITH(.id = "x");
    bsk_receipt receipt;
    deposit(bank, "ada", 1);
    memory_store_judge(bank->store, leave_in_doubt_and_unreadable, bank->store);
    assert_refusal(try_transfer(bank, "ada", (transfer){10, 0}, once, NULL), BSK_EUNKNOWN,
                   STORE_DAMAGE_REASON);
    memory_store_heal(bank->store);
    assert_ok(try_transfer(bank, "ada", (transfer){10, 0}, once, &receipt));
    assert_true(receipt.duplicate);
    expect_balance(bank, "ada", 11, 2);
}

static void a_command_whose_time_runs_out_behind_another_is_never_applied(void **state) {
    test_bank *bank = plain_bank(*state);
    /* Sending the rest takes a millisecond each, while the pilot's write is held up. */
    pending commands[10] = {{.id = "pilot", .command.cents = 100, .timeout_ms = 3}};
    for (size_t i = 1; i < COUNT_OF(commands); i++)
        commands[i] = (pending){.id = "pilot", .command.cents = 1};
    bank_send_together(bank, commands, COUNT_OF(commands), STORE_WORKS);
    assert_err(commands[0].receipt.refusal, BSK_ETIMEOUT);
    expect_balance(bank, "pilot", 10, 10);
}

static void closing_leaves_no_command_in_doubt(void **state) {
    enum { COMMANDS = 8 };
    test_bank *bank = plain_bank(*state);
    pending commands[COMMANDS];
    for (int round = 1; round <= 40; round++) {
        deposit(bank, "bob", 1);
        for (int i = 0; i < COMMANDS; i++) {
            commands[i] = (pending){.id = i % 2 ? "ada" : "bob", .command.cents = 1};
            bank_send(bank, &commands[i]);
        }
        for (uint32_t n = dice_roll(&bank->w->dice, 120); n > 0; n--) bsk_sim_step(bank->w->sim);
        bank_restart(bank);
        bank_await(bank, commands, COMMANDS);
        for (int i = 0; i < COMMANDS; i++) assert_ok(commands[i].receipt.refusal);
        expect_balance(bank, "ada", round * COMMANDS / 2, (uint64_t)round * COMMANDS / 2);
    }
}

static void an_event_that_cannot_be_applied_stalls_only_its_entity(void **state) {
    test_bank *bank = plain_bank(*state);
    unappliable_cents = 13;
    deposit(bank, "ada", 1);
    deposit(bank, "ada", 13);
    for (int restarts = 0; restarts < 2; restarts++) {
        assert_err(try_transfer(bank, "ada", (transfer){1, 0}, NULL, NULL), BSK_EFAILED);
        assert_string_equal(bsk_detail(), "account/ada cannot apply its event 2: a planted event");
        assert_err(try_read(bank, "ada", NULL, NULL, NULL), BSK_EFAILED);
        expect_past(bank, "ada", AT_VERSION(1), 1, 1);
        deposit(bank, "bob", 1);
        bank_restart(bank);
    }
    assert_non_null(log_find(&bank->w->log, BSK_LOG_ERROR, "cannot apply its event 2"));
    unappliable_cents = 0;
    expect_balance(bank, "ada", 14, 2);
}

static void an_entity_that_failed_to_load_tries_again(void **state) {
    test_bank *bank = plain_bank(*state);
    deposit(bank, "ada", 1);
    bank_restart(bank);
    memory_store_damage_record(bank->store, LOG, 0);
    assert_err(try_transfer(bank, "ada", (transfer){1, 0}, NULL, NULL), BSK_EDAMAGED);
    memory_store_heal(bank->store);
    assert_int_equal(deposit(bank, "ada", 1).version, 2);
}

/* Shows each event that points back to offset 0 as pointing to the offset in `forged_end`. */
static struct {
    bsk_err (*read)(bsk_store *, bsk_bytes, uint64_t, bool (*)(void *, const bsk_record *), void *);
    bool (*visit)(void *user, const bsk_record *record);
    uint8_t forged_end;
} forger;

static bool forge_link(void *user, const bsk_record *record) {
    uint8_t data[512];
    bsk_record forged = *record;
    forged.data.data = memcpy(data, record->data.data, record->data.size);
    uint8_t *link = memmem(data, record->data.size, "2\x20\x01", 3);
    if (link) link[2] = forger.forged_end;
    return forger.visit(user, &forged);
}

static bsk_err read_forged(bsk_store *store, bsk_bytes log, uint64_t offset,
                           bool (*visit)(void *, const bsk_record *), void *user) {
    forger.visit = visit;
    return forger.read(store, log, offset, forge_link, user);
}

static void a_chain_that_loops_or_strays_is_damage(void **state) {
    test_bank *bank = plain_bank(*state);
    deposit(bank, "ada", 1);
    deposit(bank, "bob", 2);
    deposit(bank, "ada", 4);
    deposit(bank, "ada", 8);
    forger.read = bank->store->read;
    bank->store->read = read_forged;
    /* To nothing, to the right event, to another entity's, to itself, ahead, and past the end. */
    for (forger.forged_end = 0; forger.forged_end <= 5; forger.forged_end++) {
        bank_restart(bank);
        bool right = forger.forged_end == 1;
        assert_err(try_read(bank, "ada", NULL, NULL, NULL), right ? BSK_OK : BSK_EDAMAGED);
        if (!right) assert_contains(bsk_detail(), "the log of account/ada is damaged");
        expect_balance(bank, "bob", 2, 1);
    }
}

static int64_t time_of_deposit(test_bank *bank, const char *id) {
    bsk_entity_state head;
    deposit(bank, id, 1);
    assert_ok(try_read(bank, id, NULL, &head, NULL));
    return head.time_ns;
}

static void the_wall_clock_moves_no_timer_and_no_event_back(void **state) {
    enum { HOUR_MS = 3600000 };
    test_bank *bank =
        bank_open(*state, .idle_ms = 5000,
                  .views = VIEWS(BALANCES("sums", .intake = INTAKE(.flush_ms = 999))));
    int64_t first_ns = time_of_deposit(bank, "ada");
    bsk_sim_shift_wall_clock(bank->w->sim, HOUR_MS);
    world_pass(bank->w, 900);
    assert_int_equal(loaded_entities(bank), 1);
    expect_rows(bank, "sums", "");
    int64_t stepped_ns = time_of_deposit(bank, "ada");
    assert_true(stepped_ns - first_ns >= HOUR_MS * INT64_C(1000000));
    bsk_sim_shift_wall_clock(bank->w->sim, INT64_C(-2) * HOUR_MS);
    world_pass(bank->w, 5100);
    assert_int_equal(loaded_entities(bank), 0);
    expect_rows(bank, "sums", "ada=2");
    assert_int_equal(time_of_deposit(bank, "bob"), stepped_ns);
    bank_restart(bank);
    assert_int_equal(time_of_deposit(bank, "cy"), stepped_ns);
}

/* Its state is the time of its last decision. It refuses with the code that it is sent, if any. */
static bsk_err decide_to_stamp(bsk_decision *out, const balance *state, const transfer *command) {
    (void)state;
    if (command->cents) return bsk_fail((bsk_err)command->cents, "as told");
    return bsk_emit_event(out, BSK_MSG(moved, &(moved){bsk_decision_time_ns(out)}));
}

static bsk_err apply_stamp(const bsk_event *event, balance *state, const moved *msg) {
    (void)event;
    state->cents = msg->cents;
    return BSK_OK;
}
BSK_ENTITY(stamp, balance, (transfer, decide_to_stamp), (moved, apply_stamp));

static bsk_err order_stamp(test_bank *bank, bsk_err refusal) {
    return bsk_command(bank->app, "stamp", "s", BSK_MSG(transfer, &(transfer){refusal, 0}), NULL,
                       PATIENCE_MS, NULL);
}

static void a_decision_reads_the_wall_clock(void **state) {
    test_bank *bank = bank_open(*state, .entities = BSK_ENTITIES(stamp));
    for (int round = 0; round < 2; round++) {
        bsk_entity_state *got;
        assert_ok(order_stamp(bank, BSK_OK));
        assert_ok(
            bsk_read_entity(bank->app, "stamp", "s", BSK_TYPE(balance), NULL, PATIENCE_MS, &got));
        int64_t lead_ns = got->time_ns - ((const balance *)got->state.value)->cents;
        bsk_release(got);
        assert_in_range(lead_ns, 0, 1000000000);
        bsk_sim_shift_wall_clock(bank->w->sim, 3600000);
    }
}

static void a_decisions_refusal_never_passes_for_an_absent_host(void **state) {
    test_bank *bank = bank_open(*state, .entities = BSK_ENTITIES(stamp));
    assert_refusal(order_stamp(bank, BSK_EUNREACHABLE), BSK_EFAILED, "as told");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_shows_a_commit_that_failed),
        cmocka_unit_test(a_full_store_still_answers_what_needs_no_room),
        cmocka_unit_test(a_deposed_entity_gives_no_stale_answer),
        cmocka_unit_test(after_a_lost_reply_only_a_command_with_an_id_is_sent_again),
        cmocka_unit_test(a_command_that_never_left_is_not_in_doubt),
        cmocka_unit_test(a_retry_that_fails_before_its_id_is_looked_up_stays_in_doubt),
        cmocka_unit_test(a_command_whose_time_runs_out_behind_another_is_never_applied),
        cmocka_unit_test(closing_leaves_no_command_in_doubt),
        cmocka_unit_test(an_event_that_cannot_be_applied_stalls_only_its_entity),
        cmocka_unit_test(an_entity_that_failed_to_load_tries_again),
        cmocka_unit_test(a_chain_that_loops_or_strays_is_damage),
        cmocka_unit_test(the_wall_clock_moves_no_timer_and_no_event_back),
        cmocka_unit_test(a_decision_reads_the_wall_clock),
        cmocka_unit_test(a_decisions_refusal_never_passes_for_an_absent_host),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
