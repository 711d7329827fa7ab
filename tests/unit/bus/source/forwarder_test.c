/* What a forwarder does with expiry, deletions and the other options. The device and the hub are
 * two clients of one bus, each with a link of its own. */
#include "bus/client/producer.h"
#include "bus/source/source.h"
#include "support/bus_stream.h"

#include <busker/forwarder.h>

#define TO "stream:hub"
#define HOUR_MS INT64_C(3600000)

typedef struct {
    test_bus *device, *hub;
    bsk_producer *out;
    bsk_coordinator *sources;
    bsk_forwarder *forwarder;
    uint64_t lost, expired;
} uplink;

static void stop_forwarding(void *block) {
    uplink *u = block;
    if (u->sources) assert_ok(bsk_coordinator_close(u->sources, NEVER_MS));
    bsk_forwarder_close(u->forwarder);
    u->sources = NULL;
    u->forwarder = NULL;
}

static uplink *prepare(world *w) {
    test_bus *device = bus_start(w, NULL), *hub = bus_add_client(device);
    uplink *u = world_alloc(w, sizeof *u, stop_forwarding);
    *u = (uplink){device, hub, .out = open_producer(device, STREAM, NULL)};
    return u;
}

static void note_lost(void *user, uint64_t count) {
    ((uplink *)user)->lost += count;
}

static void note_expired(void *user, uint64_t count) {
    ((uplink *)user)->expired += count;
}

static void forward(uplink *u, bool once) {
    bsk_forwarder_options options = {sizeof options,    .group = "g", .once = once,
                                     .lost = note_lost, .user = u,    .expired = note_expired};
    assert_ok(bsk_producer_flush(u->out, PATIENCE_MS));
    assert_ok(bsk_coordinator_open(u->hub->bus, NULL, &u->sources));
    assert_ok(bsk_forwarder_open(u->device->bus, STREAM, &options, PATIENCE_MS, &u->forwarder));
    assert_ok(bsk_forwarder_add(u->forwarder, u->sources, "uplink", TO));
    world_pass(u->device->w, 100);
}

static void forward_once(uplink *u) {
    forward(u, true);
    assert_ok(bsk_source_wait(u->sources, "uplink", PATIENCE_MS, NULL));
    stop_forwarding(u);
}

static void the_time_left_is_carried_and_what_has_expired_is_skipped(void **state) {
    uplink *u = prepare(*state);
    send_with(u->out, 90, .expires_ms = 1000);
    send_with(u->out, 0, .expires_ms = HOUR_MS);
    send_with(u->out, 91, .expires_ms = 1000);
    publish_numbers(u->out, 1, 1);
    world_pass(*state, 10000);
    forward_once(u);
    assert_true(u->expired == 2 && info_of(u->hub, TO).end == 2);
    bsk_consumer *in = open_consumer(u->hub, TO, NULL);
    assert_in_range(bsk_expires_in_ms(take(in, 0, 1)), HOUR_MS - 20000, HOUR_MS - 10000);
    assert_int_equal(bsk_expires_in_ms(take(in, 1, 1)), BSK_FOREVER);
}

static void its_place_moves_past_the_last_messages_if_they_have_expired(void **state) {
    enum { COUNT = 2500 };
    uplink *u = prepare(*state);
    publish_numbers(u->out, 0, 1);
    for (int i = 0; i < COUNT; i++) send_with(u->out, 90, .expires_ms = 1000);
    world_pass(*state, 2000);
    forward_once(u);
    forward_once(u); /* which checks the place against the last of them */
    retain(u->device, .acked = true);
    WAIT_UNTIL(u->device->w, extent_of(u->device).start == 1 + COUNT);
    bus_restart(u->device);
    publish_numbers(u->out, 1, 1);
    forward_once(u);
    assert_true(u->expired == COUNT && u->lost == 0 && info_of(u->hub, TO).end == 2);
    ack_numbers(open_consumer(u->hub, TO, NULL), 0, 2);
}

static void skipping_acks_nothing_that_the_hub_lacks(void **state) {
    uplink *u = prepare(*state);
    for (int i = 0; i < 3; i++) {
        publish_numbers(u->out, i, 1);
        for (int j = 0; j < 3; j++) send_with(u->out, 90, .expires_ms = 1000);
    }
    world_pass(*state, 2000);
    forward(u, false);
    retain(u->device, .acked = true);
    WAIT_UNTIL(u->device->w, extent_of(u->device).start == 12);
    bus_cut(u->hub);
    publish_numbers(u->out, 3, 2);
    world_pass(*state, 20000);
    assert_int_equal(extent_of(u->device).start, 12);
    bus_heal(u->hub);
    WAIT_UNTIL(u->device->w, extent_of(u->device).start == 14);
}

