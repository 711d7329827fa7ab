/* Actors on nodes that sockets join, found through a fixed list or a directory. */
#include "support/net_node.h"
#include "support/trees.h"

#include <busker/node.h>
#include <stdlib.h>

/* Passes a letter on to `next`, or else writes its value to the PID in it. */
typedef struct {
    bsk_pid next;
} app_client;
static BSK_MESSAGE(app_client);

static bsk_err on_letter(bsk_ctx *ctx, app_client *self, const Sample__Letter *letter) {
    if (self->next.node) return bsk_send(ctx, self->next, BSK_MSG(Sample__Letter, letter));
    bsk_pid to;
    bsk_err err = bsk_pid_unpack((bsk_bytes){letter->reply_to.data, letter->reply_to.len}, &to);
    return err ? err : bsk_send(ctx, to, NOTE(letter->value));
}
BSK_ACTOR(app_client_actor, app_client, (Sample__Letter, on_letter));

static bsk_err on_query(bsk_ctx *ctx, note *sum, const query *more) {
    sum->value += more->value;
    return bsk_sender(ctx).node ? bsk_reply(ctx, BSK_MSG(note, sum)) : BSK_OK;
}
BSK_ACTOR(adder, note, (query, on_query));

static net_node *listener(world *w) {
    return net_node_new(w, NET(.listen = net_free_url()));
}

static net_node *client_of(world *w, const net_node *server) {
    net_node *client = net_node_new(w, NULL);
    net_connect(client, server);
    return client;
}

static net_node *member(world *w, const net_node *directory, const char *name) {
    return net_node_new(w,
                        NET(.listen = net_free_url(), .directory = directory->url, .name = name));
}

static record expect_one_error(probe *sender, bsk_pid target, bsk_msg msg, const char *word) {
    assert_ok(probe_send(sender, target, msg));
    record error = expect_only(sender, word);
    assert_pid_equal(error.pid, target);
    assert_contains(error.text, bsk_pid_print(target).text);
    return error;
}

static void each_mistake_gives_one_error_that_names_the_target(void **state) {
    world *w = *state;
    net_node *far = net_node_new(w, NET(.listen = net_free_url(), .serve_directory = true));
    const net_node *senders[] = {
        client_of(w, far),
        net_node_new(w, NET(.peers = &(bsk_endpoint){far->url, NULL}, .peer_count = 1)),
        member(w, far, NULL),
    };
    for (size_t i = 0; i < COUNT_OF(senders); i++) {
        probe *near = senders[i]->probe;
        expect_one_error(near, far->probe->pid, STRAY, "error(EBADMSG)");
        expect_one_error(near, departed_pid(w, far->rt), NOTE(1), "error(ENOACTOR)");
        expect_one_error(near, (bsk_pid){far->id + 1, far->probe->pid.id}, NOTE(1),
                         "error(EUNREACHABLE)");
        net_assert_talks(senders[i], far);
        expect_nothing(near);
    }
}

static void find_spawn_ask_watch_and_stop_cross(void **state) {
    world *w = *state;
    net_node *far = listener(w), *near = client_of(w, far);
    bsk_pid pid;
    assert_ok(bsk_find(near->rt, far->id, "probe", PATIENCE_MS, &pid));
    assert_pid_equal(pid, far->probe->pid);
    bsk_state ten = BSK_STATE(adder, &(note){10});
    assert_err(bsk_spawn_on(near->rt, far->id, ten, QUERY(5), NULL, PATIENCE_MS, &pid),
               BSK_EDENIED);
    assert_ok(bsk_export(far->rt, BSK_ACTOR_TYPE(adder), NULL));
    assert_ok(bsk_spawn_on(near->rt, far->id, ten, QUERY(5), NULL, PATIENCE_MS, &pid));
    assert_int_equal(pid.node, far->id);
    assert_ok(probe_watch(near->probe, pid));
    assert_ok(probe_request(near->probe, pid, QUERY(1), NEVER_MS, 3));
    expect(near->probe, "16#3");
    assert_ok(bsk_stop(near->rt, pid));
    assert_pid_equal(expect_only(near->probe, "down(stopped)").pid, pid);
}

static bsk_pid spawn_app_client(const net_node *on, bsk_pid next) {
    bsk_pid pid;
    assert_ok(bsk_spawn(on->rt, BSK_STATE(app_client_actor, &(app_client){next}), BSK_NO_MSG, NULL,
                        &pid));
    return pid;
}

/* Then B, and the directory if there is one, go, and the link between C and A must not notice. */
static void pass_a_pid_round(world *w, net_node *a, net_node *b, net_node *c, net_node *directory) {
    bsk_pid last = spawn_app_client(c, BSK_NO_PID), first = spawn_app_client(b, last);
    bsk_pid_wire wire = bsk_pid_pack(a->probe->pid);
    Sample__Letter letter = SAMPLE__LETTER__INIT;
    letter.reply_to = (ProtobufCBinaryData){sizeof wire.data, wire.data};
    letter.value = 42;
    assert_ok(probe_send(a->probe, first, BSK_MSG(Sample__Letter, &letter)));
    assert_pid_equal(expect(a->probe, "42").sender, last);

    assert_ok(probe_watch(c->probe, a->probe->pid));
    world_shut_down(w, b->rt);
    if (directory) world_shut_down(w, directory->rt);
    net_assert_talks(c, a);
    net_assert_talks(a, c);
    expect_nothing(c->probe);
}

