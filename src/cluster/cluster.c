#include "cluster/cluster.h"

#include "actor/internal.h"
#include "cluster/membership.h"
#include "net/net.h"
#include "store/lifetime.h"
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

enum { DEFAULT_LEASE_MS = 5000, JOIN_MS = 30000 };

const bsk_member_record *bsk_member_list_find(const bsk_member_list *member_list, bsk_node node) {
    for (size_t i = 0; member_list && i < member_list->n_members; i++)
        if (member_list->members[i]->node == node) return member_list->members[i];
    return NULL;
}

bsk_pid bsk_member_record_service(const bsk_member_record *record, const char *role) {
    for (size_t i = 0; i < record->n_roles; i++)
        if (bsk_bytes_equal(bsk_from_proto(record->roles[i]->name), bsk_text(role)))
            return (bsk_pid){record->node, record->roles[i]->actor};
    return BSK_NO_PID;
}

static bsk_member_list *take_member_list(bsk_cluster *cluster, int64_t as_of_ms) {
    bsk_spin_lock(&cluster->lock);
    bsk_member_list *member_list = as_of_ms < cluster->valid_until_ms ? cluster->member_list : NULL;
    if (member_list) bsk_shared_ref(member_list);
    bsk_spin_unlock(&cluster->lock);
    return member_list;
}

bsk_member_list *bsk_cluster_member_list(bsk_cluster *cluster) {
    return take_member_list(cluster, INT64_MIN);
}

bool bsk_cluster_has_member(bsk_cluster *cluster, bsk_node node) {
    bsk_member_list *member_list = bsk_cluster_member_list(cluster);
    bool found = bsk_member_list_find(member_list, node);
    bsk_release(member_list);
    return found;
}

bool bsk_cluster_in_touch(bsk_cluster *cluster) {
    bsk_member_list *member_list = take_member_list(cluster, bsk_now_ms(cluster->rt));
    bool valid = member_list;
    bsk_release(member_list);
    return valid;
}

bsk_pid bsk_cluster_owner(bsk_cluster *cluster, const char *role, bsk_bytes key) {
    bsk_member_list *member_list = take_member_list(cluster, bsk_now_ms(cluster->rt));
    bsk_pid owner = BSK_NO_PID;
    uint64_t highest = 0;
    for (size_t i = 0; member_list && i < member_list->n_members; i++) {
        bsk_pid service = bsk_member_record_service(member_list->members[i], role);
        uint64_t rank = XXH64(key.data, key.size, service.node);
        if (!service.node || rank < highest) continue;
        owner = service;
        highest = rank;
    }
    bsk_release(member_list);
    return owner;
}

bsk_pid bsk_cluster_service(bsk_cluster *cluster, const char *role, bsk_node node) {
    bsk_member_list *member_list = bsk_cluster_member_list(cluster);
    const bsk_member_record *record = bsk_member_list_find(member_list, node);
    bsk_pid service = record ? bsk_member_record_service(record, role) : BSK_NO_PID;
    bsk_release(member_list);
    return service;
}

bsk_err bsk_cluster_offer(bsk_cluster *cluster, const char *role, bsk_pid actor) {
    bsk_offer offer = {.actor = actor};
    bsk_put(offer.role, bsk_text(role));
    bsk_err err =
        bsk_ask(cluster->rt, cluster->membership, BSK_MSG(bsk_offer, &offer), JOIN_MS, BSK_NO_OUT);
    return err ? bsk_wrap(err, "cannot join the cluster") : BSK_OK;
}

void bsk_cluster_withdraw(bsk_cluster *cluster, bsk_pid actor) {
    bsk_send(cluster->rt, cluster->membership, BSK_MSG(bsk_offer, &(bsk_offer){.actor = actor}));
}

static bsk_err add_listener(bsk_ctx *ctx, const bsk_cluster *cluster,
                            const bsk_listener *listener) {
    return bsk_send_exempt(ctx, bsk_self(ctx), cluster->membership,
                           BSK_MSG(bsk_listener, listener));
}

bsk_err bsk_cluster_listen(bsk_ctx *ctx, bsk_cluster *cluster) {
    return add_listener(ctx, cluster, &(bsk_listener){0});
}

bsk_err bsk_cluster_listen_and_confirm(bsk_ctx *ctx, bsk_cluster *cluster) {
    return add_listener(ctx, cluster, &(bsk_listener){.confirms = true});
}

static void destroy(bsk_cleanup *cleanup) {
    bsk_cluster *cluster = BSK_CONTAINER(cleanup, bsk_cluster, cleanup);
    bsk_release(cluster->member_list);
    bsk_free(bsk_allocator_of(cluster->rt), cluster);
}

static bsk_err check_options(const bsk_cluster_options *given) {
    if (!given->store || given->store->size < offsetof(bsk_store, next_name) ||
        !given->store->attend)
        return bsk_fail(BSK_EINVAL, "a cluster needs a store that nodes can share");
    if (given->net && !*given->net->settings.advertise)
        return bsk_fail(BSK_EINVAL, "a member of a cluster must listen");
    if (given->lease_ms < BSK_SHORTEST_LEASE_MS || given->lease_ms > BSK_LONGEST_LEASE_MS)
        return bsk_fail(BSK_EINVAL, "a lease is from 100 ms to an hour");
    return given->name ? bsk_check_name("node's name", bsk_text(given->name)) : BSK_OK;
}

bsk_err bsk_cluster_join(bsk_runtime *rt, const bsk_cluster_options *options, bsk_cluster **out) {
    *out = NULL;
    bsk_cluster_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    given.lease_ms = BSK_OR(given.lease_ms, DEFAULT_LEASE_MS);
    if (!err) err = check_options(&given);
    if (!err) err = bsk_may_call(rt, BSK_FOREVER);
    if (!err) err = bsk_store_use_begin(rt, given.store, &(bsk_store_use *){NULL});
    if (err) return err;
    bsk_cluster *cluster = bsk_alloc(bsk_allocator_of(rt), sizeof *cluster);
    if (!cluster) return bsk_no_memory();
    *cluster = (bsk_cluster){.cleanup.run = destroy,
                             .rt = rt,
                             .store = given.store,
                             .net = given.net,
                             .lease_ms = given.lease_ms};
    bsk_put(cluster->name, bsk_text(given.name  ? given.name
                                    : given.net ? given.net->settings.name
                                                : ""));
    if (!*cluster->name)
        snprintf(cluster->name, sizeof cluster->name, "%016" PRIx64, bsk_this_node(rt));
    bsk_at_shutdown(rt, &cluster->cleanup);
    err = bsk_membership_spawn(cluster);
    if (!err && (err = bsk_cluster_offer(cluster, "", BSK_NO_PID)))
        bsk_stop(rt, cluster->membership);
    if (!err) *out = cluster;
    return err;
}

void bsk_cluster_close(bsk_cluster *cluster) {
    if (!cluster) return;
    bsk_ask(cluster->rt, cluster->membership, BSK_MSG(bsk_offer, &(bsk_offer){.leaves = true}),
            cluster->lease_ms, BSK_NO_OUT);
    bsk_stop(cluster->rt, cluster->membership);
}
