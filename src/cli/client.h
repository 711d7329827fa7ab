/* The connection to a broker, and the options that every command has for it. */
#ifndef CLI_CLIENT_H
#define CLI_CLIENT_H

#include "program/options.h"

#include <busker/busker.h>

/* How long a broker may take to answer before the user is told. */
enum { BROKER_WAIT_MS = 3000 };

/* The same for an answer that waits for the broker's disk. */
enum { STORE_WAIT_MS = 15000 };

static inline int64_t open_wait_ms(bsk_channel_kind kind) {
    return kind == BSK_STREAM ? STORE_WAIT_MS : BROKER_WAIT_MS;
}

typedef struct {
    bsk_runtime *rt;
    bsk_bus *bus;
    const char *urls;
} client;

extern const option client_options[];

/* Call client_close afterwards, whatever the result. */
bsk_err client_open(client *self);

/* Accepts a zeroed client. */
void client_close(client *self);

#endif
