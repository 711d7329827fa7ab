#include "support/probe.h"

#include <busker/timer.h>

enum { PLAYERS = 6 };

typedef struct {
    bsk_pid players[PLAYERS];
    uint64_t history; /* a digest of who got what from whom, and when */
    uint64_t order;   /* the same without the time and the node ids */
    int moves;
} game;

typedef struct {
    game *game;
    int seat;
} player_state;
static BSK_MESSAGE(player_state);

static bsk_err play(bsk_ctx *ctx, player_state *self, const note *msg) {
    game *g = self->game;
    g->moves++;
    g->order = g->order * 31 + (uint64_t)self->seat;
    g->history = g->history * 31 + g->order + bsk_sender(ctx).node + (uint64_t)bsk_now_ms(ctx);
    if (msg->value == 0) return BSK_OK;
    if (msg->value % 5 == 0) return bsk_after(ctx, 1, NOTE(msg->value - 1), NULL);
    return bsk_send(ctx, g->players[(self->seat + msg->value) % PLAYERS], NOTE(msg->value - 1));
}
BSK_ACTOR(player, player_state, (note, play));

static game play_across_two_nodes(uint64_t seed) {
    game g = {0};
    bsk_sim *sim;
    bsk_hub *hub;
    bsk_runtime *nodes[2];
    assert_ok(bsk_sim_new(seed, &sim));
    assert_ok(bsk_hub_new(&hub));
    for (int i = 0; i < 2; i++) {
        assert_ok(bsk_sim_start(sim, NULL, &nodes[i]));
        assert_ok(bsk_hub_join(hub, nodes[i]));
    }
    for (int i = 0; i < PLAYERS; i++)
        assert_ok(bsk_spawn(nodes[i % 2], BSK_STATE(player, &(player_state){&g, i}), NOTE(49), NULL,
                            &g.players[i]));
    bsk_sim_run(sim, 1000);
    for (int i = 0; i < 2; i++) assert_ok(bsk_shutdown(nodes[i], PATIENCE_MS));
    bsk_hub_free(hub);
    bsk_sim_free(sim);
    assert_int_equal(g.moves, PLAYERS * 50);
    return g;
}

static void the_same_seed_gives_the_same_run_and_another_gives_another(void **unused) {
    (void)unused;
    for (uint64_t i = 0; i < 10; i++) {
        uint64_t seed = i ? test_seed() + i : 0;
        game first = play_across_two_nodes(seed);
        assert_int_equal(play_across_two_nodes(seed).history, first.history);
        assert_int_not_equal(play_across_two_nodes(seed + 100).order, first.order);
    }
}

static void nothing_runs_until_it_is_stepped(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .cycle = 1));
    world_settle(w);
    assert_false(bsk_sim_step(w->sim));
    assert_ok(bsk_send(w->rt, p->pid, NOTE(1)));
    assert_ok(bsk_send(w->rt, p->pid, NOTE(2)));
    assert_int_equal(probe_unread(p), 0);
    assert_true(bsk_sim_step(w->sim));
    assert_int_equal(probe_unread(p), 1);
    bsk_sim_run(w->sim, 0);
    assert_int_equal(probe_unread(p), 2);
}

static void a_wait_of_a_year_takes_no_real_time(void **state) {
    world *w = *state;
    const int64_t year_ms = INT64_C(365) * 24 * 3600 * 1000;
    probe *p = probe_new(w, w->rt, NULL);
    int64_t began_ms = bsk_now_ms(w->rt);
    assert_err(bsk_ask(w->rt, p->pid, RIDDLE(1), year_ms, BSK_NO_OUT), BSK_ETIMEOUT);
    bsk_sim_run(w->sim, year_ms);
    assert_in_range(bsk_now_ms(w->rt) - began_ms, 2 * year_ms, 2 * year_ms + 1);
}

static bsk_err go_again(bsk_ctx *ctx, bsk_none *none, const note *msg) {
    (void)none;
    return bsk_send(ctx, bsk_self(ctx), BSK_MSG(note, msg));
}
BSK_ACTOR(restless, bsk_none, (note, go_again));

static void a_busy_actor_does_not_stop_the_clock(void **state) {
    world *w = *state;
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(restless), NOTE(0), NULL, &pid));
    int64_t began_ms = bsk_now_ms(w->rt);
    bsk_sim_run(w->sim, 2);
    assert_err(bsk_join(w->rt, pid, 2, NULL), BSK_ETIMEOUT);
    assert_in_range(bsk_now_ms(w->rt) - began_ms, 4, 5);
}

int main(void) {
    const struct CMUnitTest plain[] = {
        cmocka_unit_test(the_same_seed_gives_the_same_run_and_another_gives_another),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(nothing_runs_until_it_is_stepped),
        cmocka_unit_test(a_wait_of_a_year_takes_no_real_time),
        cmocka_unit_test(a_busy_actor_does_not_stop_the_clock),
    };
    return cmocka_run_group_tests(plain, NULL, NULL) + RUN_ON_SIM(simulated);
}
