/* Random histories: clients publish, settle and reopen while links are cut and the bus restarts.
 * Each ends with everything healed, and is then checked against the guarantees. */
#include "support/bus_traffic.h"
#include "support/history.h"

enum { HISTORIES = 60, STEPS = 1500, CLIENTS = 3, EACH = 1000, IN_HAND = 4 };

typedef struct {
    bool call;
    int outcomes, deliveries, acks;
    bsk_outcome_kind kind;
} fate;

typedef struct {
    test_bus *b;
    bsk_producer *out;
    bsk_consumer *in;
    bsk_delivery *in_hand[IN_HAND];
    int published;
    fate fates[EACH];
    int last_got[CLIENTS]; /* from each producer, plus one */
    uint64_t got, lost;
    bool gap;
} client;

typedef struct {
    world *w;
    bool is_queue, has_faults;
    bool keeps_order; /* a queue does not once time passes, since a recall overtakes */
    const char *address;
    client clients[CLIENTS];
} history;

static void open_any_consumer(history *h, client *c, int64_t timeout_ms) {
    static const int64_t patiences[] = {BSK_NONE, 20, BSK_FOREVER};
    bsk_consumer_options *options = CONSUMER_WITH(.window_bytes = any_window(h->w));
    options->patience_ms = patiences[roll(h, COUNT_OF(patiences))];
    options->hold = roll(h, 6);
    options->deadline_ms = h->has_faults && roll(h, 2) ? 200 : BSK_FOREVER;
    assert_ok(bsk_consumer_open(c->b->bus, h->address, options, timeout_ms, &c->in));
    adopt_consumer(c->b, c->in);
}

static void open_any_producer(history *h, client *c) {
    bsk_backoff retry = {.attempts = 3, .first_ms = 10};
    bsk_producer_options *options = PRODUCER_WITH(.window_bytes = any_window(h->w));
    options->unknown_after_ms = roll(h, 2) ? 300 : 0;
    options->max_deliveries = roll(h, 4);
    options->retry = h->has_faults && roll(h, 2) ? &retry : NULL;
    c->out = open_producer(c->b, h->address, options);
}

static fate *fate_of(history *h, const bsk_delivery *delivery) {
    return &h->clients[number_of(delivery) / EACH].fates[number_of(delivery) % EACH];
}

static void publish_some(history *h, client *c) {
    for (uint32_t left = 1 + roll(h, 5); left > 0 && c->published < EACH; left--) {
        uint64_t number;
        bsk_publish_options *options = MESSAGE_WITH(.number = &number);
        options->call = h->is_queue && roll(h, 8) == 0;
        if (options->call && !h->has_faults) options->call_timeout_ms = BSK_FOREVER;
        options->expires_ms = h->is_queue && h->has_faults && roll(h, 8) == 0 ? 50 : 0;
        bsk_err err =
            publish_number(c->out, (int)(c - h->clients) * EACH + c->published, options, 0);
        if (err == BSK_EFULL) return;
        assert_ok(err);
        assert_int_equal(number, c->published);
        c->fates[c->published++].call = options->call;
    }
}

static void settle(history *h, bsk_delivery **slot) {
    if (!*slot) return;
    fate *f = fate_of(h, *slot);
    if (roll(h, 8) == 0) bsk_nack(*slot, "no");
    else f->acks += !bsk_ack(*slot, roll(h, 4) ? NULL : &(bsk_bytes){"yes", 3});
    *slot = NULL;
}

/* Settles what the slot holds, and takes another message into it if there is one. */
static bool work(history *h, client *c, bsk_delivery **slot) {
    settle(h, slot);
    if (bsk_next(c->in, 0, slot)) return false;
    int number = number_of(*slot);
    fate_of(h, *slot)->deliveries++;
    if (h->keeps_order) assert_true(number >= c->last_got[number / EACH]);
    c->last_got[number / EACH] = number + 1;
    c->got++;
    return true;
}

static void read_events(client *c) {
    for (const bsk_outcome *got; !bsk_next_outcome(c->out, 0, &got);) {
        for (uint64_t n = got->first; n < got->first + got->count; n++) {
            assert_in_range(n, 0, c->published - 1);
            c->fates[n].outcomes++;
            c->fates[n].kind = got->kind;
        }
    }
    for (const bsk_channel_error *error; !bsk_next_error(c->in, 0, &error);) {
        if (error->kind == BSK_OVERDUE) continue;
        if (error->kind == BSK_GAP) c->gap = true;
        else assert_int_equal(error->kind, BSK_MESSAGES_LOST);
        c->lost += error->count;
    }
}

