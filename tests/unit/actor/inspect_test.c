#include "support/probe.h"

#include <stdio.h>

typedef struct {
    bsk_pid wanted;
    int sightings;
    bsk_pid parent;
    uint32_t queued;
    char title[64];
} search;

static void look_at(void *user, const bsk_actor_info *actor) {
    search *s = user;
    if (!bsk_pid_equal(actor->pid, s->wanted)) return;
    s->sightings++;
    s->parent = actor->parent;
    s->queued = actor->queued;
    (void)snprintf(s->title, sizeof s->title, "%s %s", actor->type,
                   actor->name ? actor->name : "-");
}

static search look_for(world *w, bsk_pid pid) {
    search s = {.wanted = pid};
    bsk_list_actors(w->rt, look_at, &s);
    return s;
}

static void the_list_shows_each_living_actor_once(void **state) {
    world *w = *state;
    probe *parent = probe_new(w, w->rt, NULL);
    probe *child = probe_child(parent, BSK_OPTIONS(bsk_spawn_options, .name = "kid"));
    probe_hold(child);
    for (int i = 0; i < 5; i++) assert_ok(bsk_send(w->rt, child->pid, NOTE(i)));
    search s = look_for(w, child->pid);
    assert_int_equal(s.sightings, 1);
    assert_pid_equal(s.parent, parent->pid);
    assert_string_equal(s.title, "probe_actor kid");
    assert_int_equal(s.queued, 5);
    s = look_for(w, parent->pid);
    assert_string_equal(s.title, "probe_actor -");
    assert_int_equal(look_for(w, bsk_root(w->rt)).sightings, 1);
    assert_int_equal(look_for(w, departed_pid(w, w->rt)).sightings, 0);
}

static void stop_the_named(void *rt, const bsk_actor_info *actor) {
    bsk_pid pid;
    if (actor->name && bsk_lookup((bsk_runtime *)rt, actor->name, &pid) == BSK_OK)
        bsk_stop((bsk_runtime *)rt, pid);
}

static void a_visit_may_call_the_library(void **state) {
    world *w = *state;
    probe *named = with_hooks(probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .name = "x")));
    bsk_list_actors(w->rt, stop_the_named, w->rt);
    expect(named, "stopping(stopped)");
}

static void every_subscriber_gets_a_dead_letter_with_its_story(void **state) {
    world *w = *state;
    probe *subscribers[] = {probe_dead_letters(w, w->rt), probe_dead_letters(w, w->rt)};
    probe *sender = probe_new(w, w->rt, NULL);
    bsk_pid gone = departed_pid(w, w->rt);
    assert_ok(probe_send(sender, gone, NOTE(5)));
    for (size_t i = 0; i < COUNT_OF(subscribers); i++) {
        record letter = expect_only(subscribers[i], "dead(ENOACTOR,5)");
        assert_pid_equal(letter.from, sender->pid);
        assert_pid_equal(letter.pid, gone);
        assert_contains(letter.text, "note");
    }
    assert_int_equal(dead_letter_count(w->rt), 1);
}

static void a_reply_to_a_plain_thread_is_a_dead_letter(void **state) {
    world *w = *state;
    probe *dead = probe_dead_letters(w, w->rt);
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(bsk_send(w->rt, server->pid, QUERY(3)));
    assert_ok(expect(server, "query(3)").code);
    expect_only(dead, "dead(ENOACTOR,3)");
}

static bsk_err send_astray(bsk_ctx *ctx, bsk_none *none, const query *msg) {
    (void)none;
    (void)msg;
    return bsk_send(ctx, bsk_self(ctx), STRAY);
}
BSK_ACTOR(deaf, bsk_none, (note, NULL), (query, send_astray));

static void with_no_catch_all_declared_types_and_errors_are_dead_letters(void **state) {
    world *w = *state;
    probe *dead = probe_dead_letters(w, w->rt);
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(deaf), NOTE(1), NULL, &pid));
    expect_only(dead, "dead(EBADMSG,1)");
    assert_ok(bsk_send(w->rt, pid, QUERY(0)));
    assert_contains(expect(dead, "dead(EBADMSG)").text, "stray");
    assert_contains(expect_only(dead, "dead(EBADMSG)").text, "busker.v1.Error");
}

static uint64_t missed(world *w) {
    bsk_runtime_stats stats = {.size = sizeof stats};
    assert_ok(bsk_runtime_get_stats(w->rt, &stats));
    return stats.dead_letters_missed;
}

static bsk_err subscribe(bsk_ctx *ctx, void *arg) {
    (void)arg;
    return bsk_subscribe_dead_letters(ctx);
}

static bsk_err unsubscribe(bsk_ctx *ctx, void *arg) {
    (void)arg;
    bsk_unsubscribe_dead_letters(ctx);
    return BSK_OK;
}

static void lose_notes(world *w, bsk_pid gone, int count) {
    probe *sender = probe_new(w, w->rt, NULL);
    for (int i = 0; i < count; i++) {
        assert_ok(probe_send(sender, gone, NOTE(1)));
        expect(sender, "error(ENOACTOR)");
    }
}

static void a_full_or_dying_subscriber_starts_no_loop(void **state) {
    world *w = *state;
    bsk_pid gone = departed_pid(w, w->rt);
    probe *slow = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .mailbox = 4));
    assert_ok(probe_run(slow, subscribe, NULL));
    probe_hold(slow);
    lose_notes(w, gone, 100);
    WAIT_UNTIL(w, missed(w) >= 96);
    assert_ok(bsk_stop(w->rt, slow->pid));
    probe_release(slow);
    WAIT_UNTIL(w, missed(w) >= 100);
    world_settle(w);
    assert_int_equal(missed(w), 100);
    assert_int_equal(dead_letter_count(w->rt), 100);
}

static void a_subscription_is_single_and_ends_on_request_or_restart(void **state) {
    world *w = *state;
    bsk_pid gone = departed_pid(w, w->rt);
    bsk_supervision *restart = BSK_OPTIONS(bsk_supervision, .directive = BSK_RESTART);
    probe *p = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .supervision = restart));
    assert_ok(probe_run(p, subscribe, NULL));
    assert_ok(probe_run(p, subscribe, NULL));
    lose_notes(w, gone, 1);
    expect_only(p, "dead(ENOACTOR,1)");
    assert_ok(probe_run(p, unsubscribe, NULL));
    lose_notes(w, gone, 1);
    expect_nothing(p);

    assert_ok(probe_run(p, subscribe, NULL));
    assert_ok(bsk_send(w->rt, with_hooks(p)->pid, FAULT(BSK_EFAILED)));
    expect(p, "fault restarting(failed) started(1)");
    lose_notes(w, gone, 1);
    expect_nothing(p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_list_shows_each_living_actor_once),
        cmocka_unit_test(a_visit_may_call_the_library),
        cmocka_unit_test(every_subscriber_gets_a_dead_letter_with_its_story),
        cmocka_unit_test(a_reply_to_a_plain_thread_is_a_dead_letter),
        cmocka_unit_test(with_no_catch_all_declared_types_and_errors_are_dead_letters),
        cmocka_unit_test(a_full_or_dying_subscriber_starts_no_loop),
        cmocka_unit_test(a_subscription_is_single_and_ends_on_request_or_restart),
    };
    return RUN_ON_BOTH(tests);
}
