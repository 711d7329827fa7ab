/* Sending a producer's batches, and bringing each message to exactly one outcome. */
#include "bus/client/producer.h"

#include "bus/client/sequencer.h"
#include "bus/protocol/results.h"
#include <stdio.h>

enum { MEMORY_RETRY_MS = 10, SWEEP_GAP_MS = 10 };
enum { OUTCOME_COST = 512, CONFIRM_AFTER_BYTES = 64 << 10 };

typedef struct {
    bsk_due due;
    uint64_t number;
    uint32_t failures;
} retry;

static bsk_range numbers_of(const bsk_in_flight *entry) {
    return (bsk_range){entry->first, entry->first + entry->slice.count};
}

/* The first batch in flight with numbers from `number` on. */
static bsk_in_flight *entry_from(bsk_producer *p, uint64_t number) {
    bsk_in_flight *entry = BSK_OR(p->cursor, BSK_OWNER(p->in_flight.first, bsk_in_flight, item));
    while (entry && entry->first > number && entry->item.prev)
        entry = BSK_OWNER(entry->item.prev, bsk_in_flight, item);
    while (entry && numbers_of(entry).end <= number)
        entry = BSK_OWNER(entry->item.next, bsk_in_flight, item);
    if (entry) p->cursor = entry;
    return entry;
}

static void free_entry(bsk_producer *p, bsk_in_flight *entry) {
    if (p->cursor == entry) p->cursor = BSK_OWNER(entry->item.next, bsk_in_flight, item);
    if (p->sequencer) bsk_sequencer_forget(entry);
    else if (p->next_to_send == entry)
        p->next_to_send = BSK_OWNER(entry->item.next, bsk_in_flight, item);
    else if (!p->next_to_send || entry->first < p->next_to_send->first) p->sent_cost -= entry->cost;
    bsk_list_remove(&p->in_flight, &entry->item);
    p->used -= entry->cost;
    bsk_batch_unref(entry->slice.batch);
    bsk_buf_unref(entry->position);
    bsk_free(p->core.mem, entry);
}

static void answer_waiter(bsk_producer *p, bsk_call_waiter *waiter, const bsk_ending *how) {
    static const bsk_err results[] = {BSK_OK, BSK_EFAILED, BSK_EUNKNOWN};
    waiter->answered = true;
    waiter->offset = how->offset;
    waiter->duplicate = how->duplicate;
    waiter->result = how->conflict ? BSK_ECONFLICT : results[how->kind];
    if (bsk_buf_new(p->core.mem, how->data, &waiter->data)) waiter->result = BSK_ENOMEM;
}

static void note_loss(bsk_producer *p, bsk_outcome_kind kind, uint64_t count, bsk_bytes reason) {
    bsk_losses_add(&p->unreported, kind, count, reason);
    p->core.loss_unlogged = true;
}

/* The numbers must be unsettled, and within the batch. After a failure they are still unsettled. */
static bsk_err complete_range(bsk_producer *p, bsk_in_flight *entry, bsk_range numbers,
                              const bsk_ending *how) {
    bsk_outcome_kind kind = how->kind;
    bsk_bytes data = how->data;
    if (!bsk_buffer_reserve(&p->settled.storage, p->core.mem, sizeof numbers))
        return bsk_no_memory();
    bsk_err err = BSK_OK;
    if (entry->waiter) answer_waiter(p, entry->waiter, how);
    else if (!entry->quiet && !p->counts_only && !p->core.lingering)
        err = bsk_outcomes_add(&p->unread, p->core.mem, numbers, *how);
    if (err) return err;
    bsk_ranges_add(&p->settled, p->core.mem, numbers);
    if (kind != BSK_ACKED && !how->conflict && p->halt_on_failure && !p->core.halt.code) {
        p->core.halt.code = kind == BSK_FAILED ? BSK_EFAILED : BSK_EUNKNOWN;
        bsk_copy_line(p->core.halt.text, sizeof p->core.halt.text, data);
    }
    uint64_t count = numbers.end - numbers.first;
    p->core.progress++;
    if (kind != BSK_ACKED && !entry->quiet) note_loss(p, kind, count, data);
    *(kind == BSK_ACKED    ? &p->stats.acked
      : kind == BSK_FAILED ? &p->stats.failed
                           : &p->stats.unknown) += count;
    entry->unsettled -= (uint32_t)count;
    if (entry->unsettled == 0) free_entry(p, entry);
    return BSK_OK;
}

