/* Histories of a stream with producers, readers and a group: random ones, with cut links, restarts
 * and a failing store, and a small one on SQLite with the power cut at every point. Each ends with
 * everything healed, and is then checked against the guarantees. */
#include "busker/v1/store.pb-c.h"
#include "support/bus_stream.h"
#include "support/history.h"
#include "support/vfs.h"

#include <stdlib.h>

enum { HISTORIES = 60, STEPS = 1200, CLIENTS = 3, EACH = 600, IN_HAND = 3, KEYS = 5 };

typedef struct {
    int outcomes, copies, deliveries;
    bsk_outcome_kind kind;
    long delivered_at, acked_at; /* the first time, in events */
    bool ack_stored, dead;
} fate;

typedef struct {
    test_bus *b;
    bsk_producer *out;
    bsk_consumer *member, *reader;
    bsk_delivery *in_hand[IN_HAND];
    bsk_producer_options producing;
    int published, published_before; /* the second, by its earlier producers */
    uint64_t read, lost, read_to;
    int unflushed[4 * STEPS], unflushed_count; /* numbers that it has acked */
} client;

typedef struct {
    world *w;
    bool has_faults, ordered, trims;
    long events;
    client clients[CLIENTS];
    fate fates[CLIENTS * EACH];
    int log[CLIENTS * EACH]; /* by offset: the number that was seen there, plus one */
} history;

static void join(history *h, client *c, int64_t timeout_ms) {
    bsk_backoff retry = {.attempts = 3, .first_ms = 20};
    bsk_consumer_options *options = CONSUMER_WITH(.group = "g", .ordered = h->ordered,
                                                  .retry = &retry, .deadline_ms = BSK_FOREVER);
    options->window_bytes = any_window(h->w);
    options->hold = roll(h, 6);
    assert_ok(bsk_consumer_open(c->b->bus, STREAM, options, timeout_ms, &c->member));
    adopt_consumer(c->b, c->member);
}

static history *begin(world *w, bsk_store *store, uint32_t remembered) {
    history *h = world_alloc(w, sizeof *h, NULL);
    h->w = w;
    h->ordered = roll(h, 2);
    bsk_bus_options *options =
        BSK_OPTIONS(bsk_bus_options, .store = store, .remembered_producers = remembered);
    options->max_unsettled_bytes = any_window(h->w);
    EACH_CLIENT(c, h) {
        c->b = c == h->clients ? bus_start(w, options) : bus_add_client(h->clients->b);
        bsk_producer_options *producing = PRODUCER_WITH(.window_bytes = any_window(h->w));
        producing->unknown_after_ms = !store && roll(h, 2) ? 300 : BSK_FOREVER;
        producing->name = c == h->clients ? "n" : NULL;
        c->producing = *producing;
        c->out = open_producer(c->b, STREAM, producing);
        c->reader = open_reader(c->b, .window_bytes = any_window(h->w));
        join(h, c, PATIENCE_MS);
    }
    return h;
}

static void read_events(history *h, client *c);

/* The named producer halts at a failure, and a full store may refuse its successor. */
static void replace_producer(history *h, client *c) {
    read_events(h, c);
    close_producer(c->b, c->out);
    c->published_before = c->published;
    assert_ok(bsk_producer_open(c->b->bus, STREAM, &c->producing, 0, &c->out));
    adopt_producer(c->b, c->out);
}

static void publish_some(history *h, client *c) {
    for (uint32_t left = 1 + roll(h, 5); left > 0 && c->published < EACH; left--) {
        int number = (int)(c - h->clients) * EACH + c->published;
        char key = (char)(number % KEYS);
        bsk_publish_options *options = MESSAGE_WITH(.key = {&key, 1});
        if (c == h->clients) options->position = (bsk_bytes){&number, sizeof number};
        bsk_err err = publish_number(c->out, number, options, 0);
        if (c->producing.name &&
            (err == BSK_EFAILED || err == BSK_EUNKNOWN || err == BSK_ECLOSED)) {
            replace_producer(h, c);
            err = publish_number(c->out, number, options, 0);
        }
        if (err == BSK_EFULL) return;
        assert_ok(err);
        c->published++;
    }
}

