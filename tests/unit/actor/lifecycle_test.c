#include "support/probe.h"

static void send_notes(probe *sender, bsk_pid to, int first, int last) {
    for (int i = first; i <= last; i++) assert_ok(probe_send(sender, to, NOTE(i)));
}

static void a_pill_ends_an_actor_after_the_mail_before_it(void **state) {
    world *w = *state;
    probe *dead = probe_dead_letters(w, w->rt);
    probe *sender = probe_new(w, w->rt, NULL);
    probe *victim = with_hooks(probe_new(w, w->rt, NULL));
    probe *watchers[] = {probe_watching(w, victim->pid), probe_watching(w, victim->pid)};
    probe_hold(victim);
    send_notes(sender, victim->pid, 1, 5);
    assert_ok(probe_call(sender, bsk_poison, victim->pid));
    send_notes(sender, victim->pid, 6, 8);
    probe_release(victim);
    expect_only(victim, "1 2 3 4 5 stopping(poisoned)");
    expect_only(dead, "dead(ECLOSED,6) dead(ECLOSED,7) dead(ECLOSED,8)");
    for (size_t i = 0; i < COUNT_OF(watchers); i++)
        assert_pid_equal(expect_only(watchers[i], "down(poisoned)").pid, victim->pid);
    expect_nothing(sender);
}

static void a_stop_lets_only_the_message_in_hand_end(void **state) {
    world *w = *state;
    probe *dead = probe_dead_letters(w, w->rt);
    probe *sender = probe_new(w, w->rt, NULL);
    probe *victim = with_hooks(probe_new(w, w->rt, NULL));
    probe *watcher = probe_watching(w, victim->pid);
    probe_hold(victim); /* the first of five */
    send_notes(sender, victim->pid, 2, 5);
    assert_ok(bsk_stop(w->rt, victim->pid));
    expect_nothing(watcher);
    assert_ok(probe_send(victim, watcher->pid, NOTE(1)));
    probe_release(victim);
    expect_only(victim, "stopping(stopped)");
    expect_only(dead, "dead(ECLOSED,2) dead(ECLOSED,3) dead(ECLOSED,4) dead(ECLOSED,5)");
    expect_only(watcher, "1 down(stopped)");
    expect_nothing(sender);
}

static void a_stopped_actor_refuses_mail_while_still_busy(void **state) {
    world *w = *state;
    probe *sender = probe_new(w, w->rt, NULL);
    probe *victim = probe_new(w, w->rt, NULL);
    probe_hold(victim);
    assert_ok(bsk_stop(w->rt, victim->pid));
    assert_ok(probe_send(sender, victim->pid, NOTE(1)));
    expect_only(sender, "error(ENOACTOR)");
}

static void finishing_handles_all_queued_mail_and_refuses_more(void **state) {
    world *w = *state;
    probe *sender = probe_new(w, w->rt, NULL);
    probe *p = with_hooks(probe_new(w, w->rt, NULL));
    probe *watcher = probe_watching(w, p->pid);
    probe_hold(p);
    for (int i = 0; i < 1000; i++) assert_ok(bsk_send(w->rt, p->pid, NOTE(7)));
    assert_ok(bsk_finish(w->rt, p->pid));
    assert_ok(probe_send(sender, p->pid, NOTE(8)));
    expect_only(sender, "error(ENOACTOR)");
    probe_release(p);
    for (int i = 0; i < 1000; i++) expect(p, "7");
    expect_only(p, "stopping(finished)");
    expect_only(watcher, "down(finished)");
    assert_int_equal(dead_letter_count(w->rt), 1);
}