static void a_passed_pid_is_reached_through_a_fixed_list(void **state) {
    world *w = *state;
    net_node *a = listener(w), *gone = listener(w), *other = listener(w);
    bsk_endpoint peers[] = {{gone->url, NULL}, {other->url, NULL}, {a->url, NULL}};
    net_node *c = net_node_new(w, NET(.listen = net_free_url(), .peers = peers, .peer_count = 3));
    net_node *b = client_of(w, c);
    net_connect(b, a);
    net_assert_talks(b, a); /* the dialler has its link a moment before the listener does */
    world_shut_down(w, gone->rt);
    pass_a_pid_round(w, a, b, c, NULL);
}

static void a_passed_pid_is_reached_through_the_directory_and_outlives_it(void **state) {
    world *w = *state;
    net_node *directory = net_node_new(w, NET(.listen = net_free_url(), .serve_directory = true));
    pass_a_pid_round(w, member(w, directory, "a"), member(w, directory, "b"),
                     member(w, directory, "c"), directory);
}

static void assert_finds(const net_node *seeker, const char *name, const net_node *sought) {
    bsk_node found;
    assert_ok(bsk_net_find(seeker->net, name, PATIENCE_MS, &found));
    assert_int_equal(found, sought->id);
    net_assert_talks(seeker, sought);
}

static void nodes_are_found_by_name(void **state) {
    world *w = *state;
    net_node *hub =
        net_node_new(w, NET(.listen = net_free_url(), .serve_directory = true, .name = "hub"));
    net_node *listed = net_node_new(w, NET(.listen = net_free_url(), .name = "listed"));
    net_node *seeker =
        net_node_new(w, NET(.listen = net_free_url(), .name = "self", .directory = hub->url,
                            .peers = &(bsk_endpoint){listed->url, NULL}, .peer_count = 1));
    net_node *first = member(w, hub, "worker");
    assert_finds(seeker, "hub", hub);
    assert_finds(seeker, "listed", listed);
    assert_finds(seeker, "self", seeker);
    assert_finds(seeker, "worker", first);
    assert_finds(hub, "worker", first);
    assert_err(bsk_net_find(seeker->net, "nobody", 50, NULL), BSK_ENOTFOUND);
    assert_contains(bsk_detail(), "'nobody'");

    net_node *second = member(w, hub, "worker");
    bsk_node found;
    WAIT_UNTIL(w, !bsk_net_find(seeker->net, "worker", PATIENCE_MS, &found) && found == second->id);
    world_shut_down(w, second->rt);
    assert_finds(seeker, "worker", first);
}

static void a_node_that_accepts_no_links_is_found_by_those_it_dialled(void **state) {
    world *w = *state;
    net_node *hub = net_node_new(w, NET(.listen = net_free_url(), .serve_directory = true));
    net_node *shy = net_node_new(w, NET(.directory = hub->url, .name = "shy"));
    net_node *seeker = member(w, hub, "seeker");
    assert_finds(shy, "seeker", seeker);
    assert_finds(seeker, "shy", shy);
    assert_finds(hub, "shy", shy);
    record error = expect_one_error(member(w, hub, NULL)->probe, shy->probe->pid, NOTE(1),
                                    "error(EUNREACHABLE)");
    assert_contains(error.text, "accepts no links");
}

static void a_search_ends_when_the_root_has_stopped(void **state) {
    world *w = *state;
    net_node *node = net_node_new(w, NULL);
    assert_ok(bsk_stop(node->rt, bsk_root(node->rt)));
    assert_err(bsk_net_find(node->net, "absent", PATIENCE_MS, NULL), BSK_ECLOSED);
}

static void a_restarted_node_never_gets_its_predecessors_mail(void **state) {
    world *w = *state;
    net_node *old = listener(w), *client = client_of(w, old);
    assert_ok(probe_watch(client->probe, old->probe->pid));
    net_assert_talks(client, old);
    world_shut_down(w, old->rt);
    assert_pid_equal(probe_next(client->probe).pid, old->probe->pid);
    WAIT_UNTIL(w, log_count(&w->log, "ended: the peer left"));

    net_node *heir = net_node_new(w, NET(.listen = old->url));
    assert_int_equal(heir->probe->pid.id, old->probe->pid.id);
    record error = expect_one_error(client->probe, old->probe->pid, NOTE(1), "error(EUNREACHABLE)");
    assert_contains(error.text, "another node has its address");
    net_assert_talks(client, heir);
    expect_nothing(heir->probe);
}

static void send_then_shut_down(world *w, net_node *sender, const net_node *receiver) {
    enum { COUNT = 1000 };
    for (int i = 0; i < COUNT; i++) assert_ok(bsk_send(sender->rt, receiver->probe->pid, NOTE(i)));
    world_shut_down(w, sender->rt);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(strtol(probe_next(receiver->probe).word, NULL, 10), i);
}

static void mail_sent_just_before_shutdown_arrives(void **state) {
    world *w = *state;
    for (int round = 0; round < 5; round++) {
        net_node *server = listener(w), *stayer = client_of(w, server);
        send_then_shut_down(w, client_of(w, server), server);
        net_assert_talks(stayer, server);
        send_then_shut_down(w, server, stayer);
        world_renew(w);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mistake_gives_one_error_that_names_the_target),
        cmocka_unit_test(find_spawn_ask_watch_and_stop_cross),
        cmocka_unit_test(a_passed_pid_is_reached_through_a_fixed_list),
        cmocka_unit_test(a_passed_pid_is_reached_through_the_directory_and_outlives_it),
        cmocka_unit_test(nodes_are_found_by_name),
        cmocka_unit_test(a_node_that_accepts_no_links_is_found_by_those_it_dialled),
        cmocka_unit_test(a_search_ends_when_the_root_has_stopped),
        cmocka_unit_test(a_restarted_node_never_gets_its_predecessors_mail),
        cmocka_unit_test(mail_sent_just_before_shutdown_arrives),
    };
    return RUN_ON_EACH_TRANSPORT(tests);
}
