/* Learning whether a port is encrypted, from the greeting of ZeroMQ RFC 23.
 *
 * libzmq cannot be relied on to say. A listener that reads a whole greeting with the wrong
 * mechanism hangs up before it has sent the rest of its own, and over a real network it nearly
 * always does. The probe sends only the start of a greeting, so that the listener sends all of its
 * own. */
#ifndef BSK_NET_ZMTP_PROBE_H
#define BSK_NET_ZMTP_PROBE_H

#include "net/url.h"
#include <busker/timer.h>

typedef struct {
    bool open, has_sent;
    int fd;
    uint8_t greeting[32]; /* up to the end of the mechanism's name */
    size_t received;
} bsk_zmtp_probe;

typedef enum {
    BSK_PROBE_PENDING,
    BSK_PROBE_FAILED,
    BSK_PROBE_PLAIN,
    BSK_PROBE_ENCRYPTED
} bsk_probe_result;

/* While the result is pending, the calling actor gets bsk_fd_ready for probe->fd, and continues.
 * Whatever the result, it closes the probe. Closing a zeroed probe does nothing. */
bsk_probe_result bsk_zmtp_probe_start(bsk_ctx *ctx, bsk_zmtp_probe *probe,
                                      const bsk_socket_address *address);
bsk_probe_result bsk_zmtp_probe_continue(bsk_ctx *ctx, bsk_zmtp_probe *probe);
void bsk_zmtp_probe_close(bsk_ctx *ctx, bsk_zmtp_probe *probe);

#endif
