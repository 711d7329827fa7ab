/* Actualizers: buffering, failing, an operator's commands, and a failing store. */
#include "support/bank.h"

#include <busker/admin.h>
#include <busker/stream.h>
#include <stdio.h>

typedef struct {
    _Atomic int64_t bad_cents;
    atomic_int failures_left, calls, opened, closed;
} temper;

static bsk_err add_up(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)state;
    temper *mood = user;
    mood->calls++;
    bsk_err err = bsk_intend_add(to, "sums", event->key, cents_of(event));
    if (cents_of(event) != mood->bad_cents || mood->failures_left == 0) return err;
    mood->failures_left--;
    return bsk_fail(BSK_ENET, "not now");
}

static temper *new_temper(world *w, int64_t bad_cents, int failures) {
    temper *mood = world_alloc(w, sizeof *mood, NULL);
    mood->bad_cents = bad_cents;
    mood->failures_left = failures;
    return mood;
}

#define open_adder(w, mood, ...)                                          \
    bank_open(w, .views = VIEWS(VIEW("sums", BSK_SUM, .projector = "p")), \
              .projectors =                                               \
                  PROJECTORS(PROJECTOR("p", add_up, INTAKE(__VA_ARGS__), .user = (mood))))

static void a_failure_shows_and_the_event_is_tried_again(void **state) {
    temper *mood = new_temper(*state, 20, 1);
    test_bank *bank = open_adder(*state, mood, .flush_ms = BSK_FOREVER);
    deposit(bank, "ada", 1);
    deposit(bank, "ada", 20);
    deposit(bank, "ada", 300);
    world_pass(bank->w, 900);
    bsk_projection_status status = status_of(bank, "p", 0);
    assert_err(status.error, BSK_ENET);
    assert_string_equal(status.error_text, "not now");
    assert_int_equal(status.error_offset, 1);
    assert_int_equal(status.attempts, 1);
    assert_int_equal(status.offset, 1);
    assert_int_equal(status.lag, 2);
    expect_rows(bank, "sums", "ada=1");
    assert_string_equal(rows_of(bank, "sums", QUERY_WITH(.after = &(bsk_position){0, 3})),
                        "ada=321");
    status = status_of(bank, "p", 0);
    assert_ok(status.error);
    assert_int_equal(status.offset, 3);
    assert_int_equal(status.lag, 0);
    assert_int_equal(mood->calls, 4);
}

static void buffered_intents_appear_at_the_timer_or_when_the_buffer_fills(void **state) {
    test_bank *bank = open_adder(*state, new_temper(*state, 0, 0), .buffer = 3, .flush_ms = 5000);
    deposit(bank, "a", 1);
    world_pass(bank->w, 3000);
    deposit(bank, "b", 1);
    world_pass(bank->w, 1900);
    expect_rows(bank, "sums", "");
    world_pass(bank->w, 200);
    expect_rows(bank, "sums", "a=1 b=1");
    deposit(bank, "c", 1);
    deposit(bank, "d", 1);
    world_pass(bank->w, 1);
    expect_rows(bank, "sums", "a=1 b=1");
    deposit(bank, "e", 1);
    deposit(bank, "f", 1);
    world_pass(bank->w, 1);
    expect_rows(bank, "sums", "a=1 b=1 c=1 d=1 e=1");
}

static store_fault count_flushes(void *user, const bsk_write *write) {
    *(int *)user += write_touches(write, BSK_OP_PUT, "@bank.view.p.sums");
    return STORE_WORKS;
}

static void unbuffered_intents_appear_after_each_event(void **state) {
    test_bank *bank = open_adder(*state, new_temper(*state, 0, 0), .flush_ms = BSK_NONE);
    int flushes = 0;
    await_caught_up(bank, "p");
    memory_store_judge(bank->store, count_flushes, &flushes);
    assert_ok(try_transfer(bank, "ada", (transfer){1, 4}, NULL, NULL));
    world_pass(bank->w, 1);
    memory_store_heal(bank->store);
    expect_rows(bank, "sums", "ada=5");
    assert_int_equal(flushes, 5);
}

