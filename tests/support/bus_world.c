#include "support/bus_world.h"

static int current_setting;

int bus_run_tests(const struct CMUnitTest *tests, size_t count, int settings) {
    static const char *const titles[] = {[IN_PROCESS] = "In one process",
                                         [THROUGH_BROKER] = "Through a broker",
                                         [THROUGH_HUB] = "Through a hub"};
    int failed = 0;
    for (current_setting = THROUGH_HUB; current_setting; current_setting /= 2) {
        if (!(settings & current_setting)) continue;
        print_message("%s. ", titles[current_setting]);
        failed += world_run_tests(tests, count, current_setting == THROUGH_HUB);
    }
    return failed;
}

static void close_server(void *block) {
    bsk_bus_close(((bus_server *)block)->bus);
}

static void close_client(void *block) {
    test_bus *b = block;
    for (size_t i = 0; i < BUS_HANDLES; i++) {
        bsk_producer_abandon(b->producers[i]);
        bsk_consumer_close(b->consumers[i]);
    }
    if (b->setting != IN_PROCESS) bsk_bus_close(b->bus);
}

static bsk_runtime *add_runtime(world *w) {
    return current_setting == THROUGH_HUB ? world_add_node(w, NULL) : world_add_runtime(w, NULL);
}

static test_bus *add_client(world *w, bus_server *server) {
    test_bus *b = world_alloc(w, sizeof *b, close_client);
    *b = (test_bus){.w = w, .setting = current_setting, .server = server};
    b->store = server->options.store;
    b->rt = b->setting == IN_PROCESS ? server->rt : add_runtime(w);
    if (b->setting == IN_PROCESS) {
        b->bus = server->bus;
    } else if (b->setting == THROUGH_HUB) {
        assert_ok(bsk_bus_connect_node(b->rt, bsk_this_node(server->rt), PATIENCE_MS, &b->bus));
    } else {
        assert_ok(bsk_net_start(
            b->rt, BSK_OPTIONS(bsk_net_options, .link_timeout_ms = server->link_timeout_ms),
            &b->net));
        assert_ok(bsk_bus_connect(b->net, server->url, PATIENCE_MS, &b->bus));
    }
    return b;
}

test_bus *bus_start(world *w, const bsk_bus_options *options) {
    return bus_start_impatient(w, options, 0);
}

test_bus *bus_start_impatient(world *w, const bsk_bus_options *options, int64_t link_timeout_ms) {
    bus_server *server = world_alloc(w, sizeof *server, close_server);
    server->rt = add_runtime(w);
    server->link_timeout_ms = link_timeout_ms;
    server->options = options ? *options : *BSK_OPTIONS(bsk_bus_options);
    if (!server->options.store) server->options.store = world_adopt_store(w, memory_store_new());
    server->options.serve = current_setting != IN_PROCESS;
    if (current_setting == THROUGH_BROKER) {
        bsk_net *net;
        assert_ok(bsk_net_start(server->rt,
                                BSK_OPTIONS(bsk_net_options, .listen = "tcp://127.0.0.1:0",
                                            .link_timeout_ms = link_timeout_ms),
                                &net));
        server->url = bsk_net_url(net);
    }
    assert_ok(bsk_bus_open(server->rt, &server->options, &server->bus));
    return add_client(w, server);
}

test_bus *bus_add_client(test_bus *b) {
    return add_client(b->w, b->server);
}

void bus_restart(test_bus *b) {
    bus_server *server = b->server;
    bsk_bus_close(server->bus);
    assert_ok(bsk_bus_open(server->rt, &server->options, &server->bus));
    if (b->setting == IN_PROCESS) b->bus = server->bus;
}

void bus_cut(test_bus *b) {
    assert_ok(bsk_hub_cut(b->w->hub, bsk_this_node(b->rt), bsk_this_node(b->server->rt)));
}

void bus_heal(test_bus *b) {
    bsk_hub_heal(b->w->hub, bsk_this_node(b->rt), bsk_this_node(b->server->rt));
}

static bsk_producer **place_of_producer(test_bus *b, const bsk_producer *producer) {
    for (size_t i = 0; i < BUS_HANDLES; i++)
        if (b->producers[i] == producer) return &b->producers[i];
    fail_at(HERE, "too many producers, or another client's");
}

static bsk_consumer **place_of_consumer(test_bus *b, const bsk_consumer *consumer) {
    for (size_t i = 0; i < BUS_HANDLES; i++)
        if (b->consumers[i] == consumer) return &b->consumers[i];
    fail_at(HERE, "too many consumers, or another client's");
}

bsk_producer *adopt_producer(test_bus *b, bsk_producer *producer) {
    return *place_of_producer(b, NULL) = producer;
}

bsk_consumer *adopt_consumer(test_bus *b, bsk_consumer *consumer) {
    return *place_of_consumer(b, NULL) = consumer;
}

bsk_producer *open_producer(test_bus *b, const char *address, const bsk_producer_options *options) {
    bsk_producer *producer;
    assert_ok(bsk_producer_open(b->bus, address, options, PATIENCE_MS, &producer));
    return adopt_producer(b, producer);
}

bsk_consumer *open_consumer(test_bus *b, const char *address, const bsk_consumer_options *options) {
    bsk_consumer *consumer;
    assert_ok(bsk_consumer_open(b->bus, address, options, PATIENCE_MS, &consumer));
    return adopt_consumer(b, consumer);
}

void close_producer(test_bus *b, bsk_producer *producer) {
    *place_of_producer(b, producer) = NULL;
    bsk_producer_close(producer);
}

void abandon_producer(test_bus *b, bsk_producer *producer) {
    *place_of_producer(b, producer) = NULL;
    bsk_producer_abandon(producer);
}

void close_consumer(test_bus *b, bsk_consumer *consumer) {
    *place_of_consumer(b, consumer) = NULL;
    bsk_consumer_close(consumer);
}
