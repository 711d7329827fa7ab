/* Actors on nodes that a hub joins. remote_flow_test.c has credit, sizes and broken links. */
#include "support/probe.h"
#include "support/trees.h"

#include <busker/node.h>

static void mail_crosses_in_order_and_replies_come_back(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    probe *near = probe_new(w, w->rt, NULL);
    for (int i = 1; i <= 3; i++) assert_ok(probe_send(near, far->pid, NOTE(i)));
    assert_ok(probe_send(near, far->pid, QUERY(4)));
    assert_pid_equal(expect(far, "1 2 3 query(4)").sender, near->pid);
    assert_pid_equal(expect_only(near, "4").sender, far->pid);
    assert_ok(bsk_send(w->rt, far->pid, NOTE(5)));
    assert_pid_equal(expect_only(far, "5").sender, BSK_NO_PID);
}

static void asks_cross_and_end_in_a_reply_a_timeout_or_a_failure(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    probe *near = probe_new(w, w->rt, NULL);
    note answer;
    assert_ok(bsk_ask(w->rt, far->pid, QUERY(1), PATIENCE_MS, BSK_OUT(note, &answer)));
    assert_int_equal(answer.value, 1);
    assert_err(bsk_ask(w->rt, far->pid, QUERY(1), PATIENCE_MS, BSK_OUT(stray, &answer)),
               BSK_EBADMSG);
    assert_ok(probe_request(near, far->pid, QUERY(2), NEVER_MS, 1));
    expect(near, "2#1");
    assert_ok(probe_request(near, far->pid, RIDDLE(3), 5, 2));
    expect(near, "error(ETIMEOUT)#2");
    assert_ok(
        probe_answer(far, expect(far, "query(1) query(1) query(2) riddle(3)").caller, NOTE(3)));
    assert_err(bsk_ask(w->rt, far->pid, FAULT(BSK_EDAMAGED), NEVER_MS, BSK_NO_OUT), BSK_EDAMAGED);
    assert_contains(bsk_detail(), FAULT_TEXT);
    expect_nothing(near);
}

static void expect_one_error(probe *sender, bsk_pid target, bsk_msg msg, const char *word) {
    assert_ok(probe_send(sender, target, msg));
    record error = expect_only(sender, word);
    assert_pid_equal(error.pid, target);
    assert_contains(error.text, bsk_pid_print(target).text);
}

static void only_the_node_that_was_asked_can_answer(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    bsk_runtime *third = world_add_node(w, NULL);
    probe *near = probe_new(w, w->rt, NULL);
    probe *dead = probe_dead_letters(w, w->rt);
    assert_ok(probe_request(near, far->pid, RIDDLE(1), NEVER_MS, 1));
    bsk_caller caller = expect(far, "riddle(1)").caller;
    assert_ok(bsk_answer(third, caller, NOTE(2)));
    expect(dead, "dead(ETIMEOUT,2)");
    assert_ok(bsk_answer(far->rt, caller, NOTE(3)));
    expect_only(near, "3#1");
}

static void each_mistake_gives_one_error_that_names_the_target(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    probe *near = probe_new(w, w->rt, NULL);
    expect_one_error(near, far->pid, STRAY, "error(EBADMSG)");
    expect_one_error(near, departed_pid(w, far->rt), NOTE(1), "error(ENOACTOR)");
    expect_one_error(near, (bsk_pid){far->pid.node + 1, far->pid.id}, NOTE(1),
                     "error(EUNREACHABLE)");
    expect_nothing(far);
    assert_int_equal(dead_letter_count(far->rt), 2);
    assert_int_equal(dead_letter_count(w->rt), 1);
}

static BSK_MESSAGE(bsk_pid);

static void a_type_with_no_codec_stays_local(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    assert_err(bsk_send(w->rt, far->pid, BSK_MSG(bsk_pid, &far->pid)), BSK_EINVAL);
    assert_contains(bsk_detail(), "bsk_pid");
}