static void only_an_operator_skips_an_event_and_the_order_stands(void **state) {
    test_bank *bank = open_adder(*state, new_temper(*state, 20, INT32_MAX), .buffer = 0);
    deposit(bank, "ada", 1);
    deposit(bank, "ada", 20);
    deposit(bank, "ada", 300);
    world_pass(bank->w, 600000);
    assert_in_range(status_of(bank, "p", 0).attempts, 14, 16); /* 1 s, doubling to 1 min */
    assert_non_null(log_find(&bank->w->log, BSK_LOG_WARNING, "p is stuck at offset 1"));
    expect_rows(bank, "sums", "ada=1");
    assert_err(bsk_projection_skip(bank->app, "p", 0, 2, PATIENCE_MS), BSK_EINVAL);
    assert_err(bsk_projection_skip(bank->app, "p", 1, 1, PATIENCE_MS), BSK_EINVAL);
    assert_err(bsk_projection_skip(bank->app, "q", 0, 1, PATIENCE_MS), BSK_ENOTFOUND);
    memory_store_fail(bank->store, STORE_FULL, 0, 1);
    assert_err(bsk_projection_skip(bank->app, "p", 0, 1, PATIENCE_MS), BSK_EFULL);
    assert_int_equal(status_of(bank, "p", 0).error_offset, 1);
    memory_store_fail(bank->store, STORE_DOUBT_APPLIED, 0, 1);
    for (int rebuilds = 0; rebuilds < 2; rebuilds++) {
        assert_ok(bsk_projection_skip(bank->app, "p", 0, 1, PATIENCE_MS));
        await_caught_up(bank, "p");
        expect_rows(bank, "sums", "ada=301");
        assert_int_equal(status_of(bank, "p", 0).skipped, 1);
        assert_ok(bsk_projection_rebuild(bank->app, "p", PATIENCE_MS));
    }
    assert_int_equal(stored_rows(bank, "@bank.skips"), 1);
}

/* Many rows for each event, under a prefix that the test changes. */
static bsk_err fan_out(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)state;
    for (int64_t i = 0; i < cents_of(event); i++) {
        char key[64];
        snprintf(key, sizeof key, "%c%05d", *(char *)user, (int)i);
        bsk_intend_add(to, "fan", bsk_text(key), 1);
    }
    return bsk_intend(to, BSK_CREATE, BSK_RECORDS, event->key, event->key);
}

static void a_rebuild_deletes_every_row_and_survives_failures(void **state) {
    char *prefix = world_alloc(*state, 1, NULL);
    *prefix = 'a';
    test_bank *bank = bank_open(*state, .partitions = 2,
                                .views = VIEWS(VIEW("fan", BSK_SUM, "p", NULL), BALANCES("sums")),
                                .projectors = PROJECTORS(PROJECTOR("p", fan_out, .user = prefix)));
    assert_int_not_equal(deposit(bank, "ada", 4500).position.partition,
                         deposit(bank, "bob", 4500).position.partition);
    await_caught_up(bank, "p");
    await_caught_up(bank, "sums");
    for (uint32_t spared = 0; spared < 10; spared += 3) {
        ++*prefix;
        memory_store_fail(bank->store, spared % 2 ? STORE_DOUBT_APPLIED : STORE_DOUBT_LOST, spared,
                          2);
        assert_ok(bsk_projection_rebuild(bank->app, "p", PATIENCE_MS));
        await_caught_up(bank, "p");
        char wanted[16];
        snprintf(wanted, sizeof wanted, "%c00000=2", *prefix);
        assert_string_equal(rows_of(bank, "fan", QUERY_WITH(.limit = 1)), wanted);
        assert_int_equal(stored_rows(bank, "@bank.view.p.fan"), 9000);
    }
    expect_rows(bank, "sums", "ada=4500 bob=4500");
}

static void whichever_write_fails_each_event_counts_once(void **state) {
    for (store_fault fault = STORE_FULL; fault <= STORE_DOUBT_LOST; fault++) {
        for (uint32_t spared = 0; spared < 6; spared++) {
            test_bank *bank = plain_bank(*state);
            assert_ok(try_transfer(bank, "ada", (transfer){1, 3}, NULL, NULL));
            bank_close_host(bank);
            bank->schema.views = VIEWS(BALANCES("sums", .intake = INTAKE(.flush_ms = BSK_NONE)));
            bank_restart(bank);
            memory_store_fail(bank->store, fault, spared, 2);
            await_caught_up(bank, "sums");
            expect_rows(bank, "sums", "ada=4");
            assert_ok(status_of(bank, "sums", 0).error);
            assert_true(memory_store_counts(bank->store).faults > 0);
            world_renew(*state);
        }
    }
}

