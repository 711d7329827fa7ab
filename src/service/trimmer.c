/* A trim makes the next work fault its pages in again. So it comes once the process has been quiet
 * for a second, and only seldom while the process is busy. */
#include "trimmer.h"

#include "base/clock.h"
#include "base/options.h"
#include "base/pool.h"
#include <malloc.h>
#include <stdlib.h>
#include <time.h>

#define LOOK_EVERY_NS BSK_SECOND_NS
#define LONGEST_WAIT_NS (30 * BSK_SECOND_NS)
#define LEAST_WORK_NS (2 * BSK_MS_NS) /* of CPU time; less cannot have freed much */

enum { QUIET_SHARE = 10 };  /* quiet is using less than one part in this many of a core */
enum { PAUSE_FACTOR = 50 }; /* the pause after a trim is at least this many times its cost */

#ifdef __GLIBC__

/* glibc gives threads arenas of their own, and malloc_trim spares the free memory at the end of
 * each, where most of a burst ends up. Only a large free within an arena trims its end, and realloc
 * works within its block's arena whichever thread calls it. So the process makes all of its arenas
 * at the start, and keeps a block in each. That also covers the threads of libraries. */
static void *add_arenas(void *argument) {
    trimmer *self = argument;
    self->arena_blocks[self->arenas++] = malloc(1);
    pthread_t next; /* this thread must last meanwhile, or the next would inherit its arena */
    if (self->arenas < self->arenas_wanted &&
        !bsk_thread_start(&next, "bsk-arena", add_arenas, self))
        pthread_join(next, NULL);
    return NULL;
}

static void make_arenas(trimmer *self) {
    enum { BESIDE_WORKERS = 6 }; /* for the main thread, ZeroMQ, the store and HTTP */
    self->arenas_wanted = BSK_MIN(bsk_core_count() + BESIDE_WORKERS, TRIMMER_MOST_ARENAS);
    mallopt(M_ARENA_MAX, (int)self->arenas_wanted);
    add_arenas(self);
}

static void resize(void **block, size_t size) {
    void *moved = realloc(*block, size);
    if (moved) *block = moved;
}

static void trim_arena_ends(trimmer *self) {
    enum { LARGE = 96 << 10 };
    mallopt(M_TRIM_THRESHOLD, 0);
    for (size_t i = 0; i < self->arenas; i++) {
        resize(&self->arena_blocks[i], LARGE);
        resize(&self->arena_blocks[i], 1);
    }
    mallopt(M_TRIM_THRESHOLD, BSK_KEPT_BY_MALLOC);
}

#else /* musl's malloc returns memory by itself */

static void make_arenas(trimmer *self) {
    (void)self;
}

static void trim_arena_ends(trimmer *self) {
    (void)self;
}

#endif

static struct trimmer_reading read_clocks(void) {
    struct timespec cpu;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    return (struct trimmer_reading){bsk_real_ns(), cpu.tv_sec * BSK_SECOND_NS + cpu.tv_nsec};
}

void trimmer_begin(trimmer *self) {
    *self = (trimmer){0};
    make_arenas(self);
    self->looked = self->trimmed = read_clocks();
    self->next_look_ns = self->looked.at_ns + LOOK_EVERY_NS;
}

static bool is_due(const trimmer *self, struct trimmer_reading now) {
    bool quiet = (now.cpu_ns - self->looked.cpu_ns) * QUIET_SHARE < now.at_ns - self->looked.at_ns;
    return (quiet && now.cpu_ns - self->trimmed.cpu_ns >= LEAST_WORK_NS) ||
           now.at_ns - self->trimmed.at_ns >= LONGEST_WAIT_NS;
}

int64_t trimmer_tick(trimmer *self, bsk_runtime *rt) {
    struct trimmer_reading now = read_clocks();
    if (now.at_ns < self->next_look_ns) return (self->next_look_ns - now.at_ns) / BSK_MS_NS + 1;
    int64_t pause_ns = LOOK_EVERY_NS;
    if (is_due(self, now)) {
        bsk_trim_memory(rt);
        trim_arena_ends(self);
        self->trimmed = read_clocks();
        int64_t cost_ns = self->trimmed.cpu_ns - now.cpu_ns;
        pause_ns = BSK_MIN(BSK_MAX(pause_ns, cost_ns * PAUSE_FACTOR), LONGEST_WAIT_NS);
        now = self->trimmed;
    }
    self->looked = now;
    self->next_look_ns = now.at_ns + pause_ns;
    return pause_ns / BSK_MS_NS + 1;
}

void trimmer_end(trimmer *self) {
    while (self->arenas) free(self->arena_blocks[--self->arenas]);
}
