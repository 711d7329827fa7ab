/* Gives the system the memory that a burst of work has left free. The main thread does this. */
#ifndef BSK_SERVICE_TRIMMER_H
#define BSK_SERVICE_TRIMMER_H

#include <busker/runtime.h>

enum { TRIMMER_MOST_ARENAS = 256 };

typedef struct {
    void *arena_blocks[TRIMMER_MOST_ARENAS]; /* one in each of malloc's arenas */
    size_t arenas, arenas_wanted;
    struct trimmer_reading {
        int64_t at_ns, cpu_ns;
    } looked, trimmed;
    int64_t next_look_ns;
} trimmer;

/* Call it before the process starts any thread. */
void trimmer_begin(trimmer *self);

/* Trims if that is due, and returns the milliseconds until it should be called again. */
int64_t trimmer_tick(trimmer *self, bsk_runtime *rt);

void trimmer_end(trimmer *self);

#endif
