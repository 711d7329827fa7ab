/* Plain threads racing the runtime. These earn their keep under ThreadSanitizer. */
#include "support/probe.h"

#include <pthread.h>
#include <sched.h>

enum { THREADS = 3 };

typedef struct {
    bsk_runtime *rt;
    bsk_pid target;
    int each; /* messages from each thread */
    atomic_int seats;
    atomic_long accepted;
    atomic_long handled;
    atomic_long faults; /* anything out of order or unexpected */
    pthread_t threads[THREADS];
} race;

typedef struct {
    race *race;
    int next[THREADS];
} sink_state;
static BSK_MESSAGE(sink_state);

static bsk_err swallow(bsk_ctx *ctx, sink_state *self, const note *msg) {
    (void)ctx;
    self->race->faults += msg->value / THREADS != self->next[msg->value % THREADS]++;
    self->race->handled++;
    return BSK_OK;
}
static bsk_err echo(bsk_ctx *ctx, sink_state *self, const query *msg) {
    (void)self;
    return bsk_reply(ctx, NOTE(msg->value));
}
BSK_ACTOR(sink, sink_state, (note, swallow), (query, echo));

static race *start_race(world *w, void *(*run)(void *), int each,
                        const bsk_spawn_options *options) {
    race *r = world_alloc(w, sizeof *r, NULL);
    r->rt = w->rt;
    r->each = each;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(sink, &(sink_state){.race = r}), BSK_NO_MSG, options,
                        &r->target));
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&r->threads[i], NULL, run, r), 0);
    return r;
}

static void finish_race(race *r) {
    for (int i = 0; i < THREADS; i++) pthread_join(r->threads[i], NULL);
}

static void *send_notes(void *arg) {
    race *r = arg;
    int seat = r->seats++;
    for (int i = 0; i < r->each; i++) {
        bsk_err err;
        while ((err = bsk_send(r->rt, r->target, NOTE(i * THREADS + seat))) == BSK_EFULL)
            sched_yield();
        r->faults += err != BSK_OK;
        r->accepted += err == BSK_OK;
    }
    return NULL;
}

static void many_senders_keep_their_order_through_a_small_mailbox(void **state) {
    world *w = *state;
    race *r = start_race(w, send_notes, 10000, BSK_OPTIONS(bsk_spawn_options, .mailbox = 256));
    finish_race(r);
    WAIT_UNTIL(w, r->handled == r->accepted);
    assert_int_equal(r->faults, 0);
}

typedef struct {
    atomic_long *notes;
} sexton_state;
static BSK_MESSAGE(sexton_state);

static bsk_err subscribe(bsk_ctx *ctx, sexton_state *self, const query *msg) {
    (void)self;
    bsk_err err = bsk_subscribe_dead_letters(ctx);
    return err ? err : bsk_reply(ctx, NOTE(msg->value));
}
static bsk_err bury(bsk_ctx *ctx, sexton_state *self, const bsk_dead_letter *letter) {
    (void)ctx;
    *self->notes += BSK_AS(note, letter->msg) != NULL;
    return BSK_OK;
}
BSK_ACTOR(sexton, sexton_state, (query, subscribe), (bsk_dead_letter, bury));

static atomic_long *count_dead_notes(world *w) {
    sexton_state first = {world_alloc(w, sizeof *first.notes, NULL)};
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(sexton, &first), BSK_NO_MSG, NULL, &pid));
    assert_ok(bsk_ask(w->rt, pid, QUERY(0), PATIENCE_MS, BSK_NO_OUT));
    return first.notes;
}

static void a_send_that_races_an_ending_is_handled_or_a_dead_letter(void **state) {
    world *w = *state;
    bsk_err (*const endings[])(bsk_ctx *, bsk_pid) = {bsk_stop, bsk_poison, bsk_finish};
    atomic_long *dead = count_dead_notes(w);
    for (size_t round = 0; round < 90; round++) {
        *dead = 0;
        race *r = start_race(w, send_notes, 300, NULL);
        for (long cue = dice_roll(&w->dice, 800); r->accepted < cue;) sched_yield();
        long before_ending = r->accepted;
        assert_ok(endings[round % 3](bsk_outside(w->rt), r->target));
        finish_race(r);
        assert_ok(bsk_join(w->rt, r->target, PATIENCE_MS, NULL));
        WAIT_UNTIL(w, r->handled + *dead == r->accepted);
        if (endings[round % 3] != bsk_stop) assert_true(r->handled >= before_ending);
        assert_int_equal(r->faults, 0);
    }
}

/* Each ask leaves the actor and its worker on their way to sleep as the next one comes. */
static void *ask_in_turn(void *arg) {
    race *r = arg;
    int seat = r->seats++;
    for (int i = 0; i < r->each; i++) {
        note answer = {-1};
        int value = i * THREADS + seat;
        bsk_err err = bsk_ask(r->rt, r->target, QUERY(value), PATIENCE_MS, BSK_OUT(note, &answer));
        r->faults += err ? err != BSK_ENOACTOR : answer.value != value;
        if (err) break;
        r->handled++;
    }
    return NULL;
}

