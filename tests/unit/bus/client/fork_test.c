/* What a forked child can do with its parent's runtime, bus and handles. */
#include "support/bus_traffic.h"

#include <busker/busker.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define QUEUE "queue:jobs"

/* A cmocka assertion that failed in a child would go on to run the other tests there. */
static void child_check(bool holds, int line) {
    if (holds) return;
    dprintf(STDERR_FILENO, "the child failed at line %d: %s\n", line, bsk_detail());
    _exit(1);
}
#define CHECK(condition) child_check(condition, __LINE__)
#define REFUSED(call) CHECK((call) == BSK_ECLOSED && strstr(bsk_detail(), "before a fork"))

/* True in the child, which must exit. The parent waits for the child to succeed. */
static bool in_child(void) {
    pid_t pid = fork();
    if (pid == 0) {
        alarm(PATIENCE_MS / 1000);
        return true;
    }
    int status;
    assert_true(pid > 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
    return false;
}

static void use_runtime(test_bus *b) {
    bsk_msg nothing = BSK_MSG(bsk_none, &(bsk_none){0});
    REFUSED(bsk_send(b->rt, bsk_root(b->rt), nothing));
    REFUSED(bsk_ask(b->rt, bsk_root(b->rt), nothing, BSK_FOREVER, BSK_NO_OUT));
    REFUSED(bsk_lookup(b->rt, "any", &(bsk_pid){0}));
    REFUSED(bsk_stop(b->rt, bsk_root(b->rt)));
    REFUSED(bsk_join(b->rt, bsk_root(b->rt), BSK_FOREVER, NULL));
    REFUSED(bsk_net_start(b->rt, NULL, &(bsk_net *){0}));
    REFUSED(bsk_bus_open(b->rt, NULL, &(bsk_bus *){0}));
    REFUSED(bsk_bus_publish(b->bus, QUEUE, bsk_text("x"), NULL, BSK_FOREVER));
    REFUSED(bsk_bus_send(b->bus, QUEUE, bsk_text("x"), NULL, 0));
    REFUSED(bsk_bus_call(b->bus, QUEUE, bsk_text("x"), NULL, BSK_FOREVER, NULL));
    REFUSED(bsk_bus_flush(b->bus, BSK_FOREVER));
    REFUSED(bsk_bus_fd(b->bus, &(int){0}));
    REFUSED(bsk_bus_next_event(b->bus, &(const bsk_bus_event *){0}));
    REFUSED(bsk_producer_open(b->bus, QUEUE, NULL, 0, &(bsk_producer *){0}));
    REFUSED(bsk_consumer_open(b->bus, QUEUE, NULL, BSK_FOREVER, &(bsk_consumer *){0}));
}

static void use_handles(bsk_producer *out, bsk_consumer *in, bsk_delivery *held) {
    REFUSED(bsk_publish(out, bsk_text("x"), NULL, 0));
    REFUSED(bsk_call(out, bsk_text("x"), NULL, BSK_FOREVER, NULL));
    REFUSED(bsk_next_outcome(out, BSK_FOREVER, &(const bsk_outcome *){0}));
    REFUSED(bsk_producer_flush(out, BSK_FOREVER));
    REFUSED(bsk_producer_fd(out, &(int){0}));
    REFUSED(bsk_next(in, BSK_FOREVER, &(bsk_delivery *){0}));
    REFUSED(bsk_next_error(in, BSK_FOREVER, &(const bsk_channel_error *){0}));
    REFUSED(bsk_consumer_flush(in, BSK_FOREVER));
    REFUSED(bsk_extend(held, 1));
    REFUSED(bsk_nack(held, "no"));
    REFUSED(bsk_ack(held, NULL));
    CHECK(!bsk_consumer_is_connected(in));
}

static void a_child_is_refused_and_its_closes_leave_the_parent_alone(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    publish_numbers(out, 0, 1);
    bsk_delivery *held = take(in, 0, 1);
    if (in_child()) {
        use_runtime(b);
        use_handles(out, in, held);
        bsk_consumer_drain(in);
        bsk_consumer_close(in);
        bsk_producer_close(out);
        CHECK(bsk_bus_close(b->bus) == BSK_OK);
        CHECK(bsk_shutdown(b->rt, BSK_FOREVER) == BSK_OK);
        _exit(0);
    }
    assert_ok(bsk_ack(held, NULL));
    publish_numbers(out, 1, 1);
    ack_numbers(in, 1, 1);
    expect_acks(out, 0, 2);
}

static void a_child_can_start_a_runtime_of_its_own(void **state) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    enum { SANITIZED = true }; /* their own locks do not survive a fork among threads */
#else
    enum { SANITIZED = false };
#endif
    test_bus *b = bus_start(*state, NULL);
    if (SANITIZED || b->setting != THROUGH_BROKER) return;
    bsk_consumer *in = open_consumer(b, "topic:news", NULL);
    if (in_child()) {
        bsk_runtime *rt;
        bsk_net *net;
        bsk_bus *bus;
        bsk_producer *out;
        CHECK(!bsk_start(NULL, &rt));
        CHECK(!bsk_net_start(rt, NULL, &net));
        CHECK(!bsk_bus_connect(net, b->server->url, PATIENCE_MS, &bus));
        CHECK(!bsk_producer_open(bus, "topic:news", NULL, PATIENCE_MS, &out));
        CHECK(!publish_number(out, 7, NULL, PATIENCE_MS));
        bsk_producer_close(out);
        CHECK(!bsk_bus_close(bus));
        CHECK(!bsk_shutdown(rt, PATIENCE_MS));
        _exit(0);
    }
    ack_numbers(in, 7, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_is_refused_and_its_closes_leave_the_parent_alone),
        cmocka_unit_test(a_child_can_start_a_runtime_of_its_own),
    };
    return RUN_IN(IN_PROCESS | THROUGH_BROKER, tests);
}
