/* Between nodes: credit, large and hostile messages, and links that end. */
#include "support/probe.h"
#include "support/trees.h"

#include <stdlib.h>

#define SMALL_CREDIT BSK_OPTIONS(bsk_runtime_options, .credit_bytes = 2048)

static int spend_credit(probe *sender, bsk_pid to) {
    int sent = 0;
    while (sent < 2000 && probe_send(sender, to, NOTE(1)) == BSK_OK) sent++;
    assert_in_range(sent, 1, 1999);
    return sent;
}

static void credit_bounds_the_mail_for_a_stalled_actor_and_for_no_other(void **state) {
    world *w = *state;
    probe *near = probe_new(w, world_add_node(w, SMALL_CREDIT), NULL);
    probe *stalled =
        probe_new(w, world_add_node(w, SMALL_CREDIT), BSK_OPTIONS(bsk_spawn_options, .mailbox = 2));
    probe *lively = probe_new(w, stalled->rt, NULL);
    probe_hold(stalled);
    probe_fill(stalled);
    int sent = spend_credit(near, stalled->pid);
    assert_ok(probe_notify_room(near, stalled->pid));
    assert_ok(probe_request(near, lively->pid, QUERY(2), PATIENCE_MS, 1));
    expect_only(near, "2#1");
    assert_err(probe_send(near, stalled->pid, NOTE(1)), BSK_EFULL);

    probe_release(stalled);
    assert_pid_equal(expect_only(near, "room").pid, stalled->pid);
    assert_ok(probe_send(near, stalled->pid, NOTE(2)));
    while (sent--) expect(stalled, "1");
    expect_only(stalled, "2");
}

static void a_reply_needs_no_credit(void **state) {
    world *w = *state;
    probe *client = probe_new(w, world_add_node(w, SMALL_CREDIT), NULL);
    probe *server = probe_new(w, world_add_node(w, SMALL_CREDIT), NULL);
    assert_ok(probe_request(client, server->pid, RIDDLE(1), NEVER_MS, 1));
    probe_hold(client);
    int sent = spend_credit(server, client->pid);
    assert_ok(probe_answer(server, expect(server, "riddle(1)").caller, NOTE(2)));
    probe_release(client);
    while (sent--) expect(client, "1");
    expect_only(client, "2#1");
}

static void credit_comes_back_when_the_actor_or_the_link_ends(void **state) {
    world *w = *state;
    probe *near = probe_new(w, world_add_node(w, SMALL_CREDIT), NULL);
    bsk_runtime *rt = world_add_node(w, SMALL_CREDIT);
    for (int cut = 0; cut <= 1; cut++) {
        probe *far = probe_new(w, rt, NULL);
        probe_hold(far);
        spend_credit(near, far->pid);
        assert_ok(probe_notify_room(near, far->pid));
        assert_ok(cut ? bsk_hub_cut(w->hub, near->pid.node, far->pid.node)
                      : bsk_stop(rt, far->pid));
        if (!cut) probe_release(far);
        while (strcmp(probe_next(near).word, "room") != 0) {
        }
        assert_ok(probe_send(near, far->pid, NOTE(1)));
    }
}

typedef struct {
    bsk_pid peer;
    bsk_pid witness;
    int sent;
    int got;
} stream_end;
static BSK_MESSAGE(stream_end);

enum { STREAMED = 20000 };

static bsk_err pour(bsk_ctx *ctx, stream_end *self, const bsk_room *msg) {
    self->peer = msg->pid;
    for (; self->sent < STREAMED; self->sent++) {
        bsk_err err = bsk_send(ctx, self->peer, NOTE(self->sent));
        if (err) return err == BSK_EFULL ? bsk_notify_room(ctx, self->peer) : err;
    }
    return BSK_OK;
}

static bsk_err drink(bsk_ctx *ctx, stream_end *self, const note *msg) {
    if (msg->value != self->got++) return bsk_send(ctx, self->witness, NOTE(-1));
    if (self->got == STREAMED) return bsk_send(ctx, self->witness, NOTE(0));
    return self->peer.node ? BSK_OK : pour(ctx, self, &(bsk_room){bsk_sender(ctx)});
}
BSK_ACTOR(streamer, stream_end, (bsk_room, pour), (note, drink));

static void both_ends_can_flood_on_notices_of_room(void **state) {
    world *w = *state;
    probe *witness = probe_new(w, w->rt, NULL);
    bsk_state first = BSK_STATE(streamer, &(stream_end){.witness = witness->pid});
    bsk_room peer;
    assert_ok(bsk_spawn(world_add_node(w, SMALL_CREDIT), first, BSK_NO_MSG, NULL, &peer.pid));
    assert_ok(
        bsk_spawn(world_add_node(w, SMALL_CREDIT), first, BSK_MSG(bsk_room, &peer), NULL, NULL));
    expect_only(witness, "0 0");
}