/* Whoever looks at an offset finds the same message. */
static fate *observe(history *h, uint64_t offset, const bsk_delivery *got) {
    assert_in_range(offset, 0, COUNT_OF(h->log) - 1);
    if (h->log[offset]) assert_int_equal(h->log[offset], number_of(got) + 1);
    h->log[offset] = number_of(got) + 1;
    return &h->fates[number_of(got)];
}

static void settle(history *h, client *c, bsk_delivery **slot) {
    if (!*slot) return;
    int number = number_of(*slot);
    fate *f = &h->fates[number];
    if (number % 7 == 1) {
        bsk_give_up(*slot, "never");
    } else if (h->has_faults && roll(h, 8) == 0) {
        bsk_nack(*slot, "no");
    } else if (!bsk_ack(*slot, NULL)) {
        if (!f->acked_at) f->acked_at = ++h->events;
        c->unflushed[c->unflushed_count++] = number;
    }
    *slot = NULL;
}

/* Settles what the slot holds, and takes another message into it if there is one. */
static bool work(history *h, client *c, bsk_delivery **slot) {
    settle(h, c, slot);
    if (bsk_next(c->member, 0, slot)) return false;
    fate *f = observe(h, bsk_offset(*slot), *slot);
    if (!f->deliveries++) f->delivered_at = ++h->events;
    return true;
}

static bool read_on(history *h, client *c) {
    bsk_delivery *got;
    if (bsk_next(c->reader, 0, &got)) return false;
    observe(h, bsk_offset(got), got);
    assert_in_range(bsk_offset(got), c->read_to, h->trims ? UINT32_MAX : c->read_to);
    c->read_to = bsk_offset(got) + 1;
    c->read++;
    assert_ok(bsk_ack(got, NULL));
    return true;
}

static void read_events(history *h, client *c) {
    for (const bsk_outcome *got; !bsk_next_outcome(c->out, 0, &got);) {
        uint64_t first = (uint64_t)c->published_before + got->first;
        for (uint64_t n = first; n < first + got->count; n++) {
            assert_in_range(n, 0, c->published - 1);
            fate *f = &h->fates[(uint64_t)(c - h->clients) * EACH + n];
            f->outcomes++;
            f->kind = got->kind;
        }
    }
    const bsk_channel_error *error;
    for (; !bsk_next_error(c->reader, 0, &error); c->lost += error->count)
        assert_true(h->trims && error->kind == BSK_MESSAGES_LOST);
    if (!bsk_next_error(c->member, 0, &error)) fail_at(HERE, "%s", error->text);
}

static bool read_acked(void *user, bsk_bytes key, bsk_bytes value) {
    (void)key;
    *(Busker__V1__GroupRow **)user = busker__v1__group_row__unpack(NULL, value.size, value.data);
    return false;
}

/* Every ack that a flush has confirmed is in the store. */
static void check_stored_acks(history *h) {
    bsk_store *store = h->clients->b->server->options.store;
    Busker__V1__GroupRow *row = NULL;
    if (store->scan(store, bsk_text("groups"), bsk_text(""), read_acked, &row))
        return; /* no power */
    assert_non_null(row);
    for (size_t offset = 0, at = 0; offset < COUNT_OF(h->log); offset++) {
        while (at < row->n_acked_ranges && row->acked_ranges[at] <= offset) at++;
        if (h->log[offset] && h->fates[h->log[offset] - 1].ack_stored) assert_true(at % 2);
    }
    busker__v1__group_row__free_unpacked(row, NULL);
}

static void flush(history *h, client *c) {
    bsk_err err = bsk_consumer_flush(c->member, 0);
    for (int i = 0; !err && i < c->unflushed_count; i++)
        h->fates[c->unflushed[i]].ack_stored = true;
    if (!err && c->unflushed_count) check_stored_acks(h);
    if (err != BSK_ETIMEOUT) c->unflushed_count = 0;
}

