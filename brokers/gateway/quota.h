/* Bounds in bytes what libzmq queues for a peer, which its high-water mark bounds only in messages.
 *
 * Half of --hwm-bytes is left to the messages so small that --hwm of them fit in it. Each larger
 * one is charged to a quota of the other half, until libzmq frees it. */
#ifndef GATEWAY_QUOTA_H
#define GATEWAY_QUOTA_H

#include <busker/bytes.h>

/* Nothing signals that a quota has room again, so ask this often. */
enum { QUOTA_POLL_MS = 10 };

typedef struct quota quota;

/* NULL if there is no memory. */
quota *quota_new(void);

/* Messages that are still charged to it keep it alive. Accepts NULL. */
void quota_release(quota *self);

/* Whether a message that takes this much memory must be charged. */
bool quota_applies(size_t footprint);

bool quota_has_room(const quota *self);
bool quota_is_unused(const quota *self);

/* Sends a frame that lies within `whole`, without copying it, and charges `footprint` bytes for it.
 * False, with the cause in errno, if the socket refuses it. */
bool quota_send(quota *self, size_t footprint, void *socket, bsk_buf *whole, bsk_bytes frame,
                bool more);

#endif
