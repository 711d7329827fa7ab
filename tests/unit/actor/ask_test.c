#include "support/probe.h"

#include <busker/timer.h>

static void an_ask_gets_its_reply(void **state) {
    world *w = *state;
    probe *server = probe_new(w, w->rt, NULL);
    note answer;
    assert_ok(bsk_ask(w->rt, server->pid, QUERY(7), BSK_FOREVER, BSK_OUT(note, &answer)));
    assert_int_equal(answer.value, 7);
    assert_ok(bsk_ask(w->rt, server->pid, QUERY(8), PATIENCE_MS, BSK_NO_OUT));
}

static void an_allocated_reply_outlives_its_runtime(void **state) {
    world *w = *state;
    note *answer = NULL;
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(bsk_ask(w->rt, server->pid, QUERY(7), PATIENCE_MS, BSK_OUT_NEW(note, &answer)));
    world_shut_down(w, w->rt);
    assert_int_equal(answer->value, 7);
    bsk_release(answer);
    bsk_release(NULL);
}

static void a_reply_of_another_type_is_refused(void **state) {
    world *w = *state;
    probe *server = probe_new(w, w->rt, NULL);
    riddle untouched = {99};
    assert_err(bsk_ask(w->rt, server->pid, QUERY(7), PATIENCE_MS, BSK_OUT(riddle, &untouched)),
               BSK_EBADMSG);
    assert_contains(bsk_detail(), "note");
    assert_int_not_equal(untouched.value, 7);
}

static bsk_err reply_with_dead_letter(bsk_ctx *ctx, bsk_none *state, const query *msg) {
    (void)state;
    (void)msg;
    return bsk_reply(ctx, BSK_MSG(bsk_dead_letter, &(bsk_dead_letter){.reason = BSK_ECLOSED}));
}
BSK_ACTOR(archivist, bsk_none, (query, reply_with_dead_letter));

static void a_type_that_every_actor_accepts_is_no_reply_of_the_type_asked_for(void **state) {
    world *w = *state;
    bsk_pid server;
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(archivist), BSK_NO_MSG, NULL, &server));
    note untouched = {99};
    assert_err(bsk_ask(w->rt, server, QUERY(1), PATIENCE_MS, BSK_OUT(note, &untouched)),
               BSK_EBADMSG);
    assert_int_equal(untouched.value, 99);
}

static void an_error_in_answer_is_the_result(void **state) {
    world *w = *state;
    probe *server = probe_new(w, w->rt, NULL);
    bsk_pid gone = departed_pid(w, w->rt);
    assert_err(bsk_ask(w->rt, server->pid, STRAY, NEVER_MS, BSK_NO_OUT), BSK_EBADMSG);
    assert_contains(bsk_detail(), "stray");
    assert_err(bsk_ask(w->rt, gone, QUERY(1), NEVER_MS, BSK_NO_OUT), BSK_ENOACTOR);
    assert_contains(bsk_detail(), bsk_pid_print(gone).text);
    gone.node++;
    assert_err(bsk_ask(w->rt, gone, QUERY(1), NEVER_MS, BSK_NO_OUT), BSK_EUNREACHABLE);
    assert_err(bsk_ask(w->rt, server->pid, FAULT(BSK_EDENIED), NEVER_MS, BSK_NO_OUT), BSK_EDENIED);
    assert_contains(bsk_detail(), FAULT_TEXT);
}

static bsk_err fail_with_no_text(bsk_ctx *ctx, bsk_none *state, const fault *msg) {
    (void)ctx;
    (void)state;
    return (bsk_err)msg->value;
}
BSK_ACTOR(taciturn, bsk_none, (fault, fail_with_no_text));

static void a_bare_code_never_takes_the_text_of_another_actors_failure(void **state) {
    world *w = *state;
    bsk_runtime *rt = world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .workers = 1));
    bsk_pid quiet;
    assert_ok(bsk_spawn(rt, BSK_ZERO_STATE(taciturn), BSK_NO_MSG, NULL, &quiet));
    bsk_pid other = probe_new(w, rt, NULL)->pid;
    assert_err(bsk_ask(rt, other, FAULT(BSK_EDENIED), PATIENCE_MS, BSK_NO_OUT), BSK_EDENIED);
    assert_err(bsk_ask(rt, quiet, FAULT(BSK_EDENIED), PATIENCE_MS, BSK_NO_OUT), BSK_EDENIED);
    assert_string_equal(bsk_detail(), bsk_err_name(BSK_EDENIED));
}

