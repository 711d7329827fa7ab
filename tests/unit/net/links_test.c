/* The link protocol between two nodes, over imaginary wires whose frames arrive in a random order
 * of wires. A note's value says which of its sender's links it was sent for, and its place there.
 */
#include "base/clock.h"
#include "net/links.h"
#include "support/probe.h"

#include <busker/dispatcher.h>

enum { WIRES = 12, FRAMES = 256, FRAME_BYTES = 128, PER_LINK = 1000, RUNS = 1500, MOVES = 60 };

typedef struct side side;

typedef struct plug {
    bsk_connection connection;
    side *side;
    struct plug *other;
    bool opened, was_linked;
    size_t arrived, read;
    struct {
        uint8_t bytes[FRAME_BYTES];
        size_t size;
    } inbox[FRAMES];
} plug;

struct side {
    bsk_links links;
    bsk_runtime *rt;
    bsk_pid dispatcher, reader;
    side *other;
    int links_ended, next_note, last_read, notes_read;
    bool disordered;
};

typedef struct {
    world *world;
    side sides[2];
    plug plugs[2 * WIRES];
    size_t plug_count;
} scene;

typedef struct {
    side *side;
} seat;
static BSK_MESSAGE(seat);

typedef struct {
    enum { OPEN, RECEIVE, END, END_ALOUD, END_ALL, VOUCH } what;
    plug *plug;
} move;
static BSK_MESSAGE(move);

static bsk_err send_frame(bsk_links *links, bsk_connection *c, bsk_bytes head, bsk_bytes piece) {
    (void)links;
    plug *to = BSK_CONTAINER(c, plug, connection)->other;
    assert_true(to->arrived < FRAMES && head.size + piece.size <= FRAME_BYTES);
    bsk_put(bsk_put(to->inbox[to->arrived].bytes, head), piece);
    to->inbox[to->arrived++].size = head.size + piece.size;
    return BSK_OK;
}

static void close_plug(bsk_links *links, bsk_connection *c, bool linger) {
    (void)links;
    (void)linger;
    plug *closed = BSK_CONTAINER(c, plug, connection);
    if (closed->was_linked) closed->side->next_note = ++closed->side->links_ended * PER_LINK;
}

static bsk_err on_move(bsk_ctx *ctx, seat *at, const move *next) {
    bsk_links *links = &at->side->links;
    plug *p = next->plug;
    links->ctx = ctx;
    if (next->what == END_ALL) {
        bsk_links_end_all(links);
    } else if (next->what == VOUCH) { /* for a key that no connection here has */
        bsk_links_pin_key(links, bsk_this_node(at->side->other->rt), &(bsk_curve_key){{1}});
    } else if (next->what == OPEN) {
        p->opened = true;
        bsk_links_open(links, &p->connection);
    } else if (next->what == RECEIVE) {
        size_t i = p->read++;
        bsk_links_receive(links, &p->connection, (bsk_bytes){p->inbox[i].bytes, p->inbox[i].size});
    } else {
        bsk_links_end(links, &p->connection, bsk_fail(BSK_EUNREACHABLE, "cut"),
                      next->what == END_ALOUD);
    }
    return BSK_OK;
}

static bsk_err on_outgoing(bsk_ctx *ctx, seat *at, const bsk_outgoing *outgoing) {
    at->side->links.ctx = ctx;
    bsk_links_flush(&at->side->links, outgoing->node);
    return BSK_OK;
}
BSK_ACTOR(dispatcher, seat, (move, on_move), (bsk_outgoing, on_outgoing));

/* Of each link a prefix arrives, and never after a later link's mail. */
static bsk_err on_note(bsk_ctx *ctx, seat *at, const note *got) {
    (void)ctx;
    side *s = at->side;
    bool opens_link = got->value % PER_LINK == 0 && got->value > s->last_read;
    s->disordered |= !opens_link && got->value != s->last_read + 1;
    s->last_read = got->value;
    s->notes_read++;
    return BSK_OK;
}
BSK_ACTOR(reader, seat, (note, on_note));

static void play(scene *s, side *by, move next) {
    assert_ok(bsk_send(by->rt, by->dispatcher, BSK_MSG(move, &next)));
    world_settle(s->world);
    for (plug *p = s->plugs; p < s->plugs + s->plug_count; p++)
        p->was_linked |= p->connection.state == BSK_LINKED;
}

static void send_note(scene *s, side *from) {
    assert_ok(bsk_send(from->rt, from->other->reader, NOTE(from->next_note++)));
    world_settle(s->world);
}

static void dial(scene *s, side *from) {
    plug *near = &s->plugs[s->plug_count++], *far = &s->plugs[s->plug_count++];
    near->connection.dialled = true;
    near->side = from;
    near->other = far;
    far->side = from->other;
    far->other = near;
    play(s, from, (move){OPEN, near});
}

static bool deliver(scene *s, plug *to) {
    if (to->read == to->arrived) return false;
    if (!to->opened) play(s, to->side, (move){OPEN, to});
    play(s, to->side, (move){RECEIVE, to});
    return true;
}

static bool is_open(const plug *p) {
    return p->opened && p->connection.state != BSK_ENDED;
}

