#include "net/links.h"

#include "actor/internal.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/proto.h"
#include "base/wire.h"
#include "busker/v1/link.pb-c.h"
#include <busker/dispatcher.h>
#include <inttypes.h>

enum { VERSION = 1, PROBE_EVERY_MS = 5, PROBE_FOR_MS = 100 };
/* Frame is on the hot path, so it is packed and read by hand. Hello and Bye use protobuf-c. */
enum {
    FRAME_NUMBER = 1,
    FRAME_HELLO,
    FRAME_BYE,
    FRAME_PIECE,
    FRAME_CLOCK,
    FRAME_ECHO,
    FRAME_FIELDS
};
enum { OVERHEAD_MAX = 6 * BSK_FIELD_MAX }; /* a Hello or a Bye, without its text */

#define NOT_ALLOWED "the key is no longer allowed"

BSK_MESSAGE(bsk_linked);

static bsk_connection *link_to(const bsk_links *links, bsk_node node) {
    return BSK_TABLE_FIND(&links->linked, BSK_KEY(node), bsk_connection);
}

static bool same_key(const bsk_connection *a, const bsk_connection *b) {
    return memcmp(&a->key, &b->key, sizeof a->key) == 0;
}

/* A peer that says its clock hears ours in each heartbeat, and as often while the link is busy. */
static uint8_t *put_clock(const bsk_links *links, bsk_connection *c, unsigned field, uint8_t *out) {
    bool due = c->clock.known && (!field || links->now_ms >= c->clock.tell_ms);
    if (!due && field != FRAME_HELLO) return out;
    int64_t now_ms = bsk_now_ms(links->ctx);
    if (field != FRAME_HELLO) c->clock.tell_ms = now_ms + c->heartbeat_ms;
    out = bsk_put_number(out, FRAME_CLOCK, (uint64_t)now_ms);
    return bsk_put_number(out, FRAME_ECHO, bsk_peer_clock_echo(&c->clock, now_ms));
}

/* Field 0 makes a heartbeat. */
static bsk_err send_frame(bsk_links *links, bsk_connection *c, unsigned field, bsk_bytes content) {
    uint8_t head[BSK_FRAME_HEAD_MAX];
    uint8_t *end = bsk_put_number(head, FRAME_NUMBER, c->frames_out++);
    end = put_clock(links, c, field, end);
    if (field) end = bsk_put_length(end, field, content.size);
    c->sent_ms = links->now_ms;
    return links->send(links, c, (bsk_bytes){head, (size_t)(end - head)}, content);
}

static bsk_err send_hello(bsk_links *links, bsk_connection *c) {
    Busker__V1__Hello hello = BUSKER__V1__HELLO__INIT;
    hello.version = VERSION;
    hello.node = bsk_this_node(links->ctx);
    hello.name = bsk_to_proto(bsk_text(links->settings->name));
    hello.timeout_ms = (uint64_t)links->settings->link_timeout_ms;
    hello.linked = c->found_link;
    hello.max_message_bytes = bsk_options_of(links->ctx->rt)->max_message_bytes;
    uint8_t packed[OVERHEAD_MAX + BSK_NAME_MAX];
    return send_frame(links, c, FRAME_HELLO,
                      (bsk_bytes){packed, busker__v1__hello__pack(&hello, packed)});
}

static void send_bye(bsk_links *links, bsk_connection *c, bsk_err code, const char *text) {
    Busker__V1__Bye bye = BUSKER__V1__BYE__INIT;
    bye.code = code;
    bye.text = bsk_to_proto(bsk_text(text));
    uint8_t packed[OVERHEAD_MAX + BSK_TEXT_MAX];
    send_frame(links, c, FRAME_BYE, (bsk_bytes){packed, busker__v1__bye__pack(&bye, packed)});
}

static void answer_dial(bsk_links *links, bsk_connection *c) {
    if (c->caller.ask) bsk_answer(links->ctx, c->caller, BSK_MSG(bsk_linked, &c->peer));
    c->caller.ask = 0;
}

static void start_or_hold_back(bsk_links *links, bsk_connection *c);