static store_fault be_slow(void *user, const bsk_write *write) {
    (void)write;
    history *h = user;
    if (roll(h, 40) == 0) bus_cut(h->clients[roll(h, CLIENTS)].b);
    run_a_little(h->w, 10);
    return STORE_WORKS;
}

static void cause_a_fault(history *h, client *c) {
    uint32_t choice = roll(h, 30);
    if (choice < 3) {
        bus_cut(c->b);
    } else if (choice < 21) {
        bus_heal(c->b);
    } else if (choice < 22) {
        bus_restart(c->b);
    } else if (choice < 28) {
        store_fault fault = STORE_CAPPED + roll(h, 4);
        uint32_t after = roll(h, 3);
        memory_store_fail(c->b->store, fault, after, 1 + roll(h, 3));
    } else {
        close_consumer(c->b, c->member);
        memset(c->in_hand, 0, sizeof c->in_hand);
        c->unflushed_count = 0;
        join(h, c, 0);
    }
}

static void step(history *h) {
    client *c = &h->clients[roll(h, CLIENTS)];
    uint32_t choice = roll(h, 100);
    if (choice < 8) publish_some(h, c);
    else if (choice < 40) work(h, c, &c->in_hand[roll(h, IN_HAND)]);
    else if (choice < 50) read_on(h, c);
    else if (choice < 54) read_events(h, c);
    else if (choice < 58) flush(h, c);
    else if (choice < 64) world_pass(h->w, roll(h, 100));
    else if (choice < 71 && h->has_faults) cause_a_fault(h, c);
    else run_a_little(h->w, 12);
}

/* Returns whether nobody had anything to do. */
static bool work_off(history *h, int64_t pause_ms) {
    bool idle = true;
    world_pass(h->w, pause_ms);
    EACH_CLIENT(c, h) {
        for (size_t i = 0; i < IN_HAND; i++) {
            idle &= !c->in_hand[i];
            settle(h, c, &c->in_hand[i]);
        }
        while (work(h, c, &c->in_hand[0]) || read_on(h, c)) idle = false;
        idle &= bsk_producer_flush(c->out, 0) == BSK_OK;
        flush(h, c);
        read_events(h, c);
    }
    return idle;
}

static void read_back(history *h, test_bus *b) {
    bsk_consumer *in = open_consumer(b, DEAD_LETTERS, NULL);
    for (bsk_delivery *got; !bsk_next(in, 10, &got); bsk_ack(got, NULL)) {
        bsk_bytes digits = header_of(got, "busker-offset");
        char text[24] = {0};
        memcpy(text, digits.data, digits.size);
        observe(h, strtoull(text, NULL, 10), got)->dead = true;
    }
    bsk_stream_info info = info_of(b, STREAM);
    in = open_reader(b);
    uint64_t count = 0;
    for (bsk_delivery *got; !bsk_next(in, 10, &got); bsk_ack(got, NULL))
        observe(h, info.start + count++, got);
    assert_int_equal(count, h->trims ? 0 : info.end);
}

/* Returns the last number that the named producer stored. */
static int check_log(history *h, uint64_t end) {
    int last[CLIENTS] = {0};
    const fate *before[KEYS] = {0};
    for (uint64_t offset = 0; offset < COUNT_OF(h->log); offset++) {
        assert_int_equal(h->log[offset] != 0, offset < end);
        int number = h->log[offset] - 1;
        if (number < 0) continue;
        assert_true(number >= last[number / EACH]);
        last[number / EACH] = number + 1;
        fate *f = &h->fates[number];
        f->copies++;
        assert_true(f->acked_at || f->dead);
        if (!h->has_faults) assert_true(f->deliveries == 1 && f->dead == (number % 7 == 1));
        const fate *earlier = before[number % KEYS];
        if (h->ordered && earlier && !earlier->dead && f->deliveries)
            assert_true(earlier->acked_at < f->delivered_at);
        before[number % KEYS] = f;
    }
    return last[0] - 1;
}

