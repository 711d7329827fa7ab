/* Randomness that can be replayed. */
#ifndef SUPPORT_SEED_H
#define SUPPORT_SEED_H

#include <stdint.h>

/* The system's randomness, for what must not repeat with the seed. */
uint64_t test_entropy(void);

/* This program's seed: BUSKER_SEED if that is set, else a fresh one. The first call prints it. */
uint64_t test_seed(void);

typedef struct {
    uint64_t state; /* start it at any seed */
} dice;

uint64_t dice_next(dice *d);

/* A number from 0 to sides - 1. */
uint32_t dice_roll(dice *d, uint32_t sides);

#endif
