/* A proxy's actor. It reads the Space once, then asks for each next edit and applies it. One such
 * request is out at a time, and the host answers within a third of silence_ms even if there is no
 * edit, so a longer silence means trouble. The app client retries within each request. */
#include "actor/internal.h"
#include "base/clock.h"
#include "base/options.h"
#include "space/proxy.h"
#include "space/snapshot.h"
#include "space/spaces.h"
#include <busker/timer.h>
#include <inttypes.h>

enum {
    FOLLOWING = 1,       /* the tag of a read; those of edits come after it */
    FAR_BEHIND = 2000,   /* edits; beyond this and the number of Things, it rereads the Space */
    TICKS = 12,          /* in each silence_ms */
    TRANSFER_MS = 30000, /* a large answer on a slow link may take this long past silence_ms */
};

/* One of the application's edits: first its receipt is awaited, then a snapshot that shows it. */
typedef struct {
    bsk_item item;
    uint64_t tag;
    bsk_caller caller;
    int64_t deadline_ms;
    bool has_receipt;
    bsk_receipt receipt;
} open_edit;

typedef struct {
    bsk_proxy *proxy;
    bool asking, connected;
    bool can_follow; /* the next edits apply to the proxy's snapshot */
    bool checking;   /* the request begins with the snapshot's own last edit */
    int64_t asked_ms, heard_ms;
    uint64_t edits_made;
    bsk_list edits;
} follower;

static bsk_err share(void *copy) {
    bsk_refs_take(&((follower *)copy)->proxy->refs);
    return BSK_OK;
}

static void drop(void *state) {
    bsk_proxy_unref(((follower *)state)->proxy);
}
static BSK_MESSAGE(follower, .clone = share, .drop = drop);

/* Only this actor replaces the snapshot, so it reads the pointer without the lock. */
static const bsk_snapshot *current(const follower *self) {
    return self->proxy->snapshot;
}

static int64_t tick_ms(const follower *self) {
    return BSK_MAX(self->proxy->silence_ms / TICKS, 1);
}

/* The next tick asks again. */
static void lose_host(follower *self, bsk_err code, const char *why) {
    self->connected = false;
    bsk_proxy_set_error(self->proxy, code, why, false);
}

static bsk_err closed(void) {
    return bsk_fail(BSK_ECLOSED, "the proxy has closed");
}

/* While the host was unreachable its store may have been replaced, so the next read must include
 * the snapshot's own last edit, to compare it. */
static bool must_check(const follower *self) {
    return !self->connected && current(self)->version;
}

static bsk_err request_next(bsk_ctx *ctx, follower *self) {
    bsk_proxy *proxy = self->proxy;
    if (!proxy->spaces) return closed();
    int64_t timeout_ms = proxy->silence_ms + TRANSFER_MS;
    if (!self->can_follow)
        return bsk_request_space(ctx, proxy->spaces, proxy->space, NULL, timeout_ms, FOLLOWING);
    self->checking = must_check(self);
    const bsk_history_options next = {.size = sizeof next,
                                      .after = current(self)->version - self->checking,
                                      .wait_ms = self->connected ? proxy->silence_ms / 3 : 0};
    return bsk_request_space_history(ctx, proxy->spaces, proxy->space, &next, timeout_ms,
                                     FOLLOWING);
}

static void ask(bsk_ctx *ctx, follower *self) {
    bsk_cond_acquire(&self->proxy->lock); /* `spaces` cannot close meanwhile */
    bsk_err err = request_next(ctx, self);
    bsk_cond_release(&self->proxy->lock);
    self->asking = !err;
    self->asked_ms = bsk_now_ms(ctx);
    if (err) lose_host(self, err, bsk_detail());
}

static void end_edit(follower *self, open_edit *edit) {
    bsk_list_remove(&self->edits, &edit->item);
    bsk_free(bsk_allocator_of(self->proxy->rt), edit);
}

static void answer_if_shown(bsk_ctx *ctx, follower *self, open_edit *edit) {
    const bsk_receipt *receipt = &edit->receipt;
    bool names_a_change = !receipt->refusal || receipt->refusal == BSK_ECONFLICT;
    if (!edit->has_receipt || (names_a_change && receipt->version > current(self)->version)) return;
    bsk_answer(ctx, edit->caller, BSK_MSG(bsk_receipt, receipt));
    end_edit(self, edit);
}

/* Takes over the reference. */
static void advance(bsk_ctx *ctx, follower *self, const bsk_snapshot *snapshot) {
    self->connected = true;
    bsk_proxy_publish(self->proxy, snapshot);
    BSK_FOR_EACH (open_edit, edit, &self->edits, item) answer_if_shown(ctx, self, edit);
}

/* False if the host has less than the proxy has shown: its store was replaced. */
static bool note_answer(bsk_ctx *ctx, follower *self, uint64_t version) {
    self->asking = false;
    self->heard_ms = bsk_now_ms(ctx);
    if (version >= current(self)->version) return true;
    self->can_follow = false;
    bsk_fail(BSK_ECONFLICT, "the host has gone back to version %" PRIu64 " from %" PRIu64, version,
             current(self)->version);
    lose_host(self, BSK_ECONFLICT, bsk_detail());
    return false;
}

