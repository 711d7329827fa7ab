/* Publishes one partition's changes on the views' topics. Watchers never hold up a commit: a change
 * that finds no room is dropped, and they are warned once there is some. */
#ifndef BSK_APP_PROJECTION_VIEW_NOTIFIER_H
#define BSK_APP_PROJECTION_VIEW_NOTIFIER_H

#include "app/projection/rows.h"

/* Zeroed, it has no views. */
typedef struct {
    const bsk_compiled_schema *schema;
    struct bsk_view_publisher *publishers; /* one for each of the schema's views */
} bsk_view_notifier;

/* Publishes for the views of `owner` or, if that is NULL, of every sync projector. */
bsk_err bsk_view_notifier_open(bsk_view_notifier *notifier, const bsk_compiled_schema *schema,
                               const bsk_compiled_projector *owner);
void bsk_view_notifier_close(bsk_view_notifier *notifier);

/* Call bsk_view_notifier_tick after this. */
void bsk_view_notifier_announce(bsk_view_notifier *notifier, const bsk_rows *stored);

/* Sends the warnings that are due, and returns when it must next be called. */
int64_t bsk_view_notifier_tick(bsk_view_notifier *notifier);

/* Warns all watchers, after a write that may or may not have been stored. */
void bsk_view_notifier_warn(bsk_view_notifier *notifier);

#endif
