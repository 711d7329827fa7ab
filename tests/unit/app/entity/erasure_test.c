/* Erasing an entity, dropping its history, and reading its past. */
#include "support/vfs.h"
#include "support/wallet.h"

#include "app/app.h"
#include <stdio.h>

#define NAME "ann-the-customer"
#define REMARK "lives at 1 Secret St"

static bsk_err erase(test_bank *bank, const char *id) {
    return bsk_erase_entity(bank->app, "wallet", id, PATIENCE_MS);
}

/* Keeps each remark in a record under a key of its own, so an erasure must rebuild it. */
static bsk_err keep_remarks(void *user, const bsk_event *event, bsk_storages *state,
                            bsk_intents *to) {
    (void)user, (void)state;
    const remarked *msg = BSK_AS(remarked, event->msg);
    return msg ? bsk_intend(to, BSK_PUT, BSK_RECORDS, bsk_text(msg->remark), event->key) : BSK_OK;
}

static const bsk_schema with_views = {
    sizeof with_views,
    .entities = WALLETS,
    .partitions = 2,
    .snapshot_every = 3,
    .views = VIEWS(BALANCES("now", .intake = SYNC), BALANCES("soon"),
                   BALANCES("lazily", .lazy = true), BALANCES("total", .key = key_all),
                   BALANCES("sync_total", .key = key_all, .intake = SYNC)),
    .projectors = PROJECTORS(PROJECTOR("remarks", .project = keep_remarks))};

static test_bank *open_with_views(test_bus *b) {
    return bank_open_on(b, &with_views);
}

static void fill(test_bank *bank) {
    for (int i = 0; i < 70; i++) {
        act(bank, NAME, 1, .remark = REMARK);
        act(bank, i % 2 ? "bob" : "cy", .cents = 10);
    }
    act(bank, NAME, 1, "reminder", .delay_ms = NEVER_MS);
    assert_ok(bsk_command(bank->app, "wallet", NAME, BSK_MSG(action, &(action){.cents = 1}),
                          COMMAND_WITH(.id = "once"), PATIENCE_MS, NULL));
    await_caught_up(bank, "lazily");
    assert_string_equal(rows_of(bank, "lazily", QUERY_WITH(.key = bsk_text(NAME))), NAME "=71");
}

static void expect_erased(test_bank *bank) {
    assert_err(try_action(bank, NAME, (action){.cents = 1}), BSK_ENOTFOUND);
    assert_string_equal(bsk_detail(), "wallet/" NAME " has been erased");
    assert_err(try_cents(bank, NAME, NULL, &(int64_t){0}), BSK_ENOTFOUND);
    assert_err(try_cents(bank, NAME, AT_VERSION(0), &(int64_t){0}), BSK_ENOTFOUND);
    assert_err(
        bsk_read_history(bank->app, "wallet", NAME, NULL, PATIENCE_MS, &(bsk_history *){NULL}),
        BSK_ENOTFOUND);
    expect_rows(bank, "now", "bob=350 cy=350");
    expect_rows(bank, "soon", "bob=350 cy=350");
    expect_rows(bank, "total", "all=700");
    expect_rows(bank, "sync_total", "all=700");
    assert_string_equal(rows_of(bank, "lazily", QUERY_WITH(.key = bsk_text(NAME))), "");
    int64_t cents;
    assert_ok(try_cents(bank, "bob", AT_VERSION(2), &cents));
    assert_int_equal(cents, 20);
    assert_int_equal(cents_in(bank, "cy"), 350);
    assert_int_equal(stored_rows(bank, "@bank.due"), 0);
}

static test_bank *boot(world *w, test_disk *on) {
    bsk_store *opened;
    assert_ok(disk_open_store(on, NULL, &opened));
    return open_with_views(
        bus_start(w, BSK_OPTIONS(bsk_bus_options, .store = world_adopt_store(w, opened))));
}

