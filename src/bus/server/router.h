/* The router, "busker.bus": the actor that every Open comes to first. It checks the address and the
 * sender's rights, and passes the Open to that address's channel, which it starts if need be. */
#ifndef BSK_BUS_SERVER_ROUTER_H
#define BSK_BUS_SERVER_ROUTER_H

#include "bus/protocol/bus.h"
#include "bus/server/channel.h"

/* Starts the router and the metrics actor, and has the streams with retention loaded. Call
 * bsk_bus_router_stop after a failure too. */
bsk_err bsk_bus_router_start(bsk_bus *bus, const bsk_bus_options *options,
                             const bsk_dead_letter_client *dead_letter_client);
void bsk_bus_router_stop(bsk_bus *bus, bool may_block);

#endif
