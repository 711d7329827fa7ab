#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>
#include <xxhash.h>

static int64_t read_ns(clockid_t which) {
    struct timespec now;
    clock_gettime(which, &now);
    return now.tv_sec * BSK_SECOND_NS + now.tv_nsec;
}

int64_t bsk_real_ns(void) {
    return read_ns(CLOCK_MONOTONIC);
}

static int64_t monotonic_ns(void *user) {
    (void)user;
    return bsk_real_ns();
}

static int64_t wall_ns(void *user) {
    (void)user;
    return read_ns(CLOCK_REALTIME);
}

int64_t bsk_coarse_ns(const bsk_clock *clock) {
    return clock->monotonic_ns == monotonic_ns ? read_ns(CLOCK_MONOTONIC_COARSE)
                                               : clock->monotonic_ns(clock->user);
}

void bsk_default_clock(bsk_clock *clock) {
    if (!clock->monotonic_ns) clock->monotonic_ns = monotonic_ns;
    if (!clock->wall_ns) clock->wall_ns = wall_ns;
}

static uint64_t system_random(void *user) {
    (void)user;
    uint64_t value;
    /* Since Linux 3.17, a read this small fails only if a signal comes during early boot. */
    while (getrandom(&value, sizeof value, 0) < 0)
        if (errno != EINTR) abort();
    return value;
}

void bsk_default_random(bsk_random *random) {
    if (!random->next) random->next = system_random;
}

uint64_t bsk_seeded_random(uint64_t *state) {
    *state = XXH3_64bits(state, sizeof *state);
    return *state;
}
