/* Reading and writing ZMTP, with no sockets. */
#include "net/zmtp.h"
#include "support/heap.h"
#include "support/world.h"

#include <stdio.h>

#define RAW(literal) ((bsk_bytes){literal, sizeof(literal) - 1})
#define Z8 "\0\0\0\0\0\0\0\0"
#define GREETING_OF(version, five) "\xff" Z8 "\x7f" version five "\0\0\0\0\0\0\0" Z8 Z8 Z8 Z8 Z8
#define GREETING GREETING_OF("\3\1", "NULL\0")
#define READY_AS(six) "\4\34\5READY\13Socket-Type\0\0\0\6" six
#define OPEN GREETING READY_AS("DEALER")

/* What a connection made of its input: a word for each event. */
typedef struct {
    bsk_err err;
    char text[256];
} trace;

static void describe(trace *out, const bsk_zmtp_event *event) {
    size_t at = strlen(out->text), room = sizeof out->text - at;
    char *end = out->text + at;
    const char *bytes = event->bytes.data;
    int size = (int)event->bytes.size;
    if (event->kind == BSK_ZMTP_MULTIPART) (void)snprintf(end, room, "multipart ");
    if (event->kind == BSK_ZMTP_HANDSHAKE) (void)snprintf(end, room, "send:%d ", size);
    if (event->kind == BSK_ZMTP_FRAME) (void)snprintf(end, room, "frame:%.*s ", size, bytes);
    if (event->kind != BSK_ZMTP_PONG) return;
    assert_true(bytes[0] == 4 && bytes[1] == size - 2 && memcmp(bytes + 2, "\4PONG", 5) == 0);
    (void)snprintf(end, room, "pong:%.*s ", size - 7, bytes + 7);
}

static trace read_in_steps(bool dialled, bsk_bytes all, size_t step) {
    trace out = {0};
    bsk_zmtp zmtp = {.dialled = dialled};
    for (size_t at = 0; !out.err && at < all.size; at += step) {
        bsk_bytes input = {(const char *)all.data + at, BSK_MIN(step, all.size - at)};
        bsk_zmtp_event event;
        while (!(out.err = bsk_zmtp_read(&zmtp, NULL, &input, &event)) && event.kind)
            describe(&out, &event);
    }
    bsk_zmtp_free(&zmtp, NULL);
    return out;
}

static void assert_reads(bool dialled, bsk_bytes input, const char *wanted) {
    for (size_t step = 1; step <= input.size; step++) {
        trace got = read_in_steps(dialled, input, step);
        assert_ok(got.err);
        assert_string_equal(got.text, wanted);
    }
}

static void assert_refuses(bool dialled, bsk_bytes input, bsk_err code, const char *cause) {
    for (size_t step = 1; step <= input.size; step++)
        assert_refusal(read_in_steps(dialled, input, step).err, code, cause);
}

static void input_may_be_cut_anywhere(void **state) {
    (void)state;
    assert_reads(false, RAW(OPEN "\0\2hi\0\0\2\0\0\0\0\0\0\0\4long"),
                 "send:43 frame:hi frame: frame:long ");
    assert_reads(true, RAW(GREETING READY_AS("ROUTER") "\0\2hi"), "send:96 send:0 frame:hi ");
}

static void other_versions_and_properties_are_accepted(void **state) {
    (void)state;
    assert_reads(false, RAW(GREETING_OF("\3\0", "NULL\0") READY_AS("DEALER")), "send:43 ");
    assert_reads(false, RAW(GREETING_OF("\4\0", "NULL\0") READY_AS("ROUTER")), "send:43 ");
    assert_reads(false,
                 RAW(GREETING "\4\63\5READY\3X-a\0\0\0\0\10identity\0\0\0\2me"
                              "\13SOCKET-TYPE\0\0\0\6DEALER"),
                 "send:43 ");
}

static void a_ping_gets_its_context_back_and_other_commands_are_ignored(void **state) {
    (void)state;
    assert_reads(false,
                 RAW(OPEN "\4\11\4PING\0\1hi\4\5\4PONG\4\2\1?\4\31\4PING\0\0ghijklmnopqrstuvwx"),
                 "send:43 pong:hi pong:ghijklmnopqrstuv ");
}

static void a_message_of_several_parts_is_reported_once_and_skipped(void **state) {
    (void)state;
    assert_reads(false, RAW(OPEN "\1\1x\1\1y\0\1z\0\2ok"), "send:43 multipart frame:ok ");
}

