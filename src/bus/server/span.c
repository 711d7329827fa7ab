#include "bus/server/span.h"

bsk_span *bsk_span_new(bsk_channel *channel, bsk_slice slice, uint64_t number) {
    bsk_span *span = bsk_channel_alloc(channel, sizeof *span);
    if (!span) return NULL;
    *span = (bsk_span){.slice = slice, .number = number, .expires_ms = BSK_NEVER};
    bsk_batch_ref(slice.batch);
    return span;
}

void bsk_span_free(bsk_channel *channel, bsk_span *span) {
    bsk_batch_unref(span->slice.batch);
    bsk_free(channel->mem, span);
}

void bsk_spans_free(bsk_channel *channel, bsk_list *spans) {
    BSK_FOR_EACH (bsk_span, span, spans, item) bsk_span_free(channel, span);
    *spans = (bsk_list){0};
}

bool bsk_span_split(bsk_channel *channel, bsk_list *list, bsk_span *span, uint64_t count) {
    if (count >= span->slice.count) return true;
    bsk_span *rest = bsk_span_new(channel, span->slice, 0);
    if (!rest) return false;
    *rest = *span;
    rest->slice = bsk_subslice(span->slice, count, span->slice.count - count);
    rest->number += count;
    rest->tag += count;
    span->slice.count = (uint32_t)count;
    bsk_list_insert(list, &span->item, &rest->item);
    return true;
}

bsk_span *bsk_span_cut(bsk_channel *channel, bsk_list *list, bsk_span *span, bsk_range numbers) {
    if (numbers.first >= numbers.end) return NULL;
    if (numbers.first > span->number) {
        if (!bsk_span_split(channel, list, span, numbers.first - span->number)) return NULL;
        span = BSK_OWNER(span->item.next, bsk_span, item);
    }
    return bsk_span_split(channel, list, span, numbers.end - numbers.first) ? span : NULL;
}

void bsk_spans_extract(bsk_channel *channel, bsk_list *from, const bsk_span *like, bsk_list *to) {
    BSK_FOR_EACH (bsk_span, span, from, item) {
        bsk_span *part = bsk_span_cut(channel, from, span, bsk_span_overlap(span, like));
        if (!part) continue;
        bsk_list_remove(from, &part->item);
        bsk_list_append(to, &part->item);
    }
}

void bsk_spans_put_back(bsk_list *list, bsk_span *span) {
    bsk_item *after = NULL;
    BSK_FOR_EACH (bsk_span, each, list, item) {
        if (each->origin != span->origin || each->number > span->number) break;
        after = &each->item;
    }
    bsk_list_insert(list, after, &span->item);
}

bsk_span *bsk_spans_take(bsk_channel *channel, bsk_list *list, bsk_portion portion) {
    bsk_span *span = BSK_OWNER(list->first, bsk_span, item);
    if (!span) return NULL;
    bsk_slice most = bsk_subslice(span->slice, 0, BSK_MIN(span->slice.count, portion.count));
    if (!bsk_span_split(channel, list, span, bsk_slice_fitting(most, portion.weight))) return NULL;
    bsk_list_remove(list, &span->item);
    return span;
}

uint64_t bsk_spans_count(const bsk_list *spans) {
    uint64_t count = 0;
    BSK_FOR_EACH (bsk_span, span, spans, item) count += span->slice.count;
    return count;
}

uint64_t bsk_stored_life_ms(const bsk_channel *channel, int64_t expires_ms) {
    if (!expires_ms) return 0;
    int64_t wall_ms = BSK_MAX(bsk_wall_ns(channel->ctx->rt) / BSK_MS_NS, 0);
    return (uint64_t)BSK_MAX(expires_ms - wall_ms, 1);
}

bsk_deliver_mail bsk_span_delivery(const bsk_channel *channel, const bsk_span *span) {
    uint64_t life_ms = span->expires_ms == BSK_NEVER
                           ? bsk_stored_life_ms(channel, span->slice.batch->expires_ms)
                           : (uint64_t)BSK_MAX(span->expires_ms - channel->now_ms, 1);
    return (bsk_deliver_mail){.slice = span->slice,
                              .address = channel->address,
                              .attempt = span->failures + 1,
                              .stamp = span->stamp,
                              .offset = span->number,
                              .source = span->origin,
                              .identity = span->identity,
                              .expires_ms = life_ms,
                              .time_ns = span->time_ns};
}

size_t bsk_span_detach(bsk_channel *channel, bsk_span *span) {
    bsk_batch *batch = span->slice.batch, *alone;
    if (batch->count > 1 && bsk_channel_ok(channel, bsk_slice_copy(span->slice, &alone))) {
        span->slice = bsk_whole(alone);
        bsk_batch_unref(batch);
    }
    return bsk_span_detached_weight(span);
}
