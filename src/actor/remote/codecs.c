/* The wire forms of the runtime's own messages. */
#include "base/text.h"
#include "base/wire.h"
#include <busker/node.h>
#include <busker/send.h>

enum { ERROR_CODE = 1, ERROR_TARGET, ERROR_TEXT, ERROR_FIELDS };
enum { FOUND_PID = 1, FOUND_FIELDS };

static bsk_bytes text_of(const bsk_error *error) {
    return (bsk_bytes){error->text, strnlen(error->text, sizeof error->text)};
}

static uint8_t *put_pid(uint8_t *out, unsigned number, bsk_pid pid) {
    bsk_pid_wire wire = bsk_pid_pack(pid);
    return bsk_put_bytes(out, number, (bsk_bytes){wire.data, sizeof wire.data});
}

static size_t error_size(const void *value) {
    const bsk_error *error = value;
    return bsk_number_size(error->code) + bsk_bytes_field_size(sizeof(bsk_pid_wire)) +
           bsk_bytes_field_size(text_of(error).size);
}

static void error_encode(const void *value, uint8_t *out) {
    const bsk_error *error = value;
    out = bsk_put_number(out, ERROR_CODE, error->code);
    out = put_pid(out, ERROR_TARGET, error->target);
    bsk_put_bytes(out, ERROR_TEXT, text_of(error));
}

static bsk_err error_decode(bsk_bytes wire, const bsk_allocator *allocator, void *value) {
    (void)allocator;
    bsk_error *error = value;
    bsk_field fields[ERROR_FIELDS];
    if (!bsk_read_fields(wire, fields, ERROR_FIELDS)) return bsk_fail(BSK_EBADMSG, "malformed");
    error->code = bsk_err_from_wire(fields[ERROR_CODE].value);
    bsk_copy_line(error->text, sizeof error->text, fields[ERROR_TEXT].bytes);
    bsk_bytes target = fields[ERROR_TARGET].bytes;
    return target.size ? bsk_pid_unpack(target, &error->target) : BSK_OK;
}

static const bsk_codec error_codec = {"busker.v1.Error", error_size, error_encode, error_decode};
BSK_MESSAGE(bsk_error, .codec = &error_codec);

static size_t found_size(const void *value) {
    (void)value;
    return bsk_bytes_field_size(sizeof(bsk_pid_wire));
}

static void found_encode(const void *value, uint8_t *out) {
    put_pid(out, FOUND_PID, ((const bsk_found *)value)->pid);
}

static bsk_err found_decode(bsk_bytes wire, const bsk_allocator *allocator, void *value) {
    (void)allocator;
    bsk_field fields[FOUND_FIELDS];
    if (!bsk_read_fields(wire, fields, FOUND_FIELDS)) return bsk_fail(BSK_EBADMSG, "malformed");
    return bsk_pid_unpack(fields[FOUND_PID].bytes, &((bsk_found *)value)->pid);
}

static const bsk_codec found_codec = {"busker.v1.Found", found_size, found_encode, found_decode};
BSK_MESSAGE(bsk_found, .codec = &found_codec);