static void finish(history *h) {
    EACH_CLIENT(c, h) bus_heal(c->b);
    WAIT_UNTIL(h->w, work_off(h, 10) && work_off(h, 5000));
    EACH_CLIENT(c, h) publish_some(h, c);
    WAIT_UNTIL(h->w, work_off(h, 10) && work_off(h, 5000));
    test_bus *b = h->clients->b;
    read_back(h, b);
    check_stored_acks(h);
    uint64_t end = info_of(b, STREAM).end;
    int position = check_log(h, end);
    bsk_bytes stored;
    assert_ok(
        bsk_producer_position(open_producer(b, STREAM, PRODUCER_WITH(.name = "n")), 0, &stored));
    assert_bytes_equal(stored, ((bsk_bytes){&position, sizeof position}));
    EACH_CLIENT(c, h) {
        assert_int_equal(c->read + c->lost, end);
        const fate *fates = &h->fates[(c - h->clients) * EACH];
        assert_int_equal(fates[c->published - 1].kind, BSK_ACKED);
        for (const fate *f = fates; f < fates + c->published; f++) {
            assert_int_equal(f->outcomes, 1);
            assert_in_range(f->copies, f->kind == BSK_ACKED, f->kind != BSK_FAILED);
            if (!h->has_faults) assert_int_equal(f->kind, BSK_ACKED);
        }
    }
}

static void acked_is_stored_once_failed_never_and_the_group_sees_all(void **state) {
    for (int round = 0; round < HISTORIES; round++) {
        world_renew(*state);
        history *h = begin(*state, NULL, round % 3 == 0);
        bsk_store *store = h->clients->b->store;
        h->has_faults = round % 5 != 0;
        h->trims = roll(h, 2);
        retain(h->clients->b, .acked = h->trims);
        if (h->has_faults) memory_store_judge(store, be_slow, h);
        for (int i = 0; i < STEPS; i++) step(h);
        memory_store_heal(store);
        finish(h);
    }
}

static void power_down(history *h) {
    bus_server *server = h->clients->b->server;
    bsk_bus_close(server->bus);
    server->bus = NULL;
    world_settle(h->w);
    bsk_store_close(server->options.store);
}

/* Returns whether the run lasted until the nth write or sync. */
static bool cut_the_power_at(world *w, long nth) {
    test_disk *disk = disk_new(test_seed() + (uint64_t)nth);
    bsk_store *store;
    assert_ok(disk_open_store(disk, NULL, &store));
    history *h = begin(w, store, 0);
    h->trims = true;
    retain(h->clients->b, .acked = true);
    disk_fault_at(disk, DISK_POWER_CUT, DISK_CHANGE, nth);
    for (int round = 0; round < 6 && !disk_faulted(disk); round++) {
        if (round < 3) publish_some(h, &h->clients[round % 2]); /* so 1 becomes a dead letter */
        work_off(h, 250);
    }
    bool reached = disk_faulted(disk);
    h->has_faults = true;
    disk_cut_power(disk);
    power_down(h);
    disk_reboot(disk);
    assert_ok(disk_open_store(disk, NULL, &h->clients->b->server->options.store));
    check_stored_acks(h);
    bus_restart(h->clients->b);
    finish(h);
    power_down(h);
    disk_free(disk);
    return reached;
}

static void a_power_cut_at_any_write_or_sync_loses_nothing_confirmed(void **state) {
    world *w = *state;
    long nth = 0;
    do {
        w->dice.state = test_seed(); /* the same run each time */
        world_renew(w);
    } while (cut_the_power_at(w, ++nth));
    print_message("%ld points\n", nth - 1);
    assert_true(nth > 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(acked_is_stored_once_failed_never_and_the_group_sees_all),
        cmocka_unit_test(a_power_cut_at_any_write_or_sync_loses_nothing_confirmed),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
