#include "net/zmtp_probe.h"

#include "net/net.h"
#include <busker/lifecycle.h>
#include <busker/timer.h>
#include <errno.h>
#include <unistd.h>

enum { MECHANISM_AT = 12, MECHANISM_END = 32 };

/* The signature, and the major version. */
static const uint8_t opening[] = {0xff, 0, 0, 0, 0, 0, 0, 0, 1, 0x7f, 3};

BSK_MESSAGE(bsk_greeting);
static BSK_MESSAGE(bsk_socket_address);

typedef struct {
    int fd;
    bsk_caller caller;
    bool has_spoken;
    uint8_t heard[MECHANISM_END];
    size_t heard_size;
} zmtp_probe;
static BSK_MESSAGE(zmtp_probe);

const char *bsk_mismatch_text(bool we_encrypt) {
    return we_encrypt ? "the port is not encrypted, but a key was given"
                      : "the port is encrypted, and no key was given";
}

static bsk_err give_up(bsk_ctx *ctx, const zmtp_probe *state) {
    bsk_refuse(ctx, state->caller, bsk_fail(BSK_EUNREACHABLE, "it sent no greeting"));
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err on_address(bsk_ctx *ctx, zmtp_probe *state, const bsk_socket_address *address) {
    state->caller = bsk_defer(ctx);
    state->fd = socket(address->raw.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (state->fd < 0 ||
        (connect(state->fd, (const struct sockaddr *)&address->raw, address->raw_size) &&
         errno != EINPROGRESS) ||
        bsk_watch_fd(ctx, state->fd, BSK_WRITABLE))
        return give_up(ctx, state);
    return BSK_OK;
}

static bsk_err speak(bsk_ctx *ctx, zmtp_probe *state) {
    state->has_spoken = true;
    bsk_unwatch_fd(ctx, state->fd);
    if (send(state->fd, opening, sizeof opening, MSG_NOSIGNAL) != sizeof opening ||
        bsk_watch_fd(ctx, state->fd, BSK_READABLE))
        return give_up(ctx, state);
    return BSK_OK;
}

static bsk_err on_ready(bsk_ctx *ctx, zmtp_probe *state, const bsk_fd_ready *ready) {
    if (!state->has_spoken) return speak(ctx, state);
    ssize_t size =
        read(ready->fd, state->heard + state->heard_size, MECHANISM_END - state->heard_size);
    if (size < 0 && errno == EAGAIN) return BSK_OK;
    if (size <= 0 || state->heard[0] != opening[0]) return give_up(ctx, state);
    state->heard_size += (size_t)size;
    if (state->heard_size < MECHANISM_END) return BSK_OK;
    bsk_greeting greeting = {memcmp(state->heard + MECHANISM_AT, "NULL", sizeof "NULL") != 0};
    bsk_answer(ctx, state->caller, BSK_MSG(bsk_greeting, &greeting));
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err on_stopping(bsk_ctx *ctx, zmtp_probe *state, const bsk_stopping *stopping) {
    (void)stopping;
    if (state->fd < 0) return BSK_OK;
    bsk_unwatch_fd(ctx, state->fd);
    close(state->fd);
    return BSK_OK;
}

BSK_ACTOR(bsk_zmtp_probe, zmtp_probe, (bsk_socket_address, on_address), (bsk_fd_ready, on_ready),
          (bsk_stopping, on_stopping));

bsk_err bsk_zmtp_probe_request(bsk_ctx *ctx, const bsk_socket_address *address, int64_t timeout_ms,
                               uint64_t tag) {
    bsk_pid child;
    bsk_err err = bsk_spawn(ctx, BSK_STATE(bsk_zmtp_probe, &(zmtp_probe){.fd = -1}), BSK_NO_MSG,
                            BSK_PRIVATE_ACTOR, &child);
    if (err) return err;
    return bsk_request(ctx, child, BSK_MSG(bsk_socket_address, address), timeout_ms, tag);
}
