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

static void an_unbounded_mailbox_shows_its_whole_queue(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .mailbox = BSK_UNBOUNDED));
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    probe_hold(p);
    for (int i = 0; i < 3; i++) assert_ok(bsk_send(w->rt, p->pid, NOTE(i)));
    assert_int_equal(look_for(w, p->pid).queued, 3);
    probe_hold(far);
    for (int i = 3; i < 7; i++) assert_ok(probe_send(far, p->pid, NOTE(i)));
    WAIT_UNTIL(w, look_for(w, p->pid).queued == 7);
    probe_release(p);
    expect(p, "0 1 2 3 4 5 6");
    assert_int_equal(look_for(w, p->pid).queued, 0);
}

static void the_queue_is_exact_after_each_message(void **state) {
    world *w = *state;
    bsk_supervision *pause =
        BSK_OPTIONS(bsk_supervision, .directive = BSK_RESTART, .backoff_ms = 1000);
    probe *p = probe_new(
        w, w->rt,
        BSK_OPTIONS(bsk_spawn_options, .mailbox = BSK_UNBOUNDED, .cycle = 1, .supervision = pause));
    bsk_runtime *far = world_add_node(w, NULL);
    for (int round = 0; round < 3; round++) {
        if (round == 2) { /* this time the mail gathers during the pause before a restart */
            assert_ok(bsk_send(w->rt, p->pid, FAULT(BSK_EFAILED)));
            expect(p, "fault");
        }
        world_settle(w);
        for (uint32_t i = 1; i <= 4; i++) {
            assert_ok(bsk_send(round == 1 ? far : w->rt, p->pid, NOTE(0)));
            if (round == 2) world_settle(w);
            if (round != 1) assert_int_equal(look_for(w, p->pid).queued, i);
        }
        WAIT_UNTIL(w, look_for(w, p->pid).queued);
        while (look_for(w, p->pid).queued) {
            assert_int_equal(look_for(w, p->pid).queued + probe_unread(p), 4);
            if (!bsk_sim_step(w->sim)) WAIT_UNTIL(w, probe_unread(p));
        }
        expect(p, "0 0 0 0");
    }
}

static bsk_err ignore(bsk_ctx *ctx, bsk_none *none, const note *msg) {
    (void)ctx;
    (void)none;
    (void)msg;
    return BSK_OK;
}
BSK_ACTOR(sink, bsk_none, (note, ignore));

static void a_queue_can_be_counted_while_its_actor_empties_it(void **state) {
    world *w = *state;
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(sink), BSK_NO_MSG,
                        BSK_OPTIONS(bsk_spawn_options, .mailbox = BSK_UNBOUNDED), &pid));
    for (uint32_t round = 0, sent = 0; round < 2000; round++) {
        for (uint32_t i = 0; i <= round % 8; i++, sent++) assert_ok(bsk_send(w->rt, pid, NOTE(0)));
        assert_true(look_for(w, pid).queued <= sent);
    }
    WAIT_UNTIL(w, look_for(w, pid).queued == 0);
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

typedef struct {
    char notes[64]; /* each note's value, and `-` for no message */
    size_t count;
    bsk_dead_letter last;
} kept;

static void read_kept(void *user, const bsk_dead_letter *dead) {
    kept *all = user;
    const note *lost = BSK_AS(note, dead->msg);
    const char *other = dead->msg.type ? "?" : "-";
    all->notes[all->count++] = (char)(lost ? '0' + lost->value : *other);
    all->last = *dead;
}

static kept kept_by(bsk_runtime *rt) {
    kept all = {0};
    bsk_list_dead_letters(rt, read_kept, &all);
    return all;
}

