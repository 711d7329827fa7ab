/* A route joins one endpoint to one address. Each kind's state begins with this. */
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
    bool loses_unsent; /* what is queued for a peer that leaves was for that peer alone */
    bsk_err (*open)(route *self);
    /* The route's task: its socket may have changed, or a connection has ended. */
    void (*run)(void *self);
    /* For SOCKET_PER_PEER. `leave` follows if `join` set *peer, even if it then failed. */
    bsk_err (*join)(route *self, const inner_socket **socket, void **peer);
    void (*leave)(route *self, void *peer);
    void (*stop)(route *self);
    /* After `stop`: whether all that it has taken on is done. */
    bool (*is_done)(route *self);
    /* When --drain is over: refuses the requests that are left. It is done once it has said so. */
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
    relay relay;
    inner_socket socket;
    task task;
    tally tally;
    int64_t relearn_ms;
    bool stopping, closed, failed;
};

/* Reads the words KIND ENDPOINT ADDRESS. Free *out whatever the result. */
bsk_err route_parse(char **words, route **out);

bsk_err route_open(route *self, bsk_bus *bus);

/* The steps of its end: take on no more; once done or out of time, refuse what is left; once its
 * clients are told, let go of the bus and the socket; and once the relay has no connections left,
 * free it. */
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

/* For a route that consumes only once it has a peer: fails now if the bus would refuse it then. It
 * also makes a stream's group, so that retention keeps the messages until a peer comes. */
bsk_err route_try_consuming(route *self);

/* Logs and counts all the errors that wait at a consumer, if there is one. Fails if the bus has
 * refused it. */
bsk_err route_hear_errors(route *self, bsk_consumer *consumer);

/* For the relay: the socket that a new connection leads to, and its end. */
bsk_err route_join(route *self, const inner_socket **socket, void **peer);
void route_leave(route *self, void *peer);

#endif
