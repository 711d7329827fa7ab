/* The runtime and its actors, as the files of this folder share them.
 *
 * An actor lives in a slot that is never unmapped, so a PID finds it with no lock or reference.
 * The slot's generation tells whether it is still that actor. A sender may pass that check just as
 * the slot is reused, so each envelope carries the generation too, and the owner checks again.
 *
 * An actor's "owner" is the one thread that may run it at the moment: see mailbox.h.
 *
 * Locks nest in this order: names, a remote shard, the poller, a parent, its child, a scheduler. */
#ifndef BSK_ACTOR_CORE_H
#define BSK_ACTOR_CORE_H

#include "actor/cond_lock.h"
#include "actor/mailbox.h"
#include "actor/remote/permissions.h"
#include "actor/value.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/pool.h"
#include "base/table.h"
#include "base/text.h"
#include <busker/actor.h>
#include <busker/lifecycle.h>
#include <busker/scheduler.h>

typedef enum {
    BSK_PHASE_RUNNING,
    BSK_PHASE_STARTING, /* its start hook is due */
    BSK_PHASE_ENDING,   /* it waits for its children, to end or to restart */
    BSK_PHASE_PAUSED,   /* it waits out the backoff before a restart */
    BSK_PHASE_FAILED,   /* it waits for a directive from its parent's node */
} bsk_phase;

/* Requests that overtake the mail, and need no memory. */
enum {
    BSK_SIGNAL_STOP = 1 << 0,
    BSK_SIGNAL_PARENT_ENDS = 1 << 1,
    BSK_SIGNAL_FINISH = 1 << 2,
    BSK_SIGNAL_RESTART = 1 << 3,
    BSK_SIGNAL_PAUSE_OVER = 1 << 4,
    BSK_SIGNAL_ROOM_WANTED = 1 << 5,
    BSK_SIGNAL_DIRECTIVE = 1 << 6, /* from its parent's node: see `decision` in the extras */
    BSK_SIGNAL_END_CHILD = 1 << 7, /* PARENT_ENDS for a child's proxy, which still needs its mail */
};

/* Fixed at spawn, but for BSK_TRAIT_INLINE, which the owner sets under the lock. */
enum {
    BSK_TRAIT_BLOCKING = 1 << 0,
    BSK_TRAIT_NO_REMOTE_END = 1 << 1,
    BSK_TRAIT_NO_REMOTE_MAIL = 1 << 2,
    BSK_TRAIT_ONE_FOR_ALL = 1 << 3,
    BSK_TRAIT_REST_FOR_ONE = 1 << 4,
    BSK_TRAIT_FINISH_WITH_PARENT = 1
                                   << 5, /* when its parent ends, it finishes instead of stopping */
    BSK_TRAIT_ANY_ANSWER = 1 << 6,       /* an answer that it cannot read comes as bsk_none */
    BSK_TRAIT_RESTARTABLE = 1 << 7,
    BSK_TRAIT_GUESTS = 1 << 8,
    BSK_TRAIT_SECRET_NAME = 1 << 9,  /* listings leave its name out */
    BSK_TRAIT_INLINE = 1 << 10,      /* see bsk_allow_inline */
    BSK_TRAIT_CHILD_PROXY = 1 << 11, /* see remote/children.h */
    BSK_TRAIT_POOL_SHIFT = 12, /* the bits from here up are a blocking actor's bsk_pool_kind */
};

/* What supervision makes of a failure. */
typedef struct {
    bsk_directive directive;
    int64_t pause_ms; /* before a restart */
} bsk_decision;

/* Fields that few actors need, allocated at first use. Only the thread that runs the actor uses
 * them, except the name, `remote_parent` and `decision`, which the actor's lock guards. */
typedef struct {
    bsk_table events;
    uint64_t timers_made;
    bsk_entry entry; /* in the runtime's names */
    char *name;
    bsk_pid pid;
    const bsk_actor_type *stands_for; /* whose declared types it accepts besides its own */
    char *end_text;

    bsk_supervision supervision;
    bsk_msg first_state, first_message; /* shared, for restarts */
    uint32_t restarts, recent_restarts;
    int64_t started_ms;
    int64_t pause_ms;

    bsk_pid remote_parent; /* if it has one, the actor's `parent` is the proxy of that */
    bsk_decision decision;
    bool sibling_restarted; /* while it waited for the decision */
} bsk_extras;

