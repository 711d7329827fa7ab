#include "net/links.h"

#include "actor/internal.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/wire.h"
#include <busker/dispatcher.h>
#include <inttypes.h>

enum { VERSION = 1, PROBE_EVERY_MS = 5, PROBE_FOR_MS = 100 };
enum { FRAME_NUMBER = 1, FRAME_HELLO, FRAME_BYE, FRAME_PIECE, FRAME_FIELDS };
enum {
    HELLO_VERSION = 1,
    HELLO_NODE,
    HELLO_NAME,
    HELLO_TIMEOUT,
    HELLO_LINKED,
    HELLO_MAX_MESSAGE,
    HELLO_FIELDS
};
enum { BYE_CODE = 1, BYE_TEXT, BYE_FIELDS };

#define NOT_ALLOWED "the key is no longer allowed"

BSK_MESSAGE(bsk_linked);

static bsk_connection *link_to(const bsk_links *links, bsk_node node) {
    return BSK_TABLE_FIND(&links->linked, BSK_KEY(node), bsk_connection);
}

static bool same_key(const bsk_connection *a, const bsk_connection *b) {
    return memcmp(&a->key, &b->key, sizeof a->key) == 0;
}

/* Field 0 makes a heartbeat. */
static bsk_err send_frame(bsk_links *links, bsk_connection *c, unsigned field, bsk_bytes content) {
    uint8_t head[2 * BSK_FIELD_MAX];
    uint8_t *end = bsk_put_number(head, FRAME_NUMBER, c->frames_out++);
    if (field) end = bsk_put_length(end, field, content.size);
    c->sent_ms = links->now_ms;
    return links->send(links, c, (bsk_bytes){head, (size_t)(end - head)}, content);
}

static bsk_err send_hello(bsk_links *links, bsk_connection *c) {
    uint8_t hello[HELLO_FIELDS * BSK_FIELD_MAX + BSK_NAME_MAX], *end = hello;
    end = bsk_put_number(end, HELLO_VERSION, VERSION);
    end = bsk_put_number(end, HELLO_NODE, bsk_this_node(links->ctx));
    end = bsk_put_bytes(end, HELLO_NAME, bsk_text(links->settings->name));
    end = bsk_put_number(end, HELLO_TIMEOUT, (uint64_t)links->settings->link_timeout_ms);
    end = bsk_put_number(end, HELLO_LINKED, c->found_link);
    end = bsk_put_number(end, HELLO_MAX_MESSAGE, bsk_options_of(links->ctx->rt)->max_message_bytes);
    return send_frame(links, c, FRAME_HELLO, (bsk_bytes){hello, (size_t)(end - hello)});
}

static void send_bye(bsk_links *links, bsk_connection *c, bsk_err code, const char *text) {
    uint8_t bye[BYE_FIELDS * BSK_FIELD_MAX + BSK_TEXT_MAX], *end = bye;
    end = bsk_put_number(end, BYE_CODE, code);
    end = bsk_put_bytes(end, BYE_TEXT, bsk_text(text));
    send_frame(links, c, FRAME_BYE, (bsk_bytes){bye, (size_t)(end - bye)});
}

static void answer_dial(bsk_links *links, bsk_connection *c) {
    if (c->caller.ask) bsk_answer(links->ctx, c->caller, BSK_MSG(bsk_linked, &c->peer));
    c->caller.ask = 0;
}

static void start_or_hold_back(bsk_links *links, bsk_connection *c);

static bsk_connection *held_back_for(const bsk_links *links, bsk_node node) {
    BSK_FOR_EACH (bsk_connection, c, &links->shaking_hands, item)
        if (c->state == BSK_HOLDING_BACK && c->peer.node == node) return c;
    return NULL;
}

/* A dial that found a link ranks last, since that link may be its rival, started already. Between
 * equals, the lower node's is first. */
static bool must_hold_back(const bsk_links *links, const bsk_connection *c) {
    bool higher = bsk_this_node(links->ctx) > c->peer.node;
    BSK_FOR_EACH (bsk_connection, rival, &links->shaking_hands, item)
        if (rival->state == BSK_AWAITING_START && rival->peer.node == c->peer.node &&
            !rival->superseded && same_key(rival, c) &&
            (rival->found_link == c->found_link ? higher : c->found_link))
            return true;
    return false;
}

static bsk_connection *freed_to_start(const bsk_links *links, bsk_node node) {
    BSK_FOR_EACH (bsk_connection, c, &links->shaking_hands, item)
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
        bsk_list_remove(&links->shaking_hands, &c->item);
    }
    links->close(links, c, tell && (was != BSK_AWAITING_HELLO));
    bsk_connection *rival = was == BSK_AWAITING_START ? freed_to_start(links, c->peer.node) : NULL;
    if (rival) start_or_hold_back(links, rival);
}

