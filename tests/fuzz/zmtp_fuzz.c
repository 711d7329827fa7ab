/* The ZMTP reader. The input is what a peer sends. It is read in both roles, whole and cut into
 * steps of several sizes, and the cuts must make no difference. */
#include "fuzz/driver/fuzz.h"
#include "net/zmtp.h"

#include <stdlib.h>

static bool saw_frame;

static void record_event(bsk_buffer *events, const bsk_zmtp_event *event) {
    const bsk_bytes parts[] = {BSK_KEY(event->kind), BSK_KEY(event->bytes.size), event->bytes};
    assert_ok(bsk_buffer_append_all(events, NULL, parts, COUNT_OF(parts)));
    saw_frame |= event->kind == BSK_ZMTP_FRAME;
}

/* The step is a copy, so that a sanitizer sees a read beyond it, or a pointer kept into it. */
static bsk_err read_step(bsk_zmtp *zmtp, bsk_bytes step, bsk_buffer *events) {
    void *copy = malloc(step.size);
    assert_non_null(copy);
    bsk_bytes input = {memcpy(copy, step.data, step.size), step.size};
    bsk_zmtp_event event;
    bsk_err err;
    while (!(err = bsk_zmtp_read(zmtp, NULL, &input, &event)) && event.kind) {
        assert_true(event.kind == BSK_ZMTP_HANDSHAKE || zmtp->state == BSK_ZMTP_OPEN);
        record_event(events, &event);
    }
    if (err) record_event(events, &event);
    assert_true(err ? err == BSK_EPROTOCOL || err == BSK_EDENIED : input.size == 0);
    free(copy);
    return err;
}

static bsk_buffer events_of(bool dialled, bsk_bytes all, size_t step) {
    bsk_zmtp zmtp = {.dialled = dialled};
    bsk_buffer events = {0};
    bsk_err err = BSK_OK;
    for (size_t at = 0; !err && at < all.size; at += step) {
        bsk_bytes next = {(const char *)all.data + at, BSK_MIN(step, all.size - at)};
        err = read_step(&zmtp, next, &events);
        assert_true(zmtp.partial.capacity <= 2 * (at + next.size) + 256);
    }
    assert_ok(bsk_buffer_append(&events, NULL, BSK_KEY(err)));
    bsk_zmtp_free(&zmtp, NULL);
    return events;
}

static void run(bsk_bytes input) {
    const size_t steps[] = {1, 7, 100};
    for (int dialled = 0; dialled < 2; dialled++) {
        bsk_buffer whole = events_of(dialled, input, input.size);
        for (size_t i = 0; i < COUNT_OF(steps); i++) {
            bsk_buffer cut = events_of(dialled, input, steps[i]);
            assert_same_bytes(bsk_buffer_bytes(&cut), bsk_buffer_bytes(&whole));
            bsk_buffer_free(&cut, NULL);
        }
        bsk_buffer_free(&whole, NULL);
    }
}

#define READY "\4\53\5READY\13Socket-Type\0\0\0\6DEALER\10Identity\0\0\0\2me"
#define OFFER(literal) offer_after_greeting(offer, (bsk_bytes){literal, sizeof(literal) - 1})

static void offer_after_greeting(void (*offer)(bsk_bytes), bsk_bytes rest) {
    bsk_bytes greeting = bsk_zmtp_opening(false);
    uint8_t *all = scratch(greeting.size + rest.size);
    bsk_put(bsk_put(all, greeting), rest);
    offer((bsk_bytes){all, greeting.size + rest.size});
}

static void seed(void (*offer)(bsk_bytes)) {
    OFFER("\4\11\5ERROR\2no");
    OFFER(READY "\4\11\4PING\0\1hi\1\1x\0\1y");
    OFFER(READY "\0\2hi\2\0\0\0\0\0\0\0\4long");
}

const fuzz_target the_target = {run, seed, .reached = &saw_frame};
