#include "space/proxy.h"

#include "base/options.h"
#include "space/snapshot.h"
#include "space/spaces.h"
#include <busker/ask.h>
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { DEFAULT_SILENCE_MS = 3000 };

BSK_MESSAGE(bsk_proxy_news);

void bsk_proxy_unref(bsk_proxy *proxy) {
    if (!bsk_refs_drop(&proxy->refs)) return;
    bsk_snapshot_unref(proxy->snapshot);
    bsk_free(bsk_allocator_of(proxy->rt), proxy);
}

/* These five need the lock. */

static void signal_change(bsk_proxy *proxy) {
    if (proxy->fd >= 0 && !proxy->has_event) eventfd_write(proxy->fd, 1);
    proxy->has_event = true;
    if (proxy->owner_wakeup) bsk_actor_event_signal(proxy->rt, proxy->owner_wakeup);
    bsk_cond_wake(&proxy->lock);
}

static bool take_event(bsk_proxy *proxy) {
    bool any = proxy->has_event;
    if (any && proxy->fd >= 0) eventfd_read(proxy->fd, &(eventfd_t){0});
    proxy->has_event = false;
    return any;
}

static bsk_err status_of(const bsk_proxy *proxy) {
    const bsk_error *status = &proxy->status;
    return status->code ? bsk_fail(status->code, "%s: %s", proxy->space, status->text) : BSK_OK;
}

static bool may_recover(const bsk_proxy *proxy) {
    bsk_err code = proxy->status.code;
    return !proxy->ended && code != BSK_EDENIED && code != BSK_EDAMAGED && code != BSK_ETOOBIG;
}

static bsk_err await_first(bsk_proxy *proxy, int64_t timeout_ms) {
    bsk_wait wait = {.rt = proxy->rt, .timeout_ms = timeout_ms};
    while (!proxy->was_read && may_recover(proxy) && bsk_cond_wait(&proxy->lock, &wait)) continue;
    return proxy->was_read ? BSK_OK : status_of(proxy);
}

void bsk_proxy_publish(bsk_proxy *proxy, const bsk_snapshot *snapshot) {
    bsk_cond_acquire(&proxy->lock);
    const bsk_snapshot *old = proxy->snapshot;
    if (proxy->status.code || snapshot->version != old->version) signal_change(proxy);
    proxy->snapshot = snapshot;
    proxy->status.code = BSK_OK;
    proxy->was_read = true;
    bsk_cond_release(&proxy->lock);
    bsk_snapshot_unref(old);
}

void bsk_proxy_set_error(bsk_proxy *proxy, bsk_err code, const char *why, bool final) {
    bsk_cond_acquire(&proxy->lock);
    if (!proxy->status.code || final) signal_change(proxy);
    else bsk_cond_wake(&proxy->lock); /* a different error is no event, but may end await_first */
    proxy->ended = final;
    proxy->status.code = code;
    bsk_copy_line(proxy->status.text, sizeof proxy->status.text, bsk_text(why));
    bsk_cond_release(&proxy->lock);
}

static bsk_err start(bsk_proxy *proxy, int64_t timeout_ms) {
    bsk_err err = bsk_follower_spawn(proxy);
    if (err || timeout_ms <= 0) return err;
    bsk_cond_acquire(&proxy->lock);
    err = await_first(proxy, timeout_ms);
    bsk_cond_release(&proxy->lock);
    return err;
}

bsk_err bsk_proxy_open(bsk_spaces *spaces, const char *space, const bsk_proxy_options *options,
                       int64_t timeout_ms, bsk_proxy **out) {
    *out = NULL;
    bsk_proxy_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err && (given.silence_ms < 0 || given.silence_ms > INT32_MAX))
        err = bsk_fail(BSK_EINVAL, "silence_ms must be from 1 ms to 24 days");
    if (!err) err = bsk_check_name("Space's name", bsk_text(space));
    if (!err) err = bsk_may_call(spaces->rt, timeout_ms);
    if (err) return err;
    bsk_proxy *proxy = bsk_alloc(bsk_allocator_of(spaces->rt), sizeof *proxy);
    if (!proxy) return bsk_no_memory();
    *proxy = (bsk_proxy){.refs = 1,
                         .rt = spaces->rt,
                         .silence_ms = BSK_OR(given.silence_ms, DEFAULT_SILENCE_MS),
                         .spaces = spaces,
                         .snapshot = &bsk_empty_snapshot,
                         .status = {.code = BSK_ETIMEOUT, .text = "it has not been read yet"},
                         .fd = -1};
    bsk_cond_lock_init(&proxy->lock);
    bsk_put(proxy->space, bsk_text(space));
    err = start(proxy, timeout_ms);
    if (err) bsk_proxy_close(proxy);
    else *out = proxy;
    return err;
}

