#include "cli/output.h"

#include "program/report.h"
#include "program/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#define CANNOT_WRITE "cannot write to standard output"

enum { STALL_MS = 1000 };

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
