/* The producers that requests share: one for each sender and address. So the messages of many
 * requests go out in one batch, and a stream syncs them together. */
#ifndef SERVICE_API_PRODUCERS_H
#define SERVICE_API_PRODUCERS_H

#include "server.h"

typedef struct shared_producer shared_producer;

/* One request's use of a producer. Users publish in turn, so each one's numbers are consecutive. */
typedef struct producer_user {
    bsk_item item;
    shared_producer *shared;
    uint64_t first, count; /* of its numbers */
    uint64_t unsettled;
    size_t bytes; /* its part of the server's unsettled_bytes */
    /* Publishes through producer_publish. False if that gave BSK_EFULL: it is called again when
     * there is room. It may leave. */
    bool (*send)(struct producer_user *user);
    /* The outcome covers `count` of its messages, from `index` in the order in which it published
     * them. It may leave. */
    void (*settled)(struct producer_user *user, const bsk_outcome *outcome, uint64_t index,
                    uint64_t count);
    /* The bus will take nothing more, for the reason in bsk_detail. It must leave. */
    void (*refused)(struct producer_user *user, bsk_err why);
} producer_user;

/* `sender` may be empty. `send` may be called before this returns. */
bsk_err producer_join(api_server *server, const char *sender, const char *address,
                      producer_user *user);

/* Does nothing if the user has left already. */
void producer_leave(producer_user *user);

bsk_err producer_publish(producer_user *user, bsk_bytes payload,
                         const bsk_publish_options *options);

/* Once no user is left. */
void producers_close(api_server *server);

#endif
