/* Random histories of jobs, from instant to minutes long, on a queue or in a group. Workers ack,
 * fail and postpone them, while links are cut for less than the grace, the broker is stopped or
 * killed, and workers leave or die. Each start of a job is checked as it happens.
 *
 * BUSKER_HISTORIES=N runs more of them. */
#include "bus/server/stream/pending_table.h"
#include "support/bus_stream.h"
#include "support/history.h"

#include <stdio.h>
#include <stdlib.h>

enum { HISTORIES = 25, STEPS = 1500, PRODUCERS = 2, WORKERS = 3, EACH = 150, SLOTS = 3, KEYS = 4 };
enum { JOBS = PRODUCERS * EACH, CLIENTS = PRODUCERS + WORKERS };
enum { LONGEST_CUT_MS = 1500, RECONNECT_MS = 1500, MINUTE_MS = 60000 };
enum { CUTS = 1, STOPS = 2, KILLS = 4, LEAVES = 8, DEATHS = 16 };

typedef struct client client;

typedef struct {
    bool running, done, failed; /* `done` for good, by an ack or by a failure with no retry */
    bool may_repeat;            /* a worker died that had it, or whose verdict was unconfirmed */
    const client *unconfirmed_at;
    uint32_t failures;
    int restarts; /* of the broker, when it last started */
    int64_t due_ms;
    int outcomes;
} job;

typedef struct {
    bsk_delivery *delivery;
    int64_t end_ms;
} slot;

struct client {
    test_bus *b;
    int64_t heal_ms; /* its link comes and goes until then; 0 if that is sound */
    int64_t calm_ms; /* it has had time to reconnect by then */
    bsk_producer *out;
    int published;
    bsk_consumer *in;
    slot slots[SLOTS];
    uint32_t slot_count;
    bool leaving, dead;
    bool has_left; /* so a closed consumer of its may still have verdicts to send */
};

typedef struct {
    world *w;
    int round, faults;
    bool is_queue, ordered, retries;
    bus_server *server;
    enum { UP, DRAINING, KILLED, DOWN } broker;
    int64_t broker_ms; /* when the broker goes on to its next state, or last came up */
    int restarts;
    bool kill_in_commit;
    client clients[CLIENTS]; /* the producers come first */
    job jobs[JOBS];
    int key_runs[KEYS]; /* how many jobs with each key are running */
} history;

#define EACH_IN(c, h, first, end) \
    for (client * (c) = (h)->clients + (first); (c) < (h)->clients + (end); (c)++)
#define EACH_PRODUCER(c, h) EACH_IN(c, h, 0, PRODUCERS)
#define EACH_WORKER(c, h) EACH_IN(c, h, PRODUCERS, CLIENTS)

