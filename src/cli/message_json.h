/* A message as one JSON object: what `sub --json` prints and `pub --json` reads. */
#ifndef CLI_MESSAGE_JSON_H
#define CLI_MESSAGE_JSON_H

#include "base/buffer.h"

#include <busker/consumer.h>
#include <jansson.h>

/* Appends the object, with no line end. */
bsk_err message_json_print(const bsk_delivery *delivery, bsk_buffer *out);

/* The same for the headers alone: an object, which may be empty. */
bsk_err message_json_print_headers(const bsk_delivery *delivery, bsk_buffer *out);

/* A string if the bytes are UTF-8, else {"base64": …}. NULL if there is no memory. */
json_t *json_of_bytes(bsk_bytes bytes);

/* A parsed message. Start from a zeroed one; its parts are valid until it is parsed into again. */
typedef struct {
    bsk_bytes payload;
    bsk_bytes key;
    const char *type;
    bsk_header *headers;
    size_t header_count;

    json_t *root;
    bsk_buffer decoded_payload;
    bsk_buffer decoded_key;
    size_t header_capacity;
} json_message;

/* Gives BSK_EBADMSG, saying why, unless the text is such an object. */
bsk_err message_json_parse(bsk_bytes text, json_message *out);

bsk_err message_json_add_header(json_message *self, bsk_header header);
void message_json_free(json_message *self);

/* The longest that the object for a payload of this size can be. */
size_t message_json_limit(size_t max_payload);

#endif
