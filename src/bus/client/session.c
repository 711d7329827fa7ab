/* The actor that keeps a producer's or consumer's session open with its channel, and applies the
 * channel's mail to the handle. It watches the router before it asks to open, so that it gets Down
 * for any later end of the link, even if a new link has been made since. */
#include "actor/internal.h"
#include "bus/client/admin_request.h"
#include "bus/client/handle.h"
#include "rpc/request.h"

enum { LONG_FAILURE = 10 };  /* this many failures in a row give the longest pause */
enum { OPENING_MS = 60000 }; /* a bus that is out of memory cannot even send a refusal */

/* How long a closed producer goes on sending with no progress: with a broker, and with none while
 * the program waits for the close. The third is how often it checks whether the program waits. */
enum { LINGER_MS = 30000, LINGER_ALONE_MS = 5000, LINGER_LOOK_MS = 250 };

/* How long a loss may stay unread before it is logged, and the least time between two such lines.
 */
enum { UNREAD_MS = 1000, UNREAD_BY_READER_MS = 60000, LOG_EVERY_MS = 10000 };

typedef struct {
    bsk_handle_core *core;
    bsk_rpc open;  /* the request to open; its `owner` is the router until the session ends */
    bool checking; /* that request so far only asks for the stream's version */
    uint32_t denials;
    int64_t resume_ms; /* when to try to open again */
    struct {
        uint64_t progress; /* the core's */
        bool connected;
        int64_t ms;
    } last_seen;                     /* while it lingers */
    int64_t unanswered_ms, alone_ms; /* since the last progress: with a broker, and with none */
    int64_t quiet_until_ms;
    bsk_alarm alarm;
} session_actor;

static bsk_err share_core(void *copy) {
    bsk_refs_take(&((session_actor *)copy)->core->refs);
    return BSK_OK;
}

static void unshare_core(void *value) {
    bsk_handle_unref(((session_actor *)value)->core);
}
static BSK_MESSAGE(session_actor, .clone = share_core, .drop = unshare_core);

static void describe(bsk_error *out, bsk_err code, const char *text) {
    out->code = code;
    bsk_copy_line(out->text, sizeof out->text, bsk_text(text));
}

static void send_close(bsk_ctx *ctx, bsk_pid channel) {
    bsk_close_mail close = BUSKER__V1__CLOSE__INIT;
    close.taken = UINT64_MAX;
    bsk_send_exempt(ctx, bsk_self(ctx), channel, BSK_MSG(bsk_close_mail, &close));
}

static void disconnect(bsk_ctx *ctx, session_actor *self, bsk_err code, const char *reason) {
    bsk_handle_core *core = self->core;
    describe(&core->obstacle, code, reason);
    if (core->channel.node && code != BSK_EUNREACHABLE) send_close(ctx, core->channel);
    bsk_unwatch(ctx, self->open.owner);
    bsk_unwatch(ctx, core->channel);
    bool was_open = core->connected;
    core->connected = core->faulty = false;
    core->channel = BSK_NO_PID;
    self->resume_ms = bsk_now_ms(ctx) + bsk_rpc_end_try(&self->open, code);
    if (was_open && core->ops->disconnected) core->ops->disconnected(core, core->obstacle.text);
}

static void refuse(bsk_ctx *ctx, session_actor *self, bsk_err code, const char *reason) {
    bsk_handle_core *core = self->core;
    if (core->refusal.code || core->closed) return;
    disconnect(ctx, self, code, reason);
    self->resume_ms = BSK_NEVER;
    core->refusal = core->obstacle;
    if (code == BSK_EFULL) core->refusal.code = BSK_ECLOSED; /* or callers would wait for room */
    if (core->ops->refused) core->ops->refused(core);
}

static void retry_if(bsk_ctx *ctx, session_actor *self, bsk_err err) {
    if (err) disconnect(ctx, self, err, bsk_detail_of(err));
}

static bsk_err watch_router(bsk_ctx *ctx, bsk_rpc *rpc) {
    bsk_handle_core *core = BSK_CONTAINER(rpc, session_actor, open)->core;
    bsk_err err = bsk_watch(ctx, rpc->owner);
    if (err) return err;
    core->connected = core->was_connected = true;
    rpc->failures = 0;
    return BSK_OK;
}