static void cause_a_fault(history *h, client *c) {
    uint32_t choice = roll(h, 20);
    if (choice < 4) {
        bus_cut(c->b);
    } else if (choice < 15) {
        bus_heal(c->b);
    } else if (choice < 16) {
        bus_restart(c->b);
    } else if (h->is_queue) {
        close_consumer(c->b, c->in);
        memset(c->in_hand, 0, sizeof c->in_hand);
        open_any_consumer(h, c, 0);
    }
}

static void step(history *h) {
    client *c = &h->clients[roll(h, CLIENTS)];
    bsk_delivery **slot = &c->in_hand[roll(h, IN_HAND)];
    uint32_t choice = roll(h, 100);
    if (choice < 15) publish_some(h, c);
    else if (choice < 55) work(h, c, slot);
    else if (choice < 57 && *slot) bsk_extend(*slot, 0);
    else if (choice < 63) read_events(c);
    else if (choice < 68) world_pass(h->w, h->is_queue && h->keeps_order ? 0 : roll(h, 100));
    else if (choice < 72 && h->has_faults) cause_a_fault(h, c);
    else
        for (uint32_t cycles = roll(h, 8); cycles > 0; cycles--) bsk_sim_step(h->w->sim);
}

/* Returns whether all is done. */
static bool work_off(history *h) {
    bool done = true;
    world_pass(h->w, 100);
    for (client *c = h->clients; c < h->clients + CLIENTS; c++) {
        for (size_t i = 0; i < IN_HAND; i++) {
            done &= !c->in_hand[i];
            settle(h, &c->in_hand[i]);
        }
        while (work(h, c, &c->in_hand[0])) done = false;
        done &= bsk_producer_flush(c->out, 0) == BSK_OK;
        read_events(c);
    }
    return done;
}

static void check_fate(const history *h, const fate *f) {
    assert_int_equal(f->outcomes, 1);
    if (!h->has_faults) assert_int_not_equal(f->kind, BSK_UNKNOWN);
    if (!h->is_queue) {
        if (f->kind == BSK_FAILED) assert_int_equal(f->deliveries, 0);
        return;
    }
    if (f->kind == BSK_ACKED) assert_true(f->acks > 0);
    if (f->call) assert_in_range(f->deliveries, 0, 1);
    if (!h->has_faults) assert_true(f->deliveries == 1 && f->acks == (f->kind == BSK_ACKED));
}

static void check(history *h) {
    uint64_t acked = 0, unknown = 0;
    for (client *c = h->clients; c < h->clients + CLIENTS; c++) {
        uint64_t counts[BSK_UNKNOWN + 1] = {0};
        for (fate *f = c->fates; f < c->fates + c->published; f++) {
            check_fate(h, f);
            counts[f->kind]++;
        }
        bsk_producer_stats stats = stats_of(c->out);
        assert_true(stats.acked == counts[BSK_ACKED] && stats.failed == counts[BSK_FAILED] &&
                    stats.unknown == counts[BSK_UNKNOWN] && stats.backlog == 0);
        acked += stats.acked;
        unknown += stats.unknown;
    }
    assert_true(acked > 0);
    for (client *c = h->clients; !h->is_queue && c < h->clients + CLIENTS; c++)
        assert_in_range(c->got + c->lost, c->gap ? 0 : acked, acked + unknown);
}

static void run_histories(world *w, bool is_queue) {
    for (int round = 0; round < HISTORIES; round++) {
        world_renew(w);
        history *h = world_alloc(w, sizeof *h, NULL);
        h->w = w;
        h->is_queue = is_queue;
        h->has_faults = round % 4 != 0;
        h->keeps_order = !is_queue || round % 8 == 0;
        h->address = is_queue ? "queue:q" : "topic:t";
        for (client *c = h->clients; c < h->clients + CLIENTS; c++) {
            c->b = c == h->clients ? bus_start(w, NULL) : bus_add_client(h->clients->b);
            open_any_consumer(h, c, PATIENCE_MS);
            open_any_producer(h, c);
        }
        for (int i = 0; i < STEPS; i++) step(h);
        h->keeps_order &= !is_queue;
        for (client *c = h->clients; c < h->clients + CLIENTS; c++) bus_heal(c->b);
        world_pass(w, PATIENCE_MS);
        for (client *c = h->clients; c < h->clients + CLIENTS; c++) publish_some(h, c);
        WAIT_UNTIL(w, work_off(h) && work_off(h));
        check(h);
    }
}

static void a_queue_gives_one_outcome_each_and_acked_means_handled(void **state) {
    run_histories(*state, true);
}

static void a_topic_keeps_order_and_accounts_for_every_message(void **state) {
    run_histories(*state, false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_queue_gives_one_outcome_each_and_acked_means_handled),
        cmocka_unit_test(a_topic_keeps_order_and_accounts_for_every_message),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
