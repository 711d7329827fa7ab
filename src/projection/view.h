/* Views: the projector that a declaration stands for, reading them, and telling their watchers. */
#ifndef BSK_PROJECTION_VIEW_H
#define BSK_PROJECTION_VIEW_H

#include "projection/request.h"
#include "projection/rows.h"

/* `user` is the bsk_view_plan. */
bsk_err bsk_project_view(void *user, const bsk_event *event, bsk_storages *state,
                         bsk_intents *intents);

/* Puts a page of rows in the reply, which borrows from the arena. Blocks. */
bsk_err bsk_view_read(const bsk_plan *plan, const bsk_view_plan *view,
                      const bsk_request_mail *request, bsk_arena *arena, bsk_reply_mail *reply);

/* Publishes one partition's changes on the views' topics. Zeroed, it has no views. */
typedef struct {
    const bsk_plan *plan;
    struct bsk_crier *criers; /* one for each of the plan's views */
} bsk_herald;

/* For the views of that projector, or with NULL those of every sync one. */
bsk_err bsk_herald_open(bsk_herald *herald, const bsk_plan *plan, const bsk_projector_plan *owner);
void bsk_herald_close(bsk_herald *herald);

void bsk_herald_announce(bsk_herald *herald, const bsk_rows *stored);

/* For changes that may or may not have been stored. */
void bsk_herald_warn(bsk_herald *herald);

#endif
