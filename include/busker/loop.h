/* For a program with its own event loop: one descriptor for a whole bus, which tells which of the
 * watched producers and consumers are ready, and when the bus or a handle is connected,
 * disconnected or refused. None of these calls blocks. */
#ifndef BUSKER_LOOP_H
#define BUSKER_LOOP_H

#include <busker/consumer.h>
#include <busker/producer.h>

/* A descriptor to poll. It is readable while bsk_bus_next_event has something to tell.
 * Owner: the bus. Never read or close it, and take it out of the loop before bsk_bus_close.
 * Threads: any. */
BSK_API bsk_err bsk_bus_fd(bsk_bus *bus, int *out);

/* Has the bus give events for one of its handles, each with `user`, until the handle is closed
 * or attached to an actor. The first events tell what is already so. Calling it again only changes
 * `user`. A handle that is attached already is BSK_EINVAL.
 * Threads: any. */
BSK_API bsk_err bsk_bus_watch_consumer(bsk_bus *bus, bsk_consumer *consumer, void *user);
BSK_API bsk_err bsk_bus_watch_producer(bsk_bus *bus, bsk_producer *producer, void *user);

/* Has the bus give events for its own connection to a broker, whatever handles it has: they have
 * neither a consumer nor a producer. From then on it reconnects even with no handle open. A bus in
 * this process is connected until it has drained. Calling it again only changes `user`.
 * Threads: any. */
BSK_API bsk_err bsk_bus_watch_connection(bsk_bus *bus, void *user);

/* For a handle that is kept open between uses. While this is off, a handle that has lost the bus
 * stays disconnected, so it does not make a stream anew that has been removed. It is on at first.
 * Threads: any. */
BSK_API void bsk_consumer_set_reconnect(bsk_consumer *consumer, bool on);
BSK_API void bsk_producer_set_reconnect(bsk_producer *producer, bool on);

typedef enum {
    /* A consumer has a message or an error, or a producer has an outcome: told in every round until
     * they are taken. Or, told once: a producer has room after BSK_EFULL, a consumer's flush that
     * timed out is complete, or a consumer that bsk_consumer_get_place found behind has caught up.
     */
    BSK_BUS_READY,
    BSK_BUS_CONNECTED,    /* it is open at the bus, for the first time or again */
    BSK_BUS_DISCONNECTED, /* it no longer is, and reconnects by itself */
    BSK_BUS_REFUSED,      /* the bus turned it away; see `retries` */
} bsk_bus_event_kind;

/* Later versions may add kinds, and fields at the end. */
typedef struct {
    bsk_bus_event_kind kind;
    bsk_consumer *consumer; /* one of these two is NULL; both are for the bus's connection */
    bsk_producer *producer;
    void *user;
    const char *address; /* empty for the bus's connection */
    bsk_err code;        /* why it was disconnected or refused; otherwise BSK_OK */
    const char *reason;  /* the same in one line for people; otherwise empty */
    /* Refused: it lacks a key or a right, and connects once that is given. If false the refusal is
     * final, and a consumer does not get it again as a bsk_channel_error. */
    bool retries;
} bsk_bus_event;

/* Takes the next event, or gives BSK_ETIMEOUT at the end of a round, in which no handle has more
 * than one turn. So call it until it fails, and then go back to the loop. Any handle may be closed
 * between two calls, and its events go with it. On failure *out is NULL.
 * Owner: the bus; *out is valid until the next call of this, so use one thread at a time. */
BSK_API bsk_err bsk_bus_next_event(bsk_bus *bus, const bsk_bus_event **out);

#endif
