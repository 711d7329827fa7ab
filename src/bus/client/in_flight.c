/* Sending a producer's batches, and bringing each message to exactly one outcome. */
#include "bus/client/producer.h"

#include <stdio.h>

enum { MEMORY_RETRY_MS = 10 };

typedef struct {
    bsk_due due;
    uint64_t number;
    uint32_t failures;
} retry;

static bsk_range numbers_of(const bsk_in_flight *flight) {
    return (bsk_range){flight->first, flight->first + flight->batch->count};
}

static size_t cost_of(const bsk_in_flight *flight) {
    return bsk_slice_weight(bsk_whole(flight->batch)) + bsk_buf_bytes(flight->position).size +
           BSK_SLICE_COST;
}

/* The first flight with numbers from `number` on. */
static bsk_in_flight *flight_from(bsk_producer *p, uint64_t number) {
    bsk_in_flight *flight = BSK_OR(p->cursor, BSK_OWNER(p->flights.first, bsk_in_flight, item));
    while (flight && flight->first > number && flight->item.prev)
        flight = BSK_OWNER(flight->item.prev, bsk_in_flight, item);
    while (flight && numbers_of(flight).end <= number)
        flight = BSK_OWNER(flight->item.next, bsk_in_flight, item);
    if (flight) p->cursor = flight;
    return flight;
}

static void land(bsk_producer *p, bsk_in_flight *flight) {
    if (p->cursor == flight) p->cursor = BSK_OWNER(flight->item.next, bsk_in_flight, item);
    if (p->next_to_leave == flight)
        p->next_to_leave = BSK_OWNER(flight->item.next, bsk_in_flight, item);
    else if (!p->next_to_leave || flight->first < p->next_to_leave->first)
        p->airborne -= cost_of(flight);
    bsk_list_remove(&p->flights, &flight->item);
    p->used -= cost_of(flight);
    bsk_batch_unref(flight->batch);
    bsk_buf_unref(flight->position);
    bsk_free(p->core.mem, flight);
}

static void answer_waiter(bsk_producer *p, bsk_call_waiter *waiter, bsk_outcome_kind kind,
                          bsk_bytes data) {
    static const bsk_err results[] = {BSK_OK, BSK_EFAILED, BSK_EUNKNOWN};
    waiter->answered = true;
    waiter->result = bsk_buf_new(p->core.mem, data, &waiter->data) ? BSK_ENOMEM : results[kind];
}

static void note_loss(bsk_producer *p, bsk_outcome_kind kind, uint64_t count, bsk_bytes reason) {
    bsk_losses_add(&p->unreported, kind, count, reason);
    p->core.loss_unlogged = true;
}

/* The numbers are the flight's, and unsettled. After a failure they still are. */
static bsk_err conclude_run(bsk_producer *p, bsk_in_flight *flight, bsk_range numbers,
                            bsk_outcome_kind kind, bsk_bytes data) {
    if (!bsk_buffer_reserve(&p->settled.storage, p->core.mem, sizeof numbers))
        return bsk_no_memory();
    bsk_err err = BSK_OK;
    if (flight->waiter) answer_waiter(p, flight->waiter, kind, data);
    else if (!flight->quiet && !p->counts_only && !p->core.lingering)
        err = bsk_outcomes_add(&p->unread, p->core.mem, kind, numbers, data);
    if (err) return err;
    bsk_ranges_add(&p->settled, p->core.mem, numbers);
    if (kind != BSK_ACKED && p->halt_on_failure && !p->core.halt.code) {
        p->core.halt.code = kind == BSK_FAILED ? BSK_EFAILED : BSK_EUNKNOWN;
        bsk_copy_line(p->core.halt.text, sizeof p->core.halt.text, data);
    }
    uint64_t count = numbers.end - numbers.first;
    p->core.progress++;
    if (kind != BSK_ACKED && !flight->quiet) note_loss(p, kind, count, data);
    *(kind == BSK_ACKED    ? &p->stats.acked
      : kind == BSK_FAILED ? &p->stats.failed
                           : &p->stats.unknown) += count;
    flight->unsettled -= (uint32_t)count;
    if (flight->unsettled == 0) land(p, flight);
    return BSK_OK;
}

