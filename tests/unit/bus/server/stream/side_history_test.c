/* Random histories of a stream with ids, delays, filters and latest values, on one broker and in a
 * cluster: with cut links, restarts, failovers, a failing store, trims and steps of the clock. Each
 * ends with everything healed, and is then checked against a replay of the log. */
#include "actor/internal.h"
#include "support/bus_stream.h"
#include "support/cluster_world.h"
#include "support/history.h"

#include <busker/recovery.h>
#include <stdio.h>
#include <stdlib.h>

enum { HISTORIES = 40, STEPS = 1200, CLIENTS = 3, EACH = 400, ALL = CLIENTS * EACH };
enum { KEYS = 6, IDS = 150, NAMES = 2, CALL_MS = 300, HOUR_MS = 3600000 };

static const char *const keys[KEYS] = {"a.0", "b.0", "a.1", "b.1", "a.2", "b.2"};
static const char *const wanted_keys[] = {"a.*", "b.2"}, *const wanted_types[] = {"t"};

typedef struct message {
    int key, id; /* the second is 0 for none */
    bool typed, deletes, delayed, expects;
    uint64_t expected;
    int64_t due_ns; /* at the earliest */
    struct name *name;
    struct message *previous; /* with that name */
    bool may_be_withdrawn, is_withdrawn, is_past_withdrawing;

    int outcomes, copies;
    bsk_outcome outcome;
} message;

typedef struct name {
    char text[8];
    message *last;
    bool doubted; /* a cancellation may still be on its way */
} name;

typedef struct {
    message *message;
    bool worked;
    /* One more than the offset of the key's message before, as a reader from the latest had it. */
    uint64_t previous_end;
} entry;

typedef struct {
    test_bus *b;
    test_node *node;
    bsk_producer *out;
    bsk_consumer *witness, *worker, *filtered, *latest;
    int published;
    name names[NAMES];
    uint64_t guesses[KEYS];   /* of each key's latest offset */
    uint64_t seen_ends[KEYS]; /* by `latest`: one more than the offset */
    bool latest_lost;
    uint64_t filtered_count, filtered_end;
} client;

typedef struct {
    world *w;
    bsk_store *store;
    bool has_faults, trims, steps_clock;
    int64_t skew_ms, highest_wall_ns;
    client clients[CLIENTS];
    message messages[ALL];
    entry log[ALL];
    uint64_t acked_ends[KEYS];
    uint64_t
        missing_ends[KEYS]; /* the highest of those at which a key was found to have no value */
} history;

#define FILTERED(...)                                                                           \
    CONSUMER_WITH(.match_keys = wanted_keys, .match_key_count = 2, .match_types = wanted_types, \
                  .match_type_count = 1, __VA_ARGS__)

static int64_t wall_ns(history *h) {
    int64_t now_ns = bsk_wall_ns(h->w->rt);
    if (now_ns > h->highest_wall_ns) h->highest_wall_ns = now_ns;
    return now_ns;
}

static void set_skew(history *h, int64_t skew_ms) {
    wall_ns(h);
    bsk_sim_shift_wall_clock(h->w->sim, skew_ms - h->skew_ms);
    h->skew_ms = skew_ms;
}

static bool passes(const message *m) {
    return m->typed && (m->key % 2 == 0 || m->key == KEYS - 1);
}

static bool was_taken(const message *m) {
    return m->outcomes && m->outcome.kind == BSK_ACKED && !m->outcome.duplicate;
}

static bool may_have_been_taken(const message *m) {
    return was_taken(m) || m->outcome.kind == BSK_UNKNOWN;
}

static void begin_from_latest(history *h, client *c) {
    if (c->latest) close_consumer(c->b, c->latest);
    memset(c->seen_ends, 0, sizeof c->seen_ends);
    c->latest_lost = false;
    assert_ok(bsk_consumer_open(
        c->b->bus, STREAM, CONSUMER_WITH(.from = BSK_FROM_LATEST, .window_bytes = any_window(h->w)),
        0, &c->latest));
    adopt_consumer(c->b, c->latest);
}

