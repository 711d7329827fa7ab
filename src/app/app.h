/* src/app is event sourcing: entities that decide on commands (entity/), and projectors that turn
 * their events into views and effects (projection/). It may use the bus, the cluster, the store and
 * all that they use. Opening and closing run on the caller's thread, and the rest in actors.
 *
 * A request goes from calls.c through client.c to supervisor.c, by way of server.c if it comes from
 * another node. The supervisor passes it to an entity, a processor, an actualizer or reader.c. */
#ifndef BSK_APP_APP_H
#define BSK_APP_APP_H

#include "app/request.h"
#include "store/lifetime.h"
#include <busker/app.h>

struct bsk_app {
    bsk_runtime *rt;
    bsk_pid supervisor; /* from bsk_app_open */
    bsk_pid resolver;   /* from bsk_app_connect: it finds the application */
    bsk_cluster *cluster;
    char name[BSK_PART_MAX + 1];
    bsk_store_use *store_use;
};

/* In calls.c. Owner: the caller, until bsk_release. Blocks. */
bsk_err bsk_app_ask_projectors(bsk_app *app, int64_t timeout_ms, bsk_reply_mail **out);

/* In calls.c. Sends a request that lacks only the application's name. Blocks. */
bsk_err bsk_app_ask(bsk_app *app, const bsk_request_mail *request, bsk_out out);

/* As bsk_erase_entity, for the events up to that version, whose state can still be read. The
 * application must have no projectors, and must never change its snapshot_format. Blocks. */
bsk_err bsk_app_drop_history(bsk_app *app, const char *type, const char *id,
                             uint64_t before_version, int64_t timeout_ms);

#endif
