/* usage: job_client URLS work
 *        job_client URLS publish LONGEST_MS GAP_MS
 * A worker or the producer of a run of jobs. It prints what it does, a line for each, which
 * tests/support/job_history.py reads. It stops when its input ends. A job's payload is its number
 * and how many milliseconds it takes. */
#include <busker/busker.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CHANNELS = 3, SLOTS = 3, KEYS = 8, LOOK_MS = 100, PATIENCE_MS = 60000 };

static const bsk_backoff retry = {BSK_UNBOUNDED, 20, 100};

typedef struct {
    const char *address, *group;
    bool ordered;
    bsk_consumer *consumer;
} channel;

static channel channels[CHANNELS] = {{.address = "queue:jobs"},
                                     {.address = "stream:jobs", .group = "g"},
                                     {.address = "stream:keyed", .group = "g", .ordered = true}};
static bsk_bus *bus;
static int64_t longest_ms, gap_ms;
static atomic_bool going = true;

static void must(bsk_err err) {
    if (!err) return;
    fprintf(stderr, "job_client: %s\n", bsk_detail());
    _Exit(1);
}

/* A clock that all processes share. */
static int64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void sleep_ms(int64_t ms) {
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

/* One of the longest jobs is running for most of the time. Their period is odd, so that they fall
 * on every key in turn: one key alone could not keep up. */
static int64_t duration_ms(uint64_t number) {
    if (number % ((uint64_t)(longest_ms / gap_ms + 1) | 1) == 0) return longest_ms;
    return number % 13 == 0 ? 200 : number % 3 == 0 ? 20 : 0;
}

static void note_outcomes(bsk_producer *producer, const char *address) {
    for (const bsk_outcome *got; !bsk_next_outcome(producer, 0, &got);)
        for (uint64_t number = got->first; number < got->first + got->count; number++)
            printf("%s %s %" PRIu64 " %" PRId64 "\n", bsk_outcome_name(got->kind), address, number,
                   now_us());
}

static void *publish(void *its_channel) {
    const channel *to = its_channel;
    bsk_producer *producer;
    must(bsk_producer_open(bus, to->address,
                           BSK_OPTIONS(bsk_producer_options, .retry = to->group ? NULL : &retry),
                           PATIENCE_MS, &producer));
    for (uint64_t number = 0; going; number++, sleep_ms(gap_ms)) {
        char payload[48], key = (char)(number % KEYS);
        snprintf(payload, sizeof payload, "%" PRIu64 " %" PRId64, number, duration_ms(number));
        must(bsk_publish(producer, bsk_text(payload),
                         BSK_OPTIONS(bsk_publish_options, .key = {&key, 1}), PATIENCE_MS));
        printf("published %s %" PRIu64 " %" PRId64 "\n", to->address, number, now_us());
        note_outcomes(producer, to->address);
    }
    must(bsk_producer_flush(producer, longest_ms + PATIENCE_MS));
    note_outcomes(producer, to->address);
    bsk_producer_close(producer);
    return NULL;
}

/* A job's end is printed before it is settled, so that the next start is printed later. */
static void run_job(const channel *from, bsk_delivery *job) {
    char text[48], *rest;
    bsk_bytes payload = bsk_payload(job);
    snprintf(text, sizeof text, "%.*s", (int)payload.size, (const char *)payload.data);
    uint64_t number = strtoull(text, &rest, 10);
    int64_t ms = strtoll(rest, NULL, 10);
    printf("start %s %" PRIu64 " %" PRId64 "\n", from->address, number, now_us());
    sleep_ms(ms);
    int64_t end_us = now_us(), choice = ms > 1000 ? 19 : end_us % 20;
    printf("%s %s %" PRIu64 " %" PRId64 "\n", choice < 2 ? "again" : "done", from->address, number,
           end_us);
    must(choice == 0   ? bsk_nack(job, "no")
         : choice == 1 ? bsk_postpone(job, 30)
                       : bsk_ack(job, number % 2 ? &payload : NULL));
}

static void *work(void *its_channel) {
    const channel *from = its_channel;
    while (going) {
        bsk_delivery *job;
        bsk_err err = bsk_next(from->consumer, LOOK_MS, &job);
        if (err == BSK_ETIMEOUT) continue;
        must(err);
        run_job(from, job);
    }
    return NULL;
}

static void run(bool works) {
    pthread_t threads[CHANNELS * SLOTS];
    size_t count = 0;
    for (channel *each = channels; each < channels + CHANNELS; each++) {
        bsk_consumer_options options = {sizeof options, .group = each->group,
                                        .ordered = each->ordered,
                                        .retry = each->group ? &retry : NULL};
        if (works)
            must(bsk_consumer_open(bus, each->address, &options, PATIENCE_MS, &each->consumer));
        for (int slot = 0; slot < (works ? SLOTS : 1); slot++)
            if (pthread_create(&threads[count++], NULL, works ? work : publish, each))
                must(bsk_fail(BSK_ESYSTEM, "cannot start a thread"));
    }
    while (getchar() != EOF) continue;
    going = false;
    while (count) pthread_join(threads[--count], NULL);
    for (channel *each = channels; works && each < channels + CHANNELS; each++) {
        must(bsk_consumer_flush(each->consumer, PATIENCE_MS));
        bsk_consumer_close(each->consumer);
    }
}

int main(int argc, char **argv) {
    bool works = argc == 3 && strcmp(argv[2], "work") == 0;
    if (!works && argc != 5) return 2;
    if (!works) longest_ms = strtoll(argv[3], NULL, 10);
    if (!works) gap_ms = strtoll(argv[4], NULL, 10);
    setvbuf(stdout, NULL, _IOLBF, 0);
    bsk_runtime *rt;
    bsk_net *net;
    must(bsk_start(BSK_OPTIONS(bsk_runtime_options, .workers = 1, .spin_us = BSK_NONE), &rt));
    must(bsk_net_start(rt, NULL, &net));
    must(bsk_bus_connect(net, argv[1], PATIENCE_MS, &bus));
    run(works);
    must(bsk_bus_close(bus));
    must(bsk_shutdown(rt, PATIENCE_MS));
    return 0;
}
