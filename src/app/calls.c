/* The application's calls. Each makes a Request, and hands it to an app client. */
#include "actor/internal.h"
#include "app/app.h"
#include "app/client.h"
#include "app/hosted_app.h"

/* The app client keeps the time, and its answer says more than a bare timeout would. */
enum { GRACE_MS = 250 };

typedef struct {
    bsk_app *app;
    bsk_ctx *ctx; /* NULL for a call that blocks */
    uint64_t tag;
    bsk_out out;
    bsk_request_mail request;
    bsk_route route;
    char entity[BSK_ENTITY_NAME_MAX + 1];
} call;

static void begin(call *c, bsk_app *app, Busker__V1__Request__Kind kind, const char *subject,
                  int64_t timeout_ms) {
    c->app = app;
    c->request = (bsk_request_mail)BUSKER__V1__REQUEST__INIT;
    c->request.kind = kind;
    c->request.app = bsk_to_proto(bsk_text(app->name));
    c->request.subject = bsk_to_proto(bsk_text(subject));
    c->request.timeout_ms = timeout_ms;
    c->route.supervisor = app->supervisor;
    c->route.resolver = app->resolver;
}

static bsk_err begin_for_entity(call *c, bsk_app *app, Busker__V1__Request__Kind kind,
                                const char *type, const char *id, int64_t timeout_ms) {
    bsk_err err = bsk_check_entity_type_name(type);
    if (!err) err = bsk_check_name("entity's id", bsk_text(id));
    if (err) return err;
    bsk_put(bsk_put(bsk_put(c->entity, bsk_text(type)), bsk_text("/")), bsk_text(id));
    begin(c, app, kind, c->entity, timeout_ms);
    return BSK_OK;
}

static bsk_err dispatch(const call *c) {
    bsk_runtime *rt = c->app->rt;
    if (c->ctx && c->ctx->rt != rt)
        return bsk_fail(BSK_EINVAL, "the application belongs to another runtime");
    int64_t timeout_ms =
        c->request.timeout_ms > 0 ? bsk_later(c->request.timeout_ms, GRACE_MS, 1) : 0;
    bsk_pid app_client;
    bsk_err err = c->ctx ? BSK_OK : bsk_may_call(rt, timeout_ms);
    if (!err) err = bsk_app_client_spawn(rt, &c->route, &app_client);
    if (err) return err;
    bsk_msg request = BSK_MSG(bsk_request_mail, &c->request);
    err = c->ctx ? bsk_request(c->ctx, app_client, request, timeout_ms, c->tag)
                 : bsk_ask(rt, app_client, request, timeout_ms, c->out);
    if (err) bsk_stop(rt, app_client);
    return err;
}

static bsk_err send_encoded(call *c, bsk_app *app, const char *type, const char *id,
                            bsk_encoded command, const bsk_command_options *options,
                            int64_t timeout_ms) {
    bsk_command_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err && given.id) err = bsk_check_name("command's id", bsk_text(given.id));
    if (!err) err = begin_for_entity(c, app, BSK_REQUEST(COMMAND), type, id, timeout_ms);
    if (err) return err;
    c->request.type = bsk_to_proto(bsk_text(command.type));
    c->request.payload = bsk_to_proto(command.payload);
    c->request.command_id = bsk_to_proto(bsk_text(given.id));
    c->request.has_version = given.has_base;
    c->request.version = given.base;
    err = dispatch(c);
    c->request.payload.data = NULL;
    return err;
}