static bsk_err echo(bsk_ctx *ctx, bsk_none *none, const bsk_any *msg) {
    (void)none;
    return bsk_reply(ctx, *msg);
}
BSK_ACTOR(mirror, bsk_none, (Sample__Letter, NULL), (Sample__Tree, NULL), (note, NULL),
          (bsk_any, echo));

static bsk_pid spawn_mirror(bsk_runtime *rt) {
    bsk_pid pid;
    assert_ok(bsk_spawn(rt, BSK_ZERO_STATE(mirror), BSK_NO_MSG, NULL, &pid));
    return pid;
}

static Sample__Letter long_letter(world *w, size_t size) {
    Sample__Letter letter = SAMPLE__LETTER__INIT;
    letter.padding = (ProtobufCBinaryData){size, world_alloc(w, size, NULL)};
    for (size_t i = 0; i < size; i += 97) letter.padding.data[i] = (uint8_t)dice_next(&w->dice);
    return letter;
}

static void a_message_larger_than_the_credit_crosses_whole(void **state) {
    world *w = *state;
    bsk_runtime *rt = world_add_node(w, SMALL_CREDIT);
    bsk_pid pid = spawn_mirror(world_add_node(w, SMALL_CREDIT));
    Sample__Letter letter = long_letter(w, 3 << 20);
    /* A little mail first, whose credit must not stay out for ever. */
    assert_ok(bsk_ask(rt, pid, NOTE(1), PATIENCE_MS, BSK_NO_OUT));
    probe *near = probe_new(w, rt, NULL);
    for (int round = 0; round < 3; round++) {
        Sample__Letter *back;
        bsk_err err;
        while ((err = bsk_ask(rt, pid, BSK_MSG(Sample__Letter, &letter), PATIENCE_MS,
                              BSK_OUT_NEW(Sample__Letter, &back))) == BSK_EFULL) {
            assert_ok(probe_notify_room(near, pid));
            expect(near, "room");
        }
        assert_ok(err);
        assert_int_equal(back->padding.len, letter.padding.len);
        assert_true(memcmp(back->padding.data, letter.padding.data, letter.padding.len) == 0);
        bsk_release(back);
    }
}

static void a_message_past_either_nodes_limit_is_refused(void **state) {
    world *w = *state;
    bsk_runtime *strict =
        world_add_node(w, BSK_OPTIONS(bsk_runtime_options, .max_message_bytes = 100000));
    Sample__Letter letter = long_letter(w, 1 << 20);
    assert_err(bsk_send(strict, spawn_mirror(w->rt), BSK_MSG(Sample__Letter, &letter)),
               BSK_ETOOBIG);
    bsk_pid pid = spawn_mirror(strict);
    bsk_err err = bsk_ask(w->rt, pid, BSK_MSG(Sample__Letter, &letter), PATIENCE_MS, BSK_NO_OUT);
    assert_true(err != BSK_OK && err != BSK_ETIMEOUT);
    WAIT_UNTIL(w, bsk_ask(w->rt, pid, NOTE(1), PATIENCE_MS, BSK_NO_OUT) == BSK_OK);
}

/* Any bytes, under the name of a tree. */
static size_t raw_size(const void *value) {
    return ((const bsk_bytes *)value)->size;
}
static void raw_encode(const void *value, uint8_t *out) {
    memcpy(out, ((const bsk_bytes *)value)->data, raw_size(value));
}
static bsk_err raw_decode(bsk_bytes wire, const bsk_allocator *allocator, void *value) {
    (void)wire;
    (void)allocator;
    (void)value;
    return BSK_OK;
}
static const bsk_codec posing_as_tree = {"sample.Tree", raw_size, raw_encode, raw_decode};
static const bsk_codec posing_as_note = {"test.note", raw_size, raw_encode, raw_decode};
typedef bsk_bytes raw_tree, raw_note;
static BSK_MESSAGE(raw_tree, .codec = &posing_as_tree);
static BSK_MESSAGE(raw_note, .codec = &posing_as_note);

static void hostile_bytes_are_refused_and_the_actor_goes_on(void **state) {
    world *w = *state;
    enum { ROOM = 400000 };
    uint8_t *room = world_alloc(w, ROOM, NULL);
    bsk_pid pid = spawn_mirror(world_add_node(w, NULL));
    bsk_bytes wire = tree_nested(room, ROOM, 10);
    assert_ok(bsk_ask(w->rt, pid, BSK_MSG(raw_tree, &wire), PATIENCE_MS, BSK_NO_OUT));
    wire.size--;
    assert_err(bsk_ask(w->rt, pid, BSK_MSG(raw_tree, &wire), PATIENCE_MS, BSK_NO_OUT), BSK_EBADMSG);
    assert_err(bsk_ask(w->rt, pid, BSK_MSG(raw_note, &wire), PATIENCE_MS, BSK_NO_OUT), BSK_EBADMSG);
    wire = tree_nested(room, ROOM, 50000);
    assert_err(bsk_ask(w->rt, pid, BSK_MSG(raw_tree, &wire), PATIENCE_MS, BSK_NO_OUT), BSK_EBADMSG);
    wire = tree_repeating(room, ROOM);
    assert_err(bsk_ask(w->rt, pid, BSK_MSG(raw_tree, &wire), PATIENCE_MS, BSK_NO_OUT), BSK_EBADMSG);

    Sample__Tree *tree = tree_new();
    Sample__Tree *back;
    assert_ok(bsk_ask(w->rt, pid, BSK_MSG(Sample__Tree, tree), PATIENCE_MS,
                      BSK_OUT_NEW(Sample__Tree, &back)));
    assert_true(tree_is_like_new(back));
    bsk_release(back);
    tree_free(tree);
}

