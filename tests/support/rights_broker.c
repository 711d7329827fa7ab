#include "support/rights_broker.h"

#include "support/memory_store.h"

#include "bus/protocol/address.h"
#include <busker/client.h>
#include <busker/node.h>

static bsk_rights *rights_for(broker *s, bsk_access first, bsk_access second) {
    bsk_rights *rights;
    assert_ok(bsk_rights_new(&rights));
    bsk_access each[] = {first, second};
    for (size_t i = 0; i < KEYS; i++) {
        each[i].keys = &s->keys[i].public_key;
        each[i].key_count = each[i].name || each[i].publish;
        assert_ok(bsk_rights_add(rights, &each[i]));
    }
    return rights;
}

static void close_broker(void *block) {
    broker *s = block;
    bsk_app_close(s->app);
    bsk_spaces_close(s->spaces);
    bsk_bus_close(s->bus);
}

broker *start_broker(world *w, bsk_access first, bsk_access second) {
    broker *s = world_alloc(w, sizeof *s, close_broker);
    *s = (broker){w, .own = net_keypair(), .keys = {net_keypair(), net_keypair()}};
    bsk_rights *rights = rights_for(s, first, second);
    s->node = net_node_new(
        w, NET(.listen = FREE_PORT, .keypair = &s->own, .rights = rights, .serve_directory = true));
    bsk_rights_free(rights);
    bsk_store *store = world_adopt_store(w, memory_store_new());
    assert_ok(bsk_bus_open(s->node->rt, BSK_OPTIONS(bsk_bus_options, .serve = true, .store = store),
                           &s->bus));
    return s;
}

void change_rights(broker *s, bsk_access first, bsk_access second) {
    bsk_rights *rights = rights_for(s, first, second);
    assert_ok(bsk_net_set_rights(s->node->net, rights));
    bsk_rights_free(rights);
}

static void close_client(void *block) {
    test_bus *b = block;
    for (size_t i = 0; i < BUS_HANDLES; i++) {
        bsk_producer_close(b->producers[i]);
        bsk_consumer_close(b->consumers[i]);
    }
    bsk_bus_close(b->bus);
}

client *connect_as(broker *s, int key) {
    client *c = world_alloc(s->w, sizeof *c, close_client);
    c->node = net_node_new(s->w, NET(.keypair = &s->keys[key], .server_key = &s->own.public_key));
    c->b = (test_bus){s->w, THROUGH_BROKER, .rt = c->node->rt, .net = c->node->net};
    assert_ok(bsk_bus_connect(c->b.net, s->node->url, PATIENCE_MS, &c->b.bus));
    return c;
}

bsk_err send_open(const broker *s, const client *from, const bsk_open_mail *open) {
    bsk_pid router;
    assert_ok(bsk_find(from->b.rt, s->node->id, BSK_BUS_NAME, PATIENCE_MS, &router));
    return bsk_ask(from->b.rt, router, BSK_MSG(bsk_open_mail, open), PATIENCE_MS, BSK_NO_OUT);
}
