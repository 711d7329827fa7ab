#include "net/net.h"

#include "actor/internal.h"
#include "net/dialler.h"
#include "net/directory.h"
#include "net/resolver.h"
#include "net/transport.h"
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static void destroy(bsk_cleanup *cleanup) {
    bsk_net *net = BSK_CONTAINER(cleanup, bsk_net, cleanup);
    for (size_t i = 0; i < BSK_BACKENDS; i++)
        if (net->backends[i]) net->backends[i]->ops->destroy(net->backends[i]);
    bsk_sockets_close(&net->sockets);
    bsk_listeners_close(&net->listeners);
    bsk_settings_free(&net->settings);
    bsk_free(bsk_allocator_of(net->rt), net);
}

/* The first address that other hosts can use. Failing that, the first that all on this host can. */
static const bsk_binding *most_reachable(const bsk_listeners *listeners) {
    const bsk_binding *best = &listeners->each[0];
    for (size_t i = 0; i < listeners->count; i++) {
        const bsk_binding *each = &listeners->each[i];
        if (!each->loopback) return each;
        if (best->ipc && !each->ipc) best = each;
    }
    return best;
}

/* Nobody can dial "every interface", so the host's name stands in. */
static void choose_advertised_url(bsk_net *net) {
    char *advertise = net->settings.advertise, host[BSK_HOST_MAX + 1] = "";
    if (*advertise || !net->listeners.count) return;
    const bsk_binding *binding = most_reachable(&net->listeners);
    const char *url = binding->url;
    if (binding->wildcard && gethostname(host, sizeof host - 1) == 0)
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

static bsk_err open_backends(bsk_net *net) {
    net->sockets.settings = &net->settings;
    net->backends[BSK_BACKEND_UNIX] = bsk_unix_backend_new(&net->settings, &net->listeners);
    net->backends[BSK_BACKEND_ZMQ] = bsk_zmq_backend_new(&net->sockets);
    if (!net->backends[BSK_BACKEND_UNIX] || !net->backends[BSK_BACKEND_ZMQ]) return bsk_no_memory();
    return bsk_listeners_open(&net->listeners, &net->sockets);
}

bsk_err bsk_net_start(bsk_runtime *rt, const bsk_net_options *options, bsk_net **out) {
    *out = NULL;
    bsk_err err = bsk_may_call(rt, BSK_FOREVER);
    if (err) return err;
    if (bsk_is_simulated(rt))
        return bsk_fail(BSK_EINVAL, "sockets keep real time: join simulated runtimes with a hub");
    bsk_net *net = bsk_zalloc(bsk_allocator_of(rt), sizeof *net);
    if (!net) return bsk_no_memory();
    net->rt = rt;
    net->cleanup.run = destroy;
    bsk_actor *dialler = NULL;
    err = bsk_settings_read(&net->settings, bsk_allocator_of(rt), options);
    if (!err) err = open_backends(net);
    if (!err) err = bsk_dialler_spawn_held(net, &dialler);
    if (err) {
        destroy(&net->cleanup);
        return err;
    }
    bsk_at_shutdown(rt, &net->cleanup); /* actors refer to it from here on */
    choose_advertised_url(net);
    net->dialler = bsk_pid_of(dialler);
    err = bsk_transport_spawn(net, &net->transport);
    if (!err) err = start_directory(net);
    if (err) {
        bsk_stop(rt, net->transport);
        bsk_stop(rt, net->dialler);
    }
    bsk_start_held(dialler);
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
    return bsk_net_url_at(net, 0);
}

const char *bsk_net_url_at(const bsk_net *net, size_t index) {
    return index < net->listeners.count ? net->listeners.each[index].url : NULL;
}

static bsk_err await_link(bsk_net *net, bsk_link_wanted *wanted, int64_t timeout_ms,
                          bsk_node *out) {
    bsk_runtime *rt = net->rt;
    bsk_linked linked = {0};
    wanted->deadline_ms = bsk_later(bsk_now_ms(rt), timeout_ms, 1);
    bsk_err err = bsk_ask(rt, net->dialler, BSK_MSG(bsk_link_wanted, wanted), timeout_ms,
                          BSK_OUT(bsk_linked, &linked));
    if (out) *out = linked.node;
    if (err && bsk_is_shutting_down(rt))
        return bsk_fail(BSK_ECLOSED, "the runtime is shutting down");
    if (err == BSK_ETIMEOUT) return bsk_fail(err, "no answer within %" PRId64 " ms", timeout_ms);
    /* The dialler's last try ends a little early, but the public calls give up at the timeout. */
    int64_t left_ms = wanted->deadline_ms - bsk_now_ms(rt);
    if (err && left_ms > 0 && left_ms <= BSK_LAST_TRY_MS) bsk_sleep(rt, left_ms);
    return err == BSK_ECLOSED ? bsk_fail(BSK_EUNREACHABLE, "%s", bsk_detail()) : err;
}

bsk_err bsk_net_connect(bsk_net *net, const char *url, int64_t timeout_ms, bsk_node *out) {
    bsk_link_wanted wanted = {0};
    if (out) *out = 0;
    bsk_err err = bsk_destination_of(&net->settings, bsk_text(url), NULL, &wanted.destination);
    if (!err) err = await_link(net, &wanted, timeout_ms, out);
    return err == BSK_ETIMEOUT ? bsk_fail(BSK_EUNREACHABLE, "%s: %s", url, bsk_detail()) : err;
}

bsk_err bsk_net_find(bsk_net *net, const char *name, int64_t timeout_ms, bsk_node *out) {
    bsk_link_wanted wanted = {0};
    if (out) *out = 0;
    bsk_err err = bsk_check_name("node's name", bsk_text(name));
    if (!err) err = bsk_may_call(net->rt, timeout_ms);
    if (err) return err;
    bsk_put(wanted.name, bsk_text(name));
    err = await_link(net, &wanted, timeout_ms, out);
    if (!err || err == BSK_ECLOSED || err == BSK_ENOMEM) return err;
    return bsk_fail(err == BSK_EDENIED ? err : BSK_ENOTFOUND, "no node named '%s' was found: %s",
                    name, bsk_detail());
}