static void an_error_that_has_passed_is_not_shown(void **state) {
    test_bank *bank = plain_bank(*state);
    bank_close_host(bank);
    bank->schema.views = VIEWS(VIEW("lines", .intake = INTAKE(.stream = "stream:s")));
    memory_store_damage_table(bank->store, "streams");
    open_producer(bank->b, "stream:z", NULL);
    bank_restart(bank);
    assert_contains(await_stuck(bank, "lines").error_text, STORE_DAMAGE_REASON);
    memory_store_heal(bank->store);
    world_pass(bank->w, 5000);
    assert_ok(status_of(bank, "lines", 0).error);
}

/* The writer is a host that this bus never hears from. */
static void a_lost_wake_up_only_delays(void **state) {
    test_bank *deaf = bank_open(*state, .views = VIEWS(BALANCES("sums")));
    deposit(deaf, "ada", 1);
    await_rows(deaf, "sums", "ada=1");
    bsk_consumer *in =
        open_consumer(deaf->b, "stream:@bank.0", CONSUMER_WITH(.from = BSK_FROM_END));
    test_bank *writer =
        bank_open_on(bus_start(deaf->w, BSK_OPTIONS(bsk_bus_options, .store = deaf->store)),
                     BSK_OPTIONS(bsk_schema));
    for (int n = 1; n <= 2; n++) {
        deposit(writer, "ada", 10);
        world_pass(deaf->w, 11000);
        expect_rows(deaf, "sums", n == 1 ? "ada=11" : "ada=21");
        assert_ok(bsk_next(in, 0, &(bsk_delivery *){NULL}));
    }
}

static bsk_bytes the_payload(const bsk_event *event, char scratch[static 1024]) {
    size_t size = event->payload.size < 1024 ? event->payload.size : 1024;
    return (bsk_bytes){memcpy(scratch, event->payload.data, size), size};
}

static void a_plain_stream_can_be_projected_and_a_loss_is_not_hidden(void **state) {
    const bsk_view *const *views =
        VIEWS(VIEW("seen", BSK_COUNT, .intake = INTAKE(.stream = "stream:s"), .key = the_payload));
    test_bank *bank = bank_open(*state, .partitions = 4, .views = views);
    bsk_producer *out = open_producer(bank->b, "stream:s", NULL);
    publish_numbers(out, 0, 2);
    publish_numbers(out, 1, 2);
    await_rows(bank, "seen", "0=1 1=2 2=1");
    assert_int_equal(status_of(bank, "seen", 0).partitions, 1);

    bank_close_host(bank);
    publish_numbers(out, 3, 2);
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    assert_ok(bsk_retain(bank->b->bus, "stream:s", BSK_OPTIONS(bsk_retention, .age_ms = 1000),
                         PATIENCE_MS));
    world_pass(bank->w, 5000);
    assert_ok(bsk_retain(bank->b->bus, "stream:s", BSK_OPTIONS(bsk_retention), PATIENCE_MS));
    publish_numbers(out, 5, 1);
    bank_restart(bank);
    bsk_projection_status status = await_stuck(bank, "seen");
    assert_contains(status.error_text, "retention has removed the events up to 6");
    assert_ok(bsk_projection_skip(bank->app, "seen", 0, status.error_offset, PATIENCE_MS));
    await_rows(bank, "seen", "0=1 1=2 2=1 5=1");
}

static void a_deletion_removes_a_latest_row_and_is_not_counted(void **state) {
    const bsk_view *const *views =
        VIEWS(VIEW("last", BSK_LATEST, .intake = INTAKE(.stream = "stream:s")),
              VIEW("seen", BSK_COUNT, .intake = INTAKE(.stream = "stream:s")));
    test_bank *bank = bank_open(*state, .views = views);
    bsk_producer *out = open_producer(bank->b, "stream:s", NULL);
    const char *keys[] = {"a", "a", "b", "c"};
    for (int i = 0; i < 4; i++)
        assert_ok(publish_number(
            out, i, MESSAGE_WITH(.key = bsk_text(keys[i]), .deletes = i == 1 || i == 2),
            PATIENCE_MS));
    await_rows(bank, "last", "c=3");
    await_rows(bank, "seen", "a=1 c=1");
}

