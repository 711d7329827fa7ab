/* Majordomo's socket, its clients, and the management interface of RFC 8. */
#include "majordomo.h"

#include "settings.h"

enum { SERVICES_MAX = 1024, PROBE_DELAY_MS = 100, ASK_MS = 1000, QUIET_MS = 3000 };

/* RFC 7 has a broker expire the requests for a service that does not appear. */
enum { DEFAULT_WAIT_MS = 10000 };

bool majordomo_address(const majordomo *self, bsk_bytes name, service_address *out) {
    size_t prefix = strlen(self->base.address);
    if (!name.size || prefix + name.size >= sizeof out->text || memchr(name.data, 0, name.size))
        return false;
    snprintf(out->text, sizeof out->text, "%s%.*s", self->base.address, (int)name.size,
             (const char *)name.data);
    return !bsk_address_check(out->text, false, NULL);
}

bool majordomo_is_internal(bsk_bytes name) {
    return name.size >= strlen("mmi.") && memcmp(name.data, "mmi.", strlen("mmi.")) == 0;
}

static bsk_err count_consumers(bsk_bus *bus, const char *address, uint32_t *out) {
    bsk_producer *producer;
    bsk_producer_stats stats = {.size = sizeof stats};
    bsk_err err = bsk_producer_open(bus, address, NULL, ASK_MS, &producer);
    if (!err) err = bsk_producer_get_stats(producer, ASK_MS, &stats);
    bsk_producer_abandon(producer);
    *out = stats.consumers;
    return err;
}

/* The one place where the gateway's thread waits for the broker, for a round trip or two. If the
 * worker is connected to this gateway, the wait is for the bus to know of its consumer. */
static bool has_worker(majordomo *self, bsk_bytes name) {
    service_address address;
    if (!majordomo_address(self, name, &address)) return false;
    bsk_consumer *own = workers_find(self, address.text);
    uint32_t consumers = 0;
    if (loop_now_ms() >= self->broker_quiet_ms &&
        (own ? bsk_consumer_flush(own, ASK_MS)
             : count_consumers(self->base.bus, address.text, &consumers)) == BSK_ETIMEOUT)
        self->broker_quiet_ms = loop_now_ms() + ASK_MS + QUIET_MS;
    return own || consumers;
}

static void close_services(majordomo *self, bool busy_too) {
    zlistx_t *addresses = zhashx_keys(self->services);
    for (char *address = zlistx_first(addresses); address; address = zlistx_next(addresses)) {
        service *each = zhashx_lookup(self->services, address);
        if (!busy_too && !service_is_idle(each)) continue;
        service_close(each);
        zhashx_delete(self->services, address);
    }
    zlistx_destroy(&addresses);
}

static bsk_err find_service(majordomo *self, const char *address, service **out) {
    *out = zhashx_lookup(self->services, address);
    if (*out) return BSK_OK;
    if (zhashx_size(self->services) == SERVICES_MAX) close_services(self, false);
    if (zhashx_size(self->services) == SERVICES_MAX)
        return bsk_fail(BSK_EFULL, "too many services have requests waiting");
    bsk_err err = service_open(&self->context, address, out);
    if (!err) zhashx_insert(self->services, address, *out);
    return err;
}

static bool write_envelope(majordomo *self, bsk_bytes id, bsk_bytes name) {
    bsk_buffer *list = &self->envelope;
    list->size = 0;
    return !list_append(list, id) && !list_append(list, bsk_text("")) &&
           !list_append(list, bsk_text(MDP_CLIENT)) && !list_append(list, name);
}

static bool handle_client(majordomo *self, bsk_bytes id, reader *in) {
    if (!reader_next_frame(in)) return false;
    bsk_bytes name = reader_frame(in);
    bool internal = majordomo_is_internal(name), asks_for_service = reader_at(in, "mmi.service");
    service_address address;
    bool is_fit = internal ? name.size < sizeof address : majordomo_address(self, name, &address);
    if (!write_envelope(self, id, name)) return false;
    bsk_bytes envelope = bsk_buffer_bytes(&self->envelope);
    if (!is_fit || !reader_next_frame(in)) {
        replies_send_error(&self->context.replies, envelope,
                           is_fit ? "the request has no body" : "no service can have that name");
        return false;
    }
    service *wanted;
    if (internal) {
        const char *code = !asks_for_service                    ? "501"
                           : has_worker(self, reader_frame(in)) ? "200"
                                                                : "404";
        self->base.counters.in++;
        replies_send(&self->context.replies, envelope, bsk_text(code));
    } else if (find_service(self, address.text, &wanted)) {
        self->base.counters.in++;
        replies_refuse(&self->context.replies, envelope, bsk_detail());
    } else {
        service_take(wanted, envelope, in);
    }
    return true;
}

static void handle_message(majordomo *self, reader *in) {
    char copy[ID_MAX];
    bsk_bytes id = reader_frame(in);
    id.size = id.size < sizeof copy ? id.size : sizeof copy;
    id.data = memcpy(copy, id.data, id.size);
    if (reader_next_frame(in) && reader_at(in, "") && reader_next_frame(in) &&
        (reader_at(in, MDP_CLIENT)
             ? handle_client(self, id, in)
             : reader_at(in, MDP_WORKER) && workers_read_command(self, id, in)))
        return;
    counters_note(&self->base.counters, MALFORMED, 1, "a message is not valid Majordomo 0.1");
    workers_disconnect(self, id);
}

/* This route never pauses its input, as the replies that would make room come by the same socket.
 */
static void run_majordomo(void *owner) {
    majordomo *self = owner;
    while (reader_next_message(&self->base.socket.in)) handle_message(self, &self->base.socket.in);
    if (!self->probe_ms) return;
    if (loop_now_ms() < self->probe_ms) {
        task_wake_by(&self->base.task, self->probe_ms);
    } else {
        self->probe_ms = 0;
        workers_probe(self);
    }
}

static void leave(route *base, void *peer) {
    (void)peer;
    majordomo *self = (majordomo *)base;
    if (!self->probe_ms) self->probe_ms = loop_now_ms() + PROBE_DELAY_MS;
}

static bsk_err open_majordomo(route *base) {
    majordomo *self = (majordomo *)base;
    self->context.style = AS_JOBS;
    self->context.wait_ms = settings.wait_ms ? settings.wait_ms : DEFAULT_WAIT_MS;
    replies_open(&self->context.replies, base);
    self->services = zhashx_new();
    self->workers = zhashx_new();
    return BSK_OK;
}

static void stop(route *base) {
    workers_wake((majordomo *)base);
}

static bool is_done(route *base) {
    majordomo *self = (majordomo *)base;
    return !self->context.footprint && !self->context.replies.footprint && workers_are_idle(self);
}

static void give_up(route *base) {
    majordomo *self = (majordomo *)base;
    close_services(self, true);
    workers_disconnect_all(self);
}

static void close_majordomo(route *base) {
    majordomo *self = (majordomo *)base;
    if (!self->services) return;
    give_up(base);
    replies_close(&self->context.replies);
    zhashx_destroy(&self->services);
    zhashx_destroy(&self->workers);
    bsk_buffer_free(&self->envelope, NULL);
}

const route_kind majordomo_kind = {
    .name = "majordomo",
    .size = sizeof(majordomo),
    .socket_type = ZMQ_ROUTER,
    .takes = A_QUEUE_PREFIX,
    .open = open_majordomo,
    .run = run_majordomo,
    .leave = leave,
    .stop = stop,
    .is_done = is_done,
    .give_up = give_up,
    .close = close_majordomo,
};
