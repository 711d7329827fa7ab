#include "support/probe.h"
#include "support/trees.h"

#include <busker/timer.h>
#include <stdalign.h>

/* A struct that holds a pointer. It counts its live copies, and cloning fails when told to. */
typedef struct {
    atomic_int copies;
    atomic_bool jammed;
} press;

typedef struct {
    press *press;
} leaflet;

static bsk_err clone_leaflet(void *copy) {
    press *p = ((leaflet *)copy)->press;
    if (p->jammed) return bsk_fail(BSK_EFAILED, "the press is jammed");
    p->copies++;
    return BSK_OK;
}

static void drop_leaflet(void *value) {
    press *p = ((leaflet *)value)->press;
    if (p) p->copies--;
}
static BSK_MESSAGE(leaflet, .clone = clone_leaflet, .drop = drop_leaflet);

typedef struct {
    alignas(max_align_t) uint8_t bytes[100000];
} crate;
static BSK_MESSAGE(crate);

static bsk_err echo(bsk_ctx *ctx, bsk_none *none, const bsk_any *msg) {
    (void)none;
    if ((uintptr_t)msg->value % alignof(max_align_t)) return bsk_fail(BSK_EFAILED, "misaligned");
    return bsk_reply(ctx, *msg);
}
BSK_ACTOR(mirror, bsk_none, (leaflet, NULL), (crate, NULL), (Sample__Tree, NULL), (bsk_any, echo));

static bsk_pid spawn_mirror(world *w) {
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(mirror), BSK_NO_MSG, NULL, &pid));
    return pid;
}

static void a_send_copies_its_value(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    probe_hold(p);
    note value = {1};
    assert_ok(bsk_send(w->rt, p->pid, BSK_MSG(note, &value)));
    value.value = 2;
    probe_release(p);
    expect(p, "1");
}

static void a_large_struct_arrives_whole(void **state) {
    world *w = *state;
    crate *crates = world_alloc(w, 2 * sizeof *crates, NULL);
    for (size_t i = 0; i < sizeof crates->bytes; i++)
        crates->bytes[i] = (uint8_t)dice_next(&w->dice);
    assert_ok(bsk_ask(w->rt, spawn_mirror(w), BSK_MSG(crate, &crates[0]), PATIENCE_MS,
                      BSK_OUT(crate, &crates[1])));
    assert_memory_equal(&crates[0], &crates[1], sizeof *crates);
}

static void an_asker_owns_the_reply_that_it_is_given(void **state) {
    world *w = *state;
    press *p = world_alloc(w, sizeof *p, NULL);
    bsk_pid pid = spawn_mirror(w);
    leaflet filled;
    leaflet *allocated;
    assert_ok(bsk_ask(w->rt, pid, BSK_MSG(leaflet, &(leaflet){p}), PATIENCE_MS,
                      BSK_OUT(leaflet, &filled)));
    assert_ok(bsk_ask(w->rt, pid, BSK_MSG(leaflet, &filled), PATIENCE_MS,
                      BSK_OUT_NEW(leaflet, &allocated)));
    assert_ok(bsk_ask(w->rt, pid, BSK_MSG(leaflet, &filled), PATIENCE_MS, BSK_NO_OUT));
    world_shut_down(w, w->rt);
    assert_int_equal(p->copies, 2);
    bsk_release(allocated);
    assert_int_equal(p->copies, 1);
}

static bsk_err set_timers(bsk_ctx *ctx, void *arg) {
    bsk_err err = bsk_after(ctx, NEVER_MS, BSK_MSG(leaflet, &(leaflet){arg}), NULL);
    return err ? err : bsk_every(ctx, 1, BSK_MSG(leaflet, &(leaflet){arg}), NULL);
}

static void every_copy_is_dropped_whatever_becomes_of_it(void **state) {
    world *w = *state;
    press *p = world_alloc(w, sizeof *p, NULL);
    bsk_msg msg = BSK_MSG(leaflet, &(leaflet){p});
    probe_dead_letters(w, w->rt);
    probe *busy = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .mailbox = 3));
    assert_ok(probe_run(probe_new(w, w->rt, NULL), set_timers, p));
    assert_ok(bsk_send(w->rt, spawn_mirror(w), msg));
    assert_ok(bsk_send(w->rt, departed_pid(w, w->rt), msg));
    probe_hold(busy);
    assert_ok(bsk_send(w->rt, busy->pid, msg));
    probe_fill(busy);
    assert_err(bsk_send(w->rt, busy->pid, msg), BSK_EFULL);
    assert_ok(bsk_stop(w->rt, busy->pid));
    world_pass(w, 3);
    probe_release(busy);
    world_shut_down(w, w->rt);
    assert_int_equal(p->copies, 0);
}

