#include "support/power_cuts.h"

#include "support/vfs.h"
#include <busker/recovery.h>
#include <stdarg.h>
#include <stdio.h>

enum { RECOVERY_MS = 1500 };

void note_state(powered_run *run, const char *format, ...) {
    size_t size = strlen(run->state);
    va_list args;
    va_start(args, format);
    vsnprintf(run->state + size, sizeof run->state - size, format, args);
    va_end(args);
}

static void close_handles(void *block) {
    powered_run *run = block;
    bsk_consumer_close(run->in);
    bsk_app_close(run->app);
    bsk_bus_close(run->bus);
}

static bsk_err boot(world *w, test_disk *disk, const powered_script *script, powered_run **out) {
    powered_run *run = *out = world_alloc(w, sizeof *run, close_handles);
    run->w = w;
    bsk_err err = disk_open_store(
        disk, BSK_OPTIONS(bsk_sqlite_options, .logger = log_capture(&w->log)), &run->store);
    if (err) return err;
    world_adopt_store(w, run->store);
    err = bsk_bus_open(w->rt, BSK_OPTIONS(bsk_bus_options, .store = run->store), &run->bus);
    return err || !script->schema ? err : bsk_app_open(run->bus, script->schema, &run->app);
}

/* Returns whether the planned cut had come. */
static bool reboot(world *w, test_disk *disk) {
    bool was_cut = disk_faulted(disk);
    disk_cut_power(disk);
    world_renew(w);
    disk_reboot(disk);
    return was_cut;
}

static size_t run_steps(world *w, test_disk *disk, const powered_script *script, long nth) {
    powered_run *run;
    assert_ok(boot(w, disk, script, &run));
    disk_fault_at(disk, DISK_POWER_CUT, DISK_CHANGE, nth);
    size_t confirmed = 0;
    for (; confirmed < script->step_count && !disk_faulted(disk); confirmed++) {
        bsk_err err = script->steps[confirmed].act(run, script->steps[confirmed].number);
        if (err && !disk_faulted(disk)) fail_at(HERE, "step %zu: %s", confirmed, bsk_detail());
        if (err) break;
    }
    return confirmed;
}

static bool cut_the_recovery(world *w, test_disk *disk, const powered_script *script, long nth) {
    disk_fault_at(disk, DISK_POWER_CUT, DISK_CHANGE, nth);
    bsk_err err = boot(w, disk, script, &(powered_run *){NULL});
    if (!disk_faulted(disk)) assert_ok(err);
    world_pass(w, RECOVERY_MS);
    return reboot(w, disk);
}

static const char *state_after(const powered_script *script, size_t steps) {
    if (steps > script->step_count) steps = script->step_count;
    while (steps && !script->steps[steps - 1].state) steps--;
    return steps ? script->steps[steps - 1].state : script->first_state;
}

static void check(world *w, test_disk *disk, const powered_script *script, size_t confirmed) {
    powered_run *run;
    assert_ok(boot(w, disk, script, &run));
    assert_ok(bsk_store_verify(run->store, NULL));
    world_pass(w, RECOVERY_MS);
    script->describe(run);
    const char *before = state_after(script, confirmed);
    const char *after = state_after(script, confirmed + 1);
    bool is_midway = script->midway && strcmp(run->state, script->midway) == 0 &&
                     confirmed == script->midway_step;
    if (strcmp(run->state, before) != 0 && strcmp(run->state, after) != 0 && !is_midway)
        fail_at(HERE, "after %zu steps it has \"%s\", and not \"%s\" or \"%s\"", confirmed,
                run->state, before, after);
    reboot(w, disk);
}

/* Returns whether the last cut that it planned has come. */
static bool run_once(world *w, const powered_script *script, long nth, long nth_in_recovery) {
    test_disk *disk = disk_new(test_seed() + (uint64_t)(nth + nth_in_recovery));
    w->dice.state = test_seed(); /* the same run each time */
    world_renew(w);
    size_t confirmed = run_steps(w, disk, script, nth);
    bool was_cut = reboot(w, disk);
    if (nth_in_recovery) was_cut = cut_the_recovery(w, disk, script, nth_in_recovery);
    check(w, disk, script, confirmed);
    disk_free(disk);
    return was_cut;
}

void cut_the_power_throughout(world *w, const powered_script *script) {
    long points = 0, in_recovery = 0;
    while (run_once(w, script, points + 1, 0)) points++;
    assert_true(points > (long)script->step_count);
    long chosen = 1 + dice_roll(&(dice){test_seed()}, (uint32_t)points);
    while (run_once(w, script, chosen, in_recovery + 1)) in_recovery++;
    print_message("%ld points, and %ld in the recovery from point %ld\n", points, in_recovery,
                  chosen);
}