static void an_erased_entity_leaves_the_files_whenever_the_power_is_cut(void **state) {
    world *w = *state;
    test_disk *on = disk_new(test_seed());
    test_bank *bank = boot(w, on);
    fill(bank);
    assert_true(disk_holds(on, bsk_text(NAME)) && disk_holds(on, bsk_text(REMARK)));
    assert_ok(erase(bank, NAME));
    long syncs = 0;
    for (bool cut = true; cut;) {
        char id[48];
        snprintf(id, sizeof id, NAME "%ld", ++syncs);
        for (int i = 0; i < 2; i++) act(bank, id, 1, .remark = REMARK);
        disk_fault_at(on, DISK_POWER_CUT, DISK_SYNC, syncs);
        bsk_erase_entity(bank->app, "wallet", id, 2000);
        cut = disk_faulted(on);
        world_renew(w);
        disk_reboot(on);
        bank = boot(w, on);
        assert_ok(erase(bank, id));
    }
    assert_true(syncs > 5);
    expect_erased(bank);
    AWAIT_DISK(!disk_holds(on, bsk_text(NAME)) && !disk_holds(on, bsk_text(REMARK)));
    world_renew(w);
    disk_free(on);
}

static void an_erasure_is_whole_and_lasts(void **state) {
    test_bank *bank = open_with_views(bus_start(*state, NULL));
    fill(bank);
    assert_err(erase(bank, "nobody"), BSK_ENOTFOUND);
    assert_ok(erase(bank, NAME));
    expect_erased(bank);
    assert_int_equal(stored_rows(bank, "@bank.records.remarks"), 0);
    assert_int_equal(stored_rows(bank, "@bank.commands"), 0);
    bank_restart(bank);
    assert_ok(erase(bank, NAME));
    expect_erased(bank);
    act(bank, "nobody", .cents = 1);
}

static void whichever_write_fails_an_erasure_finishes(void **state) {
    for (uint32_t after = 0; after < 24; after++) {
        test_bank *bank = open_with_views(bus_start(*state, NULL));
        fill(bank);
        memory_store_fail(bank->store, STORE_FULL + after % 3, after, 1);
        bsk_err err = erase(bank, NAME);
        assert_ok(err == BSK_EFULL ? erase(bank, NAME) : err);
        memory_store_heal(bank->store);
        expect_erased(bank);
        world_renew(*state);
    }
}

static void readers_of_the_log_see_no_gap(void **state) {
    test_bank *bank = open_wallets(*state, .name = NULL);
    act(bank, "bob", .cents = 1);
    act(bank, NAME, 1, .remark = REMARK);
    act(bank, "bob", .cents = 1);
    assert_ok(erase(bank, NAME));
    bsk_consumer *in =
        open_consumer(bank->b, "stream:@bank.0", CONSUMER_WITH(.from = BSK_FROM_START));
    for (uint64_t offset = 0; offset < 4; offset++) {
        bsk_delivery *next;
        assert_ok(bsk_next(in, PATIENCE_MS, &next));
        bool erased = offset == 1 || offset == 2;
        assert_int_equal(bsk_offset(next), offset);
        assert_int_equal(bsk_bytes_equal(bsk_type_name(next), bsk_text(BSK_ERASED_TYPE)), erased);
        assert_int_equal(bsk_key(next).size + bsk_payload(next).size == 0, erased);
        assert_ok(bsk_ack(next, NULL));
    }
}

static bsk_err quote_and_fail(void *user, const bsk_event *event, bsk_storages *state,
                              bsk_intents *to) {
    (void)user, (void)state, (void)to;
    return bsk_fail(BSK_EFAILED, "cannot reach %.*s", (int)event->key.size,
                    (const char *)event->key.data);
}

static bool add_size(void *total, bsk_bytes key, bsk_bytes value) {
    (void)key;
    *(size_t *)total += value.size;
    return true;
}

static void an_erasure_waits_for_a_projector_and_names_it(void **state) {
    test_bank *bank = open_wallets(
        *state, .projectors = PROJECTORS(PROJECTOR("mail", .project = quote_and_fail)));
    act(bank, NAME, .cents = 5);
    assert_err(bsk_erase_entity(bank->app, "wallet", NAME, 3000), BSK_EUNREACHABLE);
    assert_non_null(strstr(bsk_detail(), "nothing is erased yet: projector mail has not passed"));
    assert_int_equal(cents_in(bank, NAME), 5);
    assert_ok(bsk_projection_skip(bank->app, "mail", 0, 0, PATIENCE_MS));
    assert_ok(erase(bank, NAME));
    size_t size = 0;
    assert_ok(
        bank->store->scan(bank->store, bsk_text("@bank.skips"), bsk_text(""), add_size, &size));
    assert_int_equal(size, sizeof(int64_t)); /* its time, without the error */
}