static history *begin(world *w, bool clustered) {
    history *h = world_alloc(w, sizeof *h, NULL);
    h->w = w;
    test_cluster *cluster = clustered ? cluster_start(w, CLIENTS) : NULL;
    bsk_bus_options *options = BSK_OPTIONS(bsk_bus_options, .remembered_producers = roll(h, 2));
    EACH_CLIENT(c, h) {
        if (cluster) c->node = &cluster->nodes[c - h->clients];
        c->b = cluster           ? &c->node->bus
               : c == h->clients ? bus_start(w, options)
                                 : bus_add_client(h->clients->b);
        assert_ok(bsk_retain_latest(c->b->bus, STREAM, true, PATIENCE_MS));
        bsk_producer_options *producing = PRODUCER_WITH(.window_bytes = any_window(h->w));
        producing->unknown_after_ms = roll(h, 3) ? BSK_FOREVER : 300;
        c->out = open_producer(c->b, STREAM, producing);
        c->witness = open_reader(c->b, .group = "all");
        c->worker = open_consumer(c->b, STREAM, FILTERED(.group = "some"));
        c->filtered = open_consumer(c->b, STREAM, FILTERED(.window_bytes = any_window(h->w)));
        begin_from_latest(h, c);
        for (int i = 0; i < KEYS; i++) c->guesses[i] = BSK_NO_OFFSET;
        for (int i = 0; i < NAMES; i++)
            snprintf(c->names[i].text, sizeof c->names[i].text, "%c%c",
                     (char)('a' + (c - h->clients)), (char)('0' + i));
    }
    h->store = cluster ? cluster->store : h->clients->b->store;
    return h;
}

static void choose_delay(history *h, client *c, message *m, bsk_publish_options *options) {
    int64_t delay_ms = 1 + roll(h, roll(h, 4) ? 500 : 10000);
    m->delayed = true;
    m->due_ns = wall_ns(h) + delay_ms * BSK_MS_NS;
    if (h->steps_clock || roll(h, 2)) options->at_ns = m->due_ns;
    else options->delay_ms = delay_ms;
    if (roll(h, 2)) return;
    m->name = &c->names[roll(h, NAMES)];
    m->previous = m->name->last;
    options->schedule = m->name->text;
}

static void publish_some(history *h, client *c) {
    for (uint32_t left = 1 + roll(h, 5); left > 0 && c->published < EACH; left--) {
        int number = (int)(c - h->clients) * EACH + c->published;
        message m = {.key = (int)roll(h, KEYS)};
        m.typed = roll(h, 4);
        bsk_publish_options *options = MESSAGE_WITH(.key = bsk_text(keys[m.key]));
        if (m.typed) options->type = "t";
        if (!roll(h, 3)) m.id = 1 + (int)roll(h, IDS);
        if (m.id) options->id = (bsk_bytes){&m.id, sizeof m.id};
        options->deletes = m.deletes = !roll(h, 8);
        uint32_t choice = roll(h, 3);
        m.expected = c->guesses[m.key];
        if ((m.expects = choice == 0)) options->expect = &m.expected;
        if (choice == 1) choose_delay(h, c, &m, options);
        bsk_err err = publish_number(c->out, number, options, 0);
        if (err == BSK_EFULL) return;
        assert_ok(err);
        h->messages[number] = m;
        if (m.name) m.name->last = &h->messages[number];
        c->published++;
    }
}

static void note_outcome(history *h, client *c, message *m, bsk_outcome outcome) {
    m->outcomes++;
    m->outcome = outcome;
    if (outcome.conflict) c->guesses[m->key] = outcome.offset;
    if (!was_taken(m)) return;
    if (!m->delayed && outcome.offset >= h->acked_ends[m->key])
        h->acked_ends[m->key] = outcome.offset + 1;
    if (!m->delayed) c->guesses[m->key] = m->deletes ? BSK_NO_OFFSET : outcome.offset;
    wall_ns(h);
    if (m->previous && h->highest_wall_ns < m->previous->due_ns) m->previous->is_withdrawn = true;
}

static bool hears_of_loss(history *h, bsk_consumer *reader) {
    bool lost = false;
    for (const bsk_channel_error *error; !bsk_next_error(reader, 0, &error); lost = true)
        if (!h->trims || error->kind != BSK_MESSAGES_LOST) fail_at(HERE, "%s", error->text);
    return lost;
}

static void read_events(history *h, client *c) {
    for (const bsk_outcome *got; !bsk_next_outcome(c->out, 0, &got);) {
        assert_in_range(got->first + got->count, 1, c->published);
        for (uint64_t i = 0; i < got->count; i++) {
            bsk_outcome one = *got;
            if (one.offset != BSK_NO_OFFSET) one.offset += i;
            note_outcome(h, c, &h->messages[(uint64_t)(c - h->clients) * EACH + got->first + i],
                         one);
        }
    }
    hears_of_loss(h, c->filtered);
    c->latest_lost |= hears_of_loss(h, c->latest);
}