static bsk_connection *held_back_for(const bsk_links *links, bsk_node node) {
    BSK_FOR_EACH (bsk_connection, c, &links->handshakes, item)
        if (c->state == BSK_HOLDING_BACK && c->peer.node == node) return c;
    return NULL;
}

/* Whether our dial `c` must wait for the peer's dial to us, its rival. A dial that found an
 * existing link ranks last, since that link may be the rival, already started. Otherwise the dial
 * made by the lower node id ranks first. */
static bool must_hold_back(const bsk_links *links, const bsk_connection *c) {
    bool higher = bsk_this_node(links->ctx) > c->peer.node;
    BSK_FOR_EACH (bsk_connection, rival, &links->handshakes, item)
        if (rival->state == BSK_AWAITING_START && rival->peer.node == c->peer.node &&
            !rival->superseded && same_key(rival, c) &&
            (rival->found_link == c->found_link ? higher : c->found_link))
            return true;
    return false;
}

static bsk_connection *freed_to_start(const bsk_links *links, bsk_node node) {
    BSK_FOR_EACH (bsk_connection, c, &links->handshakes, item)
        if (c->state == BSK_HOLDING_BACK && c->peer.node == node && !must_hold_back(links, c))
            return c;
    return NULL;
}

void bsk_links_end(bsk_links *links, bsk_connection *c, bsk_err why, bool tell) {
    bsk_connection_state was = c->state;
    if (was == BSK_ENDED) return;
    char reason[BSK_TEXT_MAX];
    bsk_copy_line(reason, sizeof reason, bsk_text(bsk_detail_of(why)));
    if (c->caller.ask) bsk_refuse(links->ctx, c->caller, why);
    if (tell) send_bye(links, c, why, reason);
    c->state = BSK_ENDED;
    bsk_buf_unref(c->grant);
    c->grant = NULL;
    if (was == BSK_LINKED) {
        bsk_table_remove(&links->linked, links->settings->mem, &c->entry);
        bsk_log(links->ctx, why == BSK_ECLOSED ? BSK_LOG_DEBUG : BSK_LOG_INFO,
                "the link to node %016" PRIx64 " ended: %s", c->peer.node, reason);
        bsk_link_ended(links->ctx, c->peer.node, reason);
    } else {
        bsk_list_remove(&links->handshakes, &c->item);
    }
    links->close(links, c, tell && (was != BSK_AWAITING_HELLO));
    bsk_connection *rival = was == BSK_AWAITING_START ? freed_to_start(links, c->peer.node) : NULL;
    if (rival) start_or_hold_back(links, rival);
}

static int64_t next_tick_ms(const bsk_links *links, const bsk_connection *c) {
    int64_t silent_ms = c->heard_ms + links->settings->link_timeout_ms;
    if (c->state != BSK_LINKED) return silent_ms;
    int64_t beat_ms = c->sent_ms < c->probe_until_ms ? PROBE_EVERY_MS : c->heartbeat_ms;
    return BSK_MIN(silent_ms, c->sent_ms + beat_ms);
}

static void schedule_tick(bsk_links *links, const bsk_connection *c) {
    if (c->state != BSK_ENDED) links->due_ms = BSK_MIN(links->due_ms, next_tick_ms(links, c));
}

void bsk_links_open(bsk_links *links, bsk_connection *c) {
    c->heard_ms = links->now_ms;
    bsk_list_append(&links->handshakes, &c->item);
    bsk_err err = c->dialled ? send_hello(links, c) : BSK_OK;
    if (err) bsk_links_end(links, c, err, false);
    schedule_tick(links, c);
}

typedef struct {
    bsk_links *links;
    bsk_connection *connection;
} piece_sender;

static bsk_err send_pieces(void *user, bsk_bytes bytes) {
    const piece_sender *by = user;
    bsk_err err = BSK_OK;
    for (size_t at = 0, size; !err && at < bytes.size; at += size) {
        size = BSK_MIN(bytes.size - at, by->links->settings->piece_bytes);
        bsk_bytes piece = {(const uint8_t *)bytes.data + at, size};
        err = send_frame(by->links, by->connection, FRAME_PIECE, piece);
    }
    return err;
}

