/* Asking about a stream, and setting its retention: an Open that opens no session. */
#include "actor/post.h"
#include "bus/address.h"
#include "bus/bus.h"
#include "bus/protocol.h"
#include "net/finder.h"
#include "net/net.h"
#include <busker/stream.h>

static bsk_err inspect(bsk_bus *bus, const char *address, Busker__V1__Retention *rules,
                       int64_t timeout_ms, bsk_opened_mail **out) {
    bsk_channel_kind kind;
    bsk_err err = bsk_address_check(address, false, &kind);
    if (!err && kind != BSK_STREAM) err = bsk_fail(BSK_EINVAL, "%s is not a stream", address);
    int64_t deadline_ms = bsk_later(bsk_now_ms(bus->rt), timeout_ms, 1);
    bsk_found router = {bus->pid};
    if (!err && !bus->local)
        err = bsk_keep_asking(bus->rt, bus->pid, BSK_MSG(bsk_where, &(bsk_where){0}), timeout_ms,
                              BSK_OUT(bsk_found, &router));
    if (err) return err;
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.address = bsk_to_proto(bsk_text(address));
    open.inspect = true;
    open.retention = rules;

    err = bsk_keep_asking(bus->rt, router.pid, BSK_MSG(bsk_open_mail, &open),
                          deadline_ms - bsk_now_ms(bus->rt), BSK_OUT_NEW(bsk_opened_mail, out));
    return err ? bsk_wrap(err, "%s", address) : BSK_OK;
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
