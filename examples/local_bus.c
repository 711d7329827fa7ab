/* A bus inside one program: a work queue, an actor that consumes it, and each job's outcome. */
#include <busker/busker.h>
#include <stdio.h>

enum { TIMEOUT_MS = 5000 };

typedef struct {
    bsk_bus *bus;
} resizer_state;
BSK_MESSAGE(resizer_state);

static bsk_err on_started(bsk_ctx *ctx, resizer_state *self, const bsk_started *msg) {
    (void)msg;
    bsk_consumer *jobs;
    /* A handler may not wait, so the timeout is 0. The queue holds the jobs meanwhile. */
    bsk_err err = bsk_consumer_open(self->bus, "queue:resize", NULL, 0, &jobs);
    if (!err) err = bsk_consumer_attach(jobs, ctx);
    if (err) bsk_consumer_close(jobs);
    return err;
}

static bsk_err on_job(bsk_ctx *ctx, resizer_state *self, const bsk_delivered *job) {
    (void)ctx;
    (void)self;
    bsk_bytes name = bsk_payload(job->delivery);
    if (!memmem(name.data, name.size, ".png", 4)) return bsk_nack(job->delivery, "not an image");
    bsk_bytes reply = bsk_text("64x64");
    return bsk_ack(job->delivery, &reply);
}
BSK_ACTOR(resizer, resizer_state, (bsk_started, on_started), (bsk_delivered, on_job));

static bsk_err resize(bsk_producer *jobs, const char *name) {
    const bsk_outcome *outcome;
    bsk_err err = bsk_publish(jobs, bsk_text(name), NULL, TIMEOUT_MS);
    if (!err) err = bsk_next_outcome(jobs, TIMEOUT_MS, &outcome);
    if (err) return err;
    bsk_bytes said = outcome->kind == BSK_ACKED ? outcome->reply : bsk_text(outcome->reason);
    printf("%s: %s, %.*s\n", name, bsk_outcome_name(outcome->kind), (int)said.size,
           (const char *)said.data);
    return BSK_OK;
}

int main(void) {
    bsk_runtime *rt;
    bsk_bus *bus = NULL;
    bsk_producer *jobs = NULL;
    bsk_pid worker = BSK_NO_PID;
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = bsk_bus_open(rt, NULL, &bus);
    if (!err)
        err = bsk_spawn(rt, BSK_STATE(resizer, &(resizer_state){bus}), BSK_NO_MSG, NULL, &worker);
    if (!err) err = bsk_producer_open(bus, "queue:resize", NULL, TIMEOUT_MS, &jobs);
    if (!err) err = resize(jobs, "cat.png");
    if (!err) err = resize(jobs, "notes.txt");
    if (err) fprintf(stderr, "local_bus: %s\n", bsk_detail());

    /* Handles close before their bus. The worker's consumer closes when the worker ends. */
    if (worker.node && bsk_stop(rt, worker) == BSK_OK) bsk_join(rt, worker, TIMEOUT_MS, NULL);
    bsk_producer_close(jobs);
    bsk_bus_close(bus);
    bsk_shutdown(rt, TIMEOUT_MS);
    return err != BSK_OK;
}
