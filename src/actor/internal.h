/* The actor runtime: actors, their mailboxes, lifecycles, timers, watches and asks. sched/ has the
 * threads that run them, and remote/ the mail between nodes. It uses only base/. A handler runs on
 * whichever thread has taken its actor, never on two at once.
 *
 * This header is all that the rest of the library may use beyond the public headers. */
#ifndef BSK_ACTOR_INTERNAL_H
#define BSK_ACTOR_INTERNAL_H

#include "actor/alarm.h"
#include "actor/cond_lock.h"
#include "actor/fork.h"
#include "actor/inspection.h"
#include "actor/remote/permissions.h"
#include "actor/value.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/table.h"
#include "base/text.h"
#include <busker/actor.h>
#include <busker/ask.h>
#include <busker/lifecycle.h>
#include <busker/router.h>

typedef struct bsk_actor bsk_actor;
typedef struct bsk_thread_state bsk_thread_state;

/* The message in hand. */

enum {
    BSK_MAIL_COUNTED = 1 << 0, /* takes room in a bounded mailbox */
    BSK_MAIL_EXEMPT = 1 << 1,  /* needs neither room nor credit */
    BSK_MAIL_ASK = 1 << 2,     /* the sender awaits an answer under `ask` */
    BSK_MAIL_ANSWER = 1 << 3,  /* ends the receiver's request `ask` */
    BSK_MAIL_QUIET = 1 << 4,   /* if undelivered, it causes no error */
    BSK_MAIL_ROUTED = 1 << 5,  /* came through the parent's router */
    BSK_MAIL_START = 1 << 6,
    BSK_MAIL_SYSTEM = 1 << 7,  /* for the runtime, not for a handler */
    BSK_MAIL_EVENT = 1 << 8,   /* the envelope is part of a bsk_actor_event */
    BSK_MAIL_ENCODED = 1 << 9, /* the payload is a bsk_inbound_batch from another node */
};

/* A message on its way to the mailbox or to a handler. */
typedef struct {
    bsk_msg msg;
    bsk_pid sender;
    uint64_t ask;
    uint64_t tag;
    unsigned flags;
    bsk_bytes wire_name; /* its type, if it could not be decoded */
    const bsk_grant *grant;
    int64_t clock_offset_ms; /* this node's monotonic clock less the sender's, or BSK_NO_CLOCK */
} bsk_message;

struct bsk_ctx {
    bsk_runtime *rt;
    bsk_actor *actor;               /* NULL for plain threads */
    bsk_thread_state *thread_state; /* NULL unless this is one of the runtime's own threads */
    bsk_message *message;           /* the message in hand */
    bsk_pid self;
};

/* BSK_EINVAL, naming the call, if ctx is the plain threads'. */
bsk_err bsk_need_actor(const bsk_ctx *ctx, const char *call);

/* Whether the actor has been told to stop or restart, and so must be given no further message. */
bool bsk_interrupted(const bsk_ctx *ctx);

/* Whether the calling actor has a handler for that type, or one for any. */
bool bsk_has_handler(const bsk_ctx *ctx, const bsk_type *type);

/* The runtime. */

const bsk_allocator *bsk_allocator_of(bsk_runtime *rt);
const bsk_runtime_options *bsk_options_of(bsk_runtime *rt); /* with the defaults filled in */
int64_t bsk_wall_ns(const bsk_runtime *rt);
uint64_t bsk_random_number(bsk_runtime *rt);
uint64_t bsk_dead_letter_count(bsk_runtime *rt);

/* Whether its scheduler has no threads and keeps a time of its own. */
bool bsk_is_simulated(const bsk_runtime *rt);

/* Whether the local actor existed a moment ago. */
bool bsk_is_alive(bsk_runtime *rt, bsk_pid pid);

typedef struct bsk_cleanup {
    struct bsk_cleanup *next;
    void (*run)(struct bsk_cleanup *cleanup);
} bsk_cleanup;

