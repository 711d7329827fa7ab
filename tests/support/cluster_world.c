#include "support/cluster_world.h"

#include "bus/server/placement.h"
#include <stdio.h>

#define AWAY "the test's store is away"

static bsk_store *behind(bsk_store *door) {
    return ((test_node *)door)->all->store;
}

static int64_t hang_left_ms(const test_node *n) {
    return n->hung_ms ? n->hung_ms - bsk_now_ms(n->bus.rt) : 0;
}

static bsk_err pass(bsk_store *door) {
    const test_node *n = (test_node *)door;
    if (hang_left_ms(n) > 0) bsk_sleep(n->bus.rt, hang_left_ms(n));
    return n->cut_off ? bsk_fail(BSK_EUNREACHABLE, AWAY) : BSK_OK;
}

static void commit(bsk_store *door, bsk_write *const *writes, size_t count) {
    if (!pass(door)) {
        behind(door)->commit(behind(door), writes, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        writes[i]->result = BSK_EUNREACHABLE;
        snprintf(writes[i]->reason, sizeof writes[i]->reason, AWAY);
    }
}

static bsk_err extent(bsk_store *door, bsk_bytes log, bsk_log_extent *out) {
    bsk_err err = pass(door);
    return err ? err : behind(door)->extent(behind(door), log, out);
}

static bsk_err read_log(bsk_store *door, bsk_bytes log, uint64_t offset,
                        bool (*visit)(void *user, const bsk_record *record), void *user) {
    bsk_err err = pass(door);
    return err ? err : behind(door)->read(behind(door), log, offset, visit, user);
}

static bsk_err seek(bsk_store *door, bsk_bytes log, bsk_seek by, int64_t value, uint64_t *offset) {
    bsk_err err = pass(door);
    return err ? err : behind(door)->seek(behind(door), log, by, value, offset);
}

static bsk_err scan(bsk_store *door, bsk_bytes table, bsk_bytes from,
                    bool (*visit)(void *user, bsk_bytes key, bsk_bytes value), void *user) {
    bsk_err err = pass(door);
    return err ? err : behind(door)->scan(behind(door), table, from, visit, user);
}

static const test_node *member_after(const test_node *asker, bsk_node after) {
    const test_cluster *c = asker->all;
    const test_node *next = NULL;
    for (const test_node *n = c->nodes; n < c->nodes + c->count; n++)
        if (n->expires_ms > bsk_now_ms(c->w->rt) && id_of(n) > after &&
            id_of(n) != asker->overlooks && (!next || id_of(n) < id_of(next)))
            next = n;
    return next;
}

static bsk_err attend(bsk_store *door, uint64_t node, bsk_bytes card, int64_t lease_ms,
                      bool (*visit)(void *user, uint64_t node, bsk_bytes card), void *user) {
    test_node *self = (test_node *)door;
    bsk_err err = hang_left_ms(self) > 0 ? bsk_fail(BSK_EUNREACHABLE, AWAY) : pass(door);
    if (err) return err;
    assert_true(node == id_of(self) && card.size <= sizeof self->card);
    memcpy(self->card, card.data, self->card_size = card.size);
    self->expires_ms = bsk_now_ms(self->bus.rt) + lease_ms;
    self->renewals++;
    for (const test_node *n = member_after(self, 0); n; n = member_after(self, id_of(n)))
        if (!visit(user, id_of(n), (bsk_bytes){n->card, n->card_size})) break;
    return BSK_OK;
}

static void close_handles(test_bus *b) {
    for (size_t i = 0; i < BUS_HANDLES; i++) {
        if (b->producers[i]) close_producer(b, b->producers[i]);
        if (b->consumers[i]) close_consumer(b, b->consumers[i]);
    }
}

void node_leave(test_node *n) {
    close_handles(&n->bus);
    if (n->bus.bus) bsk_bus_drain(n->bus.bus, LEASE_MS);
    bsk_app_close(n->app);
    bsk_bus_close(n->bus.bus);
    bsk_cluster_close(n->cluster);
    n->app = NULL;
    n->bus.bus = NULL;
    n->cluster = NULL;
}

static void close_nodes(void *block) {
    test_cluster *c = block;
    for (size_t i = 0; i < c->count; i++) node_leave(&c->nodes[i]);
}

test_node *cluster_add_member(test_cluster *c) {
    assert_true(c->count < CLUSTER_NODES);
    char name[] = {(char)('a' + c->count), '\0'};
    test_node *n = &c->nodes[c->count++];
    n->door = (bsk_store){sizeof n->door, commit, extent, read_log, seek, scan, .attend = attend};
    n->all = c;
    n->bus = (test_bus){c->w, THROUGH_HUB, .rt = world_add_node(c->w, NULL), .store = c->store};
    assert_ok(bsk_cluster_join(
        n->bus.rt, BSK_OPTIONS(bsk_cluster_options, .store = &n->door, .name = name), &n->cluster));
    return n;
}

bsk_err node_open_bus(test_node *n) {
    return bsk_bus_open(
        n->bus.rt,
        BSK_OPTIONS(bsk_bus_options, .serve = true, .store = &n->door, .cluster = n->cluster),
        &n->bus.bus);
}

test_node *cluster_add_node(test_cluster *c) {
    test_node *n = cluster_add_member(c);
    assert_ok(node_open_bus(n));
    return n;
}

test_cluster *cluster_start(world *w, size_t nodes) {
    test_cluster *c = world_alloc(w, sizeof *c, close_nodes);
    c->w = w;
    c->store = world_adopt_store(w, memory_store_new());
    while (c->count < nodes) cluster_add_node(c);
    return c;
}

void node_isolate(test_node *n) {
    n->cut_off = true;
    for (const test_node *other = n->all->nodes; other < n->all->nodes + n->all->count; other++)
        if (other != n) assert_ok(bsk_hub_cut(n->all->w->hub, id_of(n), id_of(other)));
}

void node_heal(test_node *n) {
    n->cut_off = false;
    n->overlooks = 0;
    for (const test_node *other = n->all->nodes; other < n->all->nodes + n->all->count; other++)
        if (other != n) bsk_hub_heal(n->all->w->hub, id_of(n), id_of(other));
}

const char *address_at(test_node *asked, const test_node *owner, const char *prefix) {
    enum { SIZE = 64, TRIES = 1000 };
    char *address = world_alloc(asked->all->w, SIZE, NULL);
    for (int i = 0; i < TRIES; i++) {
        snprintf(address, SIZE, "%s%d", prefix, i);
        if (bsk_channel_owner(asked->cluster, bsk_text(address)).node == id_of(owner))
            return address;
    }
    fail_at(HERE, "that node owns nothing");
}