/* Numbers that have an outcome already keep it. */
static bsk_err conclude(bsk_producer *p, bsk_range numbers, bsk_outcome_kind kind, bsk_bytes data) {
    numbers.end = BSK_MIN(numbers.end, p->sealed);
    while (numbers.first < numbers.end) {
        bsk_range run = bsk_ranges_first_gap(&p->settled, numbers);
        if (run.first >= run.end) break;
        bsk_in_flight *flight = flight_from(p, run.first);
        run.end = BSK_MIN(run.end, numbers_of(flight).end);
        bsk_err err = conclude_run(p, flight, run, kind, data);
        if (err) return err;
        numbers.first = run.end;
    }
    return BSK_OK;
}

/* Its producer is probably waiting for the ack, and a receipt before that would only delay it. */
static bool flies_alone(const bsk_producer *p, const bsk_in_flight *flight) {
    return p->core.kind == BSK_STREAM && flight->batch->count == 1 &&
           p->flights.first == p->flights.last;
}

static void send_run(bsk_producer *p, bsk_in_flight *flight, bsk_range numbers, uint32_t failures) {
    bsk_publish_mail mail = {
        .slice = bsk_subslice(bsk_whole(flight->batch), numbers.first - flight->first,
                              numbers.end - numbers.first),
        .first = numbers.first,
        .failures = failures,
        .call = flight->terms.call,
        .error = flight->terms.error,
        .no_receipt = flies_alone(p, flight),
        .position = flight->position,
    };
    if (flight->terms.expires_ms != BSK_NEVER) {
        int64_t left_ms = flight->terms.expires_ms - bsk_now_ms(p->core.rt);
        mail.expires_ms = (uint64_t)BSK_MAX(left_ms, 1);
    }
    if (!bsk_handle_send(&p->core, BSK_MSG(bsk_publish_mail, &mail))) return;
    flight->sent = true;
    p->sent += bsk_wants_receipt(&mail);
}

/* Turns the open batch, which is not empty, into the last flight. */
static bsk_err board(bsk_producer *p) {
    bsk_in_flight *flight = bsk_alloc(p->core.mem, sizeof *flight);
    if (!flight) return bsk_no_memory();
    *flight = (bsk_in_flight){.first = p->sealed,
                              .unsettled = p->open_batch.count,
                              .terms = p->open_batch_terms,
                              .published_ms = p->published_ms};
    bsk_bytes position = bsk_buffer_bytes(&p->open_batch_position);
    bsk_err err = position.size ? bsk_buf_new(p->core.mem, position, &flight->position) : BSK_OK;
    if (!err) err = bsk_open_batch_seal(&p->open_batch, p->core.mem, &flight->batch);
    if (err) {
        bsk_buf_unref(flight->position);
        bsk_free(p->core.mem, flight);
        return err;
    }
    p->open_batch_position.size = 0;
    p->sealed += flight->unsettled;
    p->used += cost_of(flight);
    if (!p->next_to_leave) p->airborne += cost_of(flight);
    bsk_list_append(&p->flights, &flight->item);
    return BSK_OK;
}

bsk_err bsk_producer_seal(bsk_producer *p) {
    if (p->open_batch.count == 0) return BSK_OK;
    bsk_err err = board(p);
    if (err) return err;
    bsk_in_flight *flight = BSK_OWNER(p->flights.last, bsk_in_flight, item);
    if (!p->next_to_leave) send_run(p, flight, numbers_of(flight), 0);
    return BSK_OK;
}

/* A batch ends as one, when its last message's time is up, so it spans little of that time. */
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
    if (p->sent == p->received && bsk_handle_can_send(&p->core) && bsk_producer_seal(p))
        bsk_handle_fault(&p->core); /* the next session tries again */
}