static bsk_err publish_with_options(void *user, const bsk_event *event, bsk_storages *state,
                                    bsk_intents *intents) {
    (void)user, (void)state;
    const bsk_publish_options *each[] = {MESSAGE_WITH(.id = bsk_text("a")),
                                         MESSAGE_WITH(.delay_ms = 1), MESSAGE_WITH(.expires_ms = 1),
                                         MESSAGE_WITH(.key = bsk_text("k"), .deletes = true)};
    return bsk_intend_publish(intents, "stream:t", event->payload, each[event->offset]);
}

static void an_intent_is_never_published_without_its_options(void **state) {
    test_bank *bank =
        bank_open(*state, .projectors = PROJECTORS(
                              PROJECTOR("p", publish_with_options, INTAKE(.stream = "stream:s"))));
    publish_numbers(open_producer(bank->b, "stream:s", NULL), 0, 4);
    for (uint64_t offset = 0; offset < 4; offset++) {
        WAIT_UNTIL(bank->w, await_stuck(bank, "p").error_offset == offset);
        assert_contains(await_stuck(bank, "p").error_text, "cannot publish with an id");
        assert_ok(bsk_projection_skip(bank->app, "p", 0, offset, PATIENCE_MS));
    }
}

static void replace_stream(test_bank *bank, int first, int count) {
    assert_ok(bsk_remove(bank->b->bus, "stream:s", NULL, PATIENCE_MS, NULL));
    bsk_producer *out = open_producer(bank->b, "stream:s", NULL);
    publish_numbers(out, first, count);
    expect_acks(out, 0, (uint64_t)count);
}

static void a_stream_that_was_made_anew_is_projected_from_its_start(void **state) {
    const bsk_view *const *views =
        VIEWS(VIEW("seen", BSK_COUNT, .intake = INTAKE(.stream = "stream:s"), .key = the_payload));
    test_bank *bank = bank_open(*state, .views = views);
    publish_numbers(open_producer(bank->b, "stream:s", NULL), 0, 2);
    await_rows(bank, "seen", "0=1 1=1");
    replace_stream(bank, 2, 1);
    await_rows(bank, "seen", "0=1 1=1 2=1");

    bank_close_host(bank);
    replace_stream(bank, 3, 3);
    bank_restart(bank);
    await_rows(bank, "seen", "0=1 1=1 2=1 3=1 4=1 5=1");
    bank_restart(bank);
    publish_numbers(open_producer(bank->b, "stream:s", NULL), 6, 1);
    await_rows(bank, "seen", "0=1 1=1 2=1 3=1 4=1 5=1 6=1");
}

static bsk_err refuse_all(void *user, const bsk_event *event, bsk_storages *state,
                          bsk_intents *to) {
    (void)user, (void)state, (void)to;
    return bsk_fail(BSK_EFAILED, "not %c", *(const char *)event->payload.data);
}

static void a_skip_covers_nothing_in_a_stream_that_was_made_anew(void **state) {
    test_bank *bank = bank_open(
        *state, .projectors = PROJECTORS(PROJECTOR("p", refuse_all, INTAKE(.stream = "stream:s"))));
    publish_numbers(open_producer(bank->b, "stream:s", NULL), 4, 1);
    assert_string_equal(await_stuck(bank, "p").error_text, "not 4");
    assert_ok(bsk_projection_skip(bank->app, "p", 0, 0, PATIENCE_MS));
    await_caught_up(bank, "p");
    replace_stream(bank, 5, 1);
    assert_string_equal(await_stuck(bank, "p").error_text, "not 5");
    assert_ok(bsk_projection_skip(bank->app, "p", 0, 0, PATIENCE_MS));
    await_caught_up(bank, "p");
}

typedef struct {
    temper *mood;
    uint32_t partition;
} workbench;

static bsk_err open_bench(void *user, uint32_t partition, void **out) {
    static workbench benches[2];
    temper *mood = user;
    if (partition == 1 && mood->failures_left-- > 0) return bsk_fail(BSK_ENET, "not yet");
    mood->opened++;
    benches[partition] = (workbench){mood, partition};
    *out = &benches[partition];
    return BSK_OK;
}