#define require(h, number, condition)                                                       \
    if (!(condition))                                                                       \
    fail_at(HERE, "history %d (faults %d, ordered %d), job %d: not so that %s", (h)->round, \
            (h)->faults, (h)->ordered, number, #condition)

static int64_t now_ms(const history *h) {
    return bsk_now_ms(h->w->rt);
}

static size_t any_size(history *h) {
    static const size_t sizes[] = {1, 700, 5000, 0, 0};
    return sizes[roll(h, COUNT_OF(sizes))];
}

static int64_t any_duration_ms(history *h) {
    uint32_t choice = roll(h, 100);
    return choice < 55 ? 0 : roll(h, choice < 85 ? 50 : choice < 98 ? 3000 : 5 * MINUTE_MS);
}

static const bsk_backoff endless = {BSK_UNBOUNDED, 20, 2000};

static const char *address_of(const history *h) {
    return h->is_queue ? "queue:q" : STREAM;
}

static void join(history *h, client *c, int64_t timeout_ms) {
    bsk_consumer_options *options = CONSUMER_WITH(.ordered = h->ordered);
    options->group = h->is_queue ? NULL : "g";
    options->retry = h->is_queue || h->round % 2 ? NULL : &endless;
    options->window_bytes = any_size(h);
    options->hold = roll(h, 2) ? 0 : roll(h, 6);
    assert_ok(bsk_consumer_open(c->b->bus, address_of(h), options, timeout_ms, &c->in));
    adopt_consumer(c->b, c->in);
    c->slot_count = 1 + roll(h, SLOTS);
    c->leaving = false;
}

static void publish_some(history *h, client *c) {
    for (uint32_t left = 1 + roll(h, 8); left > 0 && c->published < EACH; left--) {
        int number = (int)(c - h->clients) * EACH + c->published;
        char key = (char)(number % KEYS);
        bsk_err err = publish_number(c->out, number, MESSAGE_WITH(.key = {&key, 1}), 0);
        if (err == BSK_EFULL) return;
        assert_ok(err);
        c->published++;
    }
}

/* A worker gives a queue's odd jobs their own payload as a reply. */
static void check_outcome(history *h, int number, const bsk_outcome *got) {
    job *j = &h->jobs[number];
    require(h, number, j->outcomes++ == 0);
    require(h, number, got->kind != BSK_UNKNOWN);
    require(h, number, j->done || !h->is_queue);
    require(h, number, j->may_repeat || j->failed == (got->kind == BSK_FAILED));
    char reply[16] = "";
    if (h->is_queue && got->kind == BSK_ACKED && number % 2)
        snprintf(reply, sizeof reply, "%d", number);
    assert_text_equal(got->reply, reply);
}

static void read_outcomes(history *h, client *c) {
    for (const bsk_outcome *got; !bsk_next_outcome(c->out, 0, &got);)
        for (uint64_t n = got->first; n < got->first + got->count; n++)
            check_outcome(h, (int)(c - h->clients) * EACH + (int)n, got);
}

/* A producer's messages are stored in order, so the one before with its key is KEYS back. Acks that
 * were lost with both the broker and their worker let a key go back. */
static void check_key(history *h, int number) {
    if (!h->ordered || (h->faults & KILLS && h->faults & DEATHS)) return;
    require(h, number, h->key_runs[number % KEYS] == 0);
    require(h, number, number % EACH < KEYS || h->jobs[number - KEYS].done);
    require(h, number, number % EACH >= EACH - KEYS || !h->jobs[number + KEYS].done);
}

/* A worker that leaves unheard seems to have died, which costs an attempt. A verdict that is resent
 * after one restart is stored only once its message has been read, so a second restart may lose it.
 */
static void check_retry(history *h, int number, uint32_t attempt) {
    job *j = &h->jobs[number];
    if (!j->may_repeat && h->restarts - j->restarts < 2) {
        require(h, number, h->faults & (DEATHS | LEAVES) || attempt == j->failures + 1);
        require(h, number, now_ms(h) + 1 >= j->due_ms);
    }
    j->failures = attempt - 1;
    j->due_ms = 0;
    j->restarts = h->restarts;
}

static void start_job(history *h, slot *s) {
    int number = number_of(s->delivery);
    job *j = &h->jobs[number];
    require(h, number, !j->running);
    require(h, number, !j->done || j->may_repeat);
    if (!h->is_queue) check_retry(h, number, bsk_attempt(s->delivery));
    check_key(h, number);
    j->running = true;
    h->key_runs[number % KEYS]++;
    s->end_ms = now_ms(h) + any_duration_ms(h);
}

static job *end_job(history *h, slot *s) {
    int number = number_of(s->delivery);
    s->delivery = NULL;
    h->key_runs[number % KEYS]--;
    h->jobs[number].running = false;
    return &h->jobs[number];
}

static void settle_job(history *h, client *c, slot *s) {
    bsk_delivery *delivery = s->delivery;
    job *j = end_job(h, s);
    j->unconfirmed_at = c;
    uint32_t choice = roll(h, 100);
    if (choice < 10) {
        j->failures++;
        if (!h->retries) j->done = j->failed = true;
        assert_ok(bsk_nack(delivery, "no"));
    } else if (choice < 18) {
        int64_t delay_ms = any_duration_ms(h);
        j->due_ms = now_ms(h) + delay_ms;
        assert_ok(bsk_postpone(delivery, delay_ms));
    } else {
        bsk_bytes reply = bsk_payload(delivery);
        j->done = true;
        assert_ok(bsk_ack(delivery, number_of(delivery) % 2 ? &reply : NULL));
    }
}

static void flush(history *h, client *c) {
    bsk_err err = bsk_consumer_flush(c->in, 0);
    if (err == BSK_ETIMEOUT) return;
    assert_ok(err);
    for (job *j = h->jobs; j < h->jobs + JOBS; j++)
        if (j->unconfirmed_at == c && j->done && !c->has_left) j->unconfirmed_at = NULL;
}

static void work(history *h, client *c) {
    if (c->dead) return;
    bool busy = false;
    for (slot *s = c->slots; s < c->slots + c->slot_count; s++) {
        if (s->delivery && s->end_ms <= now_ms(h)) settle_job(h, c, s);
        if (!s->delivery && !bsk_next(c->in, 0, &s->delivery)) start_job(h, s);
        busy |= s->delivery != NULL;
    }
    const bsk_channel_error *error;
    if (!bsk_next_error(c->in, 0, &error)) fail_at(HERE, "history %d: %s", h->round, error->text);
    if (busy || !c->leaving) return;
    close_consumer(c->b, c->in);
    c->has_left = true;
    join(h, c, 0);
}

/* Its link is never healed, so the channel hears no more of it. */
static void kill_worker(history *h, client *c) {
    bus_cut(c->b);
    c->dead = true;
    c->heal_ms = 0;
    for (slot *s = c->slots; s < c->slots + SLOTS; s++)
        if (s->delivery) end_job(h, s)->may_repeat = true;
    for (job *j = h->jobs; j < h->jobs + JOBS; j++) j->may_repeat |= j->unconfirmed_at == c;
}

/* This may take seconds, so it waits until no other fault has to be ended on time. */
static void replace_worker(history *h, client *c) {
    EACH_CLIENT(each, h) if (each->heal_ms) return;
    if (h->broker != UP || h->kill_in_commit) return;
    close_consumer(c->b, c->in);
    bsk_bus_close(c->b->bus);
    c->b->bus = NULL;
    world_shut_down(h->w, c->b->rt);
    *c = (client){.b = bus_add_client(h->clients->b)};
    join(h, c, 0);
}

/* From here on nothing that the broker does reaches a client or the store. */
static void kill_broker(history *h) {
    h->kill_in_commit = false;
    h->broker = KILLED;
    h->broker_ms = now_ms(h);
    EACH_CLIENT(c, h) bus_cut(c->b);
}

static store_fault judge_write(void *user, const bsk_write *write) {
    (void)write;
    history *h = user;
    run_a_little(h->w, 10);
    if (h->broker == KILLED) return STORE_DOUBT_LOST;
    if (!h->kill_in_commit) return STORE_WORKS;
    kill_broker(h);
    return roll(h, 2) ? STORE_DOUBT_APPLIED : STORE_DOUBT_LOST;
}

static void advance_broker(history *h) {
    if (h->broker == UP || now_ms(h) < h->broker_ms) return;
    if (h->broker == DOWN) {
        assert_ok(bsk_bus_open(h->server->rt, &h->server->options, &h->server->bus));
        h->restarts++;
        h->broker = UP;
        h->broker_ms = now_ms(h);
        return;
    }
    bsk_bus_close(h->server->bus);
    h->server->bus = NULL;
    world_settle(h->w);
    EACH_CLIENT(c, h) if (!c->dead && !c->heal_ms) bus_heal(c->b);
    h->broker = DOWN;
    h->broker_ms = now_ms(h) + (roll(h, 2) ? 0 : roll(h, 10000));
}

static bool is_calm(const history *h, const client *c) {
    return !c->heal_ms && now_ms(h) >= c->calm_ms;
}

/* A queue keeps outcomes in memory only. So it is not stopped while a producer is out of reach. */
static bool may_stop(history *h) {
    bool may = h->broker == UP && !h->kill_in_commit;
    EACH_PRODUCER(c, h) may &= !h->is_queue || is_calm(h, c);
    return may && (!h->is_queue || now_ms(h) >= h->broker_ms + RECONNECT_MS);
}

/* Two absences in a row could add up to more than the grace. */
static bool may_cut(const history *h, const client *c) {
    if (c->dead || !is_calm(h, c) || h->broker == KILLED || h->broker == DOWN) return false;
    if (h->broker == DRAINING) return c->in || !h->is_queue;
    return now_ms(h) >= h->broker_ms + RECONNECT_MS;
}

static void cause_a_fault(history *h, client *c) {
    uint32_t choice = roll(h, 20);
    if (choice < 12) {
        if (!(h->faults & CUTS) || !may_cut(h, c)) return;
        bus_cut(c->b);
        c->heal_ms = now_ms(h) + 1 + roll(h, roll(h, 2) ? 50 : LONGEST_CUT_MS);
    } else if (choice < 14) {
        if (!(h->faults & STOPS) || !may_stop(h)) return;
        h->broker = DRAINING;
        h->broker_ms = now_ms(h) + (roll(h, 2) ? 0 : roll(h, 5000));
        if (roll(h, 4)) bsk_bus_drain(h->server->bus, 0);
    } else if (choice < 17) {
        if (!(h->faults & KILLS) || !may_stop(h)) return;
        if (roll(h, 2)) kill_broker(h);
        else h->kill_in_commit = true;
    } else if (c->in && !c->dead && choice < 19) {
        if (h->faults & DEATHS) kill_worker(h, c);
    } else if (c->in && !c->dead && h->faults & LEAVES) {
        bsk_consumer_drain(c->in);
        c->leaving = true;
    }
}

static void advance_link(history *h, client *c) {
    if (!c->heal_ms || h->broker == KILLED) return;
    bool over = now_ms(h) >= c->heal_ms;
    if (over || roll(h, 8) == 0) bus_heal(c->b);
    else if (roll(h, 4) == 0) bus_cut(c->b);
    if (!over) return;
    c->heal_ms = 0;
    c->calm_ms = now_ms(h) + RECONNECT_MS;
}

/* Never past the moment at which a fault is to end. */
static void pass_time(history *h, int64_t ms) {
    int64_t until_ms = now_ms(h) + (h->kill_in_commit ? BSK_MIN(ms, 50) : ms);
    EACH_CLIENT(c, h) if (c->heal_ms) until_ms = BSK_MIN(until_ms, c->heal_ms);
    if (h->broker != UP) until_ms = BSK_MIN(until_ms, h->broker_ms);
    world_pass(h->w, BSK_MAX(until_ms - now_ms(h), 0));
}

static void advance_faults(history *h) {
    advance_broker(h);
    EACH_CLIENT(c, h) advance_link(h, c);
}

static void step(history *h) {
    client *c = &h->clients[roll(h, CLIENTS)];
    uint32_t choice = roll(h, 100);
    if (choice < 6) cause_a_fault(h, c);
    else if (choice < 20) pass_time(h, roll(h, 4) ? roll(h, 100) : roll(h, 4) ? 1000 : 20000);
    else if (choice < 45) run_a_little(h->w, 20);
    else if (c->out && choice < 55) publish_some(h, c);
    else if (c->out) read_outcomes(h, c);
    else if (c->dead && choice < 55) replace_worker(h, c);
    else if (!c->dead && choice < 47) flush(h, c);
    else work(h, c);
    advance_faults(h);
}

/* Returns the first job that is not over, or JOBS. */
static int work_off(history *h, int64_t ms) {
    pass_time(h, ms);
    advance_faults(h);
    EACH_PRODUCER(c, h) {
        publish_some(h, c);
        read_outcomes(h, c);
    }
    EACH_WORKER(c, h)(c->dead ? replace_worker : work)(h, c);
    int number = 0;
    while (number < JOBS && h->jobs[number].done && h->jobs[number].outcomes) number++;
    return number;
}

static bool note_kind(void *user, bsk_bytes key, bsk_bytes value) {
    (void)value;
    char kind = ((const char *)key.data)[sizeof STREAM + sizeof(uint64_t)];
    if (kind != BSK_ROW_CONSUMERS) *(char *)user = kind;
    return true;
}

static void check_nothing_is_pending(history *h) {
    EACH_WORKER(c, h) assert_ok(bsk_consumer_flush(c->in, PATIENCE_MS));
    bsk_store *store = h->server->options.store;
    char kind_of_row = 0;
    assert_ok(
        store->scan(store, bsk_text(BSK_PENDING_TABLE), bsk_text(""), note_kind, &kind_of_row));
    if (kind_of_row) fail_at(HERE, "history %d left a row of kind '%c'", h->round, kind_of_row);
}

/* After the last job, it goes on until no repeat can be on its way. */
static void finish(history *h) {
    enum { MOST_ROUNDS = 20000, QUIET_ROUNDS = 12 };
    h->kill_in_commit = false;
    for (int round = 0, quiet = 0; quiet < QUIET_ROUNDS; round++) {
        int unfinished = work_off(h, quiet ? MINUTE_MS : round % 4 ? 10 : 5000);
        require(h, unfinished, round < MOST_ROUNDS);
        bool idle = unfinished == JOBS;
        for (int key = 0; key < KEYS; key++) idle &= h->key_runs[key] == 0;
        quiet = idle ? quiet + 1 : 0;
    }
    check_nothing_is_pending(h);
}

static void run_history(world *w, history plan) {
    history *h = world_alloc(w, sizeof *h, NULL);
    *h = plan;
    h->w = w;
    h->retries = !h->is_queue || roll(h, 2);
    test_bus *first =
        bus_start(w, BSK_OPTIONS(bsk_bus_options, .max_unsettled_bytes = any_size(h)));
    h->server = first->server;
    EACH_CLIENT(c, h) c->b = c == h->clients ? first : bus_add_client(first);
    EACH_WORKER(c, h) join(h, c, PATIENCE_MS);
    EACH_PRODUCER(c, h) {
        bsk_producer_options *options = PRODUCER_WITH(.window_bytes = any_size(h));
        options->retry = h->is_queue && h->retries ? &endless : NULL;
        options->unknown_after_ms = BSK_FOREVER;
        c->out = open_producer(c->b, address_of(h), options);
    }
    memory_store_judge(first->store, judge_write, h);
    for (int i = 0; i < STEPS; i++) step(h);
    finish(h);
    memory_store_heal(first->store);
}

/* Each history has `always`, and some of `sometimes`. */
static void run_histories(world *w, history plan, int always, int sometimes) {
    const char *wanted = getenv("BUSKER_HISTORIES");
    for (; plan.round < (wanted ? strtol(wanted, NULL, 10) : HISTORIES); plan.round++) {
        world_renew(w);
        plan.faults = always;
        for (int fault = CUTS; fault < DEATHS; fault *= 2)
            if (dice_roll(&w->dice, 3)) plan.faults |= fault & (sometimes | LEAVES);
        run_history(w, plan);
    }
}

static void a_queues_jobs_run_once_through_cuts_and_stops(void **state) {
    run_histories(*state, (history){.is_queue = true}, 0, CUTS | STOPS);
}

static void a_groups_jobs_run_once_through_cuts_stops_and_kills(void **state) {
    run_histories(*state, (history){0}, 0, CUTS | STOPS | KILLS);
}

static void a_keys_jobs_run_singly_and_in_order_through_cuts_stops_and_kills(void **state) {
    run_histories(*state, (history){.ordered = true}, 0, CUTS | STOPS | KILLS);
}

static void no_job_of_a_queue_is_lost_when_workers_die(void **state) {
    run_histories(*state, (history){.is_queue = true}, DEATHS, CUTS | STOPS);
}

static void no_job_of_a_group_is_lost_when_workers_die(void **state) {
    run_histories(*state, (history){0}, DEATHS, CUTS | STOPS | KILLS);
}

static void no_job_of_an_ordered_group_is_lost_when_workers_die(void **state) {
    run_histories(*state, (history){.ordered = true}, DEATHS, CUTS | STOPS | KILLS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_queues_jobs_run_once_through_cuts_and_stops),
        cmocka_unit_test(a_groups_jobs_run_once_through_cuts_stops_and_kills),
        cmocka_unit_test(a_keys_jobs_run_singly_and_in_order_through_cuts_stops_and_kills),
        cmocka_unit_test(no_job_of_a_queue_is_lost_when_workers_die),
        cmocka_unit_test(no_job_of_a_group_is_lost_when_workers_die),
        cmocka_unit_test(no_job_of_an_ordered_group_is_lost_when_workers_die),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
