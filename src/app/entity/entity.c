#include "app/entity/entity.h"

#include "actor/internal.h"
#include "app/entity/proposal.h"
#include "cluster/cluster.h"

enum { LOAD_TAG = 1 };

typedef struct {
    const bsk_hosted_app *host;
    uint32_t partition;
    bsk_pid batcher;
    bsk_buf *name; /* from its first request */
    bsk_loaded_state loaded;
    bsk_waiting_requests waiting;
    bsk_proposal *proposal;
    /* How many of the waiting requests the proposal answers: one command, or any number of reads.
     */
    size_t covered;
    int64_t used_ms;
    bsk_alarm alarm;
    bool loading, unwanted, draining;
} entity;

static void drop_entity(void *state) {
    entity *self = state;
    bsk_buf_unref(self->name);
    bsk_release(self->loaded.state);
    bsk_release(self->proposal);
}
static BSK_MESSAGE(entity, .drop = drop_entity);

static bsk_err propose(bsk_ctx *ctx, const entity *self, bsk_proposal *proposal) {
    return bsk_send_exempt(ctx, bsk_self(ctx), self->batcher,
                           BSK_MSG(bsk_proposal_mail, &(bsk_proposal_mail){proposal}));
}

/* A snapshot is only a short cut, so a failure to take one is no failure of the entity's. This uses
 * only the fields of `self` that never change. */
static void propose_snapshot(bsk_ctx *ctx, const entity *self, bsk_loaded_state *loaded,
                             bool latest) {
    bsk_proposal *snapshot;
    uint64_t previous_version = loaded->snapshot_version;
    bsk_err err = bsk_proposal_new(self->host->schema.mem, bsk_buf_bytes(self->name), loaded->head,
                                   &snapshot);
    if (!err) err = bsk_snapshot_take(loaded, self->host, &snapshot->data);
    if (!err) {
        snapshot->kind = BSK_PROPOSES_SNAPSHOT;
        snapshot->latest = latest;
        snapshot->historic = bsk_snapshot_is_historic(loaded, previous_version);
        err = propose(ctx, self, snapshot);
    }
    if (err)
        bsk_log(ctx, BSK_LOG_WARNING, "no snapshot of %.*s: %s",
                BSK_SHOW(bsk_buf_bytes(self->name)), bsk_detail());
    bsk_release(snapshot);
}

static void snapshot_if_due(bsk_ctx *ctx, entity *self) {
    if (bsk_snapshot_is_due(&self->loaded, self->host))
        propose_snapshot(ctx, self, &self->loaded, true);
}

typedef struct {
    const entity *self; /* which lasts until its blocking work has returned */
    uint64_t version;
    bsk_ctx *ctx;
} replay_args;
static BSK_MESSAGE(replay_args);

static void keep_past_state(void *user, bsk_loaded_state *passed) {
    const replay_args *replay = user;
    propose_snapshot(replay->ctx, replay->self, passed, false);
}

static bsk_err replay_for_snapshots(bsk_ctx *ctx, const void *args) {
    replay_args replay = *(const replay_args *)args;
    replay.ctx = ctx;
    bsk_loaded_state loaded;
    bsk_loaded_state_load(replay.self->host, bsk_buf_bytes(replay.self->name),
                          (bsk_load_limit){replay.version, INT64_MAX, keep_past_state, &replay},
                          &loaded);
    bsk_release(loaded.state);
    return BSK_OK;
}

/* Other requests wait meanwhile, so that no erasure can come between a state and its snapshot. */
static bsk_err begin_snapshots(bsk_ctx *ctx, entity *self, bsk_waiting_request *order) {
    replay_args args = {self, .version = order->request->version};
    bsk_request_end(ctx, order->caller, BSK_OK, NULL);
    bsk_waiting_requests_remove(ctx, &self->waiting, order);
    self->loading = true;
    return bsk_run_blocking(ctx, BSK_POOL_ENTITY_LOADS, replay_for_snapshots,
                            BSK_MSG(replay_args, &args), BSK_FOREVER, LOAD_TAG);
}