/* Runs at shutdown, after the last actor and thread have ended. */
void bsk_at_shutdown(bsk_runtime *rt, bsk_cleanup *cleanup);

/* Keeps the library's own actors running after the root has ended, until each call of the first has
 * been matched by one of the second from such an actor. */
void bsk_delay_shutdown(bsk_runtime *rt);
void bsk_allow_shutdown(bsk_runtime *rt);

/* Whether the root has ended. */
bool bsk_is_shutting_down(bsk_runtime *rt);

/* Spawning. */

/* Each kind of blocking work has its own pool of threads. Work waits only for pools further down
 * this list, so a pool that is full holds up nothing that it depends on. */
typedef enum {
    /* These run the program's code. */
    BSK_POOL_USERS,        /* its blocking actors and its sources */
    BSK_POOL_EFFECTS,      /* external intents */
    BSK_POOL_PROJECTORS,   /* async projectors */
    BSK_POOL_PARTITIONS,   /* command processors, with their sync projectors */
    BSK_POOL_ENTITY_LOADS, /* after a restart, thousands may be queued at once */
    BSK_POOL_APP_READS,    /* views, histories and past states */
    /* These run only the library's. */
    BSK_POOL_STORE_READS,
    BSK_POOL_SURVEYS,
    BSK_POOL_NAME_LOOKUPS,
    BSK_POOL_LEASES,       /* a cluster's renewals */
    BSK_POOL_STORE_WRITES, /* each store's writer; its idle thread runs inline actors */
    BSK_POOL_KINDS,
} bsk_pool_kind;

typedef struct {
    bsk_actor *parent; /* NULL only for the system actor */
    bsk_state state;
    bsk_msg start;
    const bsk_spawn_options *options;
    bsk_pool_kind pool; /* if the options make it blocking */
    bool secret_name;   /* listings leave its name out */
    /* Only for the runtime's own use: */
    unsigned traits; /* besides those that the options give */
    const bsk_actor_type *stands_for;
    bsk_pid remote_parent;
} bsk_spawn_args;

/* The parent of the library's own actors, its services. */
bsk_actor *bsk_system_actor(bsk_runtime *rt);

#define BSK_PRIVATE_ACTOR \
    BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE, .mailbox = BSK_UNBOUNDED)
#define BSK_PRIVATE_BLOCKING_ACTOR                                                    \
    BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE, .mailbox = BSK_UNBOUNDED, \
                .blocking = true)

/* The new actor does not run until bsk_start_held. Until then the caller owns it, and may act as it
 * through bsk_ctx_of. */
bsk_err bsk_spawn_held(bsk_ctx *ctx, const bsk_spawn_args *args, bsk_actor **out);
void bsk_start_held(bsk_actor *held);

/* Both steps at once. `out` may be NULL. */
bsk_err bsk_spawn_with(bsk_ctx *ctx, const bsk_spawn_args *args, bsk_pid *out);

/* Spawns one of the library's own actors, which outlive the root at shutdown. */
bsk_err bsk_spawn_service(bsk_runtime *rt, bsk_state state, const bsk_spawn_options *options,
                          bsk_pid *out);

/* Spawns a private actor on a blocking pool: as the calling actor's child, or else as a service. */
bsk_err bsk_spawn_blocking(bsk_ctx *ctx, bsk_pool_kind pool, bsk_state state, bsk_pid *out);

/* For an actor that the caller owns: its PID, its state, and a context for working as it. */
bsk_pid bsk_pid_of(bsk_actor *actor);
void *bsk_state_of(bsk_actor *actor);
bsk_ctx bsk_ctx_of(bsk_actor *actor);

/* Whether the message in hand may have one of a few children beyond max_children. */
typedef bool bsk_spare_test(bsk_ctx *ctx);

/* As bsk_spawn_router, but beside the root, as bsk_spawn_service is. `may_use_spare` may be NULL.
 */