/* Numbers that have an outcome already keep it. */
static bsk_err complete_as(bsk_producer *p, bsk_range numbers, bsk_ending how) {
    numbers.end = BSK_MIN(numbers.end, p->sealed);
    while (numbers.first < numbers.end) {
        bsk_range range = bsk_ranges_first_gap(&p->settled, numbers);
        if (range.first >= range.end) break;
        bsk_in_flight *entry = entry_from(p, range.first);
        range.end = BSK_MIN(range.end, numbers_of(entry).end);
        how.offset = bsk_offset_after(how.offset, range.first - numbers.first);
        bsk_err err = complete_range(p, entry, range, &how);
        if (err) return err;
        how.offset = bsk_offset_after(how.offset, range.end - range.first);
        numbers.first = range.end;
    }
    return BSK_OK;
}

static bsk_err complete(bsk_producer *p, bsk_range numbers, bsk_outcome_kind kind, bsk_bytes data) {
    return complete_as(p, numbers, bsk_ending_of(kind, data));
}

static uint64_t lowest_unsettled(const bsk_producer *p) {
    return bsk_ranges_first_gap(&p->settled, (bsk_range){0, p->sealed}).first;
}

/* The application is probably waiting for this message's ack, and a receipt would only delay it. */
static bool is_only_message(const bsk_producer *p, const bsk_in_flight *entry) {
    return p->core.kind == BSK_STREAM && entry->slice.count == 1 &&
           p->in_flight.first == p->in_flight.last;
}

static void send_range(bsk_producer *p, bsk_in_flight *entry, bsk_range numbers,
                       uint32_t failures) {
    bsk_publish_mail mail = {
        .slice =
            bsk_subslice(entry->slice, numbers.first - entry->first, numbers.end - numbers.first),
        .first = numbers.first,
        .failures = failures,
        .call = entry->options.call,
        .error = entry->options.error,
        .no_receipt = is_only_message(p, entry),
        .has_options = entry->options.has_options,
        .settled_below = p->core.kind == BSK_STREAM ? lowest_unsettled(p) : 0,
        .position = entry->position,
    };
    if (entry->options.expires_ms != BSK_NEVER) {
        /* 0 would mean never, so one that has expired already is dated back. */
        int64_t sent_ms = BSK_MIN(bsk_now_ms(p->core.rt), entry->options.expires_ms - 1);
        mail.sent_ms = (uint64_t)sent_ms;
        mail.expires_ms = (uint64_t)(entry->options.expires_ms - sent_ms);
    }
    if (!bsk_handle_send(&p->core, BSK_MSG(bsk_publish_mail, &mail))) return;
    entry->sent = true;
    p->sent += bsk_wants_receipt(&mail);
}

void bsk_in_flight_send(bsk_in_flight *entry) {
    send_range(entry->producer, entry, numbers_of(entry), 0);
}

bsk_err bsk_in_flight_ack(bsk_in_flight *entry) {
    return complete(entry->producer, numbers_of(entry), BSK_ACKED, (bsk_bytes){0});
}

static bsk_err take_open_batch(bsk_producer *p, bsk_open_batch *shared, bsk_slice *out) {
    *out = (bsk_slice){.first = shared ? shared->count : 0, .count = p->open_batch.count};
    if (shared) return bsk_open_batch_move(shared, p->core.mem, &p->open_batch);
    bsk_err err = bsk_open_batch_seal(&p->open_batch, p->core.mem, &out->batch);
    if (err || !bsk_bus_is_in_runtime(&p->core.bus)) return err; /* a broker has the Open's names */
    if (p->name) bsk_batch_set_producer(out->batch, p->name);
    if (*p->sender) memcpy(out->batch->sender, p->sender, sizeof p->sender);
    return BSK_OK;
}

