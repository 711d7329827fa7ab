#include "app/reader.h"

#include "actor/internal.h"
#include "app/projection/progress.h"
#include "app/projection/view.h"

BSK_MESSAGE(bsk_load, BSK_HOLDS_SHARED_VALUE);

typedef struct {
    const bsk_hosted_app *host;
    bool *whole; /* for each of the compiled schema's views: it is sync, and was seen to have caught
                    up */
} reader;

static void drop_reader(void *state) {
    const reader *self = state;
    bsk_free(self->host->schema.mem, self->whole);
}
static BSK_MESSAGE(reader, .drop = drop_reader);

static bsk_err on_load(bsk_ctx *ctx, reader *self, const bsk_load *order) {
    bsk_load done = {0};
    bsk_err err = bsk_loaded_state_load(self->host, bsk_text(order->entity), BSK_NO_HORIZON,
                                        &done.loaded_state);
    if (err) done.error = bsk_error_of(err);
    if (bsk_send_exempt(ctx, bsk_self(ctx), bsk_sender(ctx), BSK_MSG(bsk_load, &done)))
        bsk_stop(ctx, bsk_sender(ctx));
    bsk_release(done.loaded_state.state);
    return BSK_OK;
}

static void read_past_state(bsk_ctx *ctx, const bsk_hosted_app *host,
                            const bsk_request_mail *request) {
    bsk_horizon horizon = {request->has_version ? BSK_MIN(request->version, UINT64_MAX - 1)
                                                : UINT64_MAX,
                           BSK_OR(request->time_ns, INT64_MAX)};
    bsk_loaded_state loaded_state;
    bsk_err err =
        bsk_loaded_state_load(host, bsk_from_proto(request->subject), horizon, &loaded_state);
    if (err) bsk_request_end(ctx, bsk_defer(ctx), err, NULL);
    else bsk_loaded_state_answer(ctx, bsk_defer(ctx), &loaded_state);
    bsk_release(loaded_state.state);
}

typedef struct {
    const bsk_request_mail *request;
    bsk_arena *arena;
    bsk_page page;
} listing;

static bsk_err list_event(void *user, const bsk_stored_event *event) {
    listing *list = user;
    if (!bsk_page_has_room(&list->page, list->request, event->meta.size + event->payload.size))
        return BSK_ENOUGH;
    Busker__V1__Event *added =
        bsk_page_add(&list->page, list->arena, &busker__v1__event__descriptor);
    const char *meta = bsk_arena_text(list->arena, event->meta),
               *payload = bsk_arena_text(list->arena, event->payload);
    if (!added || !meta || !payload) return bsk_no_memory();
    added->meta = bsk_to_proto((bsk_bytes){meta, event->meta.size});
    added->payload = bsk_to_proto((bsk_bytes){payload, event->payload.size});
    added->offset = event->offset;
    added->time_ns = event->time_ns;
    return BSK_OK;
}

static bsk_err read_history(const bsk_hosted_app *host, const bsk_request_mail *request,
                            bsk_arena *arena, bsk_reply_mail *reply) {
    bsk_bytes entity = bsk_from_proto(request->subject);
    bsk_entity_log log = {&host->schema, bsk_partition_of(host, entity), entity};
    listing list = {.request = request, .arena = arena};
    bsk_place head;
    bsk_err err = bsk_entity_log_head(&log, &head);
    if (!err) err = bsk_entity_log_read(&log, request->version, head.version, list_event, &list);
    reply->version = head.version;
    reply->partition = log.partition;
    reply->events = (Busker__V1__Event **)list.page.items;
    reply->n_events = list.page.count;
    return err;
}

/* A sync view is never behind, so a new one cannot be read until it has caught up. */
static bsk_err check_whole(reader *self, const bsk_compiled_view *view) {
    const bsk_compiled_schema *schema = &self->host->schema;
    if (!self->whole) self->whole = bsk_zalloc(schema->mem, schema->view_count * sizeof(bool));
    if (!self->whole) return bsk_no_memory();
    bool *whole = &self->whole[view - schema->views];
    for (uint32_t i = 0; !*whole && i < schema->partitions; i++) {
        bsk_rows rows = {.schema = schema, .partition = i};
        bsk_progress progress;
        bsk_err err = bsk_progress_get(&rows, view->table.owner, &progress);
        bsk_rows_clear(&rows);
        if (err) return err;
        if (!progress.live)
            return bsk_fail(BSK_EUNREACHABLE, "view %s has yet to catch up with partition %u",
                            view->view.name, i);
    }
    *whole = true;
    return BSK_OK;
}

static bsk_err read_view(reader *self, const bsk_request_mail *request, bsk_arena *arena,
                         bsk_reply_mail *reply) {
    const bsk_compiled_schema *schema = &self->host->schema;
    const bsk_compiled_view *view = bsk_schema_view(schema, bsk_from_proto(request->subject));
    bsk_err err = view->table.owner->intake.sync ? check_whole(self, view) : BSK_OK;
    return err ? err : bsk_view_read(schema, view, request, arena, reply);
}

/* The supervisor has checked the subject. */
static bsk_err on_request(bsk_ctx *ctx, reader *self, const bsk_request_mail *request) {
    const bsk_compiled_schema *schema = &self->host->schema;
    if (request->kind == BSK_REQUEST(READ)) {
        read_past_state(ctx, self->host, request);
        return BSK_OK;
    }
    bsk_arena arena;
    bsk_arena_init(&arena, schema->mem);
    bsk_reply_mail reply = BUSKER__V1__REPLY__INIT;
    bsk_err err = request->kind == BSK_REQUEST(HISTORY)
                      ? read_history(self->host, request, &arena, &reply)
                      : read_view(self, request, &arena, &reply);
    bsk_request_end(ctx, bsk_defer(ctx), err, err ? NULL : &reply);
    bsk_arena_free(&arena);
    return BSK_OK;
}

BSK_ACTOR(bsk_app_reader, reader, (bsk_load, on_load), (bsk_request_mail, on_request));

bsk_err bsk_reader_spawn(bsk_ctx *ctx, const bsk_hosted_app *host, bsk_pid *out) {
    return bsk_spawn_blocking(ctx, BSK_POOL_APP_READS,
                              BSK_STATE(bsk_app_reader, &(reader){.host = host}), out);
}
