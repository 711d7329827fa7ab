/* External storages that refuse for good, ask for a delay, or hang. */
#include "support/bank.h"

#include "app/projection/dead_intents.h"
#include <busker/dead_intents.h>
#include <stdio.h>
#include <unistd.h>

/* The storage acts on the amount of the event. */
enum { ACCEPTED = 1, REFUSED, DELAYED, HANGS, READ_DELAYED, READ_HANGS };
enum { DELAY_MS = 600000, POOL_THREADS = 16, PARTITIONS = POOL_THREADS + 4 };

static atomic_int attempts, applied, hanging;
static atomic_bool relented;
static char applied_key[BSK_TEXT_MAX];

static bsk_err behave(int amount) {
    attempts++;
    if (relented || amount == ACCEPTED) return BSK_OK;
    if (amount == REFUSED) return bsk_storage_refuse(bsk_fail(BSK_EFAILED, "no such user"));
    if (amount == DELAYED || amount == READ_DELAYED)
        return bsk_storage_retry_after(bsk_fail(BSK_EFAILED, "too fast"), DELAY_MS);
    hanging++;
    for (int64_t end_ms = real_ms() + 2 * (int64_t)PATIENCE_MS; real_ms() < end_ms; usleep(1000)) {
        if (!bsk_storage_interrupted()) continue;
        hanging--;
        return bsk_fail(BSK_ECLOSED, "interrupted");
    }
    return bsk_fail(BSK_ETIMEOUT, "nobody interrupted it");
}

static bsk_err carry_out(const bsk_storage *self, const bsk_intent *intent) {
    (void)self;
    if (intent->kind != BSK_UPDATE || !bsk_bytes_equal(intent->key, bsk_text("key")))
        return bsk_fail(BSK_EINVAL, "the intent has changed");
    bsk_err err = behave(*(const char *)intent->value.data);
    if (!err && relented) snprintf(applied_key, sizeof applied_key, "%s", intent->stable_key);
    applied += !err;
    return err;
}

static bsk_err look_up(const bsk_storage *self, bsk_bytes key, bsk_buf **value) {
    (void)self;
    bsk_err err = behave(*(const char *)key.data);
    return err ? err : bsk_buf_new(NULL, key, value);
}

static bsk_err send_out(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)user;
    char amount = (char)cents_of(event);
    if (amount >= READ_DELAYED) return bsk_get(state, "far", BSK_KEY(amount), &(bsk_bytes){0});
    return bsk_intend(to, BSK_UPDATE, "far", bsk_text("key"), BSK_KEY(amount));
}

static bsk_err send_accepted(void *user, const bsk_event *event, bsk_storages *state,
                             bsk_intents *to) {
    (void)user, (void)event, (void)state;
    return bsk_intend(to, BSK_UPDATE, "far", bsk_text("key"), (bsk_bytes){&(char){ACCEPTED}, 1});
}

static const bsk_storage far = {sizeof far, "far", carry_out, NULL, look_up};
static const bsk_projector sender = {sizeof sender, "p", .project = send_out};
static const bsk_projector other = {sizeof other, "other", .project = send_accepted};
static const bsk_projector twin = {sizeof twin, "p2", .project = send_out};
static const bsk_storage *const storages[] = {&far, NULL};
static const bsk_projector *const alone[] = {&sender, NULL},
                                  *const with_other[] = {&sender, &other, NULL},
                                  *const with_twin[] = {&sender, &twin, NULL};

static test_bank *open_with(world *w, const bsk_projector *const *projectors, uint32_t partitions) {
    attempts = applied = hanging = 0;
    relented = false;
    return bank_open(w, .storages = storages, .projectors = projectors, .partitions = partitions);
}

typedef struct {
    size_t count;
    char entities[64]; /* the first few, with a space after each */
    bsk_dead_intent last;
    char stable_key[BSK_TEXT_MAX];
} letters;