static void a_stop_overtakes_a_pill_and_a_finish(void **state) {
    world *w = *state;
    probe *p = with_hooks(probe_new(w, w->rt, NULL));
    probe_hold(p);
    assert_ok(bsk_send(w->rt, p->pid, NOTE(1)));
    assert_ok(bsk_poison(w->rt, p->pid));
    assert_ok(bsk_finish(w->rt, p->pid));
    assert_ok(bsk_stop(w->rt, p->pid));
    assert_ok(bsk_stop(w->rt, p->pid));
    probe_release(p);
    expect_only(p, "stopping(stopped)");
    WAIT_UNTIL(w, dead_letter_count(w->rt) == 1);
}

static bsk_err (*const endings[])(bsk_ctx *, bsk_pid) = {bsk_stop, bsk_poison, bsk_finish};

static void ending_needs_no_room(void **state) {
    world *w = *state;
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        probe *p = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .mailbox = 2));
        probe_hold(p);
        probe_fill(p);
        assert_ok(endings[i](bsk_outside(w->rt), p->pid));
        probe_release(p);
        assert_ok(bsk_join(w->rt, p->pid, PATIENCE_MS, NULL));
    }
}

static void ending_an_actor_that_is_gone_does_nothing(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    bsk_pid gone = departed_pid(w, w->rt);
    for (size_t i = 0; i < COUNT_OF(endings); i++) assert_ok(probe_call(p, endings[i], gone));
    expect_nothing(p);
    assert_int_equal(dead_letter_count(w->rt), 0);
}

static void an_actor_can_end_itself_in_each_way(void **state) {
    world *w = *state;
    const char *words[] = {"stopping(stopped)", "1 stopping(poisoned)", "1 stopping(finished)"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        probe *p = with_hooks(probe_new(w, w->rt, NULL));
        probe_hold(p);
        assert_ok(probe_send(p, p->pid, NOTE(1)));
        assert_ok(probe_call(p, endings[i], p->pid));
        probe_release(p);
        expect_only(p, words[i]);
    }
}

static void hooks_run_from_the_top_and_removals_from_the_bottom(void **state) {
    world *w = *state;
    probe *top = with_hooks(probe_new(w, w->rt, NULL));
    probe *middle = with_hooks(probe_child(top, NULL));
    probe *bottom = with_hooks(probe_child(middle, NULL));
    probe *watcher = probe_watching(w, top->pid);
    assert_ok(probe_watch(watcher, middle->pid));
    assert_ok(probe_watch(watcher, bottom->pid));
    world_settle(w);
    assert_ok(bsk_stop(w->rt, top->pid));

    long top_hook = expect(top, "stopping(stopped)").order;
    long middle_hook = expect(middle, "stopping(parent)").order;
    long bottom_hook = expect(bottom, "stopping(parent)").order;
    assert_true(top_hook < middle_hook && middle_hook < bottom_hook);
    assert_pid_equal(expect(watcher, "down(parent)").pid, bottom->pid);
    assert_pid_equal(expect(watcher, "down(parent)").pid, middle->pid);
    assert_pid_equal(expect_only(watcher, "down(stopped)").pid, top->pid);
}

static void a_childs_end_leaves_its_family_alone(void **state) {
    world *w = *state;
    probe *parent = with_hooks(probe_new(w, w->rt, NULL));
    probe *child = probe_child(parent, NULL);
    probe *sibling = with_hooks(probe_child(parent, NULL));
    assert_ok(bsk_stop(w->rt, child->pid));
    assert_ok(bsk_join(w->rt, child->pid, PATIENCE_MS, NULL));
    expect_nothing(parent);
    expect_nothing(sibling);
}

typedef struct {
    bsk_state child;
    bsk_pid heir;
    atomic_bool *dropped;
} estate;

static void drop_estate(void *value) {
    *((estate *)value)->dropped = true;
}
static BSK_MESSAGE(estate, .drop = drop_estate);

static bsk_err have_a_child(bsk_ctx *ctx, estate *self, const bsk_started *msg) {
    (void)msg;
    bsk_pid child;
    bsk_err err = bsk_spawn(ctx, self->child, BSK_NO_MSG,
                            BSK_OPTIONS(bsk_spawn_options, .name = "child"), &child);
    return err ? err : bsk_send(ctx, self->heir, NOTE(1));
}

