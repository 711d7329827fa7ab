#include "support/probe.h"

#define MAILBOX(n) BSK_OPTIONS(bsk_spawn_options, .mailbox = (n))

static void mail_arrives_in_order_with_its_sender(void **state) {
    world *w = *state;
    probe *sender = probe_new(w, w->rt, NULL);
    probe *receiver = probe_new(w, w->rt, NULL);
    for (int i = 1; i <= 3; i++) assert_ok(probe_send(sender, receiver->pid, NOTE(i)));
    assert_pid_equal(expect(receiver, "1 2 3").sender, sender->pid);
    assert_ok(bsk_send(w->rt, receiver->pid, NOTE(4)));
    assert_pid_equal(expect_only(receiver, "4").sender, BSK_NO_PID);
    expect_nothing(sender);
}

static void a_reply_goes_to_the_sender(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, NULL);
    assert_ok(probe_send(client, server->pid, QUERY(7)));
    assert_pid_equal(expect_only(client, "7").sender, server->pid);
}

static void an_actor_can_mail_itself(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    assert_ok(probe_send(p, p->pid, QUERY(1)));
    expect_only(p, "query(1) 1");
}

static void expect_one_error(probe *sender, bsk_pid target, bsk_msg msg, const char *word) {
    assert_ok(probe_send(sender, target, msg));
    record error = expect_only(sender, word);
    assert_pid_equal(error.pid, target);
    assert_contains(error.text, bsk_pid_print(target).text);
}

static void each_mistake_gives_one_error_that_names_the_target(void **state) {
    world *w = *state;
    probe *sender = probe_new(w, w->rt, NULL);
    probe *receiver = probe_new(w, w->rt, NULL);
    probe *dead = probe_dead_letters(w, w->rt);
    expect_one_error(sender, receiver->pid, STRAY, "error(EBADMSG)");
    expect_one_error(sender, departed_pid(w, w->rt), NOTE(1), "error(ENOACTOR)");
    expect_one_error(sender, (bsk_pid){bsk_this_node(w->rt) + 1, 1}, NOTE(2),
                     "error(EUNREACHABLE)");
    expect_only(dead, "dead(EBADMSG) dead(ENOACTOR,1) dead(EUNREACHABLE,2)");
    expect_nothing(receiver);
}

static void a_wrong_type_does_the_receiver_no_harm(void **state) {
    world *w = *state;
    probe *receiver = with_hooks(probe_new(w, w->rt, NULL));
    assert_ok(bsk_send(w->rt, receiver->pid, STRAY));
    assert_ok(bsk_send(w->rt, receiver->pid, NOTE(1)));
    expect_only(receiver, "1");
}

static void a_send_needs_a_message(void **state) {
    world *w = *state;
    probe *receiver = probe_new(w, w->rt, NULL);
    assert_err(bsk_send(w->rt, receiver->pid, BSK_NO_MSG), BSK_EINVAL);
    assert_err(bsk_send(w->rt, receiver->pid, (bsk_msg){BSK_TYPE(note), NULL}), BSK_EINVAL);
    expect_nothing(receiver);
}

static void a_full_mailbox_refuses_and_loses_nothing(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, MAILBOX(4));
    probe_hold(p);
    for (int i = 1; i <= 4; i++) assert_ok(bsk_send(w->rt, p->pid, NOTE(i)));
    assert_err(bsk_send(w->rt, p->pid, NOTE(0)), BSK_EFULL);
    probe_release(p);
    expect_only(p, "1 2 3 4");
    assert_int_equal(dead_letter_count(w->rt), 0);
    assert_ok(bsk_send(w->rt, p->pid, NOTE(5)));
    expect(p, "5");
}

static bsk_err on_counted(bsk_ctx *ctx, note *count, const note *msg) {
    (void)ctx;
    count->value += msg->value;
    return BSK_OK;
}
static bsk_err on_count_query(bsk_ctx *ctx, note *count, const query *msg) {
    (void)msg;
    return bsk_reply(ctx, BSK_MSG(note, count));
}
BSK_ACTOR(counter, note, (note, on_counted), (query, on_count_query));

