#include "bus/client/handle.h"

#include "actor/internal.h"
#include "bus/client/loop.h"
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

bsk_err bsk_handle_new(bsk_bus *bus, const char *address, bool consumes, const bsk_handle_ops *ops,
                       size_t size, bsk_handle_core **out) {
    *out = NULL;
    bsk_parsed_address parsed = {0};
    bsk_err err = ops->fill_open ? bsk_address_parse(bsk_text(address), consumes, &parsed) : BSK_OK;
    if (!err) err = bsk_check_not_inherited(bus->rt);
    if (err) return err;
    bsk_handle_core *core = bsk_zalloc(bsk_allocator_of(bus->rt), size);
    if (!core) return bsk_no_memory();
    *core = (bsk_handle_core){.ops = ops,
                              .refs = 1,
                              .rt = bus->rt,
                              .mem = bsk_allocator_of(bus->rt),
                              .bus = *bus,
                              .kind = parsed.kind,
                              .max_payload = bus->max_payload,
                              .obstacle.text = "the bus has not answered",
                              .fd = -1};
    core->lock = &core->own_lock;
    bsk_cond_lock_init(core->lock);
    core->lock->awaits_links = !bus->local;
    core->lock->awaits_round_trips = !consumes;
    core->abandoned = !bsk_closing_ref(bus->closing);
    bsk_put(core->address, bsk_text(address));
    *out = core;
    return BSK_OK;
}

void bsk_handle_unref(bsk_handle_core *core) {
    if (!bsk_refs_drop(&core->refs)) return;
    core->ops->destroy(core);
    bsk_closing_unref(core->bus.closing);
    bsk_free(core->mem, core);
}

bsk_err bsk_handle_gave_up(const bsk_handle_core *core, bsk_err code, const char *what) {
    if (core->refusal.code)
        return bsk_fail(core->refusal.code, "%s: %s", core->address, core->refusal.text);
    if (core->connected) return bsk_fail(code, "%s: %s", core->address, what);
    return bsk_fail(code, "%s: %s (%s)", core->address, what, core->obstacle.text);
}

bsk_err bsk_handle_await_open(bsk_handle_core *core, int64_t timeout_ms) {
    bsk_wait wait = {.rt = core->rt, .timeout_ms = timeout_ms};
    bsk_handle_lock(core);
    while (!core->was_connected && bsk_handle_wait(core, &wait)) continue;
    bsk_err err =
        core->was_connected ? BSK_OK : bsk_handle_gave_up(core, BSK_ETIMEOUT, "not opened in time");
    bsk_handle_unlock(core);
    return err;
}

/* An open that waited gives a refusal with the bus's own code. */
static bsk_err await_first_answer(bsk_handle_core *core, int64_t timeout_ms) {
    bsk_err err = bsk_handle_await_open(core, timeout_ms);
    bsk_handle_lock(core);
    if (err && err == core->refusal.code) err = core->obstacle.code;
    bsk_handle_unlock(core);
    return err;
}

bsk_err bsk_handle_start(bsk_handle_core *core, int64_t timeout_ms) {
    bsk_err err = bsk_may_block(timeout_ms);
    if (!err) err = bsk_client_session_spawn(core);
    if (!err && timeout_ms > 0) err = await_first_answer(core, timeout_ms);
    if (err) bsk_handle_close(core);
    return err;
}

void bsk_handle_fault(bsk_handle_core *core) {
    core->faulty = true;
    if (core->wakeup) bsk_actor_event_signal(core->rt, core->wakeup);
}

bool bsk_handle_send(bsk_handle_core *core, bsk_msg mail) {
    if (!bsk_handle_can_send(core)) return false;
    if (bsk_cond_send(core->lock, core->rt, core->session_actor, core->channel, mail))
        bsk_handle_fault(core);
    return !core->faulty;
}

void bsk_handle_log_losses(bsk_handle_core *core) {
    bsk_saved_detail earlier = bsk_save_detail();
    if (core->loss_unlogged && core->ops->unread_losses(core)) {
        bsk_cond_hand_over(core->lock); /* the logger may block */
        bsk_log(core->rt, BSK_LOG_WARNING, "%s: %s", core->address, bsk_detail());
    }
    core->loss_unlogged = false;
    bsk_restore_detail(&earlier);
}

