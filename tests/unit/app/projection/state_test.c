/* What a projector can read: ranges, merged rows and states; and sync projectors side by side. */
#include "support/bank.h"

#include <stdio.h>
#include <unistd.h>

static char seen[256];

static void list_range(bsk_storages *state, const char *storage, const char *from, const char *to,
                       size_t limit) {
    const bsk_row *const *rows;
    size_t count, size = strlen(seen);
    if (bsk_get_range(state, storage, bsk_text(from), bsk_text(to), limit, &rows, &count)) return;
    for (size_t i = 0; i < count; i++)
        size +=
            (size_t)snprintf(seen + size, sizeof seen - size, "%s=%s ",
                             (const char *)rows[i]->key.data, (const char *)rows[i]->value.data);
    snprintf(seen + size, sizeof seen - size, "|");
}

/* The first event's rows are stored, the second's buffered, and the third's its own intents. */
static bsk_err write_and_list(void *storage, const bsk_event *event, bsk_storages *state,
                              bsk_intents *to) {
    static const char *const puts[] = {"bdfh", "cdi", "aef"}, *const deletes[] = {"", "fb", "ch"};
    char value[] = {(char)('0' + event->version), 0};
    for (const char *key = puts[event->version - 1]; *key; key++)
        bsk_intend(to, BSK_PUT, storage, (bsk_bytes){key, 1}, bsk_text(value));
    for (const char *key = deletes[event->version - 1]; *key; key++)
        bsk_intend(to, BSK_DELETE, storage, (bsk_bytes){key, 1}, bsk_text(""));
    *seen = 0;
    list_range(state, storage, "", "", 100);
    list_range(state, storage, "b", "f", 100);
    list_range(state, storage, "d", "", 3);
    return BSK_OK;
}

static void a_range_has_the_stored_rows_and_the_pending_ones(void **state) {
    for (int view = 0; view < 2; view++) {
        test_bank *bank = bank_open(*state, .views = VIEWS(VIEW("v", .projector = "p")),
                                    .projectors = PROJECTORS(PROJECTOR(
                                        "p", write_and_list, .user = view ? "v" : BSK_RECORDS)));
        deposit(bank, "ada", 1);
        await_caught_up(bank, "p");
        assert_ok(try_transfer(bank, "ada", (transfer){1, 1}, NULL, NULL));
        await_caught_up(bank, "p");
        assert_string_equal(seen, "a=3 d=2 e=3 f=3 i=2 |d=2 e=3 |d=2 e=3 f=3 |");
        world_renew(*state);
    }
}

static bsk_err note_total(void *user, const bsk_event *event, bsk_storages *state,
                          bsk_intents *to) {
    (void)user;
    bsk_bytes total;
    bsk_msg then;
    bsk_err err = bsk_intend_add(to, "total", bsk_text("all"), cents_of(event));
    if (!err) err = bsk_get_merged(state, "total", bsk_text("all"), &total);
    if (!err && bsk_get_merged(state, "total", bsk_text("al"), &(bsk_bytes){0}) != BSK_ENOTFOUND)
        err = BSK_EFAILED;
    if (!err) err = bsk_get_state(state, &then);
    const balance *held = err ? NULL : BSK_AS(balance, then);
    if (held)
        snprintf(seen + strlen(seen), sizeof seen - strlen(seen), "%d/%.*s ", (int)held->cents,
                 (int)total.size, (const char *)total.data);
    return err;
}

static void an_async_projector_reads_merged_rows_and_the_state_as_of_its_event(void **state) {
    test_bank *bank =
        bank_open(*state, .partitions = 8, .views = VIEWS(VIEW("total", BSK_SUM, .projector = "p")),
                  .projectors = PROJECTORS(PROJECTOR("p", .project = note_total)));
    *seen = 0;
    bsk_receipt first = deposit(bank, "bob", 100), second;
    await_caught_up(bank, "p");
    assert_ok(try_transfer(bank, "ada", (transfer){5, 1}, NULL, &second));
    assert_int_not_equal(first.position.partition, second.position.partition);
    await_caught_up(bank, "p");
    assert_string_equal(seen, "100/100 5/105 10/110 ");
}

static void a_sync_projector_reads_neither(void **state) {
    test_bank *bank =
        bank_open(*state, .views = VIEWS(VIEW("total", BSK_SUM, .projector = "p")),
                  .projectors = PROJECTORS(PROJECTOR("p", note_total, SYNC, .user = NULL)));
    assert_err(try_transfer(bank, "ada", (transfer){1, 0}, NULL, NULL), BSK_EINVAL);
}

static bsk_err write_elsewhere(void *user, const bsk_event *event, bsk_storages *state,
                               bsk_intents *to) {
    (void)user, (void)event, (void)state;
    return bsk_intend(to, BSK_PUT, BSK_RECORDS, bsk_text("other"), bsk_text(""));
}

static void a_projector_by_entity_writes_no_other_row(void **state) {
    test_bank *bank = bank_open(
        *state, .projectors = PROJECTORS(PROJECTOR("p", write_elsewhere, .by_entity = true)));
    deposit(bank, "ada", 1);
    assert_non_null(strstr(await_stuck(bank, "p").error_text, "cannot write the row 'other'"));
}

static atomic_int arrived;

/* The first command shows that it is slow. After that it ends only when all three are running. */
static bsk_err meet_the_others(void *view, const bsk_event *event, bsk_storages *state,
                               bsk_intents *to) {
    usleep(3000);
    arrived++;
    for (int64_t end_ms = real_ms() + PATIENCE_MS / 2; event->version > 1 && arrived % 3;
         usleep(100))
        if (real_ms() > end_ms) return bsk_fail(BSK_EFAILED, "it ran alone");
    if (cents_of(event) == 13 && strcmp(view, "b") == 0) return bsk_fail(BSK_EDENIED, "unlucky");
    bsk_get(state, "a", bsk_text("none"), &(bsk_bytes){0});
    return bsk_intend_add(to, view, event->key, cents_of(event));
}
#define MEETING(name) PROJECTOR(name, meet_the_others, SYNC, .user = (name))
#define ITS_VIEW(name) VIEW(name, BSK_SUM, .projector = (name))

static void slow_sync_projectors_run_side_by_side(void **state) {
    test_bank *bank = bank_open(*state, .views = VIEWS(ITS_VIEW("a"), ITS_VIEW("b"), ITS_VIEW("c")),
                                .projectors = PROJECTORS(MEETING("a"), MEETING("b"), MEETING("c")));
    deposit(bank, "ada", 1);
    deposit(bank, "ada", 20);
    assert_err(try_transfer(bank, "ada", (transfer){13, 0}, NULL, NULL), BSK_EDENIED);
    assert_string_equal(bsk_detail(), "b: unlucky");
    deposit(bank, "ada", 300);
    expect_rows(bank, "a", "ada=321");
    expect_rows(bank, "c", "ada=321");
}

int main(void) {
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_range_has_the_stored_rows_and_the_pending_ones),
        cmocka_unit_test(an_async_projector_reads_merged_rows_and_the_state_as_of_its_event),
        cmocka_unit_test(a_sync_projector_reads_neither),
        cmocka_unit_test(a_projector_by_entity_writes_no_other_row),
    };
    const struct CMUnitTest threaded[] = {cmocka_unit_test(slow_sync_projectors_run_side_by_side)};
    return RUN_IN(THROUGH_HUB, simulated) + RUN_IN(IN_PROCESS, threaded);
}