static int flood(world *w, bsk_pid pid, int most) {
    int taken = 0;
    while (taken < most && bsk_send(w->rt, pid, NOTE(1)) == BSK_OK) taken++;
    return taken;
}

static void mailboxes_are_bounded_unless_told_otherwise(void **state) {
    world *w = *state;
    bsk_pid bounded;
    bsk_pid unbounded;
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(counter), BSK_NO_MSG, NULL, &bounded));
    assert_ok(
        bsk_spawn(w->rt, BSK_ZERO_STATE(counter), BSK_NO_MSG, MAILBOX(BSK_UNBOUNDED), &unbounded));
    assert_int_equal(flood(w, bounded, 70000), 65536);
    assert_int_equal(flood(w, unbounded, 70000), 70000);
    note count;
    assert_ok(bsk_ask(w->rt, unbounded, QUERY(0), PATIENCE_MS, BSK_OUT(note, &count)));
    assert_int_equal(count.value, 70000);
}

static void the_runtime_sets_the_default_mailbox(void **state) {
    world *w = *state;
    bsk_runtime *rt = world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .mailbox = 8));
    probe *p = probe_new(w, rt, NULL);
    probe_hold(p);
    assert_int_equal(probe_fill(p), 8);
}

static void room_is_announced_once(void **state) {
    world *w = *state;
    probe *sender = probe_new(w, w->rt, NULL);
    probe *receiver = probe_new(w, w->rt, MAILBOX(8));
    probe_hold(receiver);
    probe_fill(receiver);
    assert_err(probe_send(sender, receiver->pid, NOTE(1)), BSK_EFULL);
    assert_ok(probe_notify_room(sender, receiver->pid));
    expect_nothing(sender);
    probe_release(receiver);
    assert_pid_equal(expect_only(sender, "room").pid, receiver->pid);
    assert_ok(probe_send(sender, receiver->pid, NOTE(1)));
    expect_only(receiver, "1");
    expect_nothing(sender);
}

static void room_that_is_already_there_is_announced_at_once(void **state) {
    world *w = *state;
    probe *sender = probe_new(w, w->rt, NULL);
    assert_ok(probe_notify_room(sender, probe_new(w, w->rt, MAILBOX(1))->pid));
    expect_only(sender, "room");
    assert_ok(probe_notify_room(sender, departed_pid(w, w->rt)));
    expect_only(sender, "room");
}

static void the_end_of_a_full_actor_counts_as_room(void **state) {
    world *w = *state;
    probe *sender = probe_new(w, w->rt, NULL);
    probe *receiver = probe_new(w, w->rt, MAILBOX(4));
    probe_hold(receiver);
    probe_fill(receiver);
    assert_ok(probe_notify_room(sender, receiver->pid));
    assert_ok(bsk_stop(w->rt, receiver->pid));
    probe_release(receiver);
    expect_only(sender, "room");
}

static void an_error_with_no_room_is_a_dead_letter(void **state) {
    world *w = *state;
    probe *dead = probe_dead_letters(w, w->rt);
    probe *sender = probe_new(w, w->rt, MAILBOX(4));
    bsk_pid gone = departed_pid(w, w->rt);
    probe_hold(sender);
    probe_fill(sender);
    assert_ok(probe_send(sender, gone, NOTE(1)));
    expect_only(dead, "dead(ENOACTOR,1) dead(EFULL)");
    probe_release(sender);
    expect_nothing(sender);
}

