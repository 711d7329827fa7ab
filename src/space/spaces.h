/* src/space has Spaces: versioned maps of Things, each Space being one entity of the built-in
 * application "spaces". It may use app/ and all that app/ may. The rules (rules.c) run in the
 * entity on the host, and again in each proxy's follower actor, on the workers. Snapshots never
 * change, so any thread may read them. */
#ifndef BSK_SPACE_SPACES_H
#define BSK_SPACE_SPACES_H

#include "app/server.h"
#include "bus/protocol/bus.h"
#include <busker/space.h>

struct bsk_spaces {
    bsk_runtime *rt;
    bsk_app *app;
    bsk_bus *bus;
    bsk_bus_cache *proxies; /* the bus's shared proxies, by the Space's name */
    uint64_t max_bytes;     /* of a host */
};

#endif
