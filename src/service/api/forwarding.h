/* Settling a lease that another node of the cluster holds. An actor on each side carries the order
 * between the two APIs' threads. */
#ifndef SERVICE_API_FORWARDING_H
#define SERVICE_API_FORWARDING_H

#include "leases.h"

typedef struct lease_forwarding lease_forwarding;

/* As lease_settle, but `done` always comes later. It copies the order. */
bsk_err lease_forward(api_server *server, bsk_node holder, const lease_order *order,
                      lease_settler *settler, lease_forwarding **out);

/* `done` will not be called. */
void lease_forwarding_leave(lease_forwarding *self);

/* Starts the actor that takes other nodes' orders. It uses the server until it has stopped. */
bsk_err lease_receiver_spawn(api_server *server, bsk_pid *out);

#endif
