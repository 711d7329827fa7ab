#include "net/zmtp_probe.h"

#include "net/zmtp.h"
#include <errno.h>
#include <string.h>
#include <unistd.h>

bsk_probe_result bsk_zmtp_probe_start(bsk_ctx *ctx, bsk_zmtp_probe *probe,
                                      const bsk_socket_address *address) {
    int fd = socket(address->raw.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    *probe = (bsk_zmtp_probe){.open = fd >= 0, .fd = fd};
    if (fd < 0 || (connect(fd, (const struct sockaddr *)&address->raw, address->raw_size) &&
                   errno != EINPROGRESS))
        return BSK_PROBE_FAILED;
    return bsk_watch_fd(ctx, fd, BSK_WRITABLE) ? BSK_PROBE_FAILED : BSK_PROBE_PENDING;
}

bsk_probe_result bsk_zmtp_probe_continue(bsk_ctx *ctx, bsk_zmtp_probe *probe) {
    if (!probe->has_sent) {
        probe->has_sent = true;
        bsk_unwatch_fd(ctx, probe->fd);
        bsk_bytes opening = bsk_zmtp_opening(true);
        bool failed =
            send(probe->fd, opening.data, opening.size, MSG_NOSIGNAL) != (ssize_t)opening.size ||
            bsk_watch_fd(ctx, probe->fd, BSK_READABLE);
        return failed ? BSK_PROBE_FAILED : BSK_PROBE_PENDING;
    }
    ssize_t size = read(probe->fd, probe->greeting + probe->received,
                        sizeof probe->greeting - probe->received);
    if (size < 0 && errno == EAGAIN) return BSK_PROBE_PENDING;
    if (size <= 0 || probe->greeting[0] != 0xff) return BSK_PROBE_FAILED;
    probe->received += (size_t)size;
    if (probe->received < sizeof probe->greeting) return BSK_PROBE_PENDING;
    bool plain = memcmp(probe->greeting + BSK_ZMTP_MECHANISM_AT, "NULL", sizeof "NULL") == 0;
    return plain ? BSK_PROBE_PLAIN : BSK_PROBE_ENCRYPTED;
}

void bsk_zmtp_probe_close(bsk_ctx *ctx, bsk_zmtp_probe *probe) {
    if (!probe->open) return;
    probe->open = false;
    bsk_unwatch_fd(ctx, probe->fd);
    close(probe->fd);
}
