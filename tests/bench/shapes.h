/* The publisher and subscriber of pubsub and its variants, the same for Busker and NATS. The shape
 * comes from the environment; see Shape in workloads.py. */
#ifndef SHAPES_H
#define SHAPES_H
#include "bench.h"
#include <stdbool.h>
#include <sys/file.h>

enum { SUBJECT_SIZE = 32 };

typedef struct {
    int64_t size, topics;
    int64_t rate; /* messages a second, or 0 for as fast as they go */
} shape;

static inline int64_t from_environment(const char *name, int64_t otherwise) {
    const char *text = getenv(name); // NOLINT(concurrency-mt-unsafe): nothing sets any
    return text ? parse_number(text) : otherwise;
}

static inline shape given_shape(void) {
    return (shape){from_environment("BENCH_SIZE", BROKER_SIZE), from_environment("BENCH_TOPICS", 1),
                   from_environment("BENCH_RATE", 0)};
}

static inline void name_subject(char out[SUBJECT_SIZE], shape of, int64_t topic) {
    snprintf(out, SUBJECT_SIZE, of.topics == 1 ? "b" : "b.%d", (int)topic);
}

static inline const char *all_subjects(shape of) {
    return of.topics == 1 ? "b" : "b.>";
}

static inline void sleep_until(int64_t due) {
    struct timespec t = {due / 1000000000, due % 1000000000};
    while (now() < due) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL);
}

/* Message i goes to topic i % topics. Its second word is when it was due, if there is a rate, and
 * otherwise when the first was sent. */
static inline void publish_shaped(shape of, int64_t n, void *to,
                                  void (*publish)(void *to, int64_t topic, const void *payload,
                                                  size_t size)) {
    int64_t *payload = calloc(1, of.size), t0 = now();
    CHECK(payload);
    payload[1] = t0;
    for (int64_t topic = 0; payload[0] < n; payload[0]++) {
        if (of.rate) sleep_until(payload[1] = t0 + payload[0] * 1000000000 / of.rate);
        publish(to, topic, payload, of.size);
        if (++topic == of.topics) topic = 0;
    }
    free(payload);
}

typedef struct {
    shape of;
    int64_t n, seen;
    int64_t *next;   /* for each topic, the sequence number that is due */
    int64_t *delays; /* with a rate */
} arrivals;

static inline arrivals await_arrivals(shape of, int64_t n) {
    arrivals all = {of, n, .next = calloc(of.topics, sizeof(int64_t)),
                    .delays = calloc(of.rate ? n : 1, sizeof(int64_t))};
    CHECK(all.next && all.delays);
    for (int64_t i = 0; i < of.topics; i++) all.next[i] = i;
    return all;
}

static inline void report_delays(arrivals *all) {
    int64_t warm_up = all->n / 10, n = all->n - warm_up, *ns = all->delays + warm_up;
    qsort(ns, n, sizeof *ns, by_value);
    int64_t median = ns[n / 2], p99 = ns[n * 99 / 100];
    printf("{\"value\":%.1f,\"p99\":%.1f}\n", median / 1e3, p99 / 1e3);
    fflush(stdout);
}

/* Checks one message. After the last it reports, and returns true. */
static inline bool arrived(arrivals *all, const void *payload, int64_t size) {
    CHECK(size == all->of.size);
    int64_t sequence = word(payload, 0);
    int64_t *next = &all->next[all->of.topics == 1 ? 0 : sequence % all->of.topics];
    CHECK(sequence == *next);
    *next += all->of.topics;
    if (all->of.rate) all->delays[all->seen] = now() - word(payload, 1);
    if (++all->seen < all->n) return false;
    if (all->of.rate) report_delays(all);
    else report_rate(all->n, word(payload, 1));
    free(all->next);
    free(all->delays);
    return true;
}

/* Says "ready", and waits until all of a crowd have. Returns when they were let go. */
static inline int64_t start_together(void) {
    char text[32];
    FILE *gate = fopen("gate", "r");
    ready();
    CHECK(gate && flock(fileno(gate), LOCK_SH) == 0 && fgets(text, sizeof text, gate));
    fclose(gate);
    return parse_number(text);
}
#endif