static bsk_err last_words(bsk_ctx *ctx, estate *self, const bsk_stopping *msg) {
    (void)msg;
    bsk_pid child;
    bool child_lives = bsk_lookup(ctx, "child", &child) == BSK_OK;
    bsk_send(ctx, self->heir, NOTE(child_lives ? 2 : -2));
    return bsk_fail(BSK_EFAILED, "this is ignored");
}
BSK_ACTOR(testator, estate, (bsk_started, have_a_child), (bsk_stopping, last_words));

static void a_parents_state_and_name_outlive_a_stuck_child(void **state) {
    world *w = *state;
    probe *heir = probe_new(w, w->rt, NULL);
    probe *child = probe_unspawned(w, w->rt);
    atomic_bool *dropped = world_alloc(w, sizeof *dropped, NULL);
    bsk_pid parent;
    assert_ok(bsk_spawn(w->rt,
                        BSK_STATE(testator, &(estate){probe_state(child), heir->pid, dropped}),
                        BSK_NO_MSG, BSK_OPTIONS(bsk_spawn_options, .name = "parent"), &parent));
    expect(heir, "1");
    assert_ok(probe_watch(heir, parent));
    assert_ok(bsk_lookup(w->rt, "child", &child->pid));
    probe_hold(child);
    assert_ok(bsk_stop(w->rt, parent));
    expect_only(heir, "2");
    assert_false(*dropped);
    assert_ok(bsk_lookup(w->rt, "parent", &parent));

    probe_release(child);
    expect_only(heir, "down(stopped)");
    assert_true(*dropped);
    assert_err(bsk_lookup(w->rt, "parent", &parent), BSK_ENOTFOUND);
}

static bsk_err extend_chain(bsk_ctx *ctx, bsk_pid *witness, const note *left);
static BSK_MESSAGE(bsk_pid);
BSK_ACTOR(chain, bsk_pid, (note, extend_chain));

static bsk_err extend_chain(bsk_ctx *ctx, bsk_pid *witness, const note *left) {
    if (left->value == 0) return bsk_send(ctx, *witness, NOTE(0));
    return bsk_spawn(ctx, BSK_STATE(chain, witness), NOTE(left->value - 1), NULL, NULL);
}

static void a_very_deep_family_ends_without_exhausting_the_stack(void **state) {
    world *w = *state;
    probe *witness = probe_new(w, w->rt, NULL);
    bsk_pid top;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(chain, &witness->pid), NOTE(50000), NULL, &top));
    bsk_pid bottom = expect(witness, "0").sender;
    assert_ok(bsk_stop(w->rt, top));
    assert_ok(bsk_join(w->rt, top, PATIENCE_MS, NULL));
    assert_err(bsk_ask(w->rt, bottom, NOTE(0), PATIENCE_MS, BSK_NO_OUT), BSK_ENOACTOR);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pill_ends_an_actor_after_the_mail_before_it),
        cmocka_unit_test(a_stop_lets_only_the_message_in_hand_end),
        cmocka_unit_test(a_stopped_actor_refuses_mail_while_still_busy),
        cmocka_unit_test(finishing_handles_all_queued_mail_and_refuses_more),
        cmocka_unit_test(a_stop_overtakes_a_pill_and_a_finish),
        cmocka_unit_test(ending_needs_no_room),
        cmocka_unit_test(ending_an_actor_that_is_gone_does_nothing),
        cmocka_unit_test(an_actor_can_end_itself_in_each_way),
        cmocka_unit_test(hooks_run_from_the_top_and_removals_from_the_bottom),
        cmocka_unit_test(a_childs_end_leaves_its_family_alone),
        cmocka_unit_test(a_parents_state_and_name_outlive_a_stuck_child),
        cmocka_unit_test(a_very_deep_family_ends_without_exhausting_the_stack),
    };
    return RUN_ON_BOTH(tests);
}
