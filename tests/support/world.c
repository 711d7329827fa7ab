#include "support/world.h"

#include <stdalign.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { POLL_US = 100, SETTLE_MS = 5, SIM_PATIENCE_MS = 10 * 60 * 1000 };

struct world_block {
    struct world_block *next;
    void (*before_shutdown)(void *block);
    bsk_store *store;
    alignas(max_align_t) char bytes[];
};

int64_t real_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void world_begin(world *w, bool simulated, uint64_t seed) {
    memset(w, 0, sizeof *w);
    w->dice.state = seed;
    if (simulated) assert_ok(bsk_sim_new(seed, &w->sim));
    w->rt = world_add_runtime(w, NULL);
}

void world_end(world *w) {
    heap_heal(&w->heap);
    for (struct world_block *block = w->blocks; block; block = block->next)
        if (block->before_shutdown) block->before_shutdown(block->bytes);
    for (size_t i = WORLD_RUNTIMES; i-- > 0;)
        if (w->runtimes[i]) world_shut_down(w, w->runtimes[i]);
    bsk_hub_free(w->hub);
    w->hub = NULL;
    bsk_sim_free(w->sim);
    w->sim = NULL;
    while (w->blocks) {
        struct world_block *block = w->blocks;
        w->blocks = block->next;
        bsk_store_close(block->store);
        free(block);
    }
    long leaked = w->heap.blocks;
    if (leaked) fail_at(HERE, "%ld blocks were never freed", leaked);
}

void world_renew(world *w) {
    bool simulated = w->sim;
    uint64_t seed = dice_next(&w->dice);
    world_end(w);
    world_begin(w, simulated, seed);
}

static int set_up(void **state, bool simulated) {
    *state = malloc(sizeof(world));
    if (!*state) return -1;
    world_begin(*state, simulated, test_seed());
    return 0;
}

static int set_up_sim(void **state) {
    return set_up(state, true);
}

static int set_up_threads(void **state) {
    return set_up(state, false);
}

static int tear_down(void **state) {
    world_end(*state);
    free(*state);
    return 0;
}

int world_run_tests(const struct CMUnitTest *tests, size_t count, bool simulated) {
    if (!simulated && getenv("BUSKER_SEEDED_ONLY")) return 0;
    struct CMUnitTest *fitted = calloc(count, sizeof *fitted);
    if (!fitted) return 1;
    for (size_t i = 0; i < count; i++) {
        fitted[i] = tests[i];
        fitted[i].setup_func = simulated ? set_up_sim : set_up_threads;
        fitted[i].teardown_func = tear_down;
    }
    const char *group = simulated ? "seeded scheduler" : "real threads";
    print_message("On the %s:\n", simulated ? group : "default scheduler");
    cmocka_set_test_filter(getenv("BUSKER_TEST"));
    int failed = _cmocka_run_group_tests(group, fitted, count, NULL, NULL);
    free(fitted);
    return failed;
}

bsk_runtime *world_add_runtime(world *w, const bsk_runtime_options *options) {
    bsk_runtime_options filled = options ? *options : *BSK_OPTIONS(bsk_runtime_options);
    if (!filled.logger.write) filled.logger = log_capture(&w->log);
    if (!filled.allocator.resize && w->sim) filled.allocator = heap_allocator(&w->heap);
    if (!filled.workers) filled.workers = WORLD_WORKERS;
    for (size_t i = 0; i < WORLD_RUNTIMES; i++) {
        bsk_runtime **slot = &w->runtimes[i];
        if (*slot) continue;
        assert_ok(w->sim ? bsk_sim_start(w->sim, &filled, slot) : bsk_start(&filled, slot));
        return *slot;
    }
    fail_at(HERE, "a world holds only %d runtimes", WORLD_RUNTIMES);
}

bsk_runtime *world_add_node(world *w, const bsk_runtime_options *options) {
    if (!w->hub) {
        assert_ok(bsk_hub_new(&w->hub));
        assert_ok(bsk_hub_join(w->hub, w->rt));
    }
    bsk_runtime *rt = world_add_runtime(w, options);
    assert_ok(bsk_hub_join(w->hub, rt));
    return rt;
}

void world_shut_down(world *w, bsk_runtime *rt) {
    for (size_t i = 0; i < WORLD_RUNTIMES; i++)
        if (w->runtimes[i] == rt) w->runtimes[i] = NULL;
    if (w->rt == rt) w->rt = NULL;
    assert_ok(bsk_shutdown(rt, PATIENCE_MS));
}

void *world_alloc(world *w, size_t size, void (*before_shutdown)(void *block)) {
    struct world_block *block = calloc(1, sizeof *block + size);
    if (!block) fail_at(HERE, "out of memory");
    block->next = w->blocks;
    block->before_shutdown = before_shutdown;
    w->blocks = block;
    return block->bytes;
}

bsk_store *world_adopt_store(world *w, bsk_store *store) {
    world_alloc(w, 0, NULL);
    return w->blocks->store = store;
}

static int64_t runtime_ms(world *w) {
    for (size_t i = 0; i < WORLD_RUNTIMES; i++)
        if (w->runtimes[i]) return bsk_now_ms(w->runtimes[i]);
    return 0;
}

world_deadline world_deadline_from_now(world *w) {
    return (world_deadline){real_ms() + PATIENCE_MS, runtime_ms(w) + SIM_PATIENCE_MS};
}

bool world_advance(world *w, world_deadline deadline) {
    if (real_ms() > deadline.real_ms || runtime_ms(w) > deadline.runtime_ms) return false;
    if (!w->sim) usleep(POLL_US);
    else if (!bsk_sim_step(w->sim)) bsk_sim_run(w->sim, 1);
    return true;
}

void world_wait_step(world *w, world_deadline deadline, source_line at, const char *awaited) {
    if (!world_advance(w, deadline)) fail_at(at, "gave up waiting until %s", awaited);
}

void world_settle(world *w) {
    world_pass(w, w->sim ? 0 : SETTLE_MS);
}

void world_pass(world *w, int64_t ms) {
    if (w->sim) bsk_sim_run(w->sim, ms);
    else usleep((useconds_t)ms * 1000);
}
