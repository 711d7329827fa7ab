/* Changing projectors while serving: versions, rebuilds, new ones, and lazy ones. */
#include "support/wallet.h"

#include <stdio.h>

static _Atomic int64_t factor, bad_cents;
static atomic_int calls, sent;

static bsk_err post(const bsk_storage *self, const bsk_intent *intent) {
    (void)self, (void)intent;
    sent++;
    return BSK_OK;
}
static const bsk_storage mail = {sizeof mail, "mail", .apply = post};
static const bsk_storage *const storages[] = {&mail, NULL};

static bsk_err add_and_mail(void *user, const bsk_event *event, bsk_storages *state,
                            bsk_intents *to) {
    (void)user, (void)state;
    if (cents_of(event) == bad_cents) return bsk_fail(BSK_EFAILED, "not now");
    bsk_intend_add(to, "sums", bsk_text("all"), factor * cents_of(event));
    return bsk_intend(to, BSK_PUT, "mail", event->key, event->payload);
}

static const bsk_view sums = {sizeof sums, "sums", BSK_SUM, .projector = "p"};
static const bsk_view *const with_sums[] = {&sums, NULL};

static void declare(test_bank *bank, bsk_projector projector) {
    static bsk_projector declared;
    static const bsk_projector *const projectors[] = {&declared, NULL};
    declared = projector;
    declared.size = sizeof declared;
    declared.name = "p";
    declared.project = add_and_mail;
    bank->schema.projectors = projectors;
    bank->schema.views = with_sums;
    bank_restart(bank);
}

static test_bank *open_plain(world *w) {
    factor = 1;
    bad_cents = 0;
    calls = sent = 0;
    return bank_open(w, .storages = storages, .partitions = 4);
}

/* The amounts 1 to 12, over all partitions. */
static void deposit_78(test_bank *bank) {
    for (int i = 1; i <= 12; i++) deposit(bank, ((char[]){(char)('a' + i), 0}), i);
}

static bsk_err try_view(test_bank *bank, const char *view, const bsk_query *query) {
    bsk_view_rows *page;
    bsk_err err = bsk_read_view(bank->app, view, query, 500, &page);
    bsk_release(page);
    return err;
}

static void expect_one_step(test_bank *bank, const char *old, const char *new) {
    world_deadline deadline = world_deadline_from_now(bank->w);
    for (const char *rows; strcmp(rows = rows_of(bank, "sums", NULL), new) != 0;) {
        assert_string_equal(rows, old);
        world_pass(bank->w, 1);
        assert_true(world_advance(bank->w, deadline));
    }
    await_caught_up(bank, "p");
    expect_rows(bank, "sums", new);
    assert_int_equal(stored_rows(bank, "@bank.view.p.sums"), 4);
}

static void a_new_version_replaces_the_rows_in_one_step(void **state) {
    test_bank *bank = open_plain(*state);
    declare(bank, (bsk_projector){0});
    deposit_78(bank);
    await_caught_up(bank, "p");
    bank_close_host(bank);
    factor = 10;
    bad_cents = 12;
    declare(bank,
            (bsk_projector){.version = 2,
                            .intake = INTAKE(.retry = &(bsk_backoff){.first_ms = 5, .max_ms = 5})});
    bsk_receipt later = deposit(bank, "z", 100);
    world_pass(bank->w, 300);
    expect_rows(bank, "sums", "all=78");
    assert_err(try_view(bank, "sums", QUERY_WITH(.after = &later.position)), BSK_ETIMEOUT);
    assert_true(status_of(bank, "p", 0).rebuilding);
    bad_cents = 0;
    assert_string_equal(rows_of(bank, "sums", QUERY_WITH(.after = &later.position)), "all=1780");
    expect_one_step(bank, "all=78", "all=1780");
    assert_int_equal(sent, 13);
}