static void no_wake_up_is_lost_however_threads_go_to_sleep(void **state) {
    world *w = *state;
    const int64_t spins_us[] = {BSK_NONE, 1, 100};
    for (size_t i = 0; i < 2 * COUNT_OF(spins_us); i++) {
        world_shut_down(w, w->rt);
        w->rt = world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .spin_us = spins_us[i / 2]));
        race *r =
            start_race(w, ask_in_turn, 500, BSK_OPTIONS(bsk_spawn_options, .blocking = i % 2));
        finish_race(r);
        assert_int_equal(r->handled, THREADS * 500);
        assert_int_equal(r->faults, 0);
    }
}

static void an_ask_that_races_a_stop_never_waits_for_its_timeout(void **state) {
    world *w = *state;
    for (int round = 0; round < 60; round++) {
        race *r = start_race(w, ask_in_turn, 100000, NULL);
        WAIT_UNTIL(w, r->handled >= round % 10);
        assert_ok(bsk_stop(w->rt, r->target));
        finish_race(r);
        assert_int_equal(r->faults, 0);
    }
}

static void ignore_actor(void *user, const bsk_actor_info *actor) {
    ((race *)user)->faults += strlen(actor->type) == 0 || (actor->name && !*actor->name);
}

static void *fight_over_a_name(void *arg) {
    race *r = arg;
    bsk_spawn_options *named = BSK_OPTIONS(bsk_spawn_options, .name = "prize");
    for (int i = 0; i < r->each; i++) {
        bsk_pid pid;
        bsk_err err = bsk_spawn(r->rt, BSK_ZERO_STATE(sink), BSK_NO_MSG, named, &pid);
        bsk_list_actors(r->rt, ignore_actor, r);
        if (err == BSK_EEXISTS) continue;
        bsk_pid holder;
        r->faults += err || bsk_lookup(r->rt, "prize", &holder) || !bsk_pid_equal(holder, pid);
        r->faults += bsk_poison(r->rt, pid) || bsk_join(r->rt, pid, PATIENCE_MS, NULL);
        r->handled++;
    }
    return NULL;
}

static void a_contested_name_has_one_holder(void **state) {
    world *w = *state;
    race *r = start_race(w, fight_over_a_name, 500, NULL);
    finish_race(r);
    assert_true(r->handled > 0);
    assert_int_equal(r->faults, 0);
}

static BSK_MESSAGE(bsk_pid);

static bsk_err watch_and_confirm(bsk_ctx *ctx, bsk_none *none, const bsk_pid *subject) {
    (void)none;
    bsk_err err = bsk_watch(ctx, *subject);
    return err ? err : bsk_reply(ctx, NOTE(0));
}
BSK_ACTOR(mourner, bsk_none, (bsk_pid, watch_and_confirm));

static void watchers_can_end_at_the_same_moment_as_their_subject(void **state) {
    world *w = *state;
    for (int round = 0; round < 40; round++) {
        bsk_pid subject;
        bsk_pid watchers[64];
        assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(mourner), BSK_NO_MSG, NULL, &subject));
        for (size_t i = 0; i < COUNT_OF(watchers); i++) {
            assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(mourner), BSK_NO_MSG, NULL, &watchers[i]));
            assert_ok(
                bsk_ask(w->rt, watchers[i], BSK_MSG(bsk_pid, &subject), PATIENCE_MS, BSK_NO_OUT));
        }
        for (size_t i = COUNT_OF(watchers); i-- > 0;) {
            assert_ok(bsk_stop(w->rt, watchers[i]));
            if (i == COUNT_OF(watchers) / 2) assert_ok(bsk_stop(w->rt, subject));
        }
        assert_ok(bsk_join(w->rt, subject, PATIENCE_MS, NULL));
    }
}

static bsk_err multiply(bsk_ctx *ctx, bsk_none *none, const note *depth);
BSK_ACTOR(rabbit, bsk_none, (note, multiply));

static bsk_err multiply(bsk_ctx *ctx, bsk_none *none, const note *depth) {
    (void)none;
    for (int i = 0; i < 3 && depth->value > 0; i++)
        bsk_spawn(ctx, BSK_ZERO_STATE(rabbit), NOTE(depth->value - 1), NULL, NULL);
    return BSK_OK;
}

static void shutdown_catches_actors_that_are_still_being_spawned(void **state) {
    world *w = *state;
    for (int round = 0; round < 30; round++) {
        bsk_runtime *rt = world_add_runtime(
            w, BSK_OPTIONS(bsk_runtime_options, .allocator = heap_allocator(&w->heap)));
        long cue = w->heap.calls + dice_roll(&w->dice, 500);
        assert_ok(bsk_spawn(rt, BSK_ZERO_STATE(rabbit), NOTE(7), NULL, NULL));
        WAIT_UNTIL(w, w->heap.calls >= cue);
        world_shut_down(w, rt);
        assert_int_equal(w->heap.blocks, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_senders_keep_their_order_through_a_small_mailbox),
        cmocka_unit_test(a_send_that_races_an_ending_is_handled_or_a_dead_letter),
        cmocka_unit_test(no_wake_up_is_lost_however_threads_go_to_sleep),
        cmocka_unit_test(an_ask_that_races_a_stop_never_waits_for_its_timeout),
        cmocka_unit_test(a_contested_name_has_one_holder),
        cmocka_unit_test(watchers_can_end_at_the_same_moment_as_their_subject),
        cmocka_unit_test(shutdown_catches_actors_that_are_still_being_spawned),
    };
    return RUN_ON_THREADS(tests);
}
