/* Entities' timers, and the commands that projectors intend. */
#include "support/vfs.h"
#include "support/wallet.h"

#include <stdio.h>

enum { MINUTE_MS = 60000 };

static size_t waiting(test_bank *bank) {
    size_t count = stored_rows(bank, "@bank.due");
    assert_int_equal(stored_rows(bank, "@bank.timers"), count);
    return count;
}

static void a_timer_is_set_replaced_and_cancelled(void **state) {
    test_bank *bank = open_wallets(*state, .idle_ms = 1000);
    act(bank, "ada", 1, "a", .delay_ms = MINUTE_MS);
    act(bank, "ada", 20, "b", .delay_ms = MINUTE_MS);
    act(bank, "ada", 300, "c", .delay_ms = MINUTE_MS);
    act(bank, "ada", 4000, "b", .delay_ms = 2 * MINUTE_MS);
    act(bank, "ada", .timer = "c");
    act(bank, "ada", .timer = "never set");
    world_pass(bank->w, MINUTE_MS - 100);
    assert_int_equal(loaded_entities(bank), 0);
    assert_int_equal(waiting(bank), 2);
    world_pass(bank->w, 110);
    assert_int_equal(cents_in(bank, "ada"), 1);
    world_pass(bank->w, 2 * MINUTE_MS);
    assert_int_equal(cents_in(bank, "ada"), 4001);
    assert_int_equal(waiting(bank), 0);
}

static void a_bad_timer_refuses_its_command(void **state) {
    test_bank *bank = open_wallets(*state, .name = NULL);
    assert_err(try_action(bank, "ada", (action){1, "a\nb", .repeats = 1}), BSK_EINVAL);
    assert_non_null(strstr(bsk_detail(), "timer's name"));
    assert_int_equal(cents_in(bank, "ada"), 0);
    assert_int_equal(waiting(bank), 0);
}

/* The withdrawal is refused unless the deposit comes first. */
static void what_fell_due_in_an_outage_is_given_in_order(void **state) {
    test_bank *bank = open_wallets(*state, .partitions = 4);
    act(bank, "ada", -3, "a", .delay_ms = 2 * MINUTE_MS);
    act(bank, "ada", 5, "b", .delay_ms = MINUTE_MS);
    bank_close_host(bank);
    world_pass(bank->w, 10 * MINUTE_MS);
    bank_restart(bank);
    WAIT_UNTIL(bank->w, !stored_rows(bank, "@bank.due"));
    assert_int_equal(cents_in(bank, "ada"), 2);
}

static void a_timer_follows_a_leap_of_the_wall_clock(void **state) {
    test_bank *bank = open_wallets(*state, .name = NULL);
    act(bank, "ada", 5, "a", .delay_ms = NEVER_MS);
    bsk_sim_shift_wall_clock(bank->w->sim, NEVER_MS);
    WAIT_UNTIL(bank->w, !stored_rows(bank, "@bank.due"));
    assert_int_equal(cents_in(bank, "ada"), 5);
}

static void a_timer_that_is_replaced_while_it_is_given_is_not_applied(void **state) {
    test_bank *bank = open_wallets(*state, .name = NULL);
    for (int round = 0; round < 30; round++) {
        act(bank, "ada", 1000, "a", .delay_ms = 1);
        world_pass(bank->w, round % 2);
        act(bank, "ada", 1, "a", .delay_ms = NEVER_MS);
        int64_t before = cents_in(bank, "ada");
        world_pass(bank->w, 10);
        assert_int_equal(cents_in(bank, "ada"), before);
        assert_int_equal(waiting(bank), 1);
    }
}

