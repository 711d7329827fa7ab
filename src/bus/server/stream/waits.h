/* Why a group's messages are not settled yet, for operators: each is held by a consumer, waits for
 * a retry, is blocked by its key, or has simply not had its turn. waits.c counts them for a survey,
 * and pending_list.c lists them. */
#ifndef BSK_BUS_SERVER_STREAM_WAITS_H
#define BSK_BUS_SERVER_STREAM_WAITS_H

#include "bus/server/stream/admission.h"
#include "bus/server/stream/group.h"

/* Visits what consumers have in hand, with BSK_NO_PID for a consumer whose link has ended. */
void bsk_group_each_held(const bsk_group *group,
                         void (*visit)(void *user, const bsk_span *span, bsk_pid holder),
                         void *user);

/* How many of its messages wait for a retry, due or not. */
uint64_t bsk_group_retrying(const bsk_group *group);

/* These add the figures of a loaded group, and of a stored one. The second blocks. */
void bsk_group_note_waits(const bsk_group *group, bsk_stats_reply *reply, bsk_group_stats_row *out);
bsk_err bsk_stored_group_note_waits(const bsk_read_env *env, const Busker__V1__GroupRow *row,
                                    int64_t now_ms, bsk_stats_reply *reply,
                                    bsk_group_stats_row *out);

/* Handles the Order PENDING: BSK_WAIT until the page is in `pending->page`. */
bsk_err bsk_group_list_pending(bsk_group *group, bsk_pending_open *pending);

#endif
