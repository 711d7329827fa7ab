/* A bus has one shared proxy for each Space that is followed: a snapshot under a lock, and a
 * follower, the actor that keeps the snapshot current and makes the application's edits. A
 * bsk_proxy is a handle on it, with a status and news of its own. Cached reads together hold one
 * more handle. The host keeps nothing for a proxy, so every request may go to a different owner.
 *
 * The lock of the bus's cache is taken before that of a shared proxy. */
#ifndef BSK_SPACE_PROXY_H
#define BSK_SPACE_PROXY_H

#include "actor/internal.h"
#include "base/text.h"
#include "space/edit.h"
#include "space/spaces.h"

enum { BSK_DEFAULT_SILENCE_MS = 3000 };

typedef struct bsk_shared_proxy bsk_shared_proxy;

struct bsk_proxy {
    bsk_shared_proxy *shared;
    int64_t silence_ms;

    bsk_item item;   /* the shared proxy's lock guards this and the rest */
    uint64_t number; /* from 1, in the order of joining */
    bsk_error status;
    bool was_read, has_event;
    int fd;
    bsk_actor_event *owner_wakeup;
};

struct bsk_shared_proxy {
    bsk_refs refs;
    bsk_runtime *rt;
    bsk_pid follower;
    char space[BSK_NAME_MAX + 1];

    bsk_bus_cache *cache; /* its lock guards the next two */
    bsk_entry entry;
    bool listed; /* the cache has the entry, and a reference */

    bsk_cond_lock lock; /* guards the rest */
    /* Its own connection, as it may outlive the bsk_spaces that began it. The `app` is NULL once
     * the last handle has left. */
    bsk_spaces spaces;
    const bsk_snapshot *snapshot;
    bool erased; /* as this and `snapshot` are set only by the follower, it reads them unlocked */
    bsk_list handles;
    uint64_t joined;    /* handles, ever */
    int64_t silence_ms; /* the shortest of the handles' */
    bool ended;         /* the follower has */
    bool kept;          /* for cached reads: `for_reads` is among the handles */
    bsk_proxy for_reads;
    int64_t read_ms; /* of the latest cached read */
};

/* Whether waiting for a proxy with this status is pointless. */
static inline bool bsk_proxy_error_lasts(bsk_err code) {
    return code == BSK_EDENIED || code == BSK_EDAMAGED || code == BSK_ETOOBIG ||
           code == BSK_ENOTFOUND || code == BSK_ECONFLICT;
}

static inline bsk_err bsk_proxy_closed(void) {
    return bsk_fail(BSK_ECLOSED, "the proxy has closed");
}

/* In shared_proxy.c: finding a shared proxy, and its handles. */

/* A bsk_spaces uses its bus's cache while it is open. When the last closes, no proxy is kept. */
void bsk_proxy_cache_open(bsk_spaces *spaces);
void bsk_proxy_cache_close(bsk_spaces *spaces);

void bsk_shared_proxy_unref(bsk_shared_proxy *shared);

/* Fills in the handle, which has a reference until it leaves. After a failure it has not joined. */
bsk_err bsk_proxy_join(bsk_spaces *spaces, const char *space, int64_t silence_ms,
                       bsk_proxy *handle);
void bsk_proxy_leave(bsk_proxy *handle);

/* Keeps the Space's shared proxy going for cached reads, and gives a reference to it. */
bsk_err bsk_cached_reads_keep(bsk_spaces *spaces, const char *space, bsk_shared_proxy **out);

/* Stops keeping it, if it was last read before then. */
void bsk_cached_reads_expire(bsk_shared_proxy *shared, int64_t before_ms);

/* Later handles and cached reads get a new shared proxy. */
void bsk_shared_proxy_unlist(bsk_shared_proxy *shared);

/* In proxy.c: the handles' status and news. */

/* With the lock held. */
bsk_err bsk_proxy_status_locked(const bsk_proxy *handle);

/* Takes over the reference to a snapshot that is current, or nearly. It is the first snapshot of
 * the handles numbered up to `admitted` that have had none. */
void bsk_proxy_publish(bsk_shared_proxy *shared, const bsk_snapshot *snapshot, uint64_t admitted);

/* Makes that every handle's status. BSK_ENOTFOUND means that the Space was erased, and empties the
 * snapshot. `final` means that the follower has ended. */
void bsk_proxy_set_error(bsk_shared_proxy *shared, bsk_err code, const char *why, bool final);

/* Cuts off the handles that do not allow so long a silence. */
void bsk_proxy_note_silence(bsk_shared_proxy *shared, int64_t silent_ms);

/* The follower's mail. */

/* An ask, which is answered with a bsk_receipt. */
typedef struct {
    bsk_edit_space edit;
    bsk_command_options options; /* `options.id` only says whether `id` is set */
    char id[BSK_NAME_MAX + 1];
    int64_t timeout_ms;
} bsk_proxy_edit_request;
BSK_EXTERN_MESSAGE(bsk_proxy_edit_request);

/* An ask, which is answered with a bsk_entity_state once `for_reads` is in touch. */
typedef struct {
    int64_t timeout_ms;
} bsk_cached_read_request;
BSK_EXTERN_MESSAGE(bsk_cached_read_request);

typedef struct {
    char unused;
} bsk_proxy_joined;
BSK_EXTERN_MESSAGE(bsk_proxy_joined);

/* In follower.c. */
bsk_err bsk_follower_spawn(bsk_shared_proxy *shared);

/* In cached_read.c. Gives a reference to the snapshot, or the status of `for_reads`. */
bsk_err bsk_cached_snapshot(bsk_shared_proxy *shared, const bsk_snapshot **out);

#endif