bool bsk_links_flush(bsk_links *links, bsk_node node) {
    bsk_connection *c = link_to(links, node);
    bsk_err err =
        c ? bsk_link_take(links->ctx, node, send_pieces, &(piece_sender){links, c}) : BSK_OK;
    if (err) bsk_links_end(links, c, err, true);
    return c;
}

static void send_heartbeat(bsk_links *links, bsk_connection *c) {
    bsk_err err = send_frame(links, c, 0, (bsk_bytes){0});
    if (err) bsk_links_end(links, c, err, true);
}

static void drop_duplicate(bsk_links *links, bsk_connection *c) {
    answer_dial(links, c);
    bsk_links_end(links, c, bsk_fail(BSK_EEXISTS, "another link serves"), true);
}

static bsk_err apply_grant(bsk_links *links, bsk_connection *c) {
    const bsk_net_settings *settings = links->settings;
    if (!settings->encrypted) return BSK_OK;
    c->grant = bsk_keyring_find(settings->keyring, BSK_KEY(c->key));
    if (!c->grant && !c->dialled) return bsk_fail(BSK_EDENIED, NOT_ALLOWED);
    bool trusted = bsk_grant_has(bsk_grant_in(c->grant), BSK_RIGHT_EVERYTHING);
    bsk_err err =
        bsk_key_pins_note(&links->key_pins, settings->mem, c->peer.node, &c->key, trusted);
    return err ? err : bsk_link_restrict(links->ctx, c->peer.node, c->grant);
}

static void start(bsk_links *links, bsk_connection *c) {
    bsk_node node = c->peer.node;
    bsk_err err = apply_grant(links, c);
    if (!err) err = bsk_link_limit(links->ctx, node, c->max_message_bytes);
    if (!err && c->clock.known)
        err = bsk_link_set_clock_offset(links->ctx, node, c->clock.offset_ms);
    if (err) {
        bsk_links_end(links, c, err, true);
        return;
    }
    bsk_list_remove(&links->handshakes, &c->item);
    bsk_table_add(&links->linked, links->settings->mem, &c->entry, BSK_KEY(c->peer.node));
    c->state = BSK_LINKED;
    BSK_FOR_EACH (bsk_connection, other, &links->handshakes, item)
        if (other->peer.node == node) other->superseded = true;
    for (bsk_connection *held; (held = held_back_for(links, node));) drop_duplicate(links, held);
    bsk_log(links->ctx, BSK_LOG_DEBUG, "linked to node %016" PRIx64 " %s", node, c->peer.name);
    answer_dial(links, c);
    bsk_links_flush(links, node);
    if (c->state == BSK_LINKED && c->dialled && c->frames_out == 1) send_heartbeat(links, c);
    schedule_tick(links, c);
}

static void start_or_hold_back(bsk_links *links, bsk_connection *c) {
    bsk_node self = bsk_this_node(links->ctx);
    if (c->peer.node == self || link_to(links, c->peer.node)) drop_duplicate(links, c);
    else if (must_hold_back(links, c)) c->state = BSK_HOLDING_BACK;
    else start(links, c);
}

/* ZAP checks a key only when a connection is made. The key may have been removed since, and a peer
 * can start a new link on an old connection, so check again. */
static bsk_err check_identity(const bsk_links *links, const bsk_connection *c) {
    if (links->settings->encrypted && !c->dialled &&
        !bsk_key_allowed(links->settings, BSK_KEY(c->key)))
        return bsk_fail(BSK_EDENIED, NOT_ALLOWED);
    const bsk_connection *present = link_to(links, c->peer.node);
    if (present ? same_key(present, c)
                : bsk_key_pins_allow(&links->key_pins, c->peer.node, &c->key))
        return BSK_OK;
    return bsk_fail(BSK_EDENIED, "that node id is linked under another key");
}

/* Unpacks the content of a frame and passes it to `handle`, which gets NULL if it is malformed. */
static bsk_err unpack(bsk_links *links, bsk_connection *c, const ProtobufCMessageDescriptor *type,
                      bsk_bytes packed,
                      bsk_err (*handle)(bsk_links *links, bsk_connection *c, const void *message)) {
    bsk_arena arena;
    bsk_arena_init(&arena, links->settings->mem);
    void *message;
    bsk_err err = bsk_proto_unpack(type, packed, &arena, &message);
    if (err != BSK_ENOMEM) err = handle(links, c, err ? NULL : message);
    bsk_arena_free(&arena);
    return err;
}