static void an_entity_of_another_type_keeps_its_share_of_a_row(void **state) {
    test_bank *bank =
        open_wallets(*state, .views = VIEWS(BALANCES("soon"), BALANCES("now", .intake = SYNC)));
    act(bank, "ada", .cents = 5);
    deposit(bank, "ada", 30);
    assert_ok(erase(bank, "ada"));
    expect_rows(bank, "soon", "ada=30");
    expect_rows(bank, "now", "ada=30");
}

static void an_erasure_reaches_projectors_that_have_left_the_schema(void **state) {
    const char *tables[] = {"@bank.view.now.now", "@bank.view.soon.soon", "@bank.built.lazily",
                            "@bank.view.lazily.lazily", "@bank.view.total.total"};
    for (uint32_t after = 0; after < 24; after++, world_renew(*state)) {
        test_bank *bank = open_with_views(bus_start(*state, NULL));
        act(bank, NAME, 1, .remark = REMARK);
        await_caught_up(bank, "lazily");
        assert_string_equal(rows_of(bank, "lazily", QUERY_WITH(.key = bsk_text(NAME))), NAME "=1");
        assert_ok(bsk_projection_rebuild(bank->app, "total", PATIENCE_MS)); /* to its second side */
        world_pass(bank->w, 1000);
        bank->schema.views = NULL, bank->schema.projectors = NULL;
        bank_restart(bank);
        memory_store_fail(bank->store, STORE_FULL + after % 3, after, 1);
        bsk_err err = erase(bank, NAME);
        assert_ok(err == BSK_EFULL ? erase(bank, NAME) : err);
        memory_store_heal(bank->store);
        for (size_t i = 0; i < COUNT_OF(tables); i++)
            assert_int_equal(stored_rows(bank, tables[i]), 0);
        assert_int_equal(stored_rows(bank, "@bank.records.remarks"), 0);
    }
}

static bsk_err pay_and_keep(void *user, const bsk_event *event, bsk_storages *state,
                            bsk_intents *to) {
    bsk_err err = keep_remarks(user, event, state, to);
    return err ? err : pay_payee(user, event, state, to);
}

static void a_projector_that_returns_after_an_erasure_repeats_no_command(void **state) {
    const bsk_projector *const *projectors =
        PROJECTORS(PROJECTOR("soon", pay_and_keep, .version = 0),
                   PROJECTOR("now", pay_and_keep, .intake = SYNC));
    test_bank *bank = open_wallets(*state, .projectors = projectors);
    act(bank, "ada", .cents = 5);
    act(bank, "bob", .cents = 100);
    act(bank, "bob", -30, .payee = "cy", .remark = "rent");
    WAIT_UNTIL(bank->w, cents_in(bank, "cy") == 60);
    bank->schema.projectors = NULL;
    bank_restart(bank);
    assert_ok(erase(bank, "ada"));
    act(bank, "bob", -1, .payee = "cy", .remark = "tip");
    bank->schema.projectors = projectors;
    bank_restart(bank);
    world_pass(bank->w, 1000);
    assert_int_equal(cents_in(bank, "cy"), 62);
    assert_int_equal(stored_rows(bank, "@bank.records.soon"), 2);
    assert_int_equal(stored_rows(bank, "@bank.records.now"), 2);
}

/* Fails for every entity but ada, unless ada has had an event. */
static bsk_err depend_on_ada(void *user, const bsk_event *event, bsk_storages *state,
                             bsk_intents *to) {
    (void)user;
    if (bsk_bytes_equal(event->key, bsk_text("ada")))
        return bsk_intend(to, BSK_PUT, BSK_RECORDS, event->key, event->key);
    return bsk_get(state, BSK_RECORDS, bsk_text("ada"), &(bsk_bytes){0});
}

