/* What the tests of random histories share. Each has a struct `history`, with its world in `w`. */
#ifndef SUPPORT_HISTORY_H
#define SUPPORT_HISTORY_H

#include "support/world.h"

#define roll(h, sides) dice_roll(&(h)->w->dice, sides)

/* For a history with CLIENTS of `client` in its `clients`. */
#define EACH_CLIENT(c, h) for (client * (c) = (h)->clients; (c) < (h)->clients + CLIENTS; (c)++)

static inline size_t any_window(world *w) {
    static const size_t windows[] = {1, 700, 5000, 0};
    return windows[dice_roll(&w->dice, COUNT_OF(windows))];
}

static inline void run_a_little(world *w, uint32_t most_cycles) {
    for (uint32_t left = dice_roll(&w->dice, most_cycles); left > 0; left--) bsk_sim_step(w->sim);
}

#endif
