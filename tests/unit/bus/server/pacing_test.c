/* How jobs are shared, recalled and settled late, in queues and groups alike, on the fake clock. */
#include "support/bus_stream.h"

#define QUEUE "queue:jobs"

enum { GRACE_MS = 2000 };

typedef struct {
    test_bus *b;
    const char *address;
    bsk_producer *out;
} farm;

/* Runs the loop's body with a queue, and then with a group. */
#define EACH_KIND(f, state)                          \
    for (farm f = start(*(state), QUEUE); f.address; \
         f = strcmp(f.address, QUEUE) ? (farm){0} : restart(*(state)))

static farm start(world *w, const char *address) {
    test_bus *b = bus_start(w, NULL);
    return (farm){b, address, open_producer(b, address, NULL)};
}

static farm restart(world *w) {
    world_renew(w);
    return start(w, STREAM);
}

static bsk_consumer *hire(const farm *f, test_bus *client, bsk_consumer_options options) {
    options.size = sizeof options;
    options.group = strcmp(f->address, QUEUE) ? "g" : NULL;
    return open_consumer(client, f->address, &options);
}
#define HIRE(f, ...) hire(&(f), (f).b, (bsk_consumer_options){__VA_ARGS__})
#define DEFAULTS .hold = 0

static void expect_all_settled(const farm *f, bsk_consumer *in) {
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    assert_ok(bsk_producer_flush(f->out, PATIENCE_MS));
    world_pass(f->b->w, 2 * GRACE_MS);
    expect_no_message(f->b, in);
    assert_int_equal(stats_of(f->out).backlog, 0);
}

static void four_workers_share_a_backlog(void **state) {
    enum { WORKERS = 4, JOBS = 200, JOB_MS = 200, STEP_MS = 10 };
    EACH_KIND(f, state) {
        publish_numbers(f.out, 0, JOBS);
        bsk_consumer *in[WORKERS];
        bsk_delivery *job[WORKERS] = {0};
        int64_t done_ms[WORKERS], began_ms = bsk_now_ms(f.b->rt);
        for (int i = 0; i < WORKERS; i++) in[i] = HIRE(f, DEFAULTS);
        for (int done = 0; done < JOBS; world_pass(f.b->w, STEP_MS)) {
            int64_t now_ms = bsk_now_ms(f.b->rt);
            assert_in_range(now_ms - began_ms, 0, JOBS * JOB_MS / WORKERS * 11 / 10);
            for (int i = 0; i < WORKERS; i++) {
                if (job[i] && now_ms < done_ms[i]) continue;
                if (job[i]) done += !bsk_ack(job[i], NULL);
                bsk_next(in[i], 0, &job[i]);
                done_ms[i] = now_ms + JOB_MS;
            }
        }
        expect_all_settled(&f, in[0]);
    }
}

static void a_program_may_take_many_before_it_acks_any(void **state) {
    enum { COUNT = 3000 };
    EACH_KIND(f, state) {
        publish_numbers(f.out, 0, COUNT);
        bsk_consumer *in = HIRE(f, DEFAULTS);
        static bsk_delivery *jobs[COUNT];
        for (int i = 0; i < COUNT; i++) jobs[i] = take(in, i, 1);
        for (int i = 0; i < COUNT; i++) assert_ok(bsk_ack(jobs[i], NULL));
        expect_all_settled(&f, in);
    }
}

static void what_waits_behind_a_slow_job_is_recalled_in_order(void **state) {
    EACH_KIND(f, state) {
        publish_numbers(f.out, 0, 2000);
        bsk_consumer *slow = HIRE(f, .deadline_ms = 1000);
        ack_numbers(slow, 0, 1500);
        bsk_delivery *job = take(slow, 1500, 1);
        assert_ok(bsk_extend(job, BSK_FOREVER));
        world_pass(f.b->w, 35000);
        ack_numbers(HIRE(f, DEFAULTS), 1501, 499);
        assert_ok(bsk_ack(job, NULL));
        expect_no_error(f.b, slow);
        expect_all_settled(&f, slow);
    }
}

