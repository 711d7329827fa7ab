/* busker-gateway joins plain ZeroMQ sockets to a bus. It is a client of the bus, and uses only the
 * public headers, src/base and src/program. One thread runs all of it, as tasks of loop.h.
 *
 * A route joins one outside endpoint to one address of the bus. Bytes pass from a peer through
 * socket_proxy.c to a libzmq socket (sockets.c), whose messages the route's kind handles:
 * inbound.c for `pull` and `sub`, and for each other kind the file of its name. Each kind's state
 * begins with a `route`. */
#ifndef GATEWAY_ROUTE_H
#define GATEWAY_ROUTE_H

#include "counters.h"
#include "socket_proxy.h"
#include "sockets.h"

typedef enum {
    ANY_ADDRESS,
    A_TOPIC_UNLESS_LOSSY, /* or a pattern */
    A_QUEUE,
    A_QUEUE_OR_STREAM,
    A_QUEUE_PREFIX,
} address_rule;

/* The socket type of a kind that makes one for each peer. */
enum { SOCKET_PER_PEER = -1 };

/* `close` is called whether or not `open` was. The others may be NULL. */
typedef struct {
    const char *name;
    size_t size;
    int socket_type;
    address_rule takes;
    bool loses_unsent; /* messages queued for a peer that leaves count as lost */
    bsk_err (*open)(route *self);
    /* The route's task: its socket may have changed, or a connection has ended. */
    void (*run)(void *self);
    /* For SOCKET_PER_PEER. `leave` follows if `join` set *peer, even if it then failed. */
    bsk_err (*join)(route *self, const inner_socket **socket, void **peer);
    void (*leave)(route *self, void *peer);
    void (*stop)(route *self);
    /* After `stop`: whether all the work that the route has accepted is finished. */
    bool (*is_done)(route *self);
    /* When --drain is over: refuses the requests that are left. `is_done` then waits for the
     * refusals to be sent. */
    void (*give_up)(route *self);
    void (*close)(route *self);
} route_kind;

extern const route_kind pull_kind, sub_kind, push_kind, pub_kind, rep_kind, req_kind,
    majordomo_kind;

struct route {
    const route_kind *kind;
    const char *address;
    bsk_channel_kind channel;
    bsk_bus *bus;
    socket_proxy proxy;
    inner_socket socket;
    task task;
    counters counters;
    int64_t relearn_ms; /* when route_learn_limit next asks */
    bool stopping, closed, failed;
};

/* Reads the words KIND ENDPOINT ADDRESS. Free *out whatever the result. */
bsk_err route_parse(char **words, route **out);

bsk_err route_open(route *self, bsk_bus *bus);

/* Shutdown, in order: stop accepting work; once done or out of time, refuse what is left; once the
 * clients have been told, close the bus's handles and the socket; once the last connection has
 * ended, free the route. */
void route_stop(route *self);
bool route_is_done(route *self);
void route_give_up(route *self);
bool route_has_told_clients(route *self);
void route_close(route *self);
void route_free(route *self);

/* For the kinds. */

/* Unless err is BSK_OK, says why the route cannot go on, which ends the gateway. */
void route_fail_if(route *self, bsk_err err);

/* Takes the payload limit from a producer, once a second: a restarted broker may have another. */
void route_learn_limit(route *self, bsk_producer *producer);

/* Opens a consumer of `address`, in the route's group if it is a stream, for `watcher` to read. */
bsk_err route_consume(route *self, const char *address, bsk_consumer_options options,
                      int64_t timeout_ms, task *watcher, bsk_consumer **out);

/* For a route that consumes only once it has a peer: fails at the start if the bus would refuse
 * the consumer. It also makes a stream's group, so that retention keeps the messages until a peer
 * comes. */
bsk_err route_try_consuming(route *self);

/* Logs and counts all the errors that wait at a consumer, if there is one. Fails if the bus has
 * refused it. */
bsk_err route_read_errors(route *self, bsk_consumer *consumer);

/* A peer is sent no key, so it would take a stream's deletion for a message. This acks one, and
 * says whether it has. */
bool route_passes_over(route *self, bsk_delivery *delivery);

/* For the socket proxy: a connection begins, and needs its libzmq socket; a connection ends. */
bsk_err route_join(route *self, const inner_socket **socket, void **peer);
void route_leave(route *self, void *peer);

#endif