bsk_err bsk_in_flight_new(bsk_producer *p, bsk_open_batch *shared, bsk_in_flight **out) {
    bsk_in_flight *entry = bsk_alloc(p->core.mem, sizeof *entry);
    if (!entry) return bsk_no_memory();
    bsk_bytes position = bsk_buffer_bytes(&p->open_batch_position);
    *entry = (bsk_in_flight){.cost = bsk_open_batch_weight(&p->open_batch) + position.size +
                                     BSK_SLICE_COST,
                             .first = p->sealed,
                             .unsettled = p->open_batch.count,
                             .options = p->open_batch_options,
                             .published_ms = p->published_ms,
                             .producer = p,
                             .shared = shared};
    bsk_err err = position.size ? bsk_buf_new(p->core.mem, position, &entry->position) : BSK_OK;
    if (!err) err = take_open_batch(p, shared, &entry->slice);
    if (err) {
        bsk_buf_unref(entry->position);
        bsk_free(p->core.mem, entry);
        return err;
    }
    p->open_batch_position.size = 0;
    p->sealed += entry->unsettled;
    p->used += entry->cost;
    bsk_list_append(&p->in_flight, &entry->item);
    *out = entry;
    return BSK_OK;
}

/* Moves the open batch, which is not empty, to the end of those in flight. Not for a topic. */
static bsk_err seal_open_batch(bsk_producer *p) {
    bsk_in_flight *entry;
    bsk_err err = bsk_in_flight_new(p, NULL, &entry);
    if (!err && !p->next_to_send) p->sent_cost += entry->cost;
    return err;
}

bsk_err bsk_producer_seal(bsk_producer *p) {
    if (p->sequencer) return bsk_sequencer_seal(p);
    if (p->open_batch.count == 0) return BSK_OK;
    bsk_err err = seal_open_batch(p);
    if (err) return err;
    if (!p->next_to_send) bsk_in_flight_send(BSK_OWNER(p->in_flight.last, bsk_in_flight, item));
    return BSK_OK;
}

/* A whole batch is given up when its last message's time is up, so while there is no session a
 * batch may span only a small part of unknown_after_ms. */
bsk_err bsk_producer_note_publish(bsk_producer *p) {
    int64_t now_ms = bsk_now_ms(p->core.rt);
    bsk_err err =
        now_ms - p->open_batch_began_ms > p->unknown_after_ms / 32 ? bsk_producer_seal(p) : BSK_OK;
    if (err) return err;
    if (!p->open_batch.count) p->open_batch_began_ms = now_ms;
    p->published_ms = now_ms;
    return BSK_OK;
}

void bsk_producer_flush_if_idle(bsk_producer *p) {
    if (p->sequencer) bsk_sequencer_advance(p->sequencer);
    else if (p->sent == p->received && bsk_handle_can_send(&p->core) && bsk_producer_seal(p))
        bsk_handle_fault(&p->core); /* the next session tries again */
}

/* A stream stores a message that has expired all the same: only its groups skip it. */
static bool has_expired(const bsk_producer *p, const bsk_in_flight *entry) {
    return p->core.kind == BSK_QUEUE && entry->options.expires_ms != BSK_NEVER &&
           entry->options.expires_ms <= bsk_now_ms(p->core.rt);
}

/* A batch that has been sent may have been delivered, and even processed, before its link ended. */
static bsk_err give_up_on(bsk_producer *p, bsk_in_flight *entry, const char *reason) {
    return complete(p, numbers_of(entry), entry->sent ? BSK_UNKNOWN : BSK_FAILED, bsk_text(reason));
}

static bsk_err expire(bsk_producer *p, bsk_in_flight *entry) {
    return give_up_on(p, entry,
                      entry->sent ? "it expired while there was no broker"
                                  : "it expired before it reached a broker");
}

static bsk_err resend(bsk_producer *p, bsk_in_flight *entry) {
    if (entry->giving_up) return give_up_on(p, entry, "the link ended");
    if (p->stream_is_old && bsk_needs_new_stream(&entry->options))
        return give_up_on(p, entry, BSK_BROKER_TOO_OLD);
    if (p->core.halt.code && !entry->sent) return BSK_OK; /* it must not follow what has failed */
    if (has_expired(p, entry) && !entry->sent) return expire(p, entry);
    entry->resent_expired = has_expired(p, entry); /* a worker may have taken it in time */
    for (bsk_range rest = numbers_of(entry); rest.first < rest.end;) {
        bsk_range range = bsk_ranges_first_gap(&p->settled, rest);
        if (range.first < range.end) send_range(p, entry, range, 0);
        rest.first = range.end;
    }
    return BSK_OK;
}