bsk_err bsk_spawn_service_router(bsk_runtime *rt, bsk_state child,
                                 const bsk_router_options *routing, bsk_spare_test *may_use_spare,
                                 const bsk_spawn_options *own_options, bsk_pid *out);

/* As bsk_retire, for a child that holds `bytes` which may be of use again. Until its next routed
 * message, the router stops it if a new key needs its place, or if idle children hold too much.
 * With 0 it is stopped at once. */
bsk_err bsk_retire_when_needed(bsk_ctx *ctx, size_t bytes);

/* As bsk_drain_router, but the children, which must declare it, get bsk_final_drain. They get it
 * after an earlier drain too. It does nothing to a router that has ended. */
typedef bsk_drain bsk_final_drain;
BSK_EXTERN_MESSAGE(bsk_final_drain);
bsk_err bsk_drain_router_finally(bsk_runtime *rt, bsk_pid router);

/* Returns once the local actor has ended, however little memory there is. BSK_NO_PID is ignored.
 * Blocks. */
void bsk_stop_and_join(bsk_runtime *rt, bsk_pid pid);

/* Lets whichever thread wakes the calling actor run it, be it one of the program's. Its handlers
 * must be brief, and must call neither the store nor the program's code. */
void bsk_allow_inline(bsk_ctx *ctx);

/* Around something that may take long, such as the program's code. Others get the actors that this
 * thread has woken, or wakes meanwhile. Pass the first's result to the second. */
bsk_inline_queue *bsk_begin_delay(void);
void bsk_end_delay(bsk_inline_queue *paused);

/* Blocking work. */

/* Runs on a pool's thread, as a child of the actor that asked for it. It gives its result with
 * bsk_reply(ctx, ...) or by returning an error. Before that it may send any number of reports to
 * bsk_parent(ctx) with bsk_send_exempt; they arrive in order, ahead of the result. */
typedef bsk_err bsk_blocking_fn(bsk_ctx *ctx, const void *args);

/* The result of work that returned BSK_OK without replying. */
typedef struct {
    char unused;
} bsk_work_done;
BSK_EXTERN_MESSAGE(bsk_work_done);

/* Runs `work` on a copy of `args`, which may be BSK_NO_MSG. As with bsk_request, if this returns
 * BSK_OK the calling actor later gets exactly one result, for which bsk_tag gives `tag`: the reply,
 * bsk_work_done or a bsk_error. The timeout ends the wait, not the work.
 *
 * An actor that stops or restarts keeps its state until its running work has returned, so `args`
 * may point into that state. Its bsk_stopping hook does not wait, and work that has not begun is
 * dropped. Two calls may run at the same time and end in either order. */
bsk_err bsk_run_blocking(bsk_ctx *ctx, bsk_pool_kind pool, bsk_blocking_fn *work, bsk_msg args,
                         int64_t timeout_ms, uint64_t tag);

/* Around a wait for something outside the process, which may hang. Meanwhile a pool's thread does
 * not count against the pool's limit, so other work gets a thread. They do not nest. */
void bsk_begin_external_wait(void);
void bsk_end_external_wait(void);

/* As bsk_interrupted, for the actor that this thread is running. */
bool bsk_running_actor_interrupted(void);

/* Batching. An actor sends itself a flush message when it starts a batch; all the mail that is
 * queued before that message joins the batch. So batches grow with the load, and need no timer. */

typedef struct {
    bool queued;
} bsk_flush_marker;

typedef struct {
    char unused;
} bsk_flush_due;
BSK_EXTERN_MESSAGE(bsk_flush_due);

/* Sends the calling actor bsk_flush_due, unless one is queued already. */
bsk_err bsk_flush_schedule(bsk_ctx *ctx, bsk_flush_marker *marker);

/* The handler of bsk_flush_due calls this first. */
static inline void bsk_flush_arrived(bsk_flush_marker *marker) {
    marker->queued = false;
}

/* Sending. */