struct bsk_actor {
    /* Senders use the first cache line. Handling a message touches none of it, so a stream from
     * another core does not bounce the line between the cores. */
    bsk_task task;               /* these two words link a free slot */
    struct bsk_actor *parent;    /* always outlives its children */
    _Atomic uint32_t generation; /* odd while it lives; changes under the lock */
    _Atomic uint32_t limit;
    bsk_item sibling; /* under the parent's lock */
    bsk_extras *extras;
    bsk_mailbox mailbox;

    const bsk_actor_type *type;
    void *state;
    bsk_runtime *rt;
    uint32_t index;
    uint32_t cycle;
    _Atomic uint16_t traits; /* only BSK_TRAIT_INLINE is set after the spawn; it orders nothing */
    bsk_spin lock;
    _Atomic uint8_t signals;
    uint8_t phase : 3;
    bool restarting : 1, finishing : 1, owes_room : 1;
    bool flooded : 1;     /* a large backlog has arrived since it was last idle */
    bool awaits_children; /* under the lock; it takes no new children meanwhile */
    uint16_t end_reason : 3, end_code : 7, state_class : 6;

    bsk_list children;  /* under the lock, oldest first */
    bsk_list observers; /* under the lock: bsk_room events first, then watches */
    _Alignas(16) uint8_t small_state[32];
};
_Static_assert(sizeof(bsk_actor) <= 192, "a slot is three cache lines");
_Static_assert(BSK_POOL_CLASSES < 1 << 6, "state_class must hold it");
_Static_assert(sizeof(void *) < 8 || offsetof(bsk_actor, mailbox.front) == 64, "see above");

/* Free memory that one thread keeps at hand. */
typedef struct {
    bsk_thread_caches blocks;
    bsk_thread_cache slots;
} bsk_cache;

/* What a worker is doing, for the watchdog. The fields may be read half changed. */
typedef struct {
    atomic_uint beats; /* odd during a handler */
    _Atomic(const bsk_actor_type *) actor_type;
    _Atomic(const bsk_type *) message_type;
    _Atomic uint64_t id;
} bsk_activity;

/* One of a runtime's own threads. */
struct bsk_thread_state {
    bsk_runtime *rt;
    bsk_cache cache;
    bsk_activity activity;
};

typedef struct {
    bsk_thread_state *thread_state;
    void *worker;            /* the default scheduler's */
    bsk_actor *running;      /* whose cycle this thread is in */
    bsk_inline_queue *woken; /* while it collects: see sched/inline.h */
    int64_t burst_until_ns;  /* likewise */
    unsigned long_waits;     /* see sched/spin_wait.h */
} bsk_thread;
extern _Thread_local bsk_thread bsk_this_thread;

enum { BSK_SLOT_CHUNKS = 25, BSK_SYSTEM_ID = 1 };

struct bsk_runtime {
    bsk_node node;
    bsk_scheduler *scheduler;
    bsk_allocator mem;
    bool pooled;
    bsk_fork_guard fork_guard;
    bsk_actor *chunks[BSK_SLOT_CHUNKS]; /* each twice the size of the one before */
    _Atomic uint32_t slot_count;
    bsk_runtime_options options; /* with the defaults filled in */
    int64_t spin_ns;
    _Atomic int64_t crowded_until_ns; /* see sched/spin_wait.h */
    uint64_t ask_secret;
    bsk_ctx outside;
    bsk_actor *system, *root;
    bsk_pid root_pid;
    struct bsk_poller *poller;
    struct bsk_blocking_pool *blocking_pools; /* by bsk_pool_kind */
    struct bsk_remote *remote;
    bsk_scheduler *own_scheduler;

    bsk_pool pool;
    bsk_free_list free_slots;
    bsk_spin slots_lock;
    void *chunk_blocks[BSK_SLOT_CHUNKS];
    bsk_spin shared_lock;
    bsk_cache shared_cache; /* for threads that have none */
    _Atomic uint64_t asks_made;

    pthread_mutex_t names_lock; /* also for the exports and the clean-ups */
    bsk_table names;
    bsk_table exports;
    bsk_cleanup *cleanups;

    pthread_mutex_t dead_letter_lock;
    bsk_list dead_letter_subscribers;
    struct bsk_kept_dead_letter *kept_dead_letters;
    _Atomic uint64_t dead_letters, dead_letters_missed;

    bsk_cond_lock end;
    bool root_ended;
    size_t shutdown_delays; /* see bsk_delay_shutdown */
    bool ended;             /* the last actor is gone */
};

static inline int64_t bsk_clock_ns(const bsk_runtime *rt) {
    return rt->options.clock.monotonic_ns(rt->options.clock.user);
}

#endif
