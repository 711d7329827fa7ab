#include "app/supervisor.h"

#include "actor/internal.h"
#include "app/child.h"
#include "app/entity/processor.h"
#include "app/projection/actualizer.h"
#include "app/projection/dead_intents.h"
#include "app/reader.h"
#include "app/server.h"
#include "cluster/cluster.h"
#include <stdio.h>

/* How often to retry a spawn that found no memory. The timer repeats, since setting one then
 * would need memory too. */
enum { RESPAWN_MS = 5000 };

/* A processor or an actualizer, on whichever node it runs. */
typedef struct {
    const bsk_compiled_projector *projector; /* NULL for a processor */
    uint32_t partition;
    bsk_node owner;
    bsk_pid pid; /* while it runs on this node */
    bsk_pid
        server; /* while it is ready: the actualizer, or the router of the processor's entities */
    bool stopping;
    char failure[BSK_TEXT_MAX];
} child_slot;

typedef struct {
    bsk_hosted_app *host; /* shared */
    bsk_pid app_server;
    child_slot *slots; /* a row of partitions for the processors, then one for each projector */
    size_t slot_count;
    bool lacks_child; /* a slot of this node's is empty */
    bool draining;
} supervisor;

static void drop_supervisor(void *state) {
    supervisor *self = state;
    bsk_free(self->host->schema.mem, self->slots);
    bsk_release(self->host);
}
static BSK_MESSAGE(supervisor, .clone = bsk_share_first, .drop = drop_supervisor);

bsk_app_supervisor_name bsk_app_supervisor_name_of(const bsk_bus *bus, bsk_bytes app) {
    bsk_app_supervisor_name name;
    snprintf(name.text, sizeof name.text, "busker.app.%.*s%s%s",
             (int)BSK_MIN(app.size, BSK_PART_MAX + 1), app.size ? (const char *)app.data : "",
             bus && !bus->served ? "." : "",
             bus && !bus->served ? bsk_pid_print(bus->pid).text : "");
    return name;
}

static child_slot *slot_of(const supervisor *self, const bsk_compiled_projector *projector,
                           uint32_t partition) {
    const bsk_compiled_schema *schema = &self->host->schema;
    size_t row = projector ? (size_t)(projector - schema->projectors) + 1 : 0;
    return &self->slots[row * schema->partitions + partition];
}

static bool is_unused(const child_slot *slot) {
    return slot->projector &&
           (slot->projector->intake.sync || slot->partition >= slot->projector->partitions);
}

/* A partition's actualizers run on the node of its processor, since they hash the same key. */
static bsk_node owner_of(bsk_ctx *ctx, const bsk_compiled_schema *schema, const child_slot *slot) {
    if (!schema->bus.cluster) return bsk_this_node(ctx);
    bsk_bytes key = slot->projector ? bsk_schema_log(schema, slot->projector, slot->partition)
                                    : bsk_buf_bytes(schema->logs[slot->partition]);
    return bsk_app_owner(schema->bus.cluster, bsk_text(schema->name), key);
}

static void start_child(bsk_ctx *ctx, supervisor *self, child_slot *slot) {
    const bsk_hosted_app *host = self->host;
    bsk_pid pid;
    bsk_err err = slot->projector ? bsk_actualizer_spawn(ctx, &host->schema, slot->projector,
                                                         slot->partition, &pid)
                                  : bsk_processor_spawn(ctx, host, slot->partition, &pid);
    if (!err && (err = bsk_watch(ctx, pid))) bsk_stop(ctx, pid);
    self->lacks_child |= err != BSK_OK;
    if (err) bsk_copy_line(slot->failure, sizeof slot->failure, bsk_text(bsk_detail_of(err)));
    else slot->pid = pid;
    if (slot->projector) slot->server = slot->pid;
}

/* A processor that is ready first answers the commands that it has taken, and stops when its
 * entities have. Those are told directly, since the processor may be blocked in the store. */
