/* libzmq's context and sockets, set up so that none of their surprises reaches the links. */
#ifndef BSK_NET_SOCKETS_H
#define BSK_NET_SOCKETS_H

#include "net/settings.h"

/* A socket, and another on which libzmq reports what happens to its connections. */
typedef struct {
    void *data, *monitor;
} bsk_socket;

/* The refused keys that have been logged within the last minute. */
typedef struct {
    bsk_curve_key keys[10];
    size_t count;
    int64_t until_ms;
    uint64_t unlogged; /* refusals since the last line */
} bsk_refusal_log;

/* It starts zeroed but for `settings`. */
typedef struct {
    void *context; /* NULL until the first dial or listen */
    const bsk_net_settings *settings;
    uint64_t monitors_made;
    void *zap; /* libzmq asks here whether to admit each peer */
    bsk_refusal_log refusals;
    bsk_socket listener; /* one for all addresses, so that they cannot differ in whom they admit */
} bsk_sockets;

/* Adds an address to the listener, and gives its URL with the real port. `fd` is -1, or a socket
 * that listens there already, which libzmq takes unless this fails. */
bsk_err bsk_sockets_listen(bsk_sockets *sockets, const bsk_socket_address *address, int fd,
                           char url[static BSK_URL_MAX]);

/* Every dialled socket must be closed first. Blocks while they linger. */
void bsk_sockets_close(bsk_sockets *sockets);

/* Makes one attempt to connect; libzmq's own redialling would mix old mail with new. */
bsk_err bsk_socket_dial(bsk_sockets *sockets, const bsk_socket_address *address,
                        const bsk_curve_key *server_key, bsk_socket *out);
void bsk_socket_close(bsk_socket *socket, bool linger);

int bsk_socket_fd(void *socket);

/* Never waits. Gives the part's whole size, or -1 if there is none. */
int bsk_receive_part(void *socket, void *out, size_t capacity);
bool bsk_more_parts(void *socket);

/* Takes a report from a monitor, if one waits. */
bool bsk_socket_next_event(void *monitor, unsigned *event, uint32_t *value);

/* In zap_handler.c. Answers every waiting ZAP request, and logs the refusals. */
void bsk_zap_serve(bsk_sockets *sockets, bsk_ctx *ctx);

#endif