static void a_cut_fires_watches_and_fails_asks_at_both_ends(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    probe *near = probe_watching(w, far->pid);
    probe *asker = probe_new(w, w->rt, NULL);
    assert_ok(probe_watch(far, near->pid));
    assert_ok(probe_request(asker, far->pid, RIDDLE(1), NEVER_MS, 1));
    bsk_caller caller = expect(far, "riddle(1)").caller;
    assert_ok(bsk_hub_cut(w->hub, near->pid.node, far->pid.node));
    assert_int_equal(expect_only(near, "down(unreachable)").code, BSK_EUNREACHABLE);
    expect_only(far, "down(unreachable)");
    expect_only(asker, "error(EUNREACHABLE)#1");
    assert_ok(probe_send(near, far->pid, NOTE(1)));
    expect_only(near, "error(EUNREACHABLE)");

    bsk_hub_heal(w->hub, far->pid.node, near->pid.node);
    assert_ok(probe_answer(far, caller, NOTE(2)));
    assert_ok(probe_send(near, far->pid, QUERY(3)));
    expect_only(near, "3");
    expect_only(far, "query(3)");
    expect_nothing(asker);
    assert_ok(bsk_stop(far->rt, far->pid));
    expect_nothing(near);
}

static void across_many_cuts_mail_is_never_repeated_or_reordered(void **state) {
    world *w = *state;
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    bsk_node here = bsk_this_node(w->rt);
    for (int i = 1; i <= 1500; i++) {
        assert_ok(bsk_send(w->rt, far->pid, NOTE(i)));
        uint32_t roll = dice_roll(&w->dice, 40);
        if (roll == 0) assert_ok(bsk_hub_cut(w->hub, here, far->pid.node));
        else if (roll < 10) bsk_hub_heal(w->hub, here, far->pid.node);
        else if (roll < 25) world_advance(w, world_deadline_from_now(w));
    }
    bsk_hub_heal(w->hub, here, far->pid.node);
    WAIT_UNTIL(w, bsk_ask(w->rt, far->pid, QUERY(0), PATIENCE_MS, BSK_NO_OUT) == BSK_OK);
    long last = 0;
    for (long value; (value = strtol(probe_next(far).word, NULL, 10)); last = value)
        assert_true(value > last);
    assert_true(last > 0);
}

static void check_last_mail(world *w) {
    probe *far = probe_new(w, world_add_node(w, NULL), NULL);
    probe *near = probe_watching(w, far->pid);
    assert_ok(bsk_ask(w->rt, far->pid, QUERY(0), PATIENCE_MS, BSK_NO_OUT));
    assert_ok(probe_send(far, near->pid, NOTE(1)));
    world_shut_down(w, far->rt);
    expect_only(near, "1 down(parent)");

    probe *heir = probe_new(w, world_add_node(w, NULL), NULL);
    assert_err(bsk_ask(w->rt, far->pid, QUERY(2), NEVER_MS, BSK_NO_OUT), BSK_EUNREACHABLE);
    expect_nothing(heir);
}

static void a_node_that_shuts_down_sends_its_last_mail_and_has_no_heir(void **state) {
    world *w = *state;
    for (int round = 0; round < (w->sim ? 200 : 10); round++, world_renew(w)) check_last_mail(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(credit_bounds_the_mail_for_a_stalled_actor_and_for_no_other),
        cmocka_unit_test(a_reply_needs_no_credit),
        cmocka_unit_test(credit_comes_back_when_the_actor_or_the_link_ends),
        cmocka_unit_test(both_ends_can_flood_on_notices_of_room),
        cmocka_unit_test(a_message_larger_than_the_credit_crosses_whole),
        cmocka_unit_test(a_message_past_either_nodes_limit_is_refused),
        cmocka_unit_test(hostile_bytes_are_refused_and_the_actor_goes_on),
        cmocka_unit_test(a_cut_fires_watches_and_fails_asks_at_both_ends),
        cmocka_unit_test(across_many_cuts_mail_is_never_repeated_or_reordered),
        cmocka_unit_test(a_node_that_shuts_down_sends_its_last_mail_and_has_no_heir),
    };
    return RUN_ON_BOTH(tests);
}
