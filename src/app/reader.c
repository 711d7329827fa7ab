#include "app/reader.h"

#include "actor/internal.h"
#include "app/child.h"
#include "app/entity/state.h"
#include "app/projection/dead_intents.h"
#include "app/projection/editions.h"
#include "app/projection/lazy.h"
#include "app/projection/view.h"

static void read_past_state(bsk_ctx *ctx, const bsk_hosted_app *host,
                            const bsk_request_mail *request, bsk_caller caller) {
    bsk_load_limit limit = {request->has_version ? BSK_MIN(request->version, UINT64_MAX - 1)
                                                 : UINT64_MAX,
                            .time_ns = BSK_OR(request->time_ns, INT64_MAX)};
    bsk_loaded_state loaded;
    bsk_err err = bsk_loaded_state_load(host, bsk_from_proto(request->subject), limit, &loaded);
    if (!err && loaded.erased) err = bsk_was_erased(bsk_from_proto(request->subject));
    if (err) bsk_request_end(ctx, caller, err, NULL);
    else bsk_loaded_state_answer(ctx, caller, &loaded);
    if (!err && bsk_loaded_state_lacked_snapshots(&loaded, host)) {
        bsk_request_mail order = *request;
        order.kind = BSK_REQUEST(SNAPSHOT);
        order.version = loaded.head.version;
        order.hops = 0;
        bsk_child_tell(ctx, &order);
    }
    bsk_release(loaded.state);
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
    bool erased;
    bsk_err err = bsk_entity_find(&log, &head, &erased);
    if (!err && erased) err = bsk_was_erased(entity);
    if (!err) err = bsk_entity_log_read(&log, request->version, head.version, list_event, &list);
    reply->version = head.version;
    reply->partition = log.partition;
    reply->events = (Busker__V1__Event **)list.page.items;
    reply->n_events = list.page.count;
    return err;
}

/* Hands the read to the actualizer of the partition that has yet to build the row. That gives it
 * back to the supervisor afterwards. */
static void pass_to_builder(bsk_ctx *ctx, const bsk_request_mail *request, uint32_t partition,
                            bsk_caller caller) {
    bsk_request_mail build = *request;
    build.partition = partition;
    build.builds = true;
    bsk_message message = {BSK_MSG(bsk_request_mail, &build), caller.pid, caller.ask,
                           .flags = BSK_MAIL_ASK};
    if (bsk_post(ctx, bsk_parent(ctx), &message))
        bsk_request_retry_later(ctx, caller, bsk_detail());
}

/* Reads nothing if it sets *unbuilt. A rebuild deletes lazy rows that were found to be built, so
 * the read counts only if one edition was in use throughout. */
static bsk_err read_view(const bsk_compiled_schema *schema, const bsk_request_mail *request,
                         bsk_arena *arena, bsk_reply_mail *reply, bool *unbuilt,
                         uint32_t *partition) {
    const bsk_compiled_view *view = bsk_schema_view(schema, bsk_from_proto(request->subject));
    const bsk_compiled_projector *owner = view->table.owner;
    if (!owner->projector.lazy) return bsk_view_read(schema, view, request, arena, reply);
    bsk_editions before, after;
    bsk_err err = bsk_editions_read(schema, owner, &before);
    if (!err) err = bsk_lazy_find_unbuilt(schema, view, request, unbuilt, partition);
    if (err || *unbuilt) return err;
    err = bsk_view_read(schema, view, request, arena, reply);
    if (!err) err = bsk_editions_read(schema, owner, &after);
    if (err || (before.whole && after.whole && before.served == after.served)) return err;
    return bsk_fail(BSK_EUNREACHABLE, "view %s was rebuilt during the read", view->view.name);
}

typedef struct {
    bsk_request_mail *request; /* shared; first, for bsk_share_first */
    const bsk_hosted_app *host;
    bsk_runtime *rt;
    bsk_caller caller; /* with no ask once the read has begun */
} pending_read;

/* A read is dropped before it begins if the application closes, or there is no memory. */
static void drop_read(void *value) {
    pending_read *read = value;
    if (read->caller.ask)
        bsk_request_retry_later(bsk_outside(read->rt), read->caller, "the read could not begin");
    bsk_release(read->request);
}
static BSK_MESSAGE(pending_read, .clone = bsk_share_first, .drop = drop_read);

static bsk_err answer(bsk_ctx *ctx, const void *args) {
    pending_read *read = (pending_read *)args;
    const bsk_request_mail *request = read->request;
    bsk_caller caller = read->caller;
    read->caller.ask = 0;
    if (request->kind == BSK_REQUEST(READ)) {
        read_past_state(ctx, read->host, request, caller);
        return BSK_OK;
    }
    bool unbuilt = false;
    uint32_t partition = 0;
    bsk_arena arena;
    bsk_arena_init(&arena, read->host->schema.mem);
    bsk_reply_mail reply = BUSKER__V1__REPLY__INIT;
    bsk_err err =
        request->kind == BSK_REQUEST(HISTORY) ? read_history(read->host, request, &arena, &reply)
        : bsk_is_about_dead_intents(request)
            ? bsk_dead_intents_serve(&read->host->schema, request, &arena, &reply)
            : read_view(&read->host->schema, request, &arena, &reply, &unbuilt, &partition);
    if (unbuilt) pass_to_builder(ctx, request, partition, caller);
    else bsk_request_end(ctx, caller, err, err ? NULL : &reply);
    bsk_arena_free(&arena);
    return BSK_OK;
}

void bsk_answer_from_store(bsk_ctx *ctx, const bsk_hosted_app *host,
                           const bsk_request_mail *request) {
    void *copy;
    bsk_err err = bsk_shared_new(host->schema.mem, BSK_MSG(bsk_request_mail, request), &copy);
    pending_read read = {copy, host, ctx->rt, bsk_defer(ctx)};
    if (!err)
        err = bsk_run_blocking(ctx, BSK_POOL_APP_READS, answer, BSK_MSG(pending_read, &read),
                               BSK_FOREVER, 0);
    if (err) bsk_request_retry_later(ctx, read.caller, bsk_detail());
    bsk_release(copy);
}
