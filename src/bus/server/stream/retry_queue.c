/* A group's failed messages, each waiting for the time of its next attempt. */
#include "bus/server/stream/group.h"

typedef struct {
    bsk_due due;
    bsk_span *span; /* of one message */
} retry;

void bsk_group_retry_later(bsk_group *group, bsk_span *span, int64_t delay_ms) {
    bsk_channel *channel = group->tracker.channel;
    bsk_list rest = {0};
    bsk_list_append(&rest, &span->item);
    for (bsk_span *one; (one = bsk_spans_take(channel, &rest, (bsk_portion){1, 0}));) {
        retry *added = bsk_channel_alloc(channel, sizeof *added);
        if (!added) {
            bsk_span_free(channel, one);
            break;
        }
        one->redelivery = one->isolate = false;
        added->span = one;
        group->retry_weight += bsk_span_detach(channel, one);
        bsk_heap_add(&group->retries, &added->due, bsk_later(channel->now_ms, delay_ms, 1));
        bsk_channel_wake_by(channel, added->due.at);
    }
    bsk_spans_free(channel, &rest);
}

void bsk_group_release_retries(bsk_group *group, int64_t until_ms) {
    bsk_channel *channel = group->tracker.channel;
    for (bsk_due *due; (due = bsk_heap_pop(&group->retries, until_ms));) {
        retry *next = BSK_CONTAINER(due, retry, due);
        group->retry_weight -= bsk_span_detached_weight(next->span);
        bsk_list_append(&group->ready, &next->span->item);
        bsk_free(channel->mem, next);
    }
    bsk_channel_wake_by(channel, bsk_heap_next(&group->retries));
}
