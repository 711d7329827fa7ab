/* usage: fault_client URLS NAME INDEX LINK_TIMEOUT_MS MESSAGES_A_SECOND
 * The load of a fault run. It prints what it does and sees, a line for each, which
 * tests/support/fault_history.py reads. It writes until its input ends, then says `done`, and goes
 * on reading until SIGTERM. A payload or an edit is known as NAME.NUMBER. */
#include "fault_timers.h"

#include <busker/busker.h>
#include <busker/space.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { STREAMS = 4, SPACES = 3, CALL_MS = 3000, LOOK_MS = 100, PATIENCE_MS = 60000 };

static const char *const addresses[STREAMS + 1] = {"stream:s0", "stream:s1", "stream:s2",
                                                   "stream:s3", "queue:q"};
static const char *const space_names[SPACES] = {"p0", "p1", "p2"};

static const char *name;
static int64_t tick_us; /* in a tick, a producer publishes two messages on average */
static bsk_bus *bus;
static bsk_spaces *spaces;
static atomic_bool writing = true, reading = true;

static void must(bsk_err err) {
    if (!err) return;
    fprintf(stderr, "fault_client: %s\n", bsk_detail());
    _Exit(1);
}

/* A clock that all processes share. */
static int64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

typedef struct {
    char text[96];
} label;

static label label_of(uint64_t number) {
    label made;
    snprintf(made.text, sizeof made.text, "%s.%" PRIu64, name, number);
    return made;
}

static void note_outcomes(bsk_producer *producer, const char *address) {
    const bsk_outcome *got;
    bsk_err err;
    while (!(err = bsk_next_outcome(producer, 0, &got)))
        printf("outcome %s %s %" PRIu64 " %" PRIu64 "\n", address, bsk_outcome_name(got->kind),
               got->first, got->count);
    if (err != BSK_ETIMEOUT) must(err);
}

static void sleep_ticks(int64_t count) {
    int64_t us = count * tick_us;
    nanosleep(&(struct timespec){us / 1000000, us % 1000000 * 1000}, NULL);
}

static void *produce(void *which) {
    const char *address = addresses[(intptr_t)which];
    bsk_producer *producer;
    must(bsk_producer_open(bus, address, NULL, 0, &producer));
    uint64_t published = 0;
    for (unsigned tick = 0; writing; tick++, sleep_ticks(1)) {
        for (unsigned i = 0; i <= tick % 3; i++)
            must(bsk_publish(producer, bsk_text(label_of(published++).text), NULL, PATIENCE_MS));
        note_outcomes(producer, address);
    }
    must(bsk_producer_flush(producer, PATIENCE_MS));
    note_outcomes(producer, address);
    printf("published %s %" PRIu64 "\n", address, published);
    bsk_producer_close(producer);
    return NULL;
}

static void consume(const char *verb, const char *address, const char *group) {
    bsk_consumer *consumer;
    must(bsk_consumer_open(bus, address, BSK_OPTIONS(bsk_consumer_options, .group = group), 0,
                           &consumer));
    while (reading) {
        bsk_delivery *got;
        const bsk_channel_error *error;
        if (!bsk_next_error(consumer, 0, &error)) printf("error %s %s\n", address, error->text);
        bsk_err err = bsk_next(consumer, LOOK_MS, &got);
        if (err == BSK_ETIMEOUT) continue;
        must(err);
        bsk_bytes payload = bsk_payload(got);
        printf("%s %s %" PRIu64 " %.*s\n", verb, address, bsk_offset(got), (int)payload.size,
               (const char *)payload.data);
        bsk_ack(got, NULL);
    }
    bsk_consumer_close(consumer);
}

static void *work(void *which) {
    consume("worked", addresses[(intptr_t)which], (intptr_t)which < STREAMS ? "g" : NULL);
    return NULL;
}

static void *follow(void *which) {
    consume("read", addresses[(intptr_t)which], NULL);
    return NULL;
}

static void note_snapshot(const char *verb, const char *space, const bsk_snapshot *snapshot,
                          int64_t began_us) {
    bsk_bytes value = bsk_text("-");
    bsk_thing_get(bsk_snapshot_find(snapshot, "thing"), "last", &value);
    printf("%s %s %" PRIu64 " %s %" PRId64 "\n", verb, space, bsk_snapshot_version(snapshot),
           (const char *)value.data, began_us);
}

