/* Outside clients' requests to one queue, from their arrival to their replies. They wait --wait
 * while the queue has no consumer, and for as long as it takes while it has a busy one. */
#ifndef GATEWAY_SERVICE_H
#define GATEWAY_SERVICE_H

#include "replies.h"

typedef enum {
    AS_CALLS, /* never delivered twice */
    AS_JOBS,  /* given to another worker if theirs dies */
} request_style;

/* What the services of one route share. Set the first two fields, open `replies`, and zero the
 * rest. */
typedef struct {
    request_style style;
    int64_t wait_ms;
    replies replies;
    size_t footprint; /* bytes of all their requests */
} service_context;

typedef struct service service;

/* Owner: the caller, until service_close, which refuses the requests that are left. */
bsk_err service_open(service_context *context, const char *address, service **out);
void service_close(service *self);

/* Refuses all its requests, because the gateway is stopping. */
void service_give_up(service *self);

bool service_has_room(const service *self);
bool service_is_idle(const service *self);

/* Takes the request whose body begins at the reader's frame, or refuses it. */
void service_take(service *self, bsk_bytes envelope, reader *in);

#endif
