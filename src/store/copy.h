/* The mark that a store bears while it is being copied into. */
#ifndef BSK_STORE_COPY_H
#define BSK_STORE_COPY_H

#include <busker/store.h>

/* BSK_EDAMAGED if it bears that mark. Blocks on the store. */
bsk_err bsk_store_check_whole(bsk_store *store);

#endif
