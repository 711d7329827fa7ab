/* The dispatcher interface, proved by one that an application could write: it hands the stream to
 * its twin in the other runtime a few bytes at a time. */
#include "support/probe.h"

#include <busker/dispatcher.h>

typedef struct {
    bsk_runtime *rt;
    bsk_pid dispatcher;
    atomic_int refusals; /* by bsk_link_receive */
} thread_state;

typedef struct {
    thread_state *here;
    thread_state *there;
    dice dice;
} app_client_state;
static BSK_MESSAGE(app_client_state);

typedef struct {
    size_t size;
    uint8_t bytes[7];
} sliver;
static BSK_MESSAGE(sliver);

static bsk_err carry_in_slivers(void *user, bsk_bytes bytes) {
    app_client_state *self = user;
    for (size_t at = 0; at < bytes.size;) {
        sliver piece = {.size = 1 + dice_roll(&self->dice, sizeof piece.bytes)};
        if (piece.size > bytes.size - at) piece.size = bytes.size - at;
        memcpy(piece.bytes, (const uint8_t *)bytes.data + at, piece.size);
        at += piece.size;
        bsk_err err = bsk_send(self->there->rt, self->there->dispatcher, BSK_MSG(sliver, &piece));
        if (err) return err;
    }
    return BSK_OK;
}

static bsk_err on_outgoing(bsk_ctx *ctx, app_client_state *self, const bsk_outgoing *msg) {
    if (msg->node == bsk_this_node(self->there->rt))
        return bsk_link_take(ctx, msg->node, carry_in_slivers, self);
    bsk_link_ended(ctx, msg->node, "no road leads there");
    return BSK_OK;
}

static bsk_err on_sliver(bsk_ctx *ctx, app_client_state *self, const sliver *msg) {
    bsk_node from = bsk_this_node(self->there->rt);
    if (bsk_link_receive(ctx, from, (bsk_bytes){msg->bytes, msg->size}) == BSK_OK) return BSK_OK;
    bsk_link_ended(ctx, from, "nonsense on the road");
    self->here->refusals++;
    return BSK_OK;
}
BSK_ACTOR(app_client, app_client_state, (bsk_outgoing, on_outgoing), (sliver, on_sliver));

/* Neither runtime may be freed while the other's app client can still call on it. */
static void dismiss_couriers(void *block) {
    thread_state *ends = block;
    for (int i = 0; i < 2; i++) {
        assert_ok(bsk_stop(ends[i].rt, ends[i].dispatcher));
        assert_ok(bsk_join(ends[i].rt, ends[i].dispatcher, PATIENCE_MS, NULL));
    }
}

static thread_state *build_road(world *w) {
    thread_state *ends = world_alloc(w, 2 * sizeof *ends, dismiss_couriers);
    ends[0].rt = w->rt;
    ends[1].rt = world_add_runtime(w, NULL);
    for (int i = 0; i < 2; i++) {
        app_client_state first = {&ends[i], &ends[!i], {dice_next(&w->dice)}};
        assert_ok(
            bsk_spawn_dispatcher(ends[i].rt, BSK_STATE(app_client, &first), &ends[i].dispatcher));
    }
    return ends;
}

static void the_stream_may_be_cut_into_pieces_anywhere(void **state) {
    world *w = *state;
    probe *far = probe_new(w, build_road(w)[1].rt, NULL);
    probe *near = probe_watching(w, far->pid);
    for (int i = 0; i < 100; i++) {
        assert_ok(probe_send(near, far->pid, QUERY(1)));
        assert_ok(probe_request(near, far->pid, STRAY, NEVER_MS, 2));
    }
    assert_ok(probe_call(near, bsk_poison, far->pid));
    int replies = 0;
    for (int i = 0; i < 200; i++) replies += strcmp(probe_next(near).word, "1") == 0;
    assert_int_equal(replies, 100);
    expect_only(near, "down(poisoned)");
}

static void the_dispatchers_reason_reaches_the_sender(void **state) {
    world *w = *state;
    bsk_pid nowhere = {bsk_this_node(build_road(w)[1].rt) + 1, 1};
    assert_err(bsk_ask(w->rt, nowhere, QUERY(1), NEVER_MS, BSK_NO_OUT), BSK_EUNREACHABLE);
    assert_contains(bsk_detail(), "no road leads there");
    assert_contains(expect(probe_watching(w, nowhere), "down(unreachable)").text, "no road");
}

static void a_runtime_has_one_dispatcher_and_its_end_ends_every_link(void **state) {
    world *w = *state;
    thread_state *ends = build_road(w);
    assert_err(bsk_spawn_dispatcher(w->rt, BSK_ZERO_STATE(app_client), NULL), BSK_EEXISTS);
    probe *far = probe_new(w, ends[1].rt, NULL);
    probe *near = probe_watching(w, far->pid);
    assert_ok(bsk_ask(w->rt, far->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
    assert_ok(bsk_stop(w->rt, ends[0].dispatcher));
    expect_only(near, "down(unreachable)");
    assert_err(bsk_ask(w->rt, far->pid, QUERY(1), NEVER_MS, BSK_NO_OUT), BSK_EUNREACHABLE);
}

static void random_bytes_end_the_link_and_harm_no_actor(void **state) {
    world *w = *state;
    thread_state *ends = build_road(w);
    probe *p = with_hooks(probe_new(w, w->rt, NULL));
    for (int i = 0; i < 20000; i++) {
        sliver noise = {.size = sizeof noise.bytes};
        /* Small bytes look like tags and lengths more often. */
        uint64_t bits = dice_next(&w->dice) & (i % 2 ? UINT64_C(0x1f1f1f1f1f1f1f1f) : UINT64_MAX);
        memcpy(noise.bytes, &bits, sizeof noise.bytes);
        assert_ok(bsk_send(w->rt, ends[0].dispatcher, BSK_MSG(sliver, &noise)));
    }
    WAIT_UNTIL(w, ends[0].refusals > 0);
    assert_ok(bsk_finish(w->rt, ends[0].dispatcher));
    assert_ok(bsk_join(w->rt, ends[0].dispatcher, PATIENCE_MS, NULL));
    assert_ok(bsk_ask(w->rt, p->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
    expect_only(p, "query(1)");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_stream_may_be_cut_into_pieces_anywhere),
        cmocka_unit_test(the_dispatchers_reason_reaches_the_sender),
        cmocka_unit_test(a_runtime_has_one_dispatcher_and_its_end_ends_every_link),
        cmocka_unit_test(random_bytes_end_the_link_and_harm_no_actor),
    };
    return RUN_ON_BOTH(tests);
}
