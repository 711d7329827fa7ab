#include "service.h"

#include "descriptors.h"

#include <stdio.h>
#include <stdlib.h>

enum { SERVICE_BYTES_MAX = 16 << 20, ROUTE_BYTES_MAX = 64 << 20, TICK_MS = 50 };

#define NO_CONSUMER "the queue has no consumer"

struct service {
    service_context *context;
    char address[256];
    bsk_producer *producer;
    task task;
    client_messages sent, undelivered, unsent; /* each oldest first */
    size_t footprint;
    int64_t served_ms; /* when the queue was last known to have a consumer */
    int64_t tick_ms, withdraw_ms;
    bool met_failure; /* with this producer */
};

static void forget(service *self, client_messages *list, client_message *request) {
    bsk_list_remove(list, &request->link);
    self->footprint -= client_message_footprint(request);
    self->context->footprint -= client_message_footprint(request);
    free(request);
    task_wake(&self->context->replies.route->task); /* it may be waiting for room */
}

static void refuse(service *self, client_messages *list, client_message *request,
                   const char *cause) {
    char text[1400];
    snprintf(text, sizeof text, "%s: %s", self->address, cause);
    replies_refuse(&self->context->replies, request->envelope, text);
    forget(self, list, request);
    self->met_failure = true;
}

/* Whether a call's failure says that no consumer has seen it, so that it may be sent again. */
static bool was_undelivered(const bsk_outcome *outcome) {
    return outcome->kind == BSK_FAILED &&
           (strcmp(outcome->reason, NO_CONSUMER) == 0 ||
            strcmp(outcome->reason, "the queue is moving to another node") == 0 ||
            strcmp(outcome->reason, "the bus is shutting down") == 0);
}

static void settle(service *self, client_message *request, const bsk_outcome *outcome) {
    if (outcome->kind == BSK_ACKED) {
        replies_send(&self->context->replies, request->envelope, outcome->reply);
        forget(self, &self->sent, request);
    } else if (self->context->style == AS_CALLS && was_undelivered(outcome)) {
        bsk_list_remove(&self->sent, &request->link);
        bsk_list_append(&self->undelivered, &request->link);
    } else {
        refuse(self, &self->sent, request, outcome->reason);
    }
}

static void handle_outcome(service *self, const bsk_outcome *outcome) {
    BSK_FOR_EACH (client_message, each, &self->sent, link) {
        if (each->number >= outcome->first + outcome->count) return;
        if (each->number >= outcome->first) settle(self, each, outcome);
    }
}

static void read_outcomes(service *self) {
    const bsk_outcome *outcome;
    while (self->producer && !bsk_next_outcome(self->producer, 0, &outcome))
        handle_outcome(self, outcome);
}

static void close_producer(service *self) {
    if (self->producer) descriptors_release(DESCRIPTORS_PER_SERVICE);
    bsk_producer_abandon(self->producer);
    self->met_failure = false;
    self->producer = NULL;
}

static bsk_err open_producer(service *self) {
    const bsk_producer_options options = {.size = sizeof options,
                                          .unknown_after_ms = self->context->style == AS_CALLS
                                                                  ? self->context->wait_ms
                                                                  : BSK_FOREVER};
    int fd = -1;
    bsk_err err = descriptors_claim(DESCRIPTORS_PER_SERVICE);
    if (err) return bsk_wrap(BSK_ESYSTEM, "cannot publish"); /* BSK_EFULL would mean: wait */
    err = bsk_producer_open(self->context->replies.route->bus, self->address, &options, 0,
                            &self->producer);
    if (err) descriptors_release(DESCRIPTORS_PER_SERVICE);
    if (!err) err = bsk_producer_fd(self->producer, &fd);
    if (!err) err = task_watch(&self->task, fd, false);
    if (err) close_producer(self);
    return err;
}

static bsk_err publish(service *self, client_message *request) {
    bsk_publish_options options = payload_options(request->payload);
    options.call = self->context->style == AS_CALLS;
    options.call_timeout_ms = BSK_FOREVER; /* --wait limits only the time with no consumer */
    options.number = &request->number;
    bsk_err err = self->producer ? BSK_OK : open_producer(self);
    return err ? err : bsk_publish(self->producer, request->payload, &options, 0);
}

static void send_requests(service *self) {
    if (self->undelivered.first) return;
    /* A producer that the bus has refused stays refused, so open a new one after any failure. */
    if (self->met_failure && !self->sent.first) close_producer(self);
    BSK_FOR_EACH (client_message, first, &self->unsent, link) {
        bsk_err err = publish(self, first);
        if (err == BSK_EFULL) return;
        if (err) {
            refuse(self, &self->unsent, first, bsk_detail());
        } else {
            bsk_list_remove(&self->unsent, &first->link);
            bsk_list_append(&self->sent, &first->link);
        }
    }
}

