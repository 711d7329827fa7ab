/* A shared proxy's actor. It reads the Space once, then asks for each next edit and applies it. One
 * such request counts at a time, and the host answers within a third of silence_ms even if there is
 * no edit, so a longer silence means trouble. The app client retries within each request.
 *
 * A new handle must show every edit that was made before it joined. So it is admitted only by the
 * answer to a request that was sent after that. */
#include "space/proxy_calls.h"
#include "space/snapshot.h"
#include <busker/timer.h>
#include <inttypes.h>

enum {
    FAR_BEHIND = 2000,   /* edits; beyond this and the number of Things, it rereads the Space */
    TICKS = 12,          /* in each silence_ms */
    TRANSFER_MS = 30000, /* a large answer on a slow link may take this long past silence_ms */
    KEEP_MS = 60000,     /* after the last cached read */
};

typedef struct {
    uint64_t tag;    /* 0 once it has ended */
    uint64_t joined; /* handles, when it was sent */
    int64_t sent_ms;
    bool waits;  /* at the host, for an edit */
    bool checks; /* it begins with the snapshot's own last edit */
} read_request;

typedef struct {
    bsk_shared_proxy *shared;
    bsk_proxy_calls calls;
    read_request read;
    uint64_t last_tag, admitted;
    bool connected;
    bool can_follow; /* the next edits apply to the proxy's snapshot */
    int64_t heard_ms;
    int64_t silence_ms; /* that the ticks are set for */
    bsk_timer ticks;
} follower;

static bsk_err share(void *copy) {
    bsk_refs_take(&((follower *)copy)->shared->refs);
    return BSK_OK;
}

static void drop(void *state) {
    bsk_shared_proxy_unref(((follower *)state)->shared);
}
static BSK_MESSAGE(follower, .clone = share, .drop = drop);

static const bsk_snapshot *current(const follower *self) {
    return self->shared->snapshot;
}

static int64_t tick_ms(int64_t silence_ms) {
    return BSK_MAX(silence_ms / TICKS, 1);
}

/* The handles that join and leave change the shortest silence. */
static bsk_err set_ticks(bsk_ctx *ctx, follower *self) {
    bsk_cond_acquire(&self->shared->lock);
    int64_t silence_ms = self->shared->silence_ms;
    bsk_cond_release(&self->shared->lock);
    if (silence_ms == self->silence_ms) return BSK_OK;
    bsk_timer ticks;
    bsk_err err = bsk_every(ctx, tick_ms(silence_ms), BSK_MSG(bsk_none, &(bsk_none){0}), &ticks);
    if (err) return err;
    if (self->silence_ms) bsk_cancel(ctx, self->ticks);
    self->ticks = ticks;
    self->silence_ms = silence_ms;
    return BSK_OK;
}

/* A later tick asks again. */
static void lose_host(bsk_ctx *ctx, follower *self, bsk_err code, const char *why) {
    self->connected = false;
    bsk_proxy_set_error(self->shared, code, why, false);
    bsk_proxy_calls_review(ctx, &self->calls);
}

/* While the host was unreachable its store may have been replaced, so the next read must include
 * the snapshot's own last edit, to compare it. */
static bool must_check(const follower *self) {
    return !self->connected && current(self)->version;
}

static bsk_err send_read(bsk_ctx *ctx, follower *self) {
    bsk_shared_proxy *shared = self->shared;
    if (!shared->spaces.app) return bsk_proxy_closed();
    read_request *read = &self->read;
    *read = (read_request){++self->last_tag, shared->joined, .sent_ms = bsk_now_ms(ctx)};
    int64_t timeout_ms = shared->silence_ms + TRANSFER_MS;
    if (!self->can_follow)
        return bsk_request_space(ctx, &shared->spaces, shared->space, NULL, timeout_ms, read->tag);
    read->checks = must_check(self);
    read->waits = self->connected && self->admitted == shared->joined;
    const bsk_history_options next = {.size = sizeof next,
                                      .after = current(self)->version - read->checks,
                                      .wait_ms = read->waits ? shared->silence_ms / 3 : 0};
    return bsk_request_space_history(ctx, &shared->spaces, shared->space, &next, timeout_ms,
                                     read->tag);
}

