#include "bus/standalone.h"

#include "actor/internal.h"
#include "bus/protocol/bus.h"
#include <busker/client.h>
#include <busker/key.h>
#include <stdlib.h>

enum { MAX_MESSAGE_BYTES = 1 << 30 }; /* the bus sets the real limit */

void bsk_standalone_end(bsk_runtime *rt, bsk_store *store) {
    bsk_saved_detail earlier = bsk_save_detail();
    if (rt) bsk_shutdown(rt, BSK_FOREVER); /* it has only the library's own actors */
    if (store) bsk_store_close(store);
    bsk_restore_detail(&earlier);
}

static bsk_err start_network(bsk_runtime *rt, const bsk_connect_options *given, bsk_net **out) {
    if (!given->key && !given->server_key) return bsk_net_start(rt, NULL, out);
    if (!given->key || !given->server_key)
        return bsk_fail(BSK_EINVAL, "an encrypted link needs both key and server_key");
    bsk_keypair own;
    bsk_curve_key server;
    bsk_net_options options = {.size = sizeof options, .keypair = &own, .server_key = &server};
    bsk_err err = bsk_keypair_read(given->key, &own);
    if (!err) err = bsk_key_read(given->server_key, &server);
    if (!err) err = bsk_net_start(rt, &options, out);
    explicit_bzero(&own, sizeof own);
    return err;
}

const char *bsk_default_urls(void) {
    const char *urls = getenv("BUSKER_URL");
    return urls && *urls ? urls : BSK_DEFAULT_URL;
}

bsk_err bsk_connect(const char *urls, const bsk_connect_options *options, int64_t timeout_ms,
                    bsk_bus **out) {
    *out = NULL;
    bsk_connect_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err) err = bsk_may_block(BSK_FOREVER);
    if (err) return err;
    bsk_runtime_options one_worker = {.size = sizeof one_worker,
                                      .workers = 1,
                                      .max_message_bytes = MAX_MESSAGE_BYTES,
                                      .logger = given.logger};
    bsk_runtime *rt = NULL;
    bsk_net *net = NULL;
    err = bsk_start(&one_worker, &rt);
    if (!err) err = start_network(rt, &given, &net);
    if (!err) err = bsk_bus_connect(net, urls ? urls : bsk_default_urls(), timeout_ms, out);
    if (*out) (*out)->owns_runtime = true;
    else bsk_standalone_end(rt, NULL);
    return err;
}

bsk_err bsk_embed(bsk_store *store, const bsk_bus_options *options, bsk_bus **out) {
    *out = NULL;
    bsk_bus_options given;
    bsk_runtime *rt = NULL;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err) err = bsk_may_block(BSK_FOREVER);
    if (!err && (given.store || given.serve || given.cluster))
        err = bsk_fail(BSK_EINVAL, "the options store, serve and cluster need bsk_bus_open");
    given.size = sizeof given;
    given.store = store;
    if (!err)
        err = bsk_start(BSK_OPTIONS(bsk_runtime_options, .max_message_bytes = MAX_MESSAGE_BYTES),
                        &rt);
    if (!err) err = bsk_bus_open(rt, &given, out);
    if (*out) (*out)->owns_runtime = true;
    else bsk_standalone_end(rt, store);
    return err;
}
