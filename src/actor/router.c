#include "actor/ask.h"
#include "actor/cycle.h"
#include "actor/post.h"
#include "actor/slots.h"
#include "actor/spawn.h"

BSK_MESSAGE(bsk_drain);
BSK_MESSAGE(bsk_final_drain);
BSK_MESSAGE(bsk_unwanted);

enum { IDLE_BYTES = 64 << 20 }; /* what a router's idle children may hold between them */
enum { SPARE_CHILDREN = 8 };

/* A child that has handled `routed` messages wants to stop. */
typedef struct {
    uint32_t routed;
    size_t idle_bytes; /* if not 0, it holds this much, and stops only to make room */
} retirement;
static BSK_MESSAGE(retirement);

typedef struct {
    bool final;
} drain_request;
static BSK_MESSAGE(drain_request);

/* The child that serves one key, kept until its Down arrives. */
typedef struct {
    bsk_entry entry, by_pid;
    bsk_item wanted, idle;
    size_t idle_bytes;
    bool evicted;
    bool spare; /* it is beyond the limit, so it gets only mail that may use a spare */
    bsk_pid pid;
    uint32_t routed;
    uint32_t waiting_count;
    bsk_envelope *waiting, *last_waiting; /* mail for its successor, while it is ending */
    uint8_t key[];
} route;

typedef struct {
    const bsk_allocator *mem;
    bsk_state child; /* its value is shared */
    bsk_router_options routing;
    bsk_spare_test *may_use_spare;
    bsk_spawn_options child_options;
    bsk_supervision child_supervision;
    bsk_table by_key, by_pid;
    bsk_list wanted; /* least recently used first */
    uint32_t wanted_count;
    bsk_list idle; /* longest idle first */
    size_t idle_bytes;
    uint32_t evicted_count; /* of children that are ending, and no longer count as children */
    bool draining, final;
} router_state;

static route *route_of(const router_state *router, bsk_pid pid) {
    return BSK_OWNER((bsk_item *)bsk_table_find(&router->by_pid, BSK_KEY(pid)), route,
                     by_pid.order);
}

static void unwant(router_state *router, route *child) {
    if (!bsk_list_has(&router->wanted, &child->wanted)) return;
    bsk_list_remove(&router->wanted, &child->wanted);
    router->wanted_count--;
}

static void note_use(bsk_ctx *ctx, router_state *router, route *used) {
    if (!router->routing.keep_children) return;
    unwant(router, used);
    bsk_list_append(&router->wanted, &used->wanted);
    route *oldest = BSK_OWNER(router->wanted.first, route, wanted);
    /* At the limit, one must go even if that is the one in use. */
    bool crowded = ++router->wanted_count > router->routing.keep_children ||
                   router->wanted_count == router->routing.max_children;
    if (crowded &&
        !bsk_send_exempt(ctx, ctx->self, oldest->pid, BSK_MSG(bsk_unwanted, &(bsk_unwanted){0})))
        unwant(router, oldest);
}

static void end_idleness(router_state *router, route *child) {
    if (!child->idle_bytes) return;
    bsk_list_remove(&router->idle, &child->idle);
    router->idle_bytes -= child->idle_bytes;
    child->idle_bytes = 0;
}

/* Returns whether there was an idle child. */
static bool evict_longest_idle(bsk_ctx *ctx, router_state *router) {
    route *oldest = BSK_OWNER(router->idle.first, route, idle);
    if (!oldest) return false;
    end_idleness(router, oldest);
    bsk_finish(ctx, oldest->pid);
    oldest->evicted = true;
    router->evicted_count++;
    return true;
}

static void remove_route(router_state *router, route *gone) {
    end_idleness(router, gone);
    router->evicted_count -= gone->evicted;
    unwant(router, gone);
    bsk_table_remove(&router->by_key, router->mem, &gone->entry);
    bsk_table_remove(&router->by_pid, router->mem, &gone->by_pid);
}

static bsk_err clone_router(void *copy) {
    const router_state *router = copy;
    if (router->child.value) bsk_shared_ref(router->child.value);
    return BSK_OK;
}

