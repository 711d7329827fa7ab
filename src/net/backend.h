/* What the transport asks of a kind of socket. A back end makes connections, and passes their
 * frames to and from the links. All but `destroy` run in the transport's handlers. */
#ifndef BSK_NET_BACKEND_H
#define BSK_NET_BACKEND_H

#include "net/links.h"
#include "net/listeners.h"

/* Both back ends give these reasons. */
#define BSK_CONNECTION_CLOSED "the connection was closed"
#define BSK_NOBODY_LISTENS "nobody is listening, or there is no route"
#define BSK_BROKEN_OFF "the handshake was broken off"
#define BSK_NOT_ONE_PART "a frame must be one part, from one peer"
#define BSK_SOCKET_FORBIDDEN \
    "permission denied: this user may not write to the socket, or enter its directory"

typedef struct bsk_backend bsk_backend;

typedef struct {
    bsk_connection link;
    bsk_backend *backend;
} bsk_backend_connection;

typedef struct {
    /* Begins to accept connections, if it has anywhere to. */
    bsk_err (*start)(bsk_backend *backend);
    /* Makes one attempt. Unless this fails, the links answer `caller`. `key` may be NULL. */
    bsk_err (*dial)(bsk_backend *backend, const bsk_socket_address *address,
                    const bsk_curve_key *key, bsk_caller caller);
    /* These two are as in bsk_links. */
    bsk_err (*send)(bsk_backend_connection *to, bsk_bytes head, bsk_bytes piece);
    void (*close)(bsk_backend_connection *connection, bool linger);
    /* False if the descriptor is not one of its own. */
    bool (*on_ready)(bsk_backend *backend, int fd);
    /* Ends each handler. True if it has left work until the mail that waits has had its turn; a
     * call with `resumed` then follows. */
    bool (*finish)(bsk_backend *backend, bool resumed);
    /* The transport is stopping, and has ended every link. */
    void (*stop)(bsk_backend *backend);
    /* Runs once the transport has ended. Blocks while connections linger. */
    void (*destroy)(bsk_backend *backend);
} bsk_backend_ops;

struct bsk_backend {
    const bsk_backend_ops *ops;
    bsk_links *links; /* set before `start` */
    int64_t due_ms;   /* `finish` is needed by then */
};

enum { BSK_BACKEND_UNIX, BSK_BACKEND_ZMQ, BSK_BACKENDS };

/* Each gives NULL if there is no memory. */
bsk_backend *bsk_unix_backend_new(const bsk_net_settings *settings, const bsk_listeners *listeners);
bsk_backend *bsk_zmq_backend_new(bsk_sockets *sockets);

#endif
