#include "app/entity/proposal.h"

#include "actor/internal.h"
#include "base/clock.h"
#include <inttypes.h>

static void drop_proposal(void *value) {
    bsk_proposal *proposal = value;
    bsk_buffer_free(&proposal->data, proposal->mem);
    bsk_buffer_free(&proposal->events, proposal->mem);
    bsk_buffer_free(&proposal->timers, proposal->mem);
    bsk_release(proposal->timer);
}
static BSK_MESSAGE(bsk_proposal, .drop = drop_proposal);
BSK_MESSAGE(bsk_proposal_mail, BSK_HOLDS_SHARED_VALUE);

bsk_err bsk_proposal_new(const bsk_allocator *mem, bsk_bytes entity, bsk_place head,
                         bsk_proposal **out) {
    void *shared;
    bsk_err err = bsk_shared_new(mem, (bsk_msg){BSK_TYPE(bsk_proposal), NULL}, &shared);
    bsk_proposal *proposal = *out = shared;
    if (err) return err;
    proposal->mem = mem;
    proposal->head = head;
    proposal->receipt.version = head.version;
    bsk_put(proposal->entity, entity);
    return BSK_OK;
}

void bsk_proposal_refuse(bsk_proposal *proposal, bsk_err err) {
    bsk_copy_line(proposal->receipt.text, sizeof proposal->receipt.text,
                  bsk_text(bsk_detail_of(err)));
    /* A caller takes BSK_ETIMEOUT and BSK_EUNKNOWN to mean that the command may have been applied.
     */
    proposal->receipt.refusal = err == BSK_ETIMEOUT || err == BSK_EUNKNOWN ? BSK_EFAILED : err;
    proposal->events.size = proposal->timers.size = 0;
}

struct bsk_decision {
    bsk_proposal *proposal;
    const bsk_hosted_app *host;
    const bsk_entity_type *type;
    const bsk_request_mail *command;
    bool took_base;
};

static const bsk_rule *find_rule(const bsk_entity_type *type, bool decides, bsk_bytes name) {
    for (const bsk_rule *rule = type->rules; rule < type->rules + type->rule_count; rule++)
        if (rule->decides == decides && bsk_bytes_equal(bsk_text(bsk_wire_name(rule->type)), name))
            return rule;
    return NULL;
}

bsk_err bsk_check_command(const bsk_entity_type *type, bsk_msg command) {
    bool given = command.type && command.value;
    const bsk_rule *rule =
        given ? find_rule(type, true, bsk_text(bsk_wire_name(command.type))) : NULL;
    if (rule && rule->type == command.type) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "%s has no rule to decide on a %s", type->name,
                    given ? command.type->name : "missing command");
}

bsk_bytes bsk_decision_cause(const bsk_decision *decision) {
    return decision->command->cause.len ? bsk_from_proto(decision->command->cause) : bsk_text("");
}

const char *bsk_decision_id(const bsk_decision *decision) {
    return decision->proposal->entity + strlen(decision->type->name) + 1;
}

uint64_t bsk_decision_version(const bsk_decision *decision) {
    return decision->proposal->head.version;
}

int64_t bsk_decision_time_ns(const bsk_decision *decision) {
    return bsk_wall_ns(decision->host->schema.bus.rt);
}

void *bsk_decision_user(const bsk_decision *decision) {
    return decision->host->settings.user;
}

bool bsk_take_base(bsk_decision *decision, uint64_t *base) {
    decision->took_base = true;
    *base = decision->command->version;
    return decision->command->has_version;
}

void bsk_report_version(bsk_decision *decision, uint64_t version) {
    decision->proposal->receipt.version = version;
}

/* `data` may be reallocated, so an event has only its sizes until point_events_at_data. */
static bsk_err add_event(bsk_decision *decision, bsk_msg event) {
    bsk_proposal *proposal = decision->proposal;
    bsk_bytes type = bsk_text(event.type && event.value ? bsk_wire_name(event.type) : NULL);
    const bsk_rule *rule = find_rule(decision->type, false, type);
    if (!rule || rule->type != event.type)
        return bsk_fail(BSK_EINVAL, "%s has no rule to apply a %s", decision->type->name,
                        event.type ? event.type->name : "missing event");
    size_t count, start = proposal->data.size, limit = decision->host->schema.bus.max_payload;
    bsk_proposal_events(proposal, &count);
    bsk_event_label label = {bsk_text(decision->type->name), bsk_text(bsk_decision_id(decision)),
                             type, bsk_text(proposal->command_id),
                             .version = proposal->head.version + count + 1};
    bsk_stored_event added = {0};
    bsk_err err = bsk_value_encoded_size(event, &added.payload.size);
    if (!err && (added.payload.size > limit || start > limit - added.payload.size))
        err = bsk_fail(BSK_ETOOBIG, "a command's events are past the limit of %zu bytes", limit);
    if (!err) err = bsk_event_label_append(&proposal->data, proposal->mem, &label);
    if (err) return err;
    added.meta.size = proposal->data.size - start;
    uint8_t *payload = bsk_buffer_reserve(&proposal->data, proposal->mem, added.payload.size);
    if (!payload) return bsk_no_memory();
    bsk_value_encode(event, payload);
    proposal->data.size += added.payload.size;
    return bsk_buffer_append(&proposal->events, proposal->mem, BSK_KEY(added));
}

