/* What happens when a handler returns a failure. See docs/guide/lifecycle.md. */
#ifndef BUSKER_SUPERVISION_H
#define BUSKER_SUPERVISION_H

#include <busker/error.h>

/* In every case the failing message is not handled again, and if it was an ask that has no answer
 * yet, the asker gets the failure. */
typedef enum {
    BSK_STOP,     /* its watchers get bsk_down with the failure */
    BSK_RESUME,   /* it goes on with its state as it is */
    BSK_RESTART,  /* it keeps its PID, name and mailbox, and begins again as it was spawned */
    BSK_ESCALATE, /* it stops, and its parent fails in the same way; the root only logs it */
} bsk_directive;

/* Which of a parent's children restart when one does. */
typedef enum {
    BSK_ONE_FOR_ONE,  /* that child alone */
    BSK_ONE_FOR_ALL,  /* all of them */
    BSK_REST_FOR_ONE, /* that child and those spawned after it */
} bsk_strategy;

typedef struct {
    size_t size;
    bsk_directive directive;
    bsk_directive (*decide)(bsk_err failure); /* if set, chooses in place of `directive` */
    uint32_t max_restarts;                    /* default 10, or BSK_UNBOUNDED */
    int64_t calm_ms;        /* running this long clears the count; default 1 min, or BSK_FOREVER */
    bool escalate_at_limit; /* past the limit it stops; with this, its parent fails too */
    int64_t backoff_ms;     /* the pause before the first restart; by default there is none */
    int64_t max_backoff_ms; /* the pause doubles up to this; default 1 min */
} bsk_supervision;

#endif