static void stop_child(bsk_ctx *ctx, child_slot *slot) {
    bool drains = !slot->projector && slot->server.node;
    if (!drains || bsk_drain_router(ctx, slot->server)) bsk_stop(ctx, slot->pid);
    slot->stopping = true;
    slot->server = BSK_NO_PID;
}

/* Starts the children that this node owns, and stops the others. */
static bsk_err reconcile(bsk_ctx *ctx, supervisor *self) {
    bool any = self->lacks_child = false;
    for (child_slot *slot = self->slots; slot < self->slots + self->slot_count; slot++) {
        if (is_unused(slot)) continue;
        bool ours = !self->draining && slot->owner == bsk_this_node(ctx);
        if (!ours && slot->pid.node && !slot->stopping) stop_child(ctx, slot);
        if (ours && !slot->pid.node) start_child(ctx, self, slot);
        any |= slot->pid.node != 0;
    }
    return self->draining && !any ? bsk_stop(ctx, bsk_self(ctx)) : BSK_OK;
}

static bsk_err on_member_list(bsk_ctx *ctx, supervisor *self,
                              const bsk_member_list_changed *changed) {
    (void)changed;
    for (child_slot *slot = self->slots; slot < self->slots + self->slot_count; slot++)
        slot->owner = owner_of(ctx, &self->host->schema, slot);
    return reconcile(ctx, self);
}

/* A child ends with a failure only if there was no memory to restart it. */
static bsk_err on_down(bsk_ctx *ctx, supervisor *self, const bsk_down *down) {
    for (child_slot *slot = self->slots; slot < self->slots + self->slot_count; slot++)
        if (bsk_pid_equal(slot->pid, down->pid))
            *slot = (child_slot){slot->projector, slot->partition, .owner = slot->owner};
    self->lacks_child = true;
    return down->code && !self->draining ? BSK_OK : reconcile(ctx, self);
}

static bsk_err on_status(bsk_ctx *ctx, supervisor *self, const bsk_child_status *status) {
    child_slot *slot = slot_of(self, status->projector, status->partition);
    if (!bsk_pid_equal(slot->pid, bsk_sender(ctx))) return BSK_OK;
    if (slot->stopping) return bsk_stop(ctx, slot->pid); /* a restart has undone its drain */
    slot->server = status->server;
    memcpy(slot->failure, status->failure, sizeof slot->failure);
    return BSK_OK;
}

static bsk_err on_tick(bsk_ctx *ctx, supervisor *self, const bsk_alarm_rang *tick) {
    (void)tick;
    return self->lacks_child ? reconcile(ctx, self) : BSK_OK;
}

static bsk_err on_drain(bsk_ctx *ctx, supervisor *self, const bsk_drain *drain) {
    (void)drain;
    self->draining = true;
    return reconcile(ctx, self);
}

/* *out stays NULL if the store alone can answer. */
static bsk_err slot_for_entity(const supervisor *self, const bsk_request_mail *request,
                               child_slot **out) {
    bsk_bytes entity = bsk_from_proto(request->subject);
    bsk_err err = bsk_entity_type_of(self->host, entity, &(const bsk_entity_type *){NULL});
    if (!err && (request->timer.len || request->cause.len))
        err =
            bsk_fail(BSK_EPROTOCOL, "only its own partition can give an entity a timer's command");
    if (!err && request->command_id.len)
        err = bsk_check_name("command's id", bsk_from_proto(request->command_id));
    bool of_the_past =
        request->kind == BSK_REQUEST(HISTORY)
            ? request->wait_ms <= 0
            : request->kind == BSK_REQUEST(READ) && (request->has_version || request->time_ns);
    if (!err && !of_the_past) *out = slot_of(self, NULL, bsk_partition_of(self->host, entity));
    return err;
}

