/* Asking about a stream, and setting its retention: an Open that opens no session. */
#include "actor/post.h"
#include "bus/address.h"
#include "bus/bus.h"
#include "bus/protocol.h"
#include "net/finder.h"
#include "net/net.h"
#include <busker/ask.h>
#include <busker/stream.h>

/* Each try finds the router anew, as the broker may have been replaced. */
static bsk_err ask_bus(bsk_bus *bus, const bsk_open_mail *open, int64_t timeout_ms,
                       bsk_opened_mail **out) {
    bsk_runtime *rt = bus->rt;
    int64_t deadline_ms = bsk_later(bsk_now_ms(rt), timeout_ms, 1);
    bsk_where where = {0};
    for (uint32_t failures = 1;; failures++) {
        bsk_found router = {bus->pid};
        bsk_err err =
            bus->local ? BSK_OK
                       : bsk_keep_asking(rt, bus->pid, BSK_MSG(bsk_where, &where),
                                         deadline_ms - bsk_now_ms(rt), BSK_OUT(bsk_found, &router));
        if (err) return err;
        err = bsk_ask(rt, router.pid, BSK_MSG(bsk_open_mail, open), deadline_ms - bsk_now_ms(rt),
                      BSK_OUT_NEW(bsk_opened_mail, out));
        where.shunned = err == BSK_EELSEWHERE ? router.pid.node : 0;
        if (where.shunned) err = bsk_fail(BSK_EUNREACHABLE, "%s", bsk_detail());
        if (err != BSK_EUNREACHABLE && err != BSK_ENOACTOR && err != BSK_ECLOSED) return err;
        if (!bsk_find_actor(rt, bus->pid.id))
            return bsk_fail(BSK_ECLOSED, "the bus has been closed");
        int64_t pause_ms = bsk_redial_pause_ms(failures);
        if (pause_ms >= deadline_ms - bsk_now_ms(rt)) return err;
        bsk_pause(rt, pause_ms);
    }
}

static bsk_err inspect(bsk_bus *bus, const char *address, Busker__V1__Retention *rules,
                       int64_t timeout_ms, bsk_opened_mail **out) {
    bsk_channel_kind kind;
    bsk_err err = bsk_address_check(address, false, &kind);
    if (!err && kind != BSK_STREAM) err = bsk_fail(BSK_EINVAL, "%s is not a stream", address);
    if (err) return err;
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.address = bsk_to_proto(bsk_text(address));
    open.inspect = true;
    open.retention = rules;
    err = ask_bus(bus, &open, timeout_ms, out);
    if (err) bsk_wrap(err, "%s", address);
    return err;
}

bsk_err bsk_retain(bsk_bus *bus, const char *address, const bsk_retention *rules,
                   int64_t timeout_ms) {
    bsk_retention given;
    bsk_err err = BSK_READ_OPTIONS(&given, rules);
    Busker__V1__Retention sent = BUSKER__V1__RETENTION__INIT;
    sent.age_ms = given.age_ms;
    sent.bytes = given.bytes;
    sent.acked = given.acked;
    bsk_opened_mail *answer = NULL;
    if (!err) err = inspect(bus, address, &sent, timeout_ms, &answer);
    bsk_release(answer);
    return err;
}

bsk_err bsk_stream_get_info(bsk_bus *bus, const char *address, int64_t timeout_ms,
                            bsk_stream_info *out) {
    bsk_opened_mail *answer = NULL;
    bsk_err err = inspect(bus, address, NULL, timeout_ms, &answer);
    if (err) return err;
    bsk_stream_info info = {.identity = answer->identity,
                            .start = answer->start,
                            .end = answer->end,
                            .bytes = answer->bytes};
    if (answer->retention) {
        info.retain_age_ms = answer->retention->age_ms;
        info.retain_bytes = answer->retention->bytes;
        info.retain_acked = answer->retention->acked;
    }
    bsk_release(answer);
    return BSK_WRITE_SIZED(out, &info);
}