/* Every kind of send ends in this call. */
bsk_err bsk_post(bsk_ctx *ctx, bsk_pid to, const bsk_message *message);

/* Sends as `sender`, needing neither room nor credit: for traffic that bounds itself. If it is not
 * delivered, no error comes back. */
bsk_err bsk_send_exempt(bsk_ctx *ctx, bsk_pid sender, bsk_pid to, bsk_msg msg);

/* Passes the message in hand on, with more flags. */
bsk_err bsk_forward_with(bsk_ctx *ctx, bsk_pid to, unsigned flags);

/* A bsk_error with that code, and this thread's detail text for it. */
bsk_error bsk_error_of(bsk_err code);

/* Events: mail that is allocated in advance, so that sending it cannot fail. One ends with the
 * actor that made it. */

typedef struct bsk_actor_event bsk_actor_event;

typedef struct {
    /* Unregisters the event from its source. The owner calls it once, even if it was sent. */
    void (*disarm)(bsk_ctx *ctx, bsk_actor_event *event);
    /* In place of the default, which ends the event and handles its payload. */
    bsk_err (*arrive)(bsk_ctx *ctx, bsk_actor_event *event);
    /* In place of sending it when its time comes. */
    void (*expire)(bsk_runtime *rt, bsk_actor_event *event);
} bsk_actor_event_kind;

/* A wake-up, which other threads may signal any number of times. It arrives as bsk_none. */
bsk_err bsk_wakeup_new(bsk_ctx *ctx, bsk_actor_event **out);

/* A wake-up that ties `handle` to the calling actor. The kind's `arrive` passes the handle's
 * events on, and its `disarm` closes the handle. */
bsk_err bsk_attachment_new(bsk_ctx *ctx, const bsk_actor_event_kind *kind, void *handle,
                           bsk_msg msg, bsk_actor_event **out);
void *bsk_attached_handle(const bsk_actor_event *attachment);

/* Cancels the attachment and returns true if this thread is in a handler, which must be one of the
 * attachment's actor. Returns false on other threads, or for NULL. */
bool bsk_attachment_end(bsk_actor_event *attachment);

/* For `arrive`, which has given the handler `count` events: whether it may give another. */
bool bsk_attachment_may_dispatch(const bsk_ctx *ctx, const bsk_actor_event *attachment,
                                 uint32_t count);
bsk_err bsk_attachment_dispatch(bsk_ctx *ctx, bsk_msg event);

/* Sends the event to its owner, unless it is queued already. */
void bsk_actor_event_signal(bsk_runtime *rt, bsk_actor_event *event);

/* Lets a repeating event be sent again. Call it on arrival, before looking at the state that the
 * event announces, or a change made meanwhile could go unannounced. */
void bsk_actor_event_reset(bsk_actor_event *event);

/* Gives the event's payload to the owner's handler. */
bsk_err bsk_actor_event_handle(bsk_ctx *ctx, bsk_actor_event *event);

bool bsk_actor_event_is_queued(const bsk_actor_event *event);

/* Other nodes. */

/* How many of that node's actors are watched from here. */
size_t bsk_remote_watched(bsk_runtime *rt, bsk_node node);

/* The dispatcher calls this as a link starts, with the other node's size limit. A larger message
 * would make that node end the link, so from now on sending one fails instead. */
bsk_err bsk_link_limit(bsk_ctx *ctx, bsk_node node, size_t max_message_bytes);

/* The dispatcher calls this whenever it learns by how much this node's monotonic clock is ahead of
 * the other's. Until then that is BSK_NO_CLOCK. */
#define BSK_NO_CLOCK INT64_MAX
bsk_err bsk_link_set_clock_offset(bsk_ctx *ctx, bsk_node node, int64_t offset_ms);

/* Turns a past time on the clock of the current message's sender into one on this node's clock.
 * Gives the present if the time is 0, or the sender's clock is unknown. */
int64_t bsk_time_of_sender(bsk_ctx *ctx, uint64_t their_ms);

#endif
