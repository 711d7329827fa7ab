/* What a queue remembers of a producer, so that a job which is resent after a broken link does not
 * run again: which of its messages are running, and the outcomes that it may not have heard. */
#include "bus/server/queue.h"

enum { DEFAULT_MAX_DELIVERIES = 10 };

typedef struct {
    bsk_item item;
    bsk_range numbers;
    uint64_t serial; /* among the Outcomes of its session */
    bsk_publish_result result;
    char data[];
} kept_outcome;

static void free_outcome(bsk_queue *queue, bsk_list *list, kept_outcome *outcome) {
    bsk_list_remove(list, &outcome->item);
    bsk_free(queue->base.mem, outcome);
}

static void free_producer(bsk_queue *queue, bsk_queue_producer *producer) {
    const bsk_allocator *mem = queue->base.mem;
    BSK_FOR_EACH (kept_outcome, each, &producer->sent_outcomes, item) bsk_free(mem, each);
    BSK_FOR_EACH (kept_outcome, each, &producer->unsent_outcomes, item) bsk_free(mem, each);
    bsk_ranges_free(&producer->running, mem);
    bsk_ranges_free(&producer->unresent, mem);
    bsk_ranges_free(&producer->acked, mem);
    bsk_table_remove(&queue->producers, mem, &producer->entry);
    bsk_free(mem, producer);
}

bsk_err bsk_queue_producer_open(bsk_queue *queue, bsk_queue_session *session,
                                const bsk_open_mail *open, bool *is_new) {
    bsk_channel *channel = &queue->base;
    /* Producers' own ids are odd, and those made here even. */
    uint64_t id = open->producer_id ? open->producer_id | 1 : 2 * ++queue->ids_made;
    bsk_queue_producer *producer = bsk_queue_producer_of(queue, id);
    if (producer && strcmp(producer->sender, session->base.session.sender) != 0)
        return bsk_fail(BSK_EDENIED, "that producer's id belongs to another sender");
    if (producer && producer->session) {
        producer->session->session.replaced = true;
        bsk_channel_close_session(channel, &producer->session->session, BSK_OK, "it opened again");
    }
    *is_new = !producer;
    if (producer) {
        bsk_list_remove(&queue->absent_producers, &producer->absence);
    } else {
        if (!(producer = bsk_zalloc(channel->mem, sizeof *producer))) return bsk_no_memory();
        *producer = (bsk_queue_producer){.id = id, .resumes = open->producer_id != 0};
        memcpy(producer->sender, session->base.session.sender, sizeof producer->sender);
        bsk_table_add(&queue->producers, channel->mem, &producer->entry, BSK_KEY(producer->id));
    }
    producer->max_deliveries = BSK_OR(open->max_deliveries, DEFAULT_MAX_DELIVERIES);
    producer->session = &session->base;
    session->producer = producer;
    return BSK_OK;
}

static void start_grace(bsk_queue *queue, bsk_queue_producer *producer) {
    producer->forget_ms = queue->base.now_ms + BSK_GRACE_MS;
    bsk_channel_wake_by(&queue->base, producer->forget_ms);
}

void bsk_queue_producer_close(bsk_queue *queue, bsk_queue_producer *producer, bool may_come_back) {
    if (!may_come_back || !producer->resumes) {
        free_producer(queue, producer);
        return;
    }
    producer->session = NULL;
    producer->sent_bytes = 0;
    bsk_ranges_clear(&producer->unresent);
    bsk_channel_ok(&queue->base, bsk_buffer_append(&producer->unresent.storage, queue->base.mem,
                                                   bsk_buffer_bytes(&producer->running.storage)));
    BSK_FOR_EACH (kept_outcome, each, &producer->sent_outcomes, item) {
        bsk_list_remove(&producer->sent_outcomes, &each->item);
        bsk_list_append(&producer->unsent_outcomes, &each->item);
    }
    bsk_list_append(&queue->absent_producers, &producer->absence);
    start_grace(queue, producer);
}

void bsk_queue_forget_producers(bsk_queue *queue, int64_t now_ms) {
    BSK_FOR_EACH (bsk_queue_producer, each, &queue->absent_producers, absence) {
        if (now_ms < each->forget_ms) {
            bsk_channel_wake_by(&queue->base, each->forget_ms);
            continue;
        }
        if (now_ms != BSK_NEVER && bsk_ranges_count(&each->running)) continue;
        bsk_list_remove(&queue->absent_producers, &each->absence);
        free_producer(queue, each);
    }
}

static bool is_plain_ack(bsk_publish_result result) {
    return result.kind == BSK_ACKED && !result.data.size;
}

static void keep_outcome(bsk_queue *queue, bsk_list *list, bsk_range numbers, uint64_t serial,
                         bsk_publish_result result) {
    kept_outcome *kept = bsk_channel_alloc(&queue->base, sizeof *kept + result.data.size);
    if (!kept) return;
    *kept = (kept_outcome){.numbers = numbers, .serial = serial, .result = result};
    bsk_put(kept->data, result.data);
    kept->result.data.data = kept->data;
    bsk_list_append(list, &kept->item);
}

static void forget_first_sent(bsk_queue *queue, bsk_queue_producer *producer) {
    kept_outcome *first = BSK_OWNER(producer->sent_outcomes.first, kept_outcome, item);
    producer->sent_bytes -= sizeof *first + first->result.data.size;
    free_outcome(queue, &producer->sent_outcomes, first);
}