static void an_ask_times_out_and_its_late_reply_is_a_dead_letter(void **state) {
    world *w = *state;
    probe *dead = probe_dead_letters(w, w->rt);
    probe *server = probe_new(w, w->rt, NULL);
    int64_t began_ms = bsk_now_ms(w->rt);
    assert_err(bsk_ask(w->rt, server->pid, RIDDLE(1), 20, BSK_NO_OUT), BSK_ETIMEOUT);
    assert_true(bsk_now_ms(w->rt) - began_ms >= 20);
    assert_ok(bsk_answer(w->rt, expect(server, "riddle(1)").caller, NOTE(2)));
    expect_only(dead, "dead(ETIMEOUT,2)");
}

static void a_late_reply_never_answers_the_next_ask(void **state) {
    world *w = *state;
    probe *server = probe_new(w, w->rt, NULL);
    probe_hold(server);
    note answer;
    assert_err(bsk_ask(w->rt, server->pid, QUERY(1), 0, BSK_OUT(note, &answer)), BSK_ETIMEOUT);
    assert_err(bsk_ask(w->rt, server->pid, QUERY(2), 1, BSK_OUT(note, &answer)), BSK_ETIMEOUT);
    probe_release(server);
    assert_ok(bsk_ask(w->rt, server->pid, QUERY(3), PATIENCE_MS, BSK_OUT(note, &answer)));
    assert_int_equal(answer.value, 3);
}

static void an_ask_of_a_full_mailbox_is_refused(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .mailbox = 2));
    probe_hold(server);
    probe_fill(server);
    assert_err(bsk_ask(w->rt, server->pid, QUERY(1), 5, BSK_NO_OUT), BSK_EFULL);
    assert_err(probe_request(client, server->pid, QUERY(1), 1, 1), BSK_EFULL);
    world_pass(w, 5);
    expect_nothing(client);
}

static void requests_end_under_their_own_tags(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(probe_request(client, server->pid, RIDDLE(1), NEVER_MS, 11));
    assert_ok(probe_request(client, server->pid, RIDDLE(2), BSK_FOREVER, 22));
    bsk_caller first = expect(server, "riddle(1)").caller;
    bsk_caller second = expect(server, "riddle(2)").caller;
    assert_pid_equal(first.pid, client->pid);
    assert_ok(probe_answer(server, second, NOTE(20)));
    assert_ok(probe_send(server, client->pid, NOTE(0)));
    assert_ok(probe_answer(server, first, NOTE(10)));
    expect_only(client, "20#22 0 10#11");
}

static void a_request_ends_in_each_kind_of_error(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(probe_request(client, server->pid, STRAY, NEVER_MS, 1));
    expect(client, "error(EBADMSG)#1");
    assert_ok(probe_request(client, server->pid, RIDDLE(1), 5, 2));
    assert_pid_equal(expect(client, "error(ETIMEOUT)#2").pid, server->pid);
    assert_ok(probe_request(client, (bsk_pid){server->pid.node + 1, 1}, QUERY(1), NEVER_MS, 3));
    expect(client, "error(EUNREACHABLE)#3");
    assert_ok(probe_request(client, server->pid, FAULT(BSK_EDENIED), NEVER_MS, 4));
    assert_contains(expect(client, "error(EDENIED)#4").text, FAULT_TEXT);
    assert_ok(probe_request(client, server->pid, QUERY(1), NEVER_MS, 5));
    expect_only(client, "error(ENOACTOR)#5");
}

static void only_the_first_answer_counts(void **state) {
    world *w = *state;
    probe *dead = probe_dead_letters(w, w->rt);
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(probe_request(client, server->pid, RIDDLE(1), NEVER_MS, 1));
    bsk_caller caller = expect(server, "riddle(1)").caller;
    assert_ok(bsk_answer(w->rt, caller, NOTE(1)));
    assert_ok(bsk_answer(w->rt, caller, NOTE(2)));
    expect_only(dead, "dead(ETIMEOUT,2)");
    expect_only(client, "1#1");
}

static void a_refusal_carries_its_code_and_text(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(probe_request(client, server->pid, RIDDLE(1), NEVER_MS, 1));
    bsk_caller caller = expect(server, "riddle(1)").caller;
    assert_ok(bsk_refuse(w->rt, caller, bsk_fail(BSK_ENOTFOUND, "out of %s", "stock")));
    assert_contains(expect_only(client, "error(ENOTFOUND)#1").text, "out of stock");
}

static void a_plain_send_can_be_answered_later_too(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(probe_send(client, server->pid, RIDDLE(1)));
    assert_ok(probe_answer(server, expect(server, "riddle(1)").caller, NOTE(2)));
    expect_only(client, "2");
}