static void the_latest_dead_letters_are_kept_those_of_a_shutdown_too(void **state) {
    world *w = *state;
    bsk_runtime *rt =
        world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .dead_letters_kept = 4));
    assert_int_equal(kept_by(rt).count, 0);
    probe *sender = probe_new(w, rt, NULL), *busy = probe_new(w, rt, NULL);
    bsk_pid gone = departed_pid(w, rt);
    for (int i = 1; i <= 5; i++) assert_ok(probe_send(sender, gone, NOTE(i)));
    kept all = kept_by(rt);
    assert_string_equal(all.notes, "2345");
    assert_pid_equal(all.last.from, sender->pid);
    assert_pid_equal(all.last.to, gone);
    assert_int_equal(all.last.reason, BSK_ENOACTOR);
    assert_true(all.last.time_ns > 0);

    expect(sender,
           "error(ENOACTOR) error(ENOACTOR) error(ENOACTOR) error(ENOACTOR) error(ENOACTOR)");
    probe_hold(busy);
    for (int i = 6; i <= 7; i++) assert_ok(bsk_send(rt, busy->pid, NOTE(i)));
    assert_ok(bsk_stop(rt, bsk_root(rt)));
    assert_ok(bsk_join(rt, sender->pid, PATIENCE_MS, NULL));
    assert_err(bsk_stop_all(rt, 0), BSK_ETIMEOUT);
    assert_ok(bsk_stop(rt, busy->pid));
    probe_release(busy);
    assert_ok(bsk_stop_all(rt, PATIENCE_MS));
    all = kept_by(rt);
    assert_string_equal(all.notes, "4567");
    assert_int_equal(all.last.reason, BSK_ECLOSED);
    assert_refusal(bsk_start(BSK_OPTIONS(bsk_runtime_options, .dead_letters_kept = 10001), &rt),
                   BSK_EINVAL, "dead_letters_kept");
}

typedef struct {
    char bytes[513];
} bulky;
static BSK_MESSAGE(bulky);

typedef struct {
    int *drops;
} resource;
static void drop_resource(void *value) {
    ++*((resource *)value)->drops;
}
static BSK_MESSAGE(resource, .drop = drop_resource);

static void a_kept_dead_letter_needs_no_memory_and_holds_no_resource(void **state) {
    world *w = *state;
    bsk_pid gone = departed_pid(w, w->rt);
    probe *sender = probe_new(w, w->rt, NULL);
    int drops = 0;
    assert_ok(probe_send(sender, gone, BSK_MSG(bulky, &(bulky){{0}})));
    assert_ok(probe_send(sender, gone, BSK_MSG(resource, &(resource){&drops})));
    assert_string_equal(kept_by(w->rt).notes, "--");
    assert_string_equal(kept_by(w->rt).last.type, "resource");
    assert_int_equal(drops, 0);
    heap_fail_from(&w->heap, 1);
    assert_ok(bsk_send(w->rt, gone, NOTE(1)));
    heap_heal(&w->heap);
    assert_contains(kept_by(w->rt).notes, "--1");
}

static void another_nodes_actors_and_dead_letters_can_be_listed(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), BSK_OPTIONS(bsk_spawn_options, .name = "x"));
    probe *near = probe_new(w, w->rt, NULL);
    assert_ok(probe_send(near, far->pid, STRAY));
    expect(near, "error(EBADMSG)");
    probe_hold(far);
    assert_ok(bsk_send(far->rt, far->pid, NOTE(1)));
    search s = {.wanted = far->pid};
    assert_ok(bsk_inspect_node(w->rt, far->pid.node,
                               BSK_OPTIONS(bsk_inspect_options, .user = &s, .actor = look_at),
                               PATIENCE_MS));
    assert_string_equal(s.title, "probe_actor x");
    assert_pid_equal(s.parent, bsk_root(far->rt));
    assert_int_equal(s.queued, 1);
    kept all = {0};
    assert_ok(bsk_inspect_node(
        w->rt, far->pid.node,
        BSK_OPTIONS(bsk_inspect_options, .user = &all, .dead_letter = read_kept), PATIENCE_MS));
    assert_string_equal(all.notes, "-");
    assert_pid_equal(all.last.from, near->pid);
    assert_pid_equal(all.last.to, far->pid);
    assert_int_equal(all.last.reason, BSK_EBADMSG);
    assert_contains(all.last.type, "stray");
    assert_int_equal(all.last.time_ns, kept_by(far->rt).last.time_ns);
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
        cmocka_unit_test(an_unbounded_mailbox_shows_its_whole_queue),
        cmocka_unit_test(a_queue_can_be_counted_while_its_actor_empties_it),
        cmocka_unit_test(the_latest_dead_letters_are_kept_those_of_a_shutdown_too),
        cmocka_unit_test(another_nodes_actors_and_dead_letters_can_be_listed),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(the_queue_is_exact_after_each_message),
        cmocka_unit_test(a_kept_dead_letter_needs_no_memory_and_holds_no_resource),
    };
    return RUN_ON_BOTH(tests) + RUN_ON_SIM(simulated);
}