static void a_rebuild_does_too_whichever_write_fails(void **state) {
    test_bank *bank = open_plain(*state);
    declare(bank, (bsk_projector){0});
    deposit_78(bank);
    await_caught_up(bank, "p");
    for (uint32_t after = 0; after < 30; after++) {
        char old[16], new[16];
        snprintf(old, sizeof old, "all=%d", 78 * (int)factor);
        snprintf(new, sizeof new, "all=%d", 78 * (int)++factor);
        /* The first order is stored, and the other partitions must get theirs somehow. */
        memory_store_fail(bank->store, after % 2 ? STORE_FULL : STORE_DOUBT_LOST, after + 1, 1);
        bsk_projection_rebuild(bank->app, "p", PATIENCE_MS);
        expect_one_step(bank, old, new);
        memory_store_heal(bank->store);
    }
    assert_int_equal(sent, 12);
}

static void going_back_to_the_old_version_midway_works(void **state) {
    test_bank *bank = open_plain(*state);
    declare(bank, (bsk_projector){0});
    deposit_78(bank);
    assert_ok(bsk_projection_rebuild(bank->app, "p", PATIENCE_MS));
    await_caught_up(bank, "p");
    factor = 10;
    bad_cents = 12;
    declare(bank, (bsk_projector){.version = 1});
    world_pass(bank->w, 300);
    bank_close_host(bank);
    factor = 2;
    bad_cents = 0;
    declare(bank, (bsk_projector){0});
    expect_one_step(bank, "all=78", "all=156");
}

static void a_new_projector_sends_nothing_for_earlier_events_unless_it_asks(void **state) {
    for (int asks = 0; asks < 2; asks++) {
        test_bank *bank = open_plain(*state);
        deposit_78(bank);
        bad_cents = 12;
        declare(bank, (bsk_projector){.sends_history = asks});
        deposit(bank, "z", 100);
        assert_err(try_view(bank, "sums", NULL), BSK_EUNREACHABLE);
        assert_non_null(strstr(bsk_detail(), "projector p is building it"));
        bank_restart(bank);
        bad_cents = 0;
        await_caught_up(bank, "p");
        expect_rows(bank, "sums", "all=178");
        assert_int_equal(sent, asks ? 13 : 1);
        assert_int_equal(log_count(&bank->w->log, "sends nothing for the 12 events"), !asks);
        world_renew(*state);
    }
}

static void a_projector_that_leaves_is_warned_of_only_if_it_lags(void **state) {
    test_bank *bank = open_plain(*state);
    for (int lags = 0; lags < 2; lags++) {
        declare(bank, (bsk_projector){0});
        await_caught_up(bank, "p");
        bad_cents = 5;
        if (lags) deposit(bank, "ada", 5);
        bank->schema.projectors = NULL;
        bank->schema.views = NULL;
        bank_restart(bank);
        deposit(bank, "ada", 1);
        bank_restart(bank);
        assert_int_equal(log_count(&bank->w->log, "p has left the schema of bank with 1 events"),
                         lags);
    }
}

static int64_t scaled(const bsk_event *event) {
    calls++;
    return factor * cents_of(event);
}
#define SCALED(...) VIEWS(VIEW("v", BSK_SUM, .amount = scaled, __VA_ARGS__))

static void a_sync_view_has_versions_too(void **state) {
    test_bank *bank = open_plain(*state);
    bank->schema.views = SCALED(.key = key_all, .intake = SYNC);
    bank_restart(bank);
    deposit_78(bank);
    bank_close_host(bank);
    factor = 10;
    bank->schema.views = SCALED(.key = key_all, .intake = SYNC, .version = 1);
    bank_restart(bank);
    deposit(bank, "z", 100);
    expect_rows(bank, "v", "all=1780");
}

static void a_new_view_is_stored_as_soon_as_it_is_whole(void **state) {
    test_bank *bank = open_plain(*state);
    deposit_78(bank);
    bank->schema.views = SCALED(.key = key_all, .intake = INTAKE(.flush_ms = BSK_FOREVER));
    bank_restart(bank);
    expect_rows(bank, "v", "all=78");
}

static const char *row_of(test_bank *bank, const char *id, const bsk_receipt *after) {
    return rows_of(bank, "v",
                   QUERY_WITH(.key = bsk_text(id), .after = after ? &after->position : NULL));
}

