/* Inspecting a stream, setting its retention, and admin commands. Each is an Open that opens no
 * session. */
#include "base/options.h"
#include "bus/client/admin_request.h"
#include "bus/protocol/address.h"
#include "bus/protocol/messages.h"
#include <busker/admin.h>
#include <busker/consumer.h>
#include <busker/stream.h>

bsk_err bsk_inspect_stream(bsk_bus *bus, const char *address, bsk_open_mail open,
                           int64_t timeout_ms, bsk_opened_mail **out) {
    bsk_channel_kind kind;
    bsk_err err = bsk_address_check(address, false, &kind);
    if (!err && kind != BSK_STREAM) err = bsk_fail(BSK_EINVAL, "%s is not a stream", address);
    if (err) return err;
    open.address = bsk_to_proto(bsk_text(address));
    open.inspect = true;
    err = bsk_ask_bus(bus, bsk_open_acts_once(&open) ? BSK_ASK_ROUTER_ONCE : BSK_ASK_ROUTER,
                      BSK_MSG(bsk_open_mail, &open), timeout_ms, BSK_OUT_NEW(bsk_opened_mail, out));
    if (err) bsk_wrap(err, "%s", address);
    return err;
}

bsk_err bsk_inspect_new_stream(bsk_bus *bus, const char *address, bsk_open_mail open,
                               const char *feature, int64_t timeout_ms, bsk_opened_mail **out) {
    *out = NULL;
    bsk_err err = bsk_inspect_stream(bus, address, open, timeout_ms, out);
    if (err || (*out)->stream_version >= BSK_STREAM_VERSION) return err;
    return bsk_wrap(bsk_broker_too_old(feature), "%s", address);
}

bsk_err bsk_check_stream_has(bsk_bus *bus, const char *address, const char *feature,
                             int64_t timeout_ms) {
    if (bus->local) return BSK_OK;
    bsk_opened_mail *answer;
    bsk_err err = bsk_inspect_new_stream(bus, address, (bsk_open_mail)BUSKER__V1__OPEN__INIT,
                                         feature, timeout_ms, &answer);
    bsk_release(answer);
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
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.retention = &sent;
    bsk_opened_mail *answer = NULL;
    if (!err) err = bsk_inspect_stream(bus, address, open, timeout_ms, &answer);
    bsk_release(answer);
    return err;
}

bsk_err bsk_stream_get_info(bsk_bus *bus, const char *address, int64_t timeout_ms,
                            bsk_stream_info *out) {
    bsk_opened_mail *answer = NULL;
    bsk_err err = bsk_inspect_stream(bus, address, (bsk_open_mail)BUSKER__V1__OPEN__INIT,
                                     timeout_ms, &answer);
    if (err) return err;
    bsk_stream_info info = {.identity = answer->identity,
                            .start = answer->start,
                            .end = answer->end,
                            .bytes = answer->bytes,
                            .id_window_ms = answer->id_window_ms,
                            .delayed = answer->delayed,
                            .keeps_latest = answer->keeps_latest};
    if (answer->retention) {
        info.retain_age_ms = answer->retention->age_ms;
        info.retain_bytes = answer->retention->bytes;
        info.retain_acked = answer->retention->acked;
    }
    bsk_release(answer);
    return BSK_WRITE_SIZED(out, &info);
}

bsk_err bsk_stream_find_time(bsk_bus *bus, const char *address, int64_t time_ns, int64_t timeout_ms,
                             uint64_t *offset) {
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.from = BSK_FROM_TIME;
    open.from_time_ns = time_ns;
    bsk_opened_mail *answer;
    bsk_err err = bsk_inspect_new_stream(bus, address, open, "finding a time", timeout_ms, &answer);
    *offset = err ? 0 : answer->offset;
    bsk_release(answer);
    return err;
}

typedef struct {
    bsk_from kind;
    uint64_t offset;
    int64_t time_ns;
} place;

