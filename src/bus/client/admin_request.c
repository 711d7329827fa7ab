#include "bus/client/admin_request.h"

#include "rpc/request.h"

bsk_err bsk_broker_too_old(const char *feature) {
    return bsk_fail(BSK_EPROTOCOL, "the broker is too old for %s: upgrade it", feature);
}

bsk_err bsk_ask_bus(bsk_bus *bus, bsk_bus_question how, bsk_msg question, int64_t timeout_ms,
                    bsk_out answer) {
    bool metrics = how == BSK_ASK_METRICS;
    bsk_rpc rpc = {.to = metrics && bus->local ? bus->metrics : bus->pid,
                   .resolves = !bus->local,
                   .at_most_once = how == BSK_ASK_ROUTER_ONCE,
                   .deadline_ms = bsk_later(bsk_now_ms(bus->rt), timeout_ms, 1)};
    return bsk_rpc_call(bus->rt, &rpc, metrics && !bus->local ? BSK_METRICS_NAME : NULL, question,
                        answer);
}