void bsk_handle_finish(bsk_handle_core *core) {
    bsk_close_mail close_mail = BUSKER__V1__CLOSE__INIT;
    if (core->ops->fill_close) core->ops->fill_close(core, &close_mail);
    if (!core->abandoned) bsk_handle_log_losses(core);
    if (core->channel.node) bsk_handle_send(core, BSK_MSG(bsk_close_mail, &close_mail));
    core->closed = true;
    core->connected = false;
    bsk_cond_wake(core->lock); /* a flush of the bus may be waiting for it */
    bsk_stop(core->rt, core->session_actor);
    bsk_closing_unlist(core->bus.closing, &core->listed);
    if (core->lingering) bsk_closing_end(core->bus.closing);
}

static void close_now(bsk_handle_core *core) {
    bsk_handle_lock(core);
    if (core->fd >= 0) close(core->fd);
    core->fd = -1;
    core->owner_wakeup = NULL;
    if (core->loop_entry) bsk_loop_unwatch(core);
    core->lingering =
        !core->abandoned && core->wakeup && core->ops->must_linger && core->ops->must_linger(core);
    if (core->lingering) {
        bsk_closing_begin(core->bus.closing);
        bsk_actor_event_signal(core->rt, core->wakeup);
    } else {
        bsk_handle_finish(core);
    }
    bsk_handle_unlock(core);
    bsk_handle_unref(core);
}

void bsk_handle_close(bsk_handle_core *core) {
    if (bsk_is_inherited(core->rt)) return;
    /* Only the attached actor, which is the caller, changes `owner_wakeup`, so no lock is
     * needed. */
    if (!bsk_attachment_end(core->owner_wakeup)) close_now(core);
}

void bsk_handle_signal(bsk_handle_core *core) {
    if (core->loop_entry) bsk_loop_update(core);
    bool any = core->ops->has_events(core);
    if (any && core->owner_wakeup && !bsk_actor_event_is_queued(core->owner_wakeup))
        bsk_actor_event_signal(core->rt, core->owner_wakeup);
    if (core->fd < 0 || any == core->signalled) return;
    core->signalled = any;
    if (any) eventfd_write(core->fd, 1);
    else eventfd_read(core->fd, &(eventfd_t){0});
}

bsk_err bsk_handle_fd(bsk_handle_core *core, int *out) {
    *out = -1;
    if (bsk_is_inherited(core->rt)) return bsk_check_not_inherited(core->rt);
    bsk_handle_lock(core);
    if (core->fd < 0) core->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    core->heard = true;
    *out = core->fd;
    bsk_err err = core->fd < 0 ? bsk_system_failure("cannot make a descriptor", errno) : BSK_OK;
    bsk_handle_unlock(core);
    return err;
}

/* Events go from the core straight to the actor's handler, not through its mailbox. So none is ever
 * queued for a closed handle, and a message that the actor has not seen does not count as taken. */
static bsk_err dispatch_events(bsk_ctx *ctx, bsk_actor_event *wakeup) {
    bsk_handle_core *core = bsk_attached_handle(wakeup);
    bsk_refs_take(&core->refs); /* a handler may close it */
    bsk_err err = BSK_OK;
    bool any = true;
    for (uint32_t count = 0; any && !err && bsk_attachment_may_dispatch(ctx, wakeup, count);
         count++)
        err = core->ops->dispatch_event(core, ctx, &any);
    bsk_handle_lock(core);
    bsk_actor_event_reset(wakeup);
    bsk_handle_unlock(core);
    bsk_handle_unref(core);
    return err;
}

static void on_detach(bsk_ctx *ctx, bsk_actor_event *wakeup) {
    (void)ctx;
    close_now(bsk_attached_handle(wakeup));
}

bsk_err bsk_handle_attach(bsk_handle_core *core, bsk_ctx *ctx) {
    static const bsk_actor_event_kind owner_wakeup_kind = {.disarm = on_detach,
                                                           .arrive = dispatch_events};
    bsk_err err = bsk_need_actor(ctx, "attaching");
    if (err) return err;
    if (ctx->rt != core->rt || core->owner_wakeup)
        return bsk_fail(BSK_EINVAL,
                        "the handle is attached already, or belongs to another runtime");
    bsk_actor_event *wakeup;
    bsk_msg nothing = {BSK_TYPE(bsk_none), NULL};
    err = bsk_attachment_new(ctx, &owner_wakeup_kind, core, nothing, &wakeup);
    if (err) return err;
    bsk_handle_lock(core);
    if (core->loop_entry) bsk_loop_unwatch(core);
    core->owner_wakeup = wakeup;
    core->heard = true;
    core->ignores_losses = !bsk_has_handler(ctx, core->ops->loss_type);
    core->reads_losses = !core->ignores_losses;
    bsk_handle_unlock(core);
    return BSK_OK;
}