static void close_now(bsk_proxy *proxy) {
    bsk_cond_acquire(&proxy->lock);
    if (proxy->fd >= 0) close(proxy->fd);
    proxy->fd = -1;
    proxy->owner_wakeup = NULL;
    proxy->spaces = NULL;
    bsk_cond_release(&proxy->lock);
    if (proxy->follower.node) bsk_stop(proxy->rt, proxy->follower);
    bsk_proxy_unref(proxy);
}

void bsk_proxy_close(bsk_proxy *proxy) {
    if (!proxy || bsk_is_inherited(proxy->rt)) return;
    /* Only the owner, which is calling, changes the wake-up. */
    if (!bsk_attachment_end(proxy->owner_wakeup)) close_now(proxy);
}

const bsk_snapshot *bsk_proxy_snapshot(bsk_proxy *proxy) {
    bsk_cond_acquire(&proxy->lock);
    const bsk_snapshot *snapshot = bsk_snapshot_ref(proxy->snapshot);
    bsk_cond_release(&proxy->lock);
    return snapshot;
}

bsk_err bsk_proxy_status(bsk_proxy *proxy) {
    if (bsk_is_inherited(proxy->rt)) return bsk_check_not_inherited(proxy->rt);
    bsk_cond_acquire(&proxy->lock);
    bsk_err err = status_of(proxy);
    bsk_cond_release(&proxy->lock);
    return err;
}

bsk_err bsk_proxy_wait(bsk_proxy *proxy, int64_t timeout_ms) {
    bsk_err err = bsk_may_call(proxy->rt, timeout_ms);
    if (err) return err;
    bsk_wait wait = {.rt = proxy->rt, .timeout_ms = timeout_ms};
    bsk_cond_acquire(&proxy->lock);
    while (!proxy->has_event && !proxy->ended && bsk_cond_wait(&proxy->lock, &wait)) continue;
    if (!take_event(proxy))
        err = proxy->ended ? status_of(proxy) : bsk_fail(BSK_ETIMEOUT, "%s: no news", proxy->space);
    bsk_cond_release(&proxy->lock);
    return err;
}

bsk_err bsk_proxy_fd(bsk_proxy *proxy, int *out) {
    *out = -1;
    if (bsk_is_inherited(proxy->rt)) return bsk_check_not_inherited(proxy->rt);
    bsk_cond_acquire(&proxy->lock);
    if (proxy->fd < 0) proxy->fd = eventfd(proxy->has_event, EFD_CLOEXEC | EFD_NONBLOCK);
    *out = proxy->fd;
    bsk_err err = proxy->fd < 0 ? bsk_system_failure("cannot make a descriptor", errno) : BSK_OK;
    bsk_cond_release(&proxy->lock);
    return err;
}

static bsk_err on_wakeup(bsk_ctx *ctx, bsk_actor_event *wakeup) {
    bsk_proxy *proxy = bsk_attached_handle(wakeup);
    bsk_cond_acquire(&proxy->lock);
    bsk_actor_event_reset(wakeup);
    bool any = take_event(proxy);
    bsk_cond_release(&proxy->lock);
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
    if (ctx->rt != proxy->rt || proxy->owner_wakeup)
        return bsk_fail(BSK_EINVAL, "the proxy is attached already, or belongs to another runtime");
    bsk_actor_event *wakeup;
    err = bsk_attachment_new(ctx, &wakeup_kind, proxy,
                             BSK_MSG(bsk_proxy_news, &(bsk_proxy_news){proxy}), &wakeup);
    if (err) return err;
    bsk_cond_acquire(&proxy->lock);
    proxy->owner_wakeup = wakeup;
    if (proxy->has_event) signal_change(proxy);
    bsk_cond_release(&proxy->lock);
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
    return bsk_changes_encode(bsk_allocator_of(proxy->rt), changes, count, &request->edit.changes);
}

bsk_err bsk_proxy_edit(bsk_proxy *proxy, const bsk_space_change *changes, size_t count,
                       const bsk_command_options *options, int64_t timeout_ms, bsk_receipt *out) {
    bsk_proxy_edit_request request = {.timeout_ms = timeout_ms};
    bsk_receipt receipt = {0};
    bsk_err err = fill_request(proxy, changes, count, options, &request);
    if (!err)
        err = bsk_ask(proxy->rt, proxy->follower, BSK_MSG(bsk_proxy_edit_request, &request),
                      timeout_ms, BSK_OUT(bsk_receipt, &receipt));
    drop_request(&request);
    if (err == BSK_ETIMEOUT) bsk_fail(err, "%s: the edit was not seen in time", proxy->space);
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
        err = bsk_request(ctx, proxy->follower, BSK_MSG(bsk_proxy_edit_request, &request),
                          timeout_ms, tag);
    drop_request(&request);
    return err;
}