static bsk_err check_not_refused(const bsk_decision *decision) {
    const bsk_receipt *receipt = &decision->proposal->receipt;
    return receipt->refusal ? bsk_fail(receipt->refusal, "%s", receipt->text) : BSK_OK;
}

bsk_err bsk_emit_event(bsk_decision *decision, bsk_msg event) {
    bsk_err err = check_not_refused(decision);
    if (!err && (err = add_event(decision, event))) bsk_proposal_refuse(decision->proposal, err);
    return err;
}

/* With no command, it cancels. */
static bsk_err add_timer_change(bsk_decision *decision, bsk_bytes name, int64_t due_ns,
                                const bsk_msg *command) {
    bsk_buffer *timers = &decision->proposal->timers;
    bsk_timer_change change = {BSK_MAX(due_ns, 0), .name_size = name.size};
    bsk_err err = bsk_check_name("timer's name", name);
    if (!err && command) err = bsk_check_command(decision->type, *command);
    if (!err && command) err = bsk_value_encoded_size(*command, &change.payload_size);
    if (err) return err;
    size_t limit = decision->host->schema.bus.max_payload;
    if (change.payload_size > limit || timers->size > limit - change.payload_size)
        return bsk_fail(BSK_ETOOBIG, "a command's timers are past the limit of %zu bytes", limit);
    bsk_bytes type = bsk_text(command ? bsk_wire_name(command->type) : "");
    change.type_size = type.size;
    uint8_t *at = bsk_buffer_reserve(timers, decision->proposal->mem,
                                     sizeof change + name.size + type.size + change.payload_size);
    if (!at) return bsk_no_memory();
    at = bsk_put(bsk_put(bsk_put(at, BSK_KEY(change)), name), type);
    if (command) bsk_value_encode(*command, at);
    bsk_buffer_end_at(timers, at + change.payload_size);
    return BSK_OK;
}

static bsk_err change_timer(bsk_decision *decision, const char *name, int64_t due_ns,
                            const bsk_msg *command) {
    bsk_err err = check_not_refused(decision);
    if (!err && (err = add_timer_change(decision, bsk_text(name), due_ns, command)))
        bsk_proposal_refuse(decision->proposal, err);
    return err;
}

bsk_err bsk_set_timer_at(bsk_decision *decision, const char *name, int64_t due_ns,
                         bsk_msg command) {
    return change_timer(decision, name, due_ns, &command);
}

bsk_err bsk_set_timer(bsk_decision *decision, const char *name, int64_t delay_ms, bsk_msg command) {
    return change_timer(decision, name,
                        bsk_later(bsk_decision_time_ns(decision), delay_ms, BSK_MS_NS), &command);
}

bsk_err bsk_cancel_timer(bsk_decision *decision, const char *name) {
    return change_timer(decision, name, 0, NULL);
}

static void point_events_at_data(bsk_proposal *proposal) {
    size_t count;
    bsk_stored_event *events = bsk_proposal_events(proposal, &count);
    const uint8_t *at = proposal->data.data;
    for (size_t i = 0; i < count; i++) {
        events[i].meta.data = at;
        events[i].payload.data = at += events[i].meta.size;
        at += events[i].payload.size;
    }
}

static bsk_err run_decide(bsk_decision *decision, void *state) {
    const bsk_request_mail *command = decision->command;
    const bsk_rule *rule = find_rule(decision->type, true, bsk_from_proto(command->type));
    decision->proposal->unread = true;
    if (!rule)
        return bsk_fail(BSK_EBADMSG, "%s takes no command %.*s", decision->type->name,
                        BSK_SHOW(bsk_from_proto(command->type)));
    bsk_arena arena;
    bsk_arena_init(&arena, decision->proposal->mem);
    void *value;
    bsk_err err = bsk_value_decode(rule->type, bsk_from_proto(command->payload), &arena, &value);
    if (!err) {
        decision->proposal->unread = false;
        bsk_disown_detail();
        err = rule->run(decision, state, value);
        bsk_value_drop(rule->type, value);
    }
    bsk_arena_free(&arena);
    if (err == BSK_EUNREACHABLE)
        err = bsk_fail(BSK_EFAILED, "%s", bsk_detail_of(err)); /* or callers would retry */
    return err;
}

void bsk_proposal_decide(bsk_proposal *proposal, const bsk_hosted_app *host,
                         const bsk_loaded_state *loaded, bsk_request_mail *command) {
    bsk_put(proposal->command_id, bsk_from_proto(command->command_id));
    if (command->timer.len) bsk_shared_ref(proposal->timer = command);
    if (loaded->erased) return;
    bsk_decision decision = {proposal, host, loaded->type, command, false};
    bsk_err err = run_decide(&decision, loaded->state);
    if (command->has_version && !decision.took_base && command->version != loaded->head.version) {
        proposal->receipt.version = loaded->head.version;
        bsk_proposal_refuse(proposal,
                            bsk_fail(BSK_ECONFLICT, "%s is at version %" PRIu64 ", not %" PRIu64,
                                     proposal->entity, loaded->head.version, command->version));
    } else if (err && !proposal->receipt.refusal) {
        bsk_proposal_refuse(proposal, err);
    }
    point_events_at_data(proposal);
}