static bool has_expired(const bsk_producer *p, const bsk_in_flight *flight) {
    return flight->terms.expires_ms != BSK_NEVER &&
           flight->terms.expires_ms <= bsk_now_ms(p->core.rt);
}

/* One that has been sent may have been delivered, and even done, before its link ended. */
static bsk_err give_up_on(bsk_producer *p, bsk_in_flight *flight, const char *reason) {
    return conclude(p, numbers_of(flight), flight->sent ? BSK_UNKNOWN : BSK_FAILED,
                    bsk_text(reason));
}

static bsk_err resend(bsk_producer *p, bsk_in_flight *flight) {
    if (flight->doomed) return give_up_on(p, flight, "the link ended");
    if (has_expired(p, flight))
        return give_up_on(p, flight, "it expired while there was no broker");
    for (bsk_range rest = numbers_of(flight); rest.first < rest.end;) {
        bsk_range run = bsk_ranges_first_gap(&p->settled, rest);
        if (run.first < run.end) send_run(p, flight, run, 0);
        rest.first = run.end;
    }
    return BSK_OK;
}

static bsk_err send_what_fits(bsk_producer *p) {
    bsk_err err = BSK_OK;
    for (bsk_in_flight *next; !err && (next = p->next_to_leave) && p->airborne < p->core.window;) {
        p->next_to_leave = BSK_OWNER(next->item.next, bsk_in_flight, item);
        p->airborne += cost_of(next);
        err = resend(p, next);
    }
    return err;
}

static bsk_err meet_stream(bsk_producer *p, const bsk_opened_mail *opened) {
    BSK_FOR_EACH (bsk_in_flight, flight, &p->flights, item) {
        bsk_err err = opened->forgotten && flight->sent
                          ? give_up_on(p, flight, "the stream has forgotten this producer")
                          : BSK_OK;
        if (err) return err;
    }
    if (p->core.halt.code) return p->core.halt.code;
    if (!p->resending || opened->forgotten) p->since = opened->end;
    p->identity = opened->identity;
    if (p->core.was_connected || !opened->position.len) return BSK_OK;
    bsk_buf_unref(p->first_position);
    return bsk_buf_new(p->core.mem, bsk_from_proto(opened->position), &p->first_position);
}

bsk_err bsk_producer_opened(bsk_handle_core *core, const bsk_opened_mail *opened) {
    bsk_producer *p = (bsk_producer *)core;
    bsk_err met = core->kind == BSK_STREAM ? meet_stream(p, opened) : BSK_OK;
    if (met) return met;
    p->sent = p->received = 0;
    p->alone_since_ms = 0;
    bsk_err err = p->open_batch.count ? board(p) : BSK_OK; /* the open batch may have expired too */
    p->next_to_leave = BSK_OWNER(p->flights.first, bsk_in_flight, item);
    p->airborne = 0;
    if (!err) err = send_what_fits(p);
    if (err) return err;
    bsk_poll_mail poll = BUSKER__V1__POLL__INIT;
    poll.serial = p->polls;
    if (p->polled < p->polls) bsk_handle_send(core, BSK_MSG(bsk_poll_mail, &poll));
    return BSK_OK;
}

static bsk_err hear_progress(bsk_producer *p, const bsk_progress_mail *progress) {
    p->core.progress += progress->received > p->received;
    p->received = BSK_MIN(progress->received, p->sent);
    p->polled = BSK_MAX(p->polled, progress->polled);
    p->stats.backlog = progress->backlog;
    p->stats.consumers = progress->consumers;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i + 1 < progress->n_acked_ranges; i += 2)
        err = conclude(p, (bsk_range){progress->acked_ranges[i], progress->acked_ranges[i + 1]},
                       BSK_ACKED, (bsk_bytes){0});
    if (!err) bsk_producer_flush_if_idle(p);
    return err;
}