/* Whoever looks at an offset finds the same message, and never before it is due. */
static entry *observe(history *h, const bsk_delivery *got) {
    assert_in_range(bsk_offset(got), 0, ALL - 1);
    entry *at = &h->log[bsk_offset(got)];
    message *m = &h->messages[number_of(got)];
    if (at->message) assert_ptr_equal(at->message, m);
    at->message = m;
    assert_int_equal(bsk_is_deletion(got), m->deletes);
    assert_bytes_equal(bsk_id(got), ((bsk_bytes){&m->id, m->id ? sizeof m->id : 0}));
    wall_ns(h);
    assert_true((h->steps_clock ? h->highest_wall_ns : bsk_time_ns(got)) >= m->due_ns);
    return at;
}

static void note_latest(history *h, client *c, entry *at) {
    uint64_t offset = (uint64_t)(at - h->log), *seen_end = &c->seen_ends[at->message->key];
    assert_true(offset >= *seen_end);
    if (*seen_end && !h->trims) {
        if (at->previous_end) assert_int_equal(at->previous_end, *seen_end);
        at->previous_end = *seen_end;
    }
    *seen_end = offset + 1;
}

static bool consume(history *h, client *c, bsk_consumer *in) {
    bsk_delivery *got;
    bsk_err err = bsk_next(in, 0, &got);
    if (err == BSK_ETIMEOUT) return false;
    assert_ok(err);
    entry *at = observe(h, got);
    if (in == c->worker || in == c->filtered) assert_true(passes(at->message));
    at->worked |= in == c->worker;
    if (in == c->latest) note_latest(h, c, at);
    if (in == c->filtered) {
        assert_true(bsk_offset(got) >= c->filtered_end);
        c->filtered_end = bsk_offset(got) + 1;
        c->filtered_count++;
    }
    bsk_ack(got, NULL);
    return true;
}

static bool consume_each(history *h, client *c) {
    bsk_consumer *all[] = {c->witness, c->worker, c->filtered, c->latest};
    bool any = false;
    for (size_t i = 0; i < COUNT_OF(all); i++) any |= consume(h, c, all[i]);
    return any;
}

/* Returns one more than the value's offset, or 0. */
static uint64_t get(history *h, client *c, int key, int64_t timeout_ms) {
    uint64_t acked_end = h->acked_ends[key];
    bsk_delivery *got;
    bsk_err err = bsk_get_latest(c->b->bus, STREAM, bsk_text(keys[key]), timeout_ms, &got);
    if (err == BSK_ENOTFOUND) h->missing_ends[key] = acked_end;
    else if (!h->has_faults || timeout_ms == PATIENCE_MS) assert_ok(err);
    if (err) return 0;
    const message *m = observe(h, got)->message;
    uint64_t end = bsk_offset(got) + 1;
    bsk_latest_free(got);
    assert_true(m->key == key && !m->deletes && end >= acked_end);
    c->guesses[key] = end - 1;
    return end;
}

static void cancel(history *h, client *c, name *n) {
    read_events(h, c);
    bsk_err err = bsk_cancel_scheduled(c->b->bus, STREAM, n->text, NULL, CALL_MS);
    message *last = n->last && was_taken(n->last) ? n->last : NULL;
    if (err == BSK_ENOTFOUND) {
        if (last && !last->may_be_withdrawn && !n->doubted) last->is_past_withdrawing = true;
    } else if (err == BSK_OK) {
        if (last) last->is_withdrawn = true;
        for (message *m = n->last; m; m = m->previous) m->may_be_withdrawn = true;
    } else {
        assert_true(h->has_faults);
        n->doubted |= err != BSK_EFULL;
    }
}

static void cut(client *c) {
    if (c->node) node_isolate(c->node);
    else bus_cut(c->b);
}

static void heal(client *c) {
    if (c->node) node_heal(c->node);
    else bus_heal(c->b);
}

static store_fault be_slow(void *user, const bsk_write *write) {
    (void)write;
    history *h = user;
    if (roll(h, 60) == 0) cut(&h->clients[roll(h, CLIENTS)]);
    run_a_little(h->w, 10);
    return STORE_WORKS;
}