static bsk_err send_what_fits(bsk_producer *p) {
    bsk_err err = BSK_OK;
    for (bsk_in_flight *next; !err && (next = p->next_to_send) && p->sent_cost < p->core.window;) {
        p->next_to_send = BSK_OWNER(next->item.next, bsk_in_flight, item);
        p->sent_cost += next->cost;
        err = resend(p, next);
    }
    return err;
}

static bsk_err resend_all(bsk_producer *p) {
    bsk_err err =
        p->open_batch.count ? seal_open_batch(p) : BSK_OK; /* the open batch may have expired too */
    p->next_to_send = BSK_OWNER(p->in_flight.first, bsk_in_flight, item);
    p->sent_cost = 0;
    return err ? err : send_what_fits(p);
}

static bsk_err on_stream_opened(bsk_producer *p, const bsk_opened_mail *opened) {
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item) {
        bsk_err err = opened->forgotten && entry->sent
                          ? give_up_on(p, entry, "the stream has forgotten this producer")
                          : BSK_OK;
        if (err) return err;
    }
    if (p->core.halt.code) return p->core.halt.code;
    if (!p->resending || opened->forgotten) p->since = opened->end;
    p->identity = opened->identity;
    p->stream_is_old = opened->stream_version < BSK_STREAM_VERSION;
    if (p->core.was_connected || !opened->position.len) return BSK_OK;
    bsk_buf_unref(p->first_position);
    return bsk_buf_new(p->core.mem, bsk_from_proto(opened->position), &p->first_position);
}

bsk_err bsk_producer_opened(bsk_handle_core *core, const bsk_opened_mail *opened) {
    bsk_producer *p = (bsk_producer *)core;
    bsk_err stream_err = core->kind == BSK_STREAM ? on_stream_opened(p, opened) : BSK_OK;
    if (stream_err) return stream_err;
    p->sent = p->received = p->outcomes_seen = p->unconfirmed_bytes = 0;
    p->disconnected_ms = 0;
    if (p->sequencer) bsk_sequencer_opened(p, opened);
    bsk_err err = p->sequencer ? BSK_OK : resend_all(p);
    if (err) return err;
    bsk_poll_mail poll = BUSKER__V1__POLL__INIT;
    poll.serial = p->polls;
    if (p->polled < p->polls) bsk_handle_send(core, BSK_MSG(bsk_poll_mail, &poll));
    return BSK_OK;
}

static bsk_err on_failed_expectation(bsk_producer *p, bsk_result result) {
    bsk_err err = BSK_OK;
    for (uint64_t i = 0; !err && i < result.count && result.first + i < p->sealed; i++) {
        char reason[BSK_TEXT_MAX] = "conflict: the key has no latest value";
        uint64_t offset = bsk_offset_after(result.offset, i);
        bool conflict = result.kind == BSK_RESULT(CONFLICT);
        if (!conflict)
            strcpy(reason, "the stream keeps no latest values to expect; `busker retain "
                           "--latest` turns that on");
        else if (offset != BSK_NO_OFFSET)
            snprintf(reason, sizeof reason, "conflict: the key's latest value is at offset %ju",
                     (uintmax_t)offset);
        err = complete_as(p, (bsk_range){result.first + i, result.first + i + 1},
                          (bsk_ending){BSK_FAILED, bsk_text(reason), offset, .conflict = conflict});
    }
    return err;
}

static bsk_err on_result(bsk_producer *p, const uint64_t *numbers) {
    bsk_result result;
    memcpy(&result, numbers, sizeof result);
    if (!bsk_result_is_ack(&result)) return on_failed_expectation(p, result);
    return complete_as(p, (bsk_range){result.first, result.first + result.count},
                       (bsk_ending){BSK_ACKED, .offset = result.offset,
                                    .duplicate = result.kind == BSK_RESULT(DUPLICATE)});
}

