#include "support/probe.h"

#include <busker/timer.h>
#include <stdlib.h>

typedef struct {
    bsk_err (*start)(bsk_ctx *ctx, int64_t ms, bsk_msg msg, bsk_timer *out);
    int64_t ms;
    int value;
    bsk_timer timer;
} alarm_clock;

static bsk_err wind_up(bsk_ctx *ctx, void *arg) {
    alarm_clock *alarm = arg;
    return alarm->start(ctx, alarm->ms, NOTE(alarm->value), &alarm->timer);
}

static bsk_timer set(probe *p, alarm_clock alarm) {
    assert_ok(probe_run(p, wind_up, &alarm));
    assert_int_not_equal(alarm.timer, 0);
    return alarm.timer;
}
#define after(p, ms, value) set(p, (alarm_clock){bsk_after, ms, value, 0})
#define every(p, ms, value) set(p, (alarm_clock){bsk_every, ms, value, 0})

static bsk_err switch_off(bsk_ctx *ctx, void *timer) {
    bsk_cancel(ctx, *(bsk_timer *)timer);
    return BSK_OK;
}

static void cancel(probe *p, bsk_timer timer) {
    assert_ok(probe_run(p, switch_off, &timer));
}

static void a_timer_fires_once_and_never_early(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    after(p, NEVER_MS, 0);
    int64_t began_ms = bsk_now_ms(w->rt);
    after(p, 20, 1);
    assert_true(expect(p, "1").at_ms - began_ms >= 20);
    after(p, 0, 2);
    expect(p, "2");
    world_pass(w, 25);
    expect_nothing(p);
}

static void many_timers_fire_on_time_and_in_order(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    probe_hold(p);
    int64_t began_ms = bsk_now_ms(w->rt);
    int kept = 0;
    for (int i = 0; i < 500; i++) {
        int delay_ms = (int)dice_roll(&w->dice, 100000);
        bsk_timer timer = after(p, delay_ms, delay_ms);
        if (dice_roll(&w->dice, 3) == 0) cancel(p, timer);
        else kept++;
    }
    probe_release(p);
    world_pass(w, 100001);
    assert_int_equal(probe_unread(p), kept);
    for (long last_ms = 0; probe_unread(p);) {
        record tick = probe_next(p);
        long delay_ms = strtol(tick.word, NULL, 10);
        assert_true(delay_ms >= last_ms);
        assert_in_range(tick.at_ms - began_ms, delay_ms, delay_ms + 1);
        last_ms = delay_ms;
    }
}

static void the_longest_delay_does_not_wrap_around(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    after(p, INT64_MAX, 1);
    every(p, INT64_MAX, 2);
    world_pass(w, 5);
    expect_nothing(p);
}

static void a_repeating_timer_ticks_until_cancelled(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    bsk_timer timer = every(p, 2, 1);
    expect(p, "1 1 1");
    cancel(p, timer);
    while (probe_unread(p)) expect(p, "1");
    world_pass(w, 10);
    expect_nothing(p);
}

static void a_period_must_be_positive(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    assert_err(probe_run(p, wind_up, &(alarm_clock){bsk_every, 0, 1, 0}), BSK_EINVAL);
    assert_err(probe_run(p, wind_up, &(alarm_clock){bsk_every, -5, 1, 0}), BSK_EINVAL);
}

static void ticks_merge_while_one_is_queued_and_memory_stays_flat(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .mailbox = 2));
    every(p, 10, 1);
    probe_hold(p);
    probe_fill(p);
    world_pass(w, 25);
    long blocks = w->heap.blocks;
    world_pass(w, 10000);
    assert_int_equal(w->heap.blocks, blocks);
    probe_release(p);
    expect_only(p, "1");
    world_pass(w, 30);
    assert_in_range(probe_unread(p), 2, 3);
}

static void cancelling_silences_even_a_queued_tick(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    probe_hold(p);
    bsk_timer once = after(p, 1, 1);
    bsk_timer repeating = every(p, 1, 2);
    after(p, 2, 3);
    world_pass(w, 10);
    cancel(p, once);
    cancel(p, repeating);
    probe_release(p);
    expect_only(p, "3");
    assert_int_equal(dead_letter_count(w->rt), 0);
}

static void cancelling_a_spent_timer_harms_no_other(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    bsk_timer spent = after(p, 0, 1);
    expect(p, "1");
    probe_hold(p);
    after(p, 1, 2);
    cancel(p, spent);
    cancel(p, 0);
    probe_release(p);
    expect(p, "2");
}

static void timers_end_with_their_actor(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    probe_hold(p);
    every(p, 1, 1);
    after(p, NEVER_MS, 2);
    world_pass(w, 3);
    assert_ok(bsk_stop(w->rt, p->pid));
    probe_release(p);
    world_pass(w, 5);
    expect_nothing(p);
    assert_int_equal(dead_letter_count(w->rt), 0);
}

static void a_plain_thread_has_no_timers(void **state) {
    world *w = *state;
    assert_err(bsk_after(bsk_outside(w->rt), 1, NOTE(1), NULL), BSK_EINVAL);
}

static void timers_ignore_the_wall_clock(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    int64_t began_ms = bsk_now_ms(w->rt);
    after(p, 1000, 1);
    bsk_sim_shift_wall_clock(w->sim, NEVER_MS);
    expect_nothing(p);
    bsk_sim_shift_wall_clock(w->sim, INT64_C(-2) * NEVER_MS);
    assert_in_range(expect(p, "1").at_ms - began_ms, 1000, 1001);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(a_timer_fires_once_and_never_early),
        cmocka_unit_test(the_longest_delay_does_not_wrap_around),
        cmocka_unit_test(a_repeating_timer_ticks_until_cancelled),
        cmocka_unit_test(a_period_must_be_positive),
        cmocka_unit_test(cancelling_silences_even_a_queued_tick),
        cmocka_unit_test(cancelling_a_spent_timer_harms_no_other),
        cmocka_unit_test(timers_end_with_their_actor),
        cmocka_unit_test(a_plain_thread_has_no_timers),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(many_timers_fire_on_time_and_in_order),
        cmocka_unit_test(ticks_merge_while_one_is_queued_and_memory_stays_flat),
        cmocka_unit_test(timers_ignore_the_wall_clock),
    };
    return RUN_ON_BOTH(anywhere) + RUN_ON_SIM(simulated);
}
