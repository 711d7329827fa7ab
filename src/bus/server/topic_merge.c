#include "bus/server/topic_merge.h"

static bool has_same_origin(const bsk_batch *a, const bsk_batch *b) {
    return a == b || (bsk_bytes_equal(bsk_buf_bytes(a->producer), bsk_buf_bytes(b->producer)) &&
                      strcmp(a->sender, b->sender) == 0);
}

void bsk_merged_add(bsk_channel *channel, bsk_subscriber *to, bsk_merged_delivery *merged,
                    bsk_buf *address, bsk_slice slice) {
    if (merged->like && (!has_same_origin(merged->like, slice.batch) ||
                         merged->messages.count + slice.count > BSK_BATCH_MESSAGES ||
                         bsk_slice_weight(slice) > BSK_BATCH_BYTES))
        bsk_merged_send(channel, to, merged);
    if (!merged->like) {
        merged->like = bsk_batch_ref(slice.batch);
        merged->last_address = merged->first_address = bsk_buf_ref(address);
    }
    bsk_bytes text = address == merged->last_address ? bsk_text("") : bsk_buf_bytes(address);
    uint8_t *out = bsk_buffer_reserve(&merged->addresses, channel->mem, text.size + slice.count);
    bsk_err err =
        out ? bsk_open_batch_add_slice(&merged->messages, channel->mem, slice) : bsk_no_memory();
    if (!bsk_channel_ok(channel, err) || !out) return;
    memset(bsk_put(out, text), 0, slice.count);
    merged->addresses.size += text.size + slice.count;
    merged->last_address = address;
    bsk_channel_count(channel, address, BSK_COUNT_DELIVERED, slice.count);
    /* A subscriber frees its window by whole batches. */
    if (bsk_merged_weight(merged) >= BSK_MIN(BSK_BATCH_BYTES, to->session.window / 4))
        bsk_merged_send(channel, to, merged);
}

void bsk_merged_send(bsk_channel *channel, bsk_subscriber *to, bsk_merged_delivery *merged) {
    const bsk_allocator *mem = channel->mem;
    bsk_deliver_mail deliver = {.address = merged->first_address, .attempt = 1};
    bsk_batch *batch = NULL;
    if (merged->messages.count &&
        bsk_channel_ok(channel, bsk_open_batch_seal(&merged->messages, mem, &batch)) &&
        bsk_channel_ok(
            channel, bsk_buf_new(mem, bsk_buffer_bytes(&merged->addresses), &deliver.addresses))) {
        memcpy(batch->sender, merged->like->sender, sizeof batch->sender);
        bsk_batch_set_producer(batch, merged->like->producer);
        deliver.slice = bsk_whole(batch);
        bsk_subscriber_deliver(channel, to, deliver);
    }
    bsk_batch_unref(batch);
    bsk_buf_unref(deliver.addresses);
    bsk_open_batch_free(&merged->messages, mem);
    bsk_buffer_free(&merged->addresses, mem);
    bsk_buf_unref(merged->first_address);
    bsk_batch_unref(merged->like);
    *merged = (bsk_merged_delivery){0};
}
