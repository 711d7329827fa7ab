/* The queue in front of a stream socket. */
#include "net/send_queue.h"
#include "support/heap.h"
#include "support/world.h"

#include <sys/socket.h>
#include <unistd.h>

enum { LARGE = 100 << 10, PERIOD = 251 };

/* What is sent is a pattern without end, so a lost or repeated byte shows. */
typedef struct {
    int fds[2];
    test_heap heap;
    bsk_allocator mem;
    bsk_send_queue queue;
    size_t added, read;
    uint8_t pattern[LARGE + 2 * PERIOD], input[LARGE];
} pair;

static void close_pair(void *made) {
    pair *p = made;
    bsk_send_queue_abandon(&p->queue, &p->mem);
    close(p->fds[0]);
    close(p->fds[1]);
}

static pair *new_pair(world *w) {
    pair *p = world_alloc(w, sizeof *p, close_pair);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, p->fds), 0);
    p->mem = heap_allocator(&p->heap);
    for (size_t i = 0; i < sizeof p->pattern; i++) p->pattern[i] = (uint8_t)(i % PERIOD);
    return p;
}

static bsk_err add(pair *p, size_t head, size_t rest) {
    const uint8_t *next = p->pattern + p->added % PERIOD;
    p->added += head + rest;
    return bsk_send_queue_add(&p->queue, &p->mem, p->fds[0], (bsk_bytes){next, head},
                              (bsk_bytes){next + head, rest});
}

static size_t read_some(pair *p, size_t most) {
    ssize_t size = read(p->fds[1], p->input, most);
    if (size <= 0) return 0;
    assert_true(memcmp(p->input, p->pattern + p->read % PERIOD, (size_t)size) == 0);
    p->read += (size_t)size;
    return (size_t)size;
}

static void small_writes_wait_for_a_flush_and_a_large_one_is_not_copied(void **state) {
    pair *p = new_pair(*state);
    for (int i = 0; i < 3; i++) assert_ok(add(p, 4, 96));
    assert_int_equal(read_some(p, LARGE), 0);
    assert_true(bsk_send_queue_flush(&p->queue, &p->mem, p->fds[0]));
    assert_int_equal(read_some(p, LARGE), 300);
    assert_ok(add(p, 4, 96));
    heap_fail_from(&p->heap, 1);
    assert_ok(add(p, 4, 19896));
    assert_int_equal(read_some(p, LARGE), 20000);
}

static void bytes_keep_their_order_however_the_socket_fills(void **state) {
    pair *p = new_pair(*state);
    dice *d = &((world *)*state)->dice;
    size_t times_full = 0;
    bool stalled = false; /* the reader is the faster, so now and then it lets the socket fill */
    for (int i = 0; i < 3000; i++) {
        assert_ok(add(p, dice_roll(d, 10), dice_roll(d, i % 3 ? 4000 : LARGE)));
        times_full += p->queue.blocked;
        stalled = i % 300 == 0 || (stalled && !p->queue.blocked);
        if (!stalled) read_some(p, dice_roll(d, LARGE / 2));
        if (i % 2) bsk_send_queue_flush(&p->queue, &p->mem, p->fds[0]);
    }
    while (bsk_send_queue_flush(&p->queue, &p->mem, p->fds[0]) || read_some(p, LARGE)) continue;
    assert_true(times_full > 0);
    assert_int_equal(p->read, p->added);
    assert_in_range(p->heap.bytes, 0, 8 << 10);
}

static void nothing_follows_bytes_that_were_lost_for_lack_of_memory(void **state) {
    pair *p = new_pair(*state);
    heap_fail_nth(&p->heap, 1);
    while (!add(p, 4, LARGE)) continue;
    while (read_some(p, LARGE)) continue;
    assert_ok(add(p, 4, LARGE));
    bsk_send_queue_flush(&p->queue, &p->mem, p->fds[0]);
    assert_true(p->queue.failed);
    assert_int_equal(read_some(p, LARGE), 0);
}

static void a_peer_that_has_gone_raises_no_signal(void **state) {
    const size_t sizes[] = {1, LARGE};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        pair *p = new_pair(*state);
        shutdown(p->fds[1], SHUT_RDWR);
        assert_ok(add(p, 4, sizes[i]));
        assert_false(bsk_send_queue_flush(&p->queue, &p->mem, p->fds[0]));
        assert_true(p->queue.failed && !p->queue.blocked && p->heap.blocks == 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_writes_wait_for_a_flush_and_a_large_one_is_not_copied),
        cmocka_unit_test(bytes_keep_their_order_however_the_socket_fills),
        cmocka_unit_test(nothing_follows_bytes_that_were_lost_for_lack_of_memory),
        cmocka_unit_test(a_peer_that_has_gone_raises_no_signal),
    };
    return RUN_ON_SIM(tests);
}
