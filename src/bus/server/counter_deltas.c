#include "bus/server/counter_deltas.h"

#include "actor/internal.h"

enum { FLUSH_MS = 1000 };

/* Both messages begin with an address. */
static bsk_err share_address(void *copy) {
    bsk_buf_ref(*(bsk_buf **)copy);
    return BSK_OK;
}

static void drop_address(void *message) {
    bsk_buf_unref(*(bsk_buf **)message);
}
BSK_MESSAGE(bsk_counter_delta, .clone = share_address, .drop = drop_address);
BSK_MESSAGE(bsk_presence, .clone = share_address, .drop = drop_address);

bsk_err bsk_report_presence(bsk_ctx *ctx, bsk_pid metrics, bsk_buf *address, bool loaded) {
    bsk_presence presence = {address, loaded};
    return bsk_send_exempt(ctx, bsk_self(ctx), metrics, BSK_MSG(bsk_presence, &presence));
}

typedef struct {
    bsk_entry entry;
    bsk_counter_delta delta;
} delta_entry;

const char *bsk_counter_name(bsk_counter counter) {
    static const char *const names[BSK_COUNTS] = {"published", "published_bytes",  "delivered",
                                                  "acked",     "failed",           "lost",
                                                  "dead",      "failed_publishes", "duplicates"};
    return (unsigned)counter < BSK_COUNTS ? names[counter] : "unknown";
}

bsk_counter_delta *bsk_counter_delta_find(bsk_counter_deltas *deltas, const bsk_allocator *mem,
                                          bsk_buf *address) {
    delta_entry *found = BSK_TABLE_FIND(&deltas->table, bsk_buf_bytes(address), delta_entry);
    if (!found && (found = bsk_zalloc(mem, sizeof *found))) {
        found->delta.address = bsk_buf_ref(address);
        bsk_table_add(&deltas->table, mem, &found->entry, bsk_buf_bytes(address));
    }
    return deltas->latest = found ? &found->delta : NULL;
}

void bsk_counter_deltas_flush(bsk_counter_deltas *deltas, bsk_ctx *ctx, bsk_pid metrics) {
    BSK_FOR_EACH (delta_entry, each, &deltas->table.entries, entry.order) {
        bsk_send_exempt(ctx, bsk_self(ctx), metrics, BSK_MSG(bsk_counter_delta, &each->delta));
        bsk_table_remove(&deltas->table, bsk_allocator_of(ctx->rt), &each->entry);
        drop_address(&each->delta);
        bsk_free(bsk_allocator_of(ctx->rt), each);
    }
    *deltas = (bsk_counter_deltas){.flushes = deltas->flushes + 1};
}

int64_t bsk_counter_deltas_tick(bsk_counter_deltas *deltas, bsk_ctx *ctx, bsk_pid metrics,
                                int64_t now_ms) {
    if (!deltas->table.count) return BSK_NEVER;
    if (!deltas->due_ms) deltas->due_ms = now_ms + FLUSH_MS;
    if (now_ms < deltas->due_ms) return deltas->due_ms;
    bsk_counter_deltas_flush(deltas, ctx, metrics);
    return BSK_NEVER;
}