static void ask(bsk_ctx *ctx, follower *self) {
    bsk_cond_acquire(&self->shared->lock); /* the connection cannot close meanwhile */
    bsk_err err = send_read(ctx, self);
    bsk_cond_release(&self->shared->lock);
    if (!err) return;
    self->read.tag = 0;
    lose_host(ctx, self, err, bsk_detail());
}

/* Whether the message in hand ends the request that counts. */
static bool ends_read(bsk_ctx *ctx, follower *self) {
    if (!self->read.tag || bsk_tag(ctx) != self->read.tag) return false;
    self->read.tag = 0;
    return true;
}

/* Takes over the reference. */
static void advance(bsk_ctx *ctx, follower *self, const bsk_snapshot *snapshot,
                    uint64_t host_version) {
    self->connected = true;
    if (snapshot->version >= host_version) self->admitted = self->read.joined;
    bsk_proxy_publish(self->shared, snapshot, self->admitted);
    bsk_proxy_calls_review(ctx, &self->calls);
}

/* False if the host has less than the proxy has shown: its store was replaced. The present handles
 * must not go back, but new ones may begin from there. */
static bool note_answer(bsk_ctx *ctx, follower *self, uint64_t version) {
    self->heard_ms = bsk_now_ms(ctx);
    if (version >= current(self)->version) return true;
    self->can_follow = false;
    bsk_fail(BSK_ECONFLICT, "the host has gone back to version %" PRIu64 " from %" PRIu64, version,
             current(self)->version);
    lose_host(ctx, self, BSK_ECONFLICT, bsk_detail());
    bsk_shared_proxy_unlist(self->shared);
    return false;
}

static bsk_err on_state(bsk_ctx *ctx, follower *self, const bsk_entity_state *state) {
    const bsk_snapshot *snapshot = bsk_snapshot_in(state);
    if (!ends_read(ctx, self) || !note_answer(ctx, self, snapshot->version)) return BSK_OK;
    self->can_follow = true;
    advance(ctx, self, bsk_snapshot_ref(snapshot), snapshot->version);
    ask(ctx, self);
    return BSK_OK;
}

static bool begins_with_last_edit(const bsk_history *page, const bsk_snapshot *snapshot) {
    return page->count && page->events[0]->version == snapshot->version &&
           page->events[0]->time_ns == snapshot->time_ns;
}

static bsk_err replay(const bsk_snapshot *from, const bsk_history *page, size_t first,
                      const bsk_snapshot **out) {
    *out = bsk_snapshot_ref(from);
    bsk_err err = BSK_OK;
    for (size_t i = first; !err && i < page->count; i++) {
        const bsk_event *event = page->events[i];
        const bsk_snapshot *next = NULL;
        err = event->version == (*out)->version + 1
                  ? bsk_changes_check(event->payload)
                  : bsk_fail(BSK_EPROTOCOL, "the Space's edits have a gap");
        if (!err) err = bsk_snapshot_edit(*out, event->payload, event->time_ns, &next);
        bsk_snapshot_unref(*out);
        *out = next;
    }
    return err;
}

static bsk_err on_history(bsk_ctx *ctx, follower *self, const bsk_history *page) {
    if (!ends_read(ctx, self) || !note_answer(ctx, self, page->version)) return BSK_OK;
    const read_request *read = &self->read;
    if (must_check(self) && !read->checks) {
        ask(ctx, self);
        return BSK_OK;
    }
    /* A host that will not wait must not be asked in a tight loop. */
    bool answered_at_once =
        read->waits && !page->count && self->heard_ms - read->sent_ms < tick_ms(self->silence_ms);
    uint64_t behind = page->version - current(self)->version;
    const bsk_snapshot *next = NULL;
    self->can_follow = behind <= BSK_MAX(FAR_BEHIND, bsk_snapshot_count(current(self))) &&
                       (!read->checks || begins_with_last_edit(page, current(self))) &&
                       replay(current(self), page, read->checks, &next) == BSK_OK;
    if (self->can_follow) advance(ctx, self, next, page->version);
    if (!answered_at_once) ask(ctx, self);
    return BSK_OK;
}