static void a_sync_projector_that_returns_without_an_erased_row_stops_nothing(void **state) {
    const bsk_projector *const *projectors =
        PROJECTORS(PROJECTOR("p", depend_on_ada, .intake = SYNC));
    test_bank *bank = open_wallets(*state, .projectors = projectors);
    act(bank, "ada", .cents = 5);
    act(bank, "bob", .cents = 7);
    bank->schema.projectors = NULL;
    bank_restart(bank);
    assert_ok(erase(bank, "ada"));
    bank->schema.projectors = projectors;
    bank_restart(bank);
    assert_int_equal(cents_in(bank, "bob"), 7);
}

static bsk_bytes key_by_version(const bsk_event *event, char scratch[static 1024]) {
    return (bsk_bytes){scratch, (size_t)snprintf(scratch, 1024, "%d", (int)event->version)};
}

static void a_large_former_view_goes_whole_and_its_old_writer_is_shut_out(void **state) {
    enum { ROWS = 9000 };
    test_bank *bank = bank_open(*state, .views = VIEWS(BALANCES("v", .key = key_by_version)));
    assert_ok(try_transfer(bank, "ada", (transfer){1, ROWS - 1}, NULL, NULL));
    await_caught_up(bank, "v");
    assert_int_equal(stored_rows(bank, "@bank.view.v.v"), ROWS);
    bank->schema.views = NULL;
    bank_restart(bank);
    bsk_write late = {.lease = bsk_text("projector:@bank.v.0")}, *writes[] = {&late};
    bank->store->commit(bank->store, writes, 1);
    assert_ok(late.result);
    assert_ok(bsk_erase_entity(bank->app, "account", "ada", PATIENCE_MS));
    assert_int_equal(stored_rows(bank, "@bank.view.v.v"), 0);
    bank->store->commit(bank->store, writes, 1);
    assert_err(late.result, BSK_EFENCED);
}

static void an_erasure_spares_a_former_view_of_a_plain_stream(void **state) {
    test_bank *bank =
        open_wallets(*state, .views = VIEWS(VIEW("v", .intake = INTAKE(.stream = "stream:s"))));
    bsk_producer *out = open_producer(bank->b, "stream:s", NULL);
    assert_ok(publish_number(out, 0, MESSAGE_WITH(.key = bsk_text("k")), PATIENCE_MS));
    WAIT_UNTIL(bank->w, stored_rows(bank, "@bank.view.v.v"));
    act(bank, "ada", .cents = 5);
    bank->schema.views = NULL;
    bank_restart(bank);
    assert_ok(erase(bank, "ada"));
    assert_int_equal(stored_rows(bank, "@bank.view.v.v"), 1);
}

static void a_projector_that_was_away_catches_up_with_erasures(void **state) {
    const bsk_view *const *views = VIEWS(BALANCES("soon"), BALANCES("now", .intake = SYNC));
    test_bank *bank = open_wallets(*state, .views = views);
    act(bank, "ada", .cents = 5);
    act(bank, "bob", .cents = 7);
    await_caught_up(bank, "soon");
    bank->schema.views = NULL;
    bank_restart(bank);
    assert_ok(erase(bank, "ada"));
    bank->schema.views = views;
    bank_restart(bank);
    await_rows(bank, "soon", "bob=7");
    await_rows(bank, "now", "bob=7");
}

static bsk_err fill_views(void *both, const bsk_event *event, bsk_storages *state,
                          bsk_intents *to) {
    (void)state;
    if (both) bsk_intend(to, BSK_PUT, "dropped", event->key, event->payload);
    return bsk_intend(to, BSK_PUT, "kept", event->key, event->payload);
}

static void a_view_that_its_projector_has_dropped_is_reached_too(void **state) {
    test_bank *bank = open_wallets(
        *state, .views = VIEWS(VIEW("kept", .projector = "p"), VIEW("dropped", .projector = "p")),
        .projectors = PROJECTORS(PROJECTOR("p", fill_views, .user = "both", .by_entity = true)));
    act(bank, "ada", .cents = 5);
    act(bank, "bob", .cents = 7);
    await_caught_up(bank, "p");
    bank->schema.views = VIEWS(VIEW("kept", .projector = "p"));
    bank->schema.projectors = PROJECTORS(PROJECTOR("p", fill_views, .by_entity = true));
    bank_restart(bank);
    assert_ok(erase(bank, "ada"));
    assert_int_equal(stored_rows(bank, "@bank.view.p.dropped"), 1);
    assert_ok(bsk_projection_rebuild(bank->app, "p", PATIENCE_MS));
    await_caught_up(bank, "p");
    assert_int_equal(stored_rows(bank, "@bank.view.p.dropped"), 0);
}

