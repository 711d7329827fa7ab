/* Counters that other programs can use, run as buskerd is: try `first_service --help`. */
#include <busker/service.h>

typedef struct {
    int64_t amount;
} add, added, total; /* the command, the event and the state */
BSK_FLAT_MESSAGE(add);
BSK_FLAT_MESSAGE(added);
BSK_FLAT_MESSAGE(total);

static bsk_err decide(bsk_decision *out, const total *state, const add *command) {
    if (command->amount < 1 || command->amount > INT64_MAX - state->amount)
        return bsk_fail(BSK_EFAILED, "that amount is out of range");
    return bsk_emit_event(out, BSK_MSG(added, command));
}

static bsk_err apply(const bsk_event *event, total *state, const added *msg) {
    (void)event;
    state->amount += msg->amount;
    return BSK_OK;
}
BSK_ENTITY(counter, total, (add, decide), (added, apply));

static const bsk_view changes = {sizeof changes, "changes", .fold = BSK_COUNT};
static const bsk_schema counters = {sizeof counters, "counters", BSK_ENTITIES(counter),
                                    .views = BSK_LIST(bsk_view, &changes)};

int main(int argc, char **argv) {
    bsk_service service = {sizeof service, "first_service",
                           .apps = BSK_LIST(bsk_schema, &counters)};
    return bsk_service_main(argc, argv, &service);
}
