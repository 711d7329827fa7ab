#include "app/projection/projection.h"

bsk_err bsk_projection_open(bsk_projection *projection, const bsk_compiled_projector *projector,
                            bsk_rows *below) {
    const bsk_projector *own = &projector->projector;
    *projection = (bsk_projection){.projector = projector,
                                   .user = own->user,
                                   .rows = {.schema = below->schema,
                                            .partition = below->partition,
                                            .below = below,
                                            .sides = below->sides},
                                   .effects.mem = below->schema->mem};
    bsk_err err = own->open ? own->open(own->user, below->partition, &projection->user) : BSK_OK;
    projection->opened = !err;
    return err ? bsk_wrap(err, "opening projector %s", own->name) : BSK_OK;
}

void bsk_projection_discard(bsk_projection *projection) {
    bsk_rows_clear(&projection->rows);
    bsk_effects_clear(&projection->effects);
}

void bsk_projection_close(bsk_projection *projection) {
    if (!projection->opened) return;
    projection->opened = false;
    bsk_projection_discard(projection);
    if (projection->projector->projector.close)
        projection->projector->projector.close(projection->user);
}

bool bsk_projector_wants(const bsk_compiled_projector *projector, const bsk_type *type) {
    const bsk_type *const *wanted = projector->intake.events;
    while (wanted && *wanted && *wanted != type) wanted++;
    return !wanted || *wanted;
}

/* An event that is not wanted is not decoded, so it cannot fail. */
static bool may_want(const bsk_projection *projection, bsk_bytes stored_type) {
    if (!projection->projector->intake.events) return true;
    const bsk_known_type *known =
        BSK_TABLE_FIND(&projection->rows.schema->catalog, stored_type, bsk_known_type);
    return known && (known->convert || bsk_projector_wants(projection->projector, known->type));
}

static bsk_err call_projector(bsk_projecting *call) {
    const bsk_projection *projection = call->projection;
    bsk_disown_detail();
    bsk_err err = projection->projector->projector.project(
        projection->user, call->event, &(bsk_storages){call}, &(bsk_intents){call});
    bsk_event_close(&call->earlier);
    bsk_release((void *)call->state.value);
    return call->err ? bsk_fail(call->err, "%s", call->detail) : err;
}

bsk_err bsk_project(bsk_projection *projection, const bsk_stored_event *stored) {
    const bsk_compiled_schema *schema = projection->rows.schema;
    bsk_event event;
    bsk_projecting call; /* most of it is buffers, which are not worth zeroing for each event */
    memset(&call, 0, offsetof(bsk_projecting, detail));
    call.projection = projection;
    call.event = &event;
    call.earlier.msg = BSK_NO_MSG;
    bsk_arena_init(&call.arena, schema->mem);
    bsk_err err = bsk_event_open(stored, projection->rows.partition,
                                 !projection->projector->intake.stream, &call.arena, &event);
    bool erased = !projection->projector->intake.stream && !event.version;
    if (!err && !erased && may_want(projection, event.type)) {
        err = bsk_event_decode(&event, &schema->catalog, &call.arena);
        if (!err && bsk_projector_wants(projection->projector, event.msg.type))
            err = call_projector(&call);
    }
    bsk_event_close(&event);
    bsk_arena_free(&call.arena);
    return err;
}
