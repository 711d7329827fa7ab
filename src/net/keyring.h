/* The keys that are admitted, each with its grant. */
#ifndef BSK_NET_KEYRING_H
#define BSK_NET_KEYRING_H

#include "actor/internal.h"
#include "base/sync.h"
#include "base/table.h"
#include <busker/rights.h>

struct bsk_rights {
    const bsk_allocator *mem;
    bsk_spin lock; /* for the one that a network uses, whose keys can be replaced */
    bsk_table keys;
};

/* Owner: the caller has a reference. NULL if the key is not there. */
bsk_buf *bsk_keyring_find(bsk_rights *ring, bsk_bytes key);

/* The key must not be there yet. */
bsk_err bsk_keyring_put(bsk_rights *ring, const bsk_curve_key *key, bsk_buf *grant);

/* Makes it hold the keys of `rights`, which may be NULL, and the rest of `trusted` with no limits.
 * After a failure it is as it was. */
bsk_err bsk_keyring_replace(bsk_rights *ring, const bsk_rights *rights,
                            const bsk_curve_key *trusted, size_t trusted_count);

#endif
