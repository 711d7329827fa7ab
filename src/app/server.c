#include "app/server.h"

#include "actor/internal.h"
#include "app/supervisor.h"
#include "bus/server/placement.h"
#include "bus/server/rights.h"
#include "rpc/proxy.h"

/* One hop to a node that hosts the application, and one from there to the partition's owner. Nodes
 * that disagree on the owner would otherwise pass a request back and forth. */
enum { MOST_HOPS = 2 };

typedef struct {
    bsk_entry entry;
    bsk_node node;
    bsk_pid resolver;
} neighbour;

typedef struct {
    const bsk_allocator *mem;
    bsk_cluster *cluster;
    bsk_table neighbours;
} app_server;

static void forget(app_server *self, neighbour *gone) {
    bsk_table_remove(&self->neighbours, self->mem, &gone->entry);
    bsk_free(self->mem, gone);
}

static void drop_app_server(void *state) {
    app_server *self = state;
    BSK_FOR_EACH (neighbour, each, &self->neighbours.entries, entry.order) forget(self, each);
}
static BSK_MESSAGE(app_server, .drop = drop_app_server);

typedef struct {
    bsk_request_mail *request; /* shared */
    bsk_caller caller;
    bsk_node node;
} forward_mail;
static BSK_MESSAGE(forward_mail, BSK_HOLDS_SHARED_VALUE);

typedef struct {
    bsk_cluster *cluster;
} cluster_mail;
static BSK_MESSAGE(cluster_mail);

/* Stopping a departed node's resolver ends the repeatable requests that were passed to that node.
 */
static bsk_err on_member_list(bsk_ctx *ctx, app_server *self,
                              const bsk_member_list_changed *changed) {
    (void)changed;
    BSK_FOR_EACH (neighbour, each, &self->neighbours.entries, entry.order) {
        if (self->cluster && bsk_cluster_service(self->cluster, BSK_BUS_ROLE, each->node).node)
            continue;
        bsk_stop(ctx, each->resolver);
        forget(self, each);
    }
    return BSK_OK;
}

/* A resolver knows whether its link is up, so that a command is not left in doubt by a dead node.
 */
static bsk_err resolver_for(bsk_ctx *ctx, app_server *self, bsk_node node, bsk_pid *out) {
    neighbour *known = BSK_TABLE_FIND(&self->neighbours, BSK_KEY(node), neighbour);
    if (known) return *out = known->resolver, BSK_OK;
    known = bsk_alloc(self->mem, sizeof *known);
    bsk_err err =
        known ? bsk_resolver_spawn(ctx->rt,
                                   &(bsk_resolver_options){BSK_APP_SERVER_NAME, .node = node}, out)
              : bsk_no_memory();
    if (err) {
        bsk_free(self->mem, known);
        return err;
    }
    *known = (neighbour){.node = node, .resolver = *out};
    bsk_table_add(&self->neighbours, self->mem, &known->entry, BSK_KEY(known->node));
    return BSK_OK;
}

static bsk_err ask_owner(bsk_ctx *ctx, bsk_rpc *rpc) {
    bsk_request_mail passed = *(bsk_request_mail *)BSK_CONTAINER(rpc, bsk_rpc_proxy, rpc)->request;
    passed.hops++;
    passed.timeout_ms = rpc->deadline_ms - bsk_now_ms(ctx);
    return bsk_request(ctx, rpc->owner, BSK_MSG(bsk_request_mail, &passed), passed.timeout_ms,
                       rpc->tag);
}

/* An owner that has left the cluster may be frozen with its link up. A request that can be repeated
 * does not wait for that link to end: it watches the resolver, which the app server then stops. */
static bsk_err on_proxy_started(bsk_ctx *ctx, bsk_rpc_proxy *proxy, const bsk_started *started) {
    (void)started;
    bsk_err err =
        bsk_request_is_repeatable(proxy->request) ? bsk_watch(ctx, proxy->rpc.to) : BSK_OK;
    if (!err) err = bsk_rpc_start(ctx, &proxy->rpc);
    return err ? bsk_rpc_proxy_refuse(ctx, proxy, err) : BSK_OK;
}

static bsk_err on_proxy_mail(bsk_ctx *ctx, bsk_rpc_proxy *proxy, const bsk_any *mail) {
    if (BSK_AS(bsk_down, *mail))
        return bsk_rpc_proxy_lose_owner(ctx, proxy, "it has left the cluster");
    return bsk_tag(ctx) ? bsk_rpc_proxy_receive(ctx, proxy, *mail, NULL) : BSK_OK;
}

BSK_ACTOR(bsk_app_proxy, bsk_rpc_proxy, (bsk_reply_mail, NULL), (bsk_found, NULL),
          (bsk_any, on_proxy_mail), (bsk_started, on_proxy_started),
          (bsk_stopping, bsk_rpc_proxy_on_stopping));

static bsk_err on_forward(bsk_ctx *ctx, app_server *self, const forward_mail *mail) {
    /* The first client knows whether the request can be repeated, so report every doubt to it. */
    bsk_rpc_proxy proxy = {mail->request,
                           {.resolves = true,
                            .at_most_once = true,
                            .refuses_by_reply = true,
                            .deadline_ms = bsk_later(bsk_now_ms(ctx), mail->request->timeout_ms, 1),
                            .ask = ask_owner},
                           mail->caller};
    bsk_err err = mail->request->hops >= MOST_HOPS
                      ? bsk_fail(BSK_ECLOSED, "the nodes disagree on its partition's owner")
                      : resolver_for(ctx, self, mail->node, &proxy.rpc.to);
    if (!err)
        err = bsk_spawn_service(ctx->rt, BSK_STATE(bsk_app_proxy, &proxy), BSK_PRIVATE_ACTOR,
                                &(bsk_pid){0});
    if (err) bsk_request_retry_later(ctx, mail->caller, bsk_detail());
    return BSK_OK;
}

