/* The queue behind a bus's descriptor: the watched handles that have something to tell. */
#ifndef BSK_BUS_CLIENT_LOOP_H
#define BSK_BUS_CLIENT_LOOP_H

#include "bus/client/handle.h"

typedef struct bsk_loop bsk_loop;

/* It has no descriptor until one is asked for. NULL if there is no memory. */
bsk_loop *bsk_loop_new(bsk_runtime *rt);

/* Closes the descriptor, and stops watching the connection. The memory stays until the last watched
 * handle has closed. Takes NULL. */
void bsk_loop_close(bsk_loop *loop);

/* These two are for a watched handle, with its lock held. The first follows every change to it. */
void bsk_loop_update(bsk_handle_core *core);
void bsk_loop_unwatch(bsk_handle_core *core);

#endif
