/* A program's handle on a shared proxy: its status, its news and its edits. */
#include "space/proxy.h"

#include "base/options.h"
#include "space/snapshot.h"
#include <busker/ask.h>
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

BSK_MESSAGE(bsk_proxy_news);

/* These five need the lock. */

static void signal_change(bsk_proxy *proxy) {
    if (proxy->fd >= 0 && !proxy->has_event) eventfd_write(proxy->fd, 1);
    proxy->has_event = true;
    if (proxy->owner_wakeup) bsk_actor_event_signal(proxy->shared->rt, proxy->owner_wakeup);
}

static bool take_event(bsk_proxy *proxy) {
    bool any = proxy->has_event;
    if (any && proxy->fd >= 0) eventfd_read(proxy->fd, &(eventfd_t){0});
    proxy->has_event = false;
    return any;
}

bsk_err bsk_proxy_status_locked(const bsk_proxy *handle) {
    const bsk_error *status = &handle->status;
    if (!status->code) return BSK_OK;
    return bsk_fail(status->code, "%s: %s", handle->shared->space, status->text);
}

static void set_status(bsk_proxy *proxy, bsk_err code, const char *why) {
    proxy->status.code = code;
    bsk_copy_line(proxy->status.text, sizeof proxy->status.text, bsk_text(why));
}

static bsk_err await_first(bsk_proxy *proxy, int64_t timeout_ms) {
    bsk_shared_proxy *shared = proxy->shared;
    bsk_wait wait = {.rt = shared->rt, .timeout_ms = timeout_ms};
    while (!proxy->was_read && !shared->ended && !bsk_proxy_error_lasts(proxy->status.code) &&
           bsk_cond_wait(&shared->lock, &wait))
        continue;
    return proxy->was_read ? BSK_OK : bsk_proxy_status_locked(proxy);
}

void bsk_proxy_publish(bsk_shared_proxy *shared, const bsk_snapshot *snapshot, uint64_t admitted) {
    bsk_cond_acquire(&shared->lock);
    const bsk_snapshot *old = shared->snapshot;
    bool changed = snapshot->version != old->version || snapshot->time_ns != old->time_ns;
    BSK_FOR_EACH (bsk_proxy, each, &shared->handles, item) {
        if (each->number > admitted) break;
        if (changed || each->status.code) signal_change(each);
        each->status.code = BSK_OK;
        each->was_read = true;
    }
    shared->snapshot = snapshot;
    shared->erased = shared->ended = false;
    bsk_cond_wake_and_release(&shared->lock);
    bsk_snapshot_unref(old);
}

void bsk_proxy_set_error(bsk_shared_proxy *shared, bsk_err code, const char *why, bool final) {
    bool erased = code == BSK_ENOTFOUND;
    bsk_cond_acquire(&shared->lock);
    BSK_FOR_EACH (bsk_proxy, each, &shared->handles, item) {
        if (each->status.code == BSK_ENOTFOUND && !final) continue;
        /* One cause of being cut off in place of another is no news. */
        if (!each->status.code || final || erased) signal_change(each);
        set_status(each, code, why);
    }
    const bsk_snapshot *forgotten = erased ? shared->snapshot : NULL;
    if (erased) shared->snapshot = &bsk_empty_snapshot;
    shared->erased |= erased;
    shared->ended = final;
    bsk_cond_wake_and_release(&shared->lock);
    bsk_snapshot_unref(forgotten);
}

void bsk_proxy_note_silence(bsk_shared_proxy *shared, int64_t silent_ms) {
    bsk_cond_acquire(&shared->lock);
    BSK_FOR_EACH (bsk_proxy, each, &shared->handles, item) {
        if (each->status.code || silent_ms < each->silence_ms) continue;
        signal_change(each);
        set_status(each, BSK_EUNREACHABLE, "its host does not answer");
    }
    bsk_cond_wake_and_release(&shared->lock);
}

