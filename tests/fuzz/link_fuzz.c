/* Frames that arrive on a node's connections, half of which it dialled. Whatever they hold, it
 * sends only well-formed frames, has one link to a node at most, and closes each connection once.
 */
#include "base/clock.h"
#include "base/wire.h"
#include "busker/v1/link.pb-c.h"
#include "busker/v1/mail.pb-c.h"
#include "fuzz/driver/fuzz.h"
#include "net/links.h"

#include <busker/dispatcher.h>

enum { PLUGS = 4, LINK_TIMEOUT_MS = 10000, FRAME_NUMBER = 1 };

typedef struct {
    bsk_connection connection;
    bool opened, closed;
    uint64_t sent;
} plug;

static bsk_links links;
static plug plugs[PLUGS];
static bool saw_mail;

/* With no step, it ends every connection. */
typedef struct {
    const Fuzz__Step *step;
} cue;
static BSK_MESSAGE(cue);

static bsk_err send_frame(bsk_links *from, bsk_connection *c, bsk_bytes head, bsk_bytes piece) {
    (void)from;
    plug *p = BSK_CONTAINER(c, plug, connection);
    uint8_t *wire = scratch(head.size + piece.size);
    bsk_put(bsk_put(wire, head), piece);
    const Busker__V1__Frame *frame =
        unpack(&busker__v1__frame__descriptor, (bsk_bytes){wire, head.size + piece.size});
    assert_non_null(frame);
    assert_false(p->closed);
    assert_int_equal(frame->number, p->sent++);
    if (!frame->bye) assert_int_equal(frame->hello != NULL, frame->number == 0);
    if (frame->bye) assert_true(bsk_is_utf8(bsk_from_proto(frame->bye->text)));
    if (frame->piece.len) assert_int_equal(c->state, BSK_LINKED);
    saw_mail |= frame->piece.len > 0;
    return BSK_OK;
}

static void close_plug(bsk_links *from, bsk_connection *c, bool linger) {
    (void)from, (void)linger;
    plug *p = BSK_CONTAINER(c, plug, connection);
    assert_false(p->closed);
    p->closed = true;
}

static bsk_bytes numbered(bsk_bytes frame, uint64_t number) {
    uint8_t *wire = scratch(BSK_FIELD_MAX + frame.size);
    uint8_t *end = bsk_put(bsk_put_number(wire, FRAME_NUMBER, number), frame);
    return (bsk_bytes){wire, (size_t)(end - wire)};
}

static void take_step(const Fuzz__Step *step) {
    plug *p = &plugs[step->peer % PLUGS];
    bsk_connection *c = &p->connection;
    if (!p->opened || p->closed) {
        *p = (plug){.connection.dialled = step->peer % 2, .opened = true};
        bsk_links_open(&links, c);
    }
    for (size_t i = 0; i < step->n_parts; i++) {
        bsk_bytes frame = bsk_from_proto(step->parts[i]);
        bsk_links_receive(&links, c, step->verbatim ? frame : numbered(frame, c->frames_in));
    }
    if (step->hurried) bsk_links_probe(&links, c);
    if (step->hang_up) bsk_links_end(&links, c, bsk_fail(BSK_EUNREACHABLE, "cut"), false);
    links.now_ms += step->pause_ms;
    if (links.now_ms >= links.due_ms) bsk_links_tick(&links);
}

static void check_plugs(void) {
    size_t linked = 0;
    for (const plug *p = plugs; p < plugs + PLUGS; p++) {
        const bsk_connection *c = &p->connection;
        assert_int_equal(p->closed, c->state == BSK_ENDED);
        if (!p->opened || p->closed) continue;
        assert_true(links.due_ms <= c->heard_ms + LINK_TIMEOUT_MS);
        if (c->state != BSK_LINKED) continue;
        linked++;
        assert_ptr_equal(BSK_TABLE_FIND(&links.linked, BSK_KEY(c->peer.node), bsk_connection), c);
    }
    assert_int_equal(links.linked.count, linked);
}

