#include "support/bus_worker.h"

#include <busker/actor.h>
#include <busker/lifecycle.h>

typedef struct {
    worker *worker;
    bsk_consumer *consumer;
} worker_state;
static BSK_MESSAGE(worker_state);

static bsk_err on_started(bsk_ctx *ctx, worker_state *self, const bsk_started *started) {
    (void)started;
    bsk_err err = bsk_consumer_attach(self->consumer, ctx);
    self->worker->attached = !err;
    return err;
}

static bsk_err on_message(bsk_ctx *ctx, worker_state *self, const bsk_delivered *got) {
    (void)ctx;
    bsk_bytes payload = bsk_payload(got->delivery);
    self->worker->messages++;
    if (bsk_bytes_equal(payload, bsk_text(ORDER_DIE))) return bsk_fail(BSK_EFAILED, "told to die");
    if (bsk_bytes_equal(payload, bsk_text(ORDER_NACK))) return bsk_nack(got->delivery, NACK_REASON);
    bool last = bsk_bytes_equal(payload, bsk_text(ORDER_CLOSE));
    bsk_err err = bsk_ack(got->delivery, &payload);
    if (last) bsk_consumer_close(got->consumer);
    return err;
}

static bsk_err on_error(bsk_ctx *ctx, worker_state *self, const bsk_channel_error *error) {
    (void)ctx;
    self->worker->errors += error->kind == BSK_PUBLISHED_ERROR;
    return BSK_OK;
}

BSK_ACTOR(bus_worker, worker_state, (bsk_started, on_started), (bsk_delivered, on_message),
          (bsk_channel_error, on_error));

static void stop(void *block) {
    worker *self = block;
    if (!self->attached) return;
    bsk_stop(self->rt, self->pid);
    bsk_join(self->rt, self->pid, PATIENCE_MS, NULL);
}

worker *worker_start(test_bus *b, const char *address, const bsk_consumer_options *options) {
    worker *made = world_alloc(b->w, sizeof *made, stop);
    worker_state state = {.worker = made};
    made->rt = b->rt;
    assert_ok(bsk_consumer_open(b->bus, address, options, PATIENCE_MS, &state.consumer));
    assert_ok(bsk_spawn(b->rt, BSK_STATE(bus_worker, &state), BSK_NO_MSG, NULL, &made->pid));
    WAIT_UNTIL(b->w, made->attached);
    return made;
}
