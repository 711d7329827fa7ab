#include "bus/server/stream/key_order.h"

typedef struct {
    bsk_entry entry;
    bsk_list blocked; /* spans of one message */
    uint8_t bytes[];
} taken_key;

static bsk_bytes key_at(bsk_slice slice, uint32_t position) {
    return bsk_meta_key(bsk_batch_meta(slice.batch, slice.first + position));
}

/* How many messages from the front have free keys. A message with no key is in no order. */
static uint32_t take_keys(bsk_key_order *order, bsk_channel *channel, bsk_slice slice) {
    for (uint32_t i = 0; i < slice.count; i++) {
        bsk_bytes key = key_at(slice, i);
        if (key.size == 0) continue;
        if (bsk_table_find(&order->keys, key)) return i;
        taken_key *taken = bsk_channel_alloc(channel, sizeof *taken + key.size);
        if (!taken) return i;
        bsk_put(taken->bytes, key);
        bsk_table_add(&order->keys, channel->mem, &taken->entry,
                      (bsk_bytes){taken->bytes, key.size});
    }
    return slice.count;
}

bsk_span *bsk_key_order_take(bsk_key_order *order, bsk_cursor *cursor, bsk_portion portion,
                             size_t room) {
    bsk_channel *channel = &cursor->stream->base;
    for (bsk_span *first;
         !channel->err && (first = BSK_OWNER(cursor->spans.first, bsk_span, item));) {
        bsk_slice most = bsk_subslice(first->slice, 0, BSK_MIN(first->slice.count, portion.count));
        most.count = bsk_slice_fitting(most, portion.weight);
        uint32_t free_count = take_keys(order, channel, most);
        if (free_count) return bsk_cursor_take(cursor, (bsk_portion){free_count, SIZE_MAX});
        taken_key *taken = BSK_TABLE_FIND(&order->keys, key_at(most, 0), taken_key);
        bsk_span *blocked = taken && order->blocked_weight < room
                                ? bsk_cursor_take(cursor, (bsk_portion){1, 0})
                                : NULL;
        if (!blocked) break;
        order->blocked_weight += bsk_span_detach(channel, blocked);
        bsk_list_append(&taken->blocked, &blocked->item);
    }
    return NULL;
}

static void free_key(bsk_key_order *order, bsk_channel *channel, taken_key *taken) {
    bsk_table_remove(&order->keys, channel->mem, &taken->entry);
    bsk_spans_free(channel, &taken->blocked);
    bsk_free(channel->mem, taken);
}

void bsk_key_order_release(bsk_key_order *order, bsk_channel *channel, bsk_slice slice,
                           bsk_list *ready) {
    for (uint32_t i = 0; order->keys.count && i < slice.count; i++) {
        taken_key *taken = BSK_TABLE_FIND(&order->keys, key_at(slice, i), taken_key);
        bsk_span *next =
            taken ? bsk_spans_take(channel, &taken->blocked, (bsk_portion){1, 0}) : NULL;
        if (next) {
            order->blocked_weight -= bsk_span_detached_weight(next);
            bsk_list_append(ready, &next->item);
        } else if (taken) {
            free_key(order, channel, taken);
        }
    }
}

void bsk_key_order_free(bsk_key_order *order, bsk_channel *channel) {
    BSK_FOR_EACH (taken_key, taken, &order->keys.entries, entry.order)
        free_key(order, channel, taken);
    order->blocked_weight = 0;
}