static void a_failed_clone_fails_the_send_and_takes_no_room(void **state) {
    world *w = *state;
    press *p = world_alloc(w, sizeof *p, NULL);
    probe *receiver = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .mailbox = 2));
    p->jammed = true;
    for (int i = 0; i < 5; i++)
        assert_err(bsk_send(w->rt, receiver->pid, BSK_MSG(leaflet, &(leaflet){p})), BSK_EFAILED);
    assert_contains(bsk_detail(), "jammed");
    assert_int_equal(p->copies, 0);
    assert_ok(bsk_ask(w->rt, receiver->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
}

static bsk_err read_leaflet(bsk_ctx *ctx, leaflet *self, const leaflet *msg) {
    (void)ctx;
    return self->press == msg->press ? BSK_OK : BSK_EINVAL;
}
static bsk_err break_down(bsk_ctx *ctx, leaflet *self, const fault *msg) {
    (void)ctx;
    (void)self;
    return (bsk_err)msg->value;
}
BSK_ACTOR(reader, leaflet, (leaflet, read_leaflet), (fault, break_down));

static void restarts_clone_and_drop_the_state_and_the_start_message(void **state) {
    world *w = *state;
    press *p = world_alloc(w, sizeof *p, NULL);
    leaflet first = {p};
    bsk_supervision *restart = BSK_OPTIONS(bsk_supervision, .directive = BSK_RESTART);
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(reader, &first), BSK_MSG(leaflet, &first),
                        BSK_OPTIONS(bsk_spawn_options, .supervision = restart), &pid));
    for (int i = 0; i < 3; i++)
        assert_err(bsk_ask(w->rt, pid, FAULT(BSK_ENET), PATIENCE_MS, BSK_NO_OUT), BSK_ENET);
    p->jammed = true;
    assert_ok(bsk_send(w->rt, pid, FAULT(BSK_ENET)));
    assert_ok(bsk_join(w->rt, pid, PATIENCE_MS, NULL));
    world_shut_down(w, w->rt);
    assert_int_equal(p->copies, 0);
}

static void a_protobuf_message_is_copied_deeply(void **state) {
    world *w = *state;
    Sample__Tree *tree = tree_new();
    Sample__Tree *back;
    assert_ok(bsk_ask(w->rt, spawn_mirror(w), BSK_MSG(Sample__Tree, tree), PATIENCE_MS,
                      BSK_OUT_NEW(Sample__Tree, &back)));
    tree_free(tree);
    world_shut_down(w, w->rt);
    assert_true(tree_is_like_new(back));
    bsk_release(back);
}

static void misused_protobuf_messages_are_refused(void **state) {
    world *w = *state;
    bsk_pid pid = spawn_mirror(w);
    Sample__Tree tree = {0};
    assert_err(bsk_send(w->rt, pid, BSK_MSG(Sample__Tree, &tree)), BSK_EINVAL);
    sample__tree__init(&tree);
    assert_err(bsk_ask(w->rt, pid, BSK_MSG(Sample__Tree, &tree), PATIENCE_MS,
                       BSK_OUT(Sample__Tree, &tree)),
               BSK_EINVAL);
    tree.trunk = &tree;
    assert_err(bsk_send(w->rt, pid, BSK_MSG(Sample__Tree, &tree)), BSK_EINVAL);
}

static bsk_err show_tree(bsk_ctx *ctx, Sample__Tree *tree, const query *msg) {
    (void)msg;
    return bsk_reply(ctx, NOTE(tree_is_like_new(tree)));
}
BSK_ACTOR(gardener, Sample__Tree, (query, show_tree));

static void a_protobuf_message_can_be_a_state(void **state) {
    world *w = *state;
    Sample__Tree *tree = tree_new();
    bsk_pid given;
    bsk_pid zeroed;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(gardener, tree), BSK_NO_MSG, NULL, &given));
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(gardener), BSK_NO_MSG, NULL, &zeroed));
    tree_free(tree);
    note alike;
    assert_ok(bsk_ask(w->rt, given, QUERY(0), PATIENCE_MS, BSK_OUT(note, &alike)));
    assert_true(alike.value);
    assert_ok(bsk_ask(w->rt, zeroed, QUERY(0), PATIENCE_MS, BSK_OUT(note, &alike)));
    assert_false(alike.value);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_send_copies_its_value),
        cmocka_unit_test(a_large_struct_arrives_whole),
        cmocka_unit_test(an_asker_owns_the_reply_that_it_is_given),
        cmocka_unit_test(every_copy_is_dropped_whatever_becomes_of_it),
        cmocka_unit_test(a_failed_clone_fails_the_send_and_takes_no_room),
        cmocka_unit_test(restarts_clone_and_drop_the_state_and_the_start_message),
        cmocka_unit_test(a_protobuf_message_is_copied_deeply),
        cmocka_unit_test(misused_protobuf_messages_are_refused),
        cmocka_unit_test(a_protobuf_message_can_be_a_state),
    };
    return RUN_ON_BOTH(tests);
}