static bsk_err send_open(bsk_ctx *ctx, session_actor *self) {
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.address = bsk_to_proto(bsk_text(self->core->address));
    open.uses_reserve = self->core->bus.uses_reserve;
    open.inspect = self->checking;
    bsk_err err = self->checking ? BSK_OK : self->core->ops->fill_open(self->core, &open);
    if (err) return err;
    return bsk_request(ctx, self->open.owner, BSK_MSG(bsk_open_mail, &open), OPENING_MS,
                       self->open.tag);
}

static bsk_err begin_open(bsk_ctx *ctx, bsk_rpc *rpc) {
    session_actor *self = BSK_CONTAINER(rpc, session_actor, open);
    self->checking = self->core->needs && !self->core->bus.local;
    bsk_err err = bsk_watch(ctx, rpc->owner);
    return err ? err : send_open(ctx, self);
}

static void on_checked(bsk_ctx *ctx, session_actor *self, const bsk_opened_mail *stream) {
    self->checking = false;
    if (stream->stream_version >= BSK_STREAM_VERSION) retry_if(ctx, self, send_open(ctx, self));
    else refuse(ctx, self, BSK_EPROTOCOL, bsk_detail_of(bsk_broker_too_old(self->core->needs)));
}

static void on_opened(bsk_ctx *ctx, session_actor *self, const bsk_opened_mail *opened) {
    bsk_handle_core *core = self->core;
    core->channel = bsk_sender(ctx);
    core->window = (size_t)BSK_MAX(BSK_MIN(opened->window_bytes, core->window), 1);
    core->max_payload = (size_t)BSK_MIN(opened->max_payload, core->bus.max_payload);
    core->connected = true;
    core->turned_away = false;
    self->open.failures = self->denials = 0;
    bsk_err err = bsk_watch(ctx, core->channel);
    if (!err) err = core->ops->opened(core, opened);
    core->was_connected |= !err;
    retry_if(ctx, self, err);
}

static bool is_transient(const session_actor *self, bsk_err code) {
    bool finding = self->open.step == BSK_RPC_FINDING;
    if (finding && code == BSK_ENOACTOR) return false; /* the bus has been closed */
    if (code == BSK_EDENIED && (finding || self->core->bus.awaits_rights)) return true;
    /* A handle that has worked before outlasts trouble in the store, and the loss of its right. */
    if (self->core->was_connected &&
        (code == BSK_EFULL || code == BSK_ESYSTEM || code == BSK_EUNKNOWN || code == BSK_EDENIED))
        return true;
    return bsk_rpc_may_retry(&self->open, code);
}

/* Only a missing right is logged and delayed here. For a refused key the resolver does both, once
 * for all handles. */
static void wait_out_denial(bsk_ctx *ctx, session_actor *self, const char *reason) {
    bsk_handle_core *core = self->core;
    bool lacks_right = self->open.step == BSK_RPC_ASKING, first = self->denials++ == 0;
    disconnect(ctx, self, BSK_EDENIED, reason);
    if (first && core->ops->denied) core->ops->denied(core);
    if (!lacks_right) return;
    self->resume_ms = bsk_now_ms(ctx) + bsk_refusal_pause_ms(ctx->rt, self->denials);
    if (first && !core->bus.hides_denials)
        bsk_log(ctx, BSK_LOG_ERROR, "%s: %s; trying again until it is allowed", core->address,
                reason);
}

static void on_answer(bsk_ctx *ctx, session_actor *self, bsk_msg answer) {
    const bsk_found *found = BSK_AS(bsk_found, answer);
    const bsk_opened_mail *opened = BSK_AS(bsk_opened_mail, answer);
    const bsk_error *error = BSK_AS(bsk_error, answer);
    bsk_pid router = self->open.owner;
    if (error && self->open.step == BSK_RPC_ASKING)
        self->core->turned_away = error->code == BSK_EDENIED || error->code == BSK_EFULL;
    if (found) retry_if(ctx, self, bsk_rpc_found(ctx, &self->open, found));
    else if (opened && router.node && self->checking) on_checked(ctx, self, opened);
    else if (opened && router.node && self->core->ops->fill_open) on_opened(ctx, self, opened);
    else if (!error) refuse(ctx, self, BSK_EPROTOCOL, "the bus gave a senseless answer");
    else if (!is_transient(self, error->code)) refuse(ctx, self, error->code, error->text);
    else if (error->code == BSK_EDENIED) wait_out_denial(ctx, self, error->text);
    else disconnect(ctx, self, error->code, error->text);
    /* The router itself refuses only while it drains, and then another broker should be tried. */
    if (error && error->code == BSK_ECLOSED && bsk_pid_equal(error->target, router))
        self->open.where.avoid = router.node;
}