static void a_lazy_view_builds_only_what_is_read_and_keeps_that_current(void **state) {
    test_bank *bank = open_plain(*state);
    deposit_78(bank);
    deposit(bank, "c", 40);
    bank->schema.views = SCALED(.lazy = true);
    bank_restart(bank);
    deposit(bank, "d", 1);
    await_caught_up(bank, "v");
    assert_int_equal(calls, 0);
    assert_err(try_view(bank, "v", NULL), BSK_EINVAL);
    assert_string_equal(row_of(bank, "c", NULL), "c=42");
    assert_string_equal(row_of(bank, "nobody", NULL), "");
    bank_restart(bank);
    bsk_receipt receipt = deposit(bank, "c", 100);
    assert_string_equal(row_of(bank, "c", &receipt), "c=142");
    assert_int_equal(calls, 3);
    assert_int_equal(stored_rows(bank, "@bank.view.v.v"), 1);

    factor = 2;
    assert_ok(bsk_projection_rebuild(bank->app, "v", PATIENCE_MS));
    assert_string_equal(row_of(bank, "c", NULL), "c=284");
    bank->schema.views = SCALED(.lazy = false);
    bank_restart(bank);
    assert_string_equal(row_of(bank, "d", NULL), "d=8");
}

static bsk_bytes type_of(const bsk_event *event, char scratch[static 1024]) {
    return (bsk_bytes){scratch, (size_t)snprintf(scratch, 1024, "%s", event->entity_type)};
}

static test_bank *overtaken;
static bsk_store plain_store;

/* Lets a whole rebuild pass as soon as a read has found that its row is built. */
static bsk_err scan_and_rebuild(bsk_store *store, bsk_bytes table, bsk_bytes from,
                                bool (*visit)(void *, bsk_bytes, bsk_bytes), void *user) {
    bsk_err err = plain_store.scan(store, table, from, visit, user);
    if (!bsk_bytes_equal(table, bsk_text("@bank.built.v"))) return err;
    store->scan = plain_store.scan;
    assert_ok(bsk_projection_rebuild(overtaken->app, "v", PATIENCE_MS));
    world_pass(overtaken->w, 500);
    return err;
}

static void a_lazy_read_that_a_rebuild_overtakes_finds_its_row(void **state) {
    test_bank *bank = overtaken = bank_open(*state, .views = VIEWS(BALANCES("v", .lazy = true)));
    bsk_receipt receipt = deposit(bank, "a", 5);
    assert_string_equal(row_of(bank, "a", &receipt), "a=5");
    plain_store = *bank->store;
    bank->store->scan = scan_and_rebuild;
    assert_string_equal(row_of(bank, "a", NULL), "a=5");
    assert_true(bank->store->scan == plain_store.scan);
}

static void a_lazy_row_takes_entities_with_one_id_in_the_order_of_the_log(void **state) {
    test_bank *bank =
        open_wallets(*state, .views = VIEWS(VIEW("v", .value = type_of, .lazy = true)));
    act(bank, "a", .cents = 1);
    deposit(bank, "a", 1);
    act(bank, "a", .cents = 1);
    act(bank, "b", .cents = 1);
    bsk_receipt last = deposit(bank, "b", 1);
    assert_string_equal(row_of(bank, "a", &last), "a=wallet");
    assert_string_equal(row_of(bank, "b", &last), "b=account");
}

int main(void) {
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_new_version_replaces_the_rows_in_one_step),
        cmocka_unit_test(a_rebuild_does_too_whichever_write_fails),
        cmocka_unit_test(going_back_to_the_old_version_midway_works),
        cmocka_unit_test(a_new_projector_sends_nothing_for_earlier_events_unless_it_asks),
        cmocka_unit_test(a_projector_that_leaves_is_warned_of_only_if_it_lags),
        cmocka_unit_test(a_lazy_read_that_a_rebuild_overtakes_finds_its_row),
        cmocka_unit_test(a_lazy_row_takes_entities_with_one_id_in_the_order_of_the_log),
    };
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(a_sync_view_has_versions_too),
        cmocka_unit_test(a_new_view_is_stored_as_soon_as_it_is_whole),
        cmocka_unit_test(a_lazy_view_builds_only_what_is_read_and_keeps_that_current),
    };
    return RUN_IN(THROUGH_HUB, simulated) + RUN_IN(THROUGH_HUB | IN_PROCESS, anywhere);
}