static void send_again(service *self, client_messages *older) {
    for (bsk_item *newest; (newest = older->last);) {
        bsk_list_remove(older, newest);
        bsk_list_insert(&self->unsent, NULL, newest);
    }
}

static bool has_expired(const service *self, const client_message *request) {
    if (!request) return false;
    int64_t since_ms =
        request->created_ms > self->served_ms ? request->created_ms : self->served_ms;
    return loop_now_ms() >= loop_later(since_ms, self->context->wait_ms);
}

static void refuse_expired(service *self, client_messages *list, const char *cause) {
    BSK_FOR_EACH (client_message, first, list, link) {
        if (!has_expired(self, first)) return;
        refuse(self, list, first, cause);
    }
}

/* The bus's own expiry would also fail jobs that only wait behind a busy worker. So the producer
 * is closed, which withdraws every job, and those with time left are sent again. That is costly, so
 * it happens at most four times in each --wait. */
static void withdraw_expired_jobs(service *self) {
    const client_message *oldest = BSK_OWNER(self->sent.first, client_message, link);
    if (loop_now_ms() < self->withdraw_ms || !has_expired(self, oldest)) return;
    self->withdraw_ms = loop_later(loop_now_ms(), self->context->wait_ms / 4);
    close_producer(self);
    send_again(self, &self->sent);
}

static void look_for_consumers(service *self) {
    bsk_producer_stats stats = {.size = sizeof stats};
    if (self->producer) bsk_producer_get_stats(self->producer, 0, &stats);
    if (stats.connected && stats.consumers) {
        self->served_ms = loop_now_ms();
        send_again(self, &self->undelivered);
        return;
    }
    if (self->context->style == AS_JOBS) withdraw_expired_jobs(self);
    const char *cause = stats.connected ? NO_CONSUMER : "there is no broker";
    refuse_expired(self, &self->undelivered, cause);
    refuse_expired(self, &self->unsent, cause);
}

static void run_service(void *owner) {
    service *self = owner;
    read_outcomes(self);
    if (self->producer) route_learn_limit(self->context->replies.route, self->producer);
    if (self->footprint && loop_now_ms() >= self->tick_ms) {
        self->tick_ms = loop_now_ms() + TICK_MS;
        look_for_consumers(self);
    }
    send_requests(self);
    if (self->footprint) task_wake_by(&self->task, self->tick_ms);
}

bsk_err service_open(service_context *context, const char *address, service **out) {
    service *self = *out = malloc(sizeof *self);
    if (!self) return bsk_fail(BSK_ENOMEM, "out of memory");
    *self = (service){.context = context, .task = {.run = run_service, .owner = self}};
    snprintf(self->address, sizeof self->address, "%s", address);
    return BSK_OK;
}

void service_give_up(service *self) {
    read_outcomes(self);
    close_producer(self);
    send_again(self, &self->undelivered);
    send_again(self, &self->sent);
    BSK_FOR_EACH (client_message, first, &self->unsent, link) {
        refuse(self, &self->unsent, first, "the gateway is stopping");
    }
}

void service_close(service *self) {
    if (!self) return;
    service_give_up(self);
    task_cancel(&self->task);
    free(self);
}

bool service_has_room(const service *self) {
    return self->footprint < SERVICE_BYTES_MAX && self->context->footprint < ROUTE_BYTES_MAX;
}

bool service_is_idle(const service *self) {
    return self->footprint == 0;
}

void service_take(service *self, bsk_bytes envelope, reader *in) {
    replies *answers = &self->context->replies;
    answers->route->counters.in++;
    bsk_bytes payload;
    client_message *request = NULL;
    if (answers->route->stopping) bsk_fail(BSK_ECLOSED, "the gateway is stopping");
    else if (!service_has_room(self)) bsk_fail(BSK_EFULL, "too many requests are waiting");
    else if (!reader_payload(in, &payload) && !(request = client_message_new(envelope, payload)))
        bsk_fail(BSK_ENOMEM, "out of memory");
    if (!request) {
        replies_refuse(answers, envelope, bsk_detail());
        return;
    }
    bsk_list_append(&self->unsent, &request->link);
    self->footprint += client_message_footprint(request);
    self->context->footprint += client_message_footprint(request);
    task_wake(&self->task);
}
