/* A group's failed messages. One that is out of attempts is published to the dead-letter stream by
 * an ordinary producer, and acked only once that is synced: a crash leaves it there, or pending.
 *
 * A full store takes dead letters into its reserve, which is small. After a refusal they go singly
 * at first, lowest offset first, so that retention by acks can make room for the rest. */
#include "base/wire.h"
#include "bus/client/producer.h"
#include "bus/server/stream/group.h"
#include <inttypes.h>
#include <stdio.h>

enum { BURIAL_RETRY_MS = 1000 };

typedef struct {
    bsk_due due;
    bsk_item item;
    bsk_span *span;  /* of one message */
    uint64_t number; /* with the undertaker */
    size_t weight;
    char reason[];
} setback;

void bsk_dead_letter_address(bsk_bytes stream, bsk_bytes group,
                             char out[static BSK_DEAD_ADDRESS_SIZE]) {
    snprintf(out, BSK_DEAD_ADDRESS_SIZE, "%.*s.dead.%.*s", BSK_SHOW(stream), BSK_SHOW(group));
}

static void wait_for(bsk_group *group, setback *waiting, int64_t delay_ms) {
    bsk_channel *channel = group->ledger.channel;
    bsk_heap_add(&group->setbacks, &waiting->due, bsk_later(channel->now_ms, delay_ms, 1));
    bsk_channel_wake_by(channel, waiting->due.at);
}

/* Returns its span. */
static bsk_span *end_setback(bsk_group *group, setback *over) {
    bsk_span *span = over->span;
    group->setback_weight -= over->weight;
    bsk_free(group->ledger.channel->mem, over);
    return span;
}

