/* Cuts the power at each write and sync of a short run of steps, on the seeded scheduler. The store
 * must then verify, and be as after the last step that was confirmed, or as after the next. */
#ifndef SUPPORT_POWER_CUTS_H
#define SUPPORT_POWER_CUTS_H

#include "support/world.h"

#include <busker/app.h>
#include <busker/consumer.h>
#include <busker/producer.h>

enum { STEP_MS = 3000 }; /* how long a step waits, since after a cut no answer may come */

/* The consumer is the steps' to open, and is closed for them. */
typedef struct {
    world *w;
    bsk_store *store;
    bsk_bus *bus;
    bsk_app *app;
    bsk_consumer *in;
    char state[256];
} powered_run;

typedef struct {
    /* Gives BSK_OK once its effect is confirmed. It must not assert, since the disk may be gone. */
    bsk_err (*act)(powered_run *run, int number);
    int number;
    const char *state; /* afterwards; NULL if it is as before */
} powered_step;

typedef struct {
    const bsk_schema *schema; /* of an application to open, or NULL */
    const char *first_state;
    const powered_step *steps;
    size_t step_count;
    /* Says what a recovered run holds, with note_state. It may change the store. */
    void (*describe)(powered_run *run);
    /* If one step has two effects: the state with only the first, and that step's index. */
    const char *midway;
    size_t midway_step;
} powered_script;

__attribute__((format(printf, 2, 3))) void note_state(powered_run *run, const char *format, ...);

/* It also cuts at each write and sync of the recovery from one cut, which the seed chooses. */
void cut_the_power_throughout(world *w, const powered_script *script);

#endif
