/* A bus as its handles see it, whether the router is local or at a broker. */
#ifndef BSK_BUS_CLIENT_CONNECTION_H
#define BSK_BUS_CLIENT_CONNECTION_H

#include "bus/protocol/bus.h"

/* The caller sets `pid`. NULL if there is no memory. */
bsk_bus *bsk_bus_new(bsk_runtime *rt, bool local);

/* Stops no actor. */
void bsk_bus_free(bsk_bus *bus);

#endif
