/* The top of the tree. The system actor is the parent of the root and of the library's services.
 * It answers other nodes' Find and Spawn, and stops when the root has. */
#ifndef BSK_ACTOR_SYSTEM_H
#define BSK_ACTOR_SYSTEM_H

#include <busker/runtime.h>

/* After a failure there are no actors. */
bsk_err bsk_system_start(bsk_runtime *rt);

void bsk_exports_free(bsk_runtime *rt);

#endif
