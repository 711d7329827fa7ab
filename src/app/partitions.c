#include "app/partitions.h"

#include "bus/server/app_logs.h"
#include "bus/server/stream/tables.h"
#include "busker/v1/store.pb-c.h"
#include "cluster/cluster.h"
#include <stdio.h>

#define LOG_PREFIX "stream:@"

bsk_partition_address bsk_partition_address_of(bsk_bytes app, uint32_t partition) {
    bsk_partition_address address;
    snprintf(address.text, sizeof address.text, LOG_PREFIX "%.*s.%u", BSK_SHOW(app), partition);
    return address;
}

/* False for an address of any other form. */
static bool parse_address(bsk_bytes address, bsk_bytes *app, bsk_bytes *digits) {
    const size_t skipped = sizeof LOG_PREFIX - 1;
    if (address.size <= skipped || memcmp(address.data, LOG_PREFIX, skipped) != 0) return false;
    const char *name = (const char *)address.data + skipped, *end = name + address.size - skipped;
    const char *dot = memchr(name, '.', (size_t)(end - name));
    if (!dot || dot == name) return false;
    for (const char *at = dot + 1; at < end; at++)
        if (*at < '0' || *at > '9') return false;
    *app = (bsk_bytes){name, (size_t)(dot - name)};
    *digits = (bsk_bytes){dot + 1, (size_t)(end - dot - 1)};
    return true;
}

bool bsk_is_app_log(bsk_bytes address) {
    bsk_bytes app, digits;
    return parse_address(address, &app, &digits);
}

bsk_app_role bsk_app_role_of(bsk_bytes app) {
    bsk_app_role role;
    snprintf(role.text, sizeof role.text, "app:%.*s", BSK_SHOW(app));
    return role;
}

bsk_node bsk_app_owner(bsk_cluster *cluster, bsk_bytes app, bsk_bytes key) {
    return bsk_cluster_owner(cluster, bsk_app_role_of(app).text, key).node;
}

bsk_node bsk_app_log_writer(bsk_cluster *cluster, bsk_bytes address) {
    bsk_bytes app, digits;
    return parse_address(address, &app, &digits) ? bsk_app_owner(cluster, app, address) : 0;
}

static bsk_err read_count(void *user, bsk_bytes name, const void *row) {
    (void)name;
    *(uint32_t *)user = ((const Busker__V1__AppRow *)row)->partitions;
    return BSK_OK;
}

bsk_err bsk_stored_partitions(bsk_store *store, const bsk_allocator *mem, bsk_bytes app,
                              uint32_t *out) {
    *out = 0;
    return bsk_scan_table(store, mem,
                          (bsk_table_scan){BSK_APPS_TABLE, &busker__v1__app_row__descriptor, app,
                                           true, .read = read_count, .user = out});
}

bsk_err bsk_app_log_exists(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                           bool *out) {
    bsk_bytes app, digits;
    int64_t number;
    uint32_t partitions = 0;
    bool named = parse_address(address, &app, &digits) && bsk_read_integer(digits, &number);
    bsk_err err = named ? bsk_stored_partitions(store, mem, app, &partitions) : BSK_OK;
    *out = named && number < partitions;
    return err;
}

typedef struct {
    bsk_item item;
    bsk_bytes name;
    uint32_t partitions;
} stored_app;

typedef struct {
    bsk_arena *arena;
    bsk_list apps;
} app_list;

static bsk_err collect_app(void *user, bsk_bytes name, const void *row) {
    app_list *list = user;
    uint32_t partitions = ((const Busker__V1__AppRow *)row)->partitions;
    if (partitions > BSK_MOST_PARTITIONS)
        return bsk_fail(BSK_EDAMAGED, "the AppRow of %.*s is damaged", BSK_SHOW(name));
    stored_app *app = bsk_arena_alloc(list->arena, sizeof *app);
    const char *kept = bsk_arena_text(list->arena, name);
    if (!app || !kept) return bsk_no_memory();
    *app = (stored_app){.name = {kept, name.size}, .partitions = partitions};
    bsk_list_append(&list->apps, &app->item);
    return BSK_OK;
}

/* The rows are collected first, since nothing may call the store during a scan. */
bsk_err bsk_app_logs_visit(bsk_store *store, bsk_arena *arena, bsk_app_log_visitor visitor) {
    app_list list = {.arena = arena};
    bsk_err err = bsk_scan_table(store, arena->mem,
                                 (bsk_table_scan){BSK_APPS_TABLE, &busker__v1__app_row__descriptor,
                                                  .read = collect_app, .user = &list});
    BSK_FOR_EACH (stored_app, app, &list.apps, item) {
        if (!err) visitor.app(visitor.user, app->name, app->partitions);
        for (uint32_t i = 0; !err && i < app->partitions; i++)
            err = visitor.log(visitor.user, bsk_text(bsk_partition_address_of(app->name, i).text));
    }
    return err;
}