static bsk_err on_hello(bsk_links *links, bsk_connection *c, const void *message) {
    const Busker__V1__Hello *hello = message;
    if (!hello || !hello->node) return bsk_fail(BSK_EPROTOCOL, "expected a Busker node's Hello");
    if (hello->version < VERSION)
        return bsk_fail(BSK_EPROTOCOL, "the oldest protocol version spoken here is %d", VERSION);
    c->peer.node = hello->node;
    bsk_copy_line(c->peer.name, sizeof c->peer.name, bsk_from_proto(hello->name));
    c->found_link = c->dialled ? hello->linked : !!link_to(links, c->peer.node);
    c->max_message_bytes = (size_t)BSK_MIN(hello->max_message_bytes, SIZE_MAX);
    uint64_t third = BSK_OR(hello->timeout_ms, UINT64_MAX) / 3;
    c->heartbeat_ms = (int64_t)BSK_MIN(BSK_MAX(third, 1), (uint64_t)links->settings->heartbeat_ms);
    bsk_err err = check_identity(links, c);
    if (err) return err;
    if (c->dialled) {
        start_or_hold_back(links, c);
        return BSK_OK;
    }
    c->state = BSK_AWAITING_START;
    return send_hello(links, c);
}

static bsk_err on_start(bsk_links *links, bsk_connection *c) {
    if (c->superseded || c->peer.node == bsk_this_node(links->ctx))
        return bsk_fail(BSK_EUNREACHABLE, "a later link has replaced this one");
    bsk_err err = check_identity(links, c);
    if (err) return err;
    bsk_connection *old = link_to(links, c->peer.node);
    if (old) bsk_links_end(links, old, bsk_fail(BSK_EUNREACHABLE, "the peer dialled anew"), true);
    start(links, c);
    return BSK_OK;
}

static bsk_err on_bye(bsk_links *links, bsk_connection *c, const void *message) {
    const Busker__V1__Bye *bye = message ? message : &(Busker__V1__Bye)BUSKER__V1__BYE__INIT;
    bsk_err why = bsk_fail(bsk_err_from_wire(bye->code), "the peer left: %.*s",
                           BSK_SHOW(bsk_from_proto(bye->text)));
    bsk_links_end(links, c, why, false);
    return BSK_OK;
}

static bsk_err silence(const bsk_links *links, const bsk_connection *c) {
    if (links->now_ms < c->heard_ms + links->settings->link_timeout_ms) return BSK_OK;
    return bsk_fail(BSK_EUNREACHABLE, "%s for %" PRId64 " ms",
                    c->state == BSK_LINKED ? "the link was silent" : "no answer",
                    links->settings->link_timeout_ms);
}

/* It reads the time anew: a frame that came after `now_ms` would seem to have taken less than no
 * time. */
static bsk_err hear_clock(bsk_links *links, bsk_connection *c, const bsk_field *frame) {
    if (!frame[FRAME_CLOCK].value) return BSK_OK;
    bool changed = bsk_peer_clock_hear(&c->clock, frame[FRAME_CLOCK].value, frame[FRAME_ECHO].value,
                                       bsk_now_ms(links->ctx));
    if (!changed || c->state != BSK_LINKED) return BSK_OK;
    return bsk_link_set_clock_offset(links->ctx, c->peer.node, c->clock.offset_ms);
}

static bsk_err on_frame(bsk_links *links, bsk_connection *c, const bsk_field *frame) {
    bsk_err err = silence(links, c); /* a late frame revives nothing */
    if (err) return err;
    if (frame[FRAME_NUMBER].value != c->frames_in++)
        return bsk_fail(BSK_EUNREACHABLE, "frames were lost, or belong to a link that has ended");
    c->heard_ms = links->now_ms;
    if ((err = hear_clock(links, c, frame))) return err;
    if (c->state == BSK_AWAITING_HELLO)
        return unpack(links, c, &busker__v1__hello__descriptor, frame[FRAME_HELLO].bytes, on_hello);
    if (c->state == BSK_HOLDING_BACK || frame[FRAME_HELLO].number)
        return bsk_fail(BSK_EPROTOCOL, "a frame came out of turn");
    if (c->state == BSK_AWAITING_START) err = on_start(links, c);
    if (err || c->state != BSK_LINKED || !frame[FRAME_PIECE].bytes.size) return err;
    return bsk_link_receive(links->ctx, c->peer.node, frame[FRAME_PIECE].bytes);
}