static bsk_err note_letter(void *user, const bsk_dead_intent *letter) {
    letters *all = user;
    assert_string_equal(letter->storage, "far");
    assert_string_equal(letter->reason, "no such user");
    assert_true(letter->time_ns > 0);
    if (all->count++ && letter->event.partition == all->last.event.partition)
        assert_true(letter->event.offset > all->last.event.offset);
    size_t size = strlen(all->entities);
    snprintf(all->entities + size, sizeof all->entities - size, "%s ", letter->entity);
    snprintf(all->stable_key, sizeof all->stable_key, "%s", letter->stable_key);
    all->last = (bsk_dead_intent){letter->projector, letter->event, .stable_key = all->stable_key};
    return BSK_OK;
}

static letters *letters_of(test_bank *bank, const char *projector) {
    letters *all = world_alloc(bank->w, sizeof *all, NULL);
    await_caught_up(bank, projector);
    assert_ok(bsk_projection_list_dead(bank->app, projector, PATIENCE_MS, note_letter, all));
    return all;
}

static void a_refused_intent_is_set_aside_and_can_be_redriven_or_discarded(void **state) {
    test_bank *bank = open_with(*state, alone, 1);
    deposit(bank, "ada", REFUSED);
    deposit(bank, "bob", REFUSED);
    deposit(bank, "cy", ACCEPTED);
    await_caught_up(bank, "p");
    assert_true(attempts == 3 && applied == 1);
    bank_restart(bank);
    assert_ok(bsk_projection_rebuild(bank->app, "p", PATIENCE_MS));
    letters *dead = letters_of(bank, "p");
    assert_string_equal(dead->entities, "account/ada account/bob ");
    assert_int_equal(status_of(bank, "p", 0).dead_letters, 2);
    assert_int_equal(attempts, 3);

    assert_int_equal(bsk_projection_redrive(bank->app, &dead->last, PATIENCE_MS), BSK_EFAILED);
    assert_non_null(strstr(bsk_detail(), "no such user"));
    relented = true;
    assert_ok(bsk_projection_redrive(bank->app, &dead->last, PATIENCE_MS));
    assert_string_equal(applied_key, dead->stable_key);
    assert_int_equal(bsk_projection_redrive(bank->app, &dead->last, PATIENCE_MS), BSK_ENOTFOUND);

    dead = letters_of(bank, "p");
    assert_string_equal(dead->entities, "account/ada ");
    assert_ok(bsk_projection_discard_dead(bank->app, &dead->last, PATIENCE_MS));
    assert_int_equal(stored_rows(bank, "@bank.dead_letters"), 0);
    assert_true(attempts == 5 && applied == 2);
}

static void a_lost_commit_neither_loses_nor_doubles_a_dead_letter(void **state) {
    test_bank *bank = open_with(*state, alone, 1);
    deposit(bank, "ada", REFUSED);
    world_pass(bank->w, 10);
    memory_store_fail(bank->store, STORE_DOUBT_LOST, 0, 1);
    assert_int_equal(letters_of(bank, "p")->count, 1);
    assert_int_equal(attempts, 2);
    assert_non_null(log_find(&bank->w->log, BSK_LOG_WARNING, "busker projection dead bank p"));
}

static void a_listing_has_every_page_of_every_partition(void **state) {
    test_bank *bank = open_with(*state, with_twin, 3);
    assert_ok(try_transfer(bank, "ada", (transfer){REFUSED, 1099}, NULL, NULL));
    for (char id[] = "a"; id[0] <= 'j'; id[0]++) deposit(bank, id, REFUSED);
    await_caught_up(bank, "p2");
    assert_int_equal(letters_of(bank, "p")->count, 1110);
    assert_int_equal(bsk_projection_list_dead(bank->app, "q", PATIENCE_MS, note_letter, NULL),
                     BSK_ENOTFOUND);
}

