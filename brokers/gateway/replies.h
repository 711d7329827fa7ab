/* Answers to clients of a ROUTER socket. Those for a client that reads slowly wait here, in order,
 * and hold up nobody else's. */
#ifndef GATEWAY_REPLIES_H
#define GATEWAY_REPLIES_H

#include "route.h"

/* A request or a reply, with the frames that lead back to its client. */
typedef struct client_message {
    bsk_item link;
    uint64_t number; /* on the bus */
    int64_t created_ms;
    bsk_bytes envelope; /* a list of frames, the client's id first */
    bsk_bytes payload;
    char data[];
} client_message;

typedef bsk_list client_messages;

/* A copy for the caller to free, or NULL. */
client_message *client_message_new(bsk_bytes envelope, bsk_bytes payload);
size_t client_message_footprint(const client_message *self);

typedef struct {
    route *route;
    task task;
    bsk_list backlogs;
    size_t footprint; /* bytes of the replies that wait here */
} replies;

void replies_open(replies *self, route *owner);

/* Accepts zeroed replies. */
void replies_close(replies *self);

void replies_send(replies *self, bsk_bytes envelope, bsk_bytes payload);

/* Sends the --error-reply, if there is one. */
void replies_send_error(replies *self, bsk_bytes envelope, const char *cause);

/* The same, and counts the request as lost. */
void replies_refuse(replies *self, bsk_bytes envelope, const char *cause);

#endif