/* A message that waits for a retry stays unsettled in its flight. */
static bool plan_retry(bsk_producer *p, const bsk_outcome_mail *failure) {
    if (!p->has_retry || !failure->attempt || failure->count != 1) return false;
    const bsk_in_flight *flight = flight_from(p, failure->first);
    int64_t pause_ms = bsk_backoff_ms(&p->retry, failure->attempt);
    if (!flight || flight->first > failure->first || flight->terms.call || pause_ms < 0)
        return false;
    int64_t due_ms = bsk_later(bsk_now_ms(p->core.rt), pause_ms, 1);
    retry *planned =
        due_ms < flight->terms.expires_ms ? bsk_alloc(p->core.mem, sizeof *planned) : NULL;
    if (!planned) return false;
    *planned = (retry){.number = failure->first, .failures = failure->attempt};
    bsk_heap_add(&p->retries, &planned->due, due_ms);
    return true;
}

static bsk_err hear_outcome(bsk_producer *p, const bsk_outcome_mail *outcome) {
    bsk_outcome_kind kind =
        (uint32_t)outcome->kind <= BSK_FAILED ? (bsk_outcome_kind)outcome->kind : BSK_UNKNOWN;
    if (kind == BSK_FAILED && plan_retry(p, outcome)) return BSK_OK;
    bsk_range numbers = {outcome->first, outcome->first + outcome->count};
    bsk_bytes data = bsk_from_proto(outcome->data);
    if (p->core.kind != BSK_STREAM || kind == BSK_ACKED) return conclude(p, numbers, kind, data);
    /* A stream's refusal takes all that follows with it, and ends the session. */
    bsk_err err = bsk_producer_seal(p);
    if (!err) err = conclude(p, (bsk_range){numbers.first, p->sealed}, kind, data);
    return err ? err : bsk_fail(BSK_EFAILED, "%.*s", BSK_SHOW(data));
}

bsk_err bsk_producer_receive(bsk_handle_core *core, bsk_msg mail) {
    bsk_producer *p = (bsk_producer *)core;
    bsk_err err = BSK_OK;
    if (BSK_AS(bsk_progress_mail, mail)) err = hear_progress(p, mail.value);
    else if (BSK_AS(bsk_outcome_mail, mail)) err = hear_outcome(p, mail.value);
    return err ? err : send_what_fits(p);
}

static void run_retries(bsk_producer *p, int64_t until_ms) {
    for (bsk_due *due; (due = bsk_heap_pop(&p->retries, until_ms));) {
        retry *next = BSK_CONTAINER(due, retry, due);
        bsk_range one =
            bsk_ranges_first_gap(&p->settled, (bsk_range){next->number, next->number + 1});
        if (one.first < one.end) send_run(p, flight_from(p, one.first), one, next->failures);
        bsk_free(p->core.mem, next);
    }
}

static void give_up_on_doomed(bsk_producer *p, const char *reason) {
    p->any_doomed = false;
    BSK_FOR_EACH (bsk_in_flight, flight, &p->flights, item)
        if (flight->doomed && give_up_on(p, flight, reason)) p->any_doomed = true;
}

void bsk_producer_disconnected(bsk_handle_core *core, const char *reason) {
    bsk_producer *p = (bsk_producer *)core;
    run_retries(p, BSK_NEVER); /* nothing can be sent, so this drops them: the resend covers them */
    BSK_FOR_EACH (bsk_in_flight, flight, &p->flights, item) {
        bool at_most_once = core->kind == BSK_TOPIC || flight->terms.call || flight->terms.error;
        flight->doomed |= flight->sent && at_most_once;
    }
    give_up_on_doomed(p, reason);
}

static void give_up_on_all(bsk_producer *p) {
    bool sealed = !bsk_producer_seal(p);
    BSK_FOR_EACH (bsk_in_flight, flight, &p->flights, item) flight->doomed = true;
    give_up_on_doomed(p, p->core.obstacle.text);
    p->any_doomed |= !sealed;
}

