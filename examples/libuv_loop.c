/* A service on libuv's loop, with one descriptor for its whole bus. It answers calls to queue:echo,
 * publishes to topic:alive from a timer, and prints what happens to its connection.
 *
 *     libuv_loop tcp://127.0.0.1:7460
 *     busker call queue:echo hello
 *     busker call queue:echo quit */
#define _POSIX_C_SOURCE 200809L /* for uv.h */
#include <busker/busker.h>
#include <stdio.h>
#include <uv.h>

enum { BATCH = 64, BEAT_MS = 500, SHUTDOWN_MS = 5000 };

typedef struct {
    bsk_bus *bus;
    bsk_consumer *calls;
    bsk_producer *beats;
    uv_loop_t loop;
    bool failed;
} service;

/* Takes one batch at most. If more is waiting, the consumer gets another turn. */
static void answer_calls(service *self) {
    const bsk_channel_error *error;
    if (!bsk_next_error(self->calls, 0, &error)) fprintf(stderr, "%s\n", error->text);
    bsk_delivery *call;
    for (int count = 0; count < BATCH && !bsk_next(self->calls, 0, &call); count++) {
        bsk_bytes text = bsk_payload(call);
        if (bsk_bytes_equal(text, bsk_text("quit"))) uv_stop(&self->loop);
        if (bsk_ack(call, &text)) fprintf(stderr, "%s\n", bsk_detail());
    }
}

static void read_outcomes(service *self) {
    const bsk_outcome *outcome;
    while (!bsk_next_outcome(self->beats, 0, &outcome))
        if (outcome->kind != BSK_ACKED) fprintf(stderr, "a beat was lost: %s\n", outcome->reason);
}

static void on_event(const bsk_bus_event *event) {
    service *self = event->user;
    switch (event->kind) {
    case BSK_BUS_READY: (event->consumer ? answer_calls : read_outcomes)(self); break;
    case BSK_BUS_CONNECTED: fprintf(stderr, "%s: connected\n", event->address); break;
    case BSK_BUS_DISCONNECTED:
        fprintf(stderr, "%s: disconnected: %s\n", event->address, event->reason);
        break;
    case BSK_BUS_REFUSED:
        fprintf(stderr, "%s: refused: %s\n", event->address, event->reason);
        self->failed |= !event->retries;
        if (self->failed) uv_stop(&self->loop);
        break;
    }
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    const bsk_bus_event *event;
    while (!bsk_bus_next_event(poll->data, &event)) on_event(event);
}

static void on_timer(uv_timer_t *timer) {
    if (bsk_publish(timer->data, bsk_text("alive"), NULL, 0)) fprintf(stderr, "%s\n", bsk_detail());
}

static bsk_err run(service *self, int fd) {
    uv_poll_t poll = {.data = self->bus};
    uv_timer_t timer = {.data = self->beats};
    int status = uv_loop_init(&self->loop);
    if (!status) status = uv_poll_init(&self->loop, &poll, fd);
    if (status) return bsk_fail(BSK_ESYSTEM, "libuv: %s", uv_strerror(status));
    uv_poll_start(&poll, UV_READABLE, on_readable);
    uv_timer_init(&self->loop, &timer);
    uv_timer_start(&timer, on_timer, 0, BEAT_MS);
    uv_run(&self->loop, UV_RUN_DEFAULT);

    uv_close((uv_handle_t *)&poll, NULL); /* before the bus closes the descriptor */
    uv_close((uv_handle_t *)&timer, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    return BSK_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: libuv_loop URL\n", stderr);
        return 2;
    }
    service self = {0};
    bsk_runtime *rt = NULL;
    bsk_net *net;
    int fd;
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = bsk_net_start(rt, NULL, &net);
    /* With timeouts of 0 nothing waits for the broker: the events tell when it is there. */
    if (!err) err = bsk_bus_connect(net, argv[1], 0, &self.bus);
    if (!err) err = bsk_consumer_open(self.bus, "queue:echo", NULL, 0, &self.calls);
    if (!err) err = bsk_producer_open(self.bus, "topic:alive", NULL, 0, &self.beats);
    if (!err) err = bsk_bus_watch_consumer(self.bus, self.calls, &self);
    if (!err) err = bsk_bus_watch_producer(self.bus, self.beats, &self);
    if (!err) err = bsk_bus_fd(self.bus, &fd);
    if (!err) err = run(&self, fd);

    if (err) fprintf(stderr, "libuv_loop: %s\n", bsk_detail());
    bsk_producer_abandon(self.beats); /* a late beat is of no use */
    bsk_consumer_close(self.calls);
    bsk_bus_close(self.bus);
    bsk_shutdown(rt, SHUTDOWN_MS);
    return err || self.failed;
}