static void whichever_write_fails_a_timer_is_given_once(void **state) {
    test_bank *bank = open_wallets(*state, .name = NULL);
    int64_t cents = 0;
    for (store_fault fault = STORE_CAPPED; fault <= STORE_LATE; fault++)
        for (uint32_t after = 0; after < 3; after++) {
            act(bank, "ada", 1, "a", .delay_ms = 10, .repeats = 2);
            memory_store_fail(bank->store, fault, after, 2);
            WAIT_UNTIL(bank->w, !stored_rows(bank, "@bank.due"));
            memory_store_heal(bank->store);
            assert_int_equal(cents_in(bank, "ada"), cents += 3);
        }
}

static void a_refusal_ends_a_timer_and_is_logged(void **state) {
    test_bank *bank = open_wallets(*state, .name = NULL);
    act(bank, "ada", -1, "rent", .delay_ms = 10);
    WAIT_UNTIL(bank->w,
               log_find(&bank->w->log, BSK_LOG_WARNING, "from its timer rent: " OVERDRAFT));
    assert_int_equal(waiting(bank), 0);
}

static void timers_that_cannot_be_given_wait_and_hold_up_no_other(void **state) {
    test_bank *bank = open_wallets(*state, .name = NULL);
    act(bank, "broken", .cents = 7);
    for (int i = 0; i < 300; i++) {
        action command = {1, .delay_ms = MINUTE_MS};
        snprintf(command.timer, sizeof command.timer, "%d", i);
        assert_ok(try_action(bank, "broken", command));
    }
    act(bank, "ada", 5, "a", .delay_ms = MINUTE_MS);
    bank_restart(bank);
    unappliable_cents = 7;
    world_pass(bank->w, MINUTE_MS + 500);
    assert_int_equal(cents_in(bank, "ada"), 5);
    assert_int_equal(waiting(bank), 300);
    unappliable_cents = 0;
    world_pass(bank->w, 1000);
    assert_int_equal(cents_in(bank, "broken"), 307);
}

static void a_command_is_given_once_and_a_refusal_is_compensated(void **state) {
    for (int sync = 0; sync < 2; sync++) {
        test_bank *bank =
            open_wallets(*state, .partitions = 8, .remember_ms = 1,
                         .projectors = PROJECTORS(
                             PROJECTOR("payments", pay_payee, INTAKE(.sync = sync), .version = 0)));
        refunds_decided = 0;
        act(bank, "ada", .cents = 100);
        act(bank, "ada", -30, .payee = "bob");
        act(bank, "ada", -5, .payee = "closed");
        if (!sync) await_caught_up(bank, "payments");
        int64_t began_ms = bsk_now_ms(bank->b->rt);
        WAIT_UNTIL(bank->w, refunds_decided && !stored_rows(bank, "@bank.due"));
        if (bank->w->sim) assert_in_range(bsk_now_ms(bank->b->rt) - began_ms, 0, 1000);
        bank->schema.projectors =
            PROJECTORS(PROJECTOR("payments", pay_payee, INTAKE(.sync = sync), .version = 1));
        bank_restart(bank);
        act(bank, "ada", -1, .payee = "bob");
        if (!sync) assert_ok(bsk_projection_rebuild(bank->app, "payments", PATIENCE_MS));
        if (!sync) await_caught_up(bank, "payments");
        WAIT_UNTIL(bank->w, !stored_rows(bank, "@bank.due"));
        assert_int_equal(cents_in(bank, "ada"), 69);
        assert_int_equal(cents_in(bank, "bob"), 31);
        assert_int_equal(refunds_decided, 1);
        world_renew(*state);
    }
}

static bsk_err command_wrongly(void *user, const bsk_event *event, bsk_storages *state,
                               bsk_intents *to) {
    (void)user, (void)state;
    return bsk_intend_command(to, "account", event->key, BSK_MSG(action, &(action){0}), NULL);
}

static void a_command_that_its_entity_cannot_take_fails_the_event(void **state) {
    test_bank *bank =
        open_wallets(*state, .projectors = PROJECTORS(PROJECTOR("p", .project = command_wrongly)));
    act(bank, "ada", .cents = 1);
    assert_string_equal(await_stuck(bank, "p").error_text,
                        "account has no rule to decide on a action");
}

