#include "cli/output.h"

#include "program/document.h"
#include "program/report.h"
#include "program/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define CANNOT_WRITE "cannot write to standard output"

enum { STALL_MS = 1000, SHORTEST_PAUSE_US = 20, LONGEST_PAUSE_US = 50000 };

bsk_err output_check(void) {
    if ((fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return bsk_fail(BSK_ESYSTEM, CANNOT_WRITE ": it is closed");
    struct pollfd out = {.fd = STDOUT_FILENO};
    if (poll(&out, 1, 0) <= 0) return BSK_OK;
    errno = EPIPE;
    return fail_errno(CANNOT_WRITE);
}

static bool becomes_writable(void) {
    struct pollfd out = {.fd = STDOUT_FILENO, .events = POLLOUT};
    return poll(&out, 1, STALL_MS) > 0;
}

bsk_err output_write(bsk_bytes bytes, size_t *written) {
    for (*written = 0; *written < bytes.size;) {
        size_t size = bytes.size - *written;
        if (stop_requests()) {
            if (!becomes_writable())
                return bsk_fail(BSK_ESYSTEM, CANNOT_WRITE ": stopped while it was full");
            if (size > PIPE_BUF) size = PIPE_BUF; /* as much as is sure not to block */
        }
        ssize_t sent = write(STDOUT_FILENO, (const char *)bytes.data + *written, size);
        if (sent >= 0) *written += (size_t)sent;
        else if (errno == EAGAIN) becomes_writable();
        else if (errno != EINTR) return fail_errno(CANNOT_WRITE);
    }
    return BSK_OK;
}

/* Frees the text. */
static bsk_err end_line(bsk_buffer *text, bsk_err err) {
    size_t written;
    if (!err) err = bsk_buffer_append(text, NULL, bsk_text("\n"));
    if (!err) err = output_write(bsk_buffer_bytes(text), &written);
    bsk_buffer_free(text, NULL);
    return err;
}

bsk_err output_line(bsk_bytes line) {
    bsk_buffer text = {0};
    return end_line(&text, bsk_buffer_append(&text, NULL, line));
}

bsk_err output_json(json_t *value) {
    bsk_buffer text = {0};
    bsk_err err = json_print(value, &text);
    json_decref(value);
    return end_line(&text, err);
}

/* The ioctl that counts unread output, or 0. TCP's counts only what the peer's kernel lacks. */
static unsigned long unread_request(void) {
    struct stat info;
    int domain = 0;
    if (fstat(STDOUT_FILENO, &info) == 0 && S_ISFIFO(info.st_mode)) return FIONREAD;
    (void)getsockopt(STDOUT_FILENO, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    return domain == AF_UNIX ? TIOCOUTQ : 0;
}

bool output_tracks_reads(void) {
    unsigned long request = unread_request();
    return request && ioctl(STDOUT_FILENO, request, &(int){0}) == 0;
}

/* Waits for up to `us` for the reader to go, and gives poll's events. */
static int await_hangup(int64_t us) {
    struct pollfd out = {.fd = STDOUT_FILENO};
    return ppoll(&out, 1, &(struct timespec){.tv_nsec = (long)us * 1000}, NULL) > 0 ? out.revents
                                                                                    : 0;
}

/* No event says that a pipe has become empty, so this polls, with growing pauses. */
bsk_err output_await_read(void) {
    unsigned long request = unread_request();
    int64_t waited_us = 0, stopping_us = 0;
    for (int gone = 0;;) {
        int unread;
        if (ioctl(STDOUT_FILENO, request, &unread) != 0) return fail_errno(CANNOT_WRITE);
        /* A socket that is closed discards what it had not read, and leaves its peer an error. */
        bool discarded = request == TIOCOUTQ && (await_hangup(0) & POLLERR);
        if (!unread && !discarded) return BSK_OK;
        errno = EPIPE;
        if (gone || discarded) return fail_errno(CANNOT_WRITE);
        if (stopping_us >= STALL_MS * INT64_C(1000))
            return bsk_fail(BSK_ESYSTEM,
                            "stopped with output unread, so its messages are not acked");
        int64_t pause_us = SHORTEST_PAUSE_US + waited_us / 4;
        if (pause_us > LONGEST_PAUSE_US) pause_us = LONGEST_PAUSE_US;
        gone = await_hangup(pause_us);
        waited_us += pause_us;
        if (stop_requests()) stopping_us += pause_us;
    }
}
