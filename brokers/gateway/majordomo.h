/* The route `majordomo`: ZeroMQ RFC 7. Clients and workers share a socket and meet only on the bus,
 * so either side may also be a native program of the bus. */
#ifndef GATEWAY_MAJORDOMO_H
#define GATEWAY_MAJORDOMO_H

#include "service.h"

#include <czmq.h>

#define MDP_CLIENT "MDPC01"
#define MDP_WORKER "MDPW01"

/* The longest id that a ROUTER socket gives a peer. */
enum { ID_MAX = 255 };

typedef struct {
    route base;
    service_context context;
    zhashx_t *services; /* by address */
    zhashx_t *workers;  /* by id, in hexadecimal */
    bsk_buffer envelope;
    int64_t probe_ms; /* when to find the workers that have left; 0 if no connection has ended */
    int64_t broker_quiet_ms; /* until then mmi.service does not wait for the broker again */
} majordomo;

typedef struct {
    char text[256];
} service_address;

/* False unless the name makes a queue's address. */
bool majordomo_address(const majordomo *self, bsk_bytes name, service_address *out);

/* Whether the name is in the broker's own space, by RFC 8. */
bool majordomo_is_internal(bsk_bytes name);

/* In majordomo_workers.c. */

/* Reads a worker's command from the reader's next frame. False if it is malformed. */
bool workers_read_command(majordomo *self, bsk_bytes id, reader *in);

/* Forgets a peer that sent something malformed, if it is a worker. */
void workers_disconnect(majordomo *self, bsk_bytes id);

void workers_wake(majordomo *self);

/* Sends each worker a heartbeat now, which fails for those whose connections have ended. */
void workers_probe(majordomo *self);

/* The consumer of any one worker of the address, or NULL. */
bsk_consumer *workers_find(majordomo *self, const char *address);

bool workers_are_idle(majordomo *self);
void workers_disconnect_all(majordomo *self);

#endif
