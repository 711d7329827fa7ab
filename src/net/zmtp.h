/* ZMTP 3.0 and 3.1 with the NULL mechanism (ZeroMQ RFC 23 and 37), as a DEALER that dials or a
 * ROUTER that accepts. It does no I/O: bytes go in, and frames and replies come out. */
#ifndef BSK_NET_ZMTP_H
#define BSK_NET_ZMTP_H

#include "base/buffer.h"
#include "net/settings.h"

enum {
    BSK_ZMTP_HEADER_MAX = 9,
    BSK_ZMTP_COMMAND_MAX = 8 << 10,
    BSK_ZMTP_PING_CONTEXT_MAX = 16,
    BSK_ZMTP_MECHANISM_AT = 12, /* in a greeting */
};

typedef enum { BSK_ZMTP_AWAITING_GREETING, BSK_ZMTP_AWAITING_READY, BSK_ZMTP_OPEN } bsk_zmtp_state;

/* One connection. It starts zeroed but for `dialled`. Frames may be sent once it is open. */
typedef struct {
    bool dialled;
    bsk_zmtp_state state;
    bsk_buffer partial;   /* a greeting or frame that has come in more than one input */
    bool partial_is_lent; /* it is whole, and the last event may point into it */
    bool skips_parts;     /* the rest of a message of several parts */
} bsk_zmtp;

typedef enum {
    BSK_ZMTP_NOTHING,   /* the input is used up */
    BSK_ZMTP_FRAME,     /* `bytes` is a message of one part */
    BSK_ZMTP_MULTIPART, /* a message of several parts has begun, and will be skipped */
    BSK_ZMTP_HANDSHAKE, /* send `bytes`, which may be empty, ahead of any frame */
    BSK_ZMTP_PONG,      /* send `bytes`, unless other traffic is on its way to the peer */
} bsk_zmtp_event_kind;

typedef struct {
    bsk_zmtp_event_kind kind;
    bsk_bytes bytes; /* valid until the next read, and no longer than the input */
    uint8_t pong[sizeof "..\4PONG" + BSK_ZMTP_PING_CONTEXT_MAX];
} bsk_zmtp_event;

/* What to send as soon as the connection is made. A dialler sends only the start of its greeting,
 * since libzmq hangs up on the wrong mechanism before it has named its own. */
bsk_bytes bsk_zmtp_opening(bool dialled);

/* Takes bytes off the front of `input`, up to the next event. Call it until that is NOTHING.
 * After a failure, send out->bytes, which may be empty, and close the connection. */
bsk_err bsk_zmtp_read(bsk_zmtp *zmtp, const bsk_allocator *mem, bsk_bytes *input,
                      bsk_zmtp_event *out);

void bsk_zmtp_free(bsk_zmtp *zmtp, const bsk_allocator *mem);

/* Writes the header of a message of one part, and returns its end. */
uint8_t *bsk_zmtp_put_header(uint8_t out[static BSK_ZMTP_HEADER_MAX], size_t size);

/* What to tell a user whose side, encrypted or not, differs from the port's. */
const char *bsk_mismatch_text(bool we_encrypt);

#define BSK_NOT_A_NODE "what answered is not a Busker node"

#endif
