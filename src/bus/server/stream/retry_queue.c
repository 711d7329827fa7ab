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

enum { DEAD_LETTER_WRITE_RETRY_MS = 1000 };

typedef struct {
    bsk_due due;
    bsk_item item;
    bsk_span *span;  /* of one message */
    uint64_t number; /* with the dead-letter producer */
    size_t weight;
    char reason[];
} retry_entry;

void bsk_dead_letter_address(bsk_bytes stream, bsk_bytes group,
                             char out[static BSK_DEAD_ADDRESS_SIZE]) {
    snprintf(out, BSK_DEAD_ADDRESS_SIZE, "%.*s.dead.%.*s", BSK_SHOW(stream), BSK_SHOW(group));
}

static void wait_for(bsk_group *group, retry_entry *waiting, int64_t delay_ms) {
    bsk_channel *channel = group->tracker.channel;
    bsk_heap_add(&group->retries, &waiting->due, bsk_later(channel->now_ms, delay_ms, 1));
    bsk_channel_wake_by(channel, waiting->due.at);
}

/* Returns its span. */
static bsk_span *end_retry_entry(bsk_group *group, retry_entry *over) {
    bsk_span *span = over->span;
    group->retry_entry_weight -= over->weight;
    bsk_free(group->tracker.channel->mem, over);
    return span;
}

