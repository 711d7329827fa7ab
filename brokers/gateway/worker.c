#include "worker.h"

#include "settings.h"
#include "size_filter.h"

#include <inttypes.h>
#include <stdio.h>

bsk_err worker_join(worker *self, const char *address, task *watcher) {
    bsk_consumer_options options = {.hold = 1, .deadline_ms = settings.deadline_ms};
    return route_consume(self->route, address, options, 0, watcher, &self->consumer);
}

void worker_leave(worker *self) {
    bsk_consumer_close(self->consumer);
    self->consumer = NULL;
    self->job = NULL;
}

bool worker_take_job(worker *self) {
    static uint64_t next_id;
    if (self->job || !self->consumer) return false;
    do {
        if (bsk_next(self->consumer, 0, &self->job)) return false;
    } while (route_passes_over(self->route, self->job));
    size_filters_learn(bsk_consumer_max_payload(self->consumer));
    snprintf(self->request_id, sizeof self->request_id, "%016" PRIx64, next_id++);
    self->route->counters.out++;
    return true;
}

void worker_drain(worker *self) {
    if (self->consumer && !self->is_draining) bsk_consumer_drain(self->consumer);
    self->is_draining = true;
}

bool worker_read_reply(worker *self, reader *in) {
    if (!self->job || !reader_at(in, self->request_id) || !reader_next_frame(in) ||
        !reader_at(in, "") || !reader_next_frame(in))
        return false;
    bsk_bytes reply;
    bsk_err err = reader_payload(in, &reply);
    if (err) bsk_nack(self->job, bsk_detail());
    else err = bsk_ack(self->job, &reply);
    self->job = NULL;
    self->route->counters.in++;
    /* BSK_EUNREACHABLE: an operator has moved the group, or the bus has refused the route. */
    if (err)
        counters_note(&self->route->counters, err == BSK_EUNREACHABLE ? NOTICE : LOST, 1,
                      "a reply did not reach the bus: %s", bsk_detail());
    return true;
}
