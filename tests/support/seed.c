#include "support/seed.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

uint64_t test_entropy(void) {
    bsk_random system = {0};
    bsk_default_random(&system);
    return system.next(system.user);
}

uint64_t test_seed(void) {
    static uint64_t seed;
    static bool drawn;
    if (drawn) return seed;
    const char *given = getenv("BUSKER_SEED");
    seed = given ? strtoull(given, NULL, 0) : (uint32_t)test_entropy();
    drawn = true;
    (void)fprintf(stderr, "BUSKER_SEED=%" PRIu64 "\n", seed);
    return seed;
}

/* SplitMix64. */
uint64_t dice_next(dice *d) {
    d->state += UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mixed = d->state;
    mixed = (mixed ^ (mixed >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ (mixed >> 27)) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ (mixed >> 31);
}

uint32_t dice_roll(dice *d, uint32_t sides) {
    return (uint32_t)(dice_next(d) % sides);
}