static void a_name_alone_lets_no_local_type_in(void **state) {
    world *w = *state;
    probe *far = with_hooks(probe_new(w, world_add_node(w, NULL), NULL));
    const char *names[] = {"tug", "bsk_stopping", "bsk_dead_letter", "bsk_any", "bsk_down"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bsk_codec *codec = world_alloc(w, sizeof *codec, NULL);
        bsk_type *type = world_alloc(w, sizeof *type, NULL);
        *codec = *BSK_TYPE(note)->codec;
        codec->name = names[i];
        *type = *BSK_TYPE(note);
        type->codec = codec;
        assert_err(bsk_ask(w->rt, far->pid, (bsk_msg){type, &(note){1}}, PATIENCE_MS, BSK_NO_OUT),
                   BSK_EBADMSG);
    }
    expect_nothing(far);
}

static void a_remote_actor_can_be_ended_in_each_way_and_watched(void **state) {
    world *w = *state;
    bsk_err (*const endings[])(bsk_ctx *, bsk_pid) = {bsk_stop, bsk_poison, bsk_finish};
    const char *downs[] = {"down(stopped)", "1 down(poisoned)", "1 down(finished)"};
    bsk_runtime *rt = world_add_node(w, NULL);
    probe *marker = probe_new(w, rt, NULL);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        probe *far = probe_new(w, rt, NULL);
        probe *near = probe_watching(w, far->pid);
        probe_hold(far);
        assert_ok(probe_send(near, far->pid, QUERY(1)));
        assert_ok(probe_call(near, endings[i], far->pid));
        assert_ok(probe_send(near, marker->pid, NOTE(0)));
        expect(marker, "0"); /* so the link has carried all before it */
        probe_release(far);
        assert_pid_equal(expect_only(near, downs[i]).pid, far->pid);
    }
}

static void a_remote_down_carries_the_failure_and_follows_the_mail(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    probe *watchers[] = {probe_watching(w, far->pid), probe_watching(w, far->pid)};
    probe *quitter = probe_watching(w, far->pid);
    assert_ok(probe_unwatch(quitter, far->pid));
    for (size_t i = 0; i < 2; i++) assert_ok(probe_send(far, watchers[i]->pid, NOTE(1)));
    assert_ok(bsk_send(w->rt, far->pid, FAULT(BSK_EDAMAGED)));
    for (size_t i = 0; i < 2; i++) {
        record down = expect_only(watchers[i], "1 down(failed)");
        assert_int_equal(down.code, BSK_EDAMAGED);
        assert_contains(down.text, FAULT_TEXT);
    }
    expect_nothing(quitter);
    expect_only(probe_watching(w, far->pid), "down(absent)");
    assert_ok(bsk_join(w->rt, far->pid, PATIENCE_MS, NULL));
}

static void reach_limits_what_other_nodes_may_do(void **state) {
    world *w = *state;
    bsk_runtime *rt = world_add_node(w, NULL);
    probe *public = probe_new(w, rt, BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_MAIL));
    probe *hidden =
        probe_new(w, rt, BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE, .name = "hidden"));
    probe *near = probe_new(w, w->rt, NULL);
    const bsk_pid guarded[] = {public->pid, hidden->pid, bsk_root(rt)};
    for (size_t i = 0; i < COUNT_OF(guarded); i++) {
        assert_ok(bsk_stop(w->rt, guarded[i]));
        assert_ok(bsk_poison(w->rt, guarded[i]));
        assert_ok(bsk_finish(w->rt, guarded[i]));
    }
    assert_ok(bsk_ask(w->rt, public->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
    assert_err(bsk_ask(w->rt, hidden->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT), BSK_ENOACTOR);
    expect_only(probe_watching(w, hidden->pid), "down(absent)");
    bsk_pid found;
    assert_err(bsk_find(w->rt, hidden->pid.node, "hidden", PATIENCE_MS, &found), BSK_ENOTFOUND);
    assert_ok(probe_call(near, bsk_stop, public->pid));
    assert_pid_equal(expect_only(near, "error(EDENIED)").pid, public->pid);
    assert_ok(probe_request(hidden, near->pid, QUERY(2), PATIENCE_MS, 1));
    expect_only(hidden, "2#1");
}

static bsk_err request_find(bsk_ctx *ctx, void *node) {
    return bsk_request_find(ctx, *(bsk_node *)node, "clerk", PATIENCE_MS, 1);
}

static void actors_are_found_by_name_here_and_there(void **state) {
    world *w = *state;
    bsk_runtime *nodes[] = {world_add_node(w, NULL), w->rt};
    probe *near = probe_new(w, w->rt, NULL);
    bsk_pid found;
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        bsk_node node = bsk_this_node(nodes[i]);
        assert_err(bsk_find(w->rt, node, "clerk", PATIENCE_MS, &found), BSK_ENOTFOUND);
        assert_contains(bsk_detail(), "clerk");
        assert_ok(probe_run(near, request_find, &node));
        expect(near, "error(ENOTFOUND)#1");
        probe *log_reader = probe_new(w, nodes[i], BSK_OPTIONS(bsk_spawn_options, .name = "clerk"));
        assert_ok(bsk_find(w->rt, node, "clerk", PATIENCE_MS, &found));
        assert_pid_equal(found, log_reader->pid);
        assert_ok(probe_run(near, request_find, &node));
        assert_pid_equal(expect_only(near, "found#1").pid, log_reader->pid);
    }
    assert_err(bsk_find(w->rt, near->pid.node + 1, "clerk", NEVER_MS, &found), BSK_EUNREACHABLE);
}

