/* What the bus needs to know of the logs that applications write, without knowing how those are
 * named or declared. app/partitions.c defines these functions. They are bound at link time, since
 * every bus serves such logs, whether or not its process opens an application. */
#ifndef BSK_BUS_SERVER_APP_LOGS_H
#define BSK_BUS_SERVER_APP_LOGS_H

#include "base/proto.h"
#include <busker/cluster.h>
#include <busker/store.h>

bool bsk_is_app_log(bsk_bytes address);

/* The node that writes the log. 0 if none does, or the address is an ordinary one. */
bsk_node bsk_app_log_writer(bsk_cluster *cluster, bsk_bytes address);

/* Whether an application in the store has this log, though it may still be empty. Blocks. */
bsk_err bsk_app_log_exists(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                           bool *out);

/* Both may call the store. An application's name lasts as long as the arena. */
typedef struct {
    void (*app)(void *user, bsk_bytes name, uint32_t log_count);
    bsk_err (*log)(void *user, bsk_bytes address);
    void *user;
} bsk_app_log_visitor;

/* Visits each application in the store, and then its logs. Blocks. */
bsk_err bsk_app_logs_visit(bsk_store *store, bsk_arena *arena, bsk_app_log_visitor visitor);

#endif