static bsk_err send_command(call *c, bsk_app *app, const char *type, const char *id,
                            bsk_msg command, const bsk_command_options *options,
                            int64_t timeout_ms) {
    if (!command.type || !command.value) return bsk_fail(BSK_EINVAL, "there is no command");
    size_t size;
    bsk_err err = bsk_value_encoded_size(command, &size);
    if (err) return err;
    const bsk_allocator *mem =
        bsk_allocator_of(app->rt); /* the application may be closed meanwhile */
    uint8_t small[512], *encoded = size <= sizeof small ? small : bsk_alloc(mem, size);
    if (!encoded) return bsk_no_memory();
    bsk_value_encode(command, encoded);
    err =
        send_encoded(c, app, type, id, (bsk_encoded){bsk_wire_name(command.type), {encoded, size}},
                     options, timeout_ms);
    if (encoded != small) bsk_free(mem, encoded);
    return err;
}

static bsk_err give_receipt(bsk_err err, bsk_receipt *receipt, bsk_receipt *out) {
    if (err) {
        receipt->refusal = err;
        bsk_copy_line(receipt->text, sizeof receipt->text, bsk_text(bsk_detail()));
    }
    if (out) *out = *receipt;
    return receipt->refusal ? bsk_fail(receipt->refusal, "%s", receipt->text) : BSK_OK;
}

bsk_err bsk_command(bsk_app *app, const char *type, const char *id, bsk_msg command,
                    const bsk_command_options *options, int64_t timeout_ms, bsk_receipt *out) {
    bsk_receipt receipt = {0};
    bsk_err err = send_command(&(call){.out = BSK_OUT(bsk_receipt, &receipt)}, app, type, id,
                               command, options, timeout_ms);
    return give_receipt(err, &receipt, out);
}

bsk_err bsk_command_encoded(bsk_app *app, const char *type, const char *id, bsk_encoded command,
                            const bsk_command_options *options, int64_t timeout_ms,
                            bsk_receipt *out) {
    bsk_receipt receipt = {0};
    bsk_err err = bsk_check_name("command's type", bsk_text(command.type));
    if (!err)
        err = send_encoded(&(call){.out = BSK_OUT(bsk_receipt, &receipt)}, app, type, id, command,
                           options, timeout_ms);
    return give_receipt(err, &receipt, out);
}

bsk_err bsk_request_command(bsk_ctx *ctx, bsk_app *app, const char *type, const char *id,
                            bsk_msg command, const bsk_command_options *options, int64_t timeout_ms,
                            uint64_t tag) {
    return send_command(&(call){.ctx = ctx, .tag = tag}, app, type, id, command, options,
                        timeout_ms);
}

static bsk_err erase(bsk_app *app, const char *type, const char *id, uint64_t up_to,
                     int64_t timeout_ms) {
    call c = {.out = BSK_NO_OUT};
    bsk_err err = begin_for_entity(&c, app, BSK_REQUEST(ERASE), type, id, timeout_ms);
    c.request.version = up_to;
    return err ? err : dispatch(&c);
}

bsk_err bsk_erase_entity(bsk_app *app, const char *type, const char *id, int64_t timeout_ms) {
    return erase(app, type, id, 0, timeout_ms);
}

bsk_err bsk_app_drop_history(bsk_app *app, const char *type, const char *id,
                             uint64_t before_version, int64_t timeout_ms) {
    return before_version ? erase(app, type, id, before_version, timeout_ms) : BSK_OK;
}

static bsk_err read_entity(call *c, bsk_app *app, const char *type, const char *id,
                           const bsk_type *state, const bsk_as_of *as_of, int64_t timeout_ms) {
    if (!state) return bsk_fail(BSK_EINVAL, "a read needs the state's type");
    bsk_as_of given;
    bsk_err err = BSK_READ_OPTIONS(&given, as_of);
    if (!err) err = begin_for_entity(c, app, BSK_REQUEST(READ), type, id, timeout_ms);
    if (err) return err;
    c->request.has_version = given.has_version;
    c->request.version = given.version;
    c->request.time_ns = given.time_ns;
    c->route.expected.state = state;
    return dispatch(c);
}

