/* Snapshots, unloading, and what bounds an application's memory and its tables. */
#include "support/bank.h"

#include <stdio.h>

typedef struct {
    uint64_t records;
    long events;
} cost;

static cost cost_of_loading(test_bank *bank, const char *id, int64_t events) {
    bank_restart(bank);
    cost before = {memory_store_counts(bank->store).records_read, events_applied};
    expect_balance(bank, id, events, (uint64_t)events);
    return (cost){memory_store_counts(bank->store).records_read - before.records,
                  events_applied - before.events};
}

/* The last 30 come after the last snapshot, each in a record of its own. */
static void give_events(test_bank *bank, const char *id, int64_t count) {
    for (int64_t left = count - 30, step; left > 0; left -= step) {
        step = left < 2000 ? left : 2000;
        assert_ok(try_transfer(bank, id, (transfer){1, step - 1}, NULL, NULL));
    }
    for (int i = 0; i < 30; i++) deposit(bank, id, 1);
}

static void a_long_life_costs_no_more_to_load_than_a_short_one(void **state) {
    test_bank *bank = plain_bank(*state);
    give_events(bank, "old", 100000);
    give_events(bank, "young", 1000);
    cost old = cost_of_loading(bank, "old", 100000), young = cost_of_loading(bank, "young", 1000);
    assert_int_equal(young.events, 30);
    assert_int_equal(young.records, 30);
    assert_int_equal(old.events, young.events);
    assert_int_equal(old.records, young.records);
}

static void snapshots_can_always_be_done_without(void **state) {
    test_bank *bank = plain_bank(*state);
    give_events(bank, "ada", 230);
    memory_store_damage_table(bank->store, "@bank.snapshots");
    assert_int_equal(cost_of_loading(bank, "ada", 230).events, 230);
    memory_store_heal(bank->store);
    assert_int_equal(cost_of_loading(bank, "ada", 230).events, 0);
    bank->schema.snapshot_format = 2;
    assert_int_equal(cost_of_loading(bank, "ada", 230).events, 230);
    assert_int_equal(cost_of_loading(bank, "ada", 230).events, 0);
    bank->schema.snapshot_every = BSK_UNBOUNDED;
    assert_int_equal(cost_of_loading(bank, "ada", 230).events, 230);
    assert_int_equal(stored_rows(bank, "@bank.snapshots"), 1);
}

static void an_idle_entity_is_unloaded_and_forgets_nothing(void **state) {
    test_bank *bank = bank_open(*state, .idle_ms = 60000);
    bsk_receipt receipt;
    assert_ok(try_transfer(bank, "ada", (transfer){5, 0}, COMMAND_WITH(.id = "x"), NULL));
    world_pass(bank->w, 59000);
    deposit(bank, "ada", 1);
    world_pass(bank->w, 59000);
    assert_int_equal(loaded_entities(bank), 1);
    world_pass(bank->w, 2000);
    assert_int_equal(loaded_entities(bank), 0);
    assert_ok(try_transfer(bank, "ada", (transfer){5, 0}, COMMAND_WITH(.id = "x"), &receipt));
    assert_int_equal(receipt.version, 1);
    expect_balance(bank, "ada", 6, 2);
}

typedef struct {
    char text[16];
} name;

static name name_of(int number) {
    name made;
    snprintf(made.text, sizeof made.text, "%d", number);
    return made;
}

static void touching_many_entities_keeps_few_in_memory(void **state) {
    enum { LOADED = 16, AT_ONCE = 50, ROUNDS = 40 };
    test_bank *bank = bank_open(*state, .partitions = 2, .max_loaded = LOADED);
    pending commands[AT_ONCE];
    name names[AT_ONCE];
    long early_bytes = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < AT_ONCE; i++) {
            names[i] = name_of(round * AT_ONCE + i);
            commands[i] = (pending){.id = names[i].text, .command.cents = 1};
            bank_send(bank, &commands[i]);
        }
        for (int i = 0; i < AT_ONCE; i++) {
            WAIT_UNTIL(bank->w, commands[i].done);
            assert_ok(commands[i].receipt.refusal);
            assert_in_range(loaded_entities(bank), 0, LOADED);
        }
        world_settle(bank->w);
        if (round == 4) early_bytes = bank->w->heap.bytes;
    }
    assert_in_range(bank->w->heap.bytes, 0, early_bytes + (64 << 10));
    expect_balance(bank, "0", 1, 1);
}

