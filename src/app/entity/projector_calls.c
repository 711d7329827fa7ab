/* What a projector may ask of entities: a state, and commands. */
#include "app/entity/proposal.h"
#include "app/projection/projection.h"
#include "base/options.h"
#include <inttypes.h>
#include <stdio.h>

static bsk_err load_state(bsk_projecting *call) {
    const bsk_event *event = call->event;
    if (call->projection->projector->intake.sync || !event->version)
        return bsk_fail(BSK_EINVAL, "only an async projector of entities' events can read a state");
    bsk_entity_name name = bsk_entity_name_of(event->entity_type, event->key);
    bsk_loaded_state loaded;
    bsk_err err =
        bsk_loaded_state_load(bsk_host_of(call->projection->rows.schema), bsk_text(name.text),
                              (bsk_load_limit){event->version, .time_ns = INT64_MAX}, &loaded);
    if (!err && loaded.erased) err = bsk_was_erased(bsk_text(name.text));
    if (err) bsk_release(loaded.state);
    else call->state = (bsk_msg){loaded.type->state, loaded.state};
    return err;
}

bsk_err bsk_get_state(bsk_storages *state, bsk_msg *out) {
    bsk_err err = state->call->state.type ? BSK_OK : load_state(state->call);
    *out = state->call->state;
    return bsk_projecting_spoil(state->call, err);
}

bsk_err bsk_name_check(const char *what, bsk_bytes name) {
    return bsk_check_name(BSK_OR(what, "name"), name);
}

/* A command for an entity, checked and encoded in the call's arena. */
typedef struct {
    bsk_entity_name entity;
    ProtobufCBinaryData type, payload;
} addressed;

static bsk_err address(bsk_projecting *call, const char *type, bsk_bytes id, bsk_msg command,
                       addressed *out) {
    const bsk_entity_type *known;
    bsk_err err = bsk_check_entity_type_name(type);
    if (!err) err = bsk_check_name("entity's id", id);
    if (err) return err;
    out->entity = bsk_entity_name_of(type, id);
    err = bsk_entity_type_of(bsk_host_of(call->projection->rows.schema), bsk_text(out->entity.text),
                             &known);
    if (!err) err = bsk_check_command(known, command);
    if (!err) err = bsk_value_encoded_size(command, &out->payload.len);
    if (!err) err = bsk_projecting_count_intent(call, out->payload.len);
    if (err) return err;
    out->type = bsk_to_proto(bsk_text(bsk_wire_name(command.type)));
    out->payload.data = bsk_arena_alloc(&call->arena, out->payload.len + 1);
    if (!out->payload.data) return bsk_no_memory();
    bsk_value_encode(command, out->payload.data);
    return BSK_OK;
}

static bsk_err address_compensation(bsk_projecting *call, const bsk_compensation *given,
                                    addressed *out) {
    bsk_compensation wanted;
    bsk_err err = BSK_READ_OPTIONS(&wanted, given);
    if (!err && !wanted.type && !call->event->version)
        err =
            bsk_fail(BSK_EINVAL, "a message of a plain stream has no entity, so one must be named");
    if (!err)
        err = address(call, BSK_OR(wanted.type, call->event->entity_type),
                      wanted.type ? wanted.id : call->event->key, wanted.command, out);
    return err ? bsk_wrap(err, "the compensation") : BSK_OK;
}

/* Its name is unique, and orders one partition's commands to an entity as they were intended. */
static bsk_err add_command(bsk_projecting *call, const addressed *to, const addressed *if_refused) {
    bsk_projection *projection = call->projection;
    const bsk_event *event = call->event;
    const bsk_hosted_app *host = bsk_host_of(projection->rows.schema);
    char name[BSK_NAME_MAX];
    snprintf(name, sizeof name, BSK_INTENDED "%016" PRIx64 "%016" PRIx64 "%08x%04x%s/",
             (uint64_t)event->time_ns, event->offset, call->commands++, event->partition,
             projection->projector->projector.name);
    bsk_timer_key key = {bsk_text(to->entity.text), bsk_text(name),
                         BSK_MIN(event->time_ns, bsk_wall_ns(host->schema.bus.rt))};
    bsk_timer_row timer = BUSKER__V1__TIMER_ROW__INIT;
    timer.type = to->type;
    timer.payload = to->payload;
    timer.compensation_entity = bsk_to_proto(bsk_text(if_refused->entity.text));
    timer.compensation_type = if_refused->type;
    timer.compensation_payload = if_refused->payload;
    return bsk_timer_add(&projection->rows, bsk_partition_of(host, key.entity), key, &timer);
}

bsk_err bsk_intend_command(bsk_intents *intents, const char *type, bsk_bytes id, bsk_msg command,
                           const bsk_compensation *if_refused) {
    bsk_projecting *call = intents->call;
    addressed to = {0}, compensation = {0};
    bsk_err err = call->projection->projector->projector.lazy
                      ? bsk_fail(BSK_EINVAL, "a lazy projector cannot intend a command")
                      : address(call, type, id, command, &to);
    if (!err && if_refused) err = address_compensation(call, if_refused, &compensation);
    if (!err && call->event->offset >= call->projection->quiet_below)
        err = add_command(call, &to, &compensation);
    return bsk_projecting_spoil(call, err);
}
