/* The top of the tree. The system actor is the parent of the root and of the library's services.
 * It answers other nodes' Find, Spawn, SpawnChild and Inspect, and stops when the root has. */
#ifndef BSK_ACTOR_SYSTEM_H
#define BSK_ACTOR_SYSTEM_H

#include "busker/v1/mail.pb-c.h"
#include <busker/message.h>
#include <busker/runtime.h>

typedef Busker__V1__Find bsk_find_mail;
typedef Busker__V1__Spawn bsk_spawn_mail;
BSK_EXTERN_MESSAGE(bsk_find_mail);
BSK_EXTERN_MESSAGE(bsk_spawn_mail);

/* After a failure there are no actors. */
bsk_err bsk_system_start(bsk_runtime *rt);

void bsk_exports_free(bsk_runtime *rt);

#endif