static void a_recalled_consumer_goes_on_when_it_asks_again(void **state) {
    EACH_KIND(f, state) {
        bsk_consumer *stalled = HIRE(f, DEFAULTS);
        publish_numbers(f.out, 0, 1);
        world_settle(f.b->w);
        bsk_consumer *other = HIRE(f, .limit = 1);
        ack_numbers(other, 0, 1);
        publish_numbers(f.out, 1, 1);
        ack_numbers(stalled, 1, 1);
    }
}

static void a_draining_consumer_is_sent_nothing_more(void **state) {
    EACH_KIND(f, state) {
        publish_numbers(f.out, 0, 50);
        bsk_consumer *stopping = HIRE(f, DEFAULTS);
        ack_numbers(stopping, 0, 20);
        bsk_delivery *job = take(stopping, 20, 1);
        world_settle(f.b->w);
        bsk_consumer_drain(stopping);
        expect_no_message(f.b, stopping);
        assert_ok(bsk_ack(job, NULL));
        expect_no_message(f.b, stopping);
        bsk_consumer *other = HIRE(f, DEFAULTS);
        ack_numbers(other, 21, 29);
        expect_all_settled(&f, other);
    }
}

static void a_late_ack_settles_a_job_whose_copy_is_untaken(void **state) {
    for (uint32_t hold = 0; hold <= 1; hold++) {
        world_renew(*state);
        EACH_KIND(f, state) {
            publish_numbers(f.out, 0, 1);
            bsk_consumer *in = HIRE(f, .deadline_ms = 1000, .hold = hold);
            bsk_delivery *job = take(in, 0, 1);
            world_pass(f.b->w, 5000);
            assert_int_equal(expect_error(in, BSK_OVERDUE)->count, 1);
            assert_ok(bsk_ack(job, NULL));
            assert_err(bsk_next(in, 0, &job), BSK_ETIMEOUT);
            expect_all_settled(&f, in);
        }
    }
}

static void a_late_ack_settles_a_job_that_another_has_in_hand(void **state) {
    EACH_KIND(f, state) {
        publish_numbers(f.out, 0, 1);
        bsk_consumer *first = HIRE(f, .deadline_ms = 1000);
        bsk_delivery *late = take(first, 0, 1);
        bsk_consumer *second = HIRE(f, DEFAULTS);
        bsk_delivery *copy = take(second, 0, 2);
        assert_ok(bsk_ack(late, NULL));
        expect_all_settled(&f, first);
        assert_ok(bsk_nack(copy, "this comes too late"));
        expect_all_settled(&f, second);
    }
}

static void a_postponed_job_spends_no_attempt(void **state) {
    EACH_KIND(f, state) {
        publish_numbers(f.out, 0, 2);
        bsk_consumer *in = HIRE(f, DEFAULTS);
        assert_ok(bsk_postpone(take(in, 0, 1), 60000));
        ack_numbers(in, 1, 1);
        world_pass(f.b->w, 59000);
        expect_no_message(f.b, in);
        assert_ok(bsk_postpone(take(in, 0, 1), 0));
        ack_numbers(in, 0, 1);
        expect_all_settled(&f, in);
    }
}

static void a_lost_worker_keeps_its_job_for_the_grace_and_no_longer(void **state) {
    EACH_KIND(f, state) {
        test_bus *far = bus_add_client(f.b);
        publish_numbers(f.out, 0, 1);
        take(hire(&f, far, (bsk_consumer_options){0}), 0, 1);
        bsk_consumer *other = HIRE(f, DEFAULTS);
        bus_cut(far);
        world_pass(f.b->w, GRACE_MS - 100);
        expect_no_message(f.b, other);
        world_pass(f.b->w, 200);
        world_settle(f.b->w);
        bsk_delivery *job;
        assert_ok(bsk_next(other, 0, &job));
        assert_int_equal(bsk_attempt(job), 2);
    }
}