static void drop_router(void *state) {
    router_state *router = state;
    BSK_FOR_EACH (route, each, &router->by_key.entries, entry.order) {
        remove_route(router, each);
        bsk_free(router->mem, each);
    }
    bsk_release((void *)router->child.value);
}
static BSK_MESSAGE(router_state, .clone = clone_router, .drop = drop_router);

static bsk_err spawn_child(bsk_ctx *ctx, router_state *router, bsk_bytes key, bsk_pid *out) {
    const bsk_router_options *routing = &router->routing;
    if (routing->spawn_child) return routing->spawn_child(ctx, routing->user, key, out);
    bsk_spawn_options options = router->child_options;
    options.size = sizeof options;
    if (options.supervision) options.supervision = &router->child_supervision;
    return bsk_spawn(ctx, router->child, BSK_NO_MSG, &options, out);
}

/* Evicts idle children until there are fewer than the limit plus `extra`; false if it cannot. */
static bool make_room(bsk_ctx *ctx, router_state *router, uint32_t extra) {
    uint64_t limit = (uint64_t)BSK_OR(router->routing.max_children, BSK_UNBOUNDED) + extra;
    while (router->by_key.count - router->evicted_count >= limit)
        if (!evict_longest_idle(ctx, router)) return false;
    return true;
}

static bsk_err no_room(const router_state *router, bsk_bytes key) {
    return bsk_fail(BSK_EFULL, "no room for '%.*s': the limit of %u at once is reached",
                    BSK_SHOW(key), router->routing.max_children);
}

static bsk_err add_route(bsk_ctx *ctx, router_state *router, bsk_bytes key, route **out) {
    bool spare = !make_room(ctx, router, 0);
    if (spare && !(router->may_use_spare && router->may_use_spare(ctx) &&
                   make_room(ctx, router, SPARE_CHILDREN)))
        return no_room(router, key);
    route *added = bsk_zalloc(router->mem, sizeof *added + key.size);
    if (!added) return bsk_no_memory();
    bsk_err err = spawn_child(ctx, router, key, &added->pid);
    if (!err) err = bsk_watch(ctx, added->pid);
    if (err) {
        bsk_stop(ctx, added->pid);
        bsk_free(router->mem, added);
        return err;
    }
    added->spare = spare;
    bsk_put(added->key, key);
    bsk_table_add(&router->by_key, router->mem, &added->entry, (bsk_bytes){added->key, key.size});
    bsk_table_add(&router->by_pid, router->mem, &added->by_pid, BSK_KEY(added->pid));
    *out = added;
    return BSK_OK;
}

/* Also true if the child has ended and its Down is still queued behind the message in hand. */
static bool is_ending(bsk_ctx *ctx, bsk_pid pid) {
    bsk_actor *child = pid.node == ctx->rt->node ? bsk_find_actor(ctx->rt, pid.id) : NULL;
    return !child || (BSK_PEEK(&child->mailbox.top) & BSK_CLOSED);
}

/* Holds the message for the key's next child, up to the size of that child's mailbox. */
static bsk_err keep_waiting(bsk_ctx *ctx, const router_state *router, route *ending) {
    if (ending->waiting_count >= BSK_OR(router->child_options.mailbox, ctx->rt->options.mailbox))
        return bsk_fail(BSK_EFULL, "no room to wait for %s to end",
                        bsk_pid_print(ending->pid).text);
    bsk_envelope *envelope;
    bsk_err err = bsk_envelope_new(ctx, ctx->message, &envelope);
    if (err) return err;
    envelope->next = NULL;
    *(ending->waiting ? &ending->last_waiting->next : &ending->waiting) = envelope;
    ending->last_waiting = envelope;
    ending->waiting_count++;
    return BSK_OK;
}

static bsk_err pass_on(bsk_ctx *ctx, router_state *router, bsk_bytes key) {
    route *found = BSK_TABLE_FIND(&router->by_key, key, route);
    if (found && found->spare && !router->may_use_spare(ctx)) {
        if (!make_room(ctx, router, 1)) return no_room(router, key);
        found->spare = false;
    }
    if (found && is_ending(ctx, found->pid)) return keep_waiting(ctx, router, found);
    bsk_err err = found ? BSK_OK : add_route(ctx, router, key, &found);
    if (!err) err = bsk_forward_with(ctx, found->pid, BSK_MAIL_ROUTED);
    if (err) return err;
    found->routed++;
    end_idleness(router, found);
    note_use(ctx, router, found);
    return BSK_OK;
}

