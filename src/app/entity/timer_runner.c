#include "app/entity/timer_runner.h"

#include "actor/internal.h"
#include "app/entity/proposal.h"
#include "app/projection/view.h"
#include "base/clock.h"
#include "base/options.h"

enum { BATCH = 256, BATCH_BYTES = 8 << 20, PATIENCE_MS = 30000 };

/* How often it looks at the wall clock, which may leap, and for commands whose WAKE was lost. */
enum { LOOK_MS = 5000 };

static const bsk_backoff after_trouble = {
    .attempts = BSK_UNBOUNDED, .first_ms = 10, .max_ms = 5000};

typedef struct {
    bsk_request_mail *command; /* shared */
    bool compensates;
} given_timer;

typedef struct {
    const bsk_hosted_app *host;
    uint32_t partition;
    bsk_pid entities, batcher;
    bsk_buffer given; /* the batch; a request's tag is its place, counted from 1 */
    size_t unanswered;
    bool troubled; /* something in the batch failed that may work a little later */
    uint32_t troubles;
    int64_t next_due_ns, paused_until_ms, look_ms;
    bsk_alarm alarm;
} timer_runner;

static void forget_batch(void *state) {
    timer_runner *self = state;
    const given_timer *given = (void *)self->given.data;
    for (size_t i = 0; i < self->given.size / sizeof *given; i++) bsk_release(given[i].command);
    bsk_buffer_free(&self->given, self->host->schema.mem);
}
static BSK_MESSAGE(timer_runner, .drop = forget_batch);

typedef struct {
    int64_t due_ns;
} timer_stored;
static BSK_MESSAGE(timer_stored);

static bool has_own_projector(const bsk_compiled_schema *schema) {
    for (size_t i = 0; i < schema->projector_count; i++)
        if (schema->projectors[i].projector.project != bsk_project_view) return true;
    return false;
}

static bsk_err give(bsk_ctx *ctx, timer_runner *self, bsk_timer_key key, bsk_bytes value,
                    const bsk_timer_row *timer) {
    const bsk_allocator *mem = self->host->schema.mem;
    bsk_request_mail command = BUSKER__V1__REQUEST__INIT;
    command.subject = bsk_to_proto(key.entity);
    command.timeout_ms = PATIENCE_MS;
    command.type = timer->type;
    command.payload = timer->payload;
    command.cause = timer->cause;
    command.timer = bsk_to_proto(key.name);
    command.timer_due_ns = key.due_ns;
    command.timer_sum = bsk_timer_sum(value);
    void *copy;
    if (!bsk_buffer_reserve(&self->given, mem, sizeof(given_timer))) return bsk_no_memory();
    bsk_err err = bsk_shared_new(mem, BSK_MSG(bsk_request_mail, &command), &copy);
    if (err) return err;
    given_timer given = {copy, timer->compensation_entity.len};
    bsk_buffer_append(&self->given, mem, BSK_KEY(given));
    err = bsk_request(ctx, self->entities, BSK_MSG(bsk_request_mail, &command), PATIENCE_MS,
                      self->given.size / sizeof given);
    self->unanswered += !err;
    return err;
}

typedef struct {
    bsk_ctx *ctx;
    timer_runner *self;
    int64_t now_ns;
    size_t bytes;
    bsk_err err;
} batch_scan;

/* A damaged row is passed over, so that it holds up no other. */
static bool give_if_due(void *user, const bsk_app_table_row *row) {
    batch_scan *pass = user;
    timer_runner *self = pass->self;
    if (row->time_ns > pass->now_ns || self->unanswered == BATCH || pass->bytes >= BATCH_BYTES) {
        self->next_due_ns = row->time_ns;
        return false;
    }
    pass->bytes += row->value.size;
    bsk_arena arena;
    bsk_arena_init(&arena, self->host->schema.mem);
    bsk_timer_key key;
    void *timer;
    bsk_err err =
        bsk_timer_key_of(row, &key)
            ? bsk_row_unpack(row->value, &busker__v1__timer_row__descriptor, &arena, &timer)
            : BSK_EDAMAGED;
    if (!err) err = give(pass->ctx, self, key, row->value, timer);
    bsk_arena_free(&arena);
    if (err) pass->err = err == BSK_EDAMAGED ? bsk_fail(err, "a TimerRow is damaged") : err;
    return !err || err == BSK_EDAMAGED;
}

static void give_batch(bsk_ctx *ctx, timer_runner *self) {
    const bsk_compiled_schema *schema = &self->host->schema;
    batch_scan pass = {.ctx = ctx, .self = self, .now_ns = bsk_wall_ns(ctx->rt)};
    self->next_due_ns = BSK_NEVER;
    self->look_ms = has_own_projector(schema) ? bsk_now_ms(ctx) + LOOK_MS : BSK_NEVER;
    bsk_err err =
        bsk_app_table_scan(schema, &schema->due, self->partition, bsk_text(""), give_if_due, &pass);
    err = BSK_OR(err, pass.err);
    self->troubled = err;
    if (err && err != BSK_EUNREACHABLE)
        bsk_log(ctx, BSK_LOG_WARNING, "the timers of partition %u of %s are held up: %s",
                self->partition, schema->name, bsk_detail_of(err));
}

static void end_batch(bsk_ctx *ctx, timer_runner *self) {
    forget_batch(self);
    self->troubles = self->troubled ? self->troubles + 1 : 0;
    if (!self->troubled) return;
    self->troubled = false;
    self->next_due_ns = 0;
    self->paused_until_ms = bsk_now_ms(ctx) + bsk_backoff_ms(&after_trouble, self->troubles);
}