static bsk_err slot_for_projector(const supervisor *self, const bsk_request_mail *request,
                                  child_slot **out) {
    const bsk_compiled_schema *schema = &self->host->schema;
    bsk_bytes name = bsk_from_proto(request->subject);
    bool reads = request->kind == BSK_REQUEST(VIEW);
    const bsk_compiled_view *view = reads ? bsk_schema_view(schema, name) : NULL;
    const bsk_compiled_projector *projector = view    ? view->table.owner
                                              : reads ? NULL
                                                      : bsk_schema_projector(schema, name);
    if (!projector)
        return bsk_fail(BSK_ENOTFOUND, "%s has no %s '%.*s'", schema->name,
                        reads ? "view" : "projector", BSK_SHOW(name));
    if (projector->intake.sync && !reads)
        return bsk_fail(BSK_EINVAL, "projector %.*s is sync: it is never behind", BSK_SHOW(name));
    uint32_t highest = BSK_MAX(request->partition, request->has_only ? request->only : 0);
    if (highest >= projector->partitions)
        return bsk_fail(BSK_EINVAL, "%.*s has no partition %u", BSK_SHOW(name), highest);
    bool builds = request->builds && projector->projector.lazy;
    if (request->builds && !builds)
        return bsk_fail(BSK_EPROTOCOL, "%.*s is not lazy", BSK_SHOW(name));
    if (reads && !builds && (request->offset == 0 || projector->intake.sync)) return BSK_OK;
    if (!bsk_is_about_dead_intents(request)) *out = slot_of(self, projector, request->partition);
    return BSK_OK;
}

static bsk_err slot_for(const supervisor *self, const bsk_request_mail *request, child_slot **out) {
    uint32_t kind = (uint32_t)request->kind;
    if (kind > BSK_REQUEST(SNAPSHOT))
        return bsk_fail(BSK_EPROTOCOL, "there is no request of kind %u", kind);
    if (kind <= BSK_REQUEST(HISTORY) || kind == BSK_REQUEST(ERASE) || kind == BSK_REQUEST(SNAPSHOT))
        return slot_for_entity(self, request, out);
    if (kind != BSK_REQUEST(WAKE) || request->subject.len)
        return slot_for_projector(self, request, out);
    if (request->partition >= self->host->schema.partitions)
        return bsk_fail(BSK_EINVAL, "there is no partition %u", request->partition);
    *out = slot_of(self, NULL, request->partition);
    return BSK_OK;
}

static void pass_to_slot(bsk_ctx *ctx, const supervisor *self, const child_slot *slot,
                         const bsk_request_mail *request) {
    if (slot->owner && slot->owner != bsk_this_node(ctx)) {
        bsk_app_server_forward(ctx, self->app_server, slot->owner, request);
        return;
    }
    bool ready = slot->server.node;
    bool is_for_child = request->kind == BSK_REQUEST(HISTORY) || request->kind == BSK_REQUEST(WAKE);
    const char *reason = *slot->failure ? slot->failure : "its partition is starting or moving";
    bsk_cluster *cluster = self->host->schema.bus.cluster;
    if (!ready && cluster && !bsk_cluster_in_touch(cluster))
        bsk_refuse(ctx, bsk_defer(ctx), bsk_fail(BSK_EELSEWHERE, BSK_OUT_OF_TOUCH));
    else if (!ready) bsk_request_retry_later(ctx, bsk_defer(ctx), reason);
    else if (bsk_forward(ctx, is_for_child ? slot->pid : slot->server))
        bsk_request_retry_later(ctx, bsk_defer(ctx), bsk_detail());
}

