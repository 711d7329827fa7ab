#include "dialler.h"

#include "lookup.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum { PAUSE_MS = 100, CONNECT_MS = 5000, LOOK_UP_GAP_MS = 1000 };

static void pause_dialling(dialler *self) {
    if (self->step != PAUSING) close(self->fd);
    self->step = PAUSING;
    self->due_ms = loop_now_ms() + PAUSE_MS;
}

void dialler_reset(dialler *self) {
    pause_dialling(self);
    self->next = 0;
    self->look_up_ms = 0;
}

static void complain_once(dialler *self, const char *cause) {
    if (!self->complained) counters_note(self->counters, NOTICE, 1, "%s; trying again", cause);
    self->complained = true;
}

/* Goes on with the next address, or with the next round. */
static void fail_attempt(dialler *self, const char *cause) {
    if (++self->next >= self->where->count) {
        self->next = 0;
        complain_once(self, cause);
    }
    pause_dialling(self);
}

static void begin_connecting(dialler *self) {
    self->fd = endpoint_dial(self->where, self->next);
    if (self->fd < 0) {
        fail_attempt(self, strerror(errno));
        return;
    }
    self->step = CONNECTING;
    self->due_ms = loop_now_ms() + CONNECT_MS;
    if (task_watch(self->watcher, self->fd, true)) fail_attempt(self, bsk_detail());
}

/* After a failure the last addresses that the name had are tried. */
static void end_look_up(dialler *self, bsk_err err) {
    if (err) complain_once(self, bsk_detail());
    pause_dialling(self);
    self->look_up_ms = loop_now_ms() + LOOK_UP_GAP_MS;
    if (self->where->count) begin_connecting(self);
    else self->due_ms = self->look_up_ms;
}

static void begin_look_up(dialler *self) {
    bsk_err err = lookup_start(self->where, &self->fd);
    if (!err) {
        self->step = LOOKING_UP;
        self->due_ms = BSK_FOREVER;
        err = task_watch(self->watcher, self->fd, false);
    }
    if (err) end_look_up(self, err);
}

static int follow_connecting(dialler *self) {
    struct pollfd state = {.fd = self->fd, .events = POLLOUT};
    if (poll(&state, 1, 0) <= 0 && loop_now_ms() < self->due_ms) return -1;
    int cause = ETIMEDOUT;
    if (state.revents)
        getsockopt(self->fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    if (cause) {
        fail_attempt(self, strerror(cause));
        return -1;
    }
    task_unwatch(self->fd);
    self->step = PAUSING;
    self->complained = false;
    dialler_reset(self);
    return state.fd;
}

int dialler_poll(dialler *self) {
    int connected = -1;
    if (self->step == CONNECTING) {
        connected = follow_connecting(self);
    } else if (self->step == LOOKING_UP) {
        bsk_err err = lookup_finish(self->fd, self->where);
        if (err != BSK_ETIMEOUT) end_look_up(self, err);
    } else if (loop_now_ms() >= self->due_ms) {
        bool is_stale = self->where->is_named && !self->next && loop_now_ms() >= self->look_up_ms;
        (is_stale ? begin_look_up : begin_connecting)(self);
    }
    task_wake_by(self->watcher, self->due_ms);
    return connected;
}
