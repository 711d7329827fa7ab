/* Two nodes talk to a broker, a Mail at a time: one with every right, and a guest with few.
 * Whatever they say, the broker's mail is well formed, the guest gets no more than its due, no
 * actor fails, and afterwards the broker still works and its store is sound. */
#include "base/wire.h"
#include "bus/protocol/address.h"
#include "bus/protocol/batch.h"
#include "busker/v1/admin.pb-c.h"
#include "busker/v1/app.pb-c.h"
#include "busker/v1/bus.pb-c.h"
#include "busker/v1/mail.pb-c.h"
#include "busker/v1/space.pb-c.h"
#include "fuzz/driver/broker.h"
#include "net/keyring.h"

#include <busker/dispatcher.h>
#include <busker/recovery.h>

enum { TRUSTED, GUEST, PEERS, ACTORS = 8, FIRST_NODE = 100, PAUSE_MAX_MS = 40000, STEPS_MAX = 64 };

#define GUEST_MAY "topic:a.> queue:q stream:s"

static struct {
    bsk_buf *guest_grant;
    bool linked[PEERS];
    uint64_t answerer[PEERS][ACTORS]; /* who last answered each of a peer's actors */
} scene;

static bool saw_delivery, saw_reply, saw_both;

/* With no step, it ends every link. */
typedef struct {
    const Fuzz__Step *step;
} cue;
static BSK_MESSAGE(cue);

static bool is_named(const Busker__V1__Mail *mail, const char *type) {
    return bsk_bytes_equal(bsk_from_proto(mail->type), bsk_text(type));
}

static void check_delivery(unsigned peer, const Busker__V1__Deliver *deliver) {
    bsk_batch *batch;
    assert_non_null(deliver->batch);
    assert_ok(bsk_batch_decode(NULL, bsk_from_proto(pack(deliver->batch)), &batch));
    bsk_batch_unref(batch);
    if (peer == GUEST && deliver->address.len)
        assert_true(bsk_patterns_cover(GUEST_MAY, true, bsk_from_proto(deliver->address)));
    saw_delivery = true;
}

static void check_body(unsigned peer, const Busker__V1__Mail *mail, bsk_bytes body) {
    static const ProtobufCMessageDescriptor *const types[] = {
        &busker__v1__opened__descriptor,   &busker__v1__close__descriptor,
        &busker__v1__progress__descriptor, &busker__v1__outcome__descriptor,
        &busker__v1__deliver__descriptor,  &busker__v1__settled__descriptor,
        &busker__v1__reply__descriptor,    &busker__v1__channel_error__descriptor,
        &busker__v1__findings__descriptor, &busker__v1__error__descriptor,
        &busker__v1__found__descriptor,    &busker__v1__receipt__descriptor,
    };
    size_t i = 0;
    while (i < COUNT_OF(types) && !is_named(mail, types[i]->name)) i++;
    if (i == COUNT_OF(types))
        fail_at(HERE, "the broker sent a %.*s", BSK_SHOW(bsk_from_proto(mail->type)));
    const void *message = unpack(types[i], body);
    assert_non_null(message);
    if (is_named(mail, "busker.v1.Deliver")) check_delivery(peer, message);
    if (is_named(mail, "busker.v1.Findings")) assert_int_equal(peer, TRUSTED);
    if (is_named(mail, "busker.v1.Opened")) scene.answerer[peer][mail->to % ACTORS] = mail->from;
    if (is_named(mail, "busker.v1.Reply"))
        saw_reply |= ((const Busker__V1__Reply *)message)->version;
    saw_both = saw_delivery && saw_reply;
}

static bsk_err hear(void *peer, bsk_bytes bytes) {
    const Busker__V1__MailStream *stream = unpack(&busker__v1__mail_stream__descriptor, bytes);
    assert_non_null(stream);
    for (size_t i = 0; i < stream->n_mail; i++) {
        const Busker__V1__Mail *mail = stream->mail[i];
        for (size_t j = 0; mail->kind <= BUSKER__V1__MAIL__KIND__ANSWER && j < mail->n_bodies; j++)
            check_body(*(unsigned *)peer, mail, bsk_from_proto(mail->bodies[j]));
    }
    return BSK_OK;
}

static bsk_err on_outgoing(bsk_ctx *ctx, cue *unused, const bsk_outgoing *outgoing) {
    (void)unused;
    unsigned peer = (unsigned)(outgoing->node - FIRST_NODE);
    assert_in_range(peer, 0, PEERS - 1);
    assert_ok(bsk_link_take(ctx, outgoing->node, hear, &peer));
    return BSK_OK;
}