static bsk_err list_projectors(bsk_ctx *ctx, const bsk_compiled_schema *schema) {
    bsk_arena arena;
    bsk_arena_init(&arena, schema->mem);
    bsk_page page = {0};
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < schema->projector_count; i++) {
        const bsk_compiled_projector *each = &schema->projectors[i];
        if (each->intake.sync) continue;
        Busker__V1__Projector *row =
            bsk_page_add(&page, &arena, &busker__v1__projector__descriptor);
        if (!row) err = bsk_no_memory();
        else
            *row = (Busker__V1__Projector){row->base, bsk_to_proto(bsk_text(each->projector.name)),
                                           each->partitions};
    }
    bsk_reply_mail reply = BUSKER__V1__REPLY__INIT;
    reply.n_projectors = page.count;
    reply.projectors = (void *)page.items;
    bsk_request_end(ctx, bsk_defer(ctx), err, &reply);
    bsk_arena_free(&arena);
    return BSK_OK;
}

static bsk_err on_request(bsk_ctx *ctx, supervisor *self, const bsk_request_mail *request) {
    if (request->kind == BSK_REQUEST(PROJECTORS)) return list_projectors(ctx, &self->host->schema);
    if (self->lacks_child) reconcile(ctx, self);
    child_slot *slot = NULL;
    bsk_err err = slot_for(self, request, &slot);
    if (err) bsk_request_end(ctx, bsk_defer(ctx), err, NULL);
    else if (slot) pass_to_slot(ctx, self, slot, request);
    else bsk_answer_from_store(ctx, self->host, request);
    return BSK_OK;
}

BSK_ACTOR(bsk_app_supervisor, supervisor, (bsk_request_mail, on_request), (bsk_work_done, NULL),
          (bsk_child_status, on_status), (bsk_down, on_down),
          (bsk_member_list_changed, on_member_list), (bsk_alarm_rang, on_tick),
          (bsk_drain, on_drain));

static bsk_err set_up(bsk_ctx *ctx, supervisor *self) {
    bsk_compiled_schema *schema = &self->host->schema;
    size_t count = (schema->projector_count + 1) * schema->partitions;
    self->slots = bsk_zalloc(schema->mem, count * sizeof(child_slot));
    if (!self->slots) return bsk_no_memory();
    for (; self->slot_count < count; self->slot_count++) {
        size_t row = self->slot_count / schema->partitions;
        self->slots[self->slot_count].projector = row ? &schema->projectors[row - 1] : NULL;
        self->slots[self->slot_count].partition = (uint32_t)(self->slot_count % schema->partitions);
    }
    bsk_err err = bsk_every(ctx, RESPAWN_MS, BSK_MSG(bsk_alarm_rang, &(bsk_alarm_rang){0}), NULL);
    for (size_t i = 0; !err && i < schema->projector_count; i++)
        err = bsk_effect_runners_spawn(ctx, schema, &schema->projectors[i]);
    if (err) return err;
    return schema->bus.cluster ? bsk_cluster_listen(ctx, schema->bus.cluster)
                               : on_member_list(ctx, self, NULL);
}

bsk_err bsk_app_supervisor_spawn(bsk_hosted_app *host, bsk_pid app_server, bsk_pid *out) {
    bsk_runtime *rt = host->schema.bus.rt;
    bsk_app_supervisor_name name =
        bsk_app_supervisor_name_of(&host->schema.bus, bsk_text(host->schema.name));
    bsk_spawn_options options = *BSK_PRIVATE_ACTOR;
    options.name = name.text;
    options.supervision = BSK_OPTIONS(bsk_supervision, .directive = BSK_RESUME);
    bsk_spawn_args args = {
        bsk_system_actor(rt),
        BSK_STATE(bsk_app_supervisor, &(supervisor){.host = host, .app_server = app_server}),
        .options = &options};
    bsk_actor *held;
    bsk_err err = bsk_spawn_held(bsk_outside(rt), &args, &held);
    if (err == BSK_EEXISTS)
        return bsk_fail(err, "%s is already open on this bus", host->schema.name);
    if (err) return err;
    bsk_ctx ctx = bsk_ctx_of(held);
    *out = ctx.self;
    err = set_up(&ctx, bsk_state_of(held));
    bsk_start_held(held);
    return err;
}