static const char *result_of(bsk_err err) {
    if (err == BSK_ETIMEOUT || err == BSK_EUNKNOWN) return "unknown";
    return err == BSK_ECONFLICT ? "bounced" : err ? "failed" : "applied";
}

/* Every edit changes one Thing, so one with a base can win only the next version. */
static void edit_once(const char *space, uint64_t number, uint64_t base) {
    label own = label_of(number);
    bsk_space_change change = bsk_space_change_put("thing", "last", bsk_text(own.text));
    bsk_command_options options = {sizeof options, number % 2 ? own.text : NULL,
                                   .has_base = number % 3 != 0, .base = base};
    bsk_receipt receipt = {0};
    bsk_err err = bsk_space_edit(spaces, space, &change, 1, &options, CALL_MS, &receipt);
    printf("edit %s %s %s %" PRId64 " %" PRIu64 " %" PRId64 "\n", space, own.text, result_of(err),
           options.has_base ? (int64_t)base : -1, receipt.version, now_us());
}

static void *edit(void *which) {
    const char *space = space_names[(intptr_t)which];
    for (uint64_t number = 0; writing; sleep_ticks(2)) {
        const bsk_snapshot *snapshot;
        int64_t began_us = now_us();
        if (bsk_read_space(spaces, space, NULL, CALL_MS, &snapshot)) continue;
        note_snapshot("got", space, snapshot, began_us);
        edit_once(space, number++, bsk_snapshot_version(snapshot));
        bsk_snapshot_unref(snapshot);
    }
    return NULL;
}

static void *watch(void *which) {
    const char *space = space_names[(intptr_t)which];
    bsk_proxy *proxy;
    must(bsk_proxy_open(spaces, space, NULL, 0, &proxy));
    while (reading) {
        if (bsk_proxy_wait(proxy, LOOK_MS)) continue;
        const bsk_snapshot *snapshot = bsk_proxy_snapshot(proxy);
        note_snapshot("saw", space, snapshot, 0);
        bsk_snapshot_unref(snapshot);
    }
    bsk_proxy_close(proxy);
    return NULL;
}

/* Ids, delays, filters and latest values, on a stream of their own. These lines begin with `side`,
 * and tests/support/fault_side_tables.py reads them. */

#define SIDE "stream:side"

static int64_t wall_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool send_one(uint64_t *number, const char *key, bsk_publish_options options) {
    label own = label_of((*number)++);
    uint64_t offset = BSK_NO_OFFSET;
    bool duplicate = false;
    options.size = sizeof options;
    options.key = bsk_text(key);
    options.offset = &offset;
    options.duplicate = &duplicate;
    bsk_err err = bsk_bus_publish(bus, SIDE, bsk_text(own.text), &options, CALL_MS);
    printf("side sent %s %s %" PRId64 " %s %s %" PRId64 " %d %" PRId64 " %s %" PRId64 "\n",
           own.text, duplicate ? "duplicate" : result_of(err), (int64_t)offset, key,
           options.id.size ? (const char *)options.id.data : "-",
           options.expect ? (int64_t)*options.expect : -2, options.deletes, options.at_ns,
           options.schedule ? options.schedule : "-", wall_ns());
    return !err;
}

/* All clients race for the same key. */
static void compare_and_set(uint64_t *number, bool deletes) {
    bsk_delivery *got;
    int64_t began_ns = wall_ns();
    bsk_err err = bsk_get_latest(bus, SIDE, bsk_text("raced"), CALL_MS, &got);
    if (err && err != BSK_ENOTFOUND) return;
    uint64_t expected = err ? BSK_NO_OFFSET : bsk_offset(got);
    if (!err) bsk_latest_free(got);
    printf("side got raced %" PRId64 " %" PRId64 "\n", (int64_t)expected, began_ns);
    send_one(number, "raced", (bsk_publish_options){.expect = &expected, .deletes = deletes});
}

/* Each round has a name of its own, whose message is replaced, cancelled or left alone. */
static void schedule(uint64_t *number, uint64_t round) {
    label own = label_of(round);
    bsk_publish_options options = {.schedule = round % 4 ? own.text : NULL};
    options.at_ns = wall_ns() + (int64_t)(round % 7 * round % 7) * 300000000 + 1000000;
    if (!send_one(number, "some.due", options)) return;
    if (round % 4 == 1) send_one(number, "some.due", options);
    if (round % 4 != 2) return;
    bsk_err err = bsk_cancel_scheduled(bus, SIDE, own.text, NULL, CALL_MS);
    printf("side cancel %s %s\n", own.text,
           err == BSK_ENOTFOUND ? "late"
           : err                ? "unknown"
                                : "done");
}