bsk_err bsk_proxy_open(bsk_spaces *spaces, const char *space, const bsk_proxy_options *options,
                       int64_t timeout_ms, bsk_proxy **out) {
    *out = NULL;
    bsk_proxy_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err && (given.silence_ms < 0 || given.silence_ms > INT32_MAX))
        err = bsk_fail(BSK_EINVAL, "silence_ms must be from 1 ms to 24 days");
    if (!err) err = bsk_may_call(spaces->rt, timeout_ms);
    if (err) return err;
    bsk_proxy *proxy = bsk_alloc(bsk_allocator_of(spaces->rt), sizeof *proxy);
    if (!proxy) return bsk_no_memory();
    err = bsk_proxy_join(spaces, space, BSK_OR(given.silence_ms, BSK_DEFAULT_SILENCE_MS), proxy);
    if (err) {
        bsk_free(bsk_allocator_of(spaces->rt), proxy);
        return err;
    }
    bsk_cond_acquire(&proxy->shared->lock);
    if (timeout_ms > 0) err = await_first(proxy, timeout_ms);
    bsk_cond_release(&proxy->shared->lock);
    if (err) bsk_proxy_close(proxy);
    else *out = proxy;
    return err;
}

static void close_now(bsk_proxy *proxy) {
    const bsk_allocator *mem = bsk_allocator_of(proxy->shared->rt);
    bsk_proxy_leave(proxy);
    if (proxy->fd >= 0) close(proxy->fd);
    bsk_free(mem, proxy);
}

void bsk_proxy_close(bsk_proxy *proxy) {
    if (!proxy || bsk_is_inherited(proxy->shared->rt)) return;
    /* Only the owner, which is calling, changes the wake-up. */
    if (!bsk_attachment_end(proxy->owner_wakeup)) close_now(proxy);
}

const bsk_snapshot *bsk_proxy_snapshot(bsk_proxy *proxy) {
    bsk_cond_acquire(&proxy->shared->lock);
    const bsk_snapshot *snapshot = bsk_snapshot_ref(proxy->shared->snapshot);
    bsk_cond_release(&proxy->shared->lock);
    return snapshot;
}

bsk_err bsk_proxy_status(bsk_proxy *proxy) {
    bsk_err err = bsk_check_not_inherited(proxy->shared->rt);
    if (err) return err;
    bsk_cond_acquire(&proxy->shared->lock);
    err = bsk_proxy_status_locked(proxy);
    bsk_cond_release(&proxy->shared->lock);
    return err;
}

bsk_err bsk_proxy_wait(bsk_proxy *proxy, int64_t timeout_ms) {
    bsk_err err = bsk_may_call(proxy->shared->rt, timeout_ms);
    if (err) return err;
    bsk_wait wait = {.rt = proxy->shared->rt, .timeout_ms = timeout_ms};
    bsk_cond_acquire(&proxy->shared->lock);
    while (!proxy->has_event && !proxy->shared->ended && bsk_cond_wait(&proxy->shared->lock, &wait))
        continue;
    if (!take_event(proxy))
        err = proxy->shared->ended ? bsk_proxy_status_locked(proxy)
                                   : bsk_fail(BSK_ETIMEOUT, "%s: no news", proxy->shared->space);
    bsk_cond_release(&proxy->shared->lock);
    return err;
}

bsk_err bsk_proxy_fd(bsk_proxy *proxy, int *out) {
    *out = -1;
    if (bsk_is_inherited(proxy->shared->rt)) return bsk_check_not_inherited(proxy->shared->rt);
    bsk_cond_acquire(&proxy->shared->lock);
    if (proxy->fd < 0) proxy->fd = eventfd(proxy->has_event, EFD_CLOEXEC | EFD_NONBLOCK);
    *out = proxy->fd;
    bsk_err err = proxy->fd < 0 ? bsk_system_failure("cannot make a descriptor", errno) : BSK_OK;
    bsk_cond_release(&proxy->shared->lock);
    return err;
}

static bsk_err on_wakeup(bsk_ctx *ctx, bsk_actor_event *wakeup) {
    bsk_proxy *proxy = bsk_attached_handle(wakeup);
    bsk_cond_acquire(&proxy->shared->lock);
    bsk_actor_event_reset(wakeup);
    bool any = take_event(proxy);
    bsk_cond_release(&proxy->shared->lock);
    return any ? bsk_actor_event_handle(ctx, wakeup) : BSK_OK;
}

