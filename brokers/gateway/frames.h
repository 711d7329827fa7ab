/* Frames on a ZeroMQ socket, and their form on the bus: proto/busker/v1/gateway.proto.
 * Nothing here waits. A send that gives false has left the cause in errno. */
#ifndef GATEWAY_FRAMES_H
#define GATEWAY_FRAMES_H

#include "base/buffer.h"
#include "quota.h"

#include <busker/busker.h>
#include <zmq.h>

/* A reader stands on one frame of a socket's current message. */
typedef struct {
    void *socket;
    zmq_msg_t frame;
    bsk_buffer packed;
} reader;

void reader_open(reader *self, void *socket);

/* Accepts a zeroed reader. */
void reader_close(reader *self);

/* Skips the rest of this message. False if no other waits. */
bool reader_next_message(reader *self);

/* False, staying where it is, at the message's last frame. */
bool reader_next_frame(reader *self);

bsk_bytes reader_frame(reader *self);
bool reader_at(reader *self, const char *text);

/* This frame and the rest, as a payload that is valid until the reader moves.
 * BSK_ETOOBIG if the size filter has cut the message short. */
bsk_err reader_payload(reader *self, bsk_bytes *out);

/* Options that say what the payload is, and that it came in through a gateway. */
bsk_publish_options payload_options(bsk_bytes payload);
bool came_through_gateway(const bsk_delivery *delivery);

/* A list is frames one after another, as in a payload but without the mark that begins a
 * busker.v1.Frames. */
bsk_err list_append(bsk_buffer *list, bsk_bytes frame);
bool list_take(bsk_bytes *list, bsk_bytes *frame);

/* Makes `payload` one that list_append can add frames to. */
bsk_err payload_begin(bsk_buffer *payload);

/* Only a message's first frame can be refused. */
bool send_frame(void *socket, bsk_bytes frame, bool more);
bool send_list(void *socket, bsk_bytes list, bool more);

/* A payload on its way to one socket or several, which share one copy of a large one. */
typedef struct {
    bsk_bytes frames; /* a list, or else the only frame */
    bool is_list;
    size_t footprint; /* the memory that it takes in libzmq */
    bsk_buf *copy;
} outgoing;

/* The payload must last until outgoing_end. */
outgoing outgoing_of(bsk_bytes payload);
void outgoing_end(outgoing *self);
bsk_bytes outgoing_first_frame(const outgoing *self);

/* Ends a message with the payload's frames, and charges `payer` if they are large. `payer` is
 * NULL for a worker, which gets one message at a time. */
bool outgoing_send(outgoing *self, void *socket, quota *payer);

/* The same, for one socket. */
bool send_payload(void *socket, bsk_bytes payload, quota *payer);

#endif