/* Two copies would give one version twice. */
static void a_command_may_race_the_unloading(void **state) {
    enum { AT_ONCE = 6, ROUNDS = 100 };
    test_bank *bank = bank_open(*state, .idle_ms = BSK_NONE, .snapshot_every = 3);
    pending commands[AT_ONCE];
    bool seen[AT_ONCE * ROUNDS + 1] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < AT_ONCE; i++) {
            commands[i] = (pending){.id = "ada", .command.cents = 1};
            bank_send(bank, &commands[i]);
            for (uint32_t n = dice_roll(&bank->w->dice, 30); bank->w->sim && n > 0; n--)
                bsk_sim_step(bank->w->sim);
        }
        bank_await(bank, commands, AT_ONCE);
        for (int i = 0; i < AT_ONCE; i++) {
            assert_ok(commands[i].receipt.refusal);
            assert_in_range(commands[i].receipt.version, 1, AT_ONCE * (round + 1));
            assert_false(seen[commands[i].receipt.version]);
            seen[commands[i].receipt.version] = true;
        }
    }
    expect_balance(bank, "ada", (int64_t)AT_ONCE * ROUNDS, (uint64_t)AT_ONCE * ROUNDS);
    WAIT_UNTIL(bank->w, loaded_entities(bank) == 0);
}

static bool is_duplicate(test_bank *bank, int number) {
    bsk_receipt receipt;
    name id = name_of(number);
    assert_ok(try_transfer(bank, "ada", (transfer){1, 0}, COMMAND_WITH(.id = id.text), &receipt));
    return receipt.duplicate;
}

static void ids_are_remembered_for_the_stated_time_and_then_deleted(void **state) {
    enum { EACH_MS = 10, REMEMBERED = 100, COMMANDS = 2000 };
    test_bank *bank = bank_open(*state, .remember_ms = (int64_t)EACH_MS * REMEMBERED);
    for (int n = 0; n < COMMANDS; n++) {
        assert_false(is_duplicate(bank, n));
        if (n >= REMEMBERED) assert_true(is_duplicate(bank, n - REMEMBERED + 10));
        world_pass(bank->w, EACH_MS);
    }
    assert_in_range(stored_rows(bank, "@bank.commands"), REMEMBERED - 10, COMMANDS / 4);
    assert_false(is_duplicate(bank, COMMANDS - REMEMBERED - 1));
}

static void use_new_ids(test_bank *bank, int first, int count) {
    for (int n = first; n < first + count; n++) assert_false(is_duplicate(bank, n));
}

static void forgotten_ids_are_deleted_from_behind_more_than_one_sweep_reads(void **state) {
    test_bank *bank = bank_open(*state, .remember_ms = 60000);
    use_new_ids(bank, 9000, 50); /* which sort last */
    world_pass(bank->w, 40000);
    use_new_ids(bank, 1000, 300);
    assert_int_equal(stored_rows(bank, "@bank.commands"), 350);
    world_pass(bank->w, 30000);
    use_new_ids(bank, 1300, 500);
    assert_int_equal(stored_rows(bank, "@bank.commands"), 800);
    assert_true(is_duplicate(bank, 1000));
}

static void overdraw_under_new_ids(test_bank *bank, int first, int count) {
    for (int n = first; n < first + count; n++) {
        char id[16];
        snprintf(id, sizeof id, "%d", n);
        assert_err(try_transfer(bank, "ada", (transfer){-1, 0}, COMMAND_WITH(.id = id), NULL),
                   BSK_EFAILED);
    }
    world_settle(bank->w);
}

static void the_ids_of_refused_commands_take_no_memory(void **state) {
    enum { COMMANDS = 200 };
    test_bank *bank = plain_bank(*state);
    overdraw_under_new_ids(bank, 0, 10);
    long before = bank->w->heap.blocks;
    overdraw_under_new_ids(bank, 10, COMMANDS);
    assert_in_range(bank->w->heap.blocks, 0, before + COMMANDS / 10);
}

int main(void) {
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_long_life_costs_no_more_to_load_than_a_short_one),
        cmocka_unit_test(snapshots_can_always_be_done_without),
        cmocka_unit_test(an_idle_entity_is_unloaded_and_forgets_nothing),
        cmocka_unit_test(touching_many_entities_keeps_few_in_memory),
        cmocka_unit_test(ids_are_remembered_for_the_stated_time_and_then_deleted),
        cmocka_unit_test(forgotten_ids_are_deleted_from_behind_more_than_one_sweep_reads),
        cmocka_unit_test(the_ids_of_refused_commands_take_no_memory),
    };
    const struct CMUnitTest races[] = {cmocka_unit_test(a_command_may_race_the_unloading)};
    return RUN_IN(THROUGH_HUB, simulated) + RUN_IN(THROUGH_HUB | IN_PROCESS, races);
}