static void an_extension_outlasts_a_restart(void **state) {
    EACH_KIND(f, state) {
        publish_numbers(f.out, 0, 1);
        bsk_consumer *in = HIRE(f, .deadline_ms = 1000);
        bsk_delivery *job = take(in, 0, 1);
        assert_ok(bsk_extend(job, 60000));
        world_settle(f.b->w);
        bus_restart(f.b);
        world_pass(f.b->w, 59000);
        expect_no_error(f.b, in);
        expect_error(in, BSK_OVERDUE);
    }
}

static void acks_given_with_no_link_leave_after_the_close(void **state) {
    EACH_KIND(f, state) {
        test_bus *far = bus_add_client(f.b);
        publish_numbers(f.out, 0, 1);
        bsk_consumer *in = hire(&f, far, (bsk_consumer_options){0});
        bsk_delivery *job = take(in, 0, 1);
        bus_cut(far);
        world_settle(f.b->w);
        assert_ok(bsk_ack(job, NULL));
        close_consumer(far, in);
        world_pass(f.b->w, 500);
        bus_heal(far);
        expect_all_settled(&f, HIRE(f, DEFAULTS));
    }
}

/* Only the first is claimed, so the second's old place is the tag of the next delivery. */
static void an_ack_that_was_confirmed_is_not_sent_again(void **state) {
    for (int steps = 0; steps < 60; steps++) {
        world_renew(*state);
        farm f = start(*state, QUEUE);
        test_bus *far = bus_add_client(f.b);
        publish_numbers(f.out, 0, 40);
        bsk_consumer *in = hire(&f, far, (bsk_consumer_options){.limit = 41});
        ack_numbers(in, 0, 38);
        bsk_delivery *held = take(in, 38, 1);
        ack_numbers(in, 39, 1);
        assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
        bus_cut(far);
        publish_numbers(f.out, 40, 1);
        world_settle(f.b->w);
        bus_heal(far);
        for (int i = 0; i < steps && !bsk_consumer_is_connected(in); i++)
            if (!bsk_sim_step(f.b->w->sim)) world_pass(f.b->w, 1);
        assert_ok(bsk_ack(held, NULL));
        assert_ok(bsk_nack(take(in, 40, 1), "no"));
        expect_acks(f.out, 0, 40);
        expect_outcomes(f.out, BSK_FAILED, 40, 1, "no");
    }
}

static void a_job_stays_claimed_through_a_restart_and_then_a_cut(void **state) {
    EACH_KIND(f, state) {
        test_bus *far = bus_add_client(f.b);
        publish_numbers(f.out, 0, 2);
        bsk_delivery *held = take(hire(&f, far, (bsk_consumer_options){.hold = 1}), 0, 1);
        bsk_consumer *other = HIRE(f, .hold = 1);
        bsk_delivery *quick = take(other, 1, 1);
        bus_restart(f.b);
        world_pass(f.b->w, 2 * GRACE_MS);
        bus_cut(far);
        assert_ok(bsk_ack(quick, NULL));
        world_pass(f.b->w, GRACE_MS / 4);
        bus_heal(far);
        world_pass(f.b->w, 2 * GRACE_MS);
        expect_no_message(f.b, other);
        assert_ok(bsk_ack(held, NULL));
        expect_all_settled(&f, other);
    }
}

static void an_ack_outlasts_a_link_that_breaks_as_its_consumer_closes(void **state) {
    EACH_KIND(f, state) {
        test_bus *far = bus_add_client(f.b);
        publish_numbers(f.out, 0, 1);
        bsk_consumer *in = hire(&f, far, (bsk_consumer_options){0});
        ack_numbers(in, 0, 1);
        close_consumer(far, in);
        bus_cut(far);
        world_pass(f.b->w, 500);
        bus_heal(far);
        expect_all_settled(&f, HIRE(f, DEFAULTS));
    }
}