static void *use_side_tables(void *unused) {
    static const char *const keys[] = {"some.a", "other.a", "some.b", "other.b", "other.c"};
    for (uint64_t round = 0, number = 0; writing; round++, sleep_ticks(2)) {
        char id[24]; /* all clients use each, at about the same time */
        snprintf(id, sizeof id, "%" PRId64, now_us() / (4 * tick_us));
        bsk_publish_options with_id = {.id = bsk_text(id), .deletes = round % 9 == 0};
        if (round % 5 == 0) with_id.at_ns = wall_ns() + 50000000;
        send_one(&number, with_id.at_ns ? "some.due" : keys[round % 7 % 5], with_id);
        compare_and_set(&number, round % 6 == 0);
        schedule(&number, round);
    }
    if (bsk_bus_flush(bus, PATIENCE_MS) == BSK_ETIMEOUT) must(BSK_ETIMEOUT);
    for (bsk_stream_info info = {.size = sizeof info, .delayed = 1}; info.delayed; sleep_ticks(2))
        must(bsk_stream_get_info(bus, SIDE, PATIENCE_MS, &info));
    return unused;
}

static void *read_side(void *which) {
    static const char *const roles[] = {"latest", "filtered", "group", "latecomer"},
                             *const patterns[] = {"some.*"};
    intptr_t role = (intptr_t)which;
    bool filters = role == 1 || role == 2;
    bsk_consumer *consumer;
    must(bsk_consumer_open(bus, SIDE,
                           BSK_OPTIONS(bsk_consumer_options, .group = role == 2 ? "g" : NULL,
                                       .from = filters ? BSK_FROM_START : BSK_FROM_LATEST,
                                       .match_keys = patterns, .match_key_count = filters),
                           0, &consumer));
    printf("side opened %s\n", roles[role]);
    while (reading) {
        bsk_delivery *got;
        const bsk_channel_error *error;
        if (!bsk_next_error(consumer, 0, &error)) printf("error " SIDE " %s\n", error->text);
        bsk_err err = bsk_next(consumer, LOOK_MS, &got);
        if (err == BSK_ETIMEOUT) continue;
        must(err);
        printf("side read %s %" PRIu64 " %" PRId64 "\n", roles[role], bsk_offset(got),
               bsk_time_ns(got));
        bsk_ack(got, NULL);
    }
    bsk_consumer_close(consumer);
    return NULL;
}

/* A stream that retention keeps short. These lines begin with `trims`, and
 * tests/support/fault_trims.py reads them. */

#define TRIMMED "stream:trimmed"

static void *publish_trimmed(void *unused) {
    for (uint64_t number = 0; writing; number++, sleep_ticks(2)) {
        label own = label_of(number);
        uint64_t offset = BSK_NO_OFFSET;
        bsk_err err = bsk_bus_publish(bus, TRIMMED, bsk_text(own.text),
                                      BSK_OPTIONS(bsk_publish_options, .offset = &offset), CALL_MS);
        printf("trims sent %s %s %" PRId64 "\n", own.text, result_of(err), (int64_t)offset);
    }
    return unused;
}

/* Retention overtakes it while it is cut off. */
static void *read_trimmed(void *unused) {
    bsk_consumer *consumer;
    must(bsk_consumer_open(bus, TRIMMED, NULL, 0, &consumer));
    while (reading) {
        bsk_delivery *got;
        const bsk_channel_error *error;
        bsk_err err = bsk_next(consumer, LOOK_MS, &got);
        while (!bsk_next_error(consumer, 0, &error)) {
            if (error->kind != BSK_MESSAGES_LOST) printf("error " TRIMMED " %s\n", error->text);
            else printf("trims lost %" PRIu64 "\n", error->count);
        }
        if (err == BSK_ETIMEOUT) continue;
        must(err);
        bsk_bytes payload = bsk_payload(got);
        printf("trims read %" PRIu64 " %.*s\n", bsk_offset(got), (int)payload.size,
               (const char *)payload.data);
        bsk_ack(got, NULL);
    }
    bsk_consumer_close(consumer);
    return unused;
}

/* The timers of an entity of its own. These lines begin with `timers`, and
 * tests/support/fault_timers.py reads them. */

enum { TIMER_SLOTS = 8 };