/* A call is never resent, so its outcome is not kept. */
static void send_outcome(bsk_queue *queue, bsk_queue_producer *producer, uint64_t first,
                         bsk_slice slice, bool call, bsk_publish_result result) {
    bsk_publisher_complete(&queue->base, producer->session, first, slice, result);
    if (is_plain_ack(result)) return;
    uint64_t serial = producer->session->outcomes_sent;
    if (!producer->resumes || call) return;
    keep_outcome(queue, &producer->sent_outcomes, (bsk_range){first, first + slice.count}, serial,
                 result);
    producer->sent_bytes += sizeof(kept_outcome) + result.data.size;
    /* Only a producer that never confirms gets this far. */
    while (producer->sent_outcomes.first && producer->sent_bytes > queue->base.config.max_window)
        forget_first_sent(queue, producer);
}

void bsk_queue_complete(bsk_queue *queue, bsk_span *span, bsk_publish_result result) {
    bsk_channel *channel = &queue->base;
    bsk_queue_producer *producer = bsk_queue_producer_of(queue, span->origin);
    bsk_range all = bsk_span_numbers(span);
    for (bsk_range rest = all; producer && rest.first < rest.end;) {
        bsk_range heard = bsk_ranges_first_gap(&producer->unresent, rest);
        if (!producer->session) heard.first = heard.end = rest.end;
        if (rest.first < heard.first && !is_plain_ack(result) && !span->call)
            keep_outcome(queue, &producer->unsent_outcomes, (bsk_range){rest.first, heard.first}, 0,
                         result);
        if (heard.first < heard.end)
            send_outcome(
                queue, producer, heard.first,
                bsk_subslice(span->slice, heard.first - all.first, heard.end - heard.first),
                span->call, result);
        rest.first = heard.end;
    }
    if (producer && producer->resumes) {
        bsk_channel_ok(channel, bsk_ranges_remove(&producer->running, channel->mem, all));
        bsk_channel_ok(channel, bsk_ranges_remove(&producer->unresent, channel->mem, all));
        if (result.kind == BSK_ACKED)
            bsk_channel_ok(channel, bsk_ranges_add(&producer->acked, channel->mem, all));
        if (!producer->session) start_grace(queue, producer);
    }
    bsk_span_free(channel, span);
}

/* The outcome for the first of those numbers, if there is one. It shortens the range to the numbers
 * that share that answer. */
static kept_outcome *find_unsent(const bsk_queue_producer *producer, bsk_range *numbers) {
    BSK_FOR_EACH (kept_outcome, each, &producer->unsent_outcomes, item) {
        if (each->numbers.end <= numbers->first) continue;
        bool has_first = each->numbers.first <= numbers->first;
        numbers->end = BSK_MIN(numbers->end, has_first ? each->numbers.end : each->numbers.first);
        if (has_first) return each;
    }
    return NULL;
}

/* Shortens the range to the numbers that are like its first in being in the set or not. */
static bool begins_in(const bsk_ranges *set, bsk_range *numbers) {
    bsk_range run = bsk_ranges_first_run(set, *numbers);
    bool begins = run.first == numbers->first;
    numbers->end = begins ? run.end : run.first;
    return begins;
}

uint32_t bsk_queue_producer_admit(bsk_queue *queue, bsk_queue_producer *producer, uint64_t first,
                                  bsk_slice slice, uint32_t *fresh) {
    bsk_channel *channel = &queue->base;
    *fresh = slice.count;
    if (!producer->resumes) return 0;
    bsk_range numbers = {first, first + slice.count};
    kept_outcome *kept = find_unsent(producer, &numbers);
    bool runs = !kept && begins_in(&producer->running, &numbers);
    bool acked = !kept && !runs && begins_in(&producer->acked, &numbers);
    slice.count = *fresh = (uint32_t)(numbers.end - numbers.first);
    if (kept || acked)
        send_outcome(queue, producer, first, slice, false, kept ? kept->result : BSK_PLAIN_ACK);
    else if (runs)
        bsk_channel_ok(channel, bsk_ranges_remove(&producer->unresent, channel->mem, numbers));
    else bsk_channel_ok(channel, bsk_ranges_add(&producer->running, channel->mem, numbers));
    if (kept) kept->numbers.first = numbers.end;
    if (kept && kept->numbers.first == kept->numbers.end)
        free_outcome(queue, &producer->unsent_outcomes, kept);
    return kept || runs || acked ? slice.count : 0;
}

void bsk_queue_producer_confirm(bsk_queue *queue, bsk_queue_producer *producer,
                                const bsk_poll_mail *poll) {
    BSK_FOR_EACH (kept_outcome, each, &producer->sent_outcomes, item) {
        if (each->serial > poll->outcomes_seen) break;
        forget_first_sent(queue, producer);
    }
    BSK_FOR_EACH (kept_outcome, each, &producer->unsent_outcomes, item)
        if (each->numbers.end <= poll->settled_below)
            free_outcome(queue, &producer->unsent_outcomes, each);
    /* This closes the holes that failures have left, so that the set stays small. */
    bsk_channel_ok(&queue->base, bsk_ranges_add(&producer->acked, queue->base.mem,
                                                (bsk_range){0, poll->settled_below}));
}
