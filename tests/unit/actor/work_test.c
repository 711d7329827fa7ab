#include "support/probe.h"

#include "actor/internal.h"

static bsk_err report_then_reply(bsk_ctx *ctx, const void *args) {
    int last = ((const note *)args)->value;
    for (int i = 1; i < last; i++) bsk_send_exempt(ctx, bsk_self(ctx), bsk_parent(ctx), NOTE(i));
    return last ? bsk_reply(ctx, NOTE(last)) : bsk_fail(BSK_ENOTFOUND, "nothing to count");
}

static bsk_err start_counting(bsk_ctx *ctx, void *last) {
    return bsk_run_blocking(ctx, BSK_POOL_STORE_READS, report_then_reply,
                            BSK_MSG(note, (note *)last), BSK_FOREVER, 7);
}

static void reports_arrive_in_order_and_then_the_result(void **state) {
    world *w = *state;
    probe *caller = probe_new(w, w->rt, NULL);
    assert_ok(probe_run(caller, start_counting, &(note){3}));
    expect_only(caller, "1 2 3#7");
}

static void a_failure_is_the_result(void **state) {
    world *w = *state;
    probe *caller = probe_new(w, w->rt, NULL);
    assert_ok(probe_run(caller, start_counting, &(note){0}));
    assert_contains(expect_only(caller, "error(ENOTFOUND)#7").text, "nothing to count");
}

typedef struct {
    bsk_pid observer;
    bsk_flush_marker flush;
    int batched;
} batcher;
static BSK_MESSAGE(batcher);

static bsk_err on_query(bsk_ctx *ctx, batcher *self, const query *burst) {
    (void)self;
    for (int i = 0; i < burst->value; i++) bsk_send(ctx, bsk_self(ctx), NOTE(i));
    return BSK_OK;
}

static bsk_err on_note(bsk_ctx *ctx, batcher *self, const note *item) {
    (void)item;
    self->batched++;
    return bsk_flush_schedule(ctx, &self->flush);
}

static bsk_err on_flush(bsk_ctx *ctx, batcher *self, const bsk_flush_due *due) {
    (void)due;
    bsk_flush_arrived(&self->flush);
    note batch = {self->batched};
    self->batched = 0;
    return bsk_send(ctx, self->observer, BSK_MSG(note, &batch));
}
BSK_ACTOR(batching, batcher, (query, on_query), (note, on_note), (bsk_flush_due, on_flush));

static void one_flush_covers_all_that_was_queued(void **state) {
    world *w = *state;
    probe *observer = probe_new(w, w->rt, NULL);
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(batching, &(batcher){.observer = observer->pid}), QUERY(5),
                        NULL, &pid));
    expect_only(observer, "5");
    assert_ok(bsk_send(w->rt, pid, QUERY(2)));
    expect_only(observer, "2");
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(reports_arrive_in_order_and_then_the_result),
        cmocka_unit_test(a_failure_is_the_result),
        cmocka_unit_test(one_flush_covers_all_that_was_queued),
    };
    return RUN_ON_BOTH(anywhere);
}
