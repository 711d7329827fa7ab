/* The connection to a broker, and the options that every client has for it. */
#ifndef PROGRAM_CLIENT_H
#define PROGRAM_CLIENT_H

#include "program/options.h"

#include <busker/busker.h>

/* How long a broker may take to answer before the user is told. */
enum { BROKER_WAIT_MS = 3000 };

/* The same for an answer that waits for the broker's disk. */
enum { STORE_WAIT_MS = 15000 };

static inline int64_t open_wait_ms(bsk_channel_kind kind) {
    return kind == BSK_STREAM ? STORE_WAIT_MS : BROKER_WAIT_MS;
}

/* BSK_EINVAL says that only a stream has `what`. */
bsk_err check_is_stream(const char *address, const char *what);

typedef struct {
    bsk_runtime *rt;
    bsk_bus *bus;
    const char *urls;
} client;

/* A broker, and the files of the keys for it: both or neither. */
typedef struct {
    const char *urls; /* NULL: $BUSKER_URL, else the default */
    const char *key;
    const char *server_key;
} client_settings;

/* The options, and what they have set. */
extern const option client_options[];
extern client_settings client_given;

/* Connects as the options say. Call client_close afterwards, whatever the result. */
bsk_err client_open(client *self);

/* The same, but a lone URL may be that of a node with no bus. Then `bus` is NULL, and *node set. */
bsk_err client_open_node(client *self, bsk_node *node);

/* The same in two steps, as key files must be read before any thread starts. */
typedef struct {
    const char *urls;
    bool encrypted;
    bsk_keypair own;
    bsk_curve_key server;
} client_target;

bsk_err client_prepare(const client_settings *settings, client_target *out);
bsk_err client_connect(client *self, const client_target *target, int64_t timeout_ms);

/* Accepts a zeroed client. */
void client_close(client *self);

#endif