static void the_dead_letters_of_one_entity_can_be_erased(void **state) {
    test_bank *bank = open_with(*state, with_twin, 1);
    deposit(bank, "ada", REFUSED);
    deposit(bank, "adam", REFUSED);
    deposit(bank, "ada", REFUSED);
    await_caught_up(bank, "p");
    await_caught_up(bank, "p2");
    bsk_compiled_schema schema = {.bus.store = bank->store,
                                  .dead_letters.table = "@bank.dead_letters"};
    bsk_change *change = bsk_change_new(NULL, bsk_text("test"), 0);
    assert_ok(bsk_dead_intents_erase_entity(&schema, 0, bsk_text("account/ada"), change));
    assert_ok(bsk_change_commit_directly(bank->store, change));
    bsk_change_unref(change);
    assert_string_equal(letters_of(bank, "p")->entities, "account/adam ");
    assert_string_equal(letters_of(bank, "p2")->entities, "account/adam ");
}

static void a_storage_can_put_off_the_next_attempt(void **state) {
    test_bank *bank = open_with(*state, alone, 1);
    for (const int *amount = (int[]){DELAYED, READ_DELAYED, 0}; *amount; amount++) {
        attempts = 0;
        relented = false;
        deposit(bank, "ada", *amount);
        await_stuck(bank, "p");
        relented = true;
        world_pass(bank->w, DELAY_MS - 2000);
        assert_int_equal(attempts, 1);
        await_caught_up(bank, "p");
        assert_int_equal(attempts, 2);
    }
}

/* More partitions hang than a pool has threads. */
static void hang_all_but_one_partition(world *w, int amount) {
    test_bank *bank = open_with(w, with_other, PARTITIONS);
    char ids[PARTITIONS][16] = {""};
    int events = 0;
    for (int found = 0; found < PARTITIONS; events++) {
        char id[16];
        snprintf(id, sizeof id, "a%d", events);
        char *first = ids[deposit(bank, id, ACCEPTED).position.partition];
        if (!*first) found++, memcpy(first, id, sizeof id);
    }
    WAIT_UNTIL(w, applied == 2 * events);
    for (int i = 1; i < PARTITIONS; i++) deposit(bank, ids[i], amount);
    WAIT_UNTIL(w, hanging == PARTITIONS - 1);
    deposit(bank, ids[0], ACCEPTED);
    WAIT_UNTIL(w, applied == 2 * events + PARTITIONS + 1);
    bank_close_host(bank);
    assert_int_equal(hanging, 0);
}

static void hung_intents_hold_up_no_other_partition_or_projector_nor_a_close(void **state) {
    hang_all_but_one_partition(*state, HANGS);
}

static void nor_do_hung_reads(void **state) {
    hang_all_but_one_partition(*state, READ_HANGS);
}

static void closing_interrupts_a_shared_thread_too(void **state) {
    test_bank *bank = open_with(
        *state, PROJECTORS(PROJECTOR("p", send_out, .intake = INTAKE(.effect_threads = 1))), 2);
    deposit(bank, "ada", HANGS);
    WAIT_UNTIL(bank->w, hanging == 1);
    bank_close_host(bank);
    assert_int_equal(hanging, 0);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(a_refused_intent_is_set_aside_and_can_be_redriven_or_discarded),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_lost_commit_neither_loses_nor_doubles_a_dead_letter),
        cmocka_unit_test(a_listing_has_every_page_of_every_partition),
        cmocka_unit_test(the_dead_letters_of_one_entity_can_be_erased),
        cmocka_unit_test(a_storage_can_put_off_the_next_attempt),
    };
    const struct CMUnitTest threaded[] = {
        cmocka_unit_test(hung_intents_hold_up_no_other_partition_or_projector_nor_a_close),
        cmocka_unit_test(nor_do_hung_reads),
        cmocka_unit_test(closing_interrupts_a_shared_thread_too),
    };
    return RUN_IN(THROUGH_HUB | IN_PROCESS, anywhere) + RUN_IN(THROUGH_HUB, simulated) +
           RUN_IN(IN_PROCESS, threaded);
}
