/* A message as one JSON object: what `sub --json` prints and `pub --json` reads. */
#ifndef PROGRAM_MESSAGE_JSON_H
#define PROGRAM_MESSAGE_JSON_H

#include "base/buffer.h"
#include "program/append_terms.h"
#include "program/times.h"

#include <busker/consumer.h>
#include <jansson.h>

/* --json and --raw. */
typedef struct {
    bool json, raw;
} message_format;

bsk_err message_format_check(message_format format);

/* NULL if there is no memory. */
json_t *message_to_json(const bsk_delivery *delivery);

/* Appends the object or the payload, and a line end unless it is raw. */
bsk_err message_print(const bsk_delivery *delivery, message_format format, bsk_buffer *out);

/* When a stream's message expires, by this machine's clock; the present if it has already. False if
 * it never does. */
bool message_expiry(const bsk_delivery *delivery, time_text *out);

/* Appends the headers alone, with no line end: an object, which may be empty. */
bsk_err message_json_print_headers(const bsk_delivery *delivery, bsk_buffer *out);

/* A string if the bytes are UTF-8, else {"base64": …}. NULL if there is no memory. */
json_t *json_of_bytes(bsk_bytes bytes);

/* Sets the field `name` if the bytes are UTF-8, else NAME_base64. 0 on success, as in jansson. */
int json_put_bytes(json_t *object, const char *name, bsk_bytes bytes);

/* The start of a key or an id, for people: one line of UTF-8. */
typedef struct {
    char text[256];
} label_text;
label_text print_label(bsk_bytes bytes);

/* A parsed message. Start from a zeroed one; its parts are valid until it is parsed into again. */
typedef struct {
    bsk_bytes payload;
    bsk_bytes key;
    const char *type;
    bsk_header *headers;
    size_t header_count;
    append_terms terms;
    bool expired;     /* said so when it was read, whatever this machine's clock says */
    bool is_copy;     /* it has an offset, so it was read from a stream */
    bsk_bytes sender; /* of the original */

    json_t *root;
    bsk_buffer decoded_payload;
    bsk_buffer decoded_key;
    bsk_buffer decoded_id;
    size_t header_capacity;
} json_message;

/* Gives BSK_EBADMSG, saying why, unless the text is such an object. If it has no payload, then
 * payload.data is NULL. */
bsk_err message_json_parse(bsk_bytes text, json_message *out);

bsk_err message_json_add_header(json_message *self, bsk_header header);
void message_json_free(json_message *self);

/* The longest that the object for a payload of this size can be. */
size_t message_json_limit(size_t max_payload);

#endif