void bsk_producer_refused(bsk_handle_core *core) {
    give_up_on_all((bsk_producer *)core);
}

static int64_t give_up_ms(const bsk_producer *p, int64_t published_ms) {
    return bsk_later(BSK_MAX(published_ms, p->alone_since_ms), p->unknown_after_ms, 1);
}

/* Ends what has waited unknown_after_ms for a session. Returns when the next will have. */
static int64_t give_up_on_overdue(bsk_producer *p, int64_t now_ms) {
    if (!p->alone_since_ms) p->alone_since_ms = now_ms;
    if (give_up_ms(p, p->published_ms) <= now_ms && bsk_producer_seal(p))
        return now_ms + MEMORY_RETRY_MS;
    BSK_FOR_EACH (bsk_in_flight, flight, &p->flights, item) {
        int64_t due_ms = give_up_ms(p, flight->published_ms);
        if (due_ms > now_ms) return due_ms;
        flight->doomed = true;
        if (give_up_on(p, flight, p->core.obstacle.text)) return now_ms + MEMORY_RETRY_MS;
    }
    return give_up_ms(p, p->open_batch.count ? p->published_ms : now_ms);
}

int64_t bsk_producer_tick(bsk_handle_core *core, int64_t now_ms) {
    bsk_producer *p = (bsk_producer *)core;
    run_retries(p, now_ms);
    if (core->refusal.code) give_up_on_all(p);
    else if (p->any_doomed) give_up_on_doomed(p, core->obstacle.text);
    int64_t next_ms = p->any_doomed ? now_ms + MEMORY_RETRY_MS : bsk_heap_next(&p->retries);
    if (core->connected || core->refusal.code) return next_ms;
    int64_t overdue_ms = give_up_on_overdue(p, now_ms);
    return BSK_MIN(next_ms, overdue_ms);
}

/* A broker sends on what it has of a topic's messages, and counts what it cannot. */
static bool broker_has_the_rest(const bsk_producer *p) {
    return p->core.kind == BSK_TOPIC && !p->core.bus.local && bsk_handle_can_send(&p->core) &&
           !p->open_batch.count && !p->next_to_leave && p->received == p->sent;
}

/* Closing is how a queue's jobs are withdrawn. */
bool bsk_producer_must_linger(bsk_handle_core *core) {
    bsk_producer *p = (bsk_producer *)core;
    if (core->kind == BSK_QUEUE || core->refusal.code) return false;
    bsk_producer_seal(p);
    return (p->flights.first || p->open_batch.count) && !broker_has_the_rest(p);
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
    BSK_FOR_EACH (bsk_in_flight, flight, &p->flights, item)
        if (!flight->terms.call)
            note_loss(p, flight->sent ? BSK_UNKNOWN : BSK_FAILED, flight->unsettled,
                      bsk_text(reason));
    if (p->open_batch.count) note_loss(p, BSK_FAILED, p->open_batch.count, bsk_text(reason));
}

void bsk_producer_fill_close(bsk_handle_core *core, bsk_close_mail *close) {
    (void)close;
    bsk_producer *p = (bsk_producer *)core;
    bsk_producer_seal(p);
    if (core->abandoned) return;
    if (!broker_has_the_rest(p)) count_the_rest_as_lost(p);
    if (bsk_losses_any(&p->unreported))
        bsk_closing_add_losses(core->bus.closing, core->address, &p->unreported);
}

void bsk_producer_destroy(bsk_handle_core *core) {
    bsk_producer *p = (bsk_producer *)core;
    run_retries(p, BSK_NEVER);
    BSK_FOR_EACH (bsk_in_flight, flight, &p->flights, item) land(p, flight);
    bsk_outcomes_free(&p->unread, core->mem);
    bsk_open_batch_free(&p->open_batch, core->mem);
    bsk_buffer_free(&p->open_batch_position, core->mem);
    bsk_buf_unref(p->first_position);
    bsk_ranges_free(&p->settled, core->mem);
}