static int64_t next_batch_ms(bsk_ctx *ctx, const timer_runner *self) {
    int64_t next_ms = self->look_ms;
    if (self->next_due_ns != BSK_NEVER) {
        int64_t left_ns = self->next_due_ns - bsk_wall_ns(ctx->rt);
        int64_t left_ms = left_ns > 0 ? (left_ns - 1) / BSK_MS_NS + 1 : 0;
        next_ms = BSK_MIN(next_ms, bsk_now_ms(ctx) + BSK_MIN(left_ms, LOOK_MS));
    }
    return BSK_MAX(next_ms, self->paused_until_ms);
}

static bsk_err advance(bsk_ctx *ctx, timer_runner *self) {
    if (self->unanswered) return BSK_OK;
    if (self->given.size) end_batch(ctx, self);
    if (next_batch_ms(ctx, self) <= bsk_now_ms(ctx)) {
        give_batch(ctx, self);
        if (self->unanswered) return BSK_OK;
        end_batch(ctx, self);
    }
    return bsk_alarm_set(ctx, &self->alarm, next_batch_ms(ctx, self));
}

/* So that a timer which cannot be given does not stay at the head, and hold up the others. */
static bsk_err propose_delay(bsk_ctx *ctx, timer_runner *self, bsk_request_mail *command) {
    bsk_proposal *proposal;
    bsk_err err = bsk_proposal_new(self->host->schema.mem, bsk_from_proto(command->subject),
                                   (bsk_place){0}, &proposal);
    if (err) return err;
    proposal->kind = BSK_PROPOSES_DELAY;
    proposal->entity_pid = bsk_self(ctx);
    bsk_shared_ref(proposal->timer = command);
    err = bsk_send_exempt(ctx, bsk_self(ctx), self->batcher,
                          BSK_MSG(bsk_proposal_mail, &(bsk_proposal_mail){proposal}));
    self->unanswered += !err;
    bsk_release(proposal);
    return err;
}

static void log_refusal(bsk_ctx *ctx, const bsk_request_mail *command,
                        const bsk_reply_mail *reply) {
    bool intended = bsk_timer_is_intended(bsk_from_proto(command->timer));
    bsk_log(ctx, BSK_LOG_WARNING, "%.*s %s a %.*s from %s%.*s: %.*s",
            BSK_SHOW(bsk_from_proto(command->subject)),
            reply->decided ? "refused" : "cannot yet take", BSK_SHOW(bsk_from_proto(command->type)),
            intended ? "a projector" : "its timer ", intended ? 0 : (int)command->timer.len,
            (const char *)command->timer.data, BSK_SHOW(bsk_from_proto(reply->text)));
}

static bsk_err on_reply(bsk_ctx *ctx, timer_runner *self, const bsk_reply_mail *reply) {
    const given_timer *given = (const given_timer *)(void *)self->given.data + bsk_tag(ctx) - 1;
    bool failed = reply->code && !reply->decided;
    bool is_passing = reply->code == BSK_ENOMEM || reply->code == BSK_EFULL;
    self->unanswered--;
    if (failed || (reply->code && !given->compensates)) log_refusal(ctx, given->command, reply);
    if (failed) self->troubled |= is_passing || propose_delay(ctx, self, given->command);
    return advance(ctx, self);
}

static bsk_err on_error(bsk_ctx *ctx, timer_runner *self, const bsk_error *error) {
    (void)error;
    self->unanswered -= bsk_tag(ctx) != 0;
    self->troubled = true;
    return advance(ctx, self);
}

static bsk_err on_delayed(bsk_ctx *ctx, timer_runner *self, const bsk_proposal_mail *mail) {
    self->unanswered--;
    self->troubled |= mail->proposal->receipt.refusal != BSK_OK;
    return advance(ctx, self);
}

static bsk_err on_timer_stored(bsk_ctx *ctx, timer_runner *self, const timer_stored *stored) {
    self->next_due_ns = BSK_MIN(self->next_due_ns, stored->due_ns);
    return advance(ctx, self);
}

static bsk_err on_alarm(bsk_ctx *ctx, timer_runner *self, const bsk_alarm_rang *rang) {
    (void)rang;
    bsk_alarm_heard(&self->alarm);
    return advance(ctx, self);
}

BSK_ACTOR(bsk_timer_runner, timer_runner, (bsk_reply_mail, on_reply), (bsk_error, on_error),
          (bsk_proposal_mail, on_delayed), (timer_stored, on_timer_stored),
          (bsk_alarm_rang, on_alarm));

bsk_err bsk_timer_runner_is_needed(const bsk_hosted_app *host, uint32_t partition, bool *out) {
    *out = has_own_projector(&host->schema);
    return *out ? BSK_OK
                : bsk_app_table_has_row(&host->schema, &host->schema.due, partition, bsk_text(""),
                                        out);
}

bsk_err bsk_timer_runner_spawn(bsk_ctx *ctx, const bsk_hosted_app *host, uint32_t partition,
                               bsk_pid entities, bsk_pid batcher, bsk_pid *out) {
    timer_runner state = {host, partition, entities, batcher, .look_ms = BSK_NEVER};
    bsk_spawn_options options = *BSK_PRIVATE_BLOCKING_ACTOR;
    options.supervision = BSK_OPTIONS(bsk_supervision, .directive = BSK_ESCALATE);
    bsk_spawn_args args = {ctx->actor, BSK_STATE(bsk_timer_runner, &state),
                           BSK_MSG(timer_stored, &(timer_stored){0}), &options,
                           .pool = BSK_POOL_STORE_READS};
    return bsk_spawn_with(ctx, &args, out);
}

bsk_err bsk_timer_runner_wake(bsk_ctx *ctx, bsk_pid runner, int64_t due_ns) {
    return bsk_send_exempt(ctx, bsk_self(ctx), runner,
                           BSK_MSG(timer_stored, &(timer_stored){due_ns}));
}