static bsk_err add(bsk_ctx *ctx, note *sum, const note *msg) {
    (void)ctx;
    sum->value += msg->value;
    return msg->value < 0 ? BSK_EINVAL : BSK_OK;
}
static bsk_err tell_sum(bsk_ctx *ctx, note *sum, const query *msg) {
    (void)msg;
    return bsk_reply(ctx, BSK_MSG(note, sum));
}
BSK_ACTOR(adder, note, (note, add), (query, tell_sum));

static int ask_sum(world *w, bsk_pid pid) {
    note sum;
    assert_ok(bsk_ask(w->rt, pid, QUERY(0), PATIENCE_MS, BSK_OUT(note, &sum)));
    return sum.value;
}

static bsk_err request_spawn(bsk_ctx *ctx, void *node) {
    return bsk_request_spawn(ctx, *(bsk_node *)node, BSK_ZERO_STATE(adder), BSK_NO_MSG, NULL,
                             PATIENCE_MS, 1);
}

static void check_spawning_on(world *w, bsk_runtime *rt) {
    bsk_node node = bsk_this_node(rt);
    bsk_state first = BSK_STATE(adder, &(note){100});
    bsk_pid pid;
    assert_err(bsk_spawn_on(w->rt, node, first, NOTE(1), "sum", PATIENCE_MS, &pid), BSK_EDENIED);
    assert_contains(bsk_detail(), "adder");
    bsk_supervision *restart = BSK_OPTIONS(bsk_supervision, .directive = BSK_RESTART);
    assert_ok(bsk_export(rt, BSK_ACTOR_TYPE(adder),
                         BSK_OPTIONS(bsk_spawn_options, .supervision = restart)));
    assert_refusal(bsk_export(rt, BSK_ACTOR_TYPE(adder), NULL), BSK_EEXISTS, "already exported");
    assert_refusal(bsk_spawn_on(w->rt, node, (bsk_state){0}, NOTE(1), NULL, PATIENCE_MS, &pid),
                   BSK_EINVAL, "there is no actor type");
    assert_ok(bsk_spawn_on(w->rt, node, first, NOTE(1), "sum", PATIENCE_MS, &pid));
    assert_int_equal(pid.node, node);
    assert_ok(bsk_send(w->rt, pid, NOTE(10)));
    assert_int_equal(ask_sum(w, pid), 111);
    assert_ok(bsk_send(w->rt, pid, NOTE(-1)));
    assert_int_equal(ask_sum(w, pid), 101);
    assert_err(bsk_spawn_on(w->rt, node, first, BSK_NO_MSG, "sum", PATIENCE_MS, &pid), BSK_EEXISTS);
    assert_err(bsk_spawn_on(w->rt, node, first, STRAY, NULL, PATIENCE_MS, &pid), BSK_EBADMSG);

    probe *near = probe_new(w, w->rt, NULL);
    assert_ok(probe_run(near, request_spawn, &node));
    assert_int_equal(ask_sum(w, expect_only(near, "found#1").pid), 0);
}

static void only_exported_types_can_be_spawned_here_and_there(void **state) {
    world *w = *state;
    check_spawning_on(w, world_add_node(w, NULL));
    check_spawning_on(w, w->rt);
}