bsk_err bsk_read_entity(bsk_app *app, const char *type, const char *id, const bsk_type *state,
                        const bsk_as_of *as_of, int64_t timeout_ms, bsk_entity_state **out) {
    *out = NULL;
    return read_entity(&(call){.out = BSK_OUT_NEW(bsk_entity_state, out)}, app, type, id, state,
                       as_of, timeout_ms);
}

bsk_err bsk_read_entity_encoded(bsk_app *app, const char *type, const char *id,
                                const bsk_as_of *as_of, int64_t timeout_ms,
                                bsk_encoded_state **out) {
    *out = NULL;
    return read_entity(&(call){.out = BSK_OUT_NEW(bsk_encoded_state, out)}, app, type, id,
                       BSK_TYPE(bsk_encoded_state), as_of, timeout_ms);
}

bsk_err bsk_request_entity(bsk_ctx *ctx, bsk_app *app, const char *type, const char *id,
                           const bsk_type *state, const bsk_as_of *as_of, int64_t timeout_ms,
                           uint64_t tag) {
    return read_entity(&(call){.ctx = ctx, .tag = tag}, app, type, id, state, as_of, timeout_ms);
}

static bsk_err read_history(call *c, bsk_app *app, const char *type, const char *id,
                            const bsk_history_options *options, int64_t timeout_ms) {
    bsk_history_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err) err = begin_for_entity(c, app, BSK_REQUEST(HISTORY), type, id, timeout_ms);
    if (err) return err;
    size_t count;
    BSK_LIST_COUNT(count, given.types);
    if (count >= BSK_COUNT_OF(c->route.expected.events))
        return bsk_fail(BSK_EINVAL, "there are over 24 types to decode");
    bsk_put(c->route.expected.events, (bsk_bytes){given.types, count * sizeof *given.types});
    c->request.version = given.after;
    c->request.limit = given.limit;
    c->request.wait_ms = given.wait_ms;
    return dispatch(c);
}

bsk_err bsk_read_history(bsk_app *app, const char *type, const char *id,
                         const bsk_history_options *options, int64_t timeout_ms,
                         bsk_history **out) {
    *out = NULL;
    return read_history(&(call){.out = BSK_OUT_NEW(bsk_history, out)}, app, type, id, options,
                        timeout_ms);
}

bsk_err bsk_request_history(bsk_ctx *ctx, bsk_app *app, const char *type, const char *id,
                            const bsk_history_options *options, int64_t timeout_ms, uint64_t tag) {
    return read_history(&(call){.ctx = ctx, .tag = tag}, app, type, id, options, timeout_ms);
}

static bsk_err read_view(call *c, bsk_app *app, const char *view, const bsk_query *query,
                         int64_t timeout_ms) {
    bsk_query given;
    bsk_err err = BSK_READ_OPTIONS(&given, query);
    if (err) return err;
    if (given.key.size > BSK_ROW_KEY_MAX)
        return bsk_fail(BSK_ETOOBIG, "a row's key is at most 1 KiB");
    uint8_t successor[BSK_ROW_KEY_MAX + 1];
    *bsk_put(successor, given.key) = 0;
    begin(c, app, BSK_REQUEST(VIEW), view, timeout_ms);
    c->request.from = bsk_to_proto(given.key.data ? given.key : given.from);
    c->request.to =
        bsk_to_proto(given.key.data ? (bsk_bytes){successor, given.key.size + 1} : given.to);
    c->request.limit = given.limit;
    c->request.has_only = given.has_partition;
    c->request.only = given.partition;
    c->request.partition = given.after ? given.after->partition : 0;
    c->request.offset = given.after ? given.after->offset : 0;
    err = dispatch(c);
    c->request.to.data = NULL;
    return err;
}

bsk_err bsk_read_view(bsk_app *app, const char *view, const bsk_query *query, int64_t timeout_ms,
                      bsk_view_rows **out) {
    *out = NULL;
    return read_view(&(call){.out = BSK_OUT_NEW(bsk_view_rows, out)}, app, view, query, timeout_ms);
}