static bsk_err hire_undertaker(bsk_group *group) {
    bsk_channel *channel = group->ledger.channel;
    char address[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address(group->tap.stream->address, group->entry.key, address);
    bsk_bus bus = {bsk_runtime_of(channel->ctx), true, bsk_parent(channel->ctx),
                   .max_payload = channel->config.max_payload, .uses_reserve = true};
    bsk_err err = bsk_producer_open(&bus, address, NULL, 0, &group->undertaker);
    if (!err) err = bsk_producer_attach(group->undertaker, channel->ctx);
    if (err) {
        bsk_producer_close(group->undertaker);
        group->undertaker = NULL;
    }
    return err;
}

static bsk_err publish_dead_letter(bsk_group *group, setback *dying) {
    const bsk_span *span = dying->span;
    char offset[24], attempts[16];
    snprintf(offset, sizeof offset, "%" PRIu64, span->number);
    snprintf(attempts, sizeof attempts, "%" PRIu32, span->failures);
    const bsk_header added[] = {{bsk_text("busker-origin"), group->tap.stream->address},
                                {bsk_text("busker-offset"), bsk_text(offset)},
                                {bsk_text("busker-attempts"), bsk_text(attempts)},
                                {bsk_text("busker-reason"), bsk_text(dying->reason)},
                                {bsk_text("busker-sender"), bsk_text(span->slice.batch->sender)}};
    bsk_meta meta = {.headers = added,
                     .header_count = BSK_COUNT_OF(added) - !*span->slice.batch->sender};
    return bsk_publish_copy(group->undertaker, bsk_batch_meta(span->slice.batch, span->slice.first),
                            bsk_batch_payload(span->slice.batch, span->slice.first), &meta,
                            &dying->number);
}

/* A redriven message holds back no retention, so it goes last. */
static void queue_burial(bsk_group *group, setback *dying) {
    const bsk_span *span = dying->span;
    bsk_heap_add(&group->unburied, &dying->due, span->origin ? INT64_MAX : (int64_t)span->number);
}

static void end_burial(bsk_group *group, setback *dying) {
    bsk_list_remove(&group->burials, &dying->item);
    group->burial_count--;
}

static void slow_down(bsk_group *group) {
    group->burial_limit = 1;
    group->burial_ms = group->ledger.channel->now_ms + BURIAL_RETRY_MS;
}

static void dismiss_undertaker(bsk_group *group) {
    bsk_producer_abandon(group->undertaker); /* what it has not settled is sent again */
    group->undertaker = NULL;
    BSK_FOR_EACH (setback, each, &group->burials, item) {
        end_burial(group, each);
        queue_burial(group, each);
    }
}

static void bury_some(bsk_group *group) {
    bsk_channel *channel = group->ledger.channel;
    while (group->unburied.top && channel->now_ms >= group->burial_ms &&
           group->burial_count < BSK_OR(group->burial_limit, SIZE_MAX)) {
        setback *dying = BSK_CONTAINER(group->unburied.top, setback, due);
        bsk_err err = group->undertaker ? BSK_OK : hire_undertaker(group);
        if (!err) err = publish_dead_letter(group, dying);
        if (err == BSK_EFULL && group->burials.first) break; /* an outcome will make room */
        if (err) {
            bsk_log(channel->ctx, BSK_LOG_ERROR, "cannot keep a dead letter: %s",
                    bsk_detail_of(err));
            dismiss_undertaker(group);
            slow_down(group);
            break;
        }
        bsk_heap_remove(&group->unburied, &dying->due);
        bsk_list_append(&group->burials, &dying->item);
        group->burial_count++;
    }
    if (group->burials.first) bsk_channel_wake_by(channel, channel->now_ms + BURIAL_RETRY_MS);
    else if (group->unburied.top) bsk_channel_wake_by(channel, group->burial_ms);
    else if (group->undertaker) bsk_channel_wake_by(channel, channel->now_ms); /* to dismiss it */
}

/* One that has run out of memory may be unable to give its outcomes. One with nothing to do would
 * keep the dead-letter stream loaded, and make it again if it were removed. */
static void watch_undertaker(bsk_group *group) {
    if (!group->burials.first) {
        dismiss_undertaker(group);
    } else if (bsk_producer_flush(group->undertaker, 0) == BSK_ENOMEM) {
        dismiss_undertaker(group);
        slow_down(group);
    }
}

void bsk_group_hear_burial(bsk_group *group, const bsk_outcome *outcome) {
    BSK_FOR_EACH (setback, each, &group->burials, item) {
        if (each->number >= outcome->first + outcome->count) break;
        if (each->number < outcome->first) continue;
        end_burial(group, each);
        if (outcome->kind != BSK_ACKED) {
            queue_burial(group, each);
            slow_down(group);
            continue;
        }
        if (group->burial_limit) group->burial_limit++; /* so it doubles with each round */
        bsk_channel_count(group->ledger.channel, group->ledger.channel->address, BSK_COUNT_DEAD, 1);
        bsk_group_finish(group, end_setback(group, each));
    }
    bury_some(group);
}

void bsk_group_set_back(bsk_group *group, bsk_span *span, bsk_bytes reason, int64_t delay_ms) {
    bsk_channel *channel = group->ledger.channel;
    bsk_list failed = {0};
    bsk_list_append(&failed, &span->item);
    size_t reason_size = delay_ms < 0 ? reason.size + 1 : 1;
    for (bsk_span *one; (one = bsk_spans_take(channel, &failed, (bsk_portion){1, 0}));) {
        setback *added = bsk_channel_alloc(channel, sizeof *added + reason_size);
        if (!added) {
            bsk_span_free(channel, one);
            break;
        }
        one->suspect = one->deadly = false;
        added->span = one;
        added->weight = bsk_span_set_aside(channel, one) + reason_size;
        bsk_copy_line(added->reason, reason_size, reason);
        group->setback_weight += added->weight;
        if (delay_ms < 0) queue_burial(group, added);
        else wait_for(group, added, delay_ms);
    }
    bsk_spans_free(channel, &failed);
    if (delay_ms < 0) bury_some(group);
}

void bsk_group_run_setbacks(bsk_group *group) {
    bsk_channel *channel = group->ledger.channel;
    watch_undertaker(group);
    bury_some(group);
    for (bsk_due *due; (due = bsk_heap_pop(&group->setbacks, channel->now_ms));)
        bsk_list_append(&group->ready, &end_setback(group, BSK_CONTAINER(due, setback, due))->item);
    bsk_channel_wake_by(channel, bsk_heap_next(&group->setbacks));
}

static void free_all(bsk_group *group, bsk_heap *setbacks) {
    for (bsk_due *due; (due = bsk_heap_pop(setbacks, BSK_NEVER));)
        bsk_span_free(group->ledger.channel, end_setback(group, BSK_CONTAINER(due, setback, due)));
}

void bsk_group_free_setbacks(bsk_group *group) {
    dismiss_undertaker(group);
    free_all(group, &group->setbacks);
    free_all(group, &group->unburied);
}
