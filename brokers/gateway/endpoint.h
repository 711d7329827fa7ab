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
    socket_address addresses[ENDPOINT_ADDRESSES_MAX];
    size_t count, dials;
} endpoint;

/* Blocks: to look up a host name. */
bsk_err endpoint_parse(const char *text, endpoint *out);

/* Whether only this machine can reach it. */
bool endpoint_is_local(const endpoint *self);

bsk_err endpoint_listen(endpoint *self, int *fd);
void endpoint_stop_listening(const endpoint *self, int fd);

/* These give a descriptor, or -1 and errno. A dial tries the next address, and may be under way. */
int endpoint_accept(int listener);
int endpoint_dial(endpoint *self);

#endif
