/* The handle on Spaces, for the proxies' use. */
#ifndef BSK_SPACE_SPACES_H
#define BSK_SPACE_SPACES_H

#include <busker/space.h>

#define BSK_SPACES_APP "spaces"
#define BSK_SPACE_TYPE "space"

struct bsk_spaces {
    bsk_runtime *rt;
    bsk_app *app;
    uint64_t max_bytes; /* of a host */
};

#endif