static void an_entity_that_cannot_load_can_be_erased_and_then_refuses_payments(void **state) {
    test_bank *bank =
        open_wallets(*state, .projectors = PROJECTORS(PROJECTOR("payments", .project = pay_payee)));
    act(bank, "ada", .cents = 7);
    act(bank, "bob", .cents = 100);
    bank_restart(bank);
    unappliable_cents = 7;
    assert_ok(erase(bank, "ada"));
    act(bank, "bob", -30, .payee = "ada");
    await_caught_up(bank, "payments");
    WAIT_UNTIL(bank->w, !stored_rows(bank, "@bank.due"));
    assert_int_equal(cents_in(bank, "bob"), 100);
}

static bool is_not_for_ada(void *user, bsk_bytes key, bsk_bytes value) {
    (void)user, (void)value;
    assert_null(memmem(key.data, key.size, "wallet/ada", strlen("wallet/ada")));
    return true;
}

static void a_payment_that_waits_for_an_erased_entity_is_refunded(void **state) {
    test_bank *bank =
        open_wallets(*state, .projectors = PROJECTORS(PROJECTOR("payments", .project = pay_payee)));
    act(bank, "ada", .cents = 7);
    act(bank, "bob", .cents = 100);
    bank_restart(bank);
    unappliable_cents = 7;
    act(bank, "bob", -30, .payee = "ada");
    world_pass(bank->w, 200000); /* by now it is put off for a minute at a time */
    assert_int_equal(stored_rows(bank, "@bank.due"), 1);
    assert_ok(bsk_erase_entity(bank->app, "wallet", "ada", 3000));
    assert_ok(
        bank->store->scan(bank->store, bsk_text("@bank.due"), bsk_text(""), is_not_for_ada, NULL));
    WAIT_UNTIL(bank->w, !stored_rows(bank, "@bank.due"));
    assert_int_equal(cents_in(bank, "bob"), 100);
}

static store_fault ration_rewrites(void *left, const bsk_write *write) {
    if (!write_touches(write, BSK_OP_REWRITE, NULL)) return STORE_WORKS;
    return (*(int *)left)-- > 0 ? STORE_WORKS : STORE_FULL;
}

static void an_event_that_is_being_erased_stops_no_projector(void **state) {
    for (int sync = 0; sync < 2; sync++) {
        test_bank *bank = open_wallets(*state, .name = NULL);
        int rewrites = 0;
        act(bank, NAME, .cents = 5);
        memory_store_judge(bank->store, ration_rewrites, &rewrites);
        assert_err(bsk_erase_entity(bank->app, "wallet", NAME, 500), BSK_EUNREACHABLE);
        bank->schema.projectors =
            PROJECTORS(PROJECTOR("mail", quote_and_fail, INTAKE(.sync = sync), .version = 0));
        bank_restart(bank);
        world_pass(bank->w, 500);
        memory_store_heal(bank->store);
        assert_ok(erase(bank, NAME));
        world_renew(*state);
    }
}

static void a_lazy_view_forgets_an_id_whose_events_it_does_not_take(void **state) {
    test_bank *bank = open_wallets(
        *state,
        .views = VIEWS(VIEW("v", .intake = INTAKE(.events = BSK_TYPES(remarked)), .lazy = true)));
    deposit(bank, NAME, 1);
    assert_string_equal(rows_of(bank, "v", QUERY_WITH(.key = bsk_text(NAME))), "");
    assert_int_equal(stored_rows(bank, "@bank.built.v"), 1);
    assert_ok(bsk_erase_entity(bank->app, "account", NAME, PATIENCE_MS));
    assert_int_equal(stored_rows(bank, "@bank.built.v"), 0);
}

