/* Which key each node id has been seen with, so that no other key can take the id, and its mail,
 * while that node has no link. Only the latest pins are kept. Keys with limited rights have
 * their own table, so that they cannot evict the pins of trusted keys. */
#ifndef BSK_NET_KEY_PINS_H
#define BSK_NET_KEY_PINS_H

#include "base/table.h"
#include <busker/key.h>
#include <busker/pid.h>

/* Zeroed, it is empty. */
typedef struct {
    bsk_table trusted, limited;
} bsk_key_pins;

bool bsk_key_pins_allow(const bsk_key_pins *key_pins, bsk_node node, const bsk_curve_key *key);

/* Replaces any earlier pin of that id. */
bsk_err bsk_key_pins_note(bsk_key_pins *key_pins, const bsk_allocator *mem, bsk_node node,
                          const bsk_curve_key *key, bool trusted);

void bsk_key_pins_free(bsk_key_pins *key_pins, const bsk_allocator *mem);

#endif
