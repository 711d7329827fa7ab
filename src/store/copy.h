/* What must hold of a store that is copied, or copied into. */
#ifndef BSK_STORE_COPY_H
#define BSK_STORE_COPY_H

#include <busker/store.h>

/* BSK_EDAMAGED if the store is marked as an unfinished copy. Blocks on the store. */
bsk_err bsk_store_check_whole(bsk_store *store);

/* BSK_EEXISTS if a cluster has live members in the store. Blocks on the store. */
bsk_err bsk_store_check_unused(bsk_store *store);

#endif
