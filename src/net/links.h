/* The link protocol of proto/busker/v1/link.proto, with no sockets of its own.
 *
 * The dialler says Hello, the listener answers, and the dialler's next frame starts the link. That
 * frame asserts that the dialler has no other link with the listener, so it ends any that the
 * listener still believes in. When both ends dial, at least one of them has seen the other's Hello
 * before it would start; it holds back if the other's dial ranks first. Both ends rank dials alike,
 * so they cannot wait for each other, and one link wins before any mail flows. */
#ifndef BSK_NET_LINKS_H
#define BSK_NET_LINKS_H

#include "base/table.h"
#include "base/wire.h"
#include "net/key_pins.h"
#include "net/peer_clock.h"
#include "net/settings.h"
#include <busker/ask.h>

/* The most that a frame has ahead of its piece. */
enum { BSK_FRAME_HEAD_MAX = 4 * BSK_FIELD_MAX };

/* The answer to a dial. */
typedef struct {
    bsk_node node;
    char name[BSK_NAME_MAX + 1];
} bsk_linked;
BSK_EXTERN_MESSAGE(bsk_linked);

typedef enum {
    BSK_AWAITING_HELLO,
    BSK_AWAITING_START, /* the listener has answered */
    BSK_HOLDING_BACK,   /* the dialler waits to see whether the peer's own dial wins */
    BSK_LINKED,
    BSK_ENDED,
} bsk_connection_state;

/* The transport embeds this, zeroed but for the first three fields. */
typedef struct {
    bool dialled;
    bsk_curve_key key; /* the peer's, or zeros */
    bsk_caller caller; /* who awaits the dial */

    bsk_connection_state state;
    bsk_item item;
    bsk_entry entry;
    bsk_linked peer;
    bsk_buf *grant;  /* once linked; NULL for a node that we chose and do not list */
    bool found_link; /* the listener's Hello said that it had a link already */
    bool superseded;
    size_t max_message_bytes; /* the peer's */
    uint64_t frames_in, frames_out;
    int64_t heard_ms, sent_ms, heartbeat_ms;
    int64_t probe_until_ms;
    bsk_peer_clock clock;
} bsk_connection;

typedef struct bsk_links bsk_links;

struct bsk_links {
    const bsk_net_settings *settings;
    /* Sends head and piece as one frame. If the peer is gone, the transport ends the connection
     * later, once it has delivered what did arrive. */
    bsk_err (*send)(bsk_links *links, bsk_connection *connection, bsk_bytes head, bsk_bytes piece);
    /* The connection must stay allocated until the present handler returns. */
    void (*close)(bsk_links *links, bsk_connection *connection, bool linger);

    bsk_ctx *ctx; /* these two are set at the top of each handler */
    int64_t now_ms;
    int64_t due_ms; /* bsk_links_tick is needed by then */
    bsk_list handshakes;
    bsk_table linked;
    bsk_key_pins key_pins;
};

void bsk_links_open(bsk_links *links, bsk_connection *connection);
void bsk_links_receive(bsk_links *links, bsk_connection *connection, bsk_bytes frame);

/* Sends what waits for the node, or returns false if there is no link to it. */
bool bsk_links_flush(bsk_links *links, bsk_node node);

/* Ends it for the reason in bsk_detail. `tell` says Bye first. */
void bsk_links_end(bsk_links *links, bsk_connection *connection, bsk_err why, bool tell);
void bsk_links_end_all(bsk_links *links);

/* Ends each link whose key no longer has the grant that it began with. */
void bsk_links_review(bsk_links *links);

/* That node has that key, whoever may have claimed its id. */
void bsk_links_pin_key(bsk_links *links, bsk_node node, const bsk_curve_key *key);

/* For a connection that may have been cut: sending is the only way to find out. */
void bsk_links_probe(bsk_links *links, bsk_connection *connection);

/* For a connection that the transport is not reading: the peer has shown that it is there. */
void bsk_links_note_life(bsk_links *links, bsk_connection *connection);

/* Sends heartbeats, and ends what has been silent. */
void bsk_links_tick(bsk_links *links);

#endif
