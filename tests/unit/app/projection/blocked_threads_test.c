/* The program's code may hold all of its threads, and the store and the partitions go on. */
#include "support/bank.h"
#include "support/bus_stream.h"

#include <busker/actor.h>
#include <busker/lifecycle.h>
#include <stdio.h>
#include <unistd.h>

enum { THREADS = 16, CALLERS = 2 * THREADS, ACCOUNTS = 400 };

static atomic_int inside;
static atomic_bool released;

static void release(void *unused) {
    (void)unused;
    released = true;
}

static bsk_err hold_thread(void *user, const bsk_event *event, bsk_storages *state,
                           bsk_intents *intents) {
    (void)user, (void)event, (void)state, (void)intents;
    inside++;
    while (!released) usleep(1000);
    return BSK_OK;
}

static void projectors_that_hold_every_thread_stop_no_command_or_publish(void **state) {
    world *w = *state;
    inside = 0;
    released = false;
    test_bank *bank = bank_open(w, .partitions = THREADS,
                                .projectors = PROJECTORS(PROJECTOR("slow", hold_thread)));
    world_alloc(w, 1, release);
    for (int i = 0; i < ACCOUNTS && inside < THREADS; i++) {
        char id[16];
        snprintf(id, sizeof id, "a%d", i);
        deposit(bank, id, 1);
    }
    WAIT_UNTIL(w, inside == THREADS);
    store_numbers(bank->b, 0, 1);
    expect_stream(bank->b, 0);
    deposit(bank, "late", 5);
    expect_balance(bank, "late", 5, 1);
}

static void hold_apply(void) {
    inside++;
    while (!released) usleep(1000);
}

static void entity_loads_that_hold_every_thread_stop_no_view_read(void **state) {
    world *w = *state;
    inside = 0;
    released = false;
    test_bank *bank = bank_open(w, .views = VIEWS(BALANCES("sum", .key = key_all, .intake = SYNC)));
    pending *commands = world_alloc(w, THREADS * sizeof *commands, release);
    char(*ids)[16] = world_alloc(w, THREADS * sizeof *ids, NULL);
    for (int i = 0; i < THREADS; i++) {
        snprintf(ids[i], sizeof ids[i], "a%d", i);
        deposit(bank, ids[i], 1);
        commands[i] = (pending){.id = ids[i], .command.cents = 1};
    }
    bank_restart(bank);
    before_apply = hold_apply;
    for (int i = 0; i < THREADS; i++) bank_send(bank, &commands[i]);
    WAIT_UNTIL(w, inside == THREADS);
    expect_rows(bank, "sum", "all=16");
    released = true;
    bank_await(bank, commands, THREADS);
}

typedef struct {
    test_bank *bank;
    atomic_int *done;
} caller;
static BSK_MESSAGE(caller);

/* It goes on only once every thread of its pool is taken. */
static bsk_err call_the_library(bsk_ctx *ctx, caller *self, const bsk_started *started) {
    (void)started;
    for (inside++; inside < THREADS && !released;) usleep(1000);
    bsk_producer *out;
    bsk_err err = try_transfer(self->bank, "shared", (transfer){1, 0}, NULL, NULL);
    if (!err) err = bsk_producer_open(self->bank->b->bus, STREAM, NULL, PATIENCE_MS, &out);
    if (err) return err;
    err = publish_number(out, 0, NULL, 0);
    if (!err) err = bsk_producer_flush(out, PATIENCE_MS);
    bsk_producer_close(out);
    *self->done += !err;
    return bsk_stop(ctx, bsk_self(ctx));
}
BSK_ACTOR(blocking_caller, caller, (bsk_started, call_the_library));

static void blocking_actors_that_wait_on_the_library_all_finish(void **state) {
    world *w = *state;
    inside = 0;
    released = false;
    test_bank *bank = plain_bank(w);
    atomic_int *done = world_alloc(w, sizeof *done, release);
    for (int i = 0; i < CALLERS; i++)
        assert_ok(bsk_spawn(bank->b->rt, BSK_STATE(blocking_caller, &(caller){bank, done}),
                            BSK_NO_MSG, BSK_OPTIONS(bsk_spawn_options, .blocking = true), NULL));
    WAIT_UNTIL(w, *done == CALLERS);
    expect_balance(bank, "shared", CALLERS, CALLERS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(projectors_that_hold_every_thread_stop_no_command_or_publish),
        cmocka_unit_test(entity_loads_that_hold_every_thread_stop_no_view_read),
        cmocka_unit_test(blocking_actors_that_wait_on_the_library_all_finish),
    };
    return RUN_IN(IN_PROCESS, tests);
}