/* Prints the entity's events until no timer is left, or one is long overdue. */
static void note_timer_events(bsk_app *app) {
    bsk_history_options after = {sizeof after, .wait_ms = LOOK_MS, .types = BSK_TYPES(timer_event)};
    unsigned armed = 0;
    int64_t deadline_us = now_us() + PATIENCE_MS * INT64_C(1000) / 2;
    for (bool more = true; more;) {
        bsk_history *page;
        must(bsk_read_history(app, "alarms", name, &after, PATIENCE_MS, &page));
        for (size_t i = 0; i < page->count; i++, after.after++) {
            const timer_event *event = page->events[i]->msg.value;
            printf("timers event %u %u %" PRIu64 " %" PRId64 " %" PRId64 "\n", event->kind,
                   event->slot, event->number, event->due_ns, page->events[i]->time_ns);
            armed &= ~(1U << event->slot);
            armed |= (unsigned)(event->kind == TIMER_SET) << event->slot;
        }
        more = after.after < page->version || (armed && now_us() < deadline_us);
        bsk_release(page);
    }
}

/* Some timers ring before their slot comes round again, and the rest are replaced or cancelled. */
static void *use_timers(void *unused) {
    bsk_app *app;
    must(bsk_app_connect(bus, "timers", &app));
    for (uint64_t number = 0; writing; number++, sleep_ticks(2)) {
        timer_command command = {number % 5 ? TIMER_SET : TIMER_CANCELLED, number % TIMER_SLOTS,
                                 number, wall_ns() + (int64_t)(number % 7) * tick_us * 4000};
        label own = label_of(number);
        bsk_err err = bsk_command(
            app, "alarms", name, BSK_MSG(timer_command, &command),
            BSK_OPTIONS(bsk_command_options, .id = number % 3 ? own.text : NULL), CALL_MS, NULL);
        printf("timers command %" PRIu64 " %s\n", number, result_of(err));
    }
    note_timer_events(app);
    bsk_app_close(app);
    return unused;
}

typedef struct {
    pthread_t threads[16];
    size_t count;
} crew;

static void hire(crew *of, void *(*job)(void *), intptr_t which) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    if (pthread_create(&of->threads[of->count++], NULL, job, (void *)which))
        must(bsk_fail(BSK_ESYSTEM, "cannot start a thread"));
}

static void dismiss(const crew *of, atomic_bool *going) {
    *going = false;
    for (size_t i = 0; i < of->count; i++) pthread_join(of->threads[i], NULL);
}

static void run(intptr_t index, const sigset_t *stop) {
    crew writers = {0}, readers = {0};
    for (intptr_t i = 0; i <= STREAMS; i++) hire(&writers, produce, i);
    for (intptr_t i = 0; i < SPACES; i++) hire(&writers, edit, i);
    for (intptr_t i = 0; i <= STREAMS; i++) hire(&readers, work, i);
    hire(&readers, follow, index % STREAMS);
    hire(&readers, watch, index % SPACES);
    hire(&writers, use_side_tables, 0);
    for (intptr_t i = 0; i < 3; i++) hire(&readers, read_side, i);
    hire(&writers, publish_trimmed, 0);
    hire(&readers, read_trimmed, 0);
    hire(&writers, use_timers, 0);
    while (getchar() != EOF) continue;
    hire(&readers, read_side, 3); /* from latest values that are many, and still changing */
    dismiss(&writers, &writing);
    puts("done");
    sigwait(stop, &(int){0});
    dismiss(&readers, &reading);
}

int main(int argc, char **argv) {
    if (argc != 6) return 2;
    name = argv[2];
    tick_us = INT64_C(2000000) * (STREAMS + 1) / strtoll(argv[5], NULL, 10);
    setvbuf(stdout, NULL, _IOLBF, 0);
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    bsk_runtime *rt;
    bsk_net *net;
    must(bsk_start(BSK_OPTIONS(bsk_runtime_options, .workers = 1, .spin_us = BSK_NONE), &rt));
    must(bsk_net_start(
        rt, BSK_OPTIONS(bsk_net_options, .link_timeout_ms = strtoll(argv[4], NULL, 10)), &net));
    must(bsk_bus_connect(net, argv[1], PATIENCE_MS, &bus));
    must(bsk_spaces_connect(bus, &spaces));
    must(bsk_retain_latest(bus, SIDE, true, PATIENCE_MS));
    run(strtol(argv[3], NULL, 10), &stop);
    bsk_spaces_close(spaces);
    bsk_bus_close(bus);
    must(bsk_shutdown(rt, PATIENCE_MS));
    return 0;
}
