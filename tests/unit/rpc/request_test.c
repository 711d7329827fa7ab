/* When a request is tried again, and when it is left to finish. */
#include "support/cluster_world.h"

#include "actor/internal.h"

enum { SLOW_MS = 5000 };

typedef struct {
    int64_t count;
} counter;
typedef counter add, added;
BSK_FLAT_MESSAGE(counter);
BSK_FLAT_MESSAGE(add);
BSK_FLAT_MESSAGE(added);

static bsk_runtime *slow_runtime; /* if set, applying an event takes SLOW_MS */
static int slow_applies;

static bsk_err decide(bsk_decision *out, const counter *state, const add *command) {
    (void)state;
    return bsk_emit_event(out, BSK_MSG(added, command));
}

static bsk_err apply(const bsk_event *event, counter *state, const added *msg) {
    (void)event;
    if (slow_runtime) {
        slow_applies++;
        bsk_sleep(slow_runtime, SLOW_MS);
    }
    state->count += msg->count;
    return BSK_OK;
}
BSK_ENTITY(tally, counter, (add, decide), (added, apply));

static void a_slow_read_is_asked_once_and_finishes(void **state) {
    test_node *n = &cluster_start(*state, 1)->nodes[0];
    assert_ok(bsk_app_open(n->bus.bus,
                           BSK_OPTIONS(bsk_schema, "sums", BSK_ENTITIES(tally), .partitions = 1),
                           &n->app));
    for (int i = 0; i < 2; i++)
        assert_ok(
            bsk_command(n->app, "tally", "a", BSK_MSG(add, &(add){7}), NULL, PATIENCE_MS, NULL));
    slow_runtime = n->bus.rt;
    slow_applies = 0;
    bsk_entity_state *got;
    bsk_err err = bsk_read_entity(n->app, "tally", "a", BSK_TYPE(counter),
                                  BSK_OPTIONS(bsk_as_of, .has_version = true, .version = 1),
                                  2 * SLOW_MS, &got);
    slow_runtime = NULL;
    assert_ok(err);
    int64_t count = ((const counter *)got->state.value)->count;
    bsk_release(got);
    assert_int_equal(count, 7);
    assert_int_equal(slow_applies, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_read_is_asked_once_and_finishes),
    };
    return RUN_ON_SIM(tests);
}
