#include <busker/sim.h>

#include "actor/sched/task_queue.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/options.h"

enum { CYCLE_NS = 1000, CHOICE = 32, IDLE_STEP_NS = 1000000 };
#define EPOCH_NS (INT64_C(1700000000) * BSK_SECOND_NS)

struct bsk_sim {
    bsk_scheduler scheduler;
    uint64_t random;
    int64_t now_ns, wall_offset_ns;
    bsk_task *candidates[CHOICE]; /* the next to run is drawn from these, so none starves */
    size_t candidate_count;
    bsk_task_queue waiting;
    bsk_buffer runtimes;
};

static bsk_sim *sim_of(bsk_scheduler *scheduler) {
    return BSK_CONTAINER(scheduler, bsk_sim, scheduler);
}

static bsk_runtime **runtimes_of(const bsk_sim *sim, size_t *count) {
    *count = sim->runtimes.size / sizeof(bsk_runtime *);
    return (void *)sim->runtimes.data;
}

static bsk_err attach(bsk_scheduler *scheduler, bsk_runtime *rt) {
    return bsk_buffer_append(&sim_of(scheduler)->runtimes, NULL, (bsk_bytes){&rt, sizeof(void *)});
}

static void detach(bsk_scheduler *scheduler, bsk_runtime *rt) {
    size_t count, at = 0;
    bsk_runtime **runtimes = runtimes_of(sim_of(scheduler), &count);
    while (runtimes[at] != rt) at++;
    runtimes[at] = runtimes[count - 1];
    sim_of(scheduler)->runtimes.size -= sizeof(bsk_runtime *);
}

static void schedule(bsk_scheduler *scheduler, bsk_task *task) {
    bsk_task_queue_add(&sim_of(scheduler)->waiting, task);
}

/* Returns when the next timer is due. */
static int64_t poll_all(bsk_sim *sim) {
    size_t count;
    bsk_runtime **runtimes = runtimes_of(sim, &count);
    int64_t next_ns = BSK_NEVER;
    for (size_t i = 0; i < count; i++) {
        int64_t due_ns = bsk_poll(runtimes[i], INT64_MIN);
        next_ns = BSK_MIN(next_ns, due_ns);
    }
    return next_ns;
}

bool bsk_sim_step(bsk_sim *sim) {
    poll_all(sim);
    while (sim->candidate_count < CHOICE && sim->waiting.first)
        sim->candidates[sim->candidate_count++] = bsk_task_queue_take(&sim->waiting);
    if (sim->candidate_count == 0) return false;
    size_t pick = (size_t)(bsk_seeded_random(&sim->random) % sim->candidate_count);
    bsk_task *task = sim->candidates[pick];
    sim->candidates[pick] = sim->candidates[--sim->candidate_count];
    sim->now_ns += CYCLE_NS;
    if (bsk_run_task(task)) schedule(&sim->scheduler, task);
    return true;
}

static void drive(bsk_scheduler *scheduler, int64_t deadline_ns) {
    bsk_sim *sim = sim_of(scheduler);
    if (bsk_sim_step(sim)) return;
    int64_t next_ns = poll_all(sim);
    next_ns = BSK_MIN(next_ns, deadline_ns);
    if (sim->waiting.first) return;
    sim->now_ns = next_ns == BSK_NEVER ? sim->now_ns + IDLE_STEP_NS : BSK_MAX(sim->now_ns, next_ns);
}

void bsk_sim_run(bsk_sim *sim, int64_t ms) {
    int64_t until_ns = bsk_later(sim->now_ns, ms, BSK_MS_NS);
    while (sim->now_ns < until_ns) drive(&sim->scheduler, until_ns);
    /* What is due at the very end runs too, but an actor that never rests cannot keep us here. */
    int64_t limit_ns = ms == 0 ? BSK_NEVER : until_ns + IDLE_STEP_NS / 2;
    while (sim->now_ns < limit_ns && bsk_sim_step(sim)) continue;
}

void bsk_sim_shift_wall_clock(bsk_sim *sim, int64_t ms) {
    sim->wall_offset_ns += ms * BSK_MS_NS;
}

static int64_t monotonic_ns(void *sim) {
    return ((const bsk_sim *)sim)->now_ns;
}

static int64_t wall_ns(void *sim) {
    return monotonic_ns(sim) + ((const bsk_sim *)sim)->wall_offset_ns;
}

static uint64_t next_random(void *sim) {
    return bsk_seeded_random(&((bsk_sim *)sim)->random);
}

bsk_err bsk_sim_new(uint64_t seed, bsk_sim **out) {
    *out = bsk_alloc(NULL, sizeof **out);
    if (!*out) return bsk_no_memory();
    **out = (bsk_sim){.scheduler = {sizeof(bsk_scheduler), attach, detach, schedule, drive, true},
                      .random = seed,
                      .now_ns = BSK_SECOND_NS,
                      .wall_offset_ns = EPOCH_NS};
    return BSK_OK;
}

void bsk_sim_free(bsk_sim *sim) {
    if (sim) bsk_buffer_free(&sim->runtimes, NULL);
    bsk_free(NULL, sim);
}

bsk_err bsk_sim_start(bsk_sim *sim, const bsk_runtime_options *options, bsk_runtime **out) {
    *out = NULL;
    bsk_runtime_options simulated;
    bsk_err err = BSK_READ_OPTIONS(&simulated, options);
    if (err) return err;
    simulated.size = sizeof simulated;
    simulated.scheduler = &sim->scheduler;
    simulated.clock = (bsk_clock){monotonic_ns, wall_ns, sim};
    simulated.random = (bsk_random){next_random, sim};
    return bsk_start(&simulated, out);
}
