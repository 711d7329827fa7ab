#include "service.h"

#include "descriptors.h"

#include <stdio.h>
#include <stdlib.h>

enum { SERVICE_WEIGHT_MAX = 16 << 20, DESK_WEIGHT_MAX = 64 << 20, TICK_MS = 50 };

#define NO_CONSUMER "the queue has no consumer"

struct service {
    service_desk *desk;
    char address[256];
    bsk_producer *producer;
    task task;
    letters sent, bounced, unsent; /* each oldest first */
    size_t weight;
    int64_t served_ms; /* when the queue was last known to have a consumer */
    int64_t tick_ms, withdraw_ms;
    bool met_failure; /* with this producer */
};

static void forget(service *self, letters *list, letter *request) {
    TAILQ_REMOVE(list, request, link);
    self->weight -= letter_weight(request);
    self->desk->weight -= letter_weight(request);
    free(request);
    task_wake(&self->desk->replies.route->task); /* it may be waiting for room */
}

static void refuse(service *self, letters *list, letter *request, const char *cause) {
    char text[1400];
    snprintf(text, sizeof text, "%s: %s", self->address, cause);
    replies_refuse(&self->desk->replies, request->envelope, text);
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

static void conclude(service *self, letter *request, const bsk_outcome *outcome) {
    if (outcome->kind == BSK_ACKED) {
        replies_send(&self->desk->replies, request->envelope, outcome->reply);
        forget(self, &self->sent, request);
    } else if (self->desk->style == AS_CALLS && was_undelivered(outcome)) {
        TAILQ_REMOVE(&self->sent, request, link);
        TAILQ_INSERT_TAIL(&self->bounced, request, link);
    } else {
        refuse(self, &self->sent, request, outcome->reason);
    }
}

static void hear_outcome(service *self, const bsk_outcome *outcome) {
    for (letter *each = TAILQ_FIRST(&self->sent), *next; each; each = next) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE moves the head */
        if (each->number >= outcome->first + outcome->count) return;
        next = TAILQ_NEXT(each, link);
        if (each->number >= outcome->first) conclude(self, each, outcome);
    }
}

static void hear_outcomes(service *self) {
    const bsk_outcome *outcome;
    while (self->producer && !bsk_next_outcome(self->producer, 0, &outcome))
        hear_outcome(self, outcome);
}

static void close_producer(service *self) {
    if (self->producer) descriptors_release(DESCRIPTORS_PER_SERVICE);
    bsk_producer_abandon(self->producer);
    self->met_failure = false;
    self->producer = NULL;
}

static bsk_err open_producer(service *self) {
    const bsk_producer_options options = {
        .size = sizeof options,
        .unknown_after_ms = self->desk->style == AS_CALLS ? self->desk->wait_ms : BSK_FOREVER};
    int fd = -1;
    bsk_err err = descriptors_claim(DESCRIPTORS_PER_SERVICE);
    if (err) return bsk_wrap(BSK_ESYSTEM, "cannot publish"); /* not as a full window, which waits */
    err = bsk_producer_open(self->desk->replies.route->bus, self->address, &options, 0,
                            &self->producer);
    if (err) descriptors_release(DESCRIPTORS_PER_SERVICE);
    if (!err) err = bsk_producer_fd(self->producer, &fd);
    if (!err) err = task_watch(&self->task, fd, false);
    if (err) close_producer(self);
    return err;
}

static bsk_err publish(service *self, letter *request) {
    bsk_publish_options options = payload_options(request->payload);
    options.call = self->desk->style == AS_CALLS;
    options.number = &request->number;
    bsk_err err = self->producer ? BSK_OK : open_producer(self);
    return err ? err : bsk_publish(self->producer, request->payload, &options, 0);
}

static void send_requests(service *self) {
    if (!TAILQ_EMPTY(&self->bounced)) return;
    /* The bus may have refused the producer, which is for good, though its cause may pass. */
    if (self->met_failure && TAILQ_EMPTY(&self->sent)) close_producer(self);
    for (letter *first = TAILQ_FIRST(&self->unsent), *next; first; first = next) {
        next = TAILQ_NEXT(first, link);
        bsk_err err = publish(self, first);
        if (err == BSK_EFULL) return;
        if (err) {
            refuse(self, &self->unsent, first, bsk_detail());
        } else {
            TAILQ_REMOVE(&self->unsent, first, link);
            TAILQ_INSERT_TAIL(&self->sent, first, link);
        }
    }
}

