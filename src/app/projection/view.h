/* Views: the projector that a declaration stands for, and reading them. */
#ifndef BSK_APP_PROJECTION_VIEW_H
#define BSK_APP_PROJECTION_VIEW_H

#include "app/projection/rows.h"
#include "app/request.h"

/* `user` is the bsk_compiled_view. */
bsk_err bsk_project_view(void *user, const bsk_event *event, bsk_storages *state,
                         bsk_intents *intents);

/* Puts a page of rows in the reply, which borrows from the arena. BSK_EUNREACHABLE while the view
 * has no whole rows. Blocks. */
bsk_err bsk_view_read(const bsk_compiled_schema *schema, const bsk_compiled_view *view,
                      const bsk_request_mail *request, bsk_arena *arena, bsk_reply_mail *reply);

/* Merges the row `own`, of one partition, with the best that the others have stored. Gives
 * BSK_ENOTFOUND if none has that key. Blocks. */
bsk_err bsk_view_merge_with(const bsk_compiled_schema *schema, const bsk_compiled_view *view,
                            const bsk_cached_row *own, bsk_arena *arena, bsk_bytes *value);

#endif
