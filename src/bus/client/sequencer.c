#include "bus/client/sequencer.h"

enum {
    SHORT_RUN_BYTES = 16 << 10, /* a longer run is worth a mail of its own, and is not copied */
    FEW_IN_TRANSIT = 4, /* with fewer mails than this in transit, a message leaves at once */
    /* A subscriber's Settle waits in the channel's mailbox behind these, so together they must be
     * much less than its window. */
    MOST_BUNDLES = 8,
};

bsk_sequencer *bsk_sequencer_new(bsk_runtime *rt, bool local) {
    bsk_sequencer *s = bsk_alloc(bsk_allocator_of(rt), sizeof *s);
    if (!s) return NULL;
    *s = (bsk_sequencer){.refs = 1, .rt = rt, .mem = bsk_allocator_of(rt)};
    bsk_cond_lock_init(&s->lock);
    s->lock.awaits_links = !local;
    s->lock.awaits_round_trips = true;
    return s;
}

void bsk_sequencer_unref(bsk_sequencer *s) {
    if (!s || !bsk_refs_drop(&s->refs)) return;
    bsk_open_batch_free(&s->shared, s->mem);
    bsk_free(s->mem, s);
}

bsk_err bsk_sequencer_join(bsk_sequencer *s, bsk_producer *p) {
    if (s) bsk_refs_take(&s->refs);
    else if (!(s = bsk_sequencer_new(p->core.rt, p->core.bus.local))) return bsk_no_memory();
    p->sequencer = s;
    p->core.lock = &s->lock;
    bsk_cond_acquire(&s->lock);
    s->producers++;
    bsk_cond_release(&s->lock);
    return BSK_OK;
}

static bsk_in_flight *entry_at(const bsk_item *turn) {
    return BSK_OWNER(turn, bsk_in_flight, turn);
}

void bsk_sequencer_place(bsk_in_flight *entry, bsk_list *list) {
    if (entry->place) bsk_list_remove(entry->place, &entry->turn);
    if (list) bsk_list_append(list, &entry->turn);
    if (list && !entry->place) entry->producer->placed++;
    if (!list && entry->place) entry->producer->placed--;
    entry->place = list;
}

void bsk_sequencer_forget(bsk_in_flight *entry) {
    bsk_sequencer_place(entry, NULL);
    if (entry->sent) entry->producer->sent_cost -= entry->cost;
}

static void set_in_transit(bsk_producer *p, uint64_t count) {
    p->sequencer->publishes += count - p->in_transit;
    p->in_transit = count;
}

static uint64_t bundles_in_transit(const bsk_sequencer *s) {
    return s->bundled.first ? s->serial - entry_at(s->bundled.first)->bundle + 1 : 0;
}

/* A topic's messages are never sent twice, so the entry lets go of them. */
static void note_sent(bsk_in_flight *entry, bsk_list *place) {
    entry->sent = true;
    entry->producer->sent_cost += entry->cost;
    bsk_batch_unref(entry->slice.batch);
    entry->slice.batch = NULL;
    bsk_sequencer_place(entry, place);
}

/* Only a window that is smaller than the one asked for makes this false. The margin is for the
 * batch that a publish seals after it has found room. */
static bool fits_window(const bsk_producer *p) {
    return p->sent_cost < p->core.window + BSK_SLICE_COST;
}

/* Gives an entry a batch of its own, so that a long wait does not keep the shared one. */
static bool give_own_batch(bsk_in_flight *entry) {
    bsk_batch *own;
    if (!entry->shared) return true;
    if (bsk_slice_copy(entry->slice, &own)) return false;
    if (entry->producer->core.bus.local) bsk_batch_set_producer(own, entry->producer->name);
    bsk_batch_unref(entry->slice.batch);
    entry->slice = bsk_whole(own);
    entry->shared = false;
    return true;
}

/* A failure ends the producer's session, and the next one tries again. */
static bool send_alone(bsk_in_flight *entry) {
    bsk_producer *p = entry->producer;
    if (p->core.bus.local && !give_own_batch(entry)) bsk_handle_fault(&p->core);
    bsk_in_flight_send(entry);
    if (!entry->sent) return false;
    note_sent(entry, NULL);
    set_in_transit(p, p->sent - p->received);
    return true;
}

static bool must_step_aside(const bsk_producer *p) {
    if (p->set_aside.first) return true;
    return p->core.connected ? !fits_window(p) : p->core.turned_away || p->core.refusal.code;
}

static bool continues_bundle(const bsk_in_flight *last, const bsk_in_flight *next) {
    const bsk_producer *p = next->producer;
    return next->slice.batch == last->slice.batch &&
           next->slice.first == last->slice.first + last->slice.count &&
           bsk_handle_can_send(&p->core) && !must_step_aside(p) &&
           bsk_pid_equal(p->core.channel, last->producer->core.channel);
}