static void a_postponement_outlasts_a_cut_of_the_producers_link(void **state) {
    farm f = start(*state, QUEUE);
    bsk_consumer *in = hire(&f, bus_add_client(f.b), (bsk_consumer_options){0});
    publish_numbers(f.out, 0, 1);
    assert_ok(bsk_postpone(take(in, 0, 1), 10000));
    world_settle(f.b->w);
    bus_cut(f.b);
    world_pass(f.b->w, 500);
    bus_heal(f.b);
    world_pass(f.b->w, 9000);
    expect_no_message(f.b, in);
    ack_numbers(in, 0, 1);
    expect_all_settled(&f, in);
}

static void a_postponed_call_ends_unknown(void **state) {
    farm f = start(*state, QUEUE);
    bsk_consumer *in = HIRE(f, DEFAULTS);
    assert_ok(publish_number(f.out, 0, MESSAGE_WITH(.call = true), 0));
    assert_ok(bsk_postpone(take(in, 0, 1), 0));
    expect_outcomes(f.out, BSK_UNKNOWN, 0, 1, "gave it back");
    expect_no_message(f.b, in);
}

static void a_job_that_was_taken_in_time_outlasts_its_expiry_and_a_cut(void **state) {
    farm f = start(*state, QUEUE);
    bsk_consumer *in = hire(&f, bus_add_client(f.b), (bsk_consumer_options){.hold = 1});
    assert_ok(publish_number(f.out, 0, MESSAGE_WITH(.expires_ms = 1000), 0));
    bsk_delivery *job = take(in, 0, 1);
    world_pass(f.b->w, 5000);
    bus_cut(f.b);
    world_pass(f.b->w, 500);
    bus_heal(f.b);
    world_pass(f.b->w, 5000);
    assert_ok(bsk_ack(job, NULL));
    expect_acks(f.out, 0, 1);
}

static void one_crash_spends_no_delivery_of_jobs_that_were_only_prefetched(void **state) {
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.max_deliveries = 1));
    bsk_consumer *doomed = open_consumer(far, QUEUE, NULL);
    publish_numbers(out, 0, 100);
    ack_numbers(doomed, 0, 50);
    assert_ok(bsk_consumer_flush(doomed, PATIENCE_MS));
    bus_cut(far);
    world_pass(b->w, 2 * GRACE_MS);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    ack_numbers(in, 50, 50);
    expect_acks(out, 0, 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(four_workers_share_a_backlog),
        cmocka_unit_test(a_program_may_take_many_before_it_acks_any),
        cmocka_unit_test(what_waits_behind_a_slow_job_is_recalled_in_order),
        cmocka_unit_test(a_recalled_consumer_goes_on_when_it_asks_again),
        cmocka_unit_test(a_draining_consumer_is_sent_nothing_more),
        cmocka_unit_test(a_late_ack_settles_a_job_whose_copy_is_untaken),
        cmocka_unit_test(a_late_ack_settles_a_job_that_another_has_in_hand),
        cmocka_unit_test(a_postponed_job_spends_no_attempt),
        cmocka_unit_test(a_lost_worker_keeps_its_job_for_the_grace_and_no_longer),
        cmocka_unit_test(an_extension_outlasts_a_restart),
        cmocka_unit_test(acks_given_with_no_link_leave_after_the_close),
        cmocka_unit_test(an_ack_that_was_confirmed_is_not_sent_again),
        cmocka_unit_test(a_job_stays_claimed_through_a_restart_and_then_a_cut),
        cmocka_unit_test(an_ack_outlasts_a_link_that_breaks_as_its_consumer_closes),
        cmocka_unit_test(a_postponement_outlasts_a_cut_of_the_producers_link),
        cmocka_unit_test(a_postponed_call_ends_unknown),
        cmocka_unit_test(a_job_that_was_taken_in_time_outlasts_its_expiry_and_a_cut),
        cmocka_unit_test(one_crash_spends_no_delivery_of_jobs_that_were_only_prefetched),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