static void what_expires_while_the_hub_is_away_is_not_sent(void **state) {
    uplink *u = prepare(*state);
    forward(u, false);
    bus_cut(u->hub);
    world_pass(*state, 1000);
    send_with(u->out, 90, .expires_ms = 5000);
    send_with(u->out, 0, .expires_ms = HOUR_MS);
    world_pass(*state, 10000);
    bus_heal(u->hub);
    take(open_consumer(u->device, TO, NULL), 0, 1);
    assert_int_equal(u->expired, 1);
}

static void a_deletion_is_carried_even_if_it_has_expired(void **state) {
    uplink *u = prepare(*state);
    assert_ok(bsk_retain_latest(u->hub->bus, TO, true, PATIENCE_MS));
    const char *keys[] = {"kept", "deleted", "deleted long ago"};
    for (int i = 0; i < 3; i++) send_with(u->out, i, .key = bsk_text(keys[i]));
    send_with(u->out, 3, .key = bsk_text(keys[1]), .deletes = true);
    send_with(u->out, 4, .key = bsk_text(keys[2]), .deletes = true, .expires_ms = 1000);
    world_pass(*state, 2000);
    forward_once(u);
    for (int i = 0; i < 3; i++) {
        bsk_delivery *value;
        assert_err(bsk_get_latest(u->hub->bus, TO, bsk_text(keys[i]), PATIENCE_MS, &value),
                   i ? BSK_ENOTFOUND : BSK_OK);
        bsk_latest_free(value);
    }
    bsk_consumer *worker = open_consumer(u->hub, TO, CONSUMER_WITH(.group = "g"));
    ack_numbers(worker, 0, 4);
    expect_no_message(u->hub, worker);
}

static void an_id_a_delay_or_an_expectation_has_no_second_effect(void **state) {
    uplink *u = prepare(*state);
    assert_ok(bsk_retain_latest(u->device->bus, STREAM, true, PATIENCE_MS));
    assert_ok(bsk_retain_ids(u->device->bus, STREAM, 1000, PATIENCE_MS));
    send_with(u->out, 0, .id = bsk_text("a"));
    world_pass(*state, 2000);
    send_with(u->out, 1, .id = bsk_text("a"), .key = bsk_text("k"));
    send_with(u->out, 2, .key = bsk_text("k"), .expect = &(uint64_t){1});
    send_with(u->out, 3, .delay_ms = 10000, .schedule = "x", .expires_ms = 5000);
    send_with(u->out, 4, .delay_ms = 10001, .key = bsk_text("k"), .deletes = true);
    world_pass(*state, 11000);
    forward_once(u);
    assert_true(info_of(u->hub, TO).end == 5 && info_of(u->hub, TO).delayed == 0);
    bsk_consumer *in = open_consumer(u->hub, TO, NULL);
    ack_numbers(in, 0, 3);
    assert_in_range(bsk_expires_in_ms(take(in, 3, 1)), 1, 4100);
}

static void a_hub_that_is_too_old_fails_it_and_nothing_is_lost(void **state) {
    for (int deletes = 0; deletes < 2; deletes++, world_renew(*state)) {
        uplink *u = prepare(*state);
        forward(u, false);
        retain(u->device, .acked = true);
        BSK_TABLE_FIND(&u->sources->sources, bsk_text("uplink"), bsk_source)
            ->producer->stream_is_old = true;
        publish_numbers(u->out, 0, 1);
        send_with(u->out, 1, .key = bsk_text("k"), .deletes = deletes,
                  .expires_ms = deletes ? 0 : HOUR_MS);
        publish_numbers(u->out, 2, 1);
        bsk_source_status status = {.size = sizeof status};
        assert_err(bsk_source_wait(u->sources, "uplink", PATIENCE_MS, &status), BSK_EFAILED);
        assert_contains(status.text, "offset 1 of stream:s: stream:hub: the broker is too old");
        stop_forwarding(u);
        world_pass(*state, 5000);
        forward_once(u);
        ack_numbers(open_consumer(u->hub, TO, NULL), 0, 3);
        assert_true(info_of(u->hub, TO).end == 3 && u->lost == 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_time_left_is_carried_and_what_has_expired_is_skipped),
        cmocka_unit_test(its_place_moves_past_the_last_messages_if_they_have_expired),
        cmocka_unit_test(skipping_acks_nothing_that_the_hub_lacks),
        cmocka_unit_test(what_expires_while_the_hub_is_away_is_not_sent),
        cmocka_unit_test(a_deletion_is_carried_even_if_it_has_expired),
        cmocka_unit_test(an_id_a_delay_or_an_expectation_has_no_second_effect),
        cmocka_unit_test(a_hub_that_is_too_old_fails_it_and_nothing_is_lost),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
