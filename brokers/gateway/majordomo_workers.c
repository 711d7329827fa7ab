/* MDP/Worker. An idle worker must send heartbeats. A busy one sends none, so it is given up only
 * when its connection ends. */
#include "majordomo.h"
#include "settings.h"
#include "worker.h"

typedef enum { READY = 1, REQUEST, REPLY, HEARTBEAT, DISCONNECT } command;

enum { MISSED_HEARTBEATS = 4, WORKERS_MAX = 4096 };

typedef struct {
    char text[2 * ID_MAX + 1];
} id_text;

typedef struct {
    majordomo *broker;
    worker worker;
    service_address address;
    task task;
    int64_t heard_ms, heartbeat_due_ms;
    bsk_bytes id;
    char id_bytes[ID_MAX];
} mdp_worker;

static id_text print_id(bsk_bytes id) {
    id_text out = {0};
    for (size_t i = 0; i < 2 * id.size; i++)
        out.text[i] = "0123456789abcdef"[((const uint8_t *)id.data)[i / 2] >> i % 2 * 4 & 15];
    return out;
}

static bool send_command(majordomo *broker, bsk_bytes id, command verb) {
    void *socket = broker->base.socket.zmq;
    task_wake(&broker->base.task);
    return send_frame(socket, id, true) && send_frame(socket, bsk_text(""), true) &&
           send_frame(socket, bsk_text(MDP_WORKER), true) &&
           send_frame(socket, (bsk_bytes){&(uint8_t){verb}, 1}, verb == REQUEST);
}

static void remove_worker(mdp_worker *self) {
    if (!self) return;
    zhashx_delete(self->broker->workers, print_id(self->id).text);
    worker_leave(&self->worker);
    task_cancel(&self->task);
    free(self);
}

static void disconnect(mdp_worker *self) {
    send_command(self->broker, self->id, DISCONNECT);
    remove_worker(self);
}

static bool send_job(mdp_worker *self) {
    void *socket = self->broker->base.socket.zmq;
    self->heartbeat_due_ms = loop_later(loop_now_ms(), settings.heartbeat_ms);
    return send_command(self->broker, self->id, REQUEST) &&
           send_frame(socket, bsk_text(self->worker.request_id), true) &&
           send_frame(socket, bsk_text(""), true) &&
           send_payload(socket, bsk_payload(self->worker.job), NULL);
}

/* False if the worker's connection has ended. */
static bool send_what_is_due(mdp_worker *self) {
    majordomo *broker = self->broker;
    /* During shutdown, requests of the gateway's own clients may still need this worker. */
    if (broker->base.stopping && !broker->context.footprint) worker_drain(&self->worker);
    if (worker_take_job(&self->worker)) return send_job(self);
    if (loop_now_ms() < self->heartbeat_due_ms) return true;
    self->heartbeat_due_ms = loop_later(loop_now_ms(), settings.heartbeat_ms);
    return send_command(broker, self->id, HEARTBEAT) || errno == EAGAIN;
}

static int64_t expiry_ms(const mdp_worker *self) {
    return self->worker.job ? BSK_FOREVER
                            : self->heard_ms + MISSED_HEARTBEATS * settings.heartbeat_ms;
}

static void note_refusal(majordomo *broker) {
    counters_note(&broker->base.counters, CUT, 1, "refused a worker: %s", bsk_detail());
}

static void run_worker(void *owner) {
    mdp_worker *self = owner;
    if (route_read_errors(&self->broker->base, self->worker.consumer)) {
        note_refusal(self->broker);
        disconnect(self);
        return;
    }
    bool silent = loop_now_ms() >= expiry_ms(self);
    if (!silent && send_what_is_due(self)) {
        task_wake_by(&self->task, self->heartbeat_due_ms);
        task_wake_by(&self->task, expiry_ms(self));
        return;
    }
    counters_note(&self->broker->base.counters, NOTICE, 1, "a worker of %s %s", self->address.text,
                  silent ? "sends no heartbeats" : "has gone");
    remove_worker(self);
}

