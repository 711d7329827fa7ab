#include "lookup.h"

#include "program/report.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The thread owns this, and sends it back as one packet, so nobody need wait for its end. */
typedef struct {
    int fd;
    endpoint where;
    bsk_err err;
    char cause[512];
} lookup;

static void *run_lookup(void *owned) {
    lookup *self = owned;
    self->err = endpoint_look_up(&self->where);
    if (self->err) snprintf(self->cause, sizeof self->cause, "%s", bsk_detail());
    (void)send(self->fd, self, sizeof *self, MSG_NOSIGNAL);
    close(self->fd);
    free(self);
    return NULL;
}

static bsk_err start_thread(const endpoint *where, int fd) {
    lookup *self = calloc(1, sizeof *self);
    if (!self) return bsk_fail(BSK_ENOMEM, "out of memory");
    self->fd = fd;
    self->where = *where;
    pthread_t thread;
    errno = pthread_create(&thread, NULL, run_lookup, self);
    if (errno) {
        bsk_err err = fail_errno("cannot look up %s", where->host);
        free(self);
        return err;
    }
    pthread_detach(thread);
    return BSK_OK;
}

bsk_err lookup_start(const endpoint *where, int *fd) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends))
        return fail_errno("cannot look up %s", where->host);
    bsk_err err = start_thread(where, ends[1]);
    if (!err) *fd = ends[0];
    for (int i = 0; err && i < 2; i++) close(ends[i]);
    return err;
}

bsk_err lookup_finish(int fd, endpoint *where) {
    lookup answer;
    ssize_t size = recv(fd, &answer, sizeof answer, 0);
    if (size < 0 && errno == EAGAIN) return bsk_fail(BSK_ETIMEOUT, "no answer yet");
    if (size != sizeof answer) return bsk_fail(BSK_ENET, "cannot look up %s", where->host);
    if (answer.err) return bsk_fail(answer.err, "%s", answer.cause);
    *where = answer.where;
    return BSK_OK;
}
