/* The ZeroMQ sockets, and the ZAP handler that checks their peers' keys. Each socket listens where
 * only this process may connect; socket_proxy.h says why. */
#ifndef GATEWAY_SOCKETS_H
#define GATEWAY_SOCKETS_H

#include "frames.h"
#include "loop.h"

typedef struct {
    void *zmq;
    reader in;
    char name[64]; /* in the abstract namespace */
} inner_socket;

/* Threads: before any is started, as this reads key files. */
bsk_err sockets_read_keys(void);

/* Call sockets_close afterwards, whatever the result, once every socket is closed. */
bsk_err sockets_open(void);
void sockets_close(void);

/* `faces_clients` makes it CURVE's server. `watcher` runs when the socket may have changed. */
bsk_err socket_open(inner_socket *self, int type, bool faces_clients, task *watcher);

bool sockets_use_curve(bool faces_clients);

/* Drops what it has queued. Accepts a zeroed or closed socket. */
void socket_close(inner_socket *self);

/* The same, but what it has queued still leaves. Only for the gateway's end: libzmq never frees a
 * socket whose connection breaks while it waits like this. */
void socket_flush_and_close(inner_socket *self);

/* A new connection to it that never blocks, or -1 and errno. */
int socket_connect(const inner_socket *self);

void socket_set(inner_socket *self, int option, int value);

/* ZMQ_POLLIN and ZMQ_POLLOUT. Any send may swallow the watcher's wake-up, so ask after one. */
int socket_events(inner_socket *self);

#endif
