/* Where a route meets the outside: @URL listens, and >URL dials. Descriptors never block. */
#ifndef GATEWAY_ENDPOINT_H
#define GATEWAY_ENDPOINT_H

#include <busker/error.h>
#include <sys/socket.h>

enum { ENDPOINT_ADDRESSES_MAX = 8 };

typedef struct {
    struct sockaddr_storage raw;
    socklen_t size;
} socket_address;

typedef struct {
    char text[320]; /* as given; once it listens, with the real port */
    bool binds;
    bool is_named; /* it dials a host by name, and has no addresses before a look-up */
    char host[320], port[8];
    socket_address addresses[ENDPOINT_ADDRESSES_MAX];
    size_t count;
} endpoint;

/* Blocks: to look up the name of a host to bind. */
bsk_err endpoint_parse(const char *text, endpoint *out);

/* Replaces its addresses with those that the host has now.
 * Threads: any.
 * Blocks: for as long as the resolver takes. */
bsk_err endpoint_look_up(endpoint *self);

/* Whether only this machine can reach it. */
bool endpoint_is_local(const endpoint *self);

bsk_err endpoint_listen(endpoint *self, int *fd);
void endpoint_stop_listening(const endpoint *self, int fd);

/* These give a descriptor, or -1 and errno. A dial may still be under way. */
int endpoint_accept(int listener);
int endpoint_dial(const endpoint *self, size_t address_index);

#endif