/* In a cluster it may take another's stream, while that goes on believing that it is the owner. */
static void replace_owner(history *h, client *c) {
    client *other = &h->clients[roll(h, CLIENTS)];
    if (!c->node) {
        bus_restart(c->b);
    } else if (roll(h, 2)) {
        c->node->overlooks = other == c ? 0 : id_of(other->node);
    } else {
        cut(c);
        world_pass(h->w, LEASE_MS + 2 * RENEWAL_MS);
    }
}

static void cause_a_fault(history *h, client *c) {
    static const int64_t skews_ms[] = {0, 700, -3000, -2 * HOUR_MS, 7 * HOUR_MS};
    uint32_t choice = roll(h, 32);
    if (choice < 2) {
        cut(c);
    } else if (choice < 21) {
        heal(c);
    } else if (choice < 23) {
        replace_owner(h, c);
    } else if (choice < 29) {
        store_fault fault = STORE_CAPPED + roll(h, 4);
        /* A node that can write nothing cannot confirm its lease, and turns consumers away. */
        if (c->node && fault == STORE_FULL) fault = STORE_CAPPED;
        uint32_t after = roll(h, 3);
        memory_store_fail(h->store, fault, after, 1 + roll(h, 3));
    } else if (h->steps_clock) {
        set_skew(h, skews_ms[roll(h, COUNT_OF(skews_ms))]);
    }
}

static void step(history *h) {
    client *c = &h->clients[roll(h, CLIENTS)];
    uint32_t choice = roll(h, 100);
    if (choice < 10) publish_some(h, c);
    else if (choice < 45) consume_each(h, c);
    else if (choice < 52) read_events(h, c);
    else if (choice < 54) get(h, c, (int)roll(h, KEYS), CALL_MS);
    else if (choice < 56) cancel(h, c, &c->names[roll(h, NAMES)]);
    else if (choice < 57) begin_from_latest(h, c);
    else if (choice < 64) world_pass(h->w, roll(h, 100));
    else if (choice < 71 && h->has_faults) cause_a_fault(h, c);
    else run_a_little(h->w, 12);
}

/* Returns whether nobody had anything to do. */
static bool work_off(history *h, int64_t pause_ms) {
    bool idle = true;
    world_pass(h->w, pause_ms);
    EACH_CLIENT(c, h) {
        for (; consume_each(h, c); world_settle(h->w)) idle = false;
        idle &= bsk_producer_flush(c->out, 0) != BSK_ETIMEOUT;
        read_events(h, c);
        if (!c->latest_lost) continue;
        begin_from_latest(h, c);
        idle = false;
    }
    return idle;
}

/* Owners that keep deposing each other can use up the deaths that a message is allowed. */
static void read_dead_letters(history *h, const char *address, bool filtered) {
    bsk_consumer *in = open_consumer(h->clients->b, address, NULL);
    for (bsk_delivery *got; !bsk_next(in, 10, &got); bsk_ack(got, NULL)) {
        assert_true(h->has_faults);
        bsk_bytes digits = header_of(got, "busker-offset");
        char text[24] = {0};
        memcpy(text, digits.data, digits.size);
        entry *at = &h->log[strtoull(text, NULL, 10)];
        at->message = &h->messages[number_of(got)];
        at->worked |= filtered;
    }
}

static void check_latest(history *h, int key, uint64_t last_end, uint64_t deletion_end) {
    uint64_t wanted = last_end == deletion_end ? 0 : last_end;
    assert_true(deletion_end >= h->missing_ends[key]);
    EACH_CLIENT(c, h) {
        assert_int_equal(get(h, c, key, PATIENCE_MS), wanted);
        if (wanted || c->seen_ends[key]) assert_int_equal(c->seen_ends[key], last_end);
    }
}

static void replay(history *h, uint64_t end) {
    uint64_t last_ends[KEYS] = {0}, deletion_ends[KEYS] = {0}, passed = 0;
    bool ids[IDS + 1] = {0};
    for (uint64_t offset = 0; offset < ALL; offset++) {
        const entry *at = &h->log[offset];
        message *m = at->message;
        assert_int_equal(m != NULL, offset < end);
        if (!m) continue;
        m->copies++;
        assert_false(m->id && ids[m->id]);
        ids[m->id] = true;
        uint64_t before = last_ends[m->key];
        if (m->expects)
            assert_int_equal(m->expected + 1, before == deletion_ends[m->key] ? 0 : before);
        if (at->previous_end) assert_int_equal(at->previous_end, before);
        last_ends[m->key] = offset + 1;
        if (m->deletes) deletion_ends[m->key] = offset + 1;
        assert_int_equal(at->worked, passes(m));
        passed += passes(m);
    }
    EACH_CLIENT(c, h) assert_in_range(c->filtered_count, h->trims ? 0 : passed, passed);
    for (int key = 0; key < KEYS; key++) check_latest(h, key, last_ends[key], deletion_ends[key]);
}