static bsk_err on_state(bsk_ctx *ctx, follower *self, const bsk_entity_state *state) {
    const bsk_snapshot *snapshot = bsk_snapshot_in(state);
    if (bsk_tag(ctx) != FOLLOWING || !note_answer(ctx, self, snapshot->version)) return BSK_OK;
    self->can_follow = true;
    advance(ctx, self, bsk_snapshot_ref(snapshot));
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
    if (bsk_tag(ctx) != FOLLOWING || !note_answer(ctx, self, page->version)) return BSK_OK;
    if (must_check(self) && !self->checking) {
        ask(ctx, self);
        return BSK_OK;
    }
    /* A host that will not wait must not be asked in a tight loop. */
    bool answered_at_once =
        self->connected && !page->count && self->heard_ms - self->asked_ms < tick_ms(self);
    uint64_t behind = page->version - current(self)->version;
    const bsk_snapshot *next = NULL;
    self->can_follow = behind <= BSK_MAX(FAR_BEHIND, bsk_snapshot_count(current(self))) &&
                       (!self->checking || begins_with_last_edit(page, current(self))) &&
                       replay(current(self), page, self->checking, &next) == BSK_OK;
    if (self->can_follow) advance(ctx, self, next);
    if (!answered_at_once) ask(ctx, self);
    return BSK_OK;
}

static bsk_err on_tick(bsk_ctx *ctx, follower *self, const bsk_none *tick) {
    (void)tick;
    int64_t now_ms = bsk_now_ms(ctx);
    if (self->connected && now_ms - self->heard_ms >= self->proxy->silence_ms)
        lose_host(self, BSK_EUNREACHABLE, "its host does not answer");
    if (!self->asking) ask(ctx, self);
    BSK_FOR_EACH (open_edit, edit, &self->edits, item) {
        if (now_ms > edit->deadline_ms) end_edit(self, edit); /* its ask has timed out */
    }
    return BSK_OK;
}

static bsk_err request_edit(bsk_ctx *ctx, bsk_proxy *proxy, const bsk_proxy_edit_request *request,
                            uint64_t tag) {
    bsk_command_options options = request->options;
    if (options.id) options.id = request->id;
    bsk_cond_acquire(&proxy->lock);
    bsk_err err = proxy->spaces
                      ? bsk_request_command(ctx, proxy->spaces->app, BSK_SPACE_TYPE, proxy->space,
                                            BSK_MSG(bsk_edit_space, &request->edit), &options,
                                            request->timeout_ms, tag)
                      : closed();
    bsk_cond_release(&proxy->lock);
    return err;
}

static bsk_err on_edit_request(bsk_ctx *ctx, follower *self,
                               const bsk_proxy_edit_request *request) {
    bsk_caller caller = bsk_defer(ctx);
    uint64_t tag = FOLLOWING + ++self->edits_made;
    open_edit *edit = bsk_alloc(bsk_allocator_of(self->proxy->rt), sizeof *edit);
    bsk_err err = edit ? request_edit(ctx, self->proxy, request, tag) : bsk_no_memory();
    if (err) {
        bsk_free(bsk_allocator_of(self->proxy->rt), edit);
        bsk_refuse(ctx, caller, err);
        return BSK_OK;
    }
    *edit = (open_edit){.tag = tag,
                        .caller = caller,
                        .deadline_ms = bsk_later(bsk_now_ms(ctx), request->timeout_ms, 1)};
    bsk_list_append(&self->edits, &edit->item);
    return BSK_OK;
}

/* A Space answers in order, so the edit is seldom far from the front of the list. */
static open_edit *edit_in_hand(bsk_ctx *ctx, follower *self) {
    BSK_FOR_EACH (open_edit, edit, &self->edits, item) {
        if (edit->tag == bsk_tag(ctx)) return edit;
    }
    return NULL;
}

static bsk_err on_receipt(bsk_ctx *ctx, follower *self, const bsk_receipt *receipt) {
    open_edit *edit = edit_in_hand(ctx, self);
    if (!edit) return BSK_OK;
    edit->has_receipt = true;
    edit->receipt = *receipt;
    answer_if_shown(ctx, self, edit);
    return BSK_OK;
}

static bsk_err on_error(bsk_ctx *ctx, follower *self, const bsk_error *error) {
    open_edit *edit = edit_in_hand(ctx, self);
    if (edit) {
        bsk_refuse(ctx, edit->caller, bsk_fail(error->code, "%s", error->text));
        end_edit(self, edit);
    } else if (bsk_tag(ctx) == FOLLOWING) {
        self->asking = false;
        lose_host(self, error->code, error->text);
    }
    return BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, follower *self, const bsk_stopping *stopping) {
    (void)stopping;
    bsk_proxy_set_error(self->proxy, BSK_ECLOSED, "the proxy has ended", true);
    BSK_FOR_EACH (open_edit, edit, &self->edits, item) {
        bsk_refuse(ctx, edit->caller, bsk_fail(BSK_EUNKNOWN, "the proxy closed during the edit"));
        end_edit(self, edit);
    }
    return BSK_OK;
}

static bsk_err on_started(bsk_ctx *ctx, follower *self, const bsk_started *started) {
    (void)started;
    ask(ctx, self);
    return bsk_every(ctx, tick_ms(self), BSK_MSG(bsk_none, &(bsk_none){0}), NULL);
}

BSK_ACTOR(bsk_space_follower, follower, (bsk_started, on_started), (bsk_none, on_tick),
          (bsk_entity_state, on_state), (bsk_history, on_history),
          (bsk_proxy_edit_request, on_edit_request), (bsk_receipt, on_receipt),
          (bsk_error, on_error), (bsk_stopping, on_stopping));

bsk_err bsk_follower_spawn(bsk_proxy *proxy) {
    return bsk_spawn_service(proxy->rt, BSK_STATE(bsk_space_follower, &(follower){.proxy = proxy}),
                             BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE),
                             &proxy->follower);
}