static bsk_err register_worker(majordomo *broker, bsk_bytes id, const service_address *address) {
    if (zhashx_size(broker->workers) == WORKERS_MAX)
        return bsk_fail(BSK_EFULL, "there are too many");
    mdp_worker *self = malloc(sizeof *self);
    if (!self) return bsk_fail(BSK_ENOMEM, "out of memory");
    *self = (mdp_worker){.broker = broker,
                         .worker.route = &broker->base,
                         .address = *address,
                         .task = {.run = run_worker, .owner = self},
                         .heard_ms = loop_now_ms(),
                         .heartbeat_due_ms = loop_later(loop_now_ms(), settings.heartbeat_ms),
                         .id = {self->id_bytes, id.size}};
    memcpy(self->id_bytes, id.data, id.size);
    zhashx_insert(broker->workers, print_id(id).text, self);
    bsk_err err = worker_join(&self->worker, address->text, &self->task);
    if (err) remove_worker(self);
    return err;
}

/* These return whether the command was expected. */

static bool handle_ready(majordomo *broker, bsk_bytes id, bsk_bytes name) {
    service_address address;
    bsk_err err = majordomo_is_internal(name) || !majordomo_address(broker, name, &address)
                      ? bsk_fail(BSK_EINVAL, "no service can have the name that it gave")
                      : register_worker(broker, id, &address);
    if (err) note_refusal(broker);
    return !err;
}

static bool handle_command(mdp_worker *self, int verb, reader *in) {
    self->heard_ms = loop_now_ms();
    if (verb != REPLY) return verb == HEARTBEAT;
    task_wake(&self->task);
    if (worker_read_reply(&self->worker, in)) return true;
    counters_note(&self->broker->base.counters, MALFORMED, 1, "a reply answers no request");
    return false;
}

bool workers_read_command(majordomo *self, bsk_bytes id, reader *in) {
    if (!reader_next_frame(in) || reader_frame(in).size != 1) return false;
    int verb = *(const uint8_t *)reader_frame(in).data;
    bool has_operand = verb != HEARTBEAT && verb != DISCONNECT;
    if (verb < READY || verb > DISCONNECT || reader_next_frame(in) != has_operand) return false;
    mdp_worker *known = zhashx_lookup(self->workers, print_id(id).text);
    if (verb == DISCONNECT) remove_worker(known);
    else if (known && !handle_command(known, verb, in)) disconnect(known);
    else if (!known && !(verb == READY && handle_ready(self, id, reader_frame(in))))
        send_command(self, id, DISCONNECT);
    return true;
}

void workers_disconnect(majordomo *self, bsk_bytes id) {
    mdp_worker *known = zhashx_lookup(self->workers, print_id(id).text);
    if (known) disconnect(known);
}

void workers_wake(majordomo *self) {
    for (mdp_worker *each = zhashx_first(self->workers); each; each = zhashx_next(self->workers))
        task_wake(&each->task);
}

void workers_probe(majordomo *self) {
    for (mdp_worker *each = zhashx_first(self->workers); each; each = zhashx_next(self->workers)) {
        each->heartbeat_due_ms = 0;
        task_wake(&each->task);
    }
}

bsk_consumer *workers_find(majordomo *self, const char *address) {
    for (mdp_worker *each = zhashx_first(self->workers); each; each = zhashx_next(self->workers))
        if (strcmp(each->address.text, address) == 0) return each->worker.consumer;
    return NULL;
}

bool workers_are_idle(majordomo *self) {
    for (mdp_worker *each = zhashx_first(self->workers); each; each = zhashx_next(self->workers))
        if (each->worker.job) return false;
    return true;
}

void workers_disconnect_all(majordomo *self) {
    for (mdp_worker *each; (each = zhashx_first(self->workers));) disconnect(each);
}