static void an_error_never_causes_another(void **state) {
    world *w = *state;
    probe *sender = probe_new(w, w->rt, NULL);
    probe *receiver = probe_new(w, w->rt, NULL);
    probe_hold(receiver);
    assert_ok(probe_send(sender, receiver->pid, STRAY));
    assert_ok(bsk_stop(w->rt, sender->pid));
    assert_ok(bsk_join(w->rt, sender->pid, PATIENCE_MS, NULL));
    probe_release(receiver);
    WAIT_UNTIL(w, dead_letter_count(w->rt) >= 2);
    expect_nothing(receiver);
    assert_int_equal(dead_letter_count(w->rt), 2);

    assert_ok(
        probe_send(receiver, sender->pid, BSK_MSG(bsk_error, &(bsk_error){.code = BSK_EFAILED})));
    expect_nothing(receiver);
}

typedef struct {
    bsk_pid next;
} relay_state;
static BSK_MESSAGE(relay_state);

static bsk_err pass_on(bsk_ctx *ctx, relay_state *relay, const bsk_any *msg) {
    (void)msg;
    return bsk_forward(ctx, relay->next);
}
BSK_ACTOR(relay, relay_state, (note, NULL), (query, NULL), (bsk_any, pass_on));

static bsk_pid spawn_relay(world *w, bsk_pid next) {
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(relay, &(relay_state){next}), BSK_NO_MSG, NULL, &pid));
    return pid;
}

static void forwarding_keeps_the_sender_and_the_duty_to_answer(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *server = probe_new(w, w->rt, NULL);
    bsk_pid front = spawn_relay(w, spawn_relay(w, server->pid));
    assert_ok(probe_send(client, front, NOTE(1)));
    assert_pid_equal(expect(server, "1").sender, client->pid);
    assert_ok(probe_request(client, front, QUERY(2), PATIENCE_MS, 9));
    assert_pid_equal(expect_only(client, "2#9").sender, server->pid);
    note answer;
    assert_ok(bsk_ask(w->rt, front, QUERY(3), PATIENCE_MS, BSK_OUT(note, &answer)));
    assert_int_equal(answer.value, 3);
}

static void the_error_for_forwarded_mail_goes_to_its_sender(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_pid gone = departed_pid(w, w->rt);
    assert_ok(probe_send(client, spawn_relay(w, gone), NOTE(1)));
    assert_pid_equal(expect_only(client, "error(ENOACTOR)").pid, gone);
}

static void the_catch_all_never_gets_an_undeclared_type(void **state) {
    world *w = *state;
    probe *behind = probe_new(w, w->rt, NULL);
    bsk_pid front = spawn_relay(w, behind->pid);
    assert_err(bsk_ask(w->rt, front, RIDDLE(1), PATIENCE_MS, BSK_NO_OUT), BSK_EBADMSG);
    expect_nothing(behind);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(mail_arrives_in_order_with_its_sender),
        cmocka_unit_test(a_reply_goes_to_the_sender),
        cmocka_unit_test(an_actor_can_mail_itself),
        cmocka_unit_test(each_mistake_gives_one_error_that_names_the_target),
        cmocka_unit_test(a_wrong_type_does_the_receiver_no_harm),
        cmocka_unit_test(a_send_needs_a_message),
        cmocka_unit_test(a_full_mailbox_refuses_and_loses_nothing),
        cmocka_unit_test(the_runtime_sets_the_default_mailbox),
        cmocka_unit_test(room_is_announced_once),
        cmocka_unit_test(room_that_is_already_there_is_announced_at_once),
        cmocka_unit_test(the_end_of_a_full_actor_counts_as_room),
        cmocka_unit_test(an_error_with_no_room_is_a_dead_letter),
        cmocka_unit_test(an_error_never_causes_another),
        cmocka_unit_test(forwarding_keeps_the_sender_and_the_duty_to_answer),
        cmocka_unit_test(the_error_for_forwarded_mail_goes_to_its_sender),
        cmocka_unit_test(the_catch_all_never_gets_an_undeclared_type),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(mailboxes_are_bounded_unless_told_otherwise),
    };
    return RUN_ON_BOTH(anywhere) + RUN_ON_SIM(simulated);
}
