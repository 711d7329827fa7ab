#include "app/app.h"

#include "actor/internal.h"
#include "app/server.h"
#include "app/supervisor.h"
#include "cluster/cluster.h"
#include "net/resolver.h"

enum { DRAIN_MS = 5000 };

static bsk_err new_app(bsk_bus *bus, const char *name, bsk_app **out) {
    bsk_err err = bsk_schema_check_name("application's name", bsk_text(name));
    if (err) return err;
    bsk_app *app = *out = bsk_zalloc(bsk_allocator_of(bus->rt), sizeof *app);
    if (!app) return bsk_no_memory();
    app->rt = bus->rt;
    bsk_put(app->name, bsk_text(name));
    return BSK_OK;
}

static bsk_err finish_opening(bsk_err err, bsk_app *app, bsk_app **out) {
    if (!err) return *out = app, BSK_OK;
    bsk_error failure = bsk_error_of(err);
    bsk_app_close(app);
    return bsk_fail(err, "%s", failure.text);
}

bsk_err bsk_app_open(bsk_bus *bus, const bsk_schema *schema, bsk_app **out) {
    *out = NULL;
    if (!bus->store)
        return bsk_fail(BSK_EINVAL, "an application needs a bus from bsk_bus_open, with a store");
    bsk_hosted_app *host = NULL;
    bsk_app *app = NULL;
    bsk_pid app_server = BSK_NO_PID;
    bsk_err err = bsk_may_call(bus->rt, BSK_FOREVER);
    if (!err) err = bsk_hosted_app_new(bus, schema, &host);
    if (!err) err = new_app(bus, host->schema.name, &app);
    if (!err) err = bsk_store_use_begin(bus->rt, bus->store, &app->store_use);
    if (!err && bus->served) err = bsk_app_server_of(bus, &app_server);
    if (!err) err = bsk_app_supervisor_spawn(host, app_server, &app->supervisor);
    if (!err && (app->cluster = bus->cluster))
        err = bsk_cluster_offer(app->cluster, bsk_app_role_of(bsk_text(app->name)).text,
                                app->supervisor);
    bsk_release(host);
    return finish_opening(err, app, out);
}

bsk_err bsk_app_connect(bsk_bus *bus, const char *name, bsk_app **out) {
    *out = NULL;
    bsk_app *app = NULL;
    bsk_app_supervisor_name supervisor = bsk_app_supervisor_name_of(bus, bsk_text(name));
    bsk_resolver_options where = {.name = bus->local && !bus->served ? supervisor.text
                                                                     : BSK_APP_SERVER_NAME};
    if (bus->local) where.node = bsk_this_node(bus->rt);
    else where.beside = bus->pid;
    bsk_err err = new_app(bus, name, &app);
    if (!err && bus->served) err = bsk_app_server_of(bus, &(bsk_pid){0});
    if (!err) err = bsk_resolver_spawn(bus->rt, &where, &app->resolver);
    return finish_opening(err, app, out);
}

/* Commands in progress get their answers first, unless the store takes over DRAIN_MS. */
static void close_supervisor(bsk_app *app) {
    if (app->cluster) bsk_cluster_withdraw(app->cluster, app->supervisor);
    if (!bsk_send(app->rt, app->supervisor, BSK_MSG(bsk_drain, &(bsk_drain){0})))
        bsk_join(app->rt, app->supervisor, DRAIN_MS, NULL);
    bsk_stop_and_join(app->rt, app->supervisor);
}

void bsk_app_close(bsk_app *app) {
    if (!app || bsk_is_inherited(app->rt)) return;
    if (app->supervisor.node) close_supervisor(app);
    bsk_store_use_end(app->store_use);
    if (app->resolver.node) bsk_stop(app->rt, app->resolver);
    bsk_free(bsk_allocator_of(app->rt), app);
}