static bsk_err find_offset(bsk_bus *bus, const char *address, place at, int64_t timeout_ms,
                           uint64_t *out) {
    switch (at.kind) {
    case BSK_FROM_START: return *out = 0, BSK_OK;
    case BSK_FROM_END: return *out = UINT64_MAX, BSK_OK;
    case BSK_FROM_OFFSET: return *out = at.offset, BSK_OK;
    case BSK_FROM_TIME: return bsk_stream_find_time(bus, address, at.time_ns, timeout_ms, out);
    case BSK_FROM_LATEST: break;
    }
    return bsk_fail(BSK_EINVAL, "there is no such place in a stream");
}

static bsk_err choose_dead_letters(bsk_bus *bus, const char *address,
                                   const bsk_repair_options *given, int64_t timeout_ms,
                                   Busker__V1__Order *order) {
    char dead[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address(bsk_text(address), bsk_text(given->group), dead);
    place from = {given->from, given->from_offset, given->from_time_ns};
    place to = {given->to == BSK_FROM_START ? BSK_FROM_END : given->to, given->to_offset,
                given->to_time_ns};
    if (from.kind == BSK_FROM_START && to.kind == BSK_FROM_END) return BSK_OK;
    bsk_err err = bsk_check_stream_has(bus, address, "a redrive of a range", timeout_ms);
    if (!err) err = find_offset(bus, dead, from, timeout_ms, &order->first);
    if (!err) err = find_offset(bus, dead, to, timeout_ms, &order->end);
    if (err) return err;
    if (order->first > order->end)
        return bsk_fail(BSK_EINVAL, "the place to redrive from is after the place to stop at");
    if (!order->end) order->first = order->end = 1; /* an end of 0 would mean no limit */
    return BSK_OK;
}

static bsk_err give_order(Busker__V1__Order__Kind kind, bsk_bus *bus, const char *address,
                          const bsk_repair_options *options, int64_t timeout_ms,
                          bsk_repair_result *out) {
    bsk_repair_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err) err = bsk_address_check(address, false, NULL);
    if (!err && given.group) err = bsk_check_part("group", bsk_text(given.group));
    if (!err && out) err = BSK_WRITE_SIZED(out, &(bsk_repair_result){0});
    if (err) return err;
    Busker__V1__Order order = BUSKER__V1__ORDER__INIT;
    order.kind = kind;
    order.dry_run = given.dry_run;
    if (kind == BSK_ORDER(REDRIVE) && given.group)
        err = choose_dead_letters(bus, address, &given, timeout_ms, &order);
    if (kind == BSK_ORDER(RETRY)) err = bsk_check_stream_has(bus, address, "retry", timeout_ms);
    if (err) return err;
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.address = bsk_to_proto(bsk_text(address));
    open.inspect = true;
    open.order = &order;
    open.group = bsk_to_proto(bsk_text(given.group));
    open.from = given.to;
    open.from_offset = given.to_offset;
    open.from_time_ns = given.to_time_ns;
    bsk_opened_mail *answer;
    err = bsk_ask_bus(bus, given.dry_run ? BSK_ASK_ROUTER : BSK_ASK_ROUTER_ONCE,
                      BSK_MSG(bsk_open_mail, &open), timeout_ms,
                      BSK_OUT_NEW(bsk_opened_mail, &answer));
    if (err) return bsk_wrap(err, "%s", address);
    bsk_repair_result result = {.lost = answer->lost, .repeated = answer->repeated};
    bsk_release(answer);
    return out ? BSK_WRITE_SIZED(out, &result) : BSK_OK;
}

#define REPAIR(function, kind)                                                             \
    bsk_err function(bsk_bus *bus, const char *address, const bsk_repair_options *options, \
                     int64_t timeout_ms, bsk_repair_result *out) {                         \
        return give_order(BSK_ORDER(kind), bus, address, options, timeout_ms, out);        \
    }

REPAIR(bsk_pause, PAUSE)
REPAIR(bsk_resume, RESUME)
REPAIR(bsk_seek_group, SEEK)
REPAIR(bsk_redrive, REDRIVE)
REPAIR(bsk_retry_now, RETRY)
REPAIR(bsk_trim, TRIM)
REPAIR(bsk_remove, REMOVE)