static bool send_bundle(bsk_sequencer *s) {
    if (bundles_in_transit(s) >= MOST_BUNDLES) return false;
    bsk_in_flight *last = entry_at(s->queue.first);
    uint32_t count = 1;
    for (bsk_in_flight *next; (next = entry_at(last->turn.next)) && continues_bundle(last, next);
         last = next)
        count++;
    if (bsk_sequencer_send_bundle(s, last, count)) {
        bsk_handle_fault(&entry_at(s->queue.first)->producer->core);
        return false;
    }
    for (uint32_t run = 0; run < count; run++) {
        bsk_in_flight *entry = entry_at(s->queue.first);
        entry->bundle = s->serial;
        entry->run = run;
        note_sent(entry, &s->bundled);
    }
    return true;
}

/* Returns false if sealed messages are left waiting. */
static bool send_queue(bsk_sequencer *s) {
    for (bsk_in_flight *head; (head = entry_at(s->queue.first)) && head->slice.batch;) {
        bsk_producer *p = head->producer;
        if (must_step_aside(p)) {
            give_own_batch(head); /* with no memory for that, it only keeps more */
            bsk_sequencer_place(head, &p->set_aside);
        } else if (!bsk_handle_can_send(&p->core) ||
                   !(head->shared && p->may_bundle ? send_bundle(s) : send_alone(head))) {
            return false;
        }
    }
    return true;
}

static bsk_err seal_shared(bsk_sequencer *s) {
    bsk_batch *batch = NULL;
    bsk_err err = s->shared.count ? bsk_open_batch_seal(&s->shared, s->mem, &batch) : BSK_OK;
    if (!batch) return err;
    for (bsk_in_flight *entry = entry_at(s->queue.last); entry && !entry->slice.batch;
         entry = entry_at(entry->turn.prev))
        entry->slice.batch = bsk_batch_ref(batch);
    bsk_batch_unref(batch);
    return BSK_OK;
}

/* Puts the latest producer's open batch, if it has anything, in the queue. */
static bsk_err end_run(bsk_sequencer *s, bool may_share) {
    bsk_producer *p = s->latest;
    if (!p || !p->open_batch.count) return BSK_OK;
    bool shares = may_share && !p->open_batch_options.error &&
                  bsk_open_batch_weight(&p->open_batch) < SHORT_RUN_BYTES;
    bsk_in_flight *entry;
    bsk_err err = shares ? BSK_OK : seal_shared(s);
    if (!err) err = bsk_in_flight_new(p, shares ? &s->shared : NULL, &entry);
    if (!err) bsk_sequencer_place(entry, &s->queue);
    return err;
}

bsk_err bsk_sequencer_switch_to(bsk_producer *p) {
    bsk_sequencer *s = p->sequencer;
    bsk_err err = end_run(s, true);
    if (!err && bsk_open_batch_weight(&s->shared) >= BSK_BATCH_BYTES) err = seal_shared(s);
    if (err) {
        bsk_sequencer_advance(s);
        return err;
    }
    if (s->latest) { /* one set of buffers serves them all */
        p->open_batch = s->latest->open_batch;
        s->latest->open_batch = (bsk_open_batch){0};
    }
    s->latest = p;
    send_queue(s);
    return BSK_OK;
}

static bsk_err seal_all(bsk_sequencer *s) {
    bsk_err err = end_run(s, s->shared.count);
    if (!err) err = seal_shared(s);
    send_queue(s);
    return err;
}

bsk_err bsk_sequencer_seal(bsk_producer *p) {
    return p->open_batch.count || p->placed ? seal_all(p->sequencer) : BSK_OK;
}

void bsk_sequencer_advance(bsk_sequencer *s) {
    if (s->queue.first && !send_queue(s)) return;
    bsk_producer *p = s->latest;
    bool is_idle =
        p && p->sent == p->received && p->open_batch.count && bsk_handle_can_send(&p->core);
    if (!is_idle && !s->queue.first) return;
    if (s->publishes + bundles_in_transit(s) >= FEW_IN_TRANSIT || !seal_all(s)) return;
    if (s->queue.first) p = entry_at(s->queue.first)->producer;
    if (p && bsk_handle_can_send(&p->core))
        bsk_handle_fault(&p->core); /* the next session tries again */
}

void bsk_sequencer_update(bsk_producer *p) {
    set_in_transit(p, p->core.connected ? p->sent - p->received : 0);
    while (p->set_aside.first && bsk_handle_can_send(&p->core) && fits_window(p))
        send_alone(entry_at(p->set_aside.first));
    bsk_sequencer_advance(p->sequencer);
}

void bsk_sequencer_opened(bsk_producer *p, const bsk_opened_mail *opened) {
    p->may_bundle = opened->takes_bundles;
    bsk_sequencer_update(p);
}

void bsk_sequencer_leave(bsk_producer *p) {
    bsk_sequencer *s = p->sequencer;
    BSK_FOR_EACH (bsk_in_flight, entry, &p->in_flight, item) bsk_sequencer_place(entry, NULL);
    set_in_transit(p, 0);
    if (s->latest == p) s->latest = NULL;
    if (--s->producers) bsk_sequencer_advance(s);
    else bsk_sequencer_stop_actor(s);
}