static void an_entity_loads_while_half_of_its_history_is_dropped(void **state) {
    enum { EVENTS = 30000 };
    test_bank *bank = bank_open(*state, .snapshot_every = BSK_UNBOUNDED);
    int rewrites = 1;
    assert_ok(try_transfer(bank, "ada", (transfer){1, EVENTS - 1}, NULL, NULL));
    memory_store_judge(bank->store, ration_rewrites, &rewrites);
    assert_err(bsk_app_drop_history(bank->app, "account", "ada", EVENTS, 500), BSK_EUNREACHABLE);
    expect_balance(bank, "ada", EVENTS, EVENTS);
    memory_store_heal(bank->store);
}

static uint64_t bytes_in_use(bsk_store *store) {
    bsk_store_usage usage;
    assert_ok(store->usage(store, &usage));
    return usage.bytes;
}

static test_bank *overtaken;
static bool was_overtaken;

/* The read applies 9000 events. The replay that follows is then about to reach version 256. */
static void finish_the_drop_in_the_replay(void) {
    if (events_applied != 9000 + 250 || was_overtaken) return;
    was_overtaken = true;
    memory_store_heal(overtaken->store);
    world_pass(overtaken->w, 5000);
}

static void a_replay_that_a_drop_overtakes_leaves_no_snapshot(void **state) {
    test_bank *bank = overtaken = plain_bank(*state);
    int rewrites = 0;
    assert_ok(try_transfer(bank, "ada", (transfer){1, 9999}, NULL, NULL));
    memory_store_judge(bank->store, ration_rewrites, &rewrites);
    assert_err(bsk_app_drop_history(bank->app, "account", "ada", 10000, 500), BSK_EUNREACHABLE);
    world_pass(bank->w, 500);
    events_applied = 0;
    was_overtaken = false;
    before_apply = finish_the_drop_in_the_replay;
    expect_past(bank, "ada", AT_VERSION(9000), 9000, 9000);
    WAIT_UNTIL(bank->w, was_overtaken);
    expect_balance(bank, "ada", 10000, 10000);
    assert_int_equal(stored_rows(bank, "@bank.history"), 1);
}

static void a_dropped_history_gives_back_its_room(void **state) {
    enum { EVENTS = 20000 };
    world *w = *state;
    test_disk *on = disk_new(test_seed());
    bsk_store *store;
    assert_ok(disk_open_store(on, NULL, &store));
    test_bank *bank = bank_open_on(
        bus_start(w, BSK_OPTIONS(bsk_bus_options, .store = world_adopt_store(w, store))),
        BSK_OPTIONS(bsk_schema, .name = NULL));
    assert_ok(try_transfer(bank, NAME, (transfer){1, EVENTS - 1}, NULL, NULL));
    AWAIT_DISK(bytes_in_use(store) > EVENTS * 50);
    uint64_t before = bytes_in_use(store);
    assert_ok(bsk_app_drop_history(bank->app, "account", NAME, EVENTS, PATIENCE_MS));
    AWAIT_DISK(bytes_in_use(store) < before / 2);
    world_renew(w);
    disk_free(on);
}

static void a_history_can_be_dropped_up_to_a_version(void **state) {
    test_bank *bank = plain_bank(*state);
    for (int i = 0; i < 20; i++) deposit(bank, "ada", 1);
    assert_err(bsk_app_drop_history(bank->app, "account", "ada", 21, PATIENCE_MS), BSK_ENOTFOUND);
    const uint64_t versions[] = {5, 20, 7};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        uint64_t oldest = i ? 20 : 5;
        assert_ok(bsk_app_drop_history(bank->app, "account", "ada", versions[i], PATIENCE_MS));
        assert_int_equal(stored_rows(bank, "@bank.history"), 1);
        deposit(bank, "ada", 1);
        bank_restart(bank);
        expect_balance(bank, "ada", 21 + (int64_t)i, 21 + i);
        expect_past(bank, "ada", AT_VERSION(oldest), (int64_t)oldest, oldest);
        assert_err(try_read(bank, "ada", AT_VERSION(oldest - 1), NULL, NULL), BSK_ENOTFOUND);
    }
    bank->schema.snapshot_format++;
    bank_restart(bank);
    assert_err(try_read(bank, "ada", NULL, NULL, NULL), BSK_EDAMAGED); /* and not as if erased */
    assert_ok(bsk_erase_entity(bank->app, "account", "ada", PATIENCE_MS));
    assert_int_equal(stored_rows(bank, "@bank.history") + stored_rows(bank, "@bank.index"), 0);
}