static void bad_input_is_refused_with_its_cause(void **state) {
    (void)state;
    assert_refuses(true, RAW("H"), BSK_EPROTOCOL, "not a Busker node");
    assert_refuses(true, RAW("\xff" Z8 "\0"), BSK_EPROTOCOL, "ZMTP 3");
    assert_refuses(true, RAW("\xff" Z8 "\x7f\1"), BSK_EPROTOCOL, "ZMTP 3");
    assert_refuses(true, RAW(GREETING_OF("\3\1", "CURVE")), BSK_EDENIED, "no key was given");
    assert_refuses(true, RAW(GREETING READY_AS("STREAM")), BSK_EPROTOCOL, "wrong type");
    assert_refuses(true, RAW(GREETING "\4\11\5ERROR\2no"), BSK_EDENIED, "connection: no");
    assert_refuses(true, RAW(GREETING "\4\7\5ERROR\2"), BSK_EPROTOCOL, "malformed");
    assert_refuses(false, RAW(GREETING "\4\6\5READY"), BSK_EPROTOCOL, "wrong type");
    assert_refuses(false, RAW(GREETING "\4\14\5READY\1x\0\0\0\1"), BSK_EPROTOCOL, "malformed");
    assert_refuses(false, RAW(GREETING "\4\7\4PING\0\0"), BSK_EPROTOCOL, "expected READY");
    assert_refuses(false, RAW(GREETING "\0"), BSK_EPROTOCOL, "before READY");
    assert_refuses(false, RAW(OPEN "\4\0"), BSK_EPROTOCOL, "malformed");
    assert_refuses(false, RAW(OPEN "\4\6\4PING\0"), BSK_EPROTOCOL, "malformed");
    assert_refuses(false, RAW(OPEN "\5"), BSK_EPROTOCOL, "several parts");
    assert_refuses(false, RAW(OPEN "\10"), BSK_EPROTOCOL, "flags");
}

static void an_oversized_frame_is_refused_at_its_header(void **state) {
    (void)state;
    assert_reads(false, RAW(OPEN "\2\0\0\0\0\0\x10\4\0"), "send:43 ");
    assert_refuses(false, RAW(OPEN "\2\0\0\0\0\0\x10\4\1"), BSK_EPROTOCOL, "over the limit");
    assert_refuses(false, RAW(OPEN "\2\xff\xff\xff\xff\xff\xff\xff\xff"), BSK_EPROTOCOL, "limit");
    assert_refuses(false, RAW(GREETING "\6\0\0\0\0\0\0\x20\1"), BSK_EPROTOCOL, "limit of 8192");
}

static void a_header_is_short_up_to_255_bytes(void **state) {
    (void)state;
    uint8_t header[BSK_ZMTP_HEADER_MAX];
    assert_int_equal(bsk_zmtp_put_header(header, 255) - header, 2);
    assert_memory_equal(header, "\0\xff", 2);
    assert_int_equal(bsk_zmtp_put_header(header, 256) - header, 9);
    assert_memory_equal(header, "\2\0\0\0\0\0\0\1\0", 9);
}

static void only_a_partial_frame_takes_memory(void **state) {
    (void)state;
    test_heap heap = {0};
    bsk_allocator mem = heap_allocator(&heap);
    bsk_zmtp zmtp = {.state = BSK_ZMTP_OPEN};
    bsk_zmtp_event event;
    bsk_bytes input = RAW("\0\2hi\0\2h");
    const char *start = input.data;
    assert_ok(bsk_zmtp_read(&zmtp, &mem, &input, &event));
    assert_ptr_equal(event.bytes.data, start + 2);
    assert_int_equal(heap.calls, 0);
    assert_ok(bsk_zmtp_read(&zmtp, &mem, &input, &event));
    input = RAW("o");
    assert_ok(bsk_zmtp_read(&zmtp, &mem, &input, &event));
    assert_true(bsk_bytes_equal(event.bytes, RAW("ho")));
    assert_ok(bsk_zmtp_read(&zmtp, &mem, &input, &event));
    assert_int_equal(heap.blocks, 0);

    input = RAW("\2\0\0\0\0\0\x10\0\0only this of a MiB");
    assert_ok(bsk_zmtp_read(&zmtp, &mem, &input, &event));
    assert_in_range(heap.bytes, 1, 1024);
    bsk_zmtp_free(&zmtp, &mem);
    heap_fail_nth(&heap, 1);
    assert_err(bsk_zmtp_read(&zmtp, &mem, &RAW("\0"), &event), BSK_ENOMEM);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(input_may_be_cut_anywhere),
        cmocka_unit_test(other_versions_and_properties_are_accepted),
        cmocka_unit_test(a_ping_gets_its_context_back_and_other_commands_are_ignored),
        cmocka_unit_test(a_message_of_several_parts_is_reported_once_and_skipped),
        cmocka_unit_test(bad_input_is_refused_with_its_cause),
        cmocka_unit_test(an_oversized_frame_is_refused_at_its_header),
        cmocka_unit_test(a_header_is_short_up_to_255_bytes),
        cmocka_unit_test(only_a_partial_frame_takes_memory),
    };
    return RUN_ON_SIM(tests);
}
