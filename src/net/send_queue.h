/* Bytes on their way to a stream socket. Small writes are gathered until a flush. A large one goes
 * straight to the socket, and only what that does not take is copied. Zeroed, it is empty. */
#ifndef BSK_NET_SEND_QUEUE_H
#define BSK_NET_SEND_QUEUE_H

#include "base/buffer.h"

typedef struct {
    bsk_buffer bytes;
    size_t sent;  /* of those */
    bool blocked; /* the socket was full: flush when it is writable */
    bool failed;  /* the peer has gone, or bytes were lost; all further bytes are dropped */
} bsk_send_queue;

static inline size_t bsk_send_queue_size(const bsk_send_queue *queue) {
    return queue->bytes.size - queue->sent;
}

/* Adds both parts. With an `fd` of -1 it only gathers. It fails only for lack of memory. */
bsk_err bsk_send_queue_add(bsk_send_queue *queue, const bsk_allocator *mem, int fd, bsk_bytes head,
                           bsk_bytes rest);

/* Makes at most one system call, and returns whether the socket took anything. */
bool bsk_send_queue_flush(bsk_send_queue *queue, const bsk_allocator *mem, int fd);

/* Drops what waits, and marks the queue as failed. */
void bsk_send_queue_abandon(bsk_send_queue *queue, const bsk_allocator *mem);

#endif