bsk_err bsk_request_view(bsk_ctx *ctx, bsk_app *app, const char *view, const bsk_query *query,
                         int64_t timeout_ms, uint64_t tag) {
    return read_view(&(call){.ctx = ctx, .tag = tag}, app, view, query, timeout_ms);
}

static bsk_err ask_actualizer(bsk_app *app, Busker__V1__Request__Kind kind, const char *projector,
                              bsk_position where, int64_t timeout_ms, bsk_out out) {
    call c = {.out = out};
    begin(&c, app, kind, projector, timeout_ms);
    c.request.partition = where.partition;
    c.request.offset = where.offset;
    return dispatch(&c);
}

bsk_err bsk_app_ask(bsk_app *app, const bsk_request_mail *request, bsk_out out) {
    call c = {app, .out = out, .request = *request,
              .route = {.supervisor = app->supervisor, .resolver = app->resolver}};
    c.request.app = bsk_to_proto(bsk_text(app->name));
    return dispatch(&c);
}

bsk_err bsk_app_ask_projectors(bsk_app *app, int64_t timeout_ms, bsk_reply_mail **out) {
    *out = NULL;
    return ask_actualizer(app, BSK_REQUEST(PROJECTORS), NULL, (bsk_position){0}, timeout_ms,
                          BSK_OUT_NEW(bsk_reply_mail, out));
}

bsk_err bsk_projection_get_status(bsk_app *app, const char *projector, uint32_t partition,
                                  int64_t timeout_ms, bsk_projection_status *out) {
    bsk_reply_mail *reply = NULL;
    bsk_err err = ask_actualizer(app, BSK_REQUEST(STATUS), projector, (bsk_position){partition, 0},
                                 timeout_ms, BSK_OUT_NEW(bsk_reply_mail, &reply));
    const Busker__V1__ProjectionStatus *sent = reply ? reply->status : NULL;
    if (sent) {
        bsk_projection_status status = {sizeof status,
                                        sent->partitions,
                                        sent->offset,
                                        sent->lag,
                                        sent->skipped,
                                        sent->rebuilding,
                                        sent->error ? bsk_err_from_wire(sent->error) : BSK_OK,
                                        sent->error_offset,
                                        sent->attempts,
                                        "",
                                        sent->dead_letters};
        bsk_copy_line(status.error_text, sizeof status.error_text,
                      bsk_from_proto(sent->error_text));
        err = BSK_WRITE_SIZED(out, &status);
    }
    bsk_release(reply);
    return err || sent ? err : bsk_fail(BSK_EPROTOCOL, "the reply has no status");
}

bsk_err bsk_projection_skip(bsk_app *app, const char *projector, uint32_t partition,
                            uint64_t offset, int64_t timeout_ms) {
    return ask_actualizer(app, BSK_REQUEST(SKIP), projector, (bsk_position){partition, offset},
                          timeout_ms, BSK_NO_OUT);
}

bsk_err bsk_projection_rebuild(bsk_app *app, const char *projector, int64_t timeout_ms) {
    bsk_app kept = *app; /* it may be closed meanwhile */
    int64_t deadline_ms = bsk_later(bsk_now_ms(kept.rt), timeout_ms, 1);
    bsk_projection_status status = {.size = sizeof status};
    bsk_err err = bsk_projection_get_status(&kept, projector, 0, timeout_ms, &status);
    for (uint64_t i = 0, number = 0; !err && i < status.partitions; i++) {
        bsk_reply_mail *reply = NULL;
        call c = {.out = BSK_OUT_NEW(bsk_reply_mail, &reply)};
        begin(&c, &kept, BSK_REQUEST(REBUILD), projector, deadline_ms - bsk_now_ms(kept.rt));
        c.request.partition = (uint32_t)i;
        c.request.version = number;
        err = dispatch(&c);
        if (!err) number = reply->version;
        bsk_release(reply);
    }
    return err;
}
