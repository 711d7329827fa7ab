/* A logger that blocks while a handle closes holds up nobody else. */
#include "support/bus_traffic.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

typedef struct {
    atomic_bool blocked, released;
} scene;

static void block_on_losses(void *user, bsk_log_level level, const char *line) {
    (void)level;
    scene *s = user;
    if (!strstr(line, "queue:q")) return;
    s->blocked = true;
    while (!s->released) sched_yield();
}

static void *close_it(void *producer) {
    bsk_producer_close(producer);
    return NULL;
}

static void the_link_works_while_a_closing_producer_logs(void **state) {
    test_bus *b = bus_start(*state, NULL);
    scene *s = world_alloc(b->w, sizeof *s, NULL);
    bsk_runtime *rt =
        world_add_runtime(b->w, BSK_OPTIONS(bsk_runtime_options, .logger = {block_on_losses, s}));
    bsk_net *net;
    bsk_bus *bus;
    bsk_producer *out;
    assert_ok(bsk_net_start(rt, NULL, &net));
    assert_ok(bsk_bus_connect(net, b->server->url, PATIENCE_MS, &bus));
    assert_ok(bsk_producer_open(bus, "queue:q", NULL, PATIENCE_MS, &out));
    publish_numbers(out, 0, 1);
    stats_of(out);
    world_settle(b->w); /* so that the transport is idle, and a send has to wake it */

    pthread_t closer;
    assert_int_equal(pthread_create(&closer, NULL, close_it, out), 0);
    WAIT_UNTIL(b->w, s->blocked);
    bsk_producer *other;
    bsk_err err = bsk_producer_open(bus, "topic:t", NULL, PATIENCE_MS, &other);
    s->released = true;
    pthread_join(closer, NULL);
    if (!err) bsk_producer_close(other);
    bsk_bus_close(bus);
    assert_ok(err);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_link_works_while_a_closing_producer_logs),
    };
    return RUN_IN(THROUGH_BROKER, tests);
}
