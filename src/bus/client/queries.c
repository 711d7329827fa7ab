/* Asking a stream about its latest values, its ids and its delayed messages. */
#include "bus/client/admin_request.h"
#include "bus/client/consumer.h"
#include <busker/stream.h>

/* Owner of *out: the caller. */
static bsk_err ask(bsk_bus *bus, const char *address, Busker__V1__Query *query, int64_t timeout_ms,
                   bsk_opened_mail **out) {
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.query = query;
    return bsk_inspect_new_stream(bus, address, open, "ids, delays and latest values", timeout_ms,
                                  out);
}

static Busker__V1__Query query_of(Busker__V1__Query__Kind kind, bsk_bytes name) {
    Busker__V1__Query query = BUSKER__V1__QUERY__INIT;
    query.kind = kind;
    query.name = bsk_to_proto(name);
    return query;
}

static bsk_err tell(bsk_bus *bus, const char *address, Busker__V1__Query query,
                    int64_t timeout_ms) {
    bsk_opened_mail *answer;
    bsk_err err = ask(bus, address, &query, timeout_ms, &answer);
    bsk_release(answer);
    return err;
}

bsk_err bsk_retain_latest(bsk_bus *bus, const char *address, bool keep, int64_t timeout_ms) {
    Busker__V1__Query__Kind kind = keep ? BSK_QUERY(KEEP_LATEST) : BSK_QUERY(DROP_LATEST);
    return tell(bus, address, query_of(kind, (bsk_bytes){0}), timeout_ms);
}

bsk_err bsk_retain_ids(bsk_bus *bus, const char *address, int64_t window_ms, int64_t timeout_ms) {
    if (window_ms < 0) return bsk_fail(BSK_EINVAL, "the window of ids cannot be negative");
    Busker__V1__Query query = query_of(BSK_QUERY(SET_ID_WINDOW), (bsk_bytes){0});
    query.id_window_ms = window_ms;
    return tell(bus, address, query, timeout_ms);
}

bsk_err bsk_cancel_scheduled(bsk_bus *bus, const char *address, const char *name,
                             const char *sender, int64_t timeout_ms) {
    bsk_err err = bsk_check_name("schedule's name", bsk_text(name));
    Busker__V1__Query query = query_of(BSK_QUERY(CANCEL), bsk_text(name));
    query.has_sender = sender != NULL;
    query.sender = bsk_to_proto(bsk_text(sender));
    return err ? err : tell(bus, address, query, timeout_ms);
}

static bool show_page(const bsk_opened_mail *page,
                      bool (*visit)(void *user, const bsk_scheduled_info *message), void *user) {
    for (size_t i = 0; i < page->n_scheduled; i++) {
        const Busker__V1__ScheduledMessage *each = page->scheduled[i];
        bsk_scheduled_info info = {.due_ns = bsk_later(0, each->due_ms, BSK_MS_NS),
                                   .name = bsk_from_proto(each->name),
                                   .sender = bsk_from_proto(each->sender),
                                   .id = bsk_from_proto(each->id),
                                   .key = bsk_from_proto(each->key),
                                   .size = (size_t)each->size};
        if (!visit(user, &info)) return false;
    }
    return page->next_scheduled.len;
}

bsk_err bsk_list_scheduled(bsk_bus *bus, const char *address, int64_t timeout_ms,
                           bool (*visit)(void *user, const bsk_scheduled_info *message),
                           void *user) {
    bsk_opened_mail *page = NULL;
    bsk_err err;
    do {
        bsk_opened_mail *before = page;
        bsk_bytes place = before ? bsk_from_proto(before->next_scheduled) : (bsk_bytes){0};
        Busker__V1__Query query = query_of(BSK_QUERY(SCHEDULED), place);
        err = ask(bus, address, &query, timeout_ms, &page);
        bsk_release(before);
    } while (!err && show_page(page, visit, user));
    bsk_release(page);
    return err;
}

static bsk_err make_delivery(bsk_runtime *rt, const char *address,
                             const Busker__V1__LatestValue *value, bsk_delivery **out) {
    const bsk_allocator *mem = bsk_allocator_of(rt);
    bsk_received_batch *received = bsk_zalloc(mem, sizeof *received + sizeof(bsk_delivery));
    if (!received) return bsk_no_memory();
    int64_t life_ms = (int64_t)BSK_MIN(value->expires_ms, INT64_MAX);
    received->rt = rt;
    received->expires_ms = life_ms ? bsk_later(bsk_now_ms(rt), life_ms, 1) : BSK_NEVER;
    received->deliveries[0].received = received;
    bsk_deliver_mail *mail = &received->mail;
    *mail = (bsk_deliver_mail){.slice.count = 1,
                               .attempt = 1,
                               .offset = value->offset,
                               .identity = value->identity,
                               .time_ns = value->time_ns,
                               .expires_ms = value->expires_ms};
    bsk_err err = bsk_batch_decode(mem, bsk_from_proto(value->batch), &mail->slice.batch);
    if (!err) err = bsk_buf_new(mem, bsk_text(address), &mail->address);
    if (err) bsk_latest_free(received->deliveries);
    else *out = received->deliveries;
    return err;
}

bsk_err bsk_get_latest(bsk_bus *bus, const char *address, bsk_bytes key, int64_t timeout_ms,
                       bsk_delivery **out) {
    *out = NULL;
    if (!key.size || key.size > BSK_META_MAX)
        return bsk_fail(BSK_EINVAL, "a key has 1 byte to 64 KiB");
    Busker__V1__Query query = query_of(BSK_QUERY(GET), key);
    bsk_opened_mail *answer;
    bsk_err err = ask(bus, address, &query, timeout_ms, &answer);
    if (!err)
        err = answer->latest ? make_delivery(bus->rt, address, answer->latest, out)
                             : bsk_fail(BSK_ENOTFOUND, "%s: the key '%.*s' has no value", address,
                                        BSK_SHOW(key));
    bsk_release(answer);
    return err;
}

void bsk_latest_free(bsk_delivery *latest) {
    if (!latest) return;
    bsk_received_batch *received = latest->received;
    bsk_value_drop(BSK_TYPE(bsk_deliver_mail), &received->mail);
    bsk_free(bsk_allocator_of(received->rt), received);
}
