/* How often to try again, and how long to wait between tries. */
#ifndef BUSKER_BACKOFF_H
#define BUSKER_BACKOFF_H

#include <busker/common.h>

typedef struct {
    uint32_t attempts; /* the first one included; default 10, or BSK_UNBOUNDED */
    int64_t first_ms;  /* the wait after the first failure; default 1 s, or BSK_NONE */
    int64_t max_ms;    /* the wait doubles up to this; default 1 min */
} bsk_backoff;

/* The wait after attempt number `failed` (from 1), or -1 if that was the last.
 * A NULL policy has the defaults. */
BSK_API int64_t bsk_backoff_ms(const bsk_backoff *policy, uint32_t failed);

#endif
