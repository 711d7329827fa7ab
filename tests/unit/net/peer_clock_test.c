/* Relating another node's monotonic clock to ours. */
#include "net/peer_clock.h"
#include "support/world.h"

#include <inttypes.h>

typedef struct {
    bsk_peer_clock clock;
    int64_t now_ms;
} node;

typedef struct {
    uint64_t clock_ms, echo_ms;
} frame;

static frame frame_from(const node *sender) {
    return (frame){(uint64_t)sender->now_ms, bsk_peer_clock_echo(&sender->clock, sender->now_ms)};
}

static void read_after(node *to, node *from, frame sent, int64_t delay_ms) {
    to->now_ms += delay_ms;
    from->now_ms += delay_ms;
    bsk_peer_clock_hear(&to->clock, sent.clock_ms, sent.echo_ms, to->now_ms);
}

static void exchange(node *a, node *b, int64_t delay_ms) {
    read_after(b, a, frame_from(a), delay_ms);
    read_after(a, b, frame_from(b), delay_ms);
}

static void assert_agree(const node *a, const node *b, int64_t within_ms) {
    assert_true(imaxabs(a->clock.offset_ms - (a->now_ms - b->now_ms)) <= within_ms);
    assert_true(imaxabs(b->clock.offset_ms - (b->now_ms - a->now_ms)) <= within_ms);
}

static void frames_that_waited_do_not_disturb_it(void **state) {
    (void)state;
    node a = {.now_ms = 7}, b = {.now_ms = 86400000};
    exchange(&a, &b, 3000);
    exchange(&a, &b, 2);
    assert_agree(&a, &b, 2);
    for (int i = 0; i < 3; i++) exchange(&a, &b, 5000);
    assert_agree(&a, &b, 2);
}

static void it_follows_a_clock_that_drifts_or_stood_still(void **state) {
    (void)state;
    node a = {.now_ms = 86400000}, b = {.now_ms = 7};
    for (int second = 0; second < 1000; second++) {
        a.now_ms += 1001;
        b.now_ms += 1000;
        exchange(&a, &b, 2);
        assert_agree(&a, &b, 4);
    }
    b.clock.tell_ms = b.now_ms + 1000;
    a.now_ms += 3000;
    exchange(&a, &b, 2);
    assert_agree(&a, &b, 4);
    assert_true(b.clock.tell_ms <= b.now_ms);
}

static void an_absent_or_absurd_clock_is_ignored(void **state) {
    (void)state;
    bsk_peer_clock clock = {0};
    assert_false(bsk_peer_clock_hear(&clock, 0, 5, 100));
    assert_false(bsk_peer_clock_hear(&clock, UINT64_MAX, 0, 100));
    assert_false(bsk_peer_clock_hear(&clock, 5, UINT64_MAX, 100));
    assert_false(clock.known);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_that_waited_do_not_disturb_it),
        cmocka_unit_test(it_follows_a_clock_that_drifts_or_stood_still),
        cmocka_unit_test(an_absent_or_absurd_clock_is_ignored),
    };
    return RUN_ON_SIM(tests);
}
