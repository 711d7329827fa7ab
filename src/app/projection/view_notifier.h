/* Publishes one partition's changes on the views' topics. Watchers never hold up a commit: a change
 * that finds no room is dropped, and they are warned once there is some. */
#ifndef BSK_APP_PROJECTION_VIEW_NOTIFIER_H
#define BSK_APP_PROJECTION_VIEW_NOTIFIER_H

#include "app/projection/rows.h"

/* Zeroed, it has no views. */
typedef struct {
    const bsk_plan *plan;
    struct bsk_crier *criers; /* one for each of the plan's views */
} bsk_herald;

/* For the views of that projector, or with NULL those of every sync one. */
bsk_err bsk_herald_open(bsk_herald *herald, const bsk_plan *plan, const bsk_projector_plan *owner);
void bsk_herald_close(bsk_herald *herald);

/* Call bsk_herald_tend after this. */
void bsk_herald_announce(bsk_herald *herald, const bsk_rows *stored);

/* Gives the warnings that it owes, and returns when it must next be called. */
int64_t bsk_herald_tend(bsk_herald *herald);

/* For changes that may or may not have been stored. */
void bsk_herald_warn(bsk_herald *herald);

#endif