static void an_ask_still_queued_when_the_actor_stops_fails_at_once(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, NULL);
    probe_hold(server);
    assert_ok(probe_send(client, server->pid, QUERY(1)));
    assert_ok(probe_request(client, server->pid, QUERY(2), NEVER_MS, 1));
    assert_ok(bsk_stop(w->rt, server->pid));
    probe_release(server);
    expect_only(client, "error(ENOACTOR)#1");
}

static void a_reply_to_an_asker_that_has_gone_is_a_dead_letter(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(probe_request(client, server->pid, RIDDLE(1), NEVER_MS, 1));
    bsk_caller caller = expect(server, "riddle(1)").caller;
    assert_ok(bsk_stop(w->rt, client->pid));
    assert_ok(bsk_join(w->rt, client->pid, PATIENCE_MS, NULL));
    assert_ok(probe_answer(server, caller, NOTE(1)));
    WAIT_UNTIL(w, dead_letter_count(w->rt) == 1);
}

static bsk_err tick_once(bsk_ctx *ctx, void *arg) {
    (void)arg;
    return bsk_after(ctx, 1, NOTE(3), NULL);
}

static void what_is_owed_arrives_however_full_the_mailbox(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .mailbox = 4));
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(probe_watch(p, server->pid));
    probe_hold(p);
    assert_ok(bsk_send(w->rt, p->pid, NOTE(1)));
    probe_fill(p);
    assert_ok(probe_request(p, server->pid, QUERY(2), NEVER_MS, 1));
    assert_ok(probe_request(p, server->pid, RIDDLE(0), 5, 2));
    assert_ok(probe_run(p, tick_once, NULL));
    world_pass(w, 10);
    assert_ok(bsk_stop(w->rt, server->pid));
    world_settle(w);
    assert_ok(bsk_poison(w->rt, p->pid));
    probe_release(with_hooks(p));
    expect_only(p, "1 2#1 3 error(ETIMEOUT)#2 down(stopped) stopping(poisoned)");
}

static bsk_err answer_in_5_ms(bsk_ctx *ctx, bsk_caller *caller, const riddle *msg) {
    *caller = bsk_defer(ctx);
    return bsk_after(ctx, 5, NOTE(msg->value), NULL);
}
static bsk_err answer_now(bsk_ctx *ctx, bsk_caller *caller, const note *msg) {
    return bsk_answer(ctx, *caller, BSK_MSG(note, msg));
}
static BSK_MESSAGE(bsk_caller);
BSK_ACTOR(sphinx, bsk_caller, (riddle, answer_in_5_ms), (note, answer_now));

static void an_ask_ends_once_when_reply_timeout_and_death_coincide(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    for (int round = 0; round < (w->sim ? 500 : 60); round++) {
        bsk_pid pid;
        assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(sphinx), BSK_NO_MSG, NULL, &pid));
        assert_ok(probe_request(client, pid, RIDDLE(1), 4 + dice_roll(&w->dice, 3), 7));
        world_pass(w, 4 + dice_roll(&w->dice, 3));
        assert_ok(bsk_stop(w->rt, pid));
        assert_contains(probe_next(client).word, "#7");
    }
    world_pass(w, 10);
    expect_nothing(client);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(an_ask_gets_its_reply),
        cmocka_unit_test(an_allocated_reply_outlives_its_runtime),
        cmocka_unit_test(a_reply_of_another_type_is_refused),
        cmocka_unit_test(a_type_that_every_actor_accepts_is_no_reply_of_the_type_asked_for),
        cmocka_unit_test(an_error_in_answer_is_the_result),
        cmocka_unit_test(a_bare_code_never_takes_the_text_of_another_actors_failure),
        cmocka_unit_test(an_ask_times_out_and_its_late_reply_is_a_dead_letter),
        cmocka_unit_test(a_late_reply_never_answers_the_next_ask),
        cmocka_unit_test(an_ask_of_a_full_mailbox_is_refused),
        cmocka_unit_test(requests_end_under_their_own_tags),
        cmocka_unit_test(a_request_ends_in_each_kind_of_error),
        cmocka_unit_test(only_the_first_answer_counts),
        cmocka_unit_test(a_refusal_carries_its_code_and_text),
        cmocka_unit_test(a_plain_send_can_be_answered_later_too),
        cmocka_unit_test(an_ask_still_queued_when_the_actor_stops_fails_at_once),
        cmocka_unit_test(a_reply_to_an_asker_that_has_gone_is_a_dead_letter),
        cmocka_unit_test(an_ask_ends_once_when_reply_timeout_and_death_coincide),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(what_is_owed_arrives_however_full_the_mailbox),
    };
    return RUN_ON_BOTH(anywhere) + RUN_ON_SIM(simulated);
}
