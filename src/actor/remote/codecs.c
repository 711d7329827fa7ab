/* The wire forms of bsk_error and bsk_found. These are plain structs in the public headers, so each
 * has a codec that converts it to and from its message in mail.proto. */
#include "actor/remote/remote.h"
#include <busker/node.h>
#include <busker/send.h>

static ProtobufCBinaryData pid_field(bsk_pid pid, bsk_pid_wire *space) {
    *space = bsk_pid_pack(pid);
    return (ProtobufCBinaryData){sizeof space->data, space->data};
}

static Busker__V1__Error error_to_proto(const bsk_error *error, bsk_pid_wire *space) {
    Busker__V1__Error proto = BUSKER__V1__ERROR__INIT;
    proto.code = error->code;
    proto.target = pid_field(error->target, space);
    proto.text = bsk_to_proto((bsk_bytes){error->text, strnlen(error->text, sizeof error->text)});
    return proto;
}

static size_t error_size(const void *value) {
    bsk_pid_wire space;
    Busker__V1__Error proto = error_to_proto(value, &space);
    return busker__v1__error__get_packed_size(&proto);
}

static void error_encode(const void *value, uint8_t *out) {
    bsk_pid_wire space;
    Busker__V1__Error proto = error_to_proto(value, &space);
    busker__v1__error__pack(&proto, out);
}

static bsk_err error_decode(bsk_bytes wire, const bsk_allocator *allocator, void *value) {
    bsk_arena arena;
    bsk_arena_init(&arena, allocator);
    void *unpacked;
    bsk_err err = bsk_proto_unpack(&busker__v1__error__descriptor, wire, &arena, &unpacked);
    if (!err) {
        const Busker__V1__Error *proto = unpacked;
        bsk_error *error = value;
        error->code = bsk_err_from_wire(proto->code);
        bsk_copy_line(error->text, sizeof error->text, bsk_from_proto(proto->text));
        if (proto->target.len) err = bsk_pid_unpack(bsk_from_proto(proto->target), &error->target);
    }
    bsk_arena_free(&arena);
    return err;
}

static const bsk_codec error_codec = {"busker.v1.Error", error_size, error_encode, error_decode};
BSK_MESSAGE(bsk_error, .codec = &error_codec);

static Busker__V1__Found found_to_proto(const bsk_found *found, bsk_pid_wire *space) {
    Busker__V1__Found proto = BUSKER__V1__FOUND__INIT;
    proto.pid = pid_field(found->pid, space);
    return proto;
}

static size_t found_size(const void *value) {
    bsk_pid_wire space;
    Busker__V1__Found proto = found_to_proto(value, &space);
    return busker__v1__found__get_packed_size(&proto);
}

static void found_encode(const void *value, uint8_t *out) {
    bsk_pid_wire space;
    Busker__V1__Found proto = found_to_proto(value, &space);
    busker__v1__found__pack(&proto, out);
}

static bsk_err found_decode(bsk_bytes wire, const bsk_allocator *allocator, void *value) {
    bsk_arena arena;
    bsk_arena_init(&arena, allocator);
    void *unpacked;
    bsk_err err = bsk_proto_unpack(&busker__v1__found__descriptor, wire, &arena, &unpacked);
    const Busker__V1__Found *proto = unpacked;
    if (!err) err = bsk_pid_unpack(bsk_from_proto(proto->pid), &((bsk_found *)value)->pid);
    bsk_arena_free(&arena);
    return err;
}

static const bsk_codec found_codec = {"busker.v1.Found", found_size, found_encode, found_decode};
BSK_MESSAGE(bsk_found, .codec = &found_codec);
