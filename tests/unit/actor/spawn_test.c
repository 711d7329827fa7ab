#include "support/probe.h"

#include <stdio.h>

#define NAMED(text) BSK_OPTIONS(bsk_spawn_options, .name = (text))

static bsk_err add(bsk_ctx *ctx, note *sum, const query *msg) {
    sum->value += msg->value;
    return bsk_reply(ctx, BSK_MSG(note, sum));
}
BSK_ACTOR(adder, note, (query, add));

static int ask_sum(world *w, bsk_pid pid, int more) {
    note sum;
    assert_ok(bsk_ask(w->rt, pid, QUERY(more), PATIENCE_MS, BSK_OUT(note, &sum)));
    return sum.value;
}

static void each_actor_gets_its_own_copy_of_the_state(void **state) {
    world *w = *state;
    note first = {100};
    bsk_pid given;
    bsk_pid zeroed;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(adder, &first), BSK_NO_MSG, NULL, &given));
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(adder), BSK_NO_MSG, NULL, &zeroed));
    first.value = -1;
    assert_int_equal(ask_sum(w, given, 1), 101);
    assert_int_equal(ask_sum(w, zeroed, 2), 2);
    assert_int_equal(ask_sum(w, given, 1), 102);
    assert_int_equal(first.value, -1);
}

static void the_start_hook_runs_then_the_start_message_then_mail(void **state) {
    world *w = *state;
    probe *p = probe_unspawned(w, w->rt);
    assert_ok(bsk_spawn(w->rt, probe_state(p), NOTE(1), NULL, &p->pid));
    assert_ok(bsk_send(w->rt, p->pid, NOTE(2)));
    expect_only(p, "started(0) 1 2");
}

static bsk_err spawn_with_a_query(bsk_ctx *ctx, void *arg) {
    (void)arg;
    return bsk_spawn(ctx, BSK_STATE(adder, &(note){1}), QUERY(2), NULL, NULL);
}

static void the_start_message_comes_from_the_parent(void **state) {
    world *w = *state;
    probe *parent = probe_new(w, w->rt, NULL);
    assert_ok(probe_run(parent, spawn_with_a_query, NULL));
    expect_only(parent, "3");
}

typedef struct {
    bsk_pid self;
    bsk_pid parent;
    bsk_runtime *rt;
} identity;

static bsk_err identify(bsk_ctx *ctx, void *arg) {
    *(identity *)arg = (identity){bsk_self(ctx), bsk_parent(ctx), bsk_runtime_of(ctx)};
    return BSK_OK;
}

static void an_actor_knows_itself_its_parent_and_its_runtime(void **state) {
    world *w = *state;
    probe *parent = probe_new(w, w->rt, NULL);
    probe *child = probe_child(parent, NULL);
    identity said;
    assert_ok(probe_run(parent, identify, &said));
    assert_pid_equal(said.parent, bsk_root(w->rt));
    assert_ok(probe_run(child, identify, &said));
    assert_pid_equal(said.self, child->pid);
    assert_pid_equal(said.parent, parent->pid);
    assert_ptr_equal(said.rt, w->rt);
    assert_ok(identify(bsk_outside(w->rt), &said));
    assert_pid_equal(said.self, BSK_NO_PID);
    assert_pid_equal(said.parent, BSK_NO_PID);
}

static void a_name_belongs_to_one_actor_at_a_time(void **state) {
    world *w = *state;
    char name[] = "clerk";
    probe *first = probe_new(w, w->rt, NAMED(name));
    name[0] = 'X';
    bsk_pid found;
    assert_ok(bsk_lookup(w->rt, "clerk", &found));
    assert_pid_equal(found, first->pid);
    probe *rival = probe_unspawned(w, w->rt);
    assert_err(bsk_spawn(w->rt, probe_state(rival), NOTE(1), NAMED("clerk"), NULL), BSK_EEXISTS);
    assert_contains(bsk_detail(), "clerk");
    expect_nothing(rival);

    assert_ok(bsk_stop(w->rt, first->pid));
    assert_ok(bsk_join(w->rt, first->pid, PATIENCE_MS, NULL));
    assert_err(bsk_lookup(w->rt, "clerk", &found), BSK_ENOTFOUND);
    probe *second = probe_new(w, w->rt, NAMED("clerk"));
    assert_ok(bsk_lookup(w->rt, "clerk", &found));
    assert_pid_equal(found, second->pid);
}

static void a_name_has_at_most_255_bytes(void **state) {
    world *w = *state;
    char name[257] = {0};
    memset(name, 'n', 256);
    assert_err(bsk_spawn(w->rt, BSK_ZERO_STATE(adder), BSK_NO_MSG, NAMED(name), NULL), BSK_EINVAL);
    name[255] = '\0';
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(adder), BSK_NO_MSG, NAMED(name), NULL));
}

static void thousands_of_actors_keep_their_own_names_and_states(void **state) {
    world *w = *state;
    enum { CROWD = 5000 };
    char name[16];
    for (int i = 0; i < CROWD; i++) {
        (void)snprintf(name, sizeof name, "a%d", i);
        assert_ok(bsk_spawn(w->rt, BSK_STATE(adder, &(note){i}), BSK_NO_MSG, NAMED(name), NULL));
    }
    for (int i = 0; i < CROWD; i += 37) {
        (void)snprintf(name, sizeof name, "a%d", i);
        bsk_pid pid;
        assert_ok(bsk_lookup(w->rt, name, &pid));
        assert_int_equal(ask_sum(w, pid, 0), i);
    }
}

static void options_without_their_size_are_refused(void **state) {
    world *w = *state;
    bsk_spawn_options sizeless = {.name = "x"};
    assert_err(bsk_spawn(w->rt, BSK_ZERO_STATE(adder), BSK_NO_MSG, &sizeless, NULL), BSK_EINVAL);
    assert_err(bsk_spawn(w->rt, (bsk_state){0}, BSK_NO_MSG, NULL, NULL), BSK_EINVAL);
}

static void a_start_message_without_a_value_is_refused(void **state) {
    world *w = *state;
    bsk_msg hollow = {BSK_TYPE(note), NULL};
    assert_refusal(bsk_spawn(w->rt, BSK_ZERO_STATE(adder), hollow, NULL, NULL), BSK_EINVAL,
                   "the start message is NULL");
}

static void options_from_an_older_header_get_defaults_for_the_rest(void **state) {
    world *w = *state;
    bsk_spawn_options older;
    memset(&older, 0xff, sizeof older);
    older.size = offsetof(bsk_spawn_options, mailbox);
    older.name = "old";
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(adder), BSK_NO_MSG, &older, NULL));
    assert_ok(bsk_lookup(w->rt, "old", &pid));
    assert_int_equal(ask_sum(w, pid, 5), 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_actor_gets_its_own_copy_of_the_state),
        cmocka_unit_test(the_start_hook_runs_then_the_start_message_then_mail),
        cmocka_unit_test(the_start_message_comes_from_the_parent),
        cmocka_unit_test(an_actor_knows_itself_its_parent_and_its_runtime),
        cmocka_unit_test(a_name_belongs_to_one_actor_at_a_time),
        cmocka_unit_test(a_name_has_at_most_255_bytes),
        cmocka_unit_test(thousands_of_actors_keep_their_own_names_and_states),
        cmocka_unit_test(options_without_their_size_are_refused),
        cmocka_unit_test(a_start_message_without_a_value_is_refused),
        cmocka_unit_test(options_from_an_older_header_get_defaults_for_the_rest),
    };
    return RUN_ON_BOTH(tests);
}
