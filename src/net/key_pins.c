#include "net/key_pins.h"

#include "base/memory.h"
#include "base/options.h"

enum { MOST_KEY_PINS = 4096 };

typedef struct {
    bsk_entry entry;
    bsk_table *table;
    bsk_node node;
    bsk_curve_key key;
} claim;

static claim *claim_to(const bsk_key_pins *key_pins, bsk_node node) {
    claim *found = BSK_TABLE_FIND(&key_pins->trusted, BSK_KEY(node), claim);
    return BSK_OR(found, BSK_TABLE_FIND(&key_pins->limited, BSK_KEY(node), claim));
}

static void forget(claim *old, const bsk_allocator *mem) {
    if (old) bsk_table_remove(old->table, mem, &old->entry);
    bsk_free(mem, old);
}

bool bsk_key_pins_allow(const bsk_key_pins *key_pins, bsk_node node, const bsk_curve_key *key) {
    const claim *known = claim_to(key_pins, node);
    return !known || bsk_bytes_equal(BSK_KEY(known->key), BSK_KEY(*key));
}

bsk_err bsk_key_pins_note(bsk_key_pins *key_pins, const bsk_allocator *mem, bsk_node node,
                          const bsk_curve_key *key, bool trusted) {
    claim *added = bsk_alloc(mem, sizeof *added);
    if (!added) return bsk_no_memory();
    bsk_table *table = trusted ? &key_pins->trusted : &key_pins->limited;
    *added = (claim){.table = table, .node = node, .key = *key};
    forget(claim_to(key_pins, node), mem);
    if (table->count == MOST_KEY_PINS)
        forget(BSK_OWNER(table->entries.first, claim, entry.order), mem);
    bsk_table_add(table, mem, &added->entry, BSK_KEY(added->node));
    return BSK_OK;
}

void bsk_key_pins_free(bsk_key_pins *key_pins, const bsk_allocator *mem) {
    BSK_FOR_EACH (claim, each, &key_pins->trusted.entries, entry.order) forget(each, mem);
    BSK_FOR_EACH (claim, each, &key_pins->limited.entries, entry.order) forget(each, mem);
}
