/* Learning whether a port is encrypted, from the greeting of ZeroMQ RFC 23.
 *
 * libzmq cannot be relied on to say. A listener that reads a whole greeting with the wrong
 * mechanism hangs up before it has sent the rest of its own, and over a real network it nearly
 * always does. This sends only the start of a greeting, which draws the listener's out. */
#ifndef BSK_NET_ZMTP_PROBE_H
#define BSK_NET_ZMTP_PROBE_H

#include "net/url.h"
#include <busker/ask.h>

typedef struct {
    bool encrypted;
} bsk_greeting;
BSK_EXTERN_MESSAGE(bsk_greeting);

/* Spawns a child to do it. It ends as bsk_request does, in bsk_greeting or bsk_error. */
bsk_err bsk_zmtp_probe_request(bsk_ctx *ctx, const bsk_socket_address *address, int64_t timeout_ms,
                               uint64_t tag);

/* What to tell a user whose side, encrypted or not, differs from the port's. */
const char *bsk_mismatch_text(bool we_encrypt);

#endif
