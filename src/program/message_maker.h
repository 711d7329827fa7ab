/* Makes messages to publish out of plain payloads or JSON objects, and what was asked for all of
 * them: by the options of `busker pub`, or by the query of an HTTP request. */
#ifndef PROGRAM_MESSAGE_MAKER_H
#define PROGRAM_MESSAGE_MAKER_H

#include "program/message_json.h"
#include "program/options.h"

/* As the user wrote them. A field that is zero was not given. */
typedef struct {
    const char *address;
    const char *key, *type;
    text_list headers; /* NAME=VALUE */
    const char *id, *at, *expect;
    append_terms terms; /* the maker adds those three */
    bool json;
    const char *prefix; /* before an option's name in an error, such as "--" */
} message_defaults;

typedef struct {
    message_defaults *given;
    bsk_channel_kind kind;
    bsk_header *headers;
    json_message parsed;
    bsk_buffer id; /* the present message's, if it is made of parts */
    bool has_used_schedule;
} message_maker;

/* Valid until the maker's next message. */
typedef struct {
    bsk_bytes payload;
    bsk_publish_options options;
    bool expired; /* so it should be skipped */
} made_message;

/* Checks the defaults, and borrows them. Free it whatever the result. */
bsk_err message_maker_begin(message_maker *self, message_defaults *given);
void message_maker_free(message_maker *self);

/* `line` counts from 1, and is 0 for a message that is not one of many. */
bsk_err message_make(message_maker *self, bsk_bytes text, uint64_t line, made_message *out);

/* Such a line of JSON Lines is no message. */
bool is_blank_line(bsk_bytes text, uint64_t line);

#endif
