/* Connects to an endpoint, trying for as long as it takes, and never blocks. Each round looks the
 * host's name up again, and then tries its addresses in turn. */
#ifndef GATEWAY_DIALLER_H
#define GATEWAY_DIALLER_H

#include "counters.h"
#include "endpoint.h"
#include "loop.h"

/* Set the first three fields, and zero the rest. */
typedef struct {
    endpoint *where;
    task *watcher; /* runs when dialler_poll should be called again */
    counters *counters;
    enum { PAUSING, LOOKING_UP, CONNECTING } step;
    int fd;      /* of the look-up or the connection that is under way */
    size_t next; /* among the addresses */
    int64_t due_ms, look_up_ms;
    bool complained; /* since it last connected */
} dialler;

/* A connected descriptor, which the caller then owns, or -1. */
int dialler_poll(dialler *self);

/* Abandons what is under way. The next round begins after a pause. Accepts a zeroed dialler. */
void dialler_reset(dialler *self);

#endif