static bsk_err route_message(bsk_ctx *ctx, router_state *router, bsk_msg msg) {
    if (router->draining) return bsk_fail(BSK_ECLOSED, "it is shutting down");
    bsk_bytes key = {0};
    bsk_err err = router->routing.key_of(ctx, router->routing.user, msg, &key);
    return err ? err : pass_on(ctx, router, key);
}

static void refuse_if(bsk_ctx *ctx, bsk_err err) {
    if (!err) return;
    if (ctx->message->msg.type != BSK_TYPE(bsk_error))
        bsk_send_error(ctx, ctx->self, ctx->message, err, bsk_detail_of(err));
    bsk_dead_letter_add(ctx, ctx->self, ctx->message, err);
}

static bsk_err on_mail(bsk_ctx *ctx, router_state *router, const bsk_any *msg) {
    bool is_error = msg->type == BSK_TYPE(bsk_error);
    refuse_if(ctx, is_error ? BSK_EBADMSG : route_message(ctx, router, *msg));
    return BSK_OK;
}

static void pass_on_waiting(bsk_ctx *ctx, router_state *router, route *gone) {
    for (bsk_envelope *envelope; (envelope = gone->waiting); bsk_envelope_free(ctx, envelope)) {
        gone->waiting = envelope->next;
        bsk_message message = bsk_envelope_open(envelope);
        bsk_ctx holding = *ctx;
        holding.message = &message;
        refuse_if(&holding, pass_on(&holding, router, gone->entry.key));
    }
}

static void drain_child(bsk_ctx *ctx, const router_state *router, const route *child) {
    bool told = bsk_handler_for(router->child.type, BSK_TYPE(bsk_drain));
    bsk_msg drain = {router->final ? BSK_TYPE(bsk_final_drain) : BSK_TYPE(bsk_drain),
                     &(bsk_drain){0}};
    if (is_ending(ctx, child->pid)) return;
    if (!told || bsk_send_exempt(ctx, ctx->self, child->pid, drain)) bsk_finish(ctx, child->pid);
}

static bsk_err stop_if_drained(bsk_ctx *ctx, const router_state *router) {
    return router->draining && router->by_pid.count == 0 ? bsk_stop(ctx, ctx->self) : BSK_OK;
}

static bsk_err on_down(bsk_ctx *ctx, router_state *router, const bsk_down *down) {
    route *gone = route_of(router, down->pid);
    if (!gone) return BSK_OK;
    remove_route(router, gone);
    pass_on_waiting(ctx, router, gone);
    const route *successor = BSK_TABLE_FIND(&router->by_key, gone->entry.key, route);
    if (successor && router->draining) drain_child(ctx, router, successor);
    bsk_free(router->mem, gone);
    return stop_if_drained(ctx, router);
}

static bsk_err on_retirement(bsk_ctx *ctx, router_state *router, const retirement *request) {
    route *child = route_of(router, bsk_sender(ctx));
    if (!child || child->routed != request->routed || child->evicted) return BSK_OK;
    if (!request->idle_bytes) return bsk_finish(ctx, child->pid);
    if (child->idle_bytes) return BSK_OK;
    bsk_list_append(&router->idle, &child->idle);
    router->idle_bytes += child->idle_bytes = request->idle_bytes;
    while (router->idle_bytes > IDLE_BYTES) evict_longest_idle(ctx, router);
    return BSK_OK;
}

static bsk_err on_drain(bsk_ctx *ctx, router_state *router, const drain_request *request) {
    if (router->draining && !request->final) return BSK_OK;
    router->draining = true;
    router->final = request->final;
    BSK_FOR_EACH (route, child, &router->by_key.entries, entry.order)
        drain_child(ctx, router, child);
    return stop_if_drained(ctx, router);
}

