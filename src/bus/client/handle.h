/* The client side of the bus: producers, consumers and admin calls. This folder may use
 * bus/protocol and the network, but not bus/server. A handle is a producer or a consumer, and this
 * header has what the two share: a core under one lock, whose events the application takes by a
 * blocking call, a descriptor or an attached actor.
 *
 * The application's threads work on the core directly, and send in the name of the handle's session
 * actor, so a message reaches the outbox with no hand-off. The session actor (session.c) runs on a
 * worker thread, keeps a session open with the channel, and applies the channel's mail to the
 * core. */
#ifndef BSK_BUS_CLIENT_HANDLE_H
#define BSK_BUS_CLIENT_HANDLE_H

#include "actor/internal.h"
#include "bus/client/closing.h"
#include "bus/protocol/address.h"
#include "bus/protocol/messages.h"
#include <busker/loop.h>

typedef struct bsk_handle_core bsk_handle_core;

/* All but `dispatch_event` and `destroy` are called with the lock held. A failure ends the
 * session. */
typedef struct {
    /* NULL for a handle that opens no session, and is connected while it can reach the router. That
     * one needs only `has_events` and `destroy`. */
    bsk_err (*fill_open)(bsk_handle_core *core, bsk_open_mail *open);
    bsk_err (*opened)(bsk_handle_core *core, const bsk_opened_mail *opened);
    bsk_err (*receive)(bsk_handle_core *core, bsk_msg mail);
    void (*disconnected)(bsk_handle_core *core, const char *reason);
    void (*refused)(bsk_handle_core *core);
    /* Optional. Its key or its right has been taken away, and it keeps trying. */
    void (*denied)(bsk_handle_core *core);
    /* Optional. Does what is due, and returns when it must next be called. */
    int64_t (*tick)(bsk_handle_core *core, int64_t now_ms);
    /* Optional. Whether a handle that has been closed must go on, to finish sending. */
    bool (*must_linger)(bsk_handle_core *core);
    /* Sends what must not be lost, and fills in the Close. */
    void (*fill_close)(bsk_handle_core *core, bsk_close_mail *close);
    /* Fails, saying what was lost, if there are losses that the application has not read. */
    bsk_err (*unread_losses)(bsk_handle_core *core);
    const bsk_type *loss_type; /* the mail that tells an attached actor of one */
    /* Whether the application has something to take. */
    bool (*has_events)(const bsk_handle_core *core);
    /* The bus has given this event. Stops signalling what the application need not take. */
    void (*told)(bsk_handle_core *core, const bsk_bus_event *event);
    /* Gives one event, if there is any, to the attached actor's handler. */
    bsk_err (*dispatch_event)(bsk_handle_core *core, bsk_ctx *ctx, bool *any);
    /* Frees all but the core's own block. */
    void (*destroy)(bsk_handle_core *core);
} bsk_handle_ops;

struct bsk_handle_core {
    bsk_cond_lock *lock; /* `own_lock`, or for a topic's producer its sequencer's */
    const bsk_handle_ops *ops;
    bsk_refs refs;
    bsk_runtime *rt;
    const bsk_allocator *mem;
    bsk_channel_kind kind;
    size_t window, max_payload;

    bsk_pid session_actor, channel;
    bool connected, was_connected, closed;
    bool lingering;    /* the application has closed it, and the session actor finishes sending */
    bool abandoned;    /* it closes at once, and what that drops is not reported */
    uint64_t progress; /* rises whenever the channel takes or settles a message */
    bool faulty;       /* a send failed, so the session actor must start a new session */
    bool turned_away;  /* the bus refused its last Open, and it keeps trying */
    bool stays_disconnected;
    bsk_actor_event *wakeup, *owner_wakeup;
    int fd;
    bool signalled; /* the descriptor is readable */
    bool heard;     /* it has been given a descriptor, an attached actor or a loop entry */
    struct bsk_loop_entry *loop_entry; /* while its bus watches it */

    /* A loss that stays unread is logged. */
    bool loss_unlogged;
    bool reads_losses;   /* the application has looked for one, so it is given longer */
    bool ignores_losses; /* its actor has no handler for them */
    int64_t log_ms;      /* when the log is due; 0 until the session actor has set it */

    /* The large fields are last, so that those which each message reads share a few cache lines. */
    bsk_error refusal;  /* if it has a code, the handle is of no more use */
    bsk_error halt;     /* if it has a code, the session actor makes this the refusal */
    bsk_error obstacle; /* why it is not connected */
    /* NULL, or what it needs of its stream that an old broker lacks. The session actor then asks
     * for the stream's version before each Open, which such a broker would act on regardless. */
    const char *needs;
    bsk_bus bus;
    bsk_item listed; /* a producer's place in its bus's `closing`, under that lock */
    char address[BSK_ADDRESS_MAX + 1];
    bsk_cond_lock own_lock;
};

/* Allocates `size` zeroed bytes that begin with the core. With no `fill_open`, it has no address.
 */
bsk_err bsk_handle_new(bsk_bus *bus, const char *address, bool consumes, const bsk_handle_ops *ops,
                       size_t size, bsk_handle_core **out);

/* Starts the session actor, and waits for the session. After a failure the handle is closed. */
bsk_err bsk_handle_start(bsk_handle_core *core, int64_t timeout_ms);
bsk_err bsk_handle_await_open(bsk_handle_core *core, int64_t timeout_ms);
void bsk_handle_close(bsk_handle_core *core);
void bsk_handle_unref(bsk_handle_core *core);

bsk_err bsk_handle_fd(bsk_handle_core *core, int *out);
bsk_err bsk_handle_attach(bsk_handle_core *core, bsk_ctx *ctx);

static inline void bsk_handle_lock(bsk_handle_core *core) {
    bsk_cond_acquire(core->lock);
}

void bsk_handle_signal(bsk_handle_core *core);

static inline void bsk_handle_signal_if_heard(bsk_handle_core *core) {
    if (core->heard) bsk_handle_signal(core);
}

static inline void bsk_handle_unlock(bsk_handle_core *core) {
    bsk_handle_signal_if_heard(core);
    bsk_cond_release(core->lock);
}

/* The rest need the lock. */

/* False once the time has run out, or the handle has been refused. */
static inline bool bsk_handle_wait(bsk_handle_core *core, bsk_wait *wait) {
    return !core->refusal.code && bsk_cond_wait(core->lock, wait);
}

/* Why a wait gave up: the refusal, or else `code` with `what`. */
bsk_err bsk_handle_gave_up(const bsk_handle_core *core, bsk_err code, const char *what);

static inline bool bsk_handle_can_send(const bsk_handle_core *core) {
    return core->connected && !core->faulty;
}

/* Ends the session for good, and reports the losses that are left. */
void bsk_handle_finish(bsk_handle_core *core);

void bsk_handle_log_losses(bsk_handle_core *core);

/* The application has read all the losses so far. */
static inline void bsk_handle_losses_read(bsk_handle_core *core) {
    core->loss_unlogged = false;
    core->log_ms = 0;
}

/* Has the session actor start a new session, as after a broken link. */
void bsk_handle_fault(bsk_handle_core *core);

/* False if it was not sent, and then nothing more is until the next session. */
bool bsk_handle_send(bsk_handle_core *core, bsk_msg mail);

/* In session.c. */
bsk_err bsk_client_session_spawn(bsk_handle_core *core);

#endif
