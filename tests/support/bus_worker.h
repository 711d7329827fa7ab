/* An actor with a consumer attached. It acks each message with its own payload as the reply,
 * unless that is one of these orders. */
#ifndef SUPPORT_BUS_WORKER_H
#define SUPPORT_BUS_WORKER_H

#include "support/bus_world.h"

#define ORDER_NACK "nack"
#define ORDER_DIE "die"     /* the actor fails, with the message unsettled */
#define ORDER_CLOSE "close" /* it acks, and closes its consumer */
#define NACK_REASON "told to nack"

typedef struct {
    bsk_runtime *rt;
    bsk_pid pid;
    atomic_int messages, errors;
    atomic_bool attached;
} worker;

/* Returns once it consumes. The world owns it. `options` may be NULL. */
worker *worker_start(test_bus *b, const char *address, const bsk_consumer_options *options);

#endif