enum { OPENING_CENTS = 100, ROUNDS = 40, PAYMENTS = 12 };
static const char *const payees[] = {"a", "b", "c", "d", "closed"};
enum { PAYERS = COUNT_OF(payees) - 1 };

static test_bank *boot(world *w, test_disk *disk) {
    bsk_store *store;
    assert_ok(disk_open_store(disk, NULL, &store));
    return bank_open_on(
        bus_start(w, BSK_OPTIONS(bsk_bus_options, .store = world_adopt_store(w, store))),
        BSK_OPTIONS(bsk_schema, .entities = WALLETS, .partitions = 3,
                    .projectors = PROJECTORS(
                        PROJECTOR("payments", pay_payee, INTAKE(.flush_ms = 2), .version = 0))));
}

static void random_payments_keep_their_total_under_kills_and_power_cuts(void **state) {
    world *w = *state;
    dice dice = {test_seed()};
    test_disk *disk = disk_new(test_seed());
    int paid = 0, interrupted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        test_bank *bank = boot(w, disk);
        interrupted += stored_rows(bank, "@bank.due") > 0;
        for (size_t i = 0; round == 0 && i < PAYERS; i++)
            act(bank, payees[i], .cents = OPENING_CENTS);
        if (round % 10 == 9) assert_ok(bsk_projection_rebuild(bank->app, "payments", PATIENCE_MS));
        disk_fault_at(disk, (disk_fault)dice_roll(&dice, 3), DISK_SYNC, 1 + dice_roll(&dice, 40));
        for (int i = 0; i < PAYMENTS && !disk_faulted(disk); i++) {
            action payment = {.cents = -1 - (int64_t)dice_roll(&dice, OPENING_CENTS / 2)};
            snprintf(payment.payee, sizeof payment.payee, "%s",
                     payees[dice_roll(&dice, PAYERS + 1)]);
            paid += !bsk_command(bank->app, "wallet", payees[dice_roll(&dice, PAYERS)],
                                 BSK_MSG(action, &payment), NULL, 200, NULL);
            world_pass(w, dice_roll(&dice, 4));
        }
        if (round % 3 == 0) disk_cut_power(disk);
        world_renew(w);
        disk_reboot(disk);
    }
    test_bank *bank = boot(w, disk);
    await_caught_up(bank, "payments");
    WAIT_UNTIL(w, !stored_rows(bank, "@bank.due"));
    int64_t total = 0;
    for (size_t i = 0; i < PAYERS; i++) total += cents_in(bank, payees[i]);
    print_message("%d payments, %d starts with commands waiting\n", paid, interrupted);
    assert_int_equal(total, PAYERS * OPENING_CENTS);
    assert_true(paid > ROUNDS);
    world_renew(w);
    disk_free(disk);
}

int main(void) {
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_timer_is_set_replaced_and_cancelled),
        cmocka_unit_test(a_bad_timer_refuses_its_command),
        cmocka_unit_test(what_fell_due_in_an_outage_is_given_in_order),
        cmocka_unit_test(a_timer_follows_a_leap_of_the_wall_clock),
        cmocka_unit_test(a_timer_that_is_replaced_while_it_is_given_is_not_applied),
        cmocka_unit_test(whichever_write_fails_a_timer_is_given_once),
        cmocka_unit_test(timers_that_cannot_be_given_wait_and_hold_up_no_other),
        cmocka_unit_test(a_command_that_its_entity_cannot_take_fails_the_event),
        cmocka_unit_test(random_payments_keep_their_total_under_kills_and_power_cuts),
    };
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(a_refusal_ends_a_timer_and_is_logged),
        cmocka_unit_test(a_command_is_given_once_and_a_refusal_is_compensated),
    };
    return RUN_IN(THROUGH_HUB, simulated) + RUN_IN(THROUGH_HUB | IN_PROCESS, anywhere);
}