static const message *message_at(const history *h, uint64_t offset) {
    assert_in_range(offset, 0, ALL - 1);
    assert_non_null(h->log[offset].message);
    return h->log[offset].message;
}

static void check_duplicate(const history *h, const message *m) {
    assert_true(m->id);
    if (m->outcome.offset != BSK_NO_OFFSET) {
        assert_int_equal(message_at(h, m->outcome.offset)->id, m->id);
        return;
    }
    bool has_cause = false;
    for (const message *first = h->messages; first < h->messages + ALL; first++)
        has_cause |= first->id == m->id && first->delayed && may_have_been_taken(first);
    assert_true(has_cause);
}

static void check_message(const history *h, const message *m) {
    const bsk_outcome *outcome = &m->outcome;
    assert_int_equal(m->outcomes, 1);
    bool is_excused = m->name && (m->may_be_withdrawn || m->name->doubted);
    assert_in_range(m->copies, was_taken(m) && (!is_excused || m->is_past_withdrawing),
                    may_have_been_taken(m) && !m->is_withdrawn);
    if (!h->has_faults) assert_true(outcome->kind == BSK_ACKED || outcome->conflict);
    if (outcome->duplicate) check_duplicate(h, m);
    if (was_taken(m) && m->delayed) assert_int_equal(outcome->offset, BSK_NO_OFFSET);
    if (was_taken(m) && !m->delayed) assert_ptr_equal(message_at(h, outcome->offset), m);
    if (outcome->conflict) assert_true(m->expects && outcome->offset != m->expected);
    if (outcome->conflict && outcome->offset != BSK_NO_OFFSET)
        assert_int_equal(message_at(h, outcome->offset)->key, m->key);
}

static void finish(history *h) {
    memory_store_heal(h->store);
    EACH_CLIENT(c, h) {
        heal(c);
        if (c->node) c->node->overlooks = 0;
    }
    if (h->steps_clock) set_skew(h, 8 * (int64_t)HOUR_MS);
    world_pass(h->w, 11000);
    for (int left = 20; !(work_off(h, 10) && work_off(h, 5000)); left--) assert_true(left > 0);
    WAIT_UNTIL(h->w, work_off(h, 500) && !info_of(h->clients->b, STREAM).delayed);
    WAIT_UNTIL(h->w, work_off(h, 10) && work_off(h, 3000));
    bsk_stream_info info = info_of(h->clients->b, STREAM);
    assert_int_equal(info.start, h->trims ? info.end : 0);
    read_dead_letters(h, STREAM ".dead.all", false);
    read_dead_letters(h, STREAM ".dead.some", true);
    replay(h, info.end);
    assert_ok(bsk_store_verify(h->store, NULL));
    EACH_CLIENT(c, h) {
        message *first = &h->messages[(c - h->clients) * EACH];
        for (const message *m = first; m < first + c->published; m++)
            for (message *old = m->previous; old && may_have_been_taken(m); old = old->previous)
                old->may_be_withdrawn = true;
        for (const message *m = first; m < first + c->published; m++) check_message(h, m);
    }
}

static void run_histories(world *w, bool clustered) {
    for (int round = 0; round < HISTORIES; round++) {
        world_renew(w);
        history *h = begin(w, clustered);
        h->has_faults = round % 5 != 0;
        h->trims = roll(h, 2);
        h->steps_clock = h->has_faults && roll(h, 3) == 0;
        retain(h->clients->b, .acked = h->trims);
        if (h->has_faults) memory_store_judge(h->store, be_slow, h);
        for (int i = 0; i < STEPS; i++) step(h);
        finish(h);
    }
}

static void ids_delays_filters_and_latest_values_agree_with_a_replay(void **state) {
    run_histories(*state, false);
}

static void they_agree_with_a_replay_while_the_owner_changes(void **state) {
    run_histories(*state, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_delays_filters_and_latest_values_agree_with_a_replay),
        cmocka_unit_test(they_agree_with_a_replay_while_the_owner_changes),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
