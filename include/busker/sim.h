/* A scheduler for tests: one thread, a fake clock, and an order of work drawn from a seed.
 * The same seed gives the same run. Blocking calls run the actors while they wait, and the clock
 * jumps ahead whenever nothing is ready. Sockets keep real time, so join runtimes with a hub.
 * Threads: one, for the simulation and all of its runtimes. */
#ifndef BUSKER_SIM_H
#define BUSKER_SIM_H

#include <busker/runtime.h>

typedef struct bsk_sim bsk_sim;

/* Owner: the caller, who frees it after shutting down its runtimes. */
BSK_API bsk_err bsk_sim_new(uint64_t seed, bsk_sim **out);
BSK_API void bsk_sim_free(bsk_sim *sim);

/* As bsk_start, with the simulation's scheduler, clock and random source. */
BSK_API bsk_err bsk_sim_start(bsk_sim *sim, const bsk_runtime_options *options, bsk_runtime **out);

/* Runs one work cycle, or returns false if no actor is ready. */
BSK_API bool bsk_sim_step(bsk_sim *sim);

/* Moves the clock on by ms, running all that becomes ready on the way. With 0 it runs until no
 * actor is ready. Each work cycle takes a microsecond, so busy actors do not stop the clock. */
BSK_API void bsk_sim_run(bsk_sim *sim, int64_t ms);

/* Moves the wall clock, forward or back. Timers do not notice. */
BSK_API void bsk_sim_shift_wall_clock(bsk_sim *sim, int64_t ms);

#endif