static void a_read_of_the_past_applies_few_events_however_many_there_are(void **state) {
    test_bank *bank = plain_bank(*state);
    bsk_entity_state middle = {0};
    for (int i = 0; i < 400; i++) {
        assert_ok(try_transfer(bank, "ada", (transfer){1, 49}, NULL, NULL));
        if (i == 250) assert_ok(try_read(bank, "ada", NULL, &middle, NULL));
        world_pass(bank->w, 1);
    }
    for (int64_t version = 1; version < 20000; version += 1777) {
        events_applied = 0;
        expect_past(bank, "ada", AT_VERSION((uint64_t)version), version, (uint64_t)version);
        assert_in_range(events_applied, 0, 400);
    }
    events_applied = 0;
    expect_past(bank, "ada", AS_OF(.time_ns = middle.time_ns), 12550, 12550);
    assert_in_range(events_applied, 0, 400);
}

static void a_slow_read_of_the_past_makes_the_next_ones_quick(void **state) {
    test_bank *bank = plain_bank(*state);
    assert_ok(try_transfer(bank, "ada", (transfer){1, 9999}, NULL, NULL));
    for (int format = 0; format < 2; format++) {
        deposit(bank, "bob", 1); /* a partition that is still starting makes no snapshots */
        expect_past(bank, "ada", AT_VERSION(9000), 9000, 9000);
        expect_balance(bank, "ada", 10000, 10000);
        events_applied = 0;
        expect_past(bank, "ada", AT_VERSION(5000), 5000, 5000);
        assert_in_range(events_applied, 1, 256);
        bank->schema.snapshot_format++;
        bank_restart(bank);
    }
}

int main(void) {
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(an_erased_entity_leaves_the_files_whenever_the_power_is_cut),
        cmocka_unit_test(whichever_write_fails_an_erasure_finishes),
        cmocka_unit_test(readers_of_the_log_see_no_gap),
        cmocka_unit_test(an_erasure_waits_for_a_projector_and_names_it),
        cmocka_unit_test(an_entity_of_another_type_keeps_its_share_of_a_row),
        cmocka_unit_test(an_erasure_reaches_projectors_that_have_left_the_schema),
        cmocka_unit_test(a_projector_that_returns_after_an_erasure_repeats_no_command),
        cmocka_unit_test(a_sync_projector_that_returns_without_an_erased_row_stops_nothing),
        cmocka_unit_test(a_large_former_view_goes_whole_and_its_old_writer_is_shut_out),
        cmocka_unit_test(an_erasure_spares_a_former_view_of_a_plain_stream),
        cmocka_unit_test(a_projector_that_was_away_catches_up_with_erasures),
        cmocka_unit_test(a_view_that_its_projector_has_dropped_is_reached_too),
        cmocka_unit_test(an_entity_that_cannot_load_can_be_erased_and_then_refuses_payments),
        cmocka_unit_test(a_payment_that_waits_for_an_erased_entity_is_refunded),
        cmocka_unit_test(an_event_that_is_being_erased_stops_no_projector),
        cmocka_unit_test(a_lazy_view_forgets_an_id_whose_events_it_does_not_take),
        cmocka_unit_test(an_entity_loads_while_half_of_its_history_is_dropped),
        cmocka_unit_test(a_replay_that_a_drop_overtakes_leaves_no_snapshot),
        cmocka_unit_test(a_dropped_history_gives_back_its_room),
        cmocka_unit_test(a_history_can_be_dropped_up_to_a_version),
        cmocka_unit_test(a_read_of_the_past_applies_few_events_however_many_there_are),
        cmocka_unit_test(a_slow_read_of_the_past_makes_the_next_ones_quick),
    };
    const struct CMUnitTest anywhere[] = {cmocka_unit_test(an_erasure_is_whole_and_lasts)};
    return RUN_IN(THROUGH_HUB, simulated) + RUN_IN(THROUGH_HUB | IN_PROCESS, anywhere);
}