static bsk_err on_progress(bsk_producer *p, const bsk_progress_mail *progress) {
    p->core.progress += progress->received > p->received;
    p->received = BSK_MIN(progress->received, p->sent);
    p->polled = BSK_MAX(p->polled, progress->polled);
    p->stats.backlog = progress->backlog;
    p->stats.consumers = progress->consumers;
    p->consumers_digest = progress->consumers_digest;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i + 1 < progress->n_acked_ranges; i += 2)
        err = complete(p, (bsk_range){progress->acked_ranges[i], progress->acked_ranges[i + 1]},
                       BSK_ACKED, (bsk_bytes){0});
    for (size_t i = 0; !err && i + BSK_RESULT_NUMBERS <= progress->n_results;
         i += BSK_RESULT_NUMBERS)
        err = on_result(p, progress->results + i);
    if (!err) bsk_producer_flush_if_idle(p);
    return err;
}

/* A message that waits for a retry stays in flight. */
static bool plan_retry(bsk_producer *p, const bsk_outcome_mail *failure) {
    if (!p->has_retry || !failure->attempt || failure->count != 1) return false;
    const bsk_in_flight *entry = entry_from(p, failure->first);
    int64_t pause_ms = bsk_backoff_ms(&p->retry, failure->attempt);
    if (!entry || entry->first > failure->first || entry->options.call || pause_ms < 0)
        return false;
    if (failure->retry_ms) pause_ms = BSK_MAX(failure->retry_ms, 0);
    int64_t due_ms = bsk_later(bsk_now_ms(p->core.rt), pause_ms, 1);
    retry *planned =
        due_ms < entry->options.expires_ms ? bsk_alloc(p->core.mem, sizeof *planned) : NULL;
    if (!planned) return false;
    *planned = (retry){.number = failure->first, .failures = failure->attempt};
    bsk_heap_add(&p->retries, &planned->due, due_ms);
    return true;
}

static void confirm_outcomes(bsk_producer *p, const bsk_outcome_mail *latest) {
    p->outcomes_seen++;
    p->unconfirmed_bytes += OUTCOME_COST + latest->data.len;
    if (p->core.kind != BSK_QUEUE || p->unconfirmed_bytes < CONFIRM_AFTER_BYTES) return;
    p->unconfirmed_bytes = 0;
    bsk_poll_mail poll = BUSKER__V1__POLL__INIT;
    poll.outcomes_seen = p->outcomes_seen;
    poll.settled_below = lowest_unsettled(p);
    bsk_handle_send(&p->core, BSK_MSG(bsk_poll_mail, &poll));
}

static bsk_err on_outcome(bsk_producer *p, const bsk_outcome_mail *outcome) {
    bsk_outcome_kind kind =
        (uint32_t)outcome->kind <= BSK_FAILED ? (bsk_outcome_kind)outcome->kind : BSK_UNKNOWN;
    if (kind == BSK_FAILED && plan_retry(p, outcome)) return BSK_OK;
    bsk_range numbers = {outcome->first, outcome->first + outcome->count};
    bsk_bytes data = bsk_from_proto(outcome->data);
    /* A queue that fails it by itself may only have forgotten that it ran. */
    const bsk_in_flight *entry = kind == BSK_FAILED ? entry_from(p, numbers.first) : NULL;
    if (entry && entry->resent_expired && !outcome->attempt) kind = BSK_UNKNOWN;
    if (p->core.kind != BSK_STREAM || kind == BSK_ACKED) return complete(p, numbers, kind, data);
    /* A stream's refusal takes all that follows with it, and ends the session. */
    bsk_err err = bsk_producer_seal(p);
    if (!err) err = complete(p, (bsk_range){numbers.first, p->sealed}, kind, data);
    return err ? err : bsk_fail(BSK_EFAILED, "%.*s", BSK_SHOW(data));
}

bsk_err bsk_producer_receive(bsk_handle_core *core, bsk_msg mail) {
    bsk_producer *p = (bsk_producer *)core;
    bsk_err err = BSK_OK;
    if (BSK_AS(bsk_progress_mail, mail)) err = on_progress(p, mail.value);
    else if (BSK_AS(bsk_outcome_mail, mail)) err = on_outcome(p, mail.value);
    if (!err && BSK_AS(bsk_outcome_mail, mail)) confirm_outcomes(p, mail.value);
    return err ? err : send_what_fits(p);
}

