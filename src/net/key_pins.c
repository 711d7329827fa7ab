#include "net/key_pins.h"

#include "base/memory.h"
#include "base/options.h"

enum { MOST_KEY_PINS = 4096 };

typedef struct {
    bsk_entry entry;
    bsk_table *table;
    bsk_node node;
    bsk_curve_key key;
} pin;

static pin *pin_of(const bsk_key_pins *key_pins, bsk_node node) {
    pin *found = BSK_TABLE_FIND(&key_pins->trusted, BSK_KEY(node), pin);
    return BSK_OR(found, BSK_TABLE_FIND(&key_pins->limited, BSK_KEY(node), pin));
}

static void forget(pin *old, const bsk_allocator *mem) {
    if (old) bsk_table_remove(old->table, mem, &old->entry);
    bsk_free(mem, old);
}

bool bsk_key_pins_allow(const bsk_key_pins *key_pins, bsk_node node, const bsk_curve_key *key) {
    const pin *known = pin_of(key_pins, node);
    return !known || bsk_bytes_equal(BSK_KEY(known->key), BSK_KEY(*key));
}

bsk_err bsk_key_pins_note(bsk_key_pins *key_pins, const bsk_allocator *mem, bsk_node node,
                          const bsk_curve_key *key, bool trusted) {
    pin *added = bsk_alloc(mem, sizeof *added);
    if (!added) return bsk_no_memory();
    bsk_table *table = trusted ? &key_pins->trusted : &key_pins->limited;
    *added = (pin){.table = table, .node = node, .key = *key};
    forget(pin_of(key_pins, node), mem);
    if (table->count == MOST_KEY_PINS)
        forget(BSK_OWNER(table->entries.first, pin, entry.order), mem);
    bsk_table_add(table, mem, &added->entry, BSK_KEY(added->node));
    return BSK_OK;
}

void bsk_key_pins_free(bsk_key_pins *key_pins, const bsk_allocator *mem) {
    BSK_FOR_EACH (pin, each, &key_pins->trusted.entries, entry.order) forget(each, mem);
    BSK_FOR_EACH (pin, each, &key_pins->limited.entries, entry.order) forget(each, mem);
}
