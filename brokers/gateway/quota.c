#include "quota.h"

#include "frames.h"
#include "settings.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { OWNERS_SHARE = 1 };

struct quota {
    atomic_size_t held; /* the bytes charged, and OWNERS_SHARE until it is released */
};

typedef struct {
    quota *_Atomic payer;
    size_t footprint;
    bsk_buf *whole;
} charge;

quota *quota_new(void) {
    quota *self = malloc(sizeof *self);
    if (self) atomic_init(&self->held, OWNERS_SHARE);
    return self;
}

static void refund(quota *self, size_t footprint) {
    /* Acquire and release: whoever takes it to zero frees it after every other refund. */
    if (atomic_fetch_sub_explicit(&self->held, footprint, memory_order_acq_rel) == footprint)
        free(self);
}

void quota_release(quota *self) {
    if (self) refund(self, OWNERS_SHARE);
}

bool quota_applies(size_t footprint) {
    return footprint > settings.hwm_bytes / 2 / settings.hwm;
}

static size_t charged(const quota *self) {
    return atomic_load_explicit(&self->held, memory_order_relaxed) - OWNERS_SHARE;
}

bool quota_has_room(const quota *self) {
    return charged(self) <= settings.hwm_bytes / 2;
}

bool quota_is_unused(const quota *self) {
    return charged(self) == 0;
}

/* Threads: any of libzmq's. */
static void end_charge(void *data, void *hint) {
    (void)data;
    charge *ended = hint;
    /* Acquire, against quota_send's store: ThreadSanitizer cannot see libzmq's own ordering. */
    quota *payer = atomic_load_explicit(&ended->payer, memory_order_acquire);
    bsk_buf_unref(ended->whole);
    refund(payer, ended->footprint);
    free(ended);
}

/* With no memory for the charge the frame is sent uncharged: a message cannot be left half sent. */
bool quota_send(quota *self, size_t footprint, void *socket, bsk_buf *whole, bsk_bytes frame,
                bool more) {
    zmq_msg_t message;
    charge *made = malloc(sizeof *made);
    if (!made || zmq_msg_init_data(&message, (void *)frame.data, frame.size, end_charge, made)) {
        free(made);
        return send_frame(socket, frame, more);
    }
    made->footprint = footprint;
    made->whole = bsk_buf_ref(whole);
    atomic_fetch_add_explicit(&self->held, footprint, memory_order_relaxed);
    atomic_store_explicit(&made->payer, self, memory_order_release);
    while (zmq_msg_send(&message, socket, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)) < 0) {
        int cause = errno;
        if (cause == EINTR) continue;
        zmq_msg_close(&message);
        errno = cause;
        return false;
    }
    return true;
}