static void on_down(bsk_ctx *ctx, session_actor *self, const bsk_down *down) {
    if (self->core->bus.local && bsk_pid_equal(down->pid, self->open.owner))
        refuse(ctx, self, BSK_ECLOSED, "the bus has been closed");
    else
        disconnect(ctx, self, BSK_EUNREACHABLE,
                   down->code ? down->text : "the bus or the channel has shut down");
}

static void on_close(bsk_ctx *ctx, session_actor *self, const bsk_close_mail *close) {
    char text[BSK_TEXT_MAX];
    bsk_copy_line(text, sizeof text, bsk_from_proto(close->text));
    bsk_err code = close->code ? bsk_err_from_wire(close->code) : BSK_EUNREACHABLE;
    /* Reopening will succeed but the error may recur, so pause for long to avoid a busy loop. */
    if (close->code) self->open.failures = LONG_FAILURE;
    (is_transient(self, code) ? disconnect : refuse)(ctx, self, code, text);
}

static void on_channel_mail(bsk_ctx *ctx, session_actor *self, bsk_msg mail) {
    bsk_handle_core *core = self->core;
    bool ours = core->connected && bsk_pid_equal(bsk_sender(ctx), core->channel);
    const bsk_close_mail *close = BSK_AS(bsk_close_mail, mail);
    bsk_expiring_mail space;
    if (ours && close) on_close(ctx, self, close);
    else if (ours)
        retry_if(ctx, self, core->ops->receive(core, bsk_on_own_clock(ctx, mail, &space)));
    else if (core->connected && !close) /* a session whose opening we gave up on */
        send_close(ctx, bsk_sender(ctx));
}

/* Finishes a closed handle once it has sent everything, or has waited too long. Returns when it
 * must next be called, as log_unread_losses does. */
static int64_t linger(session_actor *self, int64_t now_ms) {
    bsk_handle_core *core = self->core;
    if (!self->last_seen.ms || self->last_seen.progress != core->progress)
        self->unanswered_ms = self->alone_ms = 0;
    else if (self->last_seen.connected) self->unanswered_ms += now_ms - self->last_seen.ms;
    else self->alone_ms += now_ms - self->last_seen.ms;
    self->last_seen.progress = core->progress;
    self->last_seen.connected = core->connected;
    self->last_seen.ms = now_ms;
    bool gives_up = core->connected ? self->unanswered_ms >= LINGER_MS
                                    : self->alone_ms >= LINGER_ALONE_MS &&
                                          bsk_closing_is_awaited(core->bus.closing);
    if (core->ops->must_linger(core) && !gives_up) return now_ms + LINGER_LOOK_MS;
    bsk_handle_finish(core);
    return BSK_NEVER;
}

static int64_t log_unread_losses(session_actor *self, int64_t now_ms) {
    bsk_handle_core *core = self->core;
    if (!core->log_ms)
        core->log_ms = BSK_MAX(now_ms + (core->reads_losses ? UNREAD_BY_READER_MS : UNREAD_MS),
                               self->quiet_until_ms);
    if (now_ms < core->log_ms) return core->log_ms;
    bsk_handle_log_losses(core);
    core->log_ms = 0;
    self->quiet_until_ms = now_ms + LOG_EVERY_MS;
    return BSK_NEVER;
}