static bsk_err on_error(bsk_ctx *ctx, follower *self, const bsk_error *error) {
    if (!ends_read(ctx, self)) {
        bsk_proxy_calls_take_error(ctx, &self->calls, error);
    } else if (error->code == BSK_ENOTFOUND && self->can_follow) {
        /* The next edits are gone. If the state is gone too, the Space was erased. */
        self->can_follow = false;
        self->heard_ms = bsk_now_ms(ctx);
        ask(ctx, self);
    } else {
        lose_host(ctx, self, error->code, error->text);
    }
    return BSK_OK;
}

static bsk_err on_tick(bsk_ctx *ctx, follower *self, const bsk_none *tick) {
    (void)tick;
    set_ticks(ctx, self); /* after a failure the old ticks go on, and try again */
    int64_t now_ms = bsk_now_ms(ctx);
    if (now_ms - self->heard_ms >= self->silence_ms) {
        self->connected = false;
        bsk_proxy_note_silence(self->shared, now_ms - self->heard_ms);
    }
    /* Only a restore can bring an erased Space back, so it is seldom asked for. */
    bool rests = self->shared->erased && now_ms - self->read.sent_ms < self->silence_ms;
    if (!self->read.tag && !rests) ask(ctx, self);
    bsk_proxy_calls_review(ctx, &self->calls);
    if (!self->calls.list.first) bsk_cached_reads_expire(self->shared, now_ms - KEEP_MS);
    return BSK_OK;
}

static bsk_err on_joined(bsk_ctx *ctx, follower *self, const bsk_proxy_joined *joined) {
    (void)joined;
    set_ticks(ctx, self);
    if (!self->read.tag || self->read.waits) ask(ctx, self);
    return BSK_OK;
}

static bsk_err on_edit_request(bsk_ctx *ctx, follower *self,
                               const bsk_proxy_edit_request *request) {
    bsk_proxy_calls_add_edit(ctx, &self->calls, request, ++self->last_tag);
    return BSK_OK;
}

static bsk_err on_read_request(bsk_ctx *ctx, follower *self,
                               const bsk_cached_read_request *request) {
    bsk_proxy_calls_add_read(ctx, &self->calls, request->timeout_ms);
    return BSK_OK;
}

static bsk_err on_receipt(bsk_ctx *ctx, follower *self, const bsk_receipt *receipt) {
    bsk_proxy_calls_take_receipt(ctx, &self->calls, receipt);
    return BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, follower *self, const bsk_stopping *stopping) {
    (void)stopping;
    bsk_shared_proxy_unlist(self->shared);
    bsk_proxy_set_error(self->shared, BSK_ECLOSED, "the proxy has ended", true);
    bsk_proxy_calls_close(ctx, &self->calls);
    return BSK_OK;
}

static bsk_err on_started(bsk_ctx *ctx, follower *self, const bsk_started *started) {
    (void)started;
    ask(ctx, self);
    return set_ticks(ctx, self);
}

BSK_ACTOR(bsk_space_follower, follower, (bsk_started, on_started), (bsk_none, on_tick),
          (bsk_entity_state, on_state), (bsk_history, on_history), (bsk_proxy_joined, on_joined),
          (bsk_proxy_edit_request, on_edit_request), (bsk_cached_read_request, on_read_request),
          (bsk_receipt, on_receipt), (bsk_error, on_error), (bsk_stopping, on_stopping));

bsk_err bsk_follower_spawn(bsk_shared_proxy *shared) {
    const follower first = {shared, .calls.shared = shared};
    return bsk_spawn_service(shared->rt, BSK_STATE(bsk_space_follower, &first), BSK_PRIVATE_ACTOR,
                             &shared->follower);
}