static void close_bench(void *opened) {
    ((workbench *)opened)->mood->closed++;
}

static bsk_err use_bench(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    const workbench *bench = user;
    return bench->partition == event->partition ? add_up(bench->mood, event, state, to)
                                                : BSK_EINVAL;
}

static void a_factory_serves_each_partition_and_may_fail_at_first(void **state) {
    for (int sync = 0; sync < 2; sync++) {
        temper *mood = new_temper(*state, 0, 2);
        test_bank *bank = bank_open(
            *state, .partitions = 2, .views = VIEWS(VIEW("sums", BSK_SUM, .projector = "p")),
            .projectors = PROJECTORS(PROJECTOR("p", use_bench, INTAKE(.sync = sync), .user = mood,
                                               .open = open_bench, .close = close_bench)));
        deposit(bank, "ada", 1);
        deposit(bank, "bob", 2);
        await_rows(bank, "sums", "ada=1 bob=2");
        bank_close_host(bank);
        assert_int_equal(mood->opened, 2);
        assert_int_equal(mood->closed, 2);
    }
}

static void describe_projection(void *text, const bsk_projection_info *each) {
    const bsk_projection_status *status = each->status;
    sprintf((char *)text + strlen(text), "%s/%s/%u%s %d+%d %s;", each->app, each->name,
            each->partition, each->answered ? "" : "?", (int)status->offset, (int)status->lag,
            status->error_text);
}

static void a_listing_shows_async_projectors_of_hosted_applications(void **state) {
    test_bank *bank = bank_open(*state,
                                .views = VIEWS(VIEW("sums", BSK_SUM, .projector = "p"),
                                               BALANCES("never_behind", .intake = SYNC)),
                                .projectors = PROJECTORS(PROJECTOR(
                                    "p", add_up, .user = new_temper(*state, 20, INT32_MAX))));
    deposit(bank, "ada", 1);
    deposit(bank, "ada", 20);
    await_stuck(bank, "p");
    WAIT_UNTIL(bank->w, status_of(bank, "p", 0).offset == 1);
    bsk_bus *bus = bank->b->bus;
    char got[256] = "";
    assert_ok(bsk_list_projections(bus, NULL, PATIENCE_MS, describe_projection, got));
    assert_string_equal(got, "bank/p/0 1+1 not now;");
    bank_close_host(bank);
    assert_ok(bsk_list_projections(bus, NULL, PATIENCE_MS, describe_projection, got));
    assert_err(bsk_list_projections(bus, "bank", PATIENCE_MS, describe_projection, got),
               BSK_ENOTFOUND);
    assert_string_equal(got, "bank/p/0 1+1 not now;");
}

int main(void) {
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_failure_shows_and_the_event_is_tried_again),
        cmocka_unit_test(buffered_intents_appear_at_the_timer_or_when_the_buffer_fills),
        cmocka_unit_test(unbuffered_intents_appear_after_each_event),
        cmocka_unit_test(only_an_operator_skips_an_event_and_the_order_stands),
        cmocka_unit_test(whichever_write_fails_each_event_counts_once),
        cmocka_unit_test(an_error_that_has_passed_is_not_shown),
        cmocka_unit_test(a_lost_wake_up_only_delays),
        cmocka_unit_test(a_deletion_removes_a_latest_row_and_is_not_counted),
        cmocka_unit_test(an_intent_is_never_published_without_its_options),
        cmocka_unit_test(a_plain_stream_can_be_projected_and_a_loss_is_not_hidden),
        cmocka_unit_test(a_stream_that_was_made_anew_is_projected_from_its_start),
        cmocka_unit_test(a_skip_covers_nothing_in_a_stream_that_was_made_anew),
    };
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(a_rebuild_deletes_every_row_and_survives_failures),
        cmocka_unit_test(a_factory_serves_each_partition_and_may_fail_at_first),
        cmocka_unit_test(a_listing_shows_async_projectors_of_hosted_applications),
    };
    return RUN_IN(THROUGH_HUB, simulated) + RUN_IN(THROUGH_HUB | IN_PROCESS, anywhere);
}
