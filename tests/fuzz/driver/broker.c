#include "fuzz/driver/broker.h"

/* A transfer of the usual bank can ask for any number of events, and overflow the balance. */
static bsk_err decide(bsk_decision *out, const balance *state, const moved *command) {
    (void)state;
    if (command->cents < 0) return bsk_fail(BSK_EFAILED, OVERDRAFT);
    return bsk_emit_event(out, BSK_MSG(moved, command));
}

static bsk_err apply(const bsk_event *event, balance *state, const moved *msg) {
    (void)event;
    bool overflows = __builtin_add_overflow(state->cents, msg->cents, &state->cents);
    return overflows ? bsk_fail(BSK_EINVAL, "too much money") : BSK_OK;
}
BSK_ENTITY(purse, balance, (moved, decide), (moved, apply));

static const bsk_entity_type *const entities[] = {BSK_ENTITY_TYPE(purse), NULL};
static const bsk_intake at_once = {sizeof at_once, .sync = true};
static const bsk_view now = {sizeof now, "now", BSK_SUM, NULL, &at_once, .amount = cents_of};
static const bsk_view soon = {sizeof soon, "soon", BSK_SUM, .amount = cents_of};
static const bsk_view lazy = {sizeof lazy, "lazy", BSK_SUM, .amount = cents_of, .lazy = true};
static const bsk_schema schema = {sizeof schema,   "bank",
                                  entities,        VIEWS(&now, &soon, &lazy),
                                  .partitions = 1, .snapshot_every = 2};

bsk_err broker_open(broker *self, world *w, bsk_store *store) {
    *self = (broker){0};
    bsk_err err = bsk_bus_open(
        w->rt,
        BSK_OPTIONS(bsk_bus_options, .serve = true, .store = store, .max_payload_bytes = 1024),
        &self->bus);
    if (err) return err;
    bsk_spaces_options *small =
        BSK_OPTIONS(bsk_spaces_options, .partitions = 1, .snapshot_every = 2, .max_bytes = 1024);
    err = bsk_spaces_open(self->bus, small, &self->spaces);
    bsk_err second = bsk_app_open(self->bus, &schema, &self->bank);
    return err ? err : second;
}

void broker_close(broker *self) {
    bsk_app_close(self->bank);
    bsk_spaces_close(self->spaces);
    bsk_bus_close(self->bus);
}

void assert_carries(bsk_bus *bus, const char *address) {
    bsk_producer *out;
    bsk_consumer *in;
    assert_ok(bsk_consumer_open(bus, address, NULL, PATIENCE_MS, &in));
    assert_ok(bsk_producer_open(bus, address, NULL, PATIENCE_MS, &out));
    publish_numbers(out, 0, 1);
    ack_numbers(in, 0, 1);
    expect_acks(out, 0, 1);
    bsk_producer_close(out);
    bsk_consumer_close(in);
}