typedef struct {
    const bsk_hosted_app *host;
    bsk_bytes name; /* the entity's, which lasts until its blocking work has returned */
} load_args;
static BSK_MESSAGE(load_args);
static BSK_MESSAGE(bsk_loaded_state, BSK_HOLDS_SHARED_VALUE);

static bsk_err load(bsk_ctx *ctx, const void *args) {
    const load_args *wanted = args;
    bsk_loaded_state loaded;
    bsk_err err = bsk_loaded_state_load(wanted->host, wanted->name, BSK_LOAD_ALL, &loaded);
    if (!err) err = bsk_reply(ctx, BSK_MSG(bsk_loaded_state, &loaded));
    bsk_release(loaded.state);
    return err;
}

static bsk_err begin_loading(bsk_ctx *ctx, entity *self) {
    self->loading = true;
    load_args args = {self->host, bsk_buf_bytes(self->name)};
    return bsk_run_blocking(ctx, BSK_POOL_ENTITY_LOADS, load, BSK_MSG(load_args, &args),
                            BSK_FOREVER, LOAD_TAG);
}

static void unload(entity *self) {
    bsk_release(self->loaded.state);
    self->loaded = (bsk_loaded_state){0};
}

static bsk_err propose_first(bsk_ctx *ctx, entity *self) {
    bsk_request_mail *first = bsk_waiting_requests_first(&self->waiting)->request;
    bsk_err err = bsk_proposal_new(self->host->schema.mem, bsk_buf_bytes(self->name),
                                   self->loaded.head, &self->proposal);
    if (err) return err;
    bsk_proposal *proposal = self->proposal;
    proposal->entity_pid = bsk_self(ctx);
    self->covered = first->kind != BSK_REQUEST(READ);
    if (first->kind == BSK_REQUEST(ERASE)) {
        proposal->kind = BSK_PROPOSES_ERASURE;
        proposal->up_to = first->version;
        unload(self);
    } else if (first->kind == BSK_REQUEST(COMMAND)) {
        bsk_proposal_decide(proposal, self->host, &self->loaded, first);
    } else {
        BSK_FOR_EACH (bsk_waiting_request, each, &self->waiting.list, item) {
            if (each->request->kind != BSK_REQUEST(READ)) break;
            self->covered++;
        }
    }
    if (self->loaded.erased)
        bsk_proposal_refuse(proposal, bsk_was_erased(bsk_buf_bytes(self->name)));
    return propose(ctx, self, proposal);
}

/* An erasure needs no state, so that an entity that cannot be loaded can still be erased. */
static bsk_err advance(bsk_ctx *ctx, entity *self) {
    if (self->proposal || self->loading) return BSK_OK;
    int64_t now_ms = bsk_now_ms(ctx);
    BSK_FOR_EACH (bsk_waiting_request, each, &self->waiting.list, item) {
        self->used_ms = now_ms;
        if (self->draining) bsk_request_retry_later(ctx, each->caller, "its partition is moving");
        else if (each->deadline_ms < now_ms)
            bsk_request_retry_later(ctx, each->caller, "the entity is busy");
        else if (each->request->kind == BSK_REQUEST(SNAPSHOT))
            return begin_snapshots(ctx, self, each);
        else if (self->loaded.state || each->request->kind == BSK_REQUEST(ERASE))
            return propose_first(ctx, self);
        else return begin_loading(ctx, self);
        bsk_waiting_requests_remove(ctx, &self->waiting, each);
    }
    if (self->draining) return bsk_stop(ctx, bsk_self(ctx));
    int64_t unload_ms = bsk_later(self->used_ms, self->host->settings.idle_ms, 1);
    if (!self->loaded.state || self->unwanted || unload_ms <= now_ms) return bsk_retire(ctx);
    return bsk_alarm_set(ctx, &self->alarm, unload_ms);
}