static void run_retries(bsk_producer *p, int64_t until_ms) {
    for (bsk_due *due; (due = bsk_heap_pop(&p->retries, until_ms));) {
        retry *next = BSK_CONTAINER(due, retry, due);
        bsk_range one =
            bsk_ranges_first_gap(&p->settled, (bsk_range){next->number, next->number + 1});
        if (one.first < one.end) send_range(p, entry_from(p, one.first), one, next->failures);
        bsk_free(p->core.mem, next);
    }
}

static void finish_giving_up(bsk_producer *p, const char *reason) {
    p->any_giving_up = false;
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item)
        if (entry->giving_up && give_up_on(p, entry, reason)) p->any_giving_up = true;
}

void bsk_producer_disconnected(bsk_handle_core *core, const char *reason) {
    bsk_producer *p = (bsk_producer *)core;
    run_retries(p, BSK_NEVER); /* nothing can be sent, so this drops them: the resend covers them */
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item) {
        bool at_most_once = core->kind == BSK_TOPIC || entry->options.call ||
                            (entry->options.error && core->kind != BSK_QUEUE);
        if (core->kind == BSK_QUEUE) p->sweep_ms = BSK_MIN(p->sweep_ms, entry->options.expires_ms);
        if (entry->bundle && entry->place) bsk_sequencer_cut_off(entry);
        else entry->giving_up |= entry->sent && at_most_once;
    }
    finish_giving_up(p, reason);
}

static void give_up_on_all(bsk_producer *p) {
    bool sealed = !bsk_producer_seal(p);
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item) entry->giving_up = true;
    finish_giving_up(p, p->core.obstacle.text);
    p->any_giving_up |= !sealed;
}

void bsk_producer_refused(bsk_handle_core *core) {
    bsk_producer *p = (bsk_producer *)core;
    give_up_on_all(p);
    if (p->sequencer) bsk_sequencer_update(p); /* its actor may be ending, with no more ticks */
}

static int64_t give_up_ms(const bsk_producer *p, int64_t published_ms) {
    return bsk_later(BSK_MAX(published_ms, p->disconnected_ms), p->unknown_after_ms, 1);
}

/* Ends what has waited unknown_after_ms for a session. Returns when the next will have. */
static int64_t give_up_on_overdue(bsk_producer *p, int64_t now_ms) {
    if (!p->disconnected_ms) p->disconnected_ms = now_ms;
    if (give_up_ms(p, p->published_ms) <= now_ms && bsk_producer_seal(p))
        return now_ms + MEMORY_RETRY_MS;
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item) {
        int64_t due_ms = give_up_ms(p, entry->published_ms);
        if (due_ms > now_ms) return due_ms;
        entry->giving_up = true;
        if (give_up_on(p, entry, p->core.obstacle.text)) return now_ms + MEMORY_RETRY_MS;
    }
    return give_up_ms(p, p->open_batch.count ? p->published_ms : now_ms);
}

/* Ends the batch if its time has come, and otherwise returns that time. Once a channel has a
 * message, the channel sees to its expiry. */
static int64_t end_if_due(bsk_producer *p, bsk_in_flight *entry, int64_t now_ms) {
    bool at_channel = entry->sent && p->core.connected;
    int64_t due_ms =
        at_channel ? BSK_OR(entry->options.timeout_ms, BSK_NEVER) : entry->options.expires_ms;
    if (entry->sent && !at_channel) /* it may be running, and the queue keeps its outcome */
        due_ms = BSK_MAX(due_ms, BSK_OR(p->disconnected_ms, now_ms) + BSK_GRACE_MS);
    if (due_ms > now_ms) return due_ms;
    bsk_err err = at_channel ? give_up_on(p, entry, "no reply in time") : expire(p, entry);
    return err ? now_ms : BSK_NEVER;
}

