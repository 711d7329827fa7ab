/* The directory that nodes register with, and the actor that keeps this node registered. */
#ifndef BSK_NET_DIRECTORY_H
#define BSK_NET_DIRECTORY_H

#include "busker/v1/directory.pb-c.h"
#include <busker/message.h>
#include <busker/net.h>

#define BSK_DIRECTORY_NAME "busker.directory"

typedef Busker__V1__Entry bsk_directory_entry;
typedef Busker__V1__LookUp bsk_look_up;
BSK_EXTERN_MESSAGE(bsk_directory_entry);
BSK_EXTERN_MESSAGE(bsk_look_up);

bsk_err bsk_directory_spawn(bsk_runtime *rt, bsk_pid *out);

/* In directory_client.c. It registers with whichever directory the resolver finds, and again
 * whenever that one is lost. */
bsk_err bsk_directory_client_spawn(bsk_net *net, bsk_pid resolver);

#endif
