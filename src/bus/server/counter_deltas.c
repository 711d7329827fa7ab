#include "bus/server/counter_deltas.h"

#include "actor/post.h"

enum { HAND_IN_MS = 1000 };

/* Both messages begin with an address. */
static bsk_err share_address(void *copy) {
    bsk_buf_ref(*(bsk_buf **)copy);
    return BSK_OK;
}

static void drop_address(void *message) {
    bsk_buf_unref(*(bsk_buf **)message);
}
BSK_MESSAGE(bsk_tally, .clone = share_address, .drop = drop_address);
BSK_MESSAGE(bsk_presence, .clone = share_address, .drop = drop_address);

bsk_err bsk_report_presence(bsk_ctx *ctx, bsk_pid steward, bsk_buf *address, bool loaded) {
    bsk_presence presence = {address, loaded};
    return bsk_send_exempt(ctx, bsk_self(ctx), steward, BSK_MSG(bsk_presence, &presence));
}

typedef struct {
    bsk_entry entry;
    bsk_tally tally;
} kept;

const char *bsk_counter_name(bsk_counter counter) {
    static const char *const names[BSK_COUNTS] = {"published", "published_bytes", "delivered",
                                                  "acked",     "failed",          "lost",
                                                  "dead",      "failed_publishes"};
    return (unsigned)counter < BSK_COUNTS ? names[counter] : "unknown";
}

bsk_tally *bsk_tally_find(bsk_tallies *tallies, const bsk_allocator *mem, bsk_buf *address) {
    kept *found = BSK_TABLE_FIND(&tallies->table, bsk_buf_bytes(address), kept);
    if (!found && (found = bsk_zalloc(mem, sizeof *found))) {
        found->tally.address = bsk_buf_ref(address);
        bsk_table_add(&tallies->table, mem, &found->entry, bsk_buf_bytes(address));
    }
    return tallies->latest = found ? &found->tally : NULL;
}

void bsk_tallies_hand_in(bsk_tallies *tallies, bsk_ctx *ctx, bsk_pid steward) {
    BSK_FOR_EACH (kept, each, &tallies->table.entries, entry.order) {
        bsk_send_exempt(ctx, bsk_self(ctx), steward, BSK_MSG(bsk_tally, &each->tally));
        bsk_table_remove(&tallies->table, &ctx->rt->mem, &each->entry);
        drop_address(&each->tally);
        bsk_free(&ctx->rt->mem, each);
    }
    *tallies = (bsk_tallies){0};
}

int64_t bsk_tallies_tend(bsk_tallies *tallies, bsk_ctx *ctx, bsk_pid steward, int64_t now_ms) {
    if (!tallies->table.count) return BSK_NEVER;
    if (!tallies->due_ms) tallies->due_ms = now_ms + HAND_IN_MS;
    if (now_ms < tallies->due_ms) return tallies->due_ms;
    bsk_tallies_hand_in(tallies, ctx, steward);
    return BSK_NEVER;
}
