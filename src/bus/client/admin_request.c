#include "bus/client/admin_request.h"

#include "actor/internal.h"
#include "bus/server/metrics.h"
#include "net/net.h"
#include "net/resolver.h"

static bsk_err find(bsk_bus *bus, bsk_bus_question how, const bsk_where *where, int64_t deadline_ms,
                    bsk_pid *out) {
    bsk_runtime *rt = bus->rt;
    *out = how == BSK_ASK_METRICS ? bus->metrics : bus->pid;
    if (bus->local) return BSK_OK;
    bsk_found router = {0};
    bsk_err err = bsk_keep_asking(rt, bus->pid, BSK_MSG(bsk_where, where),
                                  deadline_ms - bsk_now_ms(rt), BSK_OUT(bsk_found, &router));
    *out = router.pid;
    if (err || how != BSK_ASK_METRICS) return err;
    return bsk_find(rt, router.pid.node, BSK_METRICS_NAME, deadline_ms - bsk_now_ms(rt), out);
}

bsk_err bsk_ask_bus(bsk_bus *bus, bsk_bus_question how, bsk_msg question, int64_t timeout_ms,
                    bsk_out answer) {
    bsk_runtime *rt = bus->rt;
    int64_t deadline_ms = bsk_later(bsk_now_ms(rt), timeout_ms, 1);
    bsk_where where = {0};
    for (uint32_t failures = 1;; failures++) {
        bsk_pid whom;
        bsk_err err = find(bus, how, &where, deadline_ms, &whom);
        if (!err) {
            err = bsk_ask(rt, whom, question, deadline_ms - bsk_now_ms(rt), answer);
            if (err == BSK_EUNREACHABLE && how == BSK_ASK_ROUTER_ONCE)
                return bsk_fail(BSK_EUNKNOWN, "it may have been done: %s", bsk_detail());
        }
        where.shunned = err == BSK_EELSEWHERE ? whom.node : 0;
        if (where.shunned) err = bsk_fail(BSK_EUNREACHABLE, "%s", bsk_detail());
        if (err != BSK_EUNREACHABLE && err != BSK_ENOACTOR && err != BSK_ECLOSED) return err;
        if (!bsk_is_alive(rt, bus->pid)) return bsk_fail(BSK_ECLOSED, "the bus has been closed");
        int64_t pause_ms = bsk_redial_pause_ms(failures);
        if (pause_ms >= deadline_ms - bsk_now_ms(rt)) return err;
        bsk_sleep(rt, pause_ms);
    }
}
