/* Power cuts while an application writes timers, projectors' commands, dead intents, a dropped
 * history and an erasure. */
#include "support/power_cuts.h"
#include "support/wallet.h"

#include "app/app.h"
#include <busker/dead_intents.h>
#include <inttypes.h>
#include <stdio.h>

enum { SOON_MS = 100, HOUR_MS = 3600000 };

static bsk_err refuse(const bsk_storage *self, const bsk_intent *intent) {
    (void)self, (void)intent;
    return bsk_storage_refuse(bsk_fail(BSK_EFAILED, "no such user"));
}

static bsk_err send_remark(void *user, const bsk_event *event, bsk_storages *state,
                           bsk_intents *to) {
    (void)user, (void)state;
    const remarked *msg = BSK_AS(remarked, event->msg);
    return msg && *msg->remark ? bsk_intend(to, BSK_PUT, "far", event->key, bsk_text(msg->remark))
                               : BSK_OK;
}

static bsk_err command(powered_run *run, action wanted) {
    return bsk_command(run->app, "wallet", "ada", BSK_MSG(action, &wanted), NULL, STEP_MS, NULL);
}

static bsk_err pay_in(powered_run *run, int cents) {
    return command(run, (action){.cents = cents});
}

static bsk_err set_short_timer(powered_run *run, int cents) {
    return command(run, (action){cents, "short", .delay_ms = SOON_MS});
}

static bsk_err set_long_timer(powered_run *run, int cents) {
    return command(run, (action){cents, "long", .delay_ms = HOUR_MS});
}

static bsk_err pay_bob(powered_run *run, int cents) {
    return command(run, (action){-cents, .payee = "bob"});
}

static bsk_err pay_in_vain(powered_run *run, int cents) {
    return command(run, (action){-cents, .payee = "closed"});
}

static bsk_err remark(powered_run *run, int cents) {
    return command(run, (action){cents, .remark = "hello"});
}

static bsk_err pass(powered_run *run, int ms) {
    world_pass(run->w, ms);
    return BSK_OK;
}

typedef struct {
    int count;
    bsk_dead_intent last;
    char stable_key[BSK_TEXT_MAX];
} letters;

static bsk_err note_letter(void *user, const bsk_dead_intent *letter) {
    letters *all = user;
    all->count++;
    snprintf(all->stable_key, sizeof all->stable_key, "%s", letter->stable_key);
    all->last = (bsk_dead_intent){"remarks", letter->event, .stable_key = all->stable_key};
    return BSK_OK;
}

static bsk_err discard(powered_run *run, int unused) {
    (void)unused;
    letters dead = {0};
    bsk_err err = bsk_projection_list_dead(run->app, "remarks", STEP_MS, note_letter, &dead);
    if (!err && !dead.count) err = bsk_fail(BSK_ENOTFOUND, "there is no dead intent");
    return err ? err : bsk_projection_discard_dead(run->app, &dead.last, STEP_MS);
}

static bsk_err drop_history(powered_run *run, int version) {
    return bsk_app_drop_history(run->app, "wallet", "ada", (uint64_t)version, STEP_MS);
}

static bsk_err erase(powered_run *run, int unused) {
    (void)unused;
    return bsk_erase_entity(run->app, "wallet", "ada", STEP_MS);
}

static void note_cents(powered_run *run, test_bank *bank, const char *id, const bsk_as_of *as_of) {
    int64_t cents;
    bsk_err err = try_cents(bank, id, as_of, &cents);
    if (err != BSK_ENOTFOUND) assert_ok(err);
    if (err) note_state(run, "- ");
    else note_state(run, "%" PRId64 " ", cents);
}

/* Once every timer is due: ada's cents at version 1 and now, bob's, a view's total of both, and the
 * number of dead intents. */
static void describe(powered_run *run) {
    test_bank bank = {run->w, .store = run->store, .host = run->app, .app = run->app};
    bsk_sim_shift_wall_clock(run->w->sim, 2 * (int64_t)HOUR_MS);
    world_pass(run->w, 6000);
    assert_int_equal(stored_rows(&bank, "@bank.due") + stored_rows(&bank, "@bank.timers"), 0);
    note_cents(run, &bank, "ada", AT_VERSION(1));
    note_cents(run, &bank, "ada", NULL);
    note_cents(run, &bank, "bob", NULL);
    letters dead = {0};
    assert_ok(bsk_projection_list_dead(run->app, "remarks", STEP_MS, note_letter, &dead));
    note_state(run, "%s %d", rows_of(&bank, "total", NULL), dead.count);
}

static void run_script(world *w, const powered_step *steps, size_t count) {
    static const bsk_storage far = {sizeof far, "far", .apply = refuse};
    const bsk_schema *schema = BSK_OPTIONS(
        bsk_schema, .name = "bank", .entities = WALLETS, .partitions = 2, .snapshot_every = 2,
        .storages = BSK_LIST(bsk_storage, &far), .views = VIEWS(BALANCES("total", .key = key_all)),
        .projectors = PROJECTORS(PROJECTOR("payments", .project = pay_payee),
                                 PROJECTOR("remarks", .project = send_remark)));
    cut_the_power_throughout(
        w, &(powered_script){schema, "- 0 0  0", steps, count, .describe = describe});
}

static void timers_and_projectors_commands_are_given_once_after_any_power_cut(void **state) {
    static const powered_step steps[] = {
        {set_short_timer, 10, "10 10 0 all=10 0"},
        {pass, 2 * SOON_MS, NULL},
        {set_long_timer, 100, "10 110 0 all=110 0"},
        {set_long_timer, 200, "10 210 0 all=210 0"},
        {set_long_timer, 0, "10 10 0 all=10 0"},
        {pay_bob, 3, "10 7 3 all=10 0"},
        {pay_in_vain, 2, NULL},
        {pass, 1000, NULL},
    };
    run_script(*state, steps, COUNT_OF(steps));
}

static void dead_intents_and_erasures_are_whole_after_any_power_cut(void **state) {
    static const powered_step steps[] = {
        {remark, 1, "1 1 0 all=1 1"},
        {pass, 1000, NULL},
        {discard, 0, "1 1 0 all=1 0"},
        {remark, 2, "1 3 0 all=3 1"},
        {pay_in, 4, "1 7 0 all=7 1"},
        {set_long_timer, 10, "1 17 0 all=17 1"},
        {pass, 1000, NULL},
        {erase, 0, "- - 0  0"},
    };
    run_script(*state, steps, COUNT_OF(steps));
}

static void describe_history(powered_run *run) {
    test_bank bank = {run->w, .app = run->app};
    for (uint64_t version = 1; version <= 3; version++)
        note_cents(run, &bank, "ada", AT_VERSION(version));
}

static void a_history_is_dropped_whole_after_any_power_cut(void **state) {
    static const powered_step steps[] = {
        {pay_in, 1, "1 - - "},
        {pay_in, 2, "1 3 - "},
        {pay_in, 4, "1 3 7 "},
        {drop_history, 2, "- 3 7 "},
    };
    const bsk_schema *schema =
        BSK_OPTIONS(bsk_schema, .name = "bank", .entities = WALLETS, .partitions = 1);
    cut_the_power_throughout(*state, &(powered_script){schema, "- - - ", steps, COUNT_OF(steps),
                                                       .describe = describe_history});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_and_projectors_commands_are_given_once_after_any_power_cut),
        cmocka_unit_test(dead_intents_and_erasures_are_whole_after_any_power_cut),
        cmocka_unit_test(a_history_is_dropped_whole_after_any_power_cut),
    };
    return RUN_ON_SIM(tests);
}
