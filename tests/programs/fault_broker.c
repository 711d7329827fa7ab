/* The broker of a fault run: buskerd, with an application whose entities set timers. */
#include "fault_timers.h"

#include <busker/service.h>

typedef struct {
    uint64_t events;
} tally;
BSK_FLAT_MESSAGE(tally);

static bsk_err decide(bsk_decision *out, const tally *state, const timer_command *command) {
    (void)state;
    const char name[] = {(char)('a' + command->slot), '\0'};
    timer_command ring = *command;
    ring.kind = TIMER_RANG;
    if (command->kind == TIMER_SET)
        bsk_set_timer_at(out, name, command->due_ns, BSK_MSG(timer_command, &ring));
    if (command->kind == TIMER_CANCELLED) bsk_cancel_timer(out, name);
    return bsk_emit_event(out, BSK_MSG(timer_event, command));
}

static bsk_err apply(const bsk_event *event, tally *state, const timer_event *msg) {
    (void)event, (void)msg;
    state->events++;
    return BSK_OK;
}
BSK_ENTITY(alarms, tally, (timer_command, decide), (timer_event, apply));

int main(int argc, char **argv) {
    const bsk_schema timers = {sizeof timers, "timers", BSK_ENTITIES(alarms), .partitions = 4};
    return bsk_service_main(argc, argv,
                            BSK_OPTIONS(bsk_service, .name = "fault_broker",
                                        .apps = BSK_LIST(bsk_schema, &timers), .spaces = true));
}