static int64_t next_duty_ms(const bsk_links *links, const bsk_connection *c) {
    int64_t silent_ms = c->heard_ms + links->settings->link_timeout_ms;
    if (c->state != BSK_LINKED) return silent_ms;
    int64_t beat_ms = c->sent_ms < c->probe_until_ms ? PROBE_EVERY_MS : c->heartbeat_ms;
    return BSK_MIN(silent_ms, c->sent_ms + beat_ms);
}

static void note_duty(bsk_links *links, const bsk_connection *c) {
    if (c->state != BSK_ENDED) links->due_ms = BSK_MIN(links->due_ms, next_duty_ms(links, c));
}

void bsk_links_open(bsk_links *links, bsk_connection *c) {
    c->heard_ms = links->now_ms;
    bsk_list_append(&links->shaking_hands, &c->item);
    bsk_err err = c->dialled ? send_hello(links, c) : BSK_OK;
    if (err) bsk_links_end(links, c, err, false);
    note_duty(links, c);
}

typedef struct {
    bsk_links *links;
    bsk_connection *connection;
} carrier;

static bsk_err carry(void *user, bsk_bytes bytes) {
    const carrier *by = user;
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
    bsk_err err = c ? bsk_link_take(links->ctx, node, carry, &(carrier){links, c}) : BSK_OK;
    if (err) bsk_links_end(links, c, err, true);
    return c;
}

static void beat(bsk_links *links, bsk_connection *c) {
    bsk_err err = send_frame(links, c, 0, (bsk_bytes){0});
    if (err) bsk_links_end(links, c, err, true);
}

static void drop_as_needless(bsk_links *links, bsk_connection *c) {
    answer_dial(links, c);
    bsk_links_end(links, c, bsk_fail(BSK_EEXISTS, "another link serves"), true);
}

static bsk_err take_up_grant(bsk_links *links, bsk_connection *c) {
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
    bsk_err err = take_up_grant(links, c);
    if (!err) err = bsk_link_limit(links->ctx, node, c->max_message_bytes);
    if (err) {
        bsk_links_end(links, c, err, true);
        return;
    }
    bsk_list_remove(&links->shaking_hands, &c->item);
    bsk_table_add(&links->linked, links->settings->mem, &c->entry, BSK_KEY(c->peer.node));
    c->state = BSK_LINKED;
    BSK_FOR_EACH (bsk_connection, other, &links->shaking_hands, item)
        if (other->peer.node == node) other->superseded = true;
    for (bsk_connection *held; (held = held_back_for(links, node));) drop_as_needless(links, held);
    bsk_log(links->ctx, BSK_LOG_DEBUG, "linked to node %016" PRIx64 " %s", node, c->peer.name);
    answer_dial(links, c);
    bsk_links_flush(links, node);
    if (c->state == BSK_LINKED && c->dialled && c->frames_out == 1) beat(links, c);
    note_duty(links, c);
}

static void start_or_hold_back(bsk_links *links, bsk_connection *c) {
    bsk_node self = bsk_this_node(links->ctx);
    if (c->peer.node == self || link_to(links, c->peer.node)) drop_as_needless(links, c);
    else if (must_hold_back(links, c)) c->state = BSK_HOLDING_BACK;
    else start(links, c);
}

/* A connection outlives its link, and so may outlive its key's admission. */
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

