/* A store stays open for as long as the library may call it, whenever the program closes it. */
#ifndef BSK_STORE_LIFETIME_H
#define BSK_STORE_LIFETIME_H

#include <busker/runtime.h>
#include <busker/store.h>

/* One bus's, application's or cluster's use of a store. The runtime owns it. */
typedef struct bsk_store_use bsk_store_use;

/* The use lasts until bsk_store_use_end, or else until the runtime has shut down. */
bsk_err bsk_store_use_begin(bsk_runtime *rt, bsk_store *store, bsk_store_use **out);

/* For a user whose actors have all ended. NULL is ignored. Blocks, while their last writes are
 * made. */
void bsk_store_use_end(bsk_store_use *use);

#endif