static bool only_reads(const bsk_request_mail *request) {
    return request->kind == BSK_REQUEST(READ) || request->kind == BSK_REQUEST(HISTORY) ||
           request->kind == BSK_REQUEST(VIEW);
}

static bsk_err check_rights(const bsk_grant *grant, const bsk_request_mail *request) {
    bsk_bytes app = bsk_from_proto(request->app), subject = bsk_from_proto(request->subject);
    if (request->kind > BSK_REQUEST(VIEW)) return bsk_grant_check(grant, BSK_RIGHT_ADMIN);
    bsk_err (*check)(const bsk_grant *, bsk_right, bsk_bytes) =
        only_reads(request) ? bsk_grant_check_reader : bsk_grant_check_for;
    if (!bsk_bytes_equal(app, bsk_text(BSK_SPACES_APP))) return check(grant, BSK_RIGHT_APPS, app);
    size_t type_size = BSK_MIN(strlen(BSK_SPACE_TYPE "/"), subject.size);
    bsk_bytes space = {subject.size ? (const char *)subject.data + type_size : "",
                       subject.size - type_size};
    return check(grant, BSK_RIGHT_SPACES, space);
}

/* Most requests are retried until a host appears, but a listing must go on to the next application.
 */
static void tell_unhosted(bsk_ctx *ctx, const bsk_request_mail *request) {
    bsk_err err =
        bsk_fail(BSK_ENOTFOUND, "no node hosts '%.*s'", BSK_SHOW(bsk_from_proto(request->app)));
    if (request->kind == BSK_REQUEST(PROJECTORS)) bsk_request_end(ctx, bsk_defer(ctx), err, NULL);
    else bsk_request_retry_later(ctx, bsk_defer(ctx), bsk_detail());
}

static bsk_err on_request(bsk_ctx *ctx, app_server *self, const bsk_request_mail *request) {
    if (!(ctx->message->flags & BSK_MAIL_ASK)) return BSK_OK;
    bsk_bytes app = bsk_from_proto(request->app);
    bsk_pid supervisor;
    bsk_err err = bsk_schema_check_name("application's name", app);
    if (!err) err = check_rights(ctx->message->grant, request);
    if (err) {
        bsk_request_end(ctx, bsk_defer(ctx), err, NULL);
    } else if (bsk_lookup(ctx, bsk_app_supervisor_name_of(NULL, app).text, &supervisor) ||
               bsk_forward(ctx, supervisor)) {
        bsk_node host =
            self->cluster ? bsk_app_owner(self->cluster, app, bsk_from_proto(request->subject)) : 0;
        if (host && host != bsk_this_node(ctx))
            bsk_app_server_forward(ctx, bsk_self(ctx), host, request);
        else if (self->cluster && !bsk_cluster_in_touch(self->cluster))
            bsk_refuse(ctx, bsk_defer(ctx), bsk_fail(BSK_EELSEWHERE, BSK_OUT_OF_TOUCH));
        else tell_unhosted(ctx, request);
    }
    return BSK_OK;
}

static bsk_err on_cluster(bsk_ctx *ctx, app_server *self, const cluster_mail *mail) {
    self->cluster = mail->cluster;
    if (self->cluster) bsk_cluster_listen(ctx, self->cluster);
    return BSK_OK;
}

BSK_ACTOR(bsk_app_server, app_server, (bsk_request_mail, on_request), (forward_mail, on_forward),
          (cluster_mail, on_cluster), (bsk_member_list_changed, on_member_list));

bsk_err bsk_app_server_of(const bsk_bus *served, bsk_pid *out) {
    bsk_runtime *rt = served->rt;
    bsk_err err =
        bsk_spawn_service(rt, BSK_STATE(bsk_app_server, &(app_server){.mem = bsk_allocator_of(rt)}),
                          BSK_OPTIONS(bsk_spawn_options, .name = BSK_APP_SERVER_NAME,
                                      .reach = BSK_REACH_GUESTS, .mailbox = BSK_UNBOUNDED),
                          out);
    if (err == BSK_EEXISTS) err = bsk_lookup(rt, BSK_APP_SERVER_NAME, out);
    return err ? err : bsk_send(rt, *out, BSK_MSG(cluster_mail, &(cluster_mail){served->cluster}));
}

void bsk_app_server_forward(bsk_ctx *ctx, bsk_pid to, bsk_node node,
                            const bsk_request_mail *request) {
    bsk_caller caller = bsk_defer(ctx);
    void *copy;
    bsk_err err =
        bsk_shared_new(bsk_allocator_of(ctx->rt), BSK_MSG(bsk_request_mail, request), &copy);
    if (!err) err = bsk_send(ctx, to, BSK_MSG(forward_mail, &(forward_mail){copy, caller, node}));
    if (err) bsk_request_retry_later(ctx, caller, bsk_detail());
    bsk_release(copy);
}
