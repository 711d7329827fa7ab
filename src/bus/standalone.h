/* Buses that own their runtime: those from bsk_connect and bsk_embed. */
#ifndef BSK_BUS_STANDALONE_H
#define BSK_BUS_STANDALONE_H

#include <busker/bus.h>

/* Shuts the runtime down, and then closes the store. Either may be NULL. It leaves the detail text
 * alone. */
void bsk_standalone_end(bsk_runtime *rt, bsk_store *store);

#endif