static bsk_err on_stopping(bsk_ctx *ctx, router_state *router, const bsk_stopping *stopping) {
    (void)stopping;
    BSK_FOR_EACH (route, each, &router->by_key.entries, entry.order)
        for (bsk_envelope *envelope; (envelope = each->waiting); bsk_envelope_free(ctx, envelope)) {
            each->waiting = envelope->next;
            bsk_message message = bsk_envelope_open(envelope);
            bsk_undelivered(ctx, ctx->self, &message, BSK_ECLOSED, "it stopped");
        }
    return BSK_OK;
}

BSK_ACTOR(bsk_router, router_state, (bsk_any, on_mail), (bsk_down, on_down),
          (retirement, on_retirement), (drain_request, on_drain), (bsk_stopping, on_stopping));

static bsk_err read_routing(router_state *router, const bsk_router_options *routing) {
    bsk_err err = BSK_READ_OPTIONS(&router->routing, routing);
    if (!err) err = BSK_READ_OPTIONS(&router->child_options, router->routing.child_options);
    if (!err) err = BSK_READ_OPTIONS(&router->child_supervision, router->child_options.supervision);
    if (err) return err;
    if (!router->routing.key_of) return bsk_fail(BSK_EINVAL, "a router needs a key_of function");
    if (router->child_options.name)
        return bsk_fail(BSK_EINVAL, "a router's children cannot all have one name");
    return BSK_OK;
}

static bsk_err spawn_router(bsk_ctx *ctx, bsk_actor *parent, bsk_state child,
                            const bsk_router_options *routing, bsk_spare_test *may_use_spare,
                            const bsk_spawn_options *own_options, bsk_pid *out) {
    if (out) *out = BSK_NO_PID;
    if (!child.type) return bsk_fail(BSK_EINVAL, "a router needs an actor type for its children");
    router_state router = {
        .mem = &ctx->rt->mem, .child.type = child.type, .may_use_spare = may_use_spare};
    void *first_state = NULL;
    bsk_err err = read_routing(&router, routing);
    if (!err && child.value)
        err = bsk_shared_new(router.mem, (bsk_msg){child.type->state, child.value}, &first_state);
    if (err) return err;
    router.child.value = first_state;
    bsk_spawn_args args = {.parent = parent,
                           .state = BSK_STATE(bsk_router, &router),
                           .options = own_options,
                           .stands_for = child.type};
    err = bsk_spawn_with(ctx, &args, out);
    bsk_release(first_state);
    return err;
}

bsk_err(bsk_spawn_router)(bsk_ctx *from, bsk_state child, const bsk_router_options *routing,
                          const bsk_spawn_options *own_options, bsk_pid *out) {
    return spawn_router(from, BSK_OR(from->actor, from->rt->root), child, routing, NULL,
                        own_options, out);
}

bsk_err bsk_spawn_service_router(bsk_runtime *rt, bsk_state child,
                                 const bsk_router_options *routing, bsk_spare_test *may_use_spare,
                                 const bsk_spawn_options *own_options, bsk_pid *out) {
    return spawn_router(&rt->outside, rt->system, child, routing, may_use_spare, own_options, out);
}

bsk_err bsk_retire_when_needed(bsk_ctx *ctx, size_t bytes) {
    if (!ctx->actor || !ctx->actor->parent ||
        ctx->actor->parent->type != BSK_ACTOR_TYPE(bsk_router))
        return bsk_fail(BSK_EINVAL, "only a router's child can retire");
    retirement request = {ctx->actor->mailbox.routed, bytes};
    return bsk_send_exempt(ctx, ctx->self, bsk_parent(ctx), BSK_MSG(retirement, &request));
}

bsk_err bsk_retire(bsk_ctx *ctx) {
    return bsk_retire_when_needed(ctx, 0);
}

bsk_err(bsk_drain_router)(bsk_ctx *from, bsk_pid router) {
    return bsk_send_exempt(from, from->self, router, BSK_MSG(drain_request, &(drain_request){0}));
}

bsk_err bsk_drain_router_finally(bsk_runtime *rt, bsk_pid router) {
    if (!bsk_find_actor(rt, router.id)) return BSK_OK;
    return bsk_send_exempt(&rt->outside, rt->outside.self, router,
                           BSK_MSG(drain_request, &(drain_request){.final = true}));
}