static bsk_err hear_hello(bsk_links *links, bsk_connection *c, bsk_bytes hello) {
    bsk_field fields[HELLO_FIELDS];
    if (!bsk_read_fields(hello, fields, HELLO_FIELDS) || !fields[HELLO_NODE].value)
        return bsk_fail(BSK_EPROTOCOL, "expected a Busker node's Hello");
    if (fields[HELLO_VERSION].value < VERSION)
        return bsk_fail(BSK_EPROTOCOL, "the oldest protocol version spoken here is %d", VERSION);
    c->peer.node = fields[HELLO_NODE].value;
    bsk_copy_line(c->peer.name, sizeof c->peer.name, fields[HELLO_NAME].bytes);
    c->found_link = c->dialled ? fields[HELLO_LINKED].value : !!link_to(links, c->peer.node);
    c->max_message_bytes = (size_t)BSK_MIN(fields[HELLO_MAX_MESSAGE].value, SIZE_MAX);
    uint64_t third = BSK_OR(fields[HELLO_TIMEOUT].value, UINT64_MAX) / 3;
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

static bsk_err hear_start(bsk_links *links, bsk_connection *c) {
    if (c->superseded || c->peer.node == bsk_this_node(links->ctx))
        return bsk_fail(BSK_EUNREACHABLE, "a later link has replaced this one");
    bsk_err err = check_identity(links, c);
    if (err) return err;
    bsk_connection *old = link_to(links, c->peer.node);
    if (old) bsk_links_end(links, old, bsk_fail(BSK_EUNREACHABLE, "the peer dialled anew"), true);
    start(links, c);
    return BSK_OK;
}

static void hear_bye(bsk_links *links, bsk_connection *c, bsk_bytes bye) {
    bsk_field fields[BYE_FIELDS];
    bsk_read_fields(bye, fields, BYE_FIELDS);
    bsk_err code = bsk_err_from_wire(fields[BYE_CODE].value);
    bsk_links_end(links, c, bsk_fail(code, "the peer left: %.*s", BSK_SHOW(fields[BYE_TEXT].bytes)),
                  false);
}

static bsk_err silence(const bsk_links *links, const bsk_connection *c) {
    if (links->now_ms < c->heard_ms + links->settings->link_timeout_ms) return BSK_OK;
    return bsk_fail(BSK_EUNREACHABLE, "%s for %" PRId64 " ms",
                    c->state == BSK_LINKED ? "the link was silent" : "no answer",
                    links->settings->link_timeout_ms);
}

static bsk_err hear(bsk_links *links, bsk_connection *c, const bsk_field *frame) {
    bsk_err err = silence(links, c); /* a late frame revives nothing */
    if (err) return err;
    if (frame[FRAME_NUMBER].value != c->frames_in++)
        return bsk_fail(BSK_EUNREACHABLE, "frames were lost, or belong to a link that has ended");
    c->heard_ms = links->now_ms;
    if (c->state == BSK_AWAITING_HELLO) return hear_hello(links, c, frame[FRAME_HELLO].bytes);
    if (c->state == BSK_HOLDING_BACK || frame[FRAME_HELLO].number)
        return bsk_fail(BSK_EPROTOCOL, "a frame came out of turn");
    if (c->state == BSK_AWAITING_START) err = hear_start(links, c);
    if (err || c->state != BSK_LINKED || !frame[FRAME_PIECE].bytes.size) return err;
    return bsk_link_receive(links->ctx, c->peer.node, frame[FRAME_PIECE].bytes);
}

void bsk_links_receive(bsk_links *links, bsk_connection *c, bsk_bytes frame) {
    if (c->state == BSK_ENDED) return;
    bsk_field fields[FRAME_FIELDS];
    bsk_err err = BSK_OK;
    if (!bsk_read_fields(frame, fields, FRAME_FIELDS))
        err = bsk_fail(BSK_EPROTOCOL, "a frame is malformed: is that a Busker node?");
    else if (fields[FRAME_BYE].number) hear_bye(links, c, fields[FRAME_BYE].bytes);
    else err = hear(links, c, fields);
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

void bsk_links_vouch(bsk_links *links, bsk_node node, const bsk_curve_key *key) {
    bsk_key_pins_note(&links->key_pins, links->settings->mem, node, key, true);
    bsk_connection *c = link_to(links, node);
    if (c && !bsk_bytes_equal(BSK_KEY(c->key), BSK_KEY(*key)))
        bsk_links_end(links, c, bsk_fail(BSK_EDENIED, "that node id belongs to another key"), true);
}

void bsk_links_probe(bsk_links *links, bsk_connection *c) {
    if (c->state != BSK_LINKED) return;
    c->probe_until_ms = links->now_ms + PROBE_FOR_MS;
    beat(links, c);
    note_duty(links, c);
}

static void tick(bsk_links *links, bsk_connection *c) {
    bsk_err err = silence(links, c);
    /* A little early, so that the heartbeats of many links come to share one tick. */
    int64_t early_ms = c->sent_ms < c->probe_until_ms ? 0 : c->heartbeat_ms / 4;
    if (err) bsk_links_end(links, c, err, true);
    else if (c->state == BSK_LINKED && links->now_ms + early_ms >= next_duty_ms(links, c))
        beat(links, c);
    note_duty(links, c);
}

void bsk_links_tick(bsk_links *links) {
    links->due_ms = BSK_NEVER;
    /* Ending one handshake may conclude others, so the walk starts again. */
    for (bsk_item *item = links->shaking_hands.first; item;) {
        bsk_connection *c = BSK_OWNER(item, bsk_connection, item);
        tick(links, c);
        item = c->state == BSK_ENDED ? links->shaking_hands.first : item->next;
    }
    BSK_FOR_EACH (bsk_connection, c, &links->linked.entries, entry.order) tick(links, c);
}

void bsk_links_end_all(bsk_links *links) {
    BSK_FOR_EACH (bsk_connection, c, &links->linked.entries, entry.order)
        bsk_links_flush(links, c->peer.node);
    while (links->shaking_hands.first || links->linked.count) {
        bsk_connection *c = BSK_OWNER(links->shaking_hands.first, bsk_connection, item);
        if (!c) c = BSK_OWNER(links->linked.entries.first, bsk_connection, entry.order);
        bsk_links_end(links, c, bsk_fail(BSK_ECLOSED, "the node is shutting down"), true);
    }
    bsk_key_pins_free(&links->key_pins, links->settings->mem);
}