static void a_type_whose_state_cannot_cross_cannot_be_exported(void **state) {
    world *w = *state;
    assert_err(bsk_export(w->rt, probe_state(probe_unspawned(w, w->rt)).type, NULL), BSK_EINVAL);
}

/* Passes a letter to the next in line, or, being last, writes to the PID in it. */
static bsk_err on_letter(bsk_ctx *ctx, bsk_pid *next, const Sample__Letter *letter) {
    if (next->node) return bsk_send(ctx, *next, BSK_MSG(Sample__Letter, letter));
    bsk_pid author;
    bsk_err err = bsk_pid_unpack((bsk_bytes){letter->reply_to.data, letter->reply_to.len}, &author);
    return err ? err : bsk_send(ctx, author, NOTE(letter->value));
}
BSK_ACTOR(postman, bsk_pid, (Sample__Letter, on_letter));

static void a_pid_passed_through_one_node_lets_a_third_write_directly(void **state) {
    world *w = *state;
    bsk_runtime *b = world_add_node(w, NULL);
    bsk_runtime *c = world_add_node(w, NULL);
    probe *author = probe_new(w, w->rt, NULL);
    bsk_pid on_b;
    bsk_pid on_c;
    assert_ok(bsk_spawn(c, BSK_ZERO_STATE(postman), BSK_NO_MSG, NULL, &on_c));
    assert_ok(bsk_spawn(b, BSK_STATE(postman, &on_c), BSK_NO_MSG, NULL, &on_b));
    bsk_pid_wire wire = bsk_pid_pack(author->pid);
    Sample__Letter letter = SAMPLE__LETTER__INIT;
    letter.reply_to = (ProtobufCBinaryData){sizeof wire.data, wire.data};
    letter.value = 7;
    assert_ok(bsk_send(w->rt, on_b, BSK_MSG(Sample__Letter, &letter)));
    assert_pid_equal(expect(author, "7").sender, on_c);
    world_shut_down(w, b);
    assert_ok(bsk_send(c, on_c, BSK_MSG(Sample__Letter, &letter)));
    expect_only(author, "7");
}

static bsk_err pass_on(bsk_ctx *ctx, bsk_pid *next, const query *msg) {
    (void)msg;
    return bsk_forward(ctx, *next);
}
BSK_ACTOR(relay, bsk_pid, (query, pass_on));

static bsk_pid spawn_relay(bsk_runtime *rt, bsk_pid next) {
    bsk_pid pid;
    assert_ok(bsk_spawn(rt, BSK_STATE(relay, &next), BSK_NO_MSG, NULL, &pid));
    return pid;
}

static void forwarded_mail_may_cross_once(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    probe *near = probe_new(w, w->rt, NULL);
    assert_ok(probe_request(near, spawn_relay(w->rt, spawn_relay(far->rt, far->pid)), QUERY(1),
                            PATIENCE_MS, 1));
    expect(near, "1#1");
    assert_pid_equal(expect(far, "query(1)").sender, near->pid);
    assert_err(bsk_ask(w->rt, spawn_relay(far->rt, near->pid), QUERY(2), PATIENCE_MS, BSK_NO_OUT),
               BSK_EINVAL);
    expect_nothing(near);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mail_crosses_in_order_and_replies_come_back),
        cmocka_unit_test(asks_cross_and_end_in_a_reply_a_timeout_or_a_failure),
        cmocka_unit_test(only_the_node_that_was_asked_can_answer),
        cmocka_unit_test(each_mistake_gives_one_error_that_names_the_target),
        cmocka_unit_test(a_type_with_no_codec_stays_local),
        cmocka_unit_test(a_name_alone_lets_no_local_type_in),
        cmocka_unit_test(a_remote_actor_can_be_ended_in_each_way_and_watched),
        cmocka_unit_test(a_remote_down_carries_the_failure_and_follows_the_mail),
        cmocka_unit_test(reach_limits_what_other_nodes_may_do),
        cmocka_unit_test(actors_are_found_by_name_here_and_there),
        cmocka_unit_test(only_exported_types_can_be_spawned_here_and_there),
        cmocka_unit_test(a_type_whose_state_cannot_cross_cannot_be_exported),
        cmocka_unit_test(a_pid_passed_through_one_node_lets_a_third_write_directly),
        cmocka_unit_test(forwarded_mail_may_cross_once),
    };
    return RUN_ON_BOTH(tests);
}
