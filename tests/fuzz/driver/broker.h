/* What buskerd hosts, and an application with views, in the first runtime of a fuzz world. */
#ifndef FUZZ_BROKER_H
#define FUZZ_BROKER_H

#include "fuzz/driver/fuzz.h"
#include "support/bank.h"

#include <busker/space.h>

/* The application is "bank", with the entity "purse" and the views "now" and "soon". */
typedef struct {
    bsk_bus *bus;
    bsk_spaces *spaces;
    bsk_app *bank;
} broker;

/* It opens what it can, and gives the first error. Close it in any case. */
bsk_err broker_open(broker *self, world *w, bsk_store *store);
void broker_close(broker *self);

/* Fails unless one message goes through a queue or a stream that nothing else has used. */
void assert_carries(bsk_bus *bus, const char *address);

#endif
