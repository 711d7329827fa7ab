/* A fixture that runs one list of tests against a bus in each of its settings:
 *
 *     static void it_works(void **state) { test_bus *b = bus_start(*state, NULL); ... }
 *     int main(void) {
 *         const struct CMUnitTest tests[] = {cmocka_unit_test(it_works)};
 *         return RUN_IN_EVERY_SETTING(tests);
 *     }
 *
 * The world closes whatever handles and buses a test leaves open. */
#ifndef SUPPORT_BUS_WORLD_H
#define SUPPORT_BUS_WORLD_H

#include "support/memory_store.h"
#include "support/world.h"

#include <busker/consumer.h>
#include <busker/producer.h>

enum {
    IN_PROCESS = 1,     /* real threads, one runtime */
    THROUGH_BROKER = 2, /* real threads, over loopback TCP */
    THROUGH_HUB = 4,    /* the seeded scheduler, with a fake clock and links that can be cut */
    BUS_HANDLES = 32,
};

#define RUN_IN(settings, tests) bus_run_tests(tests, COUNT_OF(tests), settings)
#define RUN_IN_EVERY_SETTING(tests) RUN_IN(IN_PROCESS | THROUGH_BROKER | THROUGH_HUB, tests)
int bus_run_tests(const struct CMUnitTest *tests, size_t count, int settings);

typedef struct {
    bsk_runtime *rt;
    bsk_bus *bus;
    const char *url; /* through a broker */
    int64_t link_timeout_ms;
    bsk_bus_options options;
} bus_server;

/* A client. In process, its runtime and bus are the server's. */
typedef struct {
    world *w;
    int setting;
    bus_server *server;
    bsk_runtime *rt;
    bsk_net *net; /* through a broker */
    bsk_bus *bus;
    bsk_store *store; /* the server's */
    bsk_producer *producers[BUS_HANDLES];
    bsk_consumer *consumers[BUS_HANDLES];
} test_bus;

/* Starts a bus, in a runtime of its own, and returns a client. `options` may be NULL. Unless they
 * name a store, it gets one from memory_store.h. */
test_bus *bus_start(world *w, const bsk_bus_options *options);

/* The same, where both ends of a link to the broker give up after that much silence. */
test_bus *bus_start_impatient(world *w, const bsk_bus_options *options, int64_t link_timeout_ms);

/* Another client of the same bus, with its own link. */
test_bus *bus_add_client(test_bus *b);

/* Closes the server's bus, and opens another with the same options and store. In process, close
 * the handles first, and have only one client. */
void bus_restart(test_bus *b);

/* The link between this client and the server. Only through the hub. */
void bus_cut(test_bus *b);
void bus_heal(test_bus *b);

/* These wait until the handle is open. `options` may be NULL. */
bsk_producer *open_producer(test_bus *b, const char *address, const bsk_producer_options *options);
bsk_consumer *open_consumer(test_bus *b, const char *address, const bsk_consumer_options *options);
#define PRODUCER_WITH(...) BSK_OPTIONS(bsk_producer_options, __VA_ARGS__)
#define CONSUMER_WITH(...) BSK_OPTIONS(bsk_consumer_options, __VA_ARGS__)
#define MESSAGE_WITH(...) BSK_OPTIONS(bsk_publish_options, __VA_ARGS__)

/* Leaves the closing of a handle that the test opened to the world. */
bsk_producer *adopt_producer(test_bus *b, bsk_producer *producer);
bsk_consumer *adopt_consumer(test_bus *b, bsk_consumer *consumer);

void close_producer(test_bus *b, bsk_producer *producer);
void abandon_producer(test_bus *b, bsk_producer *producer);
void close_consumer(test_bus *b, bsk_consumer *consumer);

#endif
