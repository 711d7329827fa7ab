/* The addresses that a node listens on, and the files of its Unix sockets. */
#ifndef BSK_NET_LISTENERS_H
#define BSK_NET_LISTENERS_H

#include "net/sockets.h"

typedef struct {
    char url[BSK_URL_MAX]; /* with the real port */
    bool ipc, loopback, wildcard;
    int path_lock; /* for ipc, or -1 */
    int fd;        /* the listening socket, or -1 if libzmq has it */
} bsk_binding;

typedef struct {
    bsk_binding each[BSK_LISTEN_MAX]; /* in the order of settings->listen */
    size_t count;
} bsk_listeners;

/* Whether Busker speaks ZMTP itself at that address. Everywhere else libzmq does. */
static inline bool bsk_is_native(const bsk_net_settings *settings,
                                 const bsk_socket_address *address) {
    return address->raw.ss_family == AF_UNIX && !settings->encrypted;
}

/* Listens wherever the sockets' settings say. After a failure too, the caller closes it. */
bsk_err bsk_listeners_open(bsk_listeners *listeners, bsk_sockets *sockets);

/* Close the sockets first, so that no path is given up while libzmq still listens there. */
void bsk_listeners_close(bsk_listeners *listeners);

#endif