/* Does what is due, and sets the alarm for the rest. */
static bsk_err tick(bsk_ctx *ctx, session_actor *self) {
    bsk_handle_core *core = self->core;
    int64_t now_ms = bsk_now_ms(ctx);
    bool may_open = !core->stays_disconnected || core->lingering;
    if (may_open && self->open.step == BSK_RPC_IDLE && now_ms >= self->resume_ms)
        retry_if(ctx, self, bsk_rpc_start(ctx, &self->open));
    if (core->faulty) disconnect(ctx, self, BSK_ENOMEM, "out of memory");
    int64_t next_ms = core->ops->tick ? core->ops->tick(core, now_ms) : BSK_NEVER;
    if (core->halt.code) refuse(ctx, self, core->halt.code, core->halt.text);
    if (may_open && self->open.step == BSK_RPC_IDLE) next_ms = BSK_MIN(next_ms, self->resume_ms);
    int64_t own_ms = core->lingering       ? linger(self, now_ms)
                     : core->loss_unlogged ? log_unread_losses(self, now_ms)
                                           : BSK_NEVER;
    next_ms = BSK_MIN(next_ms, own_ms);
    return bsk_alarm_set(ctx, &self->alarm, next_ms);
}

static bsk_err on_mail(bsk_ctx *ctx, session_actor *self, const bsk_any *mail) {
    bsk_handle_core *core = self->core;
    bsk_err err = BSK_OK;
    if (BSK_AS(bsk_alarm_rang, *mail)) bsk_alarm_heard(&self->alarm);
    bsk_handle_lock(core);
    if (!core->closed) {
        if (BSK_AS(bsk_down, *mail)) on_down(ctx, self, mail->value);
        else if (bsk_tag(ctx) == self->open.tag) on_answer(ctx, self, *mail);
        else if (!bsk_tag(ctx) && !BSK_AS(bsk_error, *mail) && bsk_sender(ctx).node)
            on_channel_mail(ctx, self, *mail);
        err = tick(ctx, self);
    }
    bsk_handle_signal_if_heard(core);
    bsk_cond_wake_and_release(core->lock);
    return err;
}

/* Unless the handle was closed first, the runtime is ending or memory ran out. */
static bsk_err on_stopping(bsk_ctx *ctx, session_actor *self, const bsk_stopping *stopping) {
    bsk_handle_core *core = self->core;
    bsk_handle_lock(core);
    if (stopping->reason == BSK_END_FAILED) refuse(ctx, self, BSK_ENOMEM, "out of memory");
    else refuse(ctx, self, BSK_ECLOSED, "the runtime is shutting down");
    core->wakeup = NULL;
    if (core->lingering && !core->closed) bsk_handle_finish(core);
    bsk_cond_wake(core->lock);
    bsk_handle_unlock(core);
    return BSK_OK;
}

BSK_ACTOR(bsk_client_session, session_actor, (bsk_any, on_mail), (bsk_deliver_mail, NULL),
          (bsk_progress_mail, NULL), (bsk_outcome_mail, NULL), (bsk_settled_mail, NULL),
          (bsk_error_mail, NULL), (bsk_opened_mail, NULL), (bsk_close_mail, NULL),
          (bsk_recall_mail, NULL), (bsk_found, NULL), (bsk_stopping, on_stopping));

bsk_err bsk_client_session_spawn(bsk_handle_core *core) {
    bsk_reach reach = core->bus.local ? BSK_REACH_NONE : BSK_REACH_GUESTS;
    bsk_rpc open = {.to = core->bus.pid,
                    .resolves = !core->bus.local,
                    .deadline_ms = BSK_NEVER,
                    .ask = core->ops->fill_open ? begin_open : watch_router,
                    .tag = 1};
    bsk_spawn_args args = {
        .parent = bsk_system_actor(core->rt),
        .state = BSK_STATE(bsk_client_session, &(session_actor){.core = core, .open = open}),
        .options = BSK_OPTIONS(bsk_spawn_options, .reach = reach, .mailbox = BSK_UNBOUNDED)};
    bsk_actor *actor;
    bsk_err err = bsk_spawn_held(bsk_outside(core->rt), &args, &actor);
    if (err) return err;
    bsk_ctx ctx = bsk_ctx_of(actor);
    core->session_actor = ctx.self;
    bsk_allow_inline(&ctx);
    err = bsk_wakeup_new(&ctx, &core->wakeup);
    if (!err) bsk_actor_event_signal(core->rt, core->wakeup);
    bsk_start_held(actor);
    return err;
}
