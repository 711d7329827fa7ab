#include "notify.h"

#include "base/clock.h"
#include "program/report.h"

#include <busker/busker.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

enum { STATE_BYTES = 64, SEND_SECONDS = 5, CLOSING_US = 30 * 1000 * 1000 };

static bsk_err send_state(const char *name, const char *state) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = strlen(name);
    if ((*name != '/' && *name != '@') || size >= sizeof address.sun_path)
        return bsk_fail(BSK_EINVAL, "'%s' is not the address of a Unix socket", name);
    memcpy(address.sun_path, name, size + 1);
    if (*name == '@') address.sun_path[0] = '\0'; /* an abstract socket */

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return fail_errno("%s", name);
    struct timeval patience = {.tv_sec = SEND_SECONDS}; /* in case nobody reads the socket */
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
    ssize_t sent;
    do sent = sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address, length);
    while (sent < 0 && errno == EINTR);
    bsk_err err = sent < 0 ? fail_errno("%s", name) : BSK_OK;
    close(fd);
    return err;
}

static void notify(bsk_runtime *rt, const char *state) {
    const char *name = getenv("NOTIFY_SOCKET");
    if (name && *name && send_state(name, state))
        bsk_log(rt, BSK_LOG_WARNING, "cannot notify systemd at $NOTIFY_SOCKET: %s", bsk_detail());
}

void notify_ready(bsk_runtime *rt) {
    notify(rt, "READY=1");
}

/* With Type=notify-reload, systemd matches the time with the signal that it sent. */
void notify_reloading(bsk_runtime *rt) {
    char state[STATE_BYTES];
    snprintf(state, sizeof state, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, bsk_real_ns() / 1000);
    notify(rt, state);
}

void notify_stopping(bsk_runtime *rt, int64_t drain_ms) {
    char state[STATE_BYTES];
    snprintf(state, sizeof state, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRId64,
             bsk_later(CLOSING_US, drain_ms, 1000));
    notify(rt, state);
}