static void sweep(bsk_producer *p, int64_t now_ms) {
    int64_t next_ms = p->open_batch.count ? p->open_batch_options.expires_ms : BSK_NEVER;
    if (next_ms <= now_ms && !seal_open_batch(p)) next_ms = BSK_NEVER;
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item) {
        int64_t due_ms = end_if_due(p, entry, now_ms);
        next_ms = BSK_MIN(next_ms, due_ms);
    }
    p->sweep_ms = BSK_MAX(next_ms, now_ms + SWEEP_GAP_MS);
    if (bsk_handle_can_send(&p->core) && send_what_fits(p)) bsk_handle_fault(&p->core);
}

static int64_t end_what_is_due(bsk_producer *p, int64_t now_ms) {
    bsk_handle_core *core = &p->core;
    run_retries(p, now_ms);
    if (core->refusal.code) give_up_on_all(p);
    else if (p->any_giving_up) finish_giving_up(p, core->obstacle.text);
    int64_t next_ms = p->any_giving_up ? now_ms + MEMORY_RETRY_MS : bsk_heap_next(&p->retries);
    if (now_ms >= p->sweep_ms) sweep(p, now_ms);
    next_ms = BSK_MIN(next_ms, p->sweep_ms);
    if (core->connected || core->refusal.code) return next_ms;
    int64_t overdue_ms = give_up_on_overdue(p, now_ms);
    return BSK_MIN(next_ms, overdue_ms);
}

int64_t bsk_producer_tick(bsk_handle_core *core, int64_t now_ms) {
    bsk_producer *p = (bsk_producer *)core;
    int64_t next_ms = end_what_is_due(p, now_ms);
    if (p->sequencer) bsk_sequencer_update(p);
    return next_ms;
}

/* A broker sends on what it has of a topic's messages, and counts what it cannot. */
static bool broker_has_the_rest(const bsk_producer *p) {
    return p->core.kind == BSK_TOPIC && !p->core.bus.local && bsk_handle_can_send(&p->core) &&
           !p->open_batch.count && !p->placed && p->received == p->sent;
}

/* Closing is how a queue's jobs are withdrawn. */
bool bsk_producer_must_linger(bsk_handle_core *core) {
    bsk_producer *p = (bsk_producer *)core;
    if (core->kind == BSK_QUEUE || core->refusal.code) return false;
    bsk_producer_seal(p);
    return (p->in_flight.first || p->open_batch.count) && !broker_has_the_rest(p);
}

/* Whoever closes a producer with calls under way no longer wants their replies. */
static void count_the_rest_as_lost(bsk_producer *p) {
    const bsk_handle_core *core = &p->core;
    char reason[BSK_DETAIL_MAX];
    if (core->kind == BSK_QUEUE)
        strcpy(reason, "closing the producer withdrew the jobs that no consumer had; flush first");
    else
        snprintf(reason, sizeof reason, "the producer was closed, and gave up: %s",
                 core->connected ? "the channel settled nothing more" : core->obstacle.text);
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item)
        if (!entry->options.call)
            note_loss(p, entry->sent ? BSK_UNKNOWN : BSK_FAILED, entry->unsettled,
                      bsk_text(reason));
    if (p->open_batch.count) note_loss(p, BSK_FAILED, p->open_batch.count, bsk_text(reason));
}

void bsk_producer_fill_close(bsk_handle_core *core, bsk_close_mail *close) {
    (void)close;
    bsk_producer *p = (bsk_producer *)core;
    bsk_producer_seal(p);
    if (!core->abandoned && !broker_has_the_rest(p)) count_the_rest_as_lost(p);
    if (!core->abandoned && bsk_losses_any(&p->unreported))
        bsk_closing_add_losses(core->bus.closing, core->address, &p->unreported);
    if (p->sequencer) bsk_sequencer_leave(p);
}

void bsk_producer_destroy(bsk_handle_core *core) {
    bsk_producer *p = (bsk_producer *)core;
    run_retries(p, BSK_NEVER);
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item) free_entry(p, entry);
    bsk_outcomes_free(&p->unread, core->mem);
    bsk_open_batch_free(&p->open_batch, core->mem);
    bsk_buffer_free(&p->open_batch_position, core->mem);
    bsk_buf_unref(p->first_position);
    bsk_buf_unref(p->name);
    bsk_ranges_free(&p->settled, core->mem);
    bsk_sequencer_unref(p->sequencer);
}