static bsk_err on_cue(bsk_ctx *ctx, cue *unused, const cue *next) {
    (void)unused;
    links.ctx = ctx;
    if (next->step) take_step(next->step);
    else bsk_links_end_all(&links);
    check_plugs();
    return BSK_OK;
}

static bsk_err on_outgoing(bsk_ctx *ctx, cue *unused, const bsk_outgoing *outgoing) {
    (void)unused;
    links.ctx = ctx;
    if (!bsk_links_flush(&links, outgoing->node)) bsk_link_ended(ctx, outgoing->node, "no link");
    return BSK_OK;
}
BSK_ACTOR(transport, cue, (cue, on_cue), (bsk_outgoing, on_outgoing));

static void run(bsk_bytes input) {
    world *w = fuzz_world();
    bsk_allocator mem = heap_allocator(&w->heap);
    const bsk_net_settings settings = {
        .mem = &mem, .heartbeat_ms = 1000, .link_timeout_ms = LINK_TIMEOUT_MS, .piece_bytes = 40};
    links = (bsk_links){&settings, send_frame, close_plug, .due_ms = BSK_NEVER};
    memset(plugs, 0, sizeof plugs);
    bsk_pid board;
    assert_ok(bsk_spawn_dispatcher(w->rt, BSK_STATE(transport, &(cue){0}), &board));
    const Fuzz__Script *script = script_of(input);
    for (size_t i = 0; i <= script->n_steps; i++) {
        cue next = {i < script->n_steps ? script->steps[i] : NULL};
        assert_ok(bsk_send(w->rt, board, BSK_MSG(cue, &next)));
        world_settle(w);
    }
    for (const plug *p = plugs; p < plugs + PLUGS; p++) assert_int_equal(p->closed, p->opened);
    world_end(w);
}

#define HELLO(id) \
    PACK(Frame, frame, .hello = WIRE(Hello, hello, 1, id, TEXT("peer"), .timeout_ms = 3000))
#define MAIL(what, ...) WIRE(Mail, mail, .kind = BUSKER__V1__MAIL__KIND__##what, __VA_ARGS__)
#define BODY(...) LIST(bodies, ProtobufCBinaryData, PACK(__VA_ARGS__))

static void seed(void (*offer)(bsk_bytes)) {
    Busker__V1__Mail *mail[] = {
        MAIL(ASK, 1, 7, .ask = 5, TEXT("busker.v1.Find"), BODY(Find, find, TEXT("a"))),
        MAIL(ASK, 1, 7, .ask = 6, TEXT("busker.v1.Spawn"),
             BODY(Spawn, spawn, .actor_type = TEXT("a"))),
        MAIL(MESSAGE, 1, 7, .type = TEXT("busker.v1.Error"), true, BODY(Error, error, .code = 3)),
        MAIL(WATCH, .to = 1),
        MAIL(UNWATCH, .to = 1),
        MAIL(CREDIT, .from = 7, .credit = 16),
        MAIL(DOWN, .from = 7, BODY(Down, down, .reason = 1)),
        MAIL(STOP, .to = 1, .from = 7),
    };
    ProtobufCBinaryData stream = PACK(MailStream, mail_stream, COUNT_OF(mail), mail);
    ProtobufCBinaryData start = {9, stream.data}, rest = {stream.len - 9, stream.data + 9};
    Fuzz__Step *steps[] = {
        STEP(0, PARTS(HELLO(5))),
        STEP(1, PARTS(HELLO(5))),
        STEP(0, PARTS(PACK(Frame, frame, .piece = stream)), .pause_ms = 1500),
        STEP(3, PARTS(HELLO(UINT64_MAX), PACK(Frame, frame, .piece = start),
                      PACK(Frame, frame, .piece = rest))),
        STEP(0, PARTS(PACK(Frame, frame, .bye = WIRE(Bye, bye, 10, TEXT("closing"))))),
        STEP(2, .pause_ms = LINK_TIMEOUT_MS),
    };
    offer(SCRIPT(steps));
}

const fuzz_target the_target = {run, seed, &saw_mail, .is_protobuf = true};
