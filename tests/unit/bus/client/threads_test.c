/* Several threads on one handle. */
#include "support/bus_traffic.h"
#include "support/bus_worker.h"

#include <pthread.h>
#include <stdio.h>

enum { THREADS = 3, EACH = 2000, TOTAL = THREADS * EACH, CALLS = 150 };

typedef struct {
    bsk_producer *out;
    bsk_consumer *in;
    atomic_int next_message, messages_claimed, mistakes;
    atomic_int times_got[TOTAL], times_numbered[TOTAL];
} crew;

static void *give_up(crew *all) {
    all->mistakes++;
    return NULL;
}

static void *publish_some(void *arg) {
    crew *all = arg;
    for (int i = 0; i < EACH; i++) {
        uint64_t number;
        if (publish_number(all->out, all->next_message++, MESSAGE_WITH(.number = &number),
                           PATIENCE_MS))
            return give_up(all);
        all->times_numbered[number % TOTAL]++;
    }
    all->mistakes += bsk_producer_flush(all->out, PATIENCE_MS) != BSK_OK;
    return NULL;
}

static void *consume_some(void *arg) {
    crew *all = arg;
    while (all->messages_claimed++ < TOTAL) {
        bsk_delivery *got;
        if (bsk_next(all->in, PATIENCE_MS, &got)) return give_up(all);
        int number = number_of(got);
        all->times_got[number % TOTAL]++;
        if (number % 50 == 0) all->mistakes += bsk_extend(got, 0) != BSK_OK;
        all->mistakes += bsk_ack(got, NULL) != BSK_OK;
    }
    all->mistakes += bsk_consumer_flush(all->in, PATIENCE_MS) != BSK_OK;
    return NULL;
}

static void *call_some(void *arg) {
    crew *all = arg;
    for (int i = 0; i < CALLS; i++) {
        char text[16];
        snprintf(text, sizeof text, "%d", all->next_message++);
        bsk_buf *reply;
        if (bsk_call(all->out, bsk_text(text), NULL, PATIENCE_MS, &reply)) return give_up(all);
        all->mistakes += !bsk_bytes_equal(bsk_buf_bytes(reply), bsk_text(text));
        bsk_buf_unref(reply);
    }
    return NULL;
}

static void run_crew(crew *all, void *(*one_half)(void *), void *(*other_half)(void *)) {
    pthread_t threads[2 * THREADS];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, i % 2 ? one_half : other_half, all), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    assert_int_equal(all->mistakes, 0);
}

static void share_handles(world *w, const char *address) {
    test_bus *b = bus_start(w, NULL);
    crew *all = world_alloc(w, sizeof *all, NULL);
    all->in =
        open_consumer(b, address, CONSUMER_WITH(.window_bytes = 4096, .patience_ms = BSK_FOREVER));
    all->out = open_producer(b, address, PRODUCER_WITH(.window_bytes = 8192));
    run_crew(all, publish_some, consume_some);
    for (int i = 0; i < TOTAL; i++)
        assert_true(all->times_got[i] == 1 && all->times_numbered[i] == 1);
    expect_acks(all->out, 0, TOTAL);
}

static void threads_share_a_queues_handles(void **state) {
    share_handles(*state, "queue:q");
}

static void threads_share_a_topics_handles(void **state) {
    share_handles(*state, "topic:t");
}

static void each_caller_gets_its_own_reply(void **state) {
    test_bus *b = bus_start(*state, NULL);
    crew *all = world_alloc(b->w, sizeof *all, NULL);
    for (int i = 0; i < 2; i++) worker_start(b, "queue:q", NULL);
    all->out = open_producer(b, "queue:q", PRODUCER_WITH(.window_bytes = 1024));
    run_crew(all, call_some, call_some);
    assert_int_equal(stats_of(all->out).acked, 2 * THREADS * CALLS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_queues_handles),
        cmocka_unit_test(threads_share_a_topics_handles),
        cmocka_unit_test(each_caller_gets_its_own_reply),
    };
    return RUN_IN(IN_PROCESS | THROUGH_BROKER, tests);
}
