#include "support/byte_reader.h"

#include <busker/timer.h>
#include <unistd.h>

static BSK_MESSAGE(bsk_pid);

static bsk_err begin(bsk_ctx *ctx, bsk_pid *witness, const note *fd) {
    (void)witness;
    return bsk_watch_fd(ctx, fd->value, BSK_READABLE);
}

static bsk_err read_one(bsk_ctx *ctx, bsk_pid *witness, const bsk_fd_ready *ready) {
    unsigned char byte;
    if (read(ready->fd, &byte, 1) == 1) return bsk_send(ctx, *witness, NOTE(byte));
    bsk_unwatch_fd(ctx, ready->fd);
    close(ready->fd);
    bsk_stop(ctx, bsk_self(ctx));
    return bsk_send(ctx, *witness, NOTE(-1));
}
BSK_ACTOR(byte_reader, bsk_pid, (note, begin), (bsk_fd_ready, read_one));

bsk_pid byte_reader_spawn(bsk_runtime *rt, int fd, bsk_pid witness) {
    bsk_pid pid;
    assert_ok(bsk_spawn(rt, BSK_STATE(byte_reader, &witness), NOTE(fd), NULL, &pid));
    return pid;
}
