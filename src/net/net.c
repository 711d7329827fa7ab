#include "net/net.h"

#include "actor/internal.h"
#include "net/dialler.h"
#include "net/directory.h"
#include "net/node_resolver.h"
#include "net/resolver.h"
#include "net/transport.h"
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static void destroy(bsk_cleanup *cleanup) {
    bsk_net *net = BSK_CONTAINER(cleanup, bsk_net, cleanup);
    bsk_sockets_close(&net->sockets);
    bsk_settings_free(&net->settings);
    bsk_free(bsk_allocator_of(net->rt), net);
}

/* Nobody can dial "every interface", so the host's name stands in. */
static void choose_advertised_url(bsk_net *net) {
    char *advertise = net->settings.advertise, host[BSK_HOST_MAX + 1] = "";
    const char *url = net->sockets.url;
    if (*advertise) return;
    if (net->sockets.wildcard && gethostname(host, sizeof host - 1) == 0)
        snprintf(advertise, BSK_URL_MAX, "tcp://%s%.6s", host, strrchr(url, ':'));
    else memcpy(advertise, url, BSK_URL_MAX);
}

static bsk_err start_directory(bsk_net *net) {
    const bsk_net_settings *settings = &net->settings;
    if (!settings->serve_directory && !*settings->directory) return BSK_OK;
    bsk_err err = settings->serve_directory ? bsk_directory_spawn(net->rt, NULL) : BSK_OK;
    const char *url = settings->serve_directory ? NULL : settings->directory;
    if (!err)
        err = bsk_resolver_spawn(
            net->rt,
            &(bsk_resolver_options){BSK_DIRECTORY_NAME, net, url, .node = bsk_this_node(net->rt)},
            &net->directory_resolver);
    return err ? err : bsk_directory_client_spawn(net, net->directory_resolver);
}

bsk_err bsk_net_start(bsk_runtime *rt, const bsk_net_options *options, bsk_net **out) {
    *out = NULL;
    bsk_err err = bsk_may_block(BSK_FOREVER);
    if (err) return err;
    if (bsk_is_simulated(rt))
        return bsk_fail(BSK_EINVAL, "sockets keep real time: join simulated runtimes with a hub");
    bsk_net *net = bsk_zalloc(bsk_allocator_of(rt), sizeof *net);
    if (!net) return bsk_no_memory();
    net->rt = rt;
    net->cleanup.run = destroy;
    bsk_actor *node_resolver = NULL;
    err = bsk_settings_read(&net->settings, bsk_allocator_of(rt), options);
    if (!err) err = bsk_sockets_open(&net->sockets, &net->settings);
    if (!err) err = bsk_node_resolver_hold(net, &node_resolver);
    if (err) {
        destroy(&net->cleanup);
        return err;
    }
    bsk_at_shutdown(rt, &net->cleanup); /* actors refer to it from here on */
    choose_advertised_url(net);
    net->node_resolver = bsk_pid_of(node_resolver);
    err = bsk_transport_spawn(rt, &net->sockets, net->node_resolver, &net->transport);
    if (!err) err = start_directory(net);
    if (err) {
        bsk_stop(rt, net->transport);
        bsk_stop(rt, net->node_resolver);
    }
    bsk_start_held(node_resolver);
    if (!err) *out = net;
    return err;
}

bsk_err bsk_net_set_rights(bsk_net *net, const bsk_rights *rights) {
    const bsk_net_settings *settings = &net->settings;
    if (!settings->encrypted) return bsk_fail(BSK_EINVAL, "rights need a keypair");
    bsk_err err =
        bsk_keyring_replace(settings->keyring, rights, settings->trusted, settings->trusted_count);
    bsk_msg changed = BSK_MSG(bsk_rights_changed, &(bsk_rights_changed){0});
    return err ? err : bsk_send(net->rt, net->transport, changed);
}

const char *bsk_net_url(const bsk_net *net) {
    return *net->sockets.url ? net->sockets.url : NULL;
}

bsk_err bsk_keep_asking(bsk_runtime *rt, bsk_pid actor, bsk_msg msg, int64_t timeout_ms,
                        bsk_out reply) {
    int64_t deadline_ms = bsk_later(bsk_now_ms(rt), timeout_ms, 1);
    bsk_error last = {.code = BSK_ETIMEOUT};
    for (uint32_t failures = 1;; failures++) {
        bsk_err err = bsk_ask(rt, actor, msg, deadline_ms - bsk_now_ms(rt), reply);
        if (err && bsk_is_shutting_down(rt))
            return bsk_fail(BSK_ECLOSED, "the runtime is shutting down");
        if (err == BSK_ETIMEOUT) break;
        if (err != BSK_EUNREACHABLE && err != BSK_ENOTFOUND && err != BSK_ECLOSED) return err;
        last.code = err == BSK_ECLOSED ? BSK_EUNREACHABLE : err;
        bsk_copy_line(last.text, sizeof last.text, bsk_text(bsk_detail()));
        int64_t left_ms = deadline_ms - bsk_now_ms(rt);
        if (left_ms <= 0) break;
        bsk_sleep(rt, BSK_MIN(bsk_redial_pause_ms(failures), left_ms));
    }
    if (last.code != BSK_ETIMEOUT) return bsk_fail(last.code, "%s", last.text);
    return bsk_fail(BSK_ETIMEOUT, "no answer within %" PRId64 " ms", timeout_ms);
}

bsk_err bsk_net_connect(bsk_net *net, const char *url, int64_t timeout_ms, bsk_node *out) {
    bsk_destination destination;
    bsk_linked linked = {0};
    bsk_err err = bsk_destination_of(&net->settings, bsk_text(url), NULL, &destination);
    if (!err)
        err = bsk_keep_asking(net->rt, net->node_resolver, BSK_MSG(bsk_destination, &destination),
                              timeout_ms, BSK_OUT(bsk_linked, &linked));
    if (out) *out = linked.node;
    return err == BSK_ETIMEOUT ? bsk_fail(BSK_EUNREACHABLE, "%s: %s", url, bsk_detail()) : err;
}

bsk_err bsk_net_find(bsk_net *net, const char *name, int64_t timeout_ms, bsk_node *out) {
    bsk_locate_name wanted = {0};
    bsk_linked linked = {0};
    bsk_err err = bsk_check_name("node's name", bsk_text(name));
    if (!err) {
        bsk_put(wanted.name, bsk_text(name));
        err = bsk_keep_asking(net->rt, net->node_resolver, BSK_MSG(bsk_locate_name, &wanted),
                              timeout_ms, BSK_OUT(bsk_linked, &linked));
    }
    if (out) *out = linked.node;
    if (err != BSK_ETIMEOUT) return err;
    return bsk_fail(BSK_ENOTFOUND, "no node named '%s' was found: %s", name, bsk_detail());
}