static void send_again(service *self, letters *older) {
    TAILQ_CONCAT(older, &self->unsent, link);
    TAILQ_CONCAT(&self->unsent, older, link);
}

static bool has_expired(const service *self, const letter *request) {
    if (!request) return false;
    int64_t since_ms =
        request->written_ms > self->served_ms ? request->written_ms : self->served_ms;
    return loop_now_ms() >= loop_later(since_ms, self->desk->wait_ms);
}

static void refuse_expired(service *self, letters *list, const char *cause) {
    for (letter *first = TAILQ_FIRST(list), *next; has_expired(self, first); first = next) {
        next = TAILQ_NEXT(first, link);
        refuse(self, list, first, cause);
    }
}

/* The bus's own expiry would also hit jobs that only wait their turn. So the producer closes, which
 * withdraws them all, and those with time left are sent again; but not at every tick. */
static void withdraw_expired_jobs(service *self) {
    if (loop_now_ms() < self->withdraw_ms || !has_expired(self, TAILQ_FIRST(&self->sent))) return;
    self->withdraw_ms = loop_later(loop_now_ms(), self->desk->wait_ms / 4);
    close_producer(self);
    send_again(self, &self->sent);
}

static void look_for_consumers(service *self) {
    bsk_producer_stats stats = {.size = sizeof stats};
    if (self->producer) bsk_producer_get_stats(self->producer, 0, &stats);
    if (stats.connected && stats.consumers) {
        self->served_ms = loop_now_ms();
        send_again(self, &self->bounced);
        return;
    }
    if (self->desk->style == AS_JOBS) withdraw_expired_jobs(self);
    const char *cause = stats.connected ? NO_CONSUMER : "there is no broker";
    refuse_expired(self, &self->bounced, cause);
    refuse_expired(self, &self->unsent, cause);
}

static void run_service(void *owner) {
    service *self = owner;
    hear_outcomes(self);
    if (self->producer) route_learn_limit(self->desk->replies.route, self->producer);
    if (self->weight && loop_now_ms() >= self->tick_ms) {
        self->tick_ms = loop_now_ms() + TICK_MS;
        look_for_consumers(self);
    }
    send_requests(self);
    if (self->weight) task_wake_by(&self->task, self->tick_ms);
}

bsk_err service_open(service_desk *desk, const char *address, service **out) {
    service *self = *out = malloc(sizeof *self);
    if (!self) return bsk_fail(BSK_ENOMEM, "out of memory");
    *self = (service){.desk = desk, .task = {.run = run_service, .owner = self}};
    snprintf(self->address, sizeof self->address, "%s", address);
    TAILQ_INIT(&self->sent);
    TAILQ_INIT(&self->bounced);
    TAILQ_INIT(&self->unsent);
    return BSK_OK;
}

void service_give_up(service *self) {
    hear_outcomes(self);
    close_producer(self);
    send_again(self, &self->bounced);
    send_again(self, &self->sent);
    for (letter *first = TAILQ_FIRST(&self->unsent), *next; first; first = next) {
        next = TAILQ_NEXT(first, link);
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
    return self->weight < SERVICE_WEIGHT_MAX && self->desk->weight < DESK_WEIGHT_MAX;
}

bool service_is_idle(const service *self) {
    return self->weight == 0;
}

void service_take(service *self, bsk_bytes envelope, reader *in) {
    replies *answers = &self->desk->replies;
    answers->route->tally.in++;
    bsk_bytes payload;
    letter *request = NULL;
    if (answers->route->stopping) bsk_fail(BSK_ECLOSED, "the gateway is stopping");
    else if (!service_has_room(self)) bsk_fail(BSK_EFULL, "too many requests are waiting");
    else if (!reader_payload(in, &payload) && !(request = letter_new(envelope, payload)))
        bsk_fail(BSK_ENOMEM, "out of memory");
    if (!request) {
        replies_refuse(answers, envelope, bsk_detail());
        return;
    }
    TAILQ_INSERT_TAIL(&self->unsent, request, link);
    self->weight += letter_weight(request);
    self->desk->weight += letter_weight(request);
    task_wake(&self->task);
}