/* Where a client would send it, so that a corpus does not depend on the ids of actors. */
static uint64_t addressee(bsk_ctx *ctx, unsigned peer, const Busker__V1__Mail *mail) {
    const char *name = is_named(mail, "busker.v1.Open")      ? "busker.bus"
                       : is_named(mail, "busker.v1.Request") ? "busker.apps"
                       : is_named(mail, "busker.v1.Survey")  ? "busker.admin"
                                                             : NULL;
    bsk_pid found = {.id = scene.answerer[peer][mail->from % ACTORS]};
    if (name) assert_ok(bsk_lookup(ctx, name, &found));
    return found.id;
}

static bsk_err say(bsk_ctx *ctx, unsigned peer, bsk_bytes wire, bool verbatim) {
    Busker__V1__Mail *mail = verbatim ? NULL : unpack(&busker__v1__mail__descriptor, wire);
    if (mail && !mail->to) mail->to = addressee(ctx, peer, mail);
    if (mail) wire = bsk_from_proto(pack(mail));
    uint8_t head[BSK_FIELD_MAX], *end = bsk_put_length(head, 1, wire.size);
    bsk_err err = bsk_link_receive(ctx, FIRST_NODE + peer, (bsk_bytes){head, (size_t)(end - head)});
    return err ? err : bsk_link_receive(ctx, FIRST_NODE + peer, wire);
}

static bsk_err on_cue(bsk_ctx *ctx, cue *unused, const cue *next) {
    (void)unused;
    const Fuzz__Step *step = next->step;
    for (unsigned peer = 0; !step && peer < PEERS; peer++)
        bsk_link_ended(ctx, FIRST_NODE + peer, "the script has ended");
    if (!step) return BSK_OK;
    unsigned peer = step->peer % PEERS;
    bsk_err err = BSK_OK;
    if (peer == GUEST && !scene.linked[peer])
        assert_ok(bsk_link_restrict(ctx, FIRST_NODE + peer, scene.guest_grant));
    for (size_t i = 0; !err && i < step->n_parts; i++)
        err = say(ctx, peer, bsk_from_proto(step->parts[i]), step->verbatim);
    scene.linked[peer] = !err && !step->hang_up;
    if (!scene.linked[peer]) bsk_link_ended(ctx, FIRST_NODE + peer, "hung up");
    return BSK_OK;
}
BSK_ACTOR(transport, cue, (cue, on_cue), (bsk_outgoing, on_outgoing));

static bsk_buf *grant_for_guest(void) {
    bsk_rights *rights;
    bsk_curve_key key = {{1}};
    assert_ok(bsk_rights_new(&rights));
    assert_ok(bsk_rights_add(
        rights, BSK_OPTIONS(bsk_access, "guest", &key, 1, GUEST_MAY, GUEST_MAY, .spaces = "s")));
    bsk_buf *grant = bsk_keyring_find(rights, BSK_KEY(key));
    bsk_rights_free(rights);
    return grant;
}

static void converse(world *w, const Fuzz__Script *script) {
    bsk_pid board;
    assert_ok(bsk_spawn_dispatcher(w->rt, BSK_STATE(transport, &(cue){0}), &board));
    for (size_t i = 0; i < script->n_steps && i < STEPS_MAX; i++) {
        const Fuzz__Step *step = script->steps[i];
        assert_ok(bsk_send(w->rt, board, BSK_MSG(cue, &(cue){step})));
        if (step->hurried) bsk_sim_step(w->sim);
        else world_pass(w, step->pause_ms % PAUSE_MAX_MS);
    }
    assert_ok(bsk_send(w->rt, board, BSK_MSG(cue, &(cue){0})));
    world_settle(w);
}

static void show_damage(void *unused, const char *line) {
    (void)unused;
    print_error("%s\n", line);
}

static void run(bsk_bytes input) {
    world *w = fuzz_world();
    memset(&scene, 0, sizeof scene);
    scene.guest_grant = grant_for_guest();
    bsk_store *store = world_adopt_store(w, memory_store_new());
    broker server;
    assert_ok(broker_open(&server, w, store));
    converse(w, script_of(input));
    assert_carries(server.bus, "stream:never-named-by-a-script");
    const char *failure = log_find(&w->log, BSK_LOG_WARNING, " failed and ");
    if (failure) fail_at(HERE, "%s", failure);
    broker_close(&server);
    world_shut_down(w, w->rt);
    assert_ok(bsk_store_verify(store, BSK_OPTIONS(bsk_verify_options, .damage = show_damage)));
    world_end(w);
    bsk_buf_unref(scene.guest_grant);
}