static bsk_err hire_dead_letter_producer(bsk_group *group) {
    bsk_channel *channel = group->tracker.channel;
    char address[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address(group->cursor.stream->address, group->entry.key, address);
    bsk_bus bus = {bsk_runtime_of(channel->ctx), true, bsk_parent(channel->ctx),
                   .max_payload = channel->config.max_payload, .uses_reserve = true};
    bsk_err err = bsk_producer_open(&bus, address, NULL, 0, &group->dead_letter_producer);
    if (!err) err = bsk_producer_attach(group->dead_letter_producer, channel->ctx);
    if (err) {
        bsk_producer_close(group->dead_letter_producer);
        group->dead_letter_producer = NULL;
    }
    return err;
}

static bsk_err publish_dead_letter(bsk_group *group, retry_entry *dying) {
    const bsk_span *span = dying->span;
    char offset[24], attempts[16];
    snprintf(offset, sizeof offset, "%" PRIu64, span->number);
    snprintf(attempts, sizeof attempts, "%" PRIu32, span->failures);
    const bsk_header added[] = {{bsk_text("busker-origin"), group->cursor.stream->address},
                                {bsk_text("busker-offset"), bsk_text(offset)},
                                {bsk_text("busker-attempts"), bsk_text(attempts)},
                                {bsk_text("busker-reason"), bsk_text(dying->reason)},
                                {bsk_text("busker-sender"), bsk_text(span->slice.batch->sender)}};
    bsk_meta meta = {.headers = added,
                     .header_count = BSK_COUNT_OF(added) - !*span->slice.batch->sender};
    return bsk_publish_copy(
        group->dead_letter_producer, bsk_batch_meta(span->slice.batch, span->slice.first),
        bsk_batch_payload(span->slice.batch, span->slice.first), &meta, &dying->number);
}

/* A redriven message holds back no retention, so it goes last. */
static void queue_dead_letter_write(bsk_group *group, retry_entry *dying) {
    const bsk_span *span = dying->span;
    bsk_heap_add(&group->unburied, &dying->due, span->origin ? INT64_MAX : (int64_t)span->number);
}

static void end_dead_letter_write(bsk_group *group, retry_entry *dying) {
    bsk_list_remove(&group->dead_letter_writes, &dying->item);
    group->dead_letter_write_count--;
}

static void slow_down(bsk_group *group) {
    group->dead_letter_write_limit = 1;
    group->dead_letter_write_ms = group->tracker.channel->now_ms + DEAD_LETTER_WRITE_RETRY_MS;
}

static void dismiss_dead_letter_producer(bsk_group *group) {
    bsk_producer_abandon(group->dead_letter_producer); /* what it has not settled is sent again */
    group->dead_letter_producer = NULL;
    BSK_FOR_EACH (retry_entry, each, &group->dead_letter_writes, item) {
        end_dead_letter_write(group, each);
        queue_dead_letter_write(group, each);
    }
}

static void bury_some(bsk_group *group) {
    bsk_channel *channel = group->tracker.channel;
    while (group->unburied.top && channel->now_ms >= group->dead_letter_write_ms &&
           group->dead_letter_write_count < BSK_OR(group->dead_letter_write_limit, SIZE_MAX)) {
        retry_entry *dying = BSK_CONTAINER(group->unburied.top, retry_entry, due);
        bsk_err err = group->dead_letter_producer ? BSK_OK : hire_dead_letter_producer(group);
        if (!err) err = publish_dead_letter(group, dying);
        if (err == BSK_EFULL && group->dead_letter_writes.first)
            break; /* an outcome will make room */
        if (err) {
            bsk_log(channel->ctx, BSK_LOG_ERROR, "cannot keep a dead letter: %s",
                    bsk_detail_of(err));
            dismiss_dead_letter_producer(group);
            slow_down(group);
            break;
        }
        bsk_heap_remove(&group->unburied, &dying->due);
        bsk_list_append(&group->dead_letter_writes, &dying->item);
        group->dead_letter_write_count++;
    }
    if (group->dead_letter_writes.first)
        bsk_channel_wake_by(channel, channel->now_ms + DEAD_LETTER_WRITE_RETRY_MS);
    else if (group->unburied.top) bsk_channel_wake_by(channel, group->dead_letter_write_ms);
    else if (group->dead_letter_producer)
        bsk_channel_wake_by(channel, channel->now_ms); /* to dismiss it */
}

/* One that has run out of memory may be unable to give its outcomes. One with nothing to do would
 * keep the dead-letter stream loaded, and make it again if it were removed. */
static void watch_dead_letter_producer(bsk_group *group) {
    if (!group->dead_letter_writes.first) {
        dismiss_dead_letter_producer(group);
    } else if (bsk_producer_flush(group->dead_letter_producer, 0) == BSK_ENOMEM) {
        dismiss_dead_letter_producer(group);
        slow_down(group);
    }
}

void bsk_group_dead_letter_written(bsk_group *group, const bsk_outcome *outcome) {
    BSK_FOR_EACH (retry_entry, each, &group->dead_letter_writes, item) {
        if (each->number >= outcome->first + outcome->count) break;
        if (each->number < outcome->first) continue;
        end_dead_letter_write(group, each);
        if (outcome->kind != BSK_ACKED) {
            queue_dead_letter_write(group, each);
            slow_down(group);
            continue;
        }
        if (group->dead_letter_write_limit)
            group->dead_letter_write_limit++; /* so it doubles with each round */
        bsk_channel_count(group->tracker.channel, group->tracker.channel->address, BSK_COUNT_DEAD,
                          1);
        bsk_group_finish(group, end_retry_entry(group, each));
    }
    bury_some(group);
}

void bsk_group_retry_later(bsk_group *group, bsk_span *span, bsk_bytes reason, int64_t delay_ms) {
    bsk_channel *channel = group->tracker.channel;
    bsk_list failed = {0};
    bsk_list_append(&failed, &span->item);
    size_t reason_size = delay_ms < 0 ? reason.size + 1 : 1;
    for (bsk_span *one; (one = bsk_spans_take(channel, &failed, (bsk_portion){1, 0}));) {
        retry_entry *added = bsk_channel_alloc(channel, sizeof *added + reason_size);
        if (!added) {
            bsk_span_free(channel, one);
            break;
        }
        one->suspect = one->deadly = false;
        added->span = one;
        added->weight = bsk_span_set_aside(channel, one) + reason_size;
        bsk_copy_line(added->reason, reason_size, reason);
        group->retry_entry_weight += added->weight;
        if (delay_ms < 0) queue_dead_letter_write(group, added);
        else wait_for(group, added, delay_ms);
    }
    bsk_spans_free(channel, &failed);
    if (delay_ms < 0) bury_some(group);
}

void bsk_group_run_retries(bsk_group *group) {
    bsk_channel *channel = group->tracker.channel;
    watch_dead_letter_producer(group);
    bury_some(group);
    for (bsk_due *due; (due = bsk_heap_pop(&group->retries, channel->now_ms));)
        bsk_list_append(&group->ready,
                        &end_retry_entry(group, BSK_CONTAINER(due, retry_entry, due))->item);
    bsk_channel_wake_by(channel, bsk_heap_next(&group->retries));
}

static void free_all(bsk_group *group, bsk_heap *retries) {
    for (bsk_due *due; (due = bsk_heap_pop(retries, BSK_NEVER));)
        bsk_span_free(group->tracker.channel,
                      end_retry_entry(group, BSK_CONTAINER(due, retry_entry, due)));
}

void bsk_group_free_retries(bsk_group *group) {
    dismiss_dead_letter_producer(group);
    free_all(group, &group->retries);
    free_all(group, &group->unburied);
}
