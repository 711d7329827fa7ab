/* How an application's partitions are named, counted and placed. Partition N has the log
 * stream:@APP.N, and the table `apps` has each application's count. partitions.c also defines the
 * functions of bus/server/app_logs.h, by which the bus learns of these logs. */
#ifndef BSK_APP_PARTITIONS_H
#define BSK_APP_PARTITIONS_H

#include "bus/protocol/address.h"
#include <busker/cluster.h>
#include <busker/store.h>

#define BSK_APPS_TABLE "apps"

enum { BSK_MOST_PARTITIONS = 1024 };

typedef struct {
    char text[2 * BSK_NAME_MAX];
} bsk_partition_address;
bsk_partition_address bsk_partition_address_of(bsk_bytes app, uint32_t partition);

/* The role that the application's hosts offer in a cluster. */
typedef struct {
    char text[BSK_NAME_MAX + 1];
} bsk_app_role;
bsk_app_role bsk_app_role_of(bsk_bytes app);

/* The host that owns `key`, or 0. */
bsk_node bsk_app_owner(bsk_cluster *cluster, bsk_bytes app, bsk_bytes key);

/* Gives 0 if the application has never been opened on this store. Blocks. */
bsk_err bsk_stored_partitions(bsk_store *store, const bsk_allocator *mem, bsk_bytes app,
                              uint32_t *out);

#endif
