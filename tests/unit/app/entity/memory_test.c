/* Each allocation fails in turn, from opening an application to projecting and reading what its
 * commands did. No answer is wrong, it all works afterwards, and the world checks for leaks. */
#include "support/wallet.h"

#include <stdio.h>

typedef struct {
    int64_t certain, possible; /* sets of amounts, each of which is one bit */
} books;

static void try_deposit(test_bank *bank, books *sent, int64_t cents, const char *id) {
    bsk_err err = try_transfer(bank, "ada", (transfer){cents, 0}, COMMAND_WITH(.id = id), NULL);
    if (!err) sent->certain |= cents;
    if (!err || err == BSK_ETIMEOUT || err == BSK_EUNKNOWN) sent->possible |= cents;
}

static bsk_err tell(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)user;
    bsk_get_event(state, 1, &(const bsk_event *){NULL});
    bsk_intend_publish(to, "stream:told", event->payload, NULL);
    return bsk_intend_add(to, "soon", event->key, cents_of(event));
}

static const bsk_intake at_once = {sizeof at_once, .sync = true};
static const bsk_view now = {sizeof now, "now", BSK_SUM, NULL, &at_once, .amount = cents_of};
static const bsk_view soon = {sizeof soon, "soon", BSK_SUM, .projector = "p"};
static const bsk_projector teller = {sizeof teller, "p", tell, .user = NULL};
static const bsk_schema schema = {sizeof schema, .views = VIEWS(&now, &soon),
                                  .projectors = PROJECTORS(&teller), .snapshot_every = 2};

static void try_everything(test_bank *bank, books *sent) {
    if (bsk_app_open(bank->b->server->bus, &bank->schema, &bank->host)) return;
    try_deposit(bank, sent, 2, NULL);
    try_deposit(bank, sent, 4, "x");
    try_deposit(bank, sent, 4, "x");
    bsk_view_rows *rows;
    bsk_history *history;
    bsk_read_view(bank->app, "soon", QUERY_WITH(.after = &(bsk_position){0, 2}), PATIENCE_MS,
                  &rows);
    bsk_release(rows);
    bsk_read_history(bank->app, "account", "ada",
                     BSK_OPTIONS(bsk_history_options, .types = BSK_TYPES(moved)), PATIENCE_MS,
                     &history);
    bsk_release(history);
    bsk_encoded_state *encoded;
    if (!bsk_read_entity_encoded(bank->app, "account", "ada", NULL, PATIENCE_MS, &encoded))
        assert_string_equal(encoded->state.type, "balance");
    bsk_release(encoded);
    int64_t cents;
    if (!try_read(bank, "ada", NULL, NULL, &cents))
        assert_int_equal(cents & sent->certain, sent->certain);
    bsk_projection_rebuild(bank->app, "p", PATIENCE_MS);
    world_pass(bank->w, 200);
}

static void check_the_books(test_bank *bank, const books *sent) {
    if (!bank->host) bank_restart(bank);
    world_pass(bank->w, 6000);
    /* A hub has no heartbeat, so this may be the first to find that its link has ended. */
    assert_ok(try_transfer(bank, "ada", (transfer){64, 0}, COMMAND_WITH(.id = "last"), NULL));
    int64_t cents;
    assert_ok(try_read(bank, "ada", NULL, NULL, &cents));
    assert_int_equal(cents & sent->certain, sent->certain);
    assert_int_equal(cents & ~sent->possible, 64);
    char wanted[24];
    snprintf(wanted, sizeof wanted, "ada=%d", (int)cents);
    expect_rows(bank, "now", wanted);
    await_caught_up(bank, "p");
    expect_rows(bank, "soon", wanted);
}

/* Returns false once the run needs fewer allocations than that. */
static bool run_failing(world *w, long nth, long count) {
    test_bank *bank = bank_open_on(bus_start(w, NULL), &schema);
    books sent = {1, 1};
    deposit(bank, "ada", 1);
    bank_close_host(bank);
    world_settle(w);
    heap_fail_nth(&w->heap, nth);
    w->heap.last_refused_call += count - 1;
    try_everything(bank, &sent);
    bool reached = w->heap.refused;
    heap_heal(&w->heap);
    check_the_books(bank, &sent);
    world_renew(w);
    return reached;
}

static void each_allocation_may_fail(void **state) {
    long nth = 1;
    while (run_failing(*state, nth, 1)) nth++;
    assert_true(nth > 300);
}

/* Whatever would have reported the first failure, or made it good, fails too. */
static void several_in_a_row_may_fail(void **state) {
    world *w = *state;
    for (long nth = 1; run_failing(w, nth, 2 + dice_roll(&w->dice, 20));) nth++;
}

static const bsk_schema with_payments = {
    sizeof with_payments, .entities = WALLETS,
    .views = VIEWS(BALANCES("lazily", .lazy = true), BALANCES("total", .key = key_all),
                   BALANCES("sync_total", .key = key_all, .intake = SYNC)),
    .projectors = PROJECTORS(PROJECTOR("payments", .project = pay_payee))};

/* A timer, a payment that is refunded, a lazy row and an erasure. */
static bool run_failing_later(world *w, long nth) {
    test_bank *bank = bank_open_on(bus_start(w, NULL), &with_payments);
    act(bank, "ada", .cents = 100);
    act(bank, "bob", .cents = 7);
    act(bank, "ada", 1, "interest", .delay_ms = 10);
    act(bank, "ada", -30, .payee = "closed");
    heap_fail_nth(&w->heap, nth);
    bsk_view_rows *rows;
    bsk_read_view(bank->app, "lazily", QUERY_WITH(.key = bsk_text("bob")), PATIENCE_MS, &rows);
    bsk_release(rows);
    bsk_erase_entity(bank->app, "wallet", "bob", PATIENCE_MS);
    world_pass(w, 200);
    bool reached = w->heap.refused;
    heap_heal(&w->heap);
    assert_ok(bsk_erase_entity(bank->app, "wallet", "bob", PATIENCE_MS));
    await_rows(bank, "sync_total", "all=101");
    await_rows(bank, "total", "all=101");
    assert_int_equal(stored_rows(bank, "@bank.due") + stored_rows(bank, "@bank.built.lazily"), 0);
    world_renew(w);
    return reached;
}

static void timers_payments_and_erasures_outlast_a_failed_allocation(void **state) {
    long nth = 1;
    while (run_failing_later(*state, nth)) nth++;
    assert_true(nth > 300);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(several_in_a_row_may_fail),
        cmocka_unit_test(timers_payments_and_erasures_outlast_a_failed_allocation),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