static void on_detach(bsk_ctx *ctx, bsk_actor_event *wakeup) {
    (void)ctx;
    close_now(bsk_attached_handle(wakeup));
}

bsk_err bsk_proxy_attach(bsk_proxy *proxy, bsk_ctx *ctx) {
    static const bsk_actor_event_kind wakeup_kind = {.disarm = on_detach, .arrive = on_wakeup};
    bsk_err err = bsk_need_actor(ctx, "attaching");
    if (err) return err;
    if (ctx->rt != proxy->shared->rt || proxy->owner_wakeup)
        return bsk_fail(BSK_EINVAL, "the proxy is attached already, or belongs to another runtime");
    bsk_actor_event *wakeup;
    err = bsk_attachment_new(ctx, &wakeup_kind, proxy,
                             BSK_MSG(bsk_proxy_news, &(bsk_proxy_news){proxy}), &wakeup);
    if (err) return err;
    bsk_cond_acquire(&proxy->shared->lock);
    proxy->owner_wakeup = wakeup;
    if (proxy->has_event) signal_change(proxy);
    bsk_cond_release(&proxy->shared->lock);
    return BSK_OK;
}

static bsk_err share_request(void *copy) {
    bsk_buf_ref(((bsk_proxy_edit_request *)copy)->edit.changes);
    return BSK_OK;
}

static void drop_request(void *request) {
    bsk_buf_unref(((bsk_proxy_edit_request *)request)->edit.changes);
}
BSK_MESSAGE(bsk_proxy_edit_request, .clone = share_request, .drop = drop_request);

/* Fills in all but the timeout of a zeroed request. */
static bsk_err fill_request(bsk_proxy *proxy, const bsk_space_change *changes, size_t count,
                            const bsk_command_options *options, bsk_proxy_edit_request *request) {
    bsk_err err = BSK_READ_OPTIONS(&request->options, options);
    if (err) return err;
    request->options.size = sizeof request->options;
    bsk_bytes id = bsk_text(request->options.id);
    if (id.size > BSK_NAME_MAX)
        return bsk_fail(BSK_EINVAL, "the command's id has more than %d bytes", BSK_NAME_MAX);
    bsk_put(request->id, id);
    return bsk_changes_encode(bsk_allocator_of(proxy->shared->rt), changes, count,
                              &request->edit.changes);
}

bsk_err bsk_proxy_edit(bsk_proxy *proxy, const bsk_space_change *changes, size_t count,
                       const bsk_command_options *options, int64_t timeout_ms, bsk_receipt *out) {
    bsk_proxy_edit_request request = {.timeout_ms = timeout_ms};
    bsk_receipt receipt = {0};
    bsk_err err = fill_request(proxy, changes, count, options, &request);
    if (!err)
        err = bsk_ask(proxy->shared->rt, proxy->shared->follower,
                      BSK_MSG(bsk_proxy_edit_request, &request), timeout_ms,
                      BSK_OUT(bsk_receipt, &receipt));
    drop_request(&request);
    if (err == BSK_ETIMEOUT)
        bsk_fail(err, "%s: the edit was not seen in time", proxy->shared->space);
    if (err) receipt.refusal = err;
    else if (receipt.refusal) bsk_fail(receipt.refusal, "%s", receipt.text);
    if (out) *out = receipt;
    return receipt.refusal;
}

bsk_err bsk_request_proxy_edit(bsk_ctx *ctx, bsk_proxy *proxy, const bsk_space_change *changes,
                               size_t count, const bsk_command_options *options, int64_t timeout_ms,
                               uint64_t tag) {
    bsk_proxy_edit_request request = {.timeout_ms = timeout_ms};
    bsk_err err = fill_request(proxy, changes, count, options, &request);
    if (!err)
        err = bsk_request(ctx, proxy->shared->follower, BSK_MSG(bsk_proxy_edit_request, &request),
                          timeout_ms, tag);
    drop_request(&request);
    return err;
}
