/* Each allocation fails in turn under calls that wait for ever, where no timeout can make good what
 * was lost. Each call must still return, and the world checks for leaks. The two memory_test.c
 * check what such failures leave behind. */
#include "support/bank.h"

#include <busker/actor.h>
#include <busker/lifecycle.h>
#include <busker/space.h>
#include <busker/timer.h>

static long failing_call;

static bsk_err on_alarm(bsk_ctx *ctx, bsk_none *none, const bsk_none *alarm) {
    (void)ctx, (void)none, (void)alarm;
    fail_at(HERE, "a call still waits, after allocation %ld failed", failing_call);
}

static bsk_err on_started(bsk_ctx *ctx, bsk_none *none, const bsk_started *started) {
    (void)started;
    return bsk_after(ctx, NEVER_MS, BSK_MSG(bsk_none, none), NULL);
}
BSK_ACTOR(alarm_clock, bsk_none, (bsk_started, on_started), (bsk_none, on_alarm));

/* A topic may lose the message, and a queue's producer is told if it has lost one. */
static bsk_err carry(bsk_bus *bus, const char *address, const bsk_consumer_options *options) {
    bsk_consumer *in = NULL;
    bsk_producer *out = NULL;
    bsk_delivery *got;
    const bsk_outcome *outcome;
    bsk_err err = bsk_consumer_open(bus, address, options, BSK_FOREVER, &in);
    if (!err) err = bsk_producer_open(bus, address, NULL, BSK_FOREVER, &out);
    if (!err) err = publish_number(out, 7, NULL, BSK_FOREVER);
    if (!err) err = bsk_next(in, PATIENCE_MS, &got);
    if (!err) assert_int_equal(number_of(got), 7);
    if (!err) err = bsk_ack(got, NULL);
    if (!err) err = bsk_consumer_flush(in, BSK_FOREVER);
    bsk_consumer_close(in); /* or a second delivery would be waited for */
    if (!err && address[0] != 'q') err = bsk_next_outcome(out, BSK_FOREVER, &outcome);
    bsk_producer_close(out);
    return err;
}

static bsk_err use_a_topic(bsk_bus *bus) {
    return carry(bus, "topic:t", NULL);
}

static bsk_err use_a_queue(bsk_bus *bus) {
    return carry(bus, "queue:q", NULL);
}

static bsk_err use_a_group(bsk_bus *bus) {
    return carry(bus, "stream:s", CONSUMER_WITH(.group = "g"));
}

static bsk_err use_an_application(bsk_bus *bus) {
    bsk_app *app;
    bsk_receipt receipt;
    bsk_view_rows *page = NULL;
    bsk_schema *schema =
        BSK_OPTIONS(bsk_schema, "bank", BSK_LIST(bsk_entity_type, BSK_ENTITY_TYPE(account)),
                    VIEWS(BALANCES("now", .intake = SYNC), BALANCES("soon")), .partitions = 1);
    bsk_err err = bsk_app_open(bus, schema, &app);
    if (!err)
        err = bsk_command(app, "account", "ada", BSK_MSG(transfer, &(transfer){5, 0}), NULL,
                          BSK_FOREVER, &receipt);
    if (!err)
        err =
            bsk_read_view(app, "soon", QUERY_WITH(.after = &receipt.position), BSK_FOREVER, &page);
    if (!err) assert_true(page->count == 1 && page->rows[0].number == 5);
    bsk_release(page);
    bsk_app_close(app);
    return err;
}

static bsk_err use_a_space(bsk_bus *bus) {
    bsk_spaces *spaces;
    bsk_proxy *proxy = NULL;
    const bsk_snapshot *read = NULL;
    bsk_space_change put = bsk_space_change_put("a", "x", bsk_text("1"));
    bsk_err err = bsk_spaces_open(bus, BSK_OPTIONS(bsk_spaces_options, .partitions = 1), &spaces);
    if (!err) err = bsk_proxy_open(spaces, "s", NULL, BSK_FOREVER, &proxy);
    if (!err) err = bsk_proxy_edit(proxy, &put, 1, NULL, BSK_FOREVER, NULL);
    if (!err) err = bsk_read_space(spaces, "s", NULL, BSK_FOREVER, &read);
    if (!err) assert_int_equal(bsk_snapshot_version(read), 1);
    bsk_snapshot_unref(read);
    bsk_proxy_close(proxy);
    bsk_spaces_close(spaces);
    return err;
}

static void fail_each_allocation(world *w, bsk_err (*use)(bsk_bus *bus)) {
    for (failing_call = 1;; failing_call++, world_renew(w)) {
        bsk_store *store = world_adopt_store(w, memory_store_new());
        assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(alarm_clock), BSK_NO_MSG, NULL, NULL));
        world_settle(w);
        heap_fail_nth(&w->heap, failing_call);
        bsk_bus *bus;
        bsk_err err = bsk_bus_open(w->rt, BSK_OPTIONS(bsk_bus_options, .store = store), &bus);
        if (!err) err = use(bus);
        bsk_bus_close(bus);
        if (w->heap.refused) continue;
        assert_ok(err);
        assert_true(failing_call > 20);
        return;
    }
}

static void a_topic_ends_every_wait(void **state) {
    fail_each_allocation(*state, use_a_topic);
}

static void a_queue_ends_every_wait(void **state) {
    fail_each_allocation(*state, use_a_queue);
}

static void a_group_ends_every_wait(void **state) {
    fail_each_allocation(*state, use_a_group);
}

static void a_command_and_its_projection_end_every_wait(void **state) {
    enum { ORDERS_OF_WORK = 4 }; /* only some leave a reader waiting on the news that is lost */
    for (int i = 0; i < ORDERS_OF_WORK; i++, world_renew(*state))
        fail_each_allocation(*state, use_an_application);
}

static void a_space_ends_every_wait(void **state) {
    fail_each_allocation(*state, use_a_space);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_topic_ends_every_wait),
        cmocka_unit_test(a_queue_ends_every_wait),
        cmocka_unit_test(a_group_ends_every_wait),
        cmocka_unit_test(a_command_and_its_projection_end_every_wait),
        cmocka_unit_test(a_space_ends_every_wait),
    };
    return RUN_ON_SIM(tests);
}