/* Every frame arrives, and whoever is left alone on a wire finds out. */
static void quieten(scene *s) {
    for (bool moved = true; moved;) {
        moved = false;
        for (plug *p = s->plugs; p < s->plugs + s->plug_count; p++) moved |= deliver(s, p);
        for (plug *p = s->plugs; !moved && p < s->plugs + s->plug_count; p++) {
            moved = is_open(p) && !is_open(p->other);
            if (moved) play(s, p->side, (move){END, p});
        }
    }
}

static void end_scene(scene *s) {
    for (int i = 0; i < 2; i++) {
        play(s, &s->sides[i], (move){END_ALL, NULL});
        world_shut_down(s->world, s->sides[i].rt);
    }
}

static void begin_scene(scene *s, world *w, const bsk_net_settings *settings) {
    memset(s, 0, sizeof *s);
    s->world = w;
    for (int i = 0; i < 2; i++) {
        side *each = &s->sides[i];
        each->links = (bsk_links){settings, send_frame, close_plug, .due_ms = BSK_NEVER};
        each->rt = world_add_runtime(w, NULL);
        each->other = &s->sides[1 - i];
        each->last_read = -1;
        seat at = {each};
        assert_ok(bsk_spawn_dispatcher(each->rt, BSK_STATE(dispatcher, &at), &each->dispatcher));
        assert_ok(bsk_spawn(each->rt, BSK_STATE(reader, &at), BSK_NO_MSG, NULL, &each->reader));
    }
}

static void make_random_moves(scene *s, size_t dials, bool faults) {
    dice *d = &s->world->dice;
    dial(s, &s->sides[0]);
    for (int i = 0; i < MOVES; i++) {
        uint32_t roll = dice_roll(d, 20);
        side *by = &s->sides[dice_roll(d, 2)];
        plug *p = &s->plugs[dice_roll(d, (uint32_t)s->plug_count)];
        if (roll < 5 && s->plug_count < 2 * dials) dial(s, by);
        else if (roll == 5 || roll == 6) send_note(s, by);
        else if (roll == 7 && faults && is_open(p))
            play(s, p->side, (move){dice_roll(d, 2) ? END : END_ALOUD, p});
        else deliver(s, p);
    }
    quieten(s);
}

static void assert_one_link_carries_both_ways(scene *s) {
    size_t open = 0;
    for (plug *p = s->plugs; p < s->plugs + s->plug_count; p++) {
        open += is_open(p);
        if (is_open(p)) assert_int_equal(p->connection.state, BSK_LINKED);
    }
    assert_int_equal(open, 2);
    for (side *from = s->sides; from < s->sides + 2; from++) {
        send_note(s, from);
        quieten(s);
        assert_int_equal(from->other->last_read, from->next_note - 1);
        assert_false(from->other->disordered);
    }
}

static bsk_net_settings settings_with(const bsk_allocator *mem) {
    return (bsk_net_settings){
        .mem = mem, .heartbeat_ms = 1000, .link_timeout_ms = 10000, .piece_bytes = 20};
}

static void run_scenes(world *w, bool faults) {
    bsk_allocator mem = heap_allocator(&w->heap);
    const bsk_net_settings settings = settings_with(&mem);
    scene *s = world_alloc(w, sizeof *s, NULL);
    for (int run = 0; run < RUNS; run++) {
        begin_scene(s, w, &settings);
        make_random_moves(s, 2 + dice_roll(&w->dice, 4), faults);
        if (faults && !s->sides[0].links.linked.count) {
            dial(s, &s->sides[dice_roll(&w->dice, 2)]);
            quieten(s);
        }
        assert_one_link_carries_both_ways(s);
        for (side *from = s->sides; !faults && from < s->sides + 2; from++) {
            assert_int_equal(from->links_ended, 0);
            assert_int_equal(from->other->notes_read, from->next_note);
        }
        end_scene(s);
    }
}

static void however_dials_cross_one_link_wins_and_nothing_is_lost(void **state) {
    run_scenes(*state, false);
}

static void when_ends_give_up_alone_old_mail_never_follows_new(void **state) {
    run_scenes(*state, true);
}

static void a_node_id_that_is_vouched_for_under_another_key_loses_its_link(void **state) {
    world *w = *state;
    bsk_allocator mem = heap_allocator(&w->heap);
    const bsk_net_settings settings = settings_with(&mem);
    scene *s = world_alloc(w, sizeof *s, NULL);
    begin_scene(s, w, &settings);
    dial(s, &s->sides[1]);
    quieten(s);
    assert_one_link_carries_both_ways(s);
    play(s, &s->sides[0], (move){VOUCH, NULL});
    assert_int_equal(s->sides[0].links_ended, 1);
    quieten(s);
    dial(s, &s->sides[1]);
    quieten(s);
    assert_int_equal(s->sides[0].links.linked.count + s->sides[1].links.linked.count, 0);
    end_scene(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(however_dials_cross_one_link_wins_and_nothing_is_lost),
        cmocka_unit_test(when_ends_give_up_alone_old_mail_never_follows_new),
        cmocka_unit_test(a_node_id_that_is_vouched_for_under_another_key_loses_its_link),
    };
    return RUN_ON_SIM(tests);
}