void bsk_links_receive(bsk_links *links, bsk_connection *c, bsk_bytes frame) {
    if (c->state == BSK_ENDED) return;
    bsk_field fields[FRAME_FIELDS];
    bsk_err err = BSK_OK;
    if (!bsk_read_fields(frame, fields, FRAME_FIELDS))
        err = bsk_fail(BSK_EPROTOCOL, "a frame is malformed: is that a Busker node?");
    else if (fields[FRAME_BYE].number)
        err = unpack(links, c, &busker__v1__bye__descriptor, fields[FRAME_BYE].bytes, on_bye);
    else err = on_frame(links, c, fields);
    if (err) bsk_links_end(links, c, err, true);
}

void bsk_links_review(bsk_links *links) {
    BSK_FOR_EACH (bsk_connection, c, &links->linked.entries, entry.order) {
        bsk_buf *grant = bsk_keyring_find(links->settings->keyring, BSK_KEY(c->key));
        if (!bsk_bytes_equal(bsk_buf_bytes(grant), bsk_buf_bytes(c->grant)))
            bsk_links_end(
                links, c,
                bsk_fail(BSK_EDENIED, grant ? "the key's rights have changed" : NOT_ALLOWED), true);
        bsk_buf_unref(grant);
    }
}

void bsk_links_pin_key(bsk_links *links, bsk_node node, const bsk_curve_key *key) {
    bsk_key_pins_note(&links->key_pins, links->settings->mem, node, key, true);
    bsk_connection *c = link_to(links, node);
    if (c && !bsk_bytes_equal(BSK_KEY(c->key), BSK_KEY(*key)))
        bsk_links_end(links, c, bsk_fail(BSK_EDENIED, "that node id belongs to another key"), true);
}

void bsk_links_probe(bsk_links *links, bsk_connection *c) {
    if (c->state != BSK_LINKED) return;
    c->probe_until_ms = links->now_ms + PROBE_FOR_MS;
    send_heartbeat(links, c);
    schedule_tick(links, c);
}

void bsk_links_note_life(bsk_links *links, bsk_connection *c) {
    if (c->state == BSK_LINKED && !silence(links, c)) c->heard_ms = links->now_ms;
}

static void tick(bsk_links *links, bsk_connection *c) {
    bsk_err err = silence(links, c);
    /* A little early, so that the heartbeats of many links come to share one tick. */
    int64_t early_ms = c->sent_ms < c->probe_until_ms ? 0 : c->heartbeat_ms / 4;
    if (err) bsk_links_end(links, c, err, true);
    else if (c->state == BSK_LINKED && links->now_ms + early_ms >= next_tick_ms(links, c))
        send_heartbeat(links, c);
    schedule_tick(links, c);
}

void bsk_links_tick(bsk_links *links) {
    links->due_ms = BSK_NEVER;
    /* Ending one handshake may conclude others, so the walk starts again. */
    for (bsk_item *item = links->handshakes.first; item;) {
        bsk_connection *c = BSK_OWNER(item, bsk_connection, item);
        tick(links, c);
        item = c->state == BSK_ENDED ? links->handshakes.first : item->next;
    }
    BSK_FOR_EACH (bsk_connection, c, &links->linked.entries, entry.order) tick(links, c);
}

void bsk_links_end_all(bsk_links *links) {
    BSK_FOR_EACH (bsk_connection, c, &links->linked.entries, entry.order)
        bsk_links_flush(links, c->peer.node);
    while (links->handshakes.first || links->linked.count) {
        bsk_connection *c = BSK_OWNER(links->handshakes.first, bsk_connection, item);
        if (!c) c = BSK_OWNER(links->linked.entries.first, bsk_connection, entry.order);
        bsk_links_end(links, c, bsk_fail(BSK_ECLOSED, "the node is shutting down"), true);
    }
    bsk_key_pins_free(&links->key_pins, links->settings->mem);
}
