/* A fixture that runs one list of tests on the seeded scheduler, on real threads, or on both:
 *
 *     static void it_works(void **state) { world *w = *state; ... }
 *     int main(void) {
 *         const struct CMUnitTest tests[] = {cmocka_unit_test(it_works)};
 *         return RUN_ON_BOTH(tests);
 *     }
 *
 * Each test gets a world of its own, and fails unless that shuts down cleanly afterwards.
 * BUSKER_TEST=PATTERN runs only the tests whose names match. */
#ifndef SUPPORT_WORLD_H
#define SUPPORT_WORLD_H

#include "support/captured_log.h"
#include "support/check.h"
#include "support/heap.h"
#include "support/seed.h"

#include <busker/hub.h>
#include <busker/sim.h>
#include <busker/store.h>

enum {
    PATIENCE_MS = 20000, /* for what must happen */
    NEVER_MS = 3600000,  /* for what must not */
    WORLD_WORKERS = 3,
    WORLD_RUNTIMES = 8,
};

typedef struct {
    bsk_runtime *rt;
    bsk_sim *sim; /* NULL on real threads */
    bsk_hub *hub; /* NULL until a node is added */
    dice dice;
    /* The simulation's allocator, which must end empty. Real threads use the library's default. */
    test_heap heap;
    captured_log log;
    bsk_runtime *runtimes[WORLD_RUNTIMES];
    struct world_block *blocks;
} world;

#define RUN_ON_SIM(tests) world_run_tests(tests, COUNT_OF(tests), true)
#define RUN_ON_THREADS(tests) world_run_tests(tests, COUNT_OF(tests), false)
#define RUN_ON_BOTH(tests) (RUN_ON_SIM(tests) + RUN_ON_THREADS(tests))
int world_run_tests(const struct CMUnitTest *tests, size_t count, bool simulated);

/* What a test's set-up and tear-down do, for a program that runs no list of tests. */
void world_begin(world *w, bool simulated, uint64_t seed);
void world_end(world *w);

/* Ends everything in the world and begins again, under a new seed. */
void world_renew(world *w);

/* One more runtime, on its own or linked to w->rt and the other nodes by w->hub. Options may be
 * NULL; the world fills in the logger, the allocator and the workers where they are zero. */
bsk_runtime *world_add_runtime(world *w, const bsk_runtime_options *options);
bsk_runtime *world_add_node(world *w, const bsk_runtime_options *options);

/* Shuts a runtime down before the test ends. */
void world_shut_down(world *w, bsk_runtime *rt);

/* Zeroed memory that outlives the runtimes, even if the test fails. `before_shutdown` may
 * be NULL. */
__attribute__((returns_nonnull)) void *world_alloc(world *w, size_t size,
                                                   void (*before_shutdown)(void *block));

/* Has the world close a store once the runtimes have shut down. */
bsk_store *world_adopt_store(world *w, bsk_store *store);

/* Lets actors run, and time pass, until the condition holds. The simulation looks at it after each
 * work cycle. */
#define WAIT_UNTIL(w, condition)                                               \
    for (world_deadline deadline_ = world_deadline_from_now(w); !(condition);) \
    world_wait_step(w, deadline_, HERE, #condition)

/* Gives whatever should not happen its chance: the simulation runs until no actor is ready, and
 * real threads get a moment. Never use it to wait for what should happen. */
void world_settle(world *w);

/* Lets ms pass on the runtimes' clock. */
void world_pass(world *w, int64_t ms);

typedef struct {
    int64_t real_ms;
    int64_t runtime_ms;
} world_deadline;

world_deadline world_deadline_from_now(world *w);
/* One step of a wait. Past the deadline the first gives false, and the second fails the test. */
bool world_advance(world *w, world_deadline deadline);
void world_wait_step(world *w, world_deadline deadline, source_line at, const char *awaited);

/* The machine's monotonic clock, whatever the runtimes use. */
int64_t real_ms(void);

#endif
