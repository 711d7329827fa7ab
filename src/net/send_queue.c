#include "net/send_queue.h"

#include "base/options.h"
#include <errno.h>
#include <sys/socket.h>

enum { LARGEST_GATHERED = 4 << 10, LARGEST_IDLE = 2 * LARGEST_GATHERED, PARTS = 3 };

void bsk_send_queue_abandon(bsk_send_queue *queue, const bsk_allocator *mem) {
    bsk_buffer_free(&queue->bytes, mem);
    *queue = (bsk_send_queue){.failed = true};
}

static bsk_bytes unsent(const bsk_send_queue *queue) {
    size_t size = bsk_send_queue_size(queue);
    return (bsk_bytes){size ? queue->bytes.data + queue->sent : NULL, size};
}

/* Moves what is left to the front only once it is the smaller part, so moving stays linear. */
static void drop_sent(bsk_send_queue *queue, const bsk_allocator *mem, size_t size) {
    queue->sent += size;
    bsk_bytes left = unsent(queue);
    if (left.size > queue->sent) return;
    if (left.size) bsk_buffer_end_at(&queue->bytes, bsk_put(queue->bytes.data, left));
    else bsk_buffer_clear(&queue->bytes, mem, LARGEST_IDLE);
    queue->sent = 0;
}

/* Takes the result of a call that was offered `offered` bytes, and gives how many were sent. */
static size_t note_result(bsk_send_queue *queue, const bsk_allocator *mem, ssize_t result,
                          size_t offered) {
    size_t sent = result < 0 ? 0 : (size_t)result;
    queue->blocked = sent < offered;
    if (result < 0 && errno != EAGAIN && errno != EINTR) bsk_send_queue_abandon(queue, mem);
    return sent;
}

bool bsk_send_queue_flush(bsk_send_queue *queue, const bsk_allocator *mem, int fd) {
    bsk_bytes all = unsent(queue);
    if (!all.size) return false;
    size_t sent = note_result(queue, mem, send(fd, all.data, all.size, MSG_NOSIGNAL), all.size);
    drop_sent(queue, mem, sent);
    return sent;
}

/* Leaves in each part what was not sent. */
static void send_parts(bsk_send_queue *queue, const bsk_allocator *mem, int fd,
                       bsk_bytes parts[static PARTS]) {
    struct iovec vectors[PARTS];
    size_t offered = 0;
    for (size_t i = 0; i < PARTS; offered += parts[i++].size) {
        memcpy(&vectors[i].iov_base, &parts[i].data, sizeof(void *)); /* iov_base lacks const */
        vectors[i].iov_len = parts[i].size;
    }
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = PARTS};
    size_t sent = note_result(queue, mem, sendmsg(fd, &message, MSG_NOSIGNAL), offered);
    for (size_t i = 0; i < PARTS; i++) {
        size_t size = BSK_MIN(sent, parts[i].size);
        if (!size) continue;
        parts[i] = (bsk_bytes){(const uint8_t *)parts[i].data + size, parts[i].size - size};
        sent -= size;
        if (i == 0) drop_sent(queue, mem, size);
    }
}

bsk_err bsk_send_queue_add(bsk_send_queue *queue, const bsk_allocator *mem, int fd, bsk_bytes head,
                           bsk_bytes rest) {
    bsk_bytes parts[PARTS] = {unsent(queue), head, rest};
    if (fd >= 0 && rest.size > LARGEST_GATHERED && !queue->blocked && !queue->failed) {
        send_parts(queue, mem, fd, parts);
        if (!queue->blocked) return BSK_OK;
    }
    if (queue->failed) return BSK_OK;
    bsk_err err = bsk_buffer_append_all(&queue->bytes, mem, parts + 1, PARTS - 1);
    if (err && queue->blocked) bsk_send_queue_abandon(queue, mem); /* some may have been sent */
    return err;
}