/* Drops the state too, so that the next request loads it again. */
static void fail_all_waiting(bsk_ctx *ctx, entity *self, bsk_error error) {
    if (error.code != BSK_EUNREACHABLE) bsk_log(ctx, BSK_LOG_ERROR, "%s", error.text);
    unload(self);
    BSK_FOR_EACH (bsk_waiting_request, each, &self->waiting.list, item) {
        if (each->request->kind == BSK_REQUEST(ERASE)) continue;
        bsk_request_end(ctx, each->caller, bsk_fail(error.code, "%s", error.text), NULL);
        bsk_waiting_requests_remove(ctx, &self->waiting, each);
    }
}

static void end_command(bsk_ctx *ctx, const entity *self, bsk_caller caller,
                        const bsk_proposal *proposal) {
    const bsk_receipt *receipt = &proposal->receipt;
    bsk_reply_mail reply = BUSKER__V1__REPLY__INIT;
    reply.version = receipt->version;
    reply.partition = self->partition;
    reply.offset = receipt->position.offset;
    reply.duplicate = receipt->duplicate;
    reply.decided = proposal->decided;
    if (receipt->refusal) bsk_fail(receipt->refusal, "%s", receipt->text);
    bsk_request_end(ctx, caller, receipt->refusal, &reply);
}

static bsk_err on_proposal_result(bsk_ctx *ctx, entity *self, const bsk_proposal_mail *mail) {
    const bsk_proposal *proposal = mail->proposal;
    for (; self->covered > 0; self->covered--) {
        bsk_waiting_request *first = bsk_waiting_requests_first(&self->waiting);
        if (first->request->kind != BSK_REQUEST(READ) || proposal->receipt.refusal)
            end_command(ctx, self, first->caller, proposal);
        else bsk_loaded_state_answer(ctx, first->caller, &self->loaded);
        bsk_waiting_requests_remove(ctx, &self->waiting, first);
    }
    bsk_release(self->proposal);
    self->proposal = NULL;
    size_t count;
    const bsk_stored_event *events = bsk_proposal_events(proposal, &count);
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++)
        err =
            bsk_loaded_state_apply(&self->loaded, &self->host->schema, self->partition, &events[i]);
    if (err) fail_all_waiting(ctx, self, bsk_error_of(err));
    else if (self->loaded.state) snapshot_if_due(ctx, self);
    return advance(ctx, self);
}

static bsk_err on_loaded(bsk_ctx *ctx, entity *self, const bsk_loaded_state *loaded) {
    self->loading = false;
    self->loaded = *loaded;
    bsk_shared_ref(self->loaded.state);
    snapshot_if_due(ctx, self);
    return advance(ctx, self);
}

static bsk_err on_error(bsk_ctx *ctx, entity *self, const bsk_error *error) {
    if (bsk_tag(ctx) != LOAD_TAG) return BSK_OK;
    self->loading = false;
    bsk_error failure = *error;
    /* There was no memory to mail the state. No command has been tried, so callers may retry. */
    if (failure.code == BSK_EUNKNOWN) failure.code = BSK_EUNREACHABLE;
    fail_all_waiting(ctx, self, failure);
    return advance(ctx, self);
}

static bsk_err on_request(bsk_ctx *ctx, entity *self, const bsk_request_mail *request) {
    bsk_waiting_requests_add(ctx, &self->waiting, request, request->timeout_ms);
    bsk_bytes name = bsk_from_proto(request->subject);
    bsk_err err = self->name ? BSK_OK : bsk_buf_new(self->host->schema.mem, name, &self->name);
    return err ? err : advance(ctx, self);
}

static bsk_err on_event(bsk_ctx *ctx, entity *self, const bsk_any *event) {
    if (BSK_AS(bsk_alarm_rang, *event)) bsk_alarm_heard(&self->alarm);
    if (event->type == BSK_TYPE(bsk_work_done)) self->loading = false;
    self->unwanted |= event->type == BSK_TYPE(bsk_unwanted);
    return advance(ctx, self);
}

