#include "forwarding.h"

#include "base/text.h"

#include <busker/busker.h>
#include <stdlib.h>

#define RECEIVER_NAME "busker.api"

/* The holder gives up after OPEN_MS, and this leaves time to hear that. */
enum { ANSWER_MS = OPEN_MS + 1000 };

typedef Busker__V1__LeaseSettled lease_settled;
static BSK_PROTO_MESSAGE(lease_order, busker__v1__settle_lease);
static BSK_PROTO_MESSAGE(lease_settled, busker__v1__lease_settled);

/* An order on its way between an actor and the API's thread, on either node. */
struct lease_forwarding {
    api_task task;
    api_server *server;
    lease_order *order;
    /* On the node that forwards it: */
    bsk_node holder;
    lease_settler *asker; /* only for the API's thread; NULL if that has left */
    bool sent;
    bsk_error result;
    /* On the node that holds the lease: */
    lease_settler settler;
    bsk_caller caller;
};

static lease_forwarding *new_forwarding(api_server *server, const lease_order *order,
                                        void (*run)(api_task *task)) {
    size_t size = order->token.len + order->caller.len + order->data.len;
    lease_forwarding *self = malloc(sizeof *self + sizeof *order + size);
    if (!self) return NULL;
    *self = (lease_forwarding){{.run = run}, server, .order = (lease_order *)(self + 1)};
    lease_order *copy = self->order;
    *copy = (lease_order)BUSKER__V1__SETTLE_LEASE__INIT;
    copy->kind = order->kind;
    copy->ms = order->ms;
    const ProtobufCBinaryData from[] = {order->token, order->caller, order->data};
    ProtobufCBinaryData *to[] = {&copy->token, &copy->caller, &copy->data};
    uint8_t *next = (uint8_t *)(copy + 1);
    for (size_t i = 0; i < BSK_COUNT_OF(from); i++) {
        *to[i] = (ProtobufCBinaryData){from[i].len, next};
        next = bsk_put(next, (bsk_bytes){from[i].data, from[i].len});
    }
    return self;
}

/* The node that forwards. */

typedef struct {
    lease_forwarding *job; /* NULL once it has been posted */
} forwarder_state;
static BSK_MESSAGE(forwarder_state);

static bsk_err finish(bsk_ctx *ctx, forwarder_state *self, bsk_err code, bsk_bytes text) {
    if (!self->job) return BSK_OK;
    self->job->result.code = code;
    bsk_copy_line(self->job->result.text, sizeof self->job->result.text, text);
    api_post(self->job->server, &self->job->task);
    self->job = NULL;
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err finish_unanswered(bsk_ctx *ctx, forwarder_state *self, const char *cause) {
    bsk_err code = self->job && self->job->sent ? BSK_EUNKNOWN : BSK_EUNREACHABLE;
    bsk_fail(code, "the node that holds the lease does not answer: %s", cause);
    return finish(ctx, self, code, bsk_text(bsk_detail()));
}

static bsk_err on_started(bsk_ctx *ctx, forwarder_state *self, const bsk_started *started) {
    (void)started;
    bsk_err err = bsk_request_find(ctx, self->job->holder, RECEIVER_NAME, OPEN_MS, 1);
    return err ? finish_unanswered(ctx, self, bsk_detail()) : BSK_OK;
}

static bsk_err on_found(bsk_ctx *ctx, forwarder_state *self, const bsk_found *found) {
    bsk_err err =
        bsk_request(ctx, found->pid, BSK_MSG(lease_order, self->job->order), ANSWER_MS, 1);
    self->job->sent = !err;
    return err ? finish_unanswered(ctx, self, bsk_detail()) : BSK_OK;
}

static bsk_err on_settled(bsk_ctx *ctx, forwarder_state *self, const lease_settled *settled) {
    return finish(ctx, self, (bsk_err)settled->code,
                  (bsk_bytes){settled->text.data, settled->text.len});
}

/* A member that has no such actor has closed its API, and has given its jobs back. */
static bsk_err on_error(bsk_ctx *ctx, forwarder_state *self, const bsk_error *error) {
    if (error->code == BSK_ENOTFOUND) return finish(ctx, self, error->code, bsk_text(LEASE_GONE));
    return finish_unanswered(ctx, self, error->text);
}

static bsk_err on_stopping(bsk_ctx *ctx, forwarder_state *self, const bsk_stopping *stopping) {
    return finish_unanswered(ctx, self, bsk_end_name(stopping->reason));
}

BSK_ACTOR(api_lease_forwarder, forwarder_state, (bsk_started, on_started), (bsk_found, on_found),
          (lease_settled, on_settled), (bsk_error, on_error), (bsk_stopping, on_stopping));

static void tell_asker(api_task *task) {
    lease_forwarding *self = BSK_CONTAINER(task, lease_forwarding, task);
    self->server->awaited_tasks--;
    bsk_fail(self->result.code, "%s", self->result.text);
    if (self->asker) self->asker->done(self->asker, self->result.code);
    free(self);
}

bsk_err lease_forward(api_server *server, bsk_node holder, const lease_order *order,
                      lease_settler *settler, lease_forwarding **out) {
    lease_forwarding *self = new_forwarding(server, order, tell_asker);
    if (!self) return bsk_no_memory();
    self->holder = holder;
    self->asker = settler;
    bsk_err err =
        api_spawn(server, BSK_STATE(api_lease_forwarder, &(forwarder_state){self}), false);
    if (err) free(self);
    else *out = self;
    return err;
}

void lease_forwarding_leave(lease_forwarding *self) {
    self->asker = NULL;
}

/* The node that holds the lease. */

static void answer_forwarder(lease_settler *settler, bsk_err result) {
    lease_forwarding *self = BSK_CONTAINER(settler, lease_forwarding, settler);
    char text[BSK_TEXT_MAX];
    lease_settled settled = BUSKER__V1__LEASE_SETTLED__INIT;
    settled.code = result;
    settled.text.data = (uint8_t *)text;
    if (result) settled.text.len = bsk_copy_line(text, sizeof text, bsk_text(bsk_detail()));
    bsk_answer(self->server->broker.rt, self->caller, BSK_MSG(lease_settled, &settled));
    free(self);
}

static void settle_here(api_task *task) {
    lease_forwarding *self = BSK_CONTAINER(task, lease_forwarding, task);
    self->settler.done = answer_forwarder;
    lease_settle(self->server, self->order, &self->settler);
}

typedef struct {
    api_server *server;
} receiver_state;
static BSK_MESSAGE(receiver_state);

static bsk_err on_order(bsk_ctx *ctx, receiver_state *self, const lease_order *order) {
    lease_forwarding *job = new_forwarding(self->server, order, settle_here);
    if (!job) return bsk_refuse(ctx, bsk_defer(ctx), bsk_no_memory());
    job->caller = bsk_defer(ctx);
    api_post(self->server, &job->task);
    return BSK_OK;
}

BSK_ACTOR(api_lease_receiver, receiver_state, (lease_order, on_order));

bsk_err lease_receiver_spawn(api_server *server, bsk_pid *out) {
    return bsk_spawn(
        server->broker.rt, BSK_STATE(api_lease_receiver, &(receiver_state){server}), BSK_NO_MSG,
        BSK_OPTIONS(bsk_spawn_options, .name = RECEIVER_NAME, .reach = BSK_REACH_MAIL), out);
}
