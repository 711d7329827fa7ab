/* POST /v1/ack, /v1/nack and /v1/extend. */
#include "forwarding.h"

#include <microhttpd.h>
#include <stdlib.h>

typedef struct {
    lease_settler settler;
    lease_order order;
    bsk_node holder;
    lease_forwarding *forwarding;
} settling;

static bsk_err parse_token(const char *token, bsk_node *holder) {
    static const char digits[] = "0123456789abcdef";
    if (strspn(token, digits) != LEASE_NODE_DIGITS || token[LEASE_NODE_DIGITS] != '.' ||
        strlen(token) != LEASE_TOKEN_LENGTH)
        return bsk_fail(BSK_EINVAL, "token: that is not the `token` of a job from /v1/take");
    *holder = strtoull(token, NULL, 16);
    return BSK_OK;
}

static ProtobufCBinaryData binary_of(const char *text) {
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static bsk_err begin(api_request *request) {
    settling *self = api_state(request);
    lease_order *order = &self->order;
    *order = (lease_order)BUSKER__V1__SETTLE_LEASE__INIT;
    const char *token = NULL;
    bool gives_up = false, postpones = false;
    const option common[] = {{"token", .text = &token}, {0}};
    const option for_nack[] = {{"delay", .ms = &order->ms, .zero = true},
                               {"give_up", .flag = &gives_up},
                               {"postpone", .flag = &postpones},
                               {0}};
    const option for_extend[] = {{"lease", .ms = &order->ms, .max = LONGEST_WAIT_MS}, {0}};
    bool nacks = request->route == &nack_route, extends = request->route == &extend_route;
    const option *own = nacks ? for_nack : extends ? for_extend : NULL;
    bsk_err err = api_read_query(request, (option_group[]){{NULL, common}, {NULL, own}, {0}});
    if (err) return err;
    if (gives_up && (postpones || order->ms))
        return bsk_fail(BSK_EINVAL, "give_up cannot be used with delay or postpone");
    order->kind = gives_up    ? LEASE_ORDER(GIVE_UP)
                  : postpones ? LEASE_ORDER(POSTPONE)
                  : nacks     ? LEASE_ORDER(NACK)
                  : extends   ? LEASE_ORDER(EXTEND)
                              : LEASE_ORDER(ACK);
    order->token = binary_of(token);
    order->caller = binary_of(request->caller.name);
    return parse_token(token, &self->holder);
}

static void on_done(lease_settler *settler, bsk_err result) {
    settling *self = BSK_CONTAINER(settler, settling, settler);
    api_request *request = api_request_of(self);
    self->forwarding = NULL;
    if (result == BSK_ENOTFOUND) api_refuse(request, MHD_HTTP_GONE);
    else if (result) api_fail(request, result);
    else api_answer(request, MHD_HTTP_OK, "application/json", bsk_text("{}\n"));
}

static bsk_err run(api_request *request) {
    settling *self = api_state(request);
    const api_broker *broker = &request->server->broker;
    self->settler.done = on_done;
    self->order.data = (ProtobufCBinaryData){request->body.size, request->body.data};
    bsk_err err = BSK_OK;
    if (self->holder != bsk_this_node(broker->rt) && broker->cluster &&
        bsk_cluster_has_member(broker->cluster, self->holder))
        err = lease_forward(request->server, self->holder, &self->order, &self->settler,
                            &self->forwarding);
    else lease_settle(request->server, &self->order, &self->settler);
    return err;
}

static void end(api_request *request, bool delivered) {
    (void)delivered;
    settling *self = api_state(request);
    lease_settler_leave(&self->settler);
    if (self->forwarding) lease_forwarding_leave(self->forwarding);
    self->forwarding = NULL;
}

static void give_up(api_request *request, bsk_err why) {
    (void)why;
    end(request, false);
    api_fail(request, BSK_EUNKNOWN);
}

const api_route ack_route = {"POST", "/v1/ack", sizeof(settling), true, true,
                             begin,  run,       give_up,          end};
const api_route nack_route = {"POST", "/v1/nack", sizeof(settling), true, true,
                              begin,  run,        give_up,          end};
const api_route extend_route = {"POST", "/v1/extend", sizeof(settling), false, true,
                                begin,  run,          give_up,          end};
