#include "app/supervisor.h"

#include "actor/internal.h"
#include "app/entity/processor.h"
#include "app/projection/actualizer.h"
#include "app/reader.h"
#include "app/server.h"
#include "bus/server/placement.h"
#include "net/resolver.h"
#include <stdio.h>

enum { CALM_MS = 10000, LONGEST_PAUSE_MS = 5000 };

/* A processor or an actualizer, wherever it runs. */
typedef struct {
    const bsk_compiled_projector *projector; /* NULL for a processor */
    uint32_t partition;
    bsk_node owner;
    bsk_pid pid, entities;
    bool dismissed;
    uint32_t failures;
    int64_t start_ms; /* when it began, or may begin again */
    char trouble[BSK_TEXT_MAX];
} post;

typedef struct {
    bsk_hosted_app *host; /* shared */
    bsk_pid app_server;
    post *posts; /* a row of partitions for the processors, then one for each projector */
    size_t post_count;
    bsk_actor_event *alarm; /* set aside, since a post may be empty for lack of memory */
    bool draining;
} supervisor;

static void drop_supervisor(void *state) {
    supervisor *self = state;
    bsk_free(self->host->schema.mem, self->posts);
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

static post *post_of(const supervisor *self, const bsk_compiled_projector *projector,
                     uint32_t partition) {
    const bsk_compiled_schema *schema = &self->host->schema;
    size_t row = projector ? (size_t)(projector - schema->projectors) + 1 : 0;
    return &self->posts[row * schema->partitions + partition];
}

static bool is_vacant(const post *place) {
    return place->projector &&
           (place->projector->intake.sync || place->partition >= place->projector->partitions);
}

/* A partition's actualizers go where its log is written. */
static bsk_node owner_of(bsk_ctx *ctx, const bsk_compiled_schema *schema, const post *place) {
    if (!schema->bus.cluster) return bsk_this_node(ctx);
    const char *stream = place->projector ? place->projector->intake.stream : NULL;
    bsk_bytes key = stream ? bsk_text(stream) : bsk_buf_bytes(schema->logs[place->partition]);
    return bsk_cluster_owner(schema->bus.cluster, bsk_app_role_of(bsk_text(schema->name)).text, key)
        .node;
}

static void note_end(bsk_ctx *ctx, post *place, bsk_err code, const char *text) {
    int64_t now_ms = bsk_now_ms(ctx);
    if (!code || now_ms - place->start_ms > CALM_MS) place->failures = 0;
    bsk_backoff patient = {BSK_UNBOUNDED, 10, LONGEST_PAUSE_MS};
    place->start_ms = now_ms;
    if (bsk_calls_for_reload(code)) place->start_ms += bsk_redial_pause_ms(++place->failures);
    else if (code) place->start_ms += bsk_backoff_ms(&patient, ++place->failures);
    bsk_copy_line(place->trouble, sizeof place->trouble, bsk_text(code ? text : ""));
    place->pid = place->entities = BSK_NO_PID;
    place->dismissed = false;
}

static bsk_err start(bsk_ctx *ctx, const bsk_hosted_app *host, post *place) {
    place->start_ms = bsk_now_ms(ctx);
    bsk_err err = place->projector ? bsk_actualizer_spawn(ctx, &host->schema, place->projector,
                                                          place->partition, &place->pid)
                                   : bsk_processor_spawn(ctx, host, place->partition, &place->pid);
    if (!err && (err = bsk_watch(ctx, place->pid))) bsk_stop(ctx, place->pid);
    if (err) note_end(ctx, place, err, bsk_detail());
    return err;
}

/* A processor first answers the commands that it has taken. */
static void dismiss(bsk_ctx *ctx, post *place) {
    place->dismissed = true;
    place->entities = BSK_NO_PID;
    if (place->projector || bsk_send(ctx, place->pid, BSK_MSG(bsk_drain, &(bsk_drain){0})))
        bsk_stop(ctx, place->pid);
}

static bsk_err fill_posts(bsk_ctx *ctx, supervisor *self) {
    int64_t now_ms = bsk_now_ms(ctx), wake_ms = BSK_NEVER;
    bool any = false;
    for (size_t i = 0; i < self->post_count; i++) {
        post *place = &self->posts[i];
        if (is_vacant(place)) continue;
        bool ours = !self->draining && place->owner == bsk_this_node(ctx);
        if (!ours && place->pid.node && !place->dismissed) dismiss(ctx, place);
        if (ours && !place->pid.node && (place->start_ms > now_ms || start(ctx, self->host, place)))
            wake_ms = BSK_MIN(wake_ms, place->start_ms);
        any |= place->pid.node != 0;
    }
    if (self->draining && !any) return bsk_stop(ctx, bsk_self(ctx));
    if (wake_ms == BSK_NEVER) return BSK_OK;
    bsk_spare_timer_set(ctx, self->alarm, wake_ms - now_ms);
    return BSK_OK;
}

static bsk_err on_member_list(bsk_ctx *ctx, supervisor *self,
                              const bsk_member_list_changed *changed) {
    (void)changed;
    for (post *place = self->posts; place < self->posts + self->post_count; place++)
        place->owner = owner_of(ctx, &self->host->schema, place);
    return fill_posts(ctx, self);
}

static bsk_err on_down(bsk_ctx *ctx, supervisor *self, const bsk_down *down) {
    for (post *place = self->posts; place < self->posts + self->post_count; place++)
        if (bsk_pid_equal(place->pid, down->pid)) note_end(ctx, place, down->code, down->text);
    return fill_posts(ctx, self);
}

static bsk_err on_ready(bsk_ctx *ctx, supervisor *self, const bsk_partition_ready *ready) {
    (void)ctx;
    post *place = post_of(self, NULL, ready->partition);
    if (!place->dismissed) place->entities = ready->entities;
    return BSK_OK;
}

static bsk_err on_alarm(bsk_ctx *ctx, supervisor *self, const bsk_alarm_rang *rang) {
    (void)rang;
    return fill_posts(ctx, self);
}

static bsk_err on_drain(bsk_ctx *ctx, supervisor *self, const bsk_drain *drain) {
    (void)drain;
    self->draining = true;
    return fill_posts(ctx, self);
}

/* *out stays NULL if the store alone can answer. */
static bsk_err post_for_entity(const supervisor *self, const bsk_request_mail *request,
                               post **out) {
    bsk_bytes entity = bsk_from_proto(request->subject);
    bsk_err err = bsk_entity_type_of(self->host, entity, &(const bsk_entity_type *){NULL});
    if (!err && request->command_id.len)
        err = bsk_check_name("command's id", bsk_from_proto(request->command_id));
    bool of_the_past =
        request->kind == BSK_REQUEST(HISTORY)
            ? request->wait_ms <= 0
            : request->kind == BSK_REQUEST(READ) && (request->has_version || request->time_ns);
    if (!err && !of_the_past) *out = post_of(self, NULL, bsk_partition_of(self->host, entity));
    return err;
}

static bsk_err post_for_projector(const supervisor *self, const bsk_request_mail *request,
                                  post **out) {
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
    if (reads && (request->offset == 0 || projector->intake.sync)) return BSK_OK;
    *out = post_of(self, projector, request->partition);
    return BSK_OK;
}

static void pass_to_post(bsk_ctx *ctx, const supervisor *self, const post *place,
                         const bsk_request_mail *request) {
    if (place->owner && place->owner != bsk_this_node(ctx)) {
        bsk_app_server_forward(ctx, self->app_server, place->owner, request);
        return;
    }
    bool for_entity = !place->projector && request->kind != BSK_REQUEST(HISTORY);
    bool ready = place->projector ? place->pid.node : place->entities.node;
    const char *trouble = *place->trouble ? place->trouble : "its partition is starting or moving";
    bsk_cluster *cluster = self->host->schema.bus.cluster;
    if (!ready && cluster && !bsk_cluster_in_touch(cluster))
        bsk_refuse(ctx, bsk_defer(ctx), bsk_fail(BSK_EELSEWHERE, BSK_OUT_OF_TOUCH));
    else if (!ready) bsk_request_retry_later(ctx, bsk_defer(ctx), trouble);
    else if (bsk_forward(ctx, for_entity ? place->entities : place->pid))
        bsk_request_retry_later(ctx, bsk_defer(ctx), bsk_detail());
}

static bsk_err name_projectors(bsk_ctx *ctx, const bsk_compiled_schema *schema) {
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
    if (request->kind == BSK_REQUEST(PROJECTORS)) return name_projectors(ctx, &self->host->schema);
    post *place = NULL;
    uint32_t kind = (uint32_t)request->kind;
    bsk_err err = kind > BSK_REQUEST(REBUILD)
                      ? bsk_fail(BSK_EPROTOCOL, "there is no request of kind %u", kind)
                  : kind <= BSK_REQUEST(HISTORY) ? post_for_entity(self, request, &place)
                                                 : post_for_projector(self, request, &place);
    if (err) bsk_request_end(ctx, bsk_defer(ctx), err, NULL);
    else if (place) pass_to_post(ctx, self, place, request);
    else bsk_pass_to_reader(ctx, &self->host->schema, request, bsk_defer(ctx));
    return BSK_OK;
}

BSK_ACTOR(bsk_app_supervisor, supervisor, (bsk_request_mail, on_request),
          (bsk_partition_ready, on_ready), (bsk_down, on_down),
          (bsk_member_list_changed, on_member_list), (bsk_alarm_rang, on_alarm),
          (bsk_drain, on_drain));

static bsk_err furnish(bsk_ctx *ctx, supervisor *self) {
    bsk_compiled_schema *schema = &self->host->schema;
    size_t count = (schema->projector_count + 1) * schema->partitions;
    self->posts = bsk_zalloc(schema->mem, count * sizeof(post));
    if (!self->posts) return bsk_no_memory();
    for (; self->post_count < count; self->post_count++) {
        size_t row = self->post_count / schema->partitions;
        self->posts[self->post_count].projector = row ? &schema->projectors[row - 1] : NULL;
        self->posts[self->post_count].partition = (uint32_t)(self->post_count % schema->partitions);
    }
    bsk_err err = bsk_spare_timer_new(ctx, &self->alarm);
    for (size_t i = 0; !err && i < BSK_READERS; i++)
        err = bsk_reader_spawn(ctx, self->host, &schema->readers[i]);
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
    err = furnish(&ctx, bsk_state_of(held));
    bsk_start_held(held);
    return err;
}
