/* Keeps messages that are too large for the bus out of libzmq, which would gather all their frames
 * in memory before a route saw the first.
 *
 * It follows the frame headers of ZMTP 3 (ZeroMQ RFC 23) in a connection's input. The frame that
 * takes a message past the limit, and those after it, are replaced by one placeholder frame. So the
 * route can refuse that message alone, and still has its envelope to say so. */
#ifndef GATEWAY_SIZE_FILTER_H
#define GATEWAY_SIZE_FILTER_H

#include "base/buffer.h"

enum { ZMTP_HEADER_MAX = 9 };

typedef struct {
    bool encrypted; /* no frame can then be replaced, and a message's end cannot be seen */
    bool dropping, dropped_has_more;
    bool fatal;    /* a frame that cannot be replaced was too large: the connection must end */
    uint64_t rest; /* of the greeting, or of the current frame's body */
    uint64_t message_bytes, message_frames;
    uint8_t header[ZMTP_HEADER_MAX]; /* as far as it has come */
    size_t header_size;
} size_filter;

/* Once, before any filter is used. */
bsk_err size_filters_start(void);

/* Sets the bus's payload limit, for all filters; 0 changes nothing. */
void size_filters_learn(size_t max_payload);
size_t size_filters_limit(void);

size_filter size_filter_new(bool encrypted);

/* Appends to `out` what may pass of the connection's next bytes. */
bsk_err size_filter_run(size_filter *self, bsk_bytes input, bsk_buffer *out);

/* BSK_ETOOBIG if a message's last frame is the placeholder. */
bsk_err size_filter_check(bsk_bytes last_frame);

#endif