#define MAIL(what, actor, T, ...)                                                     \
    PACK(Mail, mail, BUSKER__V1__MAIL__KIND__##what, .from = (actor), .ask = (actor), \
         TEXT("busker.v1." #T), LIST(bodies, ProtobufCBinaryData, PACK(T, __VA_ARGS__)))
#define ASK(actor, ...) STEP(peer, PARTS(MAIL(ASK, actor, __VA_ARGS__)))
#define TELL(actor, ...) STEP(peer, PARTS(MAIL(MESSAGE, actor, __VA_ARGS__)))
#define ORDER(what, ...)                                      \
    ASK(4, Open, open, address, .inspect = true, __VA_ARGS__, \
        .order = WIRE(Order, order, .kind = BUSKER__V1__ORDER__KIND__##what))
#define VERDICT(what, ...) TELL(2, Verdict, verdict, BUSKER__V1__VERDICT__KIND__##what, __VA_ARGS__)
#define REQUEST(what, ...) \
    ASK(5, Request, request, BUSKER__V1__REQUEST__KIND__##what, __VA_ARGS__, .timeout_ms = 1000)

/* Actor 1 publishes, 2 consumes, 3 reads with no group, and 4 gives orders. */
static bsk_bytes bus_script(uint32_t peer, ProtobufCBinaryData address, ProtobufCBinaryData group) {
    Busker__V1__Batch *batch = WIRE(Batch, batch, LIST(lengths, uint32_t, 1, 1, 1),
                                    LIST(meta_lengths, uint32_t, 3, 0, 3), TEXT("\n\1kab\n\1kc"));
    Fuzz__Step *steps[] = {
        ASK(2, Open, open, address, true, .group = group, .attempts = group.len ? 2 : 0,
            .takes_addresses = true),
        ASK(1, Open, open, address, .name = group, .producer_id = 9, .holder = 8),
        TELL(1, Publish, publish, batch, .position = group),
        ASK(3, Open, open, address, true, .window_bytes = 1),
        VERDICT(EXTEND, 0, .ms = 50, .taken = 3),
        VERDICT(FAIL, 1, TEXT("no"), .taken = 3),
        VERDICT(GIVE_UP, 2, TEXT("never"), .taken = 3),
        TELL(2, Settle, settle, LIST(acked_ranges, uint64_t, 0, 1), 3, .freed = 30, .serial = 1),
        STEP(.pause_ms = 2000),
        TELL(1, Publish, publish, batch, .first = 3),
        TELL(1, Bundle, bundle, batch, LIST(runs, uint64_t, 1, 6, 1, 2, 0, 1, 1, 7, 1),
             .serial = 1),
        TELL(1, Poll, poll, .serial = 1),
        VERDICT(REPLY, 3, TEXT("yes"), .taken = 4),
        ORDER(PAUSE, .group = group),
        ORDER(REDRIVE, .group = group),
        ORDER(RESUME, .group = group),
        ORDER(SEEK, .group = group, .from = BSK_FROM_OFFSET, .from_offset = 1),
        ASK(4, Open, open, address, .inspect = true,
            .retention = WIRE(Retention, retention, .age_ms = 500)),
        ASK(4, Survey, survey, true, true, true, .apps = true),
        TELL(2, Close, close, .taken = 4),
        ORDER(TRIM, .from = BSK_FROM_END),
        ORDER(REMOVE, .group = group),
    };
    return SCRIPT(steps);
}

#define QUERY(what, ...)                         \
    ASK(4, Open, open, address, .inspect = true, \
        .query = WIRE(Query, query, BUSKER__V1__QUERY__KIND__##what, __VA_ARGS__))
#define PUBLISH_WITH(number, ...)                                                          \
    TELL(1, Publish, publish, batch_with(PACK(Meta, meta, .key = TEXT("k"), __VA_ARGS__)), \
         .first = (number), .has_options = true, .settled_below = (number) / 2)

/* Of one empty message. */
static Busker__V1__Batch *batch_with(ProtobufCBinaryData meta) {
    ProtobufCBinaryData packed = PACK(Batch, batch, LIST(lengths, uint32_t, 0), .data = meta,
                                      LIST(meta_lengths, uint32_t, (uint32_t)meta.len));
    return unpack(&busker__v1__batch__descriptor, bsk_from_proto(packed));
}

/* Ids, delays, filters and latest values, with the actors as above. */
static bsk_bytes side_tables_script(uint32_t peer) {
    ProtobufCBinaryData address = TEXT("stream:s");
    Busker__V1__Filter *filter = WIRE(Filter, filter, LIST(keys, ProtobufCBinaryData, TEXT("*")));
    Fuzz__Step *steps[] = {
        QUERY(KEEP_LATEST, .name = TEXT("")),
        QUERY(SET_ID_WINDOW, .id_window_ms = 1000),
        ASK(2, Open, open, address, true, .group = TEXT("g"), .filter = filter),
        ASK(1, Open, open, address, .producer_id = 9, .wants_results = true),
        PUBLISH_WITH(0, .id = TEXT("i"), .expect = 1),
        PUBLISH_WITH(1, .id = TEXT("i")),
        PUBLISH_WITH(2, .expect = 1),
        PUBLISH_WITH(3, .id = TEXT("j"), .delay_ms = 500, .lifetime_ms = 100),
        PUBLISH_WITH(4, .schedule = TEXT("n"), .at_ms = UINT64_C(1) << 42),
        PUBLISH_WITH(5, .schedule = TEXT("n"), .delay_ms = 9000),
        PUBLISH_WITH(2, .expect = 1),
        QUERY(SCHEDULED, .name = TEXT("")),
        QUERY(GET, .name = TEXT("k")),
        ASK(3, Open, open, address, true, .from = BSK_FROM_LATEST, .filter = filter,
            .after_key = TEXT("a")),
        STEP(.pause_ms = 3000),
        QUERY(CANCEL, .name = TEXT("n"), .sender = TEXT("guest"), .has_sender = peer == GUEST),
        PUBLISH_WITH(6, .deletes = true),
        ORDER(TRIM, .from = BSK_FROM_END),
        QUERY(DROP_LATEST, .name = TEXT("")),
    };
    return SCRIPT(steps);
}

static bsk_bytes app_script(uint32_t peer) {
    Busker__V1__SpaceChange *put = WIRE(SpaceChange, space_change, .thing = TEXT("t"), TEXT("n"));
    ProtobufCBinaryData edit =
        PACK(EditSpace, edit_space, LIST(changes, Busker__V1__SpaceChange *, put));
    ProtobufCBinaryData bank = TEXT("bank"), ada = TEXT("purse/ada"),
                        five = TEXT("\5\0\0\0\0\0\0\0");
    Fuzz__Step *steps[] = {
        REQUEST(COMMAND, TEXT("spaces"), TEXT("space/s"), .type = TEXT("busker.v1.EditSpace"),
                edit),
        REQUEST(READ, TEXT("spaces"), TEXT("space/s")),
        REQUEST(COMMAND, bank, ada, .type = TEXT("moved"), five, .command_id = TEXT("x")),
        REQUEST(HISTORY, bank, ada, .version = 1, .wait_ms = 500),
        REQUEST(COMMAND, bank, ada, .type = TEXT("moved"), five, .has_version = true, 1),
        REQUEST(READ, bank, ada, .has_version = true, 1),
        REQUEST(VIEW, bank, TEXT("soon"), .offset = 2),
        STEP(.pause_ms = 200),
        REQUEST(STATUS, bank, TEXT("soon")),
        REQUEST(SKIP, bank, TEXT("soon")),
        REQUEST(REBUILD, bank, TEXT("soon")),
        REQUEST(REBUILD, bank, TEXT("soon"), .version = 3),
        REQUEST(DEAD_LETTERS, bank, TEXT("soon")),
        REQUEST(REDRIVE, bank, TEXT("soon"), .stable_key = TEXT("k")),
        REQUEST(DISCARD, bank, TEXT("soon"), .stable_key = TEXT("k")),
        REQUEST(VIEW, bank, TEXT("lazy"), .from = TEXT("ada"), .to = TEXT("ada\0")),
        REQUEST(VIEW, bank, TEXT("lazy"), .from = TEXT("bob"), .builds = true),
        REQUEST(COMMAND, bank, ada, .type = TEXT("moved"), five, .timer = TEXT("t")),
        REQUEST(WAKE, bank, TEXT("")),
        REQUEST(WAKE, bank, TEXT("soon")),
        REQUEST(SNAPSHOT, bank, ada, .version = 2),
        REQUEST(ERASE, TEXT("spaces"), TEXT("space/s"), .version = 1),
        REQUEST(ERASE, bank, ada),
        STEP(.pause_ms = 200),
    };
    return SCRIPT(steps);
}

static void seed(void (*offer)(bsk_bytes)) {
    for (uint32_t peer = 0; peer < PEERS; peer++) {
        offer(bus_script(peer, TEXT("topic:a.b"), TEXT("")));
        offer(bus_script(peer, TEXT("queue:q"), TEXT("")));
        offer(bus_script(peer, TEXT("stream:s"), TEXT("g")));
        offer(side_tables_script(peer));
        offer(app_script(peer));
    }
}

const fuzz_target the_target = {run, seed, &saw_both, .is_protobuf = true};
