#include "net/keyring.h"

#include "base/memory.h"

typedef struct {
    bsk_entry entry;
    bsk_curve_key key;
    bsk_buf *grant;
} admitted;

bsk_err bsk_rights_new(bsk_rights **out) {
    *out = bsk_zalloc(NULL, sizeof **out);
    return *out ? BSK_OK : bsk_no_memory();
}

static void empty(bsk_table *keys, const bsk_allocator *mem) {
    BSK_FOR_EACH (admitted, each, &keys->entries, entry.order) {
        bsk_table_remove(keys, mem, &each->entry);
        bsk_buf_unref(each->grant);
        bsk_free(mem, each);
    }
}

void bsk_rights_free(bsk_rights *rights) {
    if (!rights) return;
    empty(&rights->keys, rights->mem);
    bsk_free(rights->mem, rights);
}

bsk_buf *bsk_keyring_find(bsk_rights *ring, bsk_bytes key) {
    bsk_spin_lock(&ring->lock);
    const admitted *found = BSK_TABLE_FIND(&ring->keys, key, admitted);
    bsk_buf *grant = found ? bsk_buf_ref(found->grant) : NULL;
    bsk_spin_unlock(&ring->lock);
    return grant;
}

bsk_err bsk_keyring_put(bsk_rights *ring, const bsk_curve_key *key, bsk_buf *grant) {
    admitted *added = bsk_alloc(ring->mem, sizeof *added);
    if (!added) return bsk_no_memory();
    *added = (admitted){.key = *key, .grant = bsk_buf_ref(grant)};
    bsk_table_add(&ring->keys, ring->mem, &added->entry, BSK_KEY(added->key));
    return BSK_OK;
}

static bsk_err fill(bsk_rights *ring, const bsk_rights *rights, const bsk_curve_key *trusted,
                    size_t trusted_count) {
    static const bsk_grant unlimited = {.plain_rights = 1U << BSK_RIGHT_EVERYTHING};
    bsk_buf *grant;
    bsk_err err = bsk_buf_new(ring->mem, BSK_KEY(unlimited), &grant);
    if (rights)
        BSK_FOR_EACH (admitted, each, &rights->keys.entries, entry.order)
            if (!err) err = bsk_keyring_put(ring, &each->key, each->grant);
    for (size_t i = 0; !err && i < trusted_count; i++)
        if (!bsk_table_find(&ring->keys, BSK_KEY(trusted[i])))
            err = bsk_keyring_put(ring, &trusted[i], grant);
    bsk_buf_unref(grant);
    return err;
}

bsk_err bsk_keyring_replace(bsk_rights *ring, const bsk_rights *rights,
                            const bsk_curve_key *trusted, size_t trusted_count) {
    bsk_rights other = {.mem = ring->mem};
    bsk_err err = fill(&other, rights, trusted, trusted_count);
    if (!err) {
        bsk_spin_lock(&ring->lock);
        bsk_table old = ring->keys;
        ring->keys = other.keys;
        bsk_spin_unlock(&ring->lock);
        other.keys = old;
    }
    empty(&other.keys, ring->mem);
    return err;
}