/* A node that has lost its lease may be hung on the store, so send the callers to the next owner
 * now. Only a command with no id goes on waiting for its write, since it cannot be sent again. */
static bsk_err on_drain(bsk_ctx *ctx, entity *self, const bsk_drain *drain) {
    (void)drain;
    self->draining = true;
    bsk_cluster *cluster = self->host->schema.bus.cluster;
    if (!cluster || bsk_cluster_in_touch(cluster)) return advance(ctx, self);
    bsk_waiting_request *first = bsk_waiting_requests_first(&self->waiting);
    if (!self->proposal || bsk_request_is_repeatable(first->request))
        return bsk_stop(ctx, bsk_self(ctx));
    BSK_FOR_EACH (bsk_waiting_request, each, &self->waiting.list, item) {
        if (each == first) continue;
        bsk_request_retry_later(ctx, each->caller, BSK_OUT_OF_TOUCH);
        bsk_waiting_requests_remove(ctx, &self->waiting, each);
    }
    return BSK_OK;
}

static void withdraw(bsk_ctx *ctx, entity *self) {
    bsk_waiting_request *first = bsk_waiting_requests_first(&self->waiting);
    bsk_proposal_stage stage = atomic_exchange(&self->proposal->stage, BSK_WITHDRAWN);
    if (first->request->kind != BSK_REQUEST(COMMAND)) return;
    if (stage == BSK_SETTLED) end_command(ctx, self, first->caller, self->proposal);
    else if (stage != BSK_TAKEN) return;
    else bsk_refuse(ctx, first->caller, bsk_fail(BSK_EUNKNOWN, "its partition had to reload"));
    bsk_waiting_requests_remove(ctx, &self->waiting, first);
}

static bsk_err on_stopping(bsk_ctx *ctx, entity *self, const bsk_stopping *stopping) {
    (void)stopping;
    if (self->proposal) withdraw(ctx, self);
    bsk_waiting_requests_retry_later(ctx, &self->waiting, "its partition is reloading or moving");
    return BSK_OK;
}

BSK_ACTOR(bsk_entity, entity, (bsk_request_mail, on_request),
          (bsk_proposal_mail, on_proposal_result), (bsk_loaded_state, on_loaded),
          (bsk_error, on_error), (bsk_any, on_event), (bsk_unwanted, NULL), (bsk_work_done, NULL),
          (bsk_drain, on_drain), (bsk_stopping, on_stopping));

static bsk_err entity_key(bsk_ctx *ctx, void *user, bsk_msg msg, bsk_bytes *key) {
    (void)ctx, (void)user;
    const bsk_request_mail *request = BSK_AS(bsk_request_mail, msg);
    if (!request) return bsk_fail(BSK_EBADMSG, "an entity takes only requests");
    *key = bsk_from_proto(request->subject);
    return BSK_OK;
}

bsk_err bsk_entities_spawn(bsk_ctx *ctx, const bsk_hosted_app *host, uint32_t partition,
                           bsk_pid batcher, bsk_pid *out) {
    entity first = {.host = host, .partition = partition, .batcher = batcher};
    /* A restarted entity could load before its last proposal is stored, so its failure restarts the
     * whole partition. */
    bsk_spawn_options each = *BSK_PRIVATE_ACTOR;
    each.supervision = BSK_OPTIONS(bsk_supervision, .directive = BSK_ESCALATE);
    uint32_t share = BSK_MAX(host->settings.max_loaded / host->schema.partitions, 1);
    bsk_router_options routing = {sizeof routing, entity_key, .child_options = &each,
                                  .max_children = share, .keep_children = share - share / 4};
    return bsk_spawn_router(ctx, BSK_STATE(bsk_entity, &first), &routing, BSK_PRIVATE_ACTOR, out);
}
